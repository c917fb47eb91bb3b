//! `gputap install`: puts the libraries and headers where a C or C++ build finds them.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::carried::{CORE, HEADERS, SHIM};
use super::{Result, terminal};

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder that gets include/ and lib/, such as /usr/local
    #[arg(long, value_name = "DIR")]
    prefix: PathBuf,
}

/// Each finds the prefix from its own place, so the whole folder can be moved.
const BUILD_FILES: [(&str, &str); 3] = [
    ("lib/pkgconfig/gputap.pc", include_str!("install/gputap.pc")),
    ("lib/cmake/gputap/gputapConfig.cmake", include_str!("install/gputapConfig.cmake")),
    ("lib/cmake/gputap/gputapConfigVersion.cmake", include_str!("install/gputapConfigVersion.cmake")),
];

pub fn main(Arguments { prefix }: &Arguments) -> Result {
    // The core goes first, since a shim without it stops every program that preloads it.
    let libraries = [CORE, SHIM].map(|file| (Path::new("lib").join(file.name), file.bytes.to_vec(), 0o755));
    let headers = HEADERS.map(|file| (Path::new("include").join(file.name), file.bytes.to_vec(), 0o644));
    let build_files = BUILD_FILES
        .map(|(name, text)| (name.into(), text.replace("@VERSION@", env!("CARGO_PKG_VERSION")).into_bytes(), 0o644));
    let failed = |path: &Path, error: io::Error| format!("cannot install {}: {error}", path.display());

    // Nothing is replaced until everything is written, and then by renaming: running programs keep the old libraries.
    let mut staged = Vec::new();
    for (name, bytes, mode) in libraries.into_iter().chain(headers).chain(build_files) {
        let path = prefix.join(name);
        staged.push((stage(&path, &bytes, mode).map_err(|error| failed(&path, error))?, path));
    }
    let mut listing = String::new();
    for (file, path) in staged {
        file.persist(&path).map_err(|error| failed(&path, error.error))?;
        listing += &format!("{}\n", terminal::inert(&path.to_string_lossy()));
    }
    terminal::print(|out| out.write_all(listing.as_bytes()))
}

fn stage(path: &Path, bytes: &[u8], mode: u32) -> io::Result<NamedTempFile> {
    if path.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    let folder = path.parent().unwrap_or(path);
    crate::os::folder::create(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    crate::os::thread::without_write_signals(|| file.write_all(bytes))?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.as_file().sync_all()?;
    Ok(file)
}
