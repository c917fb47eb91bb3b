//! Finds the files that are being written: in a folder, or wherever this machine's processes have them.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::format::TRACE_EXTENSION;

fn is_trace(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == TRACE_EXTENSION)
}

/// The file itself, or the traces in the folder.
pub fn under(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !fs::metadata(path)?.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files: Vec<_> = fs::read_dir(path)?.flatten().map(|entry| entry.path()).filter(|it| is_trace(it)).collect();
    files.sort();
    Ok(files)
}

/// The traces that writer threads have open, in the processes that we may look into. That finds a process wherever
/// its ring is, in private memory too.
pub fn on_this_machine() -> Vec<PathBuf> {
    let inside = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_process = |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes()[0].is_ascii_digit());
    let processes = inside("/proc".into()).filter(|path| is_process(path) && fs::read_link(path.join("exe")).is_ok());
    let is_writer = |thread: &PathBuf| fs::read(thread.join("comm")).is_ok_and(|name| name == b"gputap-writer\n");
    let writers = processes.flat_map(|process| inside(process.join("task"))).filter(is_writer);
    let open = writers.flat_map(|writer| inside(writer.join("fd"))).filter_map(|link| fs::read_link(link).ok());
    let mut files: Vec<_> = open.filter(|path| is_trace(path)).collect();
    files.sort();
    files
}
