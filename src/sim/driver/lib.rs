//! A simulated CUDA driver: a `libcuda.so.1` for machines with no GPU. `docs/simulator.md` is its manual.
//!
//! It shares no code with the hooks, so that the two cannot share a mistake. `call` is the way into every export,
//! `state` is what the exports act on, and `work` puts operations on the devices' timeline.

#![allow(non_snake_case, reason = "the exports bear NVIDIA's names")]

#[macro_use]
mod call;

mod alloc;
mod array;
mod capture;
mod context;
mod control;
mod copy;
mod copy_strided;
mod device;
mod event;
mod fill;
mod graph;
mod graph_exec;
mod graph_nodes;
mod handles;
mod host_jobs;
mod image;
mod launch;
mod log;
mod lookup;
mod memory;
mod memory_query;
mod module;
mod observer;
mod os;
mod pointers;
mod pool;
mod refused;
mod settings;
mod state;
mod status;
mod stream;
mod unsettled;
mod vmm;
mod work;

/// What nearly every file of exports needs.
mod prelude {
    pub use crate::call::Call;
    pub use crate::handles::Handle;
    pub use crate::pointers::{In, Out, Text};
    pub use crate::status::*;
}
