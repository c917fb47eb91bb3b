//! The verdict for people: the answer first, and then each group of like processes.

use std::io::{self, Write};

use super::Judged;
use super::words::{date, ranks, signal, since, whereabouts};
use crate::analysis::hang::*;
use crate::analysis::names::inert;
use crate::analysis::units::{counted, time};

const MOST_GROUPS: usize = 12;
const MOST_LINES: usize = 8;
/// A shorter time between two calls says nothing.
const NOTABLE_NS: u64 = 100_000_000;

pub fn write(out: &mut dyn Write, judged: &Judged) -> io::Result<()> {
    let (verdict, headline) = (&judged.verdict, judged.headline());
    writeln!(out, "{headline}{}", if judged.simulated { " (simulated)" } else { "" })?;
    let sentences = verdict.faults.iter().take(MOST_GROUPS).map(|fault| judged.sentence(fault));
    for sentence in sentences.filter(|sentence| !headline.ends_with(sentence)) {
        writeln!(out, "Also: {sentence}")?;
    }
    for group in verdict.groups.iter().take(MOST_GROUPS) {
        let role = match group.role {
            Role::AtFault => "At fault",
            Role::Suspect => "Suspect",
            Role::Waiting => "Waiting",
            Role::Working => "Working",
            Role::Apart => "Not waiting",
        };
        // The one that has stood still for longest stands for the group.
        let members = group.members.iter().map(|&index| &judged.members[index]);
        let Some(member) = members.max_by_key(|member| member.quiet_ns.saturating_add(member.silent_ns)) else {
            continue;
        };
        let alone = group.members.len() == 1;
        let place = if alone && member.rank.is_some() { format!(" ({})", whereabouts(member)) } else { String::new() };
        writeln!(out, "\n{role}: {}{place}", judged.who(&group.members))?;
        if group.role != Role::Working {
            lines(judged, member, alone).iter().try_for_each(|line| writeln!(out, "  {line}"))?;
        }
    }
    let more = verdict.groups.len().saturating_sub(MOST_GROUPS);
    let mut notes =
        Vec::from_iter((more > 0).then(|| format!("--json has {}", counted(more as u64, "more group", "more groups"))));
    notes.extend((!verdict.missing.is_empty()).then(|| format!("there is no trace of {}", ranks(&verdict.missing))));
    let is_unseen = |member: &Member| member.devices.is_none() && member.was_stalled(judged.after_ns());
    if judged.members.iter().any(is_unseen) {
        notes.push("to learn which operation a stream stands at, run with --hang-after or --progress-marks on".into());
    }
    for (index, note) in notes.iter().chain(&judged.warnings).enumerate() {
        writeln!(out, "{}Note: {}", if index == 0 { "\n" } else { "" }, inert(note))?;
    }
    Ok(())
}

fn lines(judged: &Judged, member: &Member, alone: bool) -> Vec<String> {
    let heard =
        || format!("last heard from {} ago, at {}", time(member.silent_ns), date(member, 0).unwrap_or_default());
    let mut lines = Vec::from_iter(match member.condition {
        Condition::Running => None,
        Condition::Paused if member.resumed => {
            Some(format!("resumed, and no call has returned for {}", since(member, member.quiet_ns)))
        }
        Condition::Paused => Some("its recording is paused".into()),
        Condition::Exited => Some(format!("finished; {}", heard())),
        Condition::Mute => Some(format!("alive, but its trace does not grow; {}", heard())),
        Condition::Frozen => Some(format!("frozen by a signal, a debugger or its cgroup; {}", heard())),
        Condition::FrozenOrDead => Some(format!("frozen or dead; {}", heard())),
        Condition::Dead(None) => Some(format!("dead; {}", heard())),
        Condition::Dead(Some(number)) => Some(format!("dead of {}; {}", signal(number), heard())),
    });
    if matches!(member.condition, Condition::Paused | Condition::Exited) {
        return lines;
    }
    let then = if member.condition == Condition::Running { "" } else { "then " };
    let mut calls: Vec<_> = member.open_calls.iter().collect();
    calls.sort_by_key(|call| std::cmp::Reverse(call.age_ns));
    for call in calls.iter().take(MOST_LINES) {
        let thread = if alone { format!(" on thread {}", call.thread) } else { String::new() };
        let api = if matches!(call.doing, Doing::Kernel(_) | Doing::Graph(_)) { "the launch of " } else { "" };
        lines.push(format!(
            "{then}in {api}{}{thread} for {}",
            judged.step(member, call, alone),
            since(member, call.age_ns)
        ));
    }
    if calls.is_empty() && member.quiet_ns < NOTABLE_NS {
        lines.push(format!("{then}in host code"));
    } else if calls.is_empty() {
        lines.push(format!(
            "{then}in host code, with no traced call or finished work for {}",
            since(member, member.quiet_ns)
        ));
    }
    let mut queues: Vec<_> = member.queues().iter().collect();
    queues.sort_by_key(|queue| (!queue.reached, std::cmp::Reverse(queue.stood_ns)));
    for queue in queues.iter().take(MOST_LINES) {
        let stream =
            if alone { format!("stream {:#x} of device {}", queue.stream, queue.device) } else { "a stream".into() };
        let (work, stood) = (judged.candidates(member, queue, alone), since(member, queue.stood_ns));
        lines.push(match (queue.confirmed, queue.reached) {
            (true, true) => format!("{stream} stands at {work} for {stood}"),
            (true, false) => format!("{stream} stands at or before {work} for {stood}"),
            (false, _) => {
                let operations = counted(queue.operations, "operation", "operations");
                format!("{stream} has {operations} not seen to finish, beginning with {work}")
            }
        });
    }
    let more = calls.len().saturating_sub(MOST_LINES) + queues.len().saturating_sub(MOST_LINES);
    lines.extend((more > 0).then(|| format!("--json has {more} more calls and streams")));
    if queues.is_empty() {
        lines.extend(member.devices.is_some().then(|| "all its streams have finished".into()));
        let last = member.seats.iter().flat_map(|seat| &seat.latest).min_by_key(|step| step.age_ns).filter(|_| alone);
        lines.extend(last.map(|step| format!("it last entered {}", judged.step(member, step, alone))));
    }
    lines
}
