//! Writes events in the formats of other tools.

#![forbid(unsafe_code)]

#[cfg(feature = "cli")]
pub mod chrome;
#[cfg(feature = "cli")]
mod describe;
#[cfg(feature = "cli")]
pub mod html;
#[cfg(feature = "cli")]
pub mod parquet;
#[cfg(feature = "cli")]
pub mod perfetto;
#[cfg(feature = "cli")]
pub mod pprof;
pub mod run_metadata;
mod titles;
#[cfg(feature = "cli")]
mod tracks;
#[cfg(feature = "cli")]
pub mod walk;
pub mod xspace;
