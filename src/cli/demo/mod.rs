//! `gputap demo`: traces this binary's own small CUDA program on the simulator, and reports on it.

mod workload;

use std::path::PathBuf;

pub use self::workload::main as workload;
use super::run::{self, Ended};
use super::{Result, report, terminal};

pub const WORKLOAD_COMMAND: &str = "demo-workload";

#[derive(clap::Args)]
pub struct Arguments {
    /// Keep the trace in this folder
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

pub fn main(Arguments { output }: Arguments) -> Result {
    let program = std::env::current_exe().map_err(|error| format!("cannot find this program's own file: {error}"))?;
    let scratch;
    let folder = match &output {
        Some(folder) => folder,
        None => {
            scratch = tempfile::tempdir().map_err(|error| format!("cannot make a folder for the trace: {error}"))?;
            scratch.path()
        }
    };
    let command = vec![program.into(), WORKLOAD_COMMAND.into()];
    let arguments = run::Arguments { output: Some(folder.into()), simulate: true, command, ..Default::default() };
    let (ended, outcome) = run::trace(&arguments, &[("GPUTAP_SIM_KERNEL_NS", workload::durations())])?;
    if ended != Ended::Exited(0) {
        return Err(format!("the demo's program failed: {ended:?}"));
    }
    report::main(&report::Arguments { json: false, trace: folder.into(), filters: Default::default() })?;
    let next = "that ran on the simulated driver; trace your own program with: gputap run -- COMMAND";
    terminal::say(outcome.filter(|_| output.is_some()).unwrap_or(next.into()));
    Ok(())
}
