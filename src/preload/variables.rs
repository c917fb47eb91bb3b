//! The environment, read once at start-up: reading it later would race with the host's `setenv`.

use std::env;
use std::ffi::OsString;
use std::path::{self, Path, PathBuf};

use once_cell::race::OnceBox;

use crate::cuda::marks::When;
use crate::dispatch::ledger;
use crate::os::job::Job;
use crate::recorder::{Keep, Settings};
use crate::{cuda, os};

pub struct Variables {
    pub output: Option<PathBuf>,
    pub plugins: Vec<PathBuf>,
    pub cuda: cuda::Options,
    pub marks: When,
    pub stack_depth: Option<usize>,
    pub preload: String,
    pub distrusts_cycles: bool,
    ring_folder: PathBuf,
    job: Job,
    keep: Result<Option<Keep>, String>,
}

pub fn get() -> &'static Variables {
    static VARIABLES: OnceBox<Variables> = OnceBox::new();
    VARIABLES.get_or_init(|| {
        // The host may change its directory. A bare name of a library is left for the loader to search for.
        let fixed = |path: PathBuf| path::absolute(&path).unwrap_or(path);
        let plugin = |path: PathBuf| if path.components().count() > 1 || path.exists() { fixed(path) } else { path };
        let plugins = var("GPUTAP_PLUGINS").unwrap_or_default();
        Box::new(Variables {
            output: var("GPUTAP_OUTPUT").map(|folder| fixed(folder.into())),
            plugins: env::split_paths(&plugins).filter(|path| !path.as_os_str().is_empty()).map(plugin).collect(),
            cuda: cuda::Options {
                timing: var("GPUTAP_DEVICE_TIMING").map(|mode| mode.to_string_lossy().into()),
                cupti: var("GPUTAP_CUPTI").map(|path| fixed(path.into())),
                bounded: var("GPUTAP_KEEP").is_some(),
            },
            marks: match one_of("GPUTAP_PROGRESS_MARKS", &["auto", "on", "off"]) {
                Some("on") => When::Always,
                Some("off") => When::Never,
                _ if var("GPUTAP_KEEP").or(var("GPUTAP_HANG_AFTER")).is_some() => When::Always,
                _ => When::WithDeviceTiming,
            },
            stack_depth: parsed("GPUTAP_STACK_DEPTH", "a number of frames", |depth| depth.parse().ok()),
            preload: var("LD_PRELOAD").unwrap_or_default().to_string_lossy().into(),
            distrusts_cycles: one_of("GPUTAP_CLOCK", &["auto", "monotonic"]) == Some("monotonic"),
            ring_folder: fixed(var("GPUTAP_RING_DIR").map_or("/dev/shm".into(), Into::into)),
            job: Job::from_environment(),
            keep: var("GPUTAP_KEEP").map(keep).transpose(),
        })
    })
}

/// An empty variable counts as unset.
fn var(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

/// So does one that `parse` refuses, which is said.
fn parsed<T>(name: &str, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let text = var(name)?;
    let value = text.to_str().map(str::trim).and_then(parse);
    if value.is_none() {
        os::say(format_args!("{name}={} is ignored: it takes {expected}", text.display()));
    }
    value
}

fn one_of(name: &str, choices: &[&'static str]) -> Option<&'static str> {
    parsed(name, &choices.join(" or "), |text| choices.iter().copied().find(|choice| *choice == text))
}

fn keep(text: OsString) -> Result<Keep, String> {
    text.to_string_lossy().parse().map_err(|why| format!("GPUTAP_KEEP cannot be {text:?}: {why}"))
}

/// The settings of a recording into `folder`.
pub fn settings(folder: &Path, ring_folder: Option<&Path>) -> Result<Settings, String> {
    let variables = get();
    let fixed = |path: &Path| path::absolute(path).map_err(|error| format!("cannot use the folder {path:?}: {error}"));
    let ring_folder = fixed(ring_folder.unwrap_or(&variables.ring_folder))?;
    Ok(Settings {
        folder: fixed(folder)?,
        ring_folder,
        job: variables.job.clone(),
        keep: variables.keep.clone()?,
        census: Some(ledger::census),
    })
}
