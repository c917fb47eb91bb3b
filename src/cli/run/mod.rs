//! `gputap run`: starts a command with the libraries preloaded, and sees to its trace when it ends.

mod child;
mod folder;
mod watch;
mod witness;

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::ValueEnum;
use clap::builder::{BoolishValueParser, OsStringValueParser, TypedValueParser};

pub use self::child::Ended;
use self::folder::Folder;
use self::watch::Watch;
pub use self::witness::{COMMAND as WITNESS_COMMAND, main as witness};
use super::carried::{CORE, PYTHON_STARTUP_FOLDER, SHIM, SIMULATOR_FOLDER};
use super::terminal::say;
use super::{Result, cache, duration};
use crate::recorder::Keep;

/// As with `env` and `timeout`: the command did not start because of gputap itself.
const OWN_FAILURE: u8 = 125;
const MOST_FRAMES: u16 = 1024;

#[derive(clap::Args, Default)]
pub struct Arguments {
    /// The folder for the trace [default: ./gputap-trace, numbered if that exists]
    #[arg(short, long, value_name = "DIR", env = "GPUTAP_OUTPUT", value_parser = any_path())]
    pub output: Option<PathBuf>,
    /// Use the simulated CUDA driver, which needs no GPU and runs no kernel
    #[arg(long, env = "GPUTAP_SIMULATE", value_parser = or_off)]
    pub simulate: bool,
    /// Keep only each process's latest events: a time such as 60s, or a size on disk such as 200MB
    #[arg(long, value_name = "TIME|SIZE", env = "GPUTAP_KEEP", value_parser = keep)]
    pub keep: Option<String>,
    /// Where the times of kernels and copies come from [default: auto]
    #[arg(long, value_name = "MODE", env = "GPUTAP_DEVICE_TIMING")]
    pub device_timing: Option<DeviceTiming>,
    /// After this long without progress, print who is at fault and keep a snapshot. The job is never killed
    #[arg(long, value_name = "TIME", env = "GPUTAP_HANG_AFTER", value_parser = time_or_unset)]
    pub hang_after: Option<Duration>,
    /// Whether untimed events in the streams tell `gputap hang` where each stream stands [default: auto]
    #[arg(long, value_name = "MODE", env = "GPUTAP_PROGRESS_MARKS")]
    pub progress_marks: Option<ProgressMarks>,
    /// Load a listener or profiler into the program; may be repeated
    #[arg(long = "plugin", value_name = "LIB.so", env = "GPUTAP_PLUGINS", value_delimiter = ':')]
    #[arg(value_parser = any_path())]
    pub plugins: Vec<PathBuf>,
    /// The folder for events that are not yet in the trace [default: /dev/shm]
    #[arg(long, value_name = "DIR", env = "GPUTAP_RING_DIR", value_parser = any_path())]
    pub ring_dir: Option<PathBuf>,
    /// Who can read the trace and the rings: 600 for you alone, 640 for your group too, 644 for all [default: 600]
    #[arg(long, value_name = "MODE", env = "GPUTAP_FILE_MODE", value_parser = file_mode)]
    pub file_mode: Option<String>,
    /// How many frames of its stack each allocation keeps, up to 1024; 0 for none [default: 64]
    #[arg(long, value_name = "N", env = "GPUTAP_STACK_DEPTH", value_parser = stack_depth)]
    pub stack_depth: Option<String>,
    /// Whether to record the operators and the allocator of a Python that imports torch [default: auto]
    #[arg(long, value_name = "MODE", env = "GPUTAP_PYTORCH")]
    pub pytorch: Option<PyTorch>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

impl Arguments {
    fn hang_after(&self) -> Option<Duration> {
        self.hang_after.filter(|after| !after.is_zero())
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum DeviceTiming {
    /// CUPTI if it is present and free, else off
    #[value(alias = "")]
    Auto,
    /// Exact times from CUPTI's activity records
    Cupti,
    /// CUDA events around each operation, which can change how work overlaps
    Events,
    /// Host calls alone
    Off,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ProgressMarks {
    /// With --keep or --hang-after, and while work is timed
    #[value(alias = "")]
    Auto,
    /// Always
    On,
    /// Never
    Off,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum PyTorch {
    /// With an adapter that is compiled at first use, or what Python's hooks give without a compiler
    #[value(alias = "")]
    Auto,
    /// Leave Python alone
    Off,
}

/// Lets an empty path through, since an empty variable means an unset one.
fn any_path() -> impl TypedValueParser<Value = PathBuf> {
    OsStringValueParser::new().map(PathBuf::from)
}

fn or_off(text: &str) -> Result<bool> {
    let parsed = BoolishValueParser::new().parse_ref(&clap::Command::default(), None, OsStr::new(text));
    parsed.or_else(|_| if text.is_empty() { Ok(false) } else { Err("set GPUTAP_SIMULATE to 1 or 0".into()) })
}

/// The library reads the text, so it is only checked here.
fn keep(text: &str) -> Result<String> {
    if text.is_empty() { Ok(String::new()) } else { text.parse::<Keep>().map(|_| text.into()) }
}

/// An empty variable gives 0.
fn time_or_unset(text: &str) -> Result<Duration> {
    if text.is_empty() { Ok(Duration::ZERO) } else { duration::positive(text) }
}

fn file_mode(text: &str) -> Result<String> {
    if text.is_empty() { Ok(String::new()) } else { crate::os::file::parse_mode(text).map(|_| text.into()) }
}

fn stack_depth(text: &str) -> Result<String> {
    let is_valid = text.is_empty() || text.parse::<u16>().is_ok_and(|depth| depth <= MOST_FRAMES);
    if is_valid { Ok(text.into()) } else { Err(format!("give a number from 0 to {MOST_FRAMES}")) }
}

fn given(path: &&Path) -> bool {
    !path.as_os_str().is_empty()
}

pub fn main(arguments: Arguments) -> ExitCode {
    match trace(&arguments, &[]) {
        Ok((ended, outcome)) => {
            outcome.into_iter().for_each(say);
            ended.imitate()
        }
        Err(why) => {
            say(why);
            ExitCode::from(OWN_FAILURE)
        }
    }
}

/// Runs the command with these further variables. Returns how it ended, and a line on what became of the trace.
pub fn trace(arguments: &Arguments, variables: &[(&str, String)]) -> Result<(Ended, Option<String>)> {
    let mut environment = Environment(env::vars_os().collect());
    variables.iter().for_each(|(name, value)| environment.set(name, value));
    let run_id = format!("{:016x}", RandomState::new().hash_one(std::process::id()));
    environment.set("GPUTAP_RUN_ID", &run_id);
    environment.pass_options(arguments)?;
    environment.0.remove(OsStr::new("GPUTAP_OUTPUT"));

    let folder = match cache::libraries() {
        Ok(libraries) => {
            environment.load_from(&libraries, arguments.simulate);
            Folder::prepare(arguments.output.as_deref().filter(given))
        }
        // It must not reach a real GPU in the simulator's place.
        Err(why) if arguments.simulate => return Err(why),
        Err(why) => Err(why),
    };
    let folder = folder.map_err(|why| say(format_args!("{why}; the program runs untraced"))).ok();
    if let Some(folder) = &folder {
        environment.set("GPUTAP_OUTPUT", &folder.absolute);
    }

    let mut watch = None;
    let ended = child::run(&arguments.command, &environment.0, |pid| {
        watch = folder.as_ref().map(|folder| Watch::start(&folder.absolute, &run_id, pid, arguments.hang_after()));
    });
    watch.into_iter().for_each(|watch| watch.finish(ended.as_ref().ok().copied()));
    let outcome = folder.map(|folder| folder.finish(&run_id));
    let ended = ended.map_err(|error| format!("cannot watch over the command: {error}"))?;
    Ok((ended, outcome.filter(|_| !matches!(ended, Ended::NeverStarted(_)))))
}

/// The command's environment.
struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    fn get(&self, name: &str) -> Option<&OsString> {
        self.0.get(OsStr::new(name)).filter(|value| !value.is_empty())
    }

    fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.0.insert(name.into(), value.as_ref().into());
    }

    fn set_choice(&mut self, name: &str, choice: Option<impl ValueEnum>) {
        if let Some(choice) = choice.and_then(|choice| choice.to_possible_value()) {
            self.set(name, choice.get_name());
        }
    }

    /// For a list with colons between its entries.
    fn prepend(&mut self, name: &str, first: impl Into<OsString>) {
        let entries: Vec<_> = [first.into()].into_iter().chain(self.get(name).cloned()).collect();
        self.set(name, entries.join(OsStr::new(":")));
    }

    /// Paths become absolute, since the program may change its directory.
    fn pass_options(&mut self, arguments: &Arguments) -> Result {
        self.set_choice("GPUTAP_DEVICE_TIMING", arguments.device_timing);
        self.set_choice("GPUTAP_PROGRESS_MARKS", arguments.progress_marks);
        self.set_choice("GPUTAP_PYTORCH", arguments.pytorch);
        if let Some(after) = arguments.hang_after() {
            self.set("GPUTAP_HANG_AFTER", humantime::format_duration(after).to_string());
        }
        if let Some(folder) = arguments.ring_dir.as_deref().filter(given) {
            self.set("GPUTAP_RING_DIR", path::absolute(folder).unwrap_or(folder.into()));
        }
        if let Some(keep) = &arguments.keep {
            self.set("GPUTAP_KEEP", keep);
        }
        if let Some(mode) = &arguments.file_mode {
            self.set("GPUTAP_FILE_MODE", mode);
            crate::os::file::parse_mode(mode).into_iter().for_each(crate::os::file::set_mode);
        }
        if let Some(depth) = &arguments.stack_depth {
            self.set("GPUTAP_STACK_DEPTH", depth);
        }
        let plugins = arguments.plugins.iter().map(PathBuf::as_path).filter(given).map(find_plugin);
        let plugins = plugins.collect::<Result<Vec<_>>>()?;
        if !plugins.is_empty() {
            self.set("GPUTAP_PLUGINS", plugins.join(OsStr::new(":")));
        }
        Ok(())
    }

    fn load_from(&mut self, libraries: &Path, simulate: bool) {
        // First, because another interposer may go to the driver past whatever comes after it.
        let shim = libraries.join(SHIM.name).into_os_string();
        let theirs = self.get("LD_PRELOAD").map_or(&[][..], |list| list.as_bytes()).split(|byte| b": ".contains(byte));
        let theirs = theirs.map(OsStr::from_bytes).filter(|entry| !entry.is_empty() && *entry != shim);
        let preloaded: Vec<&OsStr> = [&*shim].into_iter().chain(theirs).collect();
        self.set("LD_PRELOAD", preloaded.join(OsStr::new(":")));
        // AddressSanitizer would end the program for not being first itself. The shim takes none of its functions.
        self.prepend("ASAN_OPTIONS", "verify_asan_link_order=0");
        if self.get("NVTX_INJECTION64_PATH").is_none() {
            self.set("NVTX_INJECTION64_PATH", libraries.join(CORE.name));
        }
        if self.get("GPUTAP_PYTORCH").is_none_or(|mode| mode != "off") {
            self.prepend("PYTHONPATH", libraries.join(PYTHON_STARTUP_FOLDER));
        }
        if simulate {
            self.prepend("LD_LIBRARY_PATH", libraries.join(SIMULATOR_FOLDER));
        }
    }
}

fn find_plugin(path: &Path) -> Result<OsString> {
    let refuse = |why: &dyn std::fmt::Display| format!("cannot use the plugin {}: {why}", path.display());
    let absolute = path::absolute(path).map_err(|error| refuse(&error))?;
    if !absolute.metadata().map_err(|error| refuse(&error))?.is_file() {
        return Err(refuse(&"it is not a file"));
    }
    if absolute.as_os_str().as_bytes().contains(&b':') {
        return Err(refuse(&"GPUTAP_PLUGINS cannot hold a path with a colon; move the file"));
    }
    Ok(absolute.into())
}
