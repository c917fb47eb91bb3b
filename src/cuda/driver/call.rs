//! The part that all traced calls share: where the work goes, and the span around the driver's call.

use super::{Function, Status, streams};
use crate::cuda::{marks, timing};
use crate::demand::Demand;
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

/// What a row of the table gives: a [`Plan`], or for a call that it has entered, what to do when that returns.
pub trait Row {
    const IS_A_PLAN: bool = false;

    fn enter(self) -> impl FnOnce(Status);

    /// Only a plan has one.
    fn call(&self) -> Call {
        unreachable!("the call has been entered")
    }
}

impl<Exit: FnOnce(Status)> Row for Exit {
    #[inline(always)]
    fn enter(self) -> impl FnOnce(Status) {
        self
    }
}

/// A call that is one record and leaves nothing to follow. While it [`is_only_recorded`], `enter` is not needed.
pub struct Plan<Enter> {
    pub function: &'static Function,
    pub place: Place,
    pub op: Op,
    pub enter: Enter,
}

impl<Enter: FnOnce(Place, Op) -> Exit, Exit: FnOnce(Status)> Row for Plan<Enter> {
    const IS_A_PLAN: bool = true;

    #[inline(always)]
    fn enter(self) -> impl FnOnce(Status) {
        (self.enter)(self.place, self.op)
    }

    #[inline(always)]
    fn call(&self) -> Call {
        new_call(self.function, self.place, self.op)
    }
}

/// Whether calls go to the recorder, and nothing listens, times or marks.
#[inline(always)]
pub fn is_only_recorded(demand: Demand) -> bool {
    demand.of_recorder_alone() && timing::is_off() && !marks::are_wanted(false)
}

#[inline(always)]
fn new_call(function: &Function, Place { device, stream, captured }: Place, op: Op) -> Call {
    let correlation = dispatch::new_correlation();
    Call { api: function.api(), device, stream, correlation, status: 0, captured, continues: false, op }
}

/// A call that has been entered.
pub struct Entered {
    span: Span,
    timed: bool,
    marked: bool,
}

pub fn enter(function: &Function, place: Place, op: Op, details: &Details) -> Entered {
    let call = new_call(function, place, op);
    let timed = timing::is_on(place.device);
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
#[inline(always)]
pub fn plan(function: &'static Function, place: Place, op: Op, details: Details<'static>) -> impl Row {
    Plan { function, place, op, enter: move |place, op| simple(function, place, op, details) }
}

/// Enters such a call.
pub fn simple(function: &'static Function, place: Place, op: Op, details: Details<'static>) -> impl FnOnce(Status) {
    let details = Details { api: function.name, ..details };
    let entered = enter(function, place, op, &details);
    move |status| _ = entered.exit(status, &details)
}
