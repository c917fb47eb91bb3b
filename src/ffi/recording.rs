//! Starts, flushes and stops the trace from inside the process.

use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use parking_lot::Mutex;

use super::arguments::{self, growable};
use super::sources::{GputapSources, sources};
use super::status::*;
use crate::cuda::{self, Attachment};
use crate::{preload, recorder};

static ATTACHMENT: Mutex<Option<Attachment>> = Mutex::new(None);

#[repr(C)]
pub struct GputapRecordingOptions {
    pub struct_size: usize,
    /// The trace's folder, which is made if need be. The process adds one file to it, and overwrites none.
    pub output: *const c_char,
    /// Where the ring goes. Null means `GPUTAP_RING_DIR`, or else /dev/shm.
    pub ring_dir: *const c_char,
    pub sources: GputapSources,
    pub reserved: u32,
}
growable!(GputapRecordingOptions, ring_dir);

/// Totals over all the recordings of this process.
#[repr(C)]
pub struct GputapCounters {
    pub struct_size: usize,
    /// The records that are in a trace file.
    pub written: u64,
    /// The records that found the ring full, or could not be written.
    pub dropped: u64,
}
growable!(GputapCounters, dropped);

/// Starts to write a trace, as `GPUTAP_OUTPUT` does under the preload. A process has one recording at a time, and each
/// child that it forks gets its own. The trace is finished at exit, and can be read after any other death.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gputapStartRecording(options: *const GputapRecordingOptions) -> GputapStatus {
    boundary!(gputapStartRecording(options), {
        // SAFETY: the caller passes its struct, with C strings.
        let (options, output, ring_dir) = unsafe {
            let options = arguments::read(options)?;
            let (output, ring_dir) =
                (arguments::text(options.output, "output")?, arguments::optional_text(options.ring_dir));
            (options, output, ring_dir)
        };
        let settings = preload::settings(path(output), ring_dir.map(path)).map_err(invalid)?;
        let attachment =
            cuda::attach_recording(sources(options.sources)?).map_err(|why| Error(GPUTAP_ERROR_NO_SOURCE, why))?;
        recorder::start(settings)?;
        let _earlier = ATTACHMENT.lock().replace(attachment);
        Ok(())
    })
}

/// Waits, for at most five seconds, until the file holds every event so far. Device times that have not come in yet
/// are not waited for. Fails if anything could not be written since the start. Without a recording it does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn gputapFlush() -> GputapStatus {
    boundary!(gputapFlush(), {
        cuda::collect_device_times();
        Ok(recorder::flush()?)
    })
}

/// Flushes and finishes the trace, ends the writer thread and frees the ring. Listeners go on.
#[unsafe(no_mangle)]
pub extern "C" fn gputapStopRecording() -> GputapStatus {
    boundary!(gputapStopRecording(), {
        cuda::collect_device_times();
        let attachment = ATTACHMENT.lock().take();
        drop(attachment);
        preload::stop_own_attachment();
        Ok(recorder::stop()?)
    })
}

/// Reads the counters. Set `counters->struct_size` first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gputapGetCounters(counters: *mut GputapCounters) -> GputapStatus {
    boundary!(gputapGetCounters(counters), {
        let recorder::Counters { written, dropped } = recorder::counters();
        // SAFETY: the caller passes its struct.
        unsafe { arguments::fill(counters, || Ok(GputapCounters { struct_size: 0, written, dropped })) }
    })
}

fn path(text: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(text.to_bytes()))
}

impl From<recorder::Error> for Error {
    fn from(error: recorder::Error) -> Self {
        match error {
            recorder::Error::State(message) => Error(GPUTAP_ERROR_INVALID_STATE, message),
            recorder::Error::Output(message) => Error(GPUTAP_ERROR_IO, message),
        }
    }
}
