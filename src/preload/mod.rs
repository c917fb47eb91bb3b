//! The library's life in its host: start-up, fork and exit, and the core's side of the preload shim.

mod bind;
mod injection;
mod lifecycle;
mod plugins;
mod scope;
mod variables;

pub use lifecycle::{is_first_copy, stop_own_attachment};
pub use plugins::{
    are_pending as plugins_are_pending, load as load_plugins, load_for_framework as load_plugins_for_framework,
};
pub use variables::settings;

pub const SONAME: &std::ffi::CStr = c"libgputap.so";
const SHIM_SONAME: &std::ffi::CStr = c"libgputap_preload.so";
