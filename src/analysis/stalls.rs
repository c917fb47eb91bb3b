//! Follows how long each thread was held up in calls that block, between one request for work and the next.

use rustc_hash::FxHashMap;

use crate::event::{Call, Event, MemoryKind, NameId, Nanos, Op, Thread};

/// An asynchronous copy that takes the host this long was not asynchronous, as one from pageable memory is not.
const BLOCKING_COPY_NS: u64 = 100_000;

/// Time in calls that block. It is kept small, since every operation carries it, and stops growing at four seconds.
#[derive(Clone, Copy, Default)]
pub struct Blocked {
    pub ns: u32,
    /// The call that is most to blame, and its middle.
    pub call: NameId,
    pub at: Nanos,
}

impl Blocked {
    #[inline]
    fn add(&mut self, other: Blocked) {
        let ns = self.ns.saturating_add(other.ns);
        *self = Blocked { ns, ..if other.ns > self.ns { other } else { *self } };
    }
}

/// Time by which a thread would have been further ahead, had its calls not blocked.
#[derive(Clone, Copy, Default)]
pub struct Stall {
    pub allocating: Blocked,
    pub waiting: Blocked,
}

impl Stall {
    #[inline]
    pub fn add(&mut self, other: Stall) {
        self.allocating.add(other.allocating);
        self.waiting.add(other.waiting);
    }
}

/// Whether the call goes to the driver's own allocator. A stream-ordered pool is the cure for that.
pub fn allocates_slowly(op: Op) -> bool {
    matches!(op, Op::Alloc { kind, .. } | Op::Free { kind } if kind != MemoryKind::Pool)
}

#[derive(Default)]
pub struct Stalls {
    /// The thread that made the latest call, which is not in `others`.
    latest: (Thread, Stall),
    others: FxHashMap<Thread, Stall>,
}

impl Stalls {
    /// Takes every call. For one that asks for work, returns the stall that came before it.
    #[inline]
    pub fn add(&mut self, event: &Event, call: &Call) -> Stall {
        if self.latest.0 != event.thread {
            self.others.insert(self.latest.0, self.latest.1);
            self.latest = (event.thread, self.others.remove(&event.thread).unwrap_or_default());
        }
        let (stall, ns) = (&mut self.latest.1, event.end.since(event.begin));
        let asks = matches!(call.op, Op::Launch(_) | Op::GraphLaunch(_) | Op::Copy(_) | Op::Fill { .. });
        let before = if asks { std::mem::take(stall) } else { Stall::default() };
        let blocked = match call.op {
            Op::Copy(copy) if !call.continues && (copy.synchronous || ns >= BLOCKING_COPY_NS) => &mut stall.waiting,
            Op::Wait(_) => &mut stall.waiting,
            op if allocates_slowly(op) => &mut stall.allocating,
            _ => return before,
        };
        blocked.add(Blocked {
            ns: ns.try_into().unwrap_or(u32::MAX),
            call: call.api,
            at: Nanos(event.begin.0 + ns / 2),
        });
        before
    }
}
