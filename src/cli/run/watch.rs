//! Watches a run's processes while the command runs, and says in the folder which of them are stopped or dead.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Ended;
use crate::cli::hang::alarm::Alarm;
use crate::cli::hang::published::{self, Published, State};
use crate::cli::terminal::say;
use crate::format::meta::Start;
use crate::format::reader::life::{Life, Machine};
use crate::format::reader::{self, tail::Tail};
use crate::format::{is_named_as_trace, status};
use crate::os;

/// Several fit into the time for which `gputap hang` waits for a note to change.
const ROUND: Duration = Duration::from_millis(500);
/// The folder may be a whole cluster's, so it is listed less often as the run gets older.
const MOST_BETWEEN_LISTINGS: Duration = Duration::from_secs(30);

pub struct Watch {
    publisher: Option<Repeating<Publisher>>,
    alarm: Option<Repeating<Alarm>>,
}

impl Watch {
    pub fn start(folder: &Path, run_id: &str, command: u32, hang_after: Option<Duration>) -> Self {
        let (living, now) = (Arc::<Mutex<Vec<PathBuf>>>::default(), Instant::now());
        let (folder, run_id, (known, processes, note)) = (folder.to_owned(), run_id.to_owned(), Default::default());
        // On a thread of its own, since a verdict takes seconds, during which other hosts look for the note to change.
        let alarm = hang_after.and_then(|after| {
            let (alarm, living) = (Alarm::new(&folder, &run_id, after), living.clone());
            Repeating::start(alarm, move |alarm| {
                let living = living.lock().clone();
                alarm.check(&living);
            })
        });
        let publisher = Publisher { folder, run_id, command, began: now, next_listing: now, known, processes, note };
        let publisher = Repeating::start(publisher, move |publisher| {
            publisher.round(None);
            *living.lock() = publisher.processes.keys().cloned().collect();
        });
        Self { publisher, alarm }
    }

    pub fn finish(self, ended: Option<Ended>) {
        if let Some(mut publisher) = self.publisher.and_then(Repeating::stop) {
            publisher.next_listing = publisher.began;
            publisher.round(ended);
        }
        self.alarm.and_then(Repeating::stop);
    }
}

struct Repeating<T>(Sender<()>, JoinHandle<T>);

impl<T: Send + 'static> Repeating<T> {
    fn start(mut state: T, work: impl Fn(&mut T) + Send + 'static) -> Option<Self> {
        let (sender, stopped) = mpsc::channel();
        let started = thread::Builder::new().spawn(move || {
            while stopped.recv_timeout(ROUND) == Err(RecvTimeoutError::Timeout) {
                work(&mut state);
            }
            state
        });
        Some(Self(sender, started.map_err(|error| say(format_args!("cannot watch for a hang: {error}"))).ok()?))
    }

    fn stop(self) -> Option<T> {
        drop(self.0);
        self.1.join().ok()
    }
}

struct Publisher {
    folder: PathBuf,
    run_id: String,
    command: u32,
    began: Instant,
    next_listing: Instant,
    /// The files whose first block has been read.
    known: HashSet<PathBuf>,
    /// Those of the run that have not ended, and whether each is the command itself.
    processes: BTreeMap<PathBuf, (Start, bool)>,
    /// As it was last written.
    note: Published,
}

impl Publisher {
    fn round(&mut self, ended: Option<Ended>) {
        if Instant::now() >= self.next_listing {
            self.list();
            self.next_listing = Instant::now() + (self.began.elapsed() / 20).min(MOST_BETWEEN_LISTINGS);
        }
        let (machine, mut note, mut over) = (Machine::look(), self.note.clone(), Vec::new());
        for (path, (start, is_command)) in &self.processes {
            let life = machine.life(start);
            // The command may be a zombie yet, and then the last round tells how it ended.
            if life == Life::Dead && (!is_command || ended.is_some()) {
                over.push(path.clone());
            }
            let state = match (life, ended.filter(|_| *is_command)) {
                (Life::Stopped, _) => Some(State::Stopped),
                (Life::Alive | Life::Unknown, _) => None,
                (Life::Dead, _) if note.processes.get(&start.ring_token) != Some(&State::Gone) && finished(path) => {
                    None
                }
                (Life::Dead, Some(Ended::Killed(signal))) => Some(State::Killed(signal)),
                (Life::Dead, Some(Ended::Exited(status))) => Some(State::Exited(status)),
                (Life::Dead, _) => Some(State::Gone),
            };
            match state {
                Some(state) => note.processes.insert(start.ring_token, state),
                None => note.processes.remove(&start.ring_token),
            };
        }
        note.beat += u64::from(note.processes.values().any(|&state| state == State::Stopped));
        // A healthy run writes nothing. A write that fails is tried again in the next round.
        let path = published::path(&self.folder, &self.run_id);
        if note == self.note || path.is_some_and(|path| published::write(&path, &note, true).is_ok()) {
            self.note = note;
            self.processes.retain(|path, _| !over.contains(path));
        }
    }

    fn list(&mut self) {
        let stem = os::process::file_stem();
        let host = stem.trim_end_matches(|letter: char| letter.is_ascii_digit());
        let us = os::process::identity(&Default::default());
        for entry in self.folder.read_dir().into_iter().flatten().flatten() {
            let path = entry.path();
            if entry.file_name().to_string_lossy().starts_with(host)
                && is_named_as_trace(&path)
                && !self.known.contains(&path)
                && let Ok(Some(start)) = os::file::open_plain(&path, false).and_then(reader::read_start)
            {
                self.known.insert(path.clone());
                if start.identity.run_id == self.run_id {
                    let is_command =
                        (start.identity.pid, start.identity.pid_namespace) == (self.command, us.pid_namespace);
                    self.processes.insert(path, (start, is_command));
                }
            }
        }
    }
}

fn finished(path: &Path) -> bool {
    Tail::read(path).is_ok_and(|tail| tail.latest().is_some_and(|latest| latest.state == status::FINISHED))
}
