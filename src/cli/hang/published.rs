//! What a `gputap run` says in the trace folder about its processes, so that other hosts can tell frozen from dead.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::format::RUN_EXTENSION;
use crate::os;

const MOST_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Published {
    /// It counts up while any process is stopped, since "stopped" is true only for as long as the host lives.
    pub beat: u64,
    /// Each process that is stopped, or has ended without finishing its trace, by the token in its trace's first block.
    pub processes: BTreeMap<u64, State>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Stopped,
    Exited(u8),
    Killed(i32),
    /// It has ended, and only its parent knows how.
    Gone,
}

/// None for an id that `gputap run` did not make.
pub fn path(folder: &Path, run_id: &str) -> Option<PathBuf> {
    let is_ours = !run_id.is_empty() && run_id.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_ours.then(|| folder.join(run_id).with_extension(RUN_EXTENSION))
}

pub fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let mut bytes = Vec::new();
    os::file::open_plain(path, false).ok()?.take(MOST_BYTES).read_to_end(&mut bytes).ok()?;
    serde_json::from_slice(&bytes).ok()
}

/// The file appears whole. Unless it may `replace` one, this fails if there is one.
pub fn write(path: &Path, note: &impl Serialize, replace: bool) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    os::folder::refuse_planted(folder)?;
    let mut file = tempfile::Builder::new().suffix(&format!(".{RUN_EXTENSION}")).tempfile_in(folder)?;
    os::file::share_as_asked(file.as_file());
    file.write_all(&serde_json::to_vec(note)?)?;
    if replace { file.persist(path) } else { file.persist_noclobber(path) }?;
    Ok(())
}
