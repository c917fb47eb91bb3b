//! Opens any trace, ours or another tool's, as events that can be read several times.

#![forbid(unsafe_code)]

mod folder;
mod json;
mod kineto;
mod sniff;
mod spool;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

pub use self::folder::{Found, find};
use self::sniff::{Content, Format};
use self::spool::Spool;
use crate::event::{Event, Process};
use crate::format::reader;
use crate::format::recover::RingCopy;

/// Which events say how much work there was.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Counting {
    /// Every call is in the trace and says what it asked for. Device records only add times.
    #[default]
    Calls,
    /// Only device records say what ran, and the calls of some are missing.
    DeviceRecords,
}

/// One process's trace. Each replay gives the same events in the same order.
pub struct Trace {
    events: Events,
    counting: Counting,
}

enum Events {
    Plain(PathBuf),
    Gzipped(PathBuf),
    /// From what cannot be read twice, or would be slow to: a pipe, a running process, JSON.
    Spooled(Spool, Box<Process>),
}

impl Trace {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let rereadable = file.metadata()?.is_file();
        let mut content = Content::open(file)?;
        let mut spool = Spool::in_given_order();
        let events = match content.format()? {
            Format::Json => {
                let (spool, mut process) = kineto::read(&mut content)?;
                process.warnings.extend(content.damage());
                return Ok(Self { events: Events::Spooled(spool, process.into()), counting: Counting::DeviceRecords });
            }
            Format::Native if !rereadable => {
                let process = read_native(content, |event, _| spool.push(event))?;
                Events::Spooled(spool.finish()?, process.into())
            }
            Format::Native if content.is_gzipped() => Events::Gzipped(path.into()),
            Format::Native if is_running(path, content)? => {
                let process = reader::read(path, |event, _| spool.push(event))?;
                Events::Spooled(spool.finish()?, process.into())
            }
            Format::Native => Events::Plain(path.into()),
        };
        Ok(Self { events, counting: Counting::Calls })
    }

    #[cfg(test)]
    pub fn of(process: Process, events: &[Event], counting: Counting) -> Self {
        let mut spool = Spool::in_given_order();
        events.iter().for_each(|event| spool.push(event));
        Self { events: Events::Spooled(spool.finish().unwrap(), process.into()), counting }
    }

    pub fn counting(&self) -> Counting {
        self.counting
    }

    /// Gives `visit` every event, and returns all else that is known of the process.
    pub fn replay(&self, mut visit: impl FnMut(&Event, &Process)) -> io::Result<Process> {
        match &self.events {
            Events::Plain(path) => reader::read(path, visit),
            Events::Gzipped(path) => read_native(Content::open(File::open(path)?)?, visit),
            Events::Spooled(spool, process) => {
                spool.replay(|event| visit(event, process))?;
                Ok(Process::clone(process))
            }
        }
    }
}

fn read_native(mut content: Content, visit: impl FnMut(&Event, &Process)) -> io::Result<Process> {
    let mut process = reader::read_stream(&mut content, visit)?;
    process.warnings.extend(content.damage());
    Ok(process)
}

fn is_running(path: &Path, content: Content) -> io::Result<bool> {
    Ok(reader::read_start(content)?.and_then(|start| RingCopy::find(path, &start)).is_some_and(|ring| ring.alive))
}

/// The file is no trace at all, as opposed to one that cannot be read.
fn no_trace(seems: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, format!("it is not a trace that gputap reads: it {seems}"))
}

pub fn is_no_trace(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::Unsupported
}
