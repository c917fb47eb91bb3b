//! Events from CUDA: the program's calls, through hooks or CUPTI; device times; NVTX's ranges.

mod attach;
mod cupti;
pub mod driver;
mod holder;
pub mod marks;
pub mod nccl;
mod nvtx;
#[cfg(feature = "cli")]
pub mod probe;
mod timing;

pub use attach::{
    Attachment, Choice, Options, Sources, attach, attach_recording, choice, configure, is_hooked, note_hooks,
};
pub use cupti::library::is_cupti;
pub use holder::{
    collect_device_times, collect_last_device_times, forget_past_subscribers, in_forked_child, program_used_cupti,
};
pub use nvtx::attach as attach_nvtx;
pub use timing::{lost as lost_device_times, why_off as why_no_device_times};

use crate::os::fork::HeldAcrossFork;

pub fn locks() -> impl Iterator<Item = &'static dyn HeldAcrossFork> {
    driver::LOCKS.into_iter().chain([timing::LOCK, &nccl::LOCK])
}

/// Whether this is a copy of CUPTI that the program did not load.
pub fn is_our_own_cupti(path: &std::path::Path) -> bool {
    cupti::library::loaded().is_some_and(|cupti| cupti.ours && cupti.path == path)
}
