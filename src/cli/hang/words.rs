//! The verdict's sentences, which the text and the JSON share.

use super::Judged;
use crate::analysis::hang::*;
use crate::analysis::names;
use crate::analysis::units::{count, counted, time};
use crate::event::CollectiveKind;

const MOST_RUNS: usize = 16;
const MOST_NAMES: usize = 4;

impl Judged {
    pub fn headline(&self) -> String {
        let (verdict, after) = (&self.verdict, humantime::format_duration(self.after));
        let first = |wanted: fn(&&Fault) -> bool| verdict.faults.iter().find(wanted).map(|fault| self.sentence(fault));
        let fine = |why: String| match self.beside_another {
            true => {
                format!("No hang in the latest job: {why} Another job in this folder still runs, and was not judged.")
            }
            false => format!("No hang: {why}"),
        };
        match verdict.outcome {
            Outcome::Hang => {
                let label = if verdict.over { "Hang, at the job's end" } else { "Hang" };
                format!("{label}: {}", first(|_| true).unwrap_or_default())
            }
            Outcome::CannotTell => {
                let unseen = match self.members.iter().any(|member| member.resumed) {
                    true => "no work is seen, but a process may still be in a call that began during the pause.",
                    false => "no work is seen, but not every process is recording.",
                };
                format!("Cannot tell: {}", first(|fault| fault.cause != Cause::Slow).unwrap_or(unseen.into()))
            }
            Outcome::Working => fine(format!("there was progress within the last {after}.")),
            Outcome::Idle => fine(format!("the job is idle. It did no work in the last {after}, and waits for none.")),
            Outcome::Ended => fine("every process has ended.".into()),
        }
    }

    pub fn sentence(&self, fault: &Fault) -> String {
        let is_doubtful = fault.unawaited && fault.cause != Cause::Slow;
        self.finding(fault) + if is_doubtful { " No call is blocked, so that may be intended." } else { "" }
    }

    fn finding(&self, fault: &Fault) -> String {
        let (who, many) = match &fault.absent[..] {
            [] => (self.who(&fault.culprits), fault.culprits.len() > 1),
            absent => (format!("{} (no trace)", ranks(absent)), absent.len() > 1),
        };
        let verb = |one: &str, more: &str| format!("{who} {}", if many { more } else { one });
        let culprit = fault.culprits.first().map(|&index| &self.members[index]);
        let place = fault.meeting.as_ref().map(|(meeting, call)| self.meeting(*meeting, call.as_ref(), &fault.waiting));
        let mut at = place.as_ref().map_or(String::new(), |place| format!(" in {place}"));
        let what = match fault.cause {
            Cause::Died => match culprit.map(|member| member.condition) {
                Some(Condition::Dead(Some(number))) if !many && !self.verdict.over => {
                    format!("{who} died of {}", signal(number))
                }
                _ if self.verdict.over => format!("{who} died or froze first"),
                _ => format!("{who} died"),
            },
            Cause::Frozen => verb("is frozen", "are frozen"),
            Cause::FrozenOrDead => verb("is frozen or dead", "are frozen or dead"),
            Cause::Exited => verb("has exited", "have exited"),
            Cause::Mismatch => return self.mismatch(fault),
            Cause::Kernel => {
                let queue = culprit.and_then(|member| member.endless_queue(self.after_ns()));
                let work = culprit.zip(queue).map(|(member, queue)| self.candidates(member, queue, !many));
                let others = if many { format!(" (as seen on {})", self.who(&fault.culprits[..1])) } else { "".into() };
                format!("{}{others} does not end on {who}", work.unwrap_or("an operation".into()))
            }
            Cause::NeverEntered => {
                at = " in it".into();
                let stuck =
                    if fault.absent.is_empty() { verb("is in host code and", "are in host code and") } else { who };
                format!("{stuck} never entered {}", place.unwrap_or_default())
            }
            Cause::HostCode => verb("is stuck in host code", "are stuck in host code"),
            Cause::BlockedCall => {
                let call = culprit.and_then(|member| member.blocked_calls(self.after_ns()).next());
                let call = call.map_or("a call".into(), |call| names::range(&call.api));
                format!("{call} does not return on {who}, and no stream tells why")
            }
            Cause::Unseen if culprit.is_some_and(|member| member.resumed) => {
                verb("has not been seen since its pause", "have not been seen since their pause")
            }
            Cause::Unseen if culprit.is_some_and(|it| !matches!(it.condition, Condition::Paused | Condition::Mute)) => {
                format!("{who} may wait for work that a pause has hidden")
            }
            Cause::Unseen => verb("is not recording", "are not recording"),
            Cause::Slow if self.verdict.over => format!("{who} worked until the end"),
            Cause::Slow => verb("still works", "still work"),
            Cause::Unknown => match fault.unseen {
                0 => "cannot tell who is at fault".into(),
                unseen => format!(
                    "cannot tell who is at fault, with {} no trace",
                    counted(unseen as u64, "rank that has", "ranks that have")
                ),
            },
        };
        let wait = |all: &[usize]| format!("{} {}", self.who(all), if all.len() == 1 { "waits" } else { "wait" });
        let further: Vec<_> = fault.waiting.iter().copied().filter(|index| !fault.nearest.contains(index)).collect();
        match (&fault.nearest[..], &further[..]) {
            ([], []) => format!("{what}."),
            ([], further) => format!("{what}; {}.", wait(further)),
            (nearest, []) => format!("{what}; {}{at}.", wait(nearest)),
            (nearest, further) => format!("{what}; {}{at}, and {} elsewhere.", wait(nearest), wait(further)),
        }
    }

