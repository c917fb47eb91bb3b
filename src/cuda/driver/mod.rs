//! Capture at CUDA's driver API. `table` lists the functions, `hooks` turns each row into code, and the other files
//! say what each family of calls means.
//!
//! A function that a row calls is unsafe if it reads the program's pointers. It may rely on them as far as the driver
//! does: each is null or valid, and results are there once the call has succeeded.

pub mod api;
mod arrays;
mod call;
pub mod contexts;
mod copy;
mod graphs;
mod hooks;
pub mod kernels;
mod launch;
mod lookup;
mod memory;
mod name_slots;
mod nodes;
pub mod streams;
mod table;
mod virtual_memory;
mod wait;

pub use hooks::{Exit, Function};
pub use lookup::{export, is_ambiguous, is_hook, stand_in};

use crate::os::fork::HeldAcrossFork;

/// A context, stream, event, kernel, array or graph.
pub type Handle = u64;
/// A host's or a device's address.
pub type Pointer = u64;
/// A `CUresult`.
pub type Status = i32;

pub const SUCCESS: Status = 0;
pub const NOT_READY: Status = 600;
const OUT_OF_MEMORY: Status = 2;

/// None of them is held while another is taken.
pub static LOCKS: [&dyn HeldAcrossFork; 4] =
    [&contexts::PRIMARIES, &kernels::LOOKED_UP, &graphs::EXECS, &virtual_memory::PHYSICAL];

/// For a source that starts in the middle of things: whatever we knew before may have changed unseen.
pub fn start_afresh() {
    streams::suspect_captures();
    streams::forget();
    kernels::forget();
    graphs::EXECS.lock().clear();
    virtual_memory::forget();
    crate::dispatch::ledger::forget_the_drivers();
}

/// The row of a function by which the program starts to use CUPTI itself.
fn rival() -> impl FnOnce(Status) {
    super::holder::step_aside();
    |_| {}
}

fn rival_subscribes() -> impl FnOnce(Status) {
    super::holder::step_aside();
    on_success(|| super::holder::note_subscriber(true))
}

/// Reads a field through a pointer from the program. cudarc gives C's enums as Rust's, for which a newer or a wrong
/// value would be undefined behaviour, and programs leave unused fields unset, so no whole struct is ever read.
macro_rules! field {
    ($pointer:ident . $($name:ident).+ as $type:ty) => { (&raw const (*$pointer).$($name).+).cast::<$type>().read_unaligned() };
    ($pointer:ident . $($name:ident).+) => { (&raw const (*$pointer).$($name).+).read_unaligned() };
}
pub(super) use field;

/// The end of a row that only acts when the driver's call has succeeded.
fn on_success(work: impl FnOnce()) -> impl FnOnce(Status) {
    move |status| {
        if status == SUCCESS {
            work();
        }
    }
}
