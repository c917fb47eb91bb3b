//! The child process in which doctor touches the driver. It tells each fact as it learns it, so that a hang or a crash
//! loses none, and the last one says where that happened.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

use super::variable;
use super::watch::{LIMIT, watch};
use crate::cli::carried::SIMULATOR_FOLDER;
use crate::cli::{Result, terminal};
use crate::cuda::probe;

pub const COMMAND: &str = "doctor-helper";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Task {
    Probe,
    Call,
}

#[derive(Serialize, Deserialize)]
pub enum Fact {
    /// What it is about to do, to follow "while".
    Doing(String),
    NoDriver(String),
    Driver {
        path: String,
        version: Option<u32>,
        simulated: bool,
    },
    InitFailed {
        status: i32,
        name: Option<String>,
    },
    Device {
        ordinal: i32,
        name: String,
        bytes: u64,
    },
    DeviceFailed {
        ordinal: i32,
        status: i32,
    },
    NoCupti(String),
    Cupti {
        path: String,
        version: u32,
    },
    CuptiWorks,
    CuptiRefused(String),
}

/// This program again, with no order to trace. With `simulator`, the folder of the libraries, it gets that driver.
pub fn command(simulator: Option<&Path>) -> Command {
    let mut command = Command::new(own_file());
    command.env_remove("GPUTAP_OUTPUT").env_remove("GPUTAP_PLUGINS").env_remove("GPUTAP_SIMULATE");
    if let Some(libraries) = simulator {
        let mut folders = libraries.join(SIMULATOR_FOLDER).into_os_string();
        folders.extend(variable("LD_LIBRARY_PATH").into_iter().flat_map(|rest| [":".into(), rest]));
        command.env("LD_LIBRARY_PATH", folders);
    }
    command
}

pub fn own_file() -> PathBuf {
    env::current_exe().unwrap_or("/proc/self/exe".into())
}

/// The facts, and how the helper came to grief if it did. `cupti` takes the place of `GPUTAP_CUPTI`.
pub fn ask(simulator: Option<&Path>, cupti: Option<&Path>) -> (Vec<Fact>, Option<String>) {
    let mut command = command(simulator);
    command.args([COMMAND, "probe"]).envs(cupti.map(|path| ("GPUTAP_CUPTI", path))).stderr(Stdio::null());
    let watched = watch(&mut command, LIMIT);
    // The driver, or something injected into it, may print too.
    let facts: Vec<Fact> = watched.lines.iter().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let doing = facts.iter().rev().find_map(|fact| if let Fact::Doing(what) = fact { Some(what) } else { None });
    let doing = doing.map_or("starting", String::as_str);
    let mishap = watched.mishap.map(|mishap| format!("a test process {mishap} while {doing}"));
    (facts, mishap)
}

pub fn main(task: Task) -> Result {
    match task {
        Task::Probe => tell_facts(),
        Task::Call => probe::make_traced_call().then_some(()).ok_or("dlsym did not find the driver".into()),
    }
}

fn tell_facts() -> Result {
    let tell = |fact: Fact| terminal::print(|out| writeln!(out, "\n{}", serde_json::to_string(&fact)?));
    let doing = |what: &str| tell(Fact::Doing(what.into()));
    let shown = |path: PathBuf| path.canonicalize().unwrap_or(path).to_string_lossy().into();

    doing("loading the driver")?;
    let mut started = false;
    match probe::load_driver() {
        Err(why) => tell(Fact::NoDriver(why))?,
        Ok(path) => {
            tell(Fact::Driver {
                path: shown(path),
                version: probe::driver_version(),
                simulated: probe::is_simulated(),
            })?;
            doing("calling cuInit")?;
            match probe::init() {
                0 => started = true,
                status => tell(Fact::InitFailed { status, name: probe::error_name(status) })?,
            }
        }
    }
    if started {
        doing("listing the devices")?;
        for ordinal in 0..probe::device_count() {
            tell(match probe::device(ordinal) {
                Ok((name, bytes)) => Fact::Device { ordinal, name, bytes },
                Err(status) => Fact::DeviceFailed { ordinal, status },
            })?;
        }
    }
    doing("loading CUPTI")?;
    let chosen = variable("GPUTAP_CUPTI").and_then(|path| std::path::absolute(path).ok());
    match probe::load_cupti(chosen.as_deref()) {
        Err(why) => tell(Fact::NoCupti(why))?,
        Ok((path, version)) => {
            tell(Fact::Cupti { path: shown(path), version })?;
            if started {
                doing("subscribing to CUPTI")?;
                tell(probe::try_cupti().map_or_else(Fact::CuptiRefused, |()| Fact::CuptiWorks))?;
            }
        }
    }
    doing("exiting")
}
