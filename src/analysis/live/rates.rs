//! Each device's rates and busy share between two heartbeats.

use serde::Serialize;

use crate::event::TimingMode;
use crate::format::status::{BusySamples, DeviceTotals, Status};

/// The times of work that has finished reach a heartbeat within this.
const LAG_NS: u64 = 500_000_000;

pub struct DeviceFigures {
    /// Its `device` is None for the calls that have none, and for pinned host memory.
    pub totals: DeviceTotals,
    pub samples: Option<BusySamples>,
    pub rates: Option<Rates>,
    pub busy: Option<Busy>,
}

/// For each second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rates {
    pub launches: f64,
    pub graph_launches: f64,
    pub h2d_bytes: f64,
    pub d2h_bytes: f64,
    pub d2d_bytes: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Busy {
    /// From 0 to 1.
    pub share: f64,
    /// It is how often the device had unfinished work when it was looked at, and does not come from device times.
    pub estimated: bool,
}

pub fn devices(earlier: Option<&Status>, now: &Status) -> Vec<DeviceFigures> {
    let earlier = earlier.filter(|earlier| earlier.at < now.at);
    let figures = |totals: &DeviceTotals| {
        let samples = samples_of(now, totals.device);
        let mut figures = DeviceFigures { totals: totals.clone(), samples, rates: None, busy: None };
        if let Some(earlier) = earlier {
            let before = totals_of(earlier).find(|before| before.device == totals.device).cloned().unwrap_or_default();
            let rate = |of: fn(&DeviceTotals) -> u64| {
                of(totals).saturating_sub(of(&before)) as f64 * 1e9 / (now.at - earlier.at) as f64
            };
            figures.rates = Some(Rates {
                launches: rate(|it| it.launches),
                graph_launches: rate(|it| it.graph_launches),
                h2d_bytes: rate(|it| it.h2d_bytes),
                d2h_bytes: rate(|it| it.d2h_bytes),
                d2d_bytes: rate(|it| it.d2d_bytes),
            });
            let timed = timed_ns(earlier, now).zip(totals.busy_ns).map(|(timed_ns, busy_ns)| Busy {
                share: (busy_ns.saturating_sub(before.busy_ns.unwrap_or(0)) as f64 / timed_ns as f64).min(1.0),
                estimated: false,
            });
            let sampled = sampled(samples_of(earlier, totals.device), figures.samples.as_ref());
            // Work has no times until it ends, so a long kernel shows in the samples alone.
            let is_hidden = |timed: &Busy| timed.share == 0.0 && sampled.is_some_and(|sampled| sampled.share > 0.0);
            figures.busy = timed.filter(|timed| !is_hidden(timed)).or(sampled);
        }
        figures
    };
    totals_of(now).map(figures).collect()
}

fn totals_of(status: &Status) -> impl Iterator<Item = &DeviceTotals> {
    status.totals.iter().flat_map(|totals| &totals.devices)
}

fn samples_of(status: &Status, device: Option<u32>) -> Option<BusySamples> {
    status.streams.as_ref()?.samples.iter().find(|samples| Some(samples.device) == device).cloned()
}

fn sampled(before: Option<BusySamples>, now: Option<&BusySamples>) -> Option<Busy> {
    let (before, now) = (before.unwrap_or_default(), now?);
    let looks = now.looks.checked_sub(before.looks).filter(|&looks| looks > 0)?;
    Some(Busy { share: now.busy.saturating_sub(before.busy).min(looks) as f64 / looks as f64, estimated: true })
}

/// The time whose work came in between two heartbeats, if all of it was timed. With no mode, a runtime reports times.
fn timed_ns(earlier: &Status, now: &Status) -> Option<u64> {
    if now.timing != earlier.timing || now.timing.as_ref().is_some_and(|it| it.mode == TimingMode::Off as u32) {
        return None;
    }
    let since = now.timing.as_ref().map_or(0, |timing| timing.since);
    let known_until = |status: &Status| {
        let last_work_at = status.totals.as_ref().map_or(0, |totals| totals.last_work_at);
        status.at.saturating_sub(LAG_NS).max(last_work_at).max(since)
    };
    known_until(now).checked_sub(known_until(earlier)).filter(|&ns| ns > 0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::meta::Timing;
    use crate::format::status::{Streams, Totals};

    const MS: u64 = 1_000_000;

    fn beat(at_ms: u64, mode: TimingMode, last_work_ms: u64, busy_ms: u64, [looks, busy]: [u64; 2]) -> Status {
        let (device, busy_ns) = (Some(1), Some(busy_ms * MS));
        let devices = vec![DeviceTotals { device, busy_ns, launches: at_ms * 3, ..DeviceTotals::default() }];
        Status {
            at: at_ms * MS,
            totals: Some(Totals { last_work_at: last_work_ms * MS, devices, ..Totals::default() }),
            streams: Some(Streams { samples: vec![BusySamples { device: 1, looks, busy }], ..Streams::default() }),
            timing: Some(Timing { mode: mode as u32, ..Timing::default() }),
            ..Status::default()
        }
    }

    #[test]
    fn the_busy_share_comes_from_times_then_from_samples_and_is_otherwise_unknown() {
        use TimingMode::*;
        let earlier = beat(1000, Cupti, 990, 100, [10, 10]);
        let busy = |earlier, now| devices(Some(earlier), &now)[0].busy.map(|busy| (busy.share, busy.estimated));
        // The times lag by 10 ms at first and by 210 ms then, which must not lower the share.
        assert_eq!(busy(&earlier, beat(2000, Cupti, 1790, 300, [20, 20])), Some((0.25, false)));
        assert_eq!(busy(&earlier, beat(2000, Cupti, 990, 100, [20, 10])), Some((0.0, false)));
        assert_eq!(busy(&earlier, beat(2000, Cupti, 990, 100, [20, 20])), Some((1.0, true)));
        assert_eq!(busy(&earlier, beat(2000, Off, 1200, 200, [20, 15])), Some((0.5, true)));
        assert_eq!(busy(&earlier, beat(2000, Off, 1200, 200, [10, 10])), None);

        assert_eq!(devices(Some(&earlier), &beat(1500, Off, 0, 0, [0, 0]))[0].rates.unwrap().launches, 3000.0);
        assert_eq!(devices(None, &earlier)[0].rates, None);
    }
}