    fn mismatch(&self, fault: &Fault) -> String {
        let side = |(members, step): &Side| {
            let call = step.as_ref().map(|step| self.step(&self.members[members[0]], step, members.len() == 1));
            format!("{} entered {}", self.who(members), call.unwrap_or("a call that was not recorded".into()))
        };
        let Some((largest, rest)) = fault.sides.split_first() else { return String::new() };
        let how = if fault.meeting.is_some() { "" } else { ", so they wait for each other" };
        let blame = if fault.culprits.is_empty() { " No majority tells which side is wrong." } else { "" };
        format!("{}, but {}{how}.{blame}", some(rest.iter().map(side).collect(), "; "), side(largest))
    }

    fn meeting(&self, meeting: Meeting, call: Option<&Step>, waiting: &[usize]) -> String {
        let exchange = call.and_then(Step::exchange);
        let is_party = |member: &&Member| exchange.is_some_and(|exchange| member.seat_of(&exchange).is_some());
        let waiting = waiting.iter().map(|&index| &self.members[index]);
        match (meeting, call.zip(waiting.chain(&self.members).find(is_party))) {
            (Meeting::Transfer { from, to, sequence, .. }, _) => {
                format!("transfer #{sequence} from place {from} to place {to} of their communicator")
            }
            (_, Some((call, member))) => self.step(member, call, false),
            (Meeting::Collective { sequence, .. }, _) => format!("collective #{sequence}"),
            (Meeting::OnHost { .. }, _) => "the making of a communicator".into(),
            (Meeting::Graph { number, .. }, _) => format!("graph launch #{number}"),
            (Meeting::Kernel, _) => "a collective's kernel".into(),
        }
    }

    /// What a stream may be running. NCCL's kernel is told of by its collectives, where those are known.
    pub fn candidates(&self, member: &Member, queue: &Queue, alone: bool) -> String {
        let has_calls = queue.exchanges().next().is_some();
        let mut all = Vec::new();
        for step in queue.candidates.iter().filter(|step| !(has_calls && step.is_collective_kernel())) {
            let text = self.step(member, step, alone);
            all.extend((!all.contains(&text)).then_some(text));
        }
        match all.len() {
            0 => "an operation".into(),
            1 => all.remove(0),
            _ => format!("one of [{}]", some(all, "; ")),
        }
    }

