//! Closes the ranges that a pause cut, so that every reader of a trace sees edges that pair.

use std::collections::BTreeMap;

use crate::event::{Edge, Event, NameId, Nanos, Pause, Range, Thread, What};

/// A pushed range ends where a pause begins, since its pop may be in the pause. A pop whose push was in the pause then
/// finds nothing open, because ranges nest. A started range is cut only if its end never comes.
#[derive(Default)]
pub struct Cuts {
    /// The moment and the domain of each push that is open.
    pushed: BTreeMap<Thread, Vec<(Nanos, NameId)>>,
    /// A start that waits for its end, or the reverse.
    unpaired: BTreeMap<u64, (Thread, Nanos, Edge)>,
}

impl Cuts {
    /// Gives `visit` the event, after the closing edges that belong before it.
    #[inline]
    pub fn pass(&mut self, event: &Event, pauses: &[Pause], mut visit: impl FnMut(&Event)) {
        if !pauses.is_empty() {
            if let Some(stack) = self.pushed.get_mut(&event.thread) {
                close(event.thread, stack, pauses, event.end, &mut visit);
            }
            // Such an edge raced with the pause's begin or end, and its partner may have lost.
            let nests = matches!(event.what, What::Range(Range { edge: Edge::Push | Edge::Pop, .. }));
            if nests && next_pause(pauses, event.begin).is_some_and(|pause| pause.since <= event.begin) {
                return;
            }
        }
        if let What::Range(range) = &event.what {
            self.follow(event, range);
        }
        visit(event);
    }

    fn follow(&mut self, event: &Event, range: &Range) {
        match range.edge {
            Edge::Push => self.pushed.entry(event.thread).or_default().push((event.begin, range.domain)),
            Edge::Pop => {
                let stack = self.pushed.entry(event.thread).or_default();
                stack.iter().rposition(|open| open.1 == range.domain).map(|latest| stack.remove(latest));
            }
            Edge::Start | Edge::End => {
                if self.unpaired.remove(&range.id).is_none_or(|other| other.2 == range.edge) {
                    self.unpaired.insert(range.id, (event.thread, event.begin, range.edge));
                }
            }
            Edge::Whole | Edge::Mark => {}
        }
    }

    pub fn finish(self, pauses: &[Pause], mut visit: impl FnMut(&Event)) {
        for (thread, mut stack) in self.pushed {
            close(thread, &mut stack, pauses, Nanos(u64::MAX), &mut visit);
        }
        for (id, (thread, at, edge)) in self.unpaired {
            if let Some(pause) = next_pause(pauses, at).filter(|_| edge == Edge::Start) {
                visit(&closing(thread, pause.since.max(at), Range { edge: Edge::End, id, ..Range::default() }));
            }
        }
    }
}

/// The first pause that has not ended at `moment`.
fn next_pause(pauses: &[Pause], moment: Nanos) -> Option<&Pause> {
    pauses.get(pauses.partition_point(|pause| pause.until.is_some_and(|until| until <= moment)))
}

/// Pops what a pause has cut by `now`.
fn close(
    thread: Thread,
    stack: &mut Vec<(Nanos, NameId)>,
    pauses: &[Pause],
    now: Nanos,
    visit: &mut impl FnMut(&Event),
) {
    while let Some(&(at, domain)) = stack.last()
        && let Some(pause) = next_pause(pauses, at).filter(|pause| pause.since <= now)
    {
        stack.pop();
        visit(&closing(thread, pause.since.max(at), Range { edge: Edge::Pop, domain, ..Range::default() }));
    }
}

fn closing(thread: Thread, at: Nanos, range: Range) -> Event {
    Event { thread, begin: at, end: at, what: What::Range(range) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::OpenRanges;

    #[test]
    fn a_range_keeps_its_own_end_or_stops_at_the_pause_that_cut_it() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let pause = |since| Pause { since: Nanos(since), until: Some(Nanos(since + rng.u64(1..40))) };
            let pauses = [30, 90, 150].map(pause);
            let paused = |at: Nanos| pauses.iter().any(|pause| pause.since <= at && Some(at) < pause.until);
            let (mut cuts, mut open, mut seen) = (Cuts::default(), OpenRanges::default(), Vec::new());
            let (mut stacks, mut expected) = (BTreeMap::<_, Vec<Nanos>>::new(), Vec::new());
            for at in (1..2000).map(Nanos) {
                let (thread, domain) = (Thread(rng.u32(..2)), NameId(rng.u32(..2)));
                let stack = stacks.entry((thread, domain)).or_default();
                let edge = if at.0 < 200 && rng.bool() { Edge::Push } else { Edge::Pop };
                if edge == Edge::Push {
                    stack.push(at);
                } else if let Some(begin) = stack.pop().filter(|&begin| !paused(begin)) {
                    let cut = pauses.iter().map(|pause| pause.since).find(|&since| since > begin);
                    expected.push((begin, cut.unwrap_or(at).min(at)));
                }
                // Now and then an edge in a pause is recorded all the same.
                if !paused(at) || rng.u8(..8) == 0 {
                    let event = closing(thread, at, Range { edge, domain, ..Range::default() });
                    cuts.pass(&event, &pauses, |event| seen.extend(open.join(event)));
                }
            }
            cuts.finish(&pauses, |event| seen.extend(open.join(event)));
            let mut seen: Vec<_> = seen.iter().map(|whole| (whole.begin, whole.end)).collect();
            seen.sort();
            expected.sort();
            assert_eq!((seen, open.close_all(Nanos(2000))), (expected, vec![]), "seed {seed}");
        }
    }
}
