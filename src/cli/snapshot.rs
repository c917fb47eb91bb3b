//! `gputap snapshot`: copies a job's trace, as it is now, into a folder that stands alone.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::Result;
use super::input::{cannot_read, no_recording};
use super::terminal::{say, shell_word};
use crate::analysis::units::counted;
use crate::format::{is_named_as_trace, snapshot, traces_at};

const DEFAULT_NAME: &str = "gputap-snapshot";
/// On a network filesystem, a file that is trimmed while it is read goes stale.
const TRIES: usize = 3;

#[derive(clap::Args)]
pub struct Arguments {
    /// The trace folder of a running, frozen or dead job, or one file of it
    trace: PathBuf,
    /// A new or empty folder for the snapshot [default: ./gputap-snapshot, numbered if that exists]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

#[derive(Default)]
pub struct Taken {
    processes: usize,
    running: usize,
    /// One for each file that could not be read.
    pub warnings: Vec<String>,
}

pub fn main(arguments: &Arguments) -> Result {
    let folder = match &arguments.output {
        Some(folder) => folder.clone(),
        None => create_numbered(DEFAULT_NAME)
            .map_err(|error| format!("cannot make the folder {DEFAULT_NAME}: {error} (-o names another)"))?,
    };
    let taken = take(&arguments.trace, &folder).inspect_err(|_| {
        if arguments.output.is_none() {
            let _ = fs::remove_dir(&folder);
        }
    })?;
    taken.warnings.iter().for_each(say);
    let (processes, folder) = (counted(taken.processes as u64, "process", "processes"), shell_word(&folder));
    let running = if taken.running > 0 { format!(" ({} still running)", taken.running) } else { String::new() };
    say(format_args!("kept {processes}{running} in {folder}; read it with: gputap report {folder}"));
    Ok(())
}

/// Copies each process of `trace` into the folder `into`, which is new or empty. No process is asked for anything.
pub fn take(trace: &Path, into: &Path) -> Result<Taken> {
    let mut originals = traces_at(trace).map_err(|error| cannot_read(trace, &error))?;
    originals.retain(|path| is_named_as_trace(path) && path.is_file());
    if originals.is_empty() {
        return Err(no_recording(trace));
    }
    let cannot_write = |error: io::Error| format!("cannot write a snapshot to {}: {error}", into.display());
    crate::os::folder::create(into).map_err(cannot_write)?;
    if fs::read_dir(into).map_err(cannot_write)?.next().is_some() {
        return Err(format!("{} is not empty; a snapshot needs a folder of its own", into.display()));
    }
    let (mut taken, seen) = (Taken::default(), super::hang::conditions(&originals));
    for original in originals {
        let target = into.join(original.file_name().unwrap_or_default());
        let attempt = || copy(&original, seen.get(&original).copied(), into, &target);
        let is_stale = |error: &io::Error| error.kind() == io::ErrorKind::StaleNetworkFileHandle;
        match (1..TRIES).fold(attempt(), |last, _| if last.as_ref().is_err_and(is_stale) { attempt() } else { last }) {
            Ok(running) => {
                taken.running += usize::from(running);
                taken.processes += 1;
            }
            Err(error) if is_out_of_room(&error) => return Err(cannot_write(error)),
            Err(error) => taken.warnings.push(format!("skipped {}: {error}", original.display())),
        }
    }
    if taken.processes == 0 {
        return Err(format!("no snapshot was taken: {}", taken.warnings.join("; ")));
    }
    Ok(taken)
}

/// Makes the folder `name`, or `name-2` and so on if that is taken.
pub fn create_numbered(name: impl AsRef<Path>) -> io::Result<PathBuf> {
    let (mut folder, mut number) = (name.as_ref().to_owned(), 1);
    loop {
        match fs::create_dir(&folder) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => number += 1,
            created => return created.map(|()| folder),
        }
        folder = name.as_ref().into();
        folder.as_mut_os_string().push(format!("-{number}"));
    }
}

fn is_out_of_room(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}

/// The copy appears whole or not at all. Returns whether its process was running.
fn copy(original: &Path, seen: Option<snapshot::Seen>, folder: &Path, target: &Path) -> io::Result<bool> {
    let file = tempfile::NamedTempFile::new_in(folder)?;
    crate::os::file::share_as_asked(file.as_file());
    let mut out = BufWriter::with_capacity(1 << 20, file.as_file());
    let running = snapshot::copy(original, seen, &mut out)?.running;
    out.flush()?;
    drop(out);
    file.persist(target)?;
    Ok(running)
}
