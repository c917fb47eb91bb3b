//! Gives each distinct call stack a number. A frame is kept as a file and an offset, to be named after the process's death.

use std::collections::HashMap;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::definitions;
use crate::demand::{self, Sink};
use crate::event::{Binary, StackId};
use crate::os::thread::per_thread;
use crate::os::{loader, stack};

pub const DEFAULT_DEPTH: usize = 64;
pub const MAX_DEPTH: usize = 1024;
/// A thread remembers this many stacks by their addresses, and then starts again.
const MAX_REMEMBERED: usize = 4096;

static DEPTH: AtomicUsize = AtomicUsize::new(DEFAULT_DEPTH);

static CHOSEN: AtomicBool = AtomicBool::new(false);

/// Whether the user has set the depth.
pub fn were_asked_for() -> bool {
    CHOSEN.load(Relaxed)
}

/// 0 takes no stacks.
pub fn set_depth(depth: usize) {
    CHOSEN.store(true, Relaxed);
    DEPTH.store(depth.min(MAX_DEPTH), Relaxed);
}

#[derive(Default)]
struct Seen {
    /// How many libraries had been unloaded. After another, an address may mean something else.
    unloads: u64,
    stacks: HashMap<Vec<usize>, StackId>,
    /// By where each is loaded.
    binaries: HashMap<usize, u32>,
    addresses: Vec<usize>,
}

per_thread!(fn with_seen(Seen));

/// The caller's stack, if a trace is being recorded.
pub fn here() -> StackId {
    let depth = DEPTH.load(Relaxed);
    if depth == 0 || !demand::now().of(Sink::Recording) {
        return StackId::NONE;
    }
    with_seen(|seen| {
        let unloads = loader::unloads();
        if seen.unloads != unloads || seen.stacks.len() == MAX_REMEMBERED {
            *seen = Seen { unloads, ..Seen::default() };
        }
        stack::capture(&mut seen.addresses, depth);
        seen.stacks.get(&seen.addresses).copied().unwrap_or_else(|| {
            let frames = seen.addresses.iter().flat_map(|&address| frame(&mut seen.binaries, address)).collect();
            let id = definitions::stack(frames);
            seen.stacks.insert(seen.addresses.clone(), id);
            id
        })
    })
}

/// The binary's number and the offset in it. Code that was made at run time has binary 0 and its address.
fn frame(binaries: &mut HashMap<usize, u32>, address: usize) -> [u64; 2] {
    let describe = |object: &loader::Object| {
        (!binaries.contains_key(&object.base())).then(|| (object.path(), object.build_id().to_vec()))
    };
    let Some((base, new)) = loader::at(address, |object| (object.base(), describe(object))) else {
        return [0, address as u64];
    };
    binaries.extend(new.map(|(path, build_id)| (base, definitions::binary(binary(path, build_id)))));
    [binaries[&base].into(), (address - base) as u64]
}

fn binary(path: PathBuf, build_id: Vec<u8>) -> Binary {
    let path =
        if path.as_os_str().is_empty() { std::env::current_exe() } else { std::path::absolute(&path) }.unwrap_or(path);
    let file = build_id.is_empty().then(|| path.metadata().ok()).flatten();
    let (size, modified_ns) =
        file.map_or((0, 0), |file| (file.len(), file.mtime() * 1_000_000_000 + file.mtime_nsec()));
    Binary { path: path.into_os_string().into_vec(), build_id, size, modified_ns }
}
