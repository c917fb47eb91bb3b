//! Opens any trace, ours or another tool's, as events that can be read several times.

#![forbid(unsafe_code)]

mod filter;
mod folder;
mod json;
mod kineto;
pub mod progress;
mod sniff;
mod spool;
mod xspace;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use self::filter::Selection;
pub use self::filter::{Filter, Windows};
pub use self::folder::{Found, find, is_bystander};
use self::progress::{Pass, Progress, Watched};
use self::sniff::{Content, Format};
pub use self::spool::{Spool, temporary_file_failed};
use crate::event::{Event, Identity, Nanos, Process};
use crate::format::reader::tail::Tail;
use crate::format::recover::RingCopy;
use crate::format::{reader, status};

/// CUTLASS's kernels have the longest real names, of some tens of kilobytes.
const MAX_NAME_BYTES: usize = 1 << 20;
const EVENTS_PER_NEWS: u64 = 1 << 16;
/// A process whose ring is out of sight may be running on another host, whose clock may be this far behind ours.
const FOREIGN_SILENCE: Duration = Duration::from_secs(600);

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
    selection: Option<Box<Selection>>,
    /// How many events there are, once a replay has counted them.
    length: OnceLock<u64>,
}

enum Events {
    Plain(PathBuf),
    Gzipped(PathBuf),
    /// From what cannot be read twice, or would be slow to: a pipe, a running process, another tool's file.
    Spooled(Spool, Box<Process>),
}

impl Trace {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let total = Some(file.metadata()?).filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
        let (rereadable, _pass) = (total.is_some(), Pass);
        let mut content = Content::open(Watched { file, done: 0, total })?;
        let mut spool = Spool::in_given_order();
        let events = match content.format()? {
            format @ (Format::Json | Format::XSpace) => {
                let read = if format == Format::Json { kineto::read } else { xspace::read };
                let (spool, mut process) = read(&mut content)?;
                process.warnings.extend(content.damage());
                return Ok(Self::new(Events::Spooled(spool, process.into()), Counting::DeviceRecords));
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
        Ok(Self::new(events, Counting::Calls))
    }

    fn new(events: Events, counting: Counting) -> Self {
        Self { events, counting, selection: None, length: OnceLock::new() }
    }

    /// From now on, replays give only what this filter keeps, in place of any earlier one.
    pub fn filtered(mut self, filter: &Filter) -> io::Result<Self> {
        self.selection = None;
        if *filter != Filter::default() {
            self.selection = Some(Selection::new(&self, filter)?.into());
        }
        Ok(self)
    }

    pub fn filter(&self) -> Filter {
        self.selection.as_ref().map(|selection| selection.filter.clone()).unwrap_or_default()
    }

    /// If there is a filter, the begin of the first event without it.
    pub fn origin(&self) -> Option<Nanos> {
        self.selection.as_ref().map(|selection| selection.origin)
    }

    /// The instances of the range that the filter names.
    pub fn windows(&self) -> &Windows {
        static NONE: Windows = Windows::NONE;
        self.selection.as_ref().map_or(&NONE, |selection| &selection.windows)
    }

    /// Which process it is. This reads no events.
    pub fn identity(&self) -> io::Result<Identity> {
        match &self.events {
            Events::Spooled(_, process) => Ok(process.identity.clone()),
            Events::Plain(path) | Events::Gzipped(path) => {
                let start = reader::read_start(Content::open(File::open(path)?)?)?;
                Ok(start.map(|start| start.identity).unwrap_or_default())
            }
        }
    }

    #[cfg(test)]
    pub fn of(process: Process, events: &[Event], counting: Counting) -> Self {
        let mut spool = Spool::in_given_order();
        events.iter().for_each(|event| spool.push(event));
        Self::new(Events::Spooled(spool.finish().unwrap(), process.into()), counting)
    }

    pub fn counting(&self) -> Counting {
        self.counting
    }

    /// Gives `visit` every event, and returns all else that is known of the process.
    pub fn replay(&self, mut visit: impl FnMut(&Event, &Process)) -> io::Result<Process> {
        match &self.selection {
            Some(selection) => selection.replay(self, &mut visit),
            None => self.replay_all(visit),
        }
    }

    fn replay_all(&self, mut visit: impl FnMut(&Event, &Process)) -> io::Result<Process> {
        let (mut done, total, _pass) = (0, self.length.get().copied(), Pass);
        let process = self.read(|event, process| {
            visit(event, process);
            done += 1;
            if done % EVENTS_PER_NEWS == 0 {
                progress::tell(Progress::Events { done, total });
            }
        })?;
        self.length.get_or_init(|| done);
        Ok(process)
    }

    fn read(&self, mut visit: impl FnMut(&Event, &Process)) -> io::Result<Process> {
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

/// Whether the file may grow, or be trimmed, between two replays.
fn is_running(path: &Path, content: Content) -> io::Result<bool> {
    if let Some(ring) = reader::read_start(content)?.and_then(|start| RingCopy::find(path, &start)) {
        return Ok(ring.alive);
    }
    let silence = path.metadata()?.modified()?.elapsed().unwrap_or_default();
    let has_ended = |tail: Tail| tail.latest().is_some_and(|status| status.state != status::RUNNING);
    Ok(silence < FOREIGN_SILENCE && !Tail::read(path).is_ok_and(has_ended))
}

/// The file is no trace at all, as opposed to one that cannot be read.
fn no_trace(seems: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, format!("it is not a trace that gputap reads: it {seems}"))
}

/// The file ends before it shows whether it is a trace.
fn too_short(seems: &str) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, TooShort(no_trace(seems)))
}

#[derive(Debug)]
struct TooShort(io::Error);

impl std::fmt::Display for TooShort {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(out)
    }
}

impl std::error::Error for TooShort {}

fn is_too_short(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|inner| inner.is::<TooShort>())
}

pub fn is_no_trace(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::Unsupported
}
