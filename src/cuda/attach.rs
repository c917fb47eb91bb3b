//! Who needs what from CUDA. CUPTI and timed events are used only while some consumer has a claim on them.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use once_cell::race::OnceBox;

use super::driver::api;
use super::{holder, timing};
use crate::event::TimingMode;
use crate::os::{self, loader};
use crate::recorder::control::{self, Window};

/// Which events a consumer needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sources {
    /// CUDA's, if the machine has a driver.
    Auto,
    Cuda,
    Reported,
}

/// The user's choice of device timing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Choice {
    #[default]
    Auto,
    Cupti,
    Events,
    Off,
}

/// What the environment says.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub timing: Option<String>,
    pub cupti: Option<PathBuf>,
    /// The recording keeps only its latest events.
    pub bounded: bool,
}

static OPTIONS: OnceBox<Options> = OnceBox::new();
static HOOKED: AtomicBool = AtomicBool::new(false);
/// The consumers that get the program's calls from CUPTI, and those that want device times.
static CALL_CLAIMS: AtomicU32 = AtomicU32::new(0);
static TIME_CLAIMS: AtomicU32 = AtomicU32::new(0);
/// The recording is counted here instead of there.
static RECORDING_CLAIMS: AtomicU32 = AtomicU32::new(0);

pub fn configure(options: Options) {
    let _ = OPTIONS.set(Box::new(options));
}

/// It complains of a bad value, so ask only in a process that uses CUDA.
pub fn choice() -> Choice {
    match OPTIONS.get().and_then(|options| options.timing.as_deref()) {
        None | Some("auto") => Choice::Auto,
        Some("cupti") => Choice::Cupti,
        Some("events") => Choice::Events,
        Some("off") => Choice::Off,
        Some(other) => {
            static TOLD: AtomicBool = AtomicBool::new(false);
            if !TOLD.swap(true, SeqCst) {
                os::say(format_args!("GPUTAP_DEVICE_TIMING is {other:?}, not auto, cupti, events or off; using auto"));
            }
            Choice::Auto
        }
    }
}

pub fn chosen_cupti() -> Option<&'static Path> {
    OPTIONS.get()?.cupti.as_deref()
}

/// The program's calls go through our hooks.
pub fn note_hooks() {
    HOOKED.store(true, SeqCst);
}

pub fn is_hooked() -> bool {
    HOOKED.load(SeqCst)
}

pub fn calls_are_claimed() -> bool {
    CALL_CLAIMS.load(SeqCst) > 0
}

/// What is asked of device timing at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Want {
    pub claim: Claim,
    pub window: Option<Window>,
}

/// What holds outside windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    Nobody,
    /// Only the recording has a claim, and it is paused.
    Paused,
    /// Only the recording has one, and it may run for weeks.
    OnRequest,
    Chosen(Choice),
}

impl Claim {
    fn mode(self) -> TimingMode {
        match self {
            Self::Chosen(Choice::Auto | Choice::Cupti) => TimingMode::Cupti,
            Self::Chosen(Choice::Events) => TimingMode::Events,
            _ => TimingMode::Off,
        }
    }
}

impl Want {
    pub const NOTHING: Self = Self { claim: Claim::Nobody, window: None };

    /// The mode to start, if none is running.
    pub fn mode(self) -> TimingMode {
        self.window.map_or(self.claim.mode(), |window| window.mode)
    }

    /// Whether a mode that is running may go on.
    pub fn allows(self, mode: TimingMode) -> bool {
        mode == self.mode() || mode == self.claim.mode()
    }

    /// Whether somebody waits for device times, or to hear why there are none.
    pub fn needs_answer(self) -> bool {
        !matches!(self.claim, Claim::Nobody | Claim::Paused)
    }

    /// Why timing stops, or does not start.
    pub fn why_not(self) -> &'static str {
        match self.claim {
            _ if self.mode() != TimingMode::Off => "the window ended",
            Claim::Paused => "the recording was paused",
            Claim::OnRequest => "with --keep it waits for a window: `gputap time --for 10s TRACE` asks for one",
            Claim::Nobody | Claim::Chosen(_) => "it was switched off",
        }
    }
}

pub fn wanted() -> Want {
    let records = RECORDING_CLAIMS.load(SeqCst) > 0;
    let claim = match () {
        () if TIME_CLAIMS.load(SeqCst) > 0 => Claim::Chosen(choice()),
        () if !records => Claim::Nobody,
        () if control::paused_since().is_some() => Claim::Paused,
        () if choice() == Choice::Auto && OPTIONS.get().is_some_and(|options| options.bounded) => Claim::OnRequest,
        () => Claim::Chosen(choice()),
    };
    Want { claim, window: control::window().filter(|_| records && claim != Claim::Paused) }
}

/// A consumer's claim on CUDA's events, which lasts until it is dropped.
#[derive(Debug, Default)]
pub struct Attachment {
    calls: bool,
    /// Where its claim on device times is counted.
    times: Option<&'static AtomicU32>,
}

/// Makes CUDA's events flow, with device times if they are wanted and can be had, or says why they cannot flow.
pub fn attach(sources: Sources, device_times: bool) -> Result<Attachment, String> {
    claim(sources, device_times.then_some(&TIME_CLAIMS))
}

/// As [`attach`], for the recording, whose claim on device times follows its pauses and windows.
pub fn attach_recording(sources: Sources) -> Result<Attachment, String> {
    control::on_change(|| {
        timing::start_at_next_call();
        holder::hurry();
    });
    claim(sources, Some(&RECORDING_CLAIMS))
}

fn claim(sources: Sources, times: Option<&'static AtomicU32>) -> Result<Attachment, String> {
    if sources == Sources::Reported {
        return Ok(Attachment::default());
    }
    let calls = !is_hooked();
    // The program may load the driver later, or unload it while we use it.
    if calls && let Err(why) = loader::load(Path::new(&*api::SONAME.to_string_lossy())) {
        return if sources == Sources::Auto {
            Ok(Attachment::default())
        } else {
            Err(format!("there is no CUDA driver: {why}"))
        };
    }
    let attachment = Attachment { calls, times };
    CALL_CLAIMS.fetch_add(calls.into(), SeqCst);
    times.map(|claims| claims.fetch_add(1, SeqCst));
    if calls {
        holder::take_calls().map_err(|why| {
            format!("cannot see CUDA's calls: {why}. Preload libgputap_preload.so or use gputapTraceEntryPoint, which need no CUPTI")
        })?;
    } else if times.is_some() {
        // By the next traced call, the program has loaded its driver and its own CUPTI.
        timing::start_at_next_call();
    }
    Ok(attachment)
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let last = |claims: &AtomicU32| claims.fetch_sub(1, SeqCst) == 1;
        if (self.calls && last(&CALL_CLAIMS)) | self.times.is_some_and(last) {
            holder::collect_device_times();
        }
    }
}