    /// Unless it is told of this member `alone`, it leaves out what differs within a group.
    pub fn step(&self, member: &Member, step: &Step, alone: bool) -> String {
        let api = names::range(&step.api);
        let exchange @ Exchange { call, .. } = match &step.doing {
            Doing::Exchange(exchange) => exchange,
            Doing::Kernel(name) => return format!("kernel {}", names::kernel(name)),
            Doing::Graph(kernels) if kernels.is_empty() => return format!("graph launch #{}", member.graph_number()),
            Doing::Graph(kernels) => {
                let kernels = some(kernels.iter().map(|name| names::kernel(name)).collect(), ", ");
                return format!("graph launch #{} (with {kernels})", member.graph_number());
            }
            Doing::Wait | Doing::Other => return api,
        };
        let among = member.seat_of(exchange).map_or(String::new(), |seat| {
            let name = if seat.name.is_empty() { "".into() } else { format!("\"{}\", ", names::range(&seat.name)) };
            format!(" on {name}{}", counted(seat.size.into(), "rank", "ranks"))
        });
        if call.kind.is_on_hosts() {
            return format!("{api}{among}");
        }
        let mut terms = format!("{} × {}", count(call.count), call.type_name().unwrap_or("unknown type"));
        terms += &match call.kind {
            CollectiveKind::Send if alone => format!(", to place {}", call.peer),
            CollectiveKind::Receive if alone => format!(", from place {}", call.peer),
            kind if call.peer >= 0 && !kind.is_point_to_point() => format!(", root {}", call.peer),
            _ => String::new(),
        };
        if let Some(reduction) = call.reduction_name() {
            terms += &format!(", {reduction}");
        }
        format!("{api} #{} ({terms}){among}", call.sequence)
    }

    pub fn who(&self, indices: &[usize]) -> String {
        let members = || indices.iter().map(|&index| &self.members[index]);
        let mut ranked: Vec<_> = members().filter_map(|member| member.rank).collect();
        ranked.sort_unstable();
        let others = members().filter(|member| member.rank.is_none()).map(whereabouts);
        some((!ranked.is_empty()).then(|| ranks(&ranked)).into_iter().chain(others).collect(), " and ")
    }
}

pub fn whereabouts(member: &Member) -> String {
    format!("pid {} on {}", member.pid, names::range(&member.host))
}

/// Sorted ranks as "ranks 0-4, 6".
pub fn ranks(ranks: &[u32]) -> String {
    let run = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let runs: Vec<_> = ranks.chunk_by(|one, next| one.checked_add(1) == Some(*next)).map(run).collect();
    let rest = if runs.len() > MOST_RUNS { format!(", … ({} in all)", count(ranks.len() as u64)) } else { "".into() };
    format!("rank{} {}{rest}", if ranks.len() == 1 { "" } else { "s" }, runs[..runs.len().min(MOST_RUNS)].join(", "))
}

fn some(mut all: Vec<String>, between: &str) -> String {
    if all.len() > MOST_NAMES {
        let more = all.split_off(MOST_NAMES - 1).len();
        all.push(format!("{} more", count(more as u64)));
    }
    all.join(between)
}

pub fn signal(number: i32) -> String {
    nix::sys::signal::Signal::try_from(number).map_or(format!("signal {number}"), |signal| signal.as_str().into())
}

/// How long something has lasted, and the date by its own host's clock.
pub fn since(member: &Member, age_ns: u64) -> String {
    let lasted = time(age_ns);
    date(member, age_ns).map_or(lasted.clone(), |date| format!("{lasted}, since {date}"))
}

pub fn date(member: &Member, age_ns: u64) -> Option<String> {
    let at = std::time::Duration::from_nanos((member.heard_at - i128::from(age_ns)).try_into().ok()?);
    Some(humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + at).to_string())
}
