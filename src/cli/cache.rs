//! Unpacks the carried libraries into a private folder that is named after their contents.
//!
//! The path is stable, since a process may start children long after `gputap run` has gone, and a shim without its core
//! stops every program. The folder appears by one rename, so it is whole or absent.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, iter};

use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;
use rustc_hash::FxBuildHasher;

use super::Result;
use super::carried::{CORE, Carried, SHIM, SIMULATOR, python};

/// The folder that holds the libraries.
pub fn libraries() -> Result<PathBuf> {
    let files: Vec<Carried> = [CORE, SHIM].into_iter().chain(SIMULATOR.iter().copied()).chain(python()).collect();
    let name =
        format!("{}-{:016x}", env!("CARGO_PKG_VERSION"), std::hash::BuildHasher::hash_one(&FxBuildHasher, &files));
    let mut refusals = Vec::new();
    for place in places() {
        match prepare(&place).and_then(|place| unpack(&place, &name, &files)) {
            Ok(folder) => return Ok(folder),
            Err(error) => refusals.push(format!("{}: {error}", place.display())),
        }
    }
    Err(format!("cannot unpack the libraries ({}); set XDG_CACHE_HOME to a folder of yours", refusals.join("; ")))
}

/// Where to try, best first.
fn places() -> impl Iterator<Item = PathBuf> {
    let folder = |variable| env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let own = [folder("XDG_CACHE_HOME"), folder("HOME").map(|home| home.join(".cache"))];
    let shared = iter::once(folder("TMPDIR")).flatten().chain(["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from));
    let own = own.into_iter().flatten().map(|cache| cache.join("gputap"));
    own.chain(shared.map(|shared| shared.join(format!("gputap-{}", geteuid()))))
}

/// Makes the folder if need be, and returns its real path if we can trust it and the loader can use it.
fn prepare(place: &Path) -> io::Result<PathBuf> {
    let refuse = |why: &str| Err(io::Error::other(why));
    let loadable = |path: &Path| !path.as_os_str().as_bytes().iter().any(|byte| b" :;$".contains(byte));
    let unloadable = "LD_PRELOAD cannot hold a path with a space, colon, semicolon or dollar sign";
    if !loadable(place) {
        return refuse(unloadable);
    }
    DirBuilder::new().recursive(true).mode(0o700).create(place)?;
    let found = fs::symlink_metadata(place)?;
    if !found.is_dir() {
        return refuse("it is a link");
    }
    if found.uid() != geteuid().as_raw() || found.mode() & 0o022 != 0 {
        return refuse("another user can write to it");
    }
    if statvfs(place)?.flags().contains(FsFlags::ST_NOEXEC) {
        return refuse("its filesystem is mounted noexec");
    }
    let real = place.canonicalize()?;
    // Whoever can write to a folder without the sticky bit can swap what is in it.
    let open_to_all = |folder: &Path| fs::metadata(folder).is_ok_and(|found| found.mode() & 0o1002 == 0o002);
    if real.ancestors().any(open_to_all) {
        return refuse("any user can replace it");
    }
    if loadable(&real) { Ok(real) } else { refuse(unloadable) }
}

fn unpack(place: &Path, name: &str, files: &[Carried]) -> io::Result<PathBuf> {
    let folder = place.join(name);
    let intact = |file: &Carried| fs::read(folder.join(file.name)).is_ok_and(|bytes| bytes == file.bytes);
    if files.iter().all(intact) {
        return Ok(folder);
    }
    let staged = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir_in(place)?;
    let mut names = Vec::new();
    for file in files {
        let path = staged.path().join(file.name);
        fs::create_dir_all(path.parent().unwrap_or(place))?;
        let mut written = fs::OpenOptions::new().write(true).create_new(true).mode(0o700).open(&path)?;
        crate::os::thread::without_write_signals(|| written.write_all(file.bytes))?;
        names.push(file.name.to_owned());
        // Programs ask for `libcuda.so` as well as for `libcuda.so.1`.
        if let Some((stem, _)) = file.name.split_once(".so.") {
            symlink(path.file_name().unwrap_or_default(), staged.path().join(format!("{stem}.so")))?;
            names.push(format!("{stem}.so"));
        }
    }
    if fs::rename(staged.path(), &folder).is_err() && !files.iter().all(intact) {
        // A cleaner of old files has been there. Running programs may still use the rest, so mend it in place.
        for name in names {
            fs::create_dir_all(folder.join(&name).parent().unwrap_or(place))?;
            fs::rename(staged.path().join(&name), folder.join(&name))?;
        }
    }
    Ok(folder)
}
