//! Calls that block the host until the device has caught up.

use super::call::{self, Place};
use super::{Function, Handle, Status, contexts};
use crate::event::{Op, WaitFor};
use crate::listener::Details;

fn wait(function: &'static Function, place: Place, target: WaitFor, handle: Handle) -> impl FnOnce(Status) {
    // Waiting on a stream that is being captured is an error, and no part of the graph.
    call::simple(function, Place { captured: false, ..place }, Op::Wait(target), Details { handle, ..Details::NONE })
}

pub fn stream(function: &'static Function, stream: Handle) -> impl FnOnce(Status) {
    let place = Place::of_stream(function, stream);
    wait(function, place, WaitFor::Stream, place.stream.0)
}

pub fn event(function: &'static Function, event: Handle) -> impl FnOnce(Status) {
    wait(function, Place::of_device(contexts::current_device()), WaitFor::Event, event)
}

/// 0 is the current context.
pub fn context(function: &'static Function, context: Handle) -> impl FnOnce(Status) {
    let context = if context == 0 { contexts::current() } else { context };
    wait(function, Place::of_device(contexts::device_of(context)), WaitFor::Context, context)
}
