//! `gputap run --hang-after`: prints the verdict and keeps a snapshot, once for each hang. It sends no signal.
//!
//! A run looks at its own processes alone until one of them stands still. Of the runs of one job that get so far, the
//! first to put a lease in the folder reads the whole job, and the others repeat the line that it leaves there.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde::{Deserialize, Serialize};

use super::{Judged, look, published, state, text};
use crate::analysis::hang::Outcome;
use crate::cli::duration::nanoseconds;
use crate::cli::snapshot;
use crate::cli::terminal::{say, shell_word};
use crate::format::RUN_EXTENSION;

const SNAPSHOT_NAME: &str = "hang-snapshot";
/// A job that often stands still for a while must not fill the disk.
const MOST_SNAPSHOTS: usize = 3;
const MOST_BETWEEN_CHECKS: Duration = Duration::from_secs(10);
const RENEWAL: Duration = Duration::from_secs(2);
/// A lease that does not change for this long has lost its holder.
const LEASE_LASTS: Duration = Duration::from_secs(30);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Lease {
    run_id: String,
    beat: u64,
    /// The headline of a hang, and where the snapshot is.
    told: Option<String>,
}

pub struct Alarm {
    folder: PathBuf,
    run_id: String,
    after: Duration,
    last_check: Instant,
    snapshots: VecDeque<PathBuf>,
    standstill: Option<Standstill>,
}

/// The time from a process of ours standing still until none does.
struct Standstill {
    path: PathBuf,
    held: Option<Lease>,
    /// Another's lease, and since when it has been as it is.
    seen: Option<(Lease, Instant)>,
    judged_at: Option<Instant>,
    told_of_hang: bool,
    told_of_doubt: bool,
}

impl Alarm {
    pub fn new(folder: &Path, run_id: &str, after: Duration) -> Self {
        let (folder, run_id) = (folder.into(), run_id.into());
        Self { folder, run_id, after, last_check: Instant::now(), snapshots: VecDeque::new(), standstill: None }
    }

    /// Takes the files of the run's living processes.
    pub fn check(&mut self, own: &[PathBuf]) {
        if self.last_check.elapsed() < (self.after / 10).min(MOST_BETWEEN_CHECKS) {
            return;
        }
        self.last_check = Instant::now();
        let after_ns = nanoseconds(self.after);
        let mut states =
            look::look(own, look::Heartbeat::Recent).into_iter().flatten().map(|sight| state::of(sight, after_ns));
        let Some((origin, member)) = states.find(|(_, member)| member.is_suspect(after_ns)) else {
            return self.standstill = None;
        };
        let mut standstill = self.standstill.take().unwrap_or_else(|| {
            let mut job = DefaultHasher::new();
            (if member.rank.is_some() { &origin.job } else { &self.run_id }).hash(&mut job);
            let path = self.folder.join(format!("judge-{:016x}.{RUN_EXTENSION}", job.finish()));
            Standstill { path, held: None, seen: None, judged_at: None, told_of_hang: false, told_of_doubt: false }
        });
        standstill.contend(&self.run_id);
        let is_due = standstill.judged_at.is_none_or(|at| at.elapsed() >= self.after / 4) && !standstill.told_of_hang;
        if let Some(lease) = standstill.held.as_mut().filter(|_| is_due) {
            let doubt = &mut standstill.told_of_doubt;
            lease.told = renewing(&standstill.path, lease, || self.judge(doubt));
            (standstill.told_of_hang, standstill.judged_at) = (lease.told.is_some(), Some(Instant::now()));
        }
        standstill.held.iter_mut().for_each(|lease| lease.renew(&standstill.path));
        self.standstill = Some(standstill);
    }

    /// Returns the line for the other runs, if it is a hang.
    fn judge(&mut self, told_of_doubt: &mut bool) -> Option<String> {
        let judged = Judged::of(&self.folder, self.after, Some(&self.run_id));
        let judged = match judged {
            Ok(judged) if judged.verdict.outcome == Outcome::Hang => judged,
            Ok(judged) if judged.verdict.outcome != Outcome::CannotTell => return None,
            doubt => {
                if !std::mem::replace(told_of_doubt, true) {
                    say(doubt.map_or_else(|why| format!("cannot judge the job: {why}"), |judged| judged.headline()));
                }
                return None;
            }
        };
        let mut verdict = b"gputap: ".to_vec();
        let _ = text::write(&mut verdict, &judged).and_then(|()| io::stderr().write_all(&verdict));
        let kept = self.keep_snapshot().unwrap_or_else(|why| why);
        say(&kept);
        Some(format!("{} Another run {kept}", judged.headline()))
    }

    fn keep_snapshot(&mut self) -> Result<String, String> {
        let failed = |why: &dyn std::fmt::Display| format!("could not keep a snapshot: {why}");
        let into = snapshot::create_numbered(self.folder.join(SNAPSHOT_NAME)).map_err(|error| failed(&error))?;
        let taken = snapshot::take(&self.folder, &into).inspect_err(|_| drop(fs::remove_dir(&into)));
        taken.map_err(|why| failed(&why))?.warnings.iter().for_each(say);
        let (folder, after) = (shell_word(&into), humantime::format_duration(self.after).to_string().replace(' ', ""));
        self.snapshots.push_back(into);
        if self.snapshots.len() > MOST_SNAPSHOTS {
            self.snapshots.pop_front().map(fs::remove_dir_all);
        }
        Ok(format!("kept a snapshot, and the job runs on; read it with: gputap hang --after {after} {folder}"))
    }
}

impl Standstill {
    /// Takes the lease if it is free, and otherwise repeats what its holder has found.
    fn contend(&mut self, run_id: &str) {
        let (mine, found) = (Lease { run_id: run_id.into(), ..Lease::default() }, published::read::<Lease>(&self.path));
        if found.as_ref().is_some_and(|lease| lease.run_id != run_id) {
            self.held = None;
        }
        if self.held.is_some() || self.told_of_hang {
            return;
        }
        // Where no lease can be written, as on a full disk, each run judges for itself.
        let is_taken = |error: io::Error| error.kind() == io::ErrorKind::AlreadyExists;
        if found.is_none() && !published::write(&self.path, &mine, false).is_err_and(is_taken) {
            return self.held = Some(mine);
        }
        let found = found.unwrap_or_default();
        match &self.seen {
            Some((seen, since)) if *seen == found => {
                if since.elapsed() >= LEASE_LASTS {
                    let _ = published::write(&self.path, &mine, true);
                    self.held = Some(mine);
                }
            }
            earlier => {
                // One that has never been seen to change may be left from an earlier run.
                if let Some(line) = found.told.as_ref().filter(|_| earlier.is_some()) {
                    say(line);
                    self.told_of_hang = true;
                }
                self.seen = Some((found, Instant::now()));
            }
        }
    }
}

impl Drop for Standstill {
    fn drop(&mut self) {
        if self.held.is_some() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

impl Lease {
    fn renew(&mut self, path: &Path) {
        self.beat += 1;
        let _ = published::write(path, self, true);
    }
}

fn renewing<T>(path: &Path, lease: &mut Lease, work: impl FnOnce() -> T) -> T {
    thread::scope(|scope| {
        let (_working, done) = mpsc::channel::<()>();
        let _ = thread::Builder::new().spawn_scoped(scope, move || {
            while done.recv_timeout(RENEWAL) == Err(RecvTimeoutError::Timeout) {
                lease.renew(path);
            }
        });
        work()
    })
}
