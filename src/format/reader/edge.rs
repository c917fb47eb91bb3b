//! Gives a trimmed trace a straight edge. The file is cut between two blocks, and threads and devices deliver their
//! events in batches, so it holds only some of those from the moment before its window.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::event::*;

type Key = (Option<Device>, MemoryKind, Address);

/// What ended before the window only changes how the window begins. What reaches into it is cut to it.
pub struct WindowEdge {
    since: Nanos,
    /// The ranges that a thread had open, until its first event in the window.
    pushed: BTreeMap<Thread, Vec<Range>>,
    /// A `Start` from before the window, or an `End` whose `Start` may still come.
    unpaired: BTreeMap<u64, (Thread, Range)>,
    /// The latest change of each address, which may be a free.
    held: HashMap<Key, Held>,
    /// What was allocated and reserved, and as of when.
    totals: BTreeMap<Option<Device>, (Nanos, u64, u64)>,
    with_allocator: BTreeSet<Option<Device>>,
}

impl WindowEdge {
    pub fn new(since: Nanos) -> Self {
        let (pushed, unpaired, held, totals, with_allocator) = Default::default();
        Self { since, pushed, unpaired, held, totals, with_allocator }
    }

    pub fn hold(&mut self, held: Held) {
        let Held { at, change, .. } = held;
        self.with_allocator.extend((change.kind == MemoryKind::Block && change.bytes != 0).then_some(change.device));
        let totals = self.totals.entry(change.device).or_default();
        if at >= totals.0 {
            *totals = (at, change.allocated, change.reserved);
        }
        if change.bytes != 0 {
            let latest = self.held.entry((change.device, change.kind, change.address)).or_insert(held);
            if at >= latest.at {
                *latest = held;
            }
        }
    }

    /// The totals as of what has been held so far. They also count the allocations that the carry had no room for.
    pub fn set_totals(&mut self, device: Option<Device>, allocated: u64, reserved: u64) {
        self.with_allocator.extend((allocated != reserved).then_some(device));
        let totals = self.totals.entry(device).or_default();
        (totals.1, totals.2) = (allocated, reserved);
    }

    #[inline]
    pub fn pass(&mut self, event: &Event, mut visit: impl FnMut(&Event)) {
        match event.what {
            // It has no times to go by.
            What::Device(_) if event.begin == Nanos(0) || event.end < event.begin => visit(event),
            _ if event.end <= self.since => self.absorb(event),
            _ => {
                if !self.pushed.is_empty() {
                    let open = self.pushed.remove(&event.thread).into_iter().flatten();
                    open.for_each(|range| visit(&self.at_edge(event.thread, What::Range(range))));
                }
                visit(&Event { begin: event.begin.max(self.since), ..*event });
            }
        }
    }

    #[cold]
    fn absorb(&mut self, event: &Event) {
        match event.what {
            What::Range(range @ Range { edge: Edge::Push, .. }) => {
                self.pushed.entry(event.thread).or_default().push(range);
            }
            What::Range(Range { edge: Edge::Pop, domain, .. }) => {
                let open = self.pushed.entry(event.thread).or_default();
                open.iter().rposition(|open| open.domain == domain).map(|latest| open.remove(latest));
            }
            What::Range(range @ Range { edge: Edge::Start | Edge::End, .. }) => {
                if self.unpaired.remove(&range.id).is_none_or(|(_, other)| other.edge == range.edge) {
                    self.unpaired.insert(range.id, (event.thread, range));
                }
            }
            What::Memory(change) => {
                let open = || self.pushed.get(&event.thread).into_iter().flatten();
                let name = |range: Option<&Range>| range.map_or(NameId::NONE, |range| range.name);
                let range = name(open().rfind(|open| matches!(open.kind, RangeKind::User | RangeKind::Step)));
                let operator = name(open().find(|open| open.kind == RangeKind::Operator));
                self.hold(Held { at: event.begin, change, range, operator });
            }
            What::Range(_) | What::Call(_) | What::Device(_) => {}
        }
    }

    fn at_edge(&self, thread: Thread, what: What) -> Event {
        Event { thread, begin: self.since, end: self.since, what }
    }

    /// Gives `visit` the other ranges that were open at the edge, and each device's totals then as a change of no
    /// bytes. Returns the allocations that were live, oldest first.
    pub fn finish(self, mut visit: impl FnMut(&Event)) -> Vec<Held> {
        let pushed = self.pushed.iter().flat_map(|(&thread, open)| open.iter().map(move |&range| (thread, range)));
        let started = self.unpaired.values().copied().filter(|(_, range)| range.edge == Edge::Start);
        pushed.chain(started).for_each(|(thread, range)| visit(&self.at_edge(thread, What::Range(range))));
        for (&device, &(_, allocated, reserved)) in self.totals.iter().filter(|(_, totals)| totals.2 > 0) {
            let kind = match device {
                _ if self.with_allocator.contains(&device) => MemoryKind::Block,
                Some(_) => MemoryKind::Device,
                None => MemoryKind::Pinned,
            };
            let (stream, address, stack) = (Stream(0), Address(0), StackId::NONE);
            let change =
                MemoryChange { device, stream, kind, address, bytes: 0, allocated, reserved, stack, refused: 0 };
            visit(&self.at_edge(Thread(0), What::Memory(change)));
        }
        let mut live: Vec<_> = self.held.into_values().filter(|held| held.change.bytes > 0).collect();
        live.sort_by_key(|held| (held.at, held.change.address));
        live
    }
}
