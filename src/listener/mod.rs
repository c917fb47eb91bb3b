//! Those in the process who want events as they happen, and what they are told.

mod registry;

use std::ffi::{CStr, c_void};

pub use registry::{
    Audience, ListenerId, MAX_LISTENERS, in_forked_child, is_outside_callbacks, new_handle, notify, register,
    unregister,
};

use crate::event::Event;

/// It is called on whichever thread has an event, on several at once.
pub trait Listener: Send + Sync {
    fn notify(&self, phase: Phase, event: &Event, details: &Details);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// A call that blocks is about to be made. Its end and status are not known yet.
    Begin,
    /// That call has returned.
    Complete,
    /// Any other event, told once, when it is over.
    Whole,
}

/// What a listener learns and a trace does not hold. It is borrowed from the call.
#[derive(Clone, Copy, Debug)]
pub struct Details<'a> {
    pub api: &'a CStr,
    /// The kernel's name, demangled, or the range's.
    pub name: &'a CStr,
    /// The kernel or graph that is launched, or what is waited for.
    pub handle: u64,
    pub source: u64,
    pub destination: u64,
    pub arguments: Arguments<'a>,
}

impl Details<'_> {
    pub const NONE: Details<'static> =
        Details { api: c"", name: c"", handle: 0, source: 0, destination: 0, arguments: Arguments::Unknown };
}

#[derive(Clone, Copy, Debug)]
pub enum Arguments<'a> {
    Unknown,
    /// The address of each, as many as there are sizes.
    Separate {
        addresses: *const *const c_void,
        sizes: &'a [usize],
    },
    /// One buffer. With no offsets its layout is not known.
    Packed {
        buffer: *const c_void,
        bytes: usize,
        offsets: &'a [usize],
        sizes: &'a [usize],
    },
}
