//! Joins the opening and closing edges of ranges.

use std::collections::HashMap;

use super::{Edge, Event, Nanos, Range, Thread, What};

/// The ranges of one process that have begun and not ended. Feed it every event, in order.
#[derive(Debug, Default)]
pub struct OpenRanges {
    pushed: HashMap<Thread, Vec<(Nanos, Range)>>,
    /// A `Start` that waits for its `End`, or the reverse: they can be on different threads.
    unpaired: HashMap<u64, (Thread, Nanos, Range)>,
}

impl OpenRanges {
    /// Returns the event, or for a closing edge the whole range, or nothing for an edge that closes no range.
    pub fn join(&mut self, event: &Event) -> Option<Event> {
        let What::Range(range) = event.what else { return Some(*event) };
        match range.edge {
            Edge::Whole | Edge::Mark => Some(*event),
            Edge::Push => {
                self.pushed.entry(event.thread).or_default().push((event.begin, range));
                None
            }
            Edge::Pop => {
                let stack = self.pushed.get_mut(&event.thread)?;
                let (begin, opened) = stack.remove(stack.iter().rposition(|(_, open)| open.domain == range.domain)?);
                Some(whole(event.thread, begin, event.end, opened))
            }
            Edge::Start | Edge::End => {
                let this = (event.thread, event.begin, range);
                let Some(other) = self.unpaired.remove(&range.id).filter(|other| other.2.edge != range.edge) else {
                    self.unpaired.insert(range.id, this);
                    return None;
                };
                let (start, end) = if range.edge == Edge::Start { (this, other) } else { (other, this) };
                Some(whole(start.0, start.1, end.1, start.2))
            }
        }
    }

    /// The ranges that never closed, as if they had closed at `end`, in the order in which they began.
    pub fn close_all(self, end: Nanos) -> Vec<Event> {
        let pushed = self.pushed.into_iter();
        let pushed = pushed.flat_map(|(thread, stack)| stack.into_iter().map(move |(at, range)| (thread, at, range)));
        let started = self.unpaired.into_values().filter(|(.., range)| range.edge == Edge::Start);
        let mut ranges: Vec<_> =
            pushed.chain(started).map(|(thread, at, range)| whole(thread, at, end, range)).collect();
        ranges.sort_by_key(|event| (event.begin, event.thread));
        ranges
    }
}

/// A range that came from `Start` and `End` keeps its id, which is how a consumer knows that it need not nest.
fn whole(thread: Thread, begin: Nanos, end: Nanos, range: Range) -> Event {
    Event { thread, begin, end: end.max(begin), what: What::Range(Range { edge: Edge::Whole, ..range }) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::NameId;

    fn edge(thread: u32, at: u64, edge: Edge, name: u32, domain: u32, id: u64) -> Event {
        let range = Range { edge, name: NameId(name), domain: NameId(domain), id, ..Range::default() };
        Event { thread: Thread(thread), begin: Nanos(at), end: Nanos(at), what: What::Range(range) }
    }

    fn summary(event: Event) -> (u32, u32, u64, u64) {
        let What::Range(range) = event.what else { panic!("not a range") };
        (range.name.0, event.thread.0, event.begin.0, event.end.0)
    }

    #[test]
    fn edges_pair_by_thread_and_domain_or_by_id_in_either_order() {
        let mut open = OpenRanges::default();
        let edges = [
            edge(1, 5, Edge::Pop, 0, 0, 0),
            edge(1, 10, Edge::Push, 1, 0, 0),
            edge(1, 20, Edge::Push, 2, 9, 0),
            edge(2, 70, Edge::End, 0, 0, 4),
            edge(2, 75, Edge::Pop, 0, 0, 0),
            edge(1, 30, Edge::Pop, 0, 0, 0),
            edge(1, 40, Edge::Start, 3, 0, 4),
        ];
        let joined: Vec<_> = edges.iter().filter_map(|event| open.join(event)).map(summary).collect();
        assert_eq!(joined, [(1, 1, 10, 30), (3, 1, 40, 70)]);
        assert_eq!(open.close_all(Nanos(99)).into_iter().map(summary).collect::<Vec<_>>(), [(2, 1, 20, 99)]);
    }
}
