//! The trace format: what a process leaves behind, in its file and in its ring, and how to read it back.
//!
//! ```text
//! event ── record ──> ring ── drain ──> batch ──> block ──> file ── reader ──> event
//!          (words)    (shared memory)   (compressed)        └─ recover: the ring's rest, as more blocks
//! ```
//!
//! Each file here opens with the specification of its layer. `docs/trace-format.md` is the overview.

#![forbid(unsafe_code)]

pub mod batch;
pub mod block;
pub mod calibration;
pub mod meta;
#[cfg(feature = "cli")]
pub mod reader;
pub mod record;
#[cfg(feature = "cli")]
pub mod recover;
pub mod ring;
#[cfg(feature = "cli")]
pub mod snapshot;
pub mod status;
pub mod totals;

pub const TRACE_EXTENSION: &str = "gputap";
pub const RING_EXTENSION: &str = "ring";
