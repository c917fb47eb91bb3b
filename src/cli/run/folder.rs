//! A run's output folder: chosen before the command starts, and made to stand alone after it ends.

use std::fs;
use std::io;
use std::path::{self, Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use crate::analysis::units::counted;
use crate::cli::Result;
use crate::cli::snapshot::create_numbered;
use crate::cli::terminal::{say, shell_word};
use crate::format::fold::{Folded, fold_ring};
use crate::format::{is_named_as_trace, reader};
use crate::os;

const DEFAULT_NAME: &str = "gputap-trace";

pub struct Folder {
    /// As the user knows it.
    shown: PathBuf,
    pub absolute: PathBuf,
    /// We chose the name, so nobody else expects the folder.
    ours: bool,
}

impl Folder {
    pub fn prepare(asked: Option<&Path>) -> Result<Self> {
        let prepare = || -> io::Result<Self> {
            let shown = asked.map_or_else(
                || create_numbered(DEFAULT_NAME),
                |folder| os::folder::create(folder).map(|()| folder.into()),
            )?;
            access(&shown, AccessFlags::W_OK | AccessFlags::X_OK)?;
            Ok(Self { absolute: path::absolute(&shown)?, shown, ours: asked.is_none() })
        };
        let name = asked.unwrap_or(Path::new(DEFAULT_NAME)).display();
        prepare().map_err(|error| format!("cannot write a trace to {name}: {error} (-o names another folder)"))
    }

    /// Folds in the rings of the run's dead processes, and returns the line that says where the trace is.
    pub fn finish(self, run_id: &str) -> String {
        let (mut processes, mut running, mut foreign) = (0, 0, 0);
        let entries = match fs::read_dir(&self.absolute) {
            Ok(entries) => entries.flatten().map(|entry| entry.path()),
            Err(error) => return format!("the trace folder {} cannot be read: {error}", self.shown.display()),
        };
        for path in entries.filter(|path| is_named_as_trace(path)) {
            let start = os::file::open_plain(&path, false).and_then(reader::read_start).ok().flatten();
            if start.is_none_or(|start| start.identity.run_id != run_id) {
                foreign += 1;
                continue;
            }
            processes += 1;
            match fold_ring(&path) {
                Ok(folded) => running += usize::from(folded == Folded::StillRunning),
                Err(error) => say(format_args!(
                    "cannot add its last events to {}: {error}; `gputap report` on this machine still finds them",
                    path.display()
                )),
            }
        }
        if processes == 0 {
            if self.ours {
                let _ = fs::remove_dir(&self.absolute);
            }
            return "saw no process use CUDA, so there is no trace".into();
        }
        let mut traced = counted(processes, "process", "processes");
        if running > 0 {
            traced += &format!(" ({running} still running)");
        }
        let beside = if foreign > 0 { ", beside other runs" } else { "" };
        let folder = shell_word(&self.shown);
        format!("traced {traced} into {folder}{beside}; read it with: gputap report {folder}")
    }
}
