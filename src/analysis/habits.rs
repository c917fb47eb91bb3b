//! Follows the host's costly habits, which show even in a trace without device times.

use super::Span;
use super::stalls::allocates_slowly;
use crate::event::{Call, Direction, Event, NameId, Op, Thread};

#[derive(Default)]
pub struct Habit {
    pub calls: u64,
    pub host_ns: u64,
    pub bytes: u64,
    pub longest: (Thread, Span, NameId),
}

impl Habit {
    fn add(&mut self, event: &Event, call: &Call, bytes: u64) {
        let span = Span { begin: event.begin, end: event.end };
        self.calls += 1;
        self.host_ns = self.host_ns.saturating_add(span.duration_ns());
        self.bytes = self.bytes.saturating_add(bytes);
        if span.duration_ns() > self.longest.1.duration_ns() {
            self.longest = (event.thread, span, call.api);
        }
    }
}

#[derive(Default)]
pub struct Habits {
    /// Allocations and frees from the first free on, with work between them.
    pub allocations: Habit,
    /// How often the program allocated again after it had freed and launched. Starting up and ending do not.
    pub allocation_rounds: u64,
    /// Large uploads from pageable memory. A download's time would include its wait for earlier work.
    pub pageable_uploads: Habit,
    freed: bool,
    launched: bool,
}

impl Habits {
    #[inline]
    pub fn add(&mut self, event: &Event, call: &Call) {
        match call.op {
            _ if !call.took_effect() => {}
            Op::Launch(_) | Op::GraphLaunch(_) => self.launched = true,
            Op::Copy(copy) if copy.pageable && copy.direction == Direction::HostToDevice && copy.bytes >= 1 << 20 => {
                self.pageable_uploads.add(event, call, copy.bytes);
            }
            Op::Free { .. } if allocates_slowly(call.op) => {
                self.freed = true;
                self.allocations.add(event, call, 0);
            }
            Op::Alloc { bytes, .. } if allocates_slowly(call.op) => {
                if self.allocations.calls > 0 {
                    self.allocations.add(event, call, bytes);
                }
                if self.freed && self.launched {
                    (self.allocation_rounds, self.freed, self.launched) = (self.allocation_rounds + 1, false, false);
                }
            }
            _ => {}
        }
    }
}
