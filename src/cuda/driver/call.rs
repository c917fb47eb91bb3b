//! The part that all traced calls share: where the work goes, and the span around the driver's call.

use super::{Function, Status, streams};
use crate::cuda::{marks, timing};
use crate::dispatch::{self, Finished, Span};
use crate::event::{Call, Device, Op, Stream};
use crate::listener::Details;

/// Where a call's work goes.
#[derive(Clone, Copy)]
pub struct Place {
    pub device: Option<Device>,
    pub stream: Stream,
    pub captured: bool,
}

impl Place {
    /// The stream that the program passed to `function`.
    #[inline(always)]
    pub fn of_stream(function: &Function, handle: u64) -> Self {
        let stream = streams::resolve(function, handle);
        Self { device: streams::device(stream), stream, captured: streams::is_capturing(stream) }
    }

    /// For a call that is in no stream's order.
    pub fn of_device(device: Option<Device>) -> Self {
        Self { device, stream: Stream::DEFAULT, captured: false }
    }
}

/// A call that has been entered.
pub struct Entered {
    span: Span,
    timed: bool,
    marked: bool,
}

#[inline(always)]
pub fn enter(function: &Function, Place { device, stream, captured }: Place, op: Op, details: &Details) -> Entered {
    let correlation = dispatch::new_correlation();
    let call = Call { api: function.api(), device, stream, correlation, status: 0, captured, continues: false, op };
    let timed = timing::is_on(device);
    let span = Span::begin(call, details);
    let marked = marks::are_on(timed);
    if marked {
        marks::before(&call);
    }
    if timed {
        timing::before(call);
    }
    Entered { span, timed, marked }
}

impl Entered {
    #[inline(always)]
    pub fn exit(self, status: Status, details: &Details) -> Finished {
        if self.timed {
            timing::after(status);
        }
        if self.marked {
            marks::after(&self.span.call, status);
        }
        self.span.finish(status, details)
    }

    /// For what is known only afterwards.
    pub fn correct(&mut self, op: Op) {
        self.span.call.op = op;
    }
}

/// A whole row, for a call whose details borrow nothing.
#[inline]
pub fn simple(function: &'static Function, place: Place, op: Op, details: Details<'static>) -> impl FnOnce(Status) {
    let details = Details { api: function.name, ..details };
    let entered = enter(function, place, op, &details);
    move |status| _ = entered.exit(status, &details)
}
