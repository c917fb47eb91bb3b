//! Names the frames of stacks from the program's files, if those are still the ones that ran.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSymbol, ReadCache, SymbolKind};

use crate::event::{Binary, Frame, Process, StackId, demangle};

/// Where distributions keep the debugging information that they strip.
const DEBUG_FILES: &str = "/usr/lib/debug/.build-id";

/// One call of a stack. A call that was inlined has a place of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Place {
    pub function: Option<String>,
    /// The source file and line.
    pub source: Option<(String, u32)>,
    /// The program or library. Empty for code that was made at run time.
    pub binary: String,
    /// Known only where the function is not.
    pub address: Option<u64>,
}

impl Place {
    /// The function, or failing that the binary's name and the address in it.
    pub fn name(&self) -> String {
        let binary = self.binary.rsplit('/').next().unwrap_or_default();
        self.function.clone().unwrap_or_else(|| format!("{binary}+{:#x}", self.address.unwrap_or(0)))
    }

    fn is_cudas(&self) -> bool {
        let (binary, function) =
            (self.binary.rsplit('/').next().unwrap_or_default(), self.function.as_deref().unwrap_or(""));
        ["libcuda.so", "libcudart", "libcupti.so"].iter().any(|library| binary.starts_with(library))
            || ["cudaMalloc", "cudaHostAlloc", "cudart::", "__cudart", "libcudart_static_", "gputap::"]
                .iter()
                .any(|name| function.starts_with(name))
    }
}

/// Names the stacks, and gives those that then read alike one id. The process's warnings say which files failed.
pub fn name_all<'a>(process: &mut Process, ids: impl Iterator<Item = &'a mut StackId>) -> HashMap<StackId, Vec<Place>> {
    let mut files = BTreeMap::<u32, Result<Symbols, &str>>::new();
    let (mut frames, mut firsts, mut same) = (HashMap::<Frame, Vec<Place>>::new(), HashMap::new(), HashMap::new());
    for id in ids {
        *id = *same.entry(*id).or_insert_with(|| {
            let mut places = Vec::new();
            for &frame in process.stacks.get(id).into_iter().flatten() {
                places.extend_from_slice(frames.entry(frame).or_insert_with(|| {
                    let binary = process.binaries.get(&frame.binary);
                    let file =
                        binary.map(|binary| &*files.entry(frame.binary).or_insert_with(|| Symbols::open(binary)));
                    places_at(frame.address, binary, file.and_then(|file| file.as_ref().ok()))
                }));
            }
            places.drain(..places.iter().take_while(|place| place.is_cudas()).count());
            if places.is_empty() { StackId::NONE } else { *firsts.entry(places).or_insert(*id) }
        });
    }
    for (binary, why) in files.iter().filter_map(|(id, file)| Some((&process.binaries[id], file.as_ref().err()?))) {
        process
            .warnings
            .push(format!("{} {why}, so its frames show as addresses", String::from_utf8_lossy(&binary.path)));
    }
    firsts.into_iter().map(|(places, id)| (id, places)).collect()
}

/// At least one, which has only the address if nothing names it.
fn places_at(address: u64, binary: Option<&Binary>, symbols: Option<&Symbols>) -> Vec<Place> {
    let mut places = symbols.map_or(Vec::new(), |symbols| symbols.at(address));
    if places.is_empty() {
        places.push(Place { address: Some(address), ..Place::default() });
    }
    let binary = binary.map_or(String::new(), |binary| String::from_utf8_lossy(&binary.path).into());
    places.into_iter().map(|place| Place { binary: binary.clone(), ..place }).collect()
}

struct Symbols {
    /// By where each function starts: where it ends, and its name.
    functions: BTreeMap<u64, (u64, String)>,
    lines: Option<addr2line::Loader>,
}

impl Symbols {
    fn open(binary: &Binary) -> Result<Self, &'static str> {
        let digits: String = binary.build_id.iter().map(|byte| format!("{byte:02x}")).collect();
        let separate = digits
            .split_at_checked(2)
            .map(|(folder, rest)| PathBuf::from(format!("{DEBUG_FILES}/{folder}/{rest}.debug")));
        separate
            .and_then(|path| Self::read(&path, binary).ok())
            .map_or_else(|| Self::read(Path::new(OsStr::from_bytes(&binary.path)), binary), Ok)
    }

    fn read(path: &Path, binary: &Binary) -> Result<Self, &'static str> {
        const CHANGED: &str = "has changed since the program ran";
        let found = path.metadata().ok().filter(|found| found.is_file()).ok_or("is not there any more")?;
        let cache = ReadCache::new(File::open(path).map_err(|_| "cannot be read")?);
        let file = object::File::parse(&cache).map_err(|_| CHANGED)?;
        let unchanged = match &binary.build_id[..] {
            [] => {
                (found.len(), found.mtime() * 1_000_000_000 + found.mtime_nsec()) == (binary.size, binary.modified_ns)
            }
            build_id => file.build_id().ok().flatten() == Some(build_id),
        };
        if !unchanged {
            return Err(CHANGED);
        }
        let functions = file
            .dynamic_symbols()
            .chain(file.symbols())
            .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0);
        let entry = |symbol: object::Symbol<_>| {
            Some((symbol.address(), (symbol.address().saturating_add(symbol.size()), symbol.name().ok()?.to_owned())))
        };
        let lines = file.has_debug_symbols().then(|| addr2line::Loader::new(path).ok()).flatten();
        Ok(Self { functions: functions.filter_map(entry).collect(), lines })
    }

    /// The innermost first.
    fn at(&self, address: u64) -> Vec<Place> {
        let mut places = Vec::new();
        let mut frames = self.lines.as_ref().and_then(|lines| lines.find_frames(address).ok());
        while let Some(Ok(Some(frame))) = frames.as_mut().map(|frames| frames.next()) {
            let function = frame.function.and_then(|function| Some(readable(&function.raw_name().ok()?)));
            let source = frame.location.and_then(|location| Some((location.file?.to_owned(), location.line?)));
            places.push(Place { function, source, ..Place::default() });
        }
        let around = self.functions.range(..=address).next_back().filter(|(_, (end, _))| address < *end);
        if places.is_empty() && around.is_some() {
            places.push(Place::default());
        }
        for place in places.iter_mut().filter(|place| place.function.is_none()) {
            place.function = around.map(|(_, (_, symbol))| readable(symbol));
            place.address = around.is_none().then_some(address);
        }
        places
    }
}

fn readable(symbol: &str) -> String {
    // Rust's older symbols are C++'s with a hash at the end, and a plain C++ name can look like one without.
    let is_rusts =
        symbol.starts_with("_R") || symbol.len() > 20 && symbol.as_bytes()[symbol.len() - 20..].starts_with(b"17h");
    match rustc_demangle::try_demangle(symbol).ok().filter(|_| is_rusts) {
        Some(name) => format!("{name:#}"),
        None => demangle(symbol).into(),
    }
}
