//! `gputap doctor`: says whether tracing will work on this machine, and what to do about each problem.

mod cuda;
mod helper;
mod preload;
mod rivals;
mod room;
mod watch;

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};

pub use self::helper::{COMMAND as HELPER_COMMAND, Task as HelperTask, main as helper};
use super::terminal::{self, inert};
use super::{Result, cache};
use crate::analysis::units::counted;

#[derive(clap::Args)]
pub struct Arguments {
    /// Examine the simulated CUDA driver in place of the machine's own
    #[arg(long)]
    simulate: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    Fine,
    /// Tracing works, with less in the trace or some harm beside it.
    Warning,
    /// There will be no trace.
    Problem,
}

#[derive(Debug)]
struct Finding {
    level: Level,
    topic: &'static str,
    found: String,
    /// What to do about it.
    advice: Option<String>,
}

impl Finding {
    fn fine(topic: &'static str, found: impl Into<String>) -> Self {
        Self { level: Level::Fine, topic, found: found.into(), advice: None }
    }

    fn warning(topic: &'static str, found: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { level: Level::Warning, topic, found: found.into(), advice: Some(advice.into()) }
    }

    fn problem(topic: &'static str, found: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { level: Level::Problem, ..Self::warning(topic, found, advice) }
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let level = match self.level {
            Level::Fine => "ok",
            Level::Warning => "warning",
            Level::Problem => "problem",
        };
        writeln!(out, "{level:<8} {:<8} {}", self.topic, inert(&self.found))?;
        self.advice.iter().try_for_each(|advice| writeln!(out, "{:17} -> {}", "", inert(advice)))
    }
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

pub fn main(arguments: &Arguments) -> Result {
    let libraries = cache::libraries();
    let simulator = if arguments.simulate { Some(libraries.clone()?) } else { None };

    // Each part is shown as it is known, since a sick driver makes the first one slow.
    let mut levels = Vec::new();
    let mut show = |findings: Vec<Finding>| {
        levels.extend(findings.iter().map(|finding| finding.level));
        terminal::print(|out| findings.iter().try_for_each(|finding| finding.write(out)))
    };
    let (findings, has_driver) = cuda::examine(simulator.as_deref());
    show(findings)?;
    show(rivals::examine())?;
    show(room::examine())?;
    show(vec![preload::examine(libraries, arguments.simulate || !has_driver)])?;

    match levels.iter().filter(|&&level| level == Level::Problem).count() {
        0 => Ok(()),
        problems => Err(format!("found {}", counted(problems as u64, "problem", "problems"))),
    }
}
