//! Aligns the hosts' wall clocks. No rank leaves an all-reduce before every rank has come to it, so each meeting bounds
//! the difference between two clocks from both sides.

use std::collections::BTreeMap;

use super::Member;
use super::meetings::{Meetings, binds_all};

/// When clocks drift, the bounds are taken over this many stretches of the trace.
const STRETCHES: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Clock {
    /// Empty if the trace does not name it.
    pub host: String,
    /// The indices of its members.
    pub members: Vec<usize>,
    /// Add it to the host's time to get the first host's.
    pub offset_ns: i64,
    /// The true offset is within this much of it. None if no meeting ties the host to the first.
    pub uncertainty_ns: Option<u64>,
}

/// What one meeting says of the offset of a host from a lower one.
struct Sample {
    at: i128,
    least: i128,
    most: i128,
    /// The offset if both left together.
    likely: i128,
    timed: bool,
}

fn bounds(samples: &[Sample]) -> [i128; 2] {
    samples.iter().fold([i128::MIN, i128::MAX], |[least, most], it| [least.max(it.least), most.min(it.most)])
}

/// The offset and its uncertainty.
fn estimate(samples: &mut [Sample]) -> (i128, i128) {
    samples.sort_unstable_by_key(|sample| sample.at);
    let [least, most] = bounds(samples);
    if least > most {
        // No one offset fits the whole trace.
        let offset = least.midpoint(most);
        let stretches = samples.chunks(samples.len().div_ceil(STRETCHES)).flat_map(bounds);
        // Crossed bounds hide as much drift as the tightest meeting leaves room for.
        let hidden = samples.iter().map(|sample| (sample.most - sample.least).max(0)).min().unwrap_or(0);
        return (offset, hidden + stretches.map(|bound| (bound - offset).abs()).max().unwrap_or(0));
    }
    let timed = samples.iter().any(|sample| sample.timed);
    let mut likely: Vec<_> =
        samples.iter().filter(|sample| sample.timed == timed).map(|sample| sample.likely).collect();
    likely.sort_unstable();
    // Hosts return from their waits less punctually than NTP keeps time, so they only overrule a clock that is wrong.
    let offset = if !timed && (least..=most).contains(&0) { 0 } else { likely[likely.len() / 2].clamp(least, most) };
    (offset, (offset - least).max(most - offset))
}

/// The first is that of the first member.
pub fn align(members: &[Member], meetings: &Meetings) -> Vec<Clock> {
    let (mut clocks, mut clock_of) = (Vec::<Clock>::new(), Vec::new());
    for (index, member) in members.iter().enumerate() {
        let host = &member.process.identity.host;
        let clock = clocks.iter().position(|clock| !host.is_empty() && clock.host == *host).unwrap_or_else(|| {
            let uncertainty_ns = clocks.is_empty().then_some(0);
            clocks.push(Clock { host: host.clone(), members: Vec::new(), offset_ns: 0, uncertainty_ns });
            clocks.len() - 1
        });
        clocks[clock].members.push(index);
        clock_of.push(clock);
    }
    let mut samples = BTreeMap::<[usize; 2], Vec<Sample>>::new();
    for meeting in meetings.iter().filter(|meeting| clocks.len() > 1 && binds_all(meeting[0].stay.kind)) {
        // For each host, when its last rank came and its first one left.
        let mut hosts = BTreeMap::new();
        for it in meeting {
            let (came, left) = hosts.entry(clock_of[it.member]).or_insert((i128::MIN, None));
            *came = members[it.member].since_1970(it.stay.begin).max(*came);
            *left = it.stay.end.map(|end| members[it.member].since_1970(end)).into_iter().chain(*left).min();
        }
        let timed = meeting.iter().all(|it| it.stay.timed);
        let mut hosts = hosts.into_iter().filter_map(|(host, (came, left))| Some((host, came, left?)));
        let Some((first, at, first_left)) = hosts.next() else { continue };
        for (host, came, left) in hosts {
            let sample = Sample { at, least: at - left, most: first_left - came, likely: first_left - left, timed };
            samples.entry([first, host]).or_default().push(sample);
        }
    }
    let ties: Vec<_> = samples.into_iter().map(|(hosts, mut samples)| (hosts, estimate(&mut samples))).collect();
    // Each host is tied in along its surest way from the first.
    loop {
        let ways = ties
            .iter()
            .flat_map(|&([one, other], (offset, doubt))| [(one, other, offset, doubt), (other, one, -offset, doubt)]);
        let open =
            ways.filter(|(_, to, ..)| clocks[*to].uncertainty_ns.is_none()).filter_map(|(from, to, offset, doubt)| {
                Some((
                    i128::from(clocks[from].uncertainty_ns?) + doubt,
                    to,
                    i128::from(clocks[from].offset_ns) + offset,
                ))
            });
        let Some((doubt, to, offset)) = open.min() else { return clocks };
        clocks[to].offset_ns = offset.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        clocks[to].uncertainty_ns = Some(doubt.try_into().unwrap_or(u64::MAX));
    }
}
