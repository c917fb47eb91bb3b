//! Writes events in the formats of other tools.

#![forbid(unsafe_code)]

#[cfg(feature = "cli")]
pub mod chrome;
pub mod run_metadata;
mod titles;
pub mod xspace;
