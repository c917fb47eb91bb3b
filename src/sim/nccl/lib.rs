//! A simulated NCCL: a `libnccl.so.2` whose collectives block across processes. `docs/simulator.md` is its manual.
//!
//! It shares no code with the hooks. `exports` checks the arguments, `group` gathers calls and submits them, `kernel`
//! runs them when their stream gets there, and `board` is the shared memory in which ranks meet.

#![allow(non_snake_case, reason = "the exports bear NVIDIA's names")]

mod board;
mod communicator;
mod driver;
mod exports;
mod group;
mod kernel;
mod log;
#[allow(dead_code)]
#[path = "../driver/os.rs"]
mod os;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// An `ncclResult_t` other than success.
type Error = u32;
type Result<T = ()> = std::result::Result<T, Error>;

const CUDA_ERROR: Error = 1;
const SYSTEM_ERROR: Error = 2;
const INVALID_ARGUMENT: Error = 4;
const INVALID_USAGE: Error = 5;
const IN_PROGRESS: Error = 7;

fn valid(condition: bool) -> Result {
    if condition { Ok(()) } else { Err(INVALID_ARGUMENT) }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
