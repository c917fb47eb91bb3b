//! Goes through the processes of the trace that the user named, which may be a file or a folder.

use std::io;
use std::path::{Path, PathBuf};

use super::Result;
use crate::import::{self, Trace};

/// What `read` made of each process, and what was passed over.
pub struct Read<T> {
    pub processes: Vec<(PathBuf, T)>,
    pub warnings: Vec<String>,
}

pub fn cannot_read(path: &Path, error: &io::Error) -> String {
    format!("cannot read {}: {error}", path.display())
}

/// In a folder, a file that cannot be read costs a warning, as long as another can.
pub fn each_process<T>(path: &Path, mut read: impl FnMut(Trace) -> io::Result<T>) -> Result<Read<T>> {
    let mut read = |file: &Path| Trace::open(file).and_then(&mut read);
    if !path.is_dir() {
        let process = read(path).map_err(|error| cannot_read(path, &error))?;
        return Ok(Read { processes: vec![(path.into(), process)], warnings: Vec::new() });
    }
    let import::Found { files, mut warnings } = import::find(path).map_err(|error| cannot_read(path, &error))?;
    let mut processes = Vec::new();
    for file in files {
        match read(&file) {
            Ok(process) => processes.push((file, process)),
            Err(error) if import::is_no_trace(&error) && !file.to_string_lossy().contains("trace.json") => {}
            Err(error) => warnings.push(format!("skipped {}: {error}", file.display())),
        }
    }
    if processes.is_empty() {
        let hint = "a program that never uses CUDA leaves none, and folders inside it are not searched";
        let why = if warnings.is_empty() { hint.into() } else { warnings.join("; ") };
        return Err(format!("{} holds no trace: {why}", path.display()));
    }
    Ok(Read { processes, warnings })
}
