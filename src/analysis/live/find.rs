//! Finds the files that this machine's processes are recording into.

use std::fs;
use std::path::PathBuf;

use crate::format::is_named_as_trace;

/// The traces that writer threads have open, in the processes that we may look into. That finds a process wherever
/// its ring is, in private memory too.
pub fn on_this_machine() -> Vec<PathBuf> {
    let inside = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_process = |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes()[0].is_ascii_digit());
    let processes = inside("/proc".into()).filter(|path| is_process(path) && fs::read_link(path.join("exe")).is_ok());
    let is_writer = |thread: &PathBuf| fs::read(thread.join("comm")).is_ok_and(|name| name == b"gputap-writer\n");
    let writers = processes.flat_map(|process| inside(process.join("task"))).filter(is_writer);
    let open = writers.flat_map(|writer| inside(writer.join("fd"))).filter_map(|link| fs::read_link(link).ok());
    let mut files: Vec<_> = open.filter(|path| is_named_as_trace(path)).collect();
    files.sort();
    files
}
