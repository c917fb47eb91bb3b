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
pub mod carry;
pub mod fold;
pub mod meta;
mod opening;
#[cfg(feature = "cli")]
pub mod reader;
pub mod record;
pub mod recover;
pub mod request;
pub mod ring;
#[cfg(feature = "cli")]
pub mod snapshot;
pub mod status;
pub mod totals;
mod varints;

use std::path::{Path, PathBuf};

pub const TRACE_EXTENSION: &str = "gputap";
/// Of the notes that `gputap run` keeps beside the traces.
pub const RUN_EXTENSION: &str = "run";
pub const RING_EXTENSION: &str = "ring";
pub const NEXT_EXTENSION: &str = "next";

#[cfg(feature = "cli")]
pub fn is_named_as_trace(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == TRACE_EXTENSION)
}

/// The traces in a folder, by name, or the file itself.
#[cfg(feature = "cli")]
pub fn traces_at(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !path.metadata()?.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut paths = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    paths.retain(|path| is_named_as_trace(path) && path.is_file());
    paths.sort();
    Ok(paths)
}

/// The hidden file that takes a trace's place when it is trimmed.
pub fn next_path(trace: &Path) -> PathBuf {
    trace.with_file_name(format!(".{}.{NEXT_EXTENSION}", trace.file_name().unwrap_or_default().to_string_lossy()))
}
