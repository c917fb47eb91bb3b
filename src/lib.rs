//! gputap, a GPU tracer for ML runtimes.
//!
//! The product is a C ABI (`include/gputap.h`) and a command-line tool. This crate has no Rust API.
//! `docs/architecture.md` follows an event through the modules, which import only from those above them here.

// The libraries leave out the CLI, and with it the only users of some of the lower floors.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod event;

mod demand;
mod os;

mod format;

mod listener;
mod recorder;

mod dispatch;

mod cuda;

mod profiler;

#[cfg(feature = "cli")]
mod import;

#[cfg(feature = "cli")]
mod analysis;

mod export;

mod hosts;

mod preload;

mod ffi;

#[cfg(feature = "cli")]
mod cli;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main as cli_main;
