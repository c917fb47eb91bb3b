//! Capture at NCCL's API. `table` lists the functions, `hooks` turns each row into code, `calls` says what a call
//! means, and `members` knows what each of the program's handles is.

mod calls;
mod hooks;
mod members;
mod table;

pub use hooks::{export, stand_in};
pub use members::{MEMBERS as LOCK, in_forked_child};

/// An `ncclResult_t`.
type Status = i32;
/// An `ncclComm_t`.
type Comm = usize;

const SUCCESS: Status = 0;
const INVALID_ARGUMENT: Status = 4;
const INVALID_USAGE: Status = 5;
/// A communicator that does not block has accepted the call.
const IN_PROGRESS: Status = 7;
const NO_COLOR: i32 = -1;
