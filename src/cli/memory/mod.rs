//! `gputap memory`: says who held the memory, for people or as JSON.

mod json;
mod text;

use std::path::PathBuf;

use super::{Result, input, terminal};
use crate::analysis::memory::{self, Level, Memory, Owner};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON, with every holder and whole stacks
    #[arg(long)]
    json: bool,
    /// A trace folder or file, from gputap or from PyTorch's profiler
    trace: PathBuf,
    #[command(flatten)]
    filters: input::Filters,
}

pub fn main(arguments: &Arguments) -> Result {
    let mut read = arguments.filters.each_process(&arguments.trace, |trace| memory::analyze(&trace))?;
    read.processes.sort_by_key(|(_, memory)| memory.process.identity.rank.unwrap_or(u32::MAX));
    let (processes, warnings): (Vec<_>, _) =
        (read.processes.into_iter().map(|(_, memory)| memory).collect(), read.warnings);
    terminal::print(|out| {
        if arguments.json { json::write(out, &processes, &warnings) } else { text::write(out, &processes, &warnings) }
    })
}

fn level(level: Level) -> &'static str {
    match level {
        Level::Allocated => "allocated",
        Level::Reserved => "reserved",
    }
}

/// The owner's range and its operator.
fn ranges(memory: &Memory, owner: Owner) -> [Option<&str>; 2] {
    [owner.range, owner.operator].map(|name| Some(memory.process.names.get(name)).filter(|name| !name.is_empty()))
}
