//! Drives the profilers of plugins in a program that knows nothing of them: from their loading to its exit.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::{complain, framework};
use crate::os;
use crate::profiler::{Context, Format, Session};

struct Running {
    session: Session,
    /// A forked child inherits the session and the exit handler, and must use neither.
    pid: u32,
    folder: Option<PathBuf>,
}

static RUNNING: OnceLock<Running> = OnceLock::new();

/// Starts the session, whose data goes into `folder` at exit.
pub fn start(folder: Option<PathBuf>) {
    if folder.is_none() && framework::is_registered() {
        return;
    }
    let context = Context { device_times: true, ..Context::default() };
    let Ok(session) = super::create_profilers(&context).map_err(complain) else { return };
    session.start().unwrap_or_else(complain);
    if RUNNING.set(Running { session, pid: std::process::id(), folder }).is_ok() {
        // It is added after the plugins' own destructors, and so runs before them.
        os::process::at_exit(finish);
    }
}

extern "C" fn finish() {
    let _ = std::panic::catch_unwind(|| {
        let Some(Running { session, folder, .. }) = RUNNING.get().filter(|running| running.pid == std::process::id())
        else {
            return;
        };
        session.collect_data(Format::RunMetadata, |data| save(folder.as_deref(), data)).unwrap_or_else(complain);
        session.close();
    });
}

fn save(folder: Option<&Path>, data: &[u8]) {
    match folder {
        _ if data.is_empty() => {}
        None if framework::is_registered() => {}
        None => os::say("the profilers' data is lost: set GPUTAP_OUTPUT to a folder for it"),
        Some(folder) => write(folder, data).unwrap_or_else(|error| {
            os::say(format_args!("cannot write the profilers' data into {}: {error}", folder.display()));
        }),
    }
}

fn write(folder: &Path, data: &[u8]) -> io::Result<()> {
    os::folder::create(folder)?;
    let (mut file, path) = os::file::create_unique(folder, &os::process::file_stem(), "run_metadata.pb")?;
    // Part of a message is no message.
    os::thread::without_write_signals(|| file.write_all(data)).inspect_err(|_| _ = std::fs::remove_file(path))
}
