//! The file that an export goes to: it appears whole or not at all, and never in a trace's place.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::linkat;

use crate::cli::Result;
use crate::export::xspace::file as xspace;
use crate::export::{chrome, perfetto};
use crate::import::Trace;

/// An earlier export may be replaced. A trace may not, nor the very file that is being read.
pub fn spare_traces(output: &Path, trace: &Path) -> Result {
    let Some(existing) = output.metadata().ok().filter(|found| found.is_file()) else { return Ok(()) };
    let is_input = trace.metadata().is_ok_and(|input| (input.dev(), input.ino()) == (existing.dev(), existing.ino()));
    let readable_as_trace =
        || Trace::open(output).map_or_else(|error| error.kind() == io::ErrorKind::InvalidData, |_| true);
    if is_input || (!is_export(output) && readable_as_trace()) {
        return Err(format!("{} is a trace, and will not be overwritten; name another file with -o", output.display()));
    }
    Ok(())
}

fn is_export(path: &Path) -> bool {
    let says_so = |source: &mut dyn Read| {
        let mut head = Vec::new();
        let ours = [chrome::FIRST_BYTES.as_bytes(), perfetto::FIRST_BYTES, xspace::FIRST_BYTES];
        source.take(64).read_to_end(&mut head).is_ok() && ours.iter().any(|first| head.starts_with(first))
    };
    File::open(path).is_ok_and(|mut file| says_so(&mut file))
        || File::open(path).is_ok_and(|file| says_so(&mut MultiGzDecoder::new(file)))
}

pub fn replace(output: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    crate::os::folder::refuse_planted(output)?;
    // A pipe or a device has to be written as it is, and so has /dev/stdout, whatever it stands for.
    let is_descriptor = output.is_symlink() && ["/dev", "/proc"].iter().any(|root| output.starts_with(root));
    if (is_descriptor && !output.starts_with("/dev/shm")) || output.metadata().is_ok_and(|found| !found.is_file()) {
        return write(&mut OpenOptions::new().append(true).open(output)?);
    }
    let fill = |file: &mut File| {
        crate::os::file::share_as_asked(file);
        if output.extension().is_none_or(|extension| extension != "gz") {
            return write(file);
        }
        let mut packed = GzEncoder::new(file, Compression::new(3));
        write(&mut packed).and_then(|()| packed.try_finish())
    };
    let folder = output.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    folder.metadata()?;
    let mut staging = tempfile::Builder::new();
    staging.prefix(".gputap-export-");
    // A file with no name leaves nothing behind even on Ctrl-C. Some filesystems have no such thing.
    let staged = match OpenOptions::new().write(true).mode(0o600).custom_flags(libc::O_TMPFILE).open(folder) {
        Ok(mut file) => {
            fill(&mut file)?;
            let unnamed = format!("/proc/self/fd/{}", file.as_raw_fd());
            let link = |name: &Path| Ok(linkat(AT_FDCWD, &*unnamed, AT_FDCWD, name, AtFlags::AT_SYMLINK_FOLLOW)?);
            staging.make_in(folder, link)?.into_temp_path()
        }
        Err(_) => {
            let mut named = staging.tempfile_in(folder)?;
            fill(named.as_file_mut())?;
            named.into_temp_path()
        }
    };
    staged.persist(output).map_err(|error| error.error)
}
