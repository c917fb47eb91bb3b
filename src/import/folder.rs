//! Finds the traces in a folder.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::sniff::{Content, Format};
use super::{is_no_trace, is_too_short};
use crate::format::{NEXT_EXTENSION, RING_EXTENSION, RUN_EXTENSION, TRACE_EXTENSION, reader};

#[derive(Default)]
pub struct Found {
    /// By name. Whether a JSON file is a trace shows only when it is read.
    pub files: Vec<PathBuf>,
    pub warnings: Vec<String>,
    /// How many of those are about a file that could not be read.
    pub unreadable: usize,
}

/// Whether a file in a folder that failed in this way was never meant to be a trace.
pub fn is_bystander(path: &Path, error: &io::Error) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let name = name.strip_suffix(".gz").unwrap_or(&name);
    let is_trace = name.contains("trace.json")
        || name.ends_with(".xplane.pb")
        || Path::new(name).extension().is_some_and(|extension| extension == TRACE_EXTENSION);
    is_no_trace(error) && !(is_trace || name.ends_with(".json") && is_too_short(error))
}

/// A folder's gputap traces, or if it has none, its XSpace, or else its JSON: the later tell of the same work again.
pub fn find(folder: &Path) -> io::Result<Found> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| {
        path.is_file()
            && path.extension().is_none_or(|it| it != RING_EXTENSION && it != NEXT_EXTENSION && it != RUN_EXTENSION)
    });
    paths.sort();
    let (mut found, mut xspace, mut json) = (Found::default(), Vec::new(), Vec::new());
    let mut first_with = std::collections::HashMap::new();
    for path in paths {
        match File::open(&path).and_then(Content::open).and_then(|content| Ok((content.format()?, content))) {
            Ok((Format::Json, _)) => json.push(path),
            Ok((Format::XSpace, _)) => xspace.push(path),
            Ok((Format::Native, content)) => {
                let start = reader::read_start(content).ok().flatten();
                let key = start.map(|start| prost::Message::encode_to_vec(&start));
                match key.map(|key| first_with.entry(key).or_insert(path.clone())).filter(|first| **first != path) {
                    Some(first) => {
                        found.warnings.push(format!("skipped {}: it is a copy of {}", path.display(), first.display()))
                    }
                    None => found.files.push(path),
                }
            }
            Err(error) if is_bystander(&path, &error) => {}
            Err(error) => {
                found.unreadable += 1;
                found.warnings.push(format!("skipped {}: {error}", path.display()));
            }
        }
    }
    if found.files.is_empty() {
        found.files = if xspace.is_empty() { json } else { xspace };
    }
    Ok(found)
}
