//! Calls that block the host until the device has caught up.

use super::call::{self, Place, Row};
use super::{Function, Handle, contexts};
use crate::event::{Op, WaitFor};
use crate::listener::Details;

#[inline(always)]
fn wait(function: &'static Function, place: Place, target: WaitFor, handle: Handle) -> impl Row {
    // Waiting on a stream that is being captured is an error, and no part of the graph.
    call::plan(function, Place { captured: false, ..place }, Op::Wait(target), Details { handle, ..Details::NONE })
}

#[inline(always)]
pub fn stream(function: &'static Function, stream: Handle) -> impl Row {
    let place = Place::of_stream(function, stream);
    wait(function, place, WaitFor::Stream, place.stream.0)
}

#[inline(always)]
pub fn event(function: &'static Function, event: Handle) -> impl Row {
    wait(function, Place::of_device(contexts::current_device()), WaitFor::Event, event)
}

/// 0 is the current context.
pub fn context(function: &'static Function, context: Handle) -> impl Row {
    let context = if context == 0 { contexts::current() } else { context };
    wait(function, Place::of_device(contexts::device_of(context)), WaitFor::Context, context)
}
