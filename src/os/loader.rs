//! Finds functions in loaded libraries by reading their symbol tables.
//!
//! `dlsym` will not do inside a traced call: it clears the host's `dlerror`, may be interposed, by our own shim too,
//! and cannot see a library that was loaded with `RTLD_LOCAL`.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use libc::{Elf64_Sym, dl_phdr_info};

use super::fork::ForkGate;
use super::thread::Signal;

const DT_NEEDED: i64 = 1;
const DT_HASH: i64 = 4;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_SONAME: i64 = 14;
const DT_GNU_HASH: i64 = 0x6fff_fef5;
const NT_GNU_BUILD_ID: usize = 3;
const STT_FUNC: u8 = 2;

/// Around each walk of the loaded objects. A child that was forked during one would hang at its first `dlopen`.
pub static WALKS: ForkGate = ForkGate::new();

/// A loaded program or library. It is lent only while the loader's lock keeps it loaded.
pub struct Object<'a>(&'a dl_phdr_info);

/// The first answer that `ask` gives, going through the loaded objects in the order in which they were loaded.
pub fn find<T>(mut ask: impl FnMut(&Object) -> Option<T>) -> Option<T> {
    type Visit<'a> = &'a mut dyn FnMut(&Object) -> bool;
    unsafe extern "C" fn visit(info: *mut dl_phdr_info, _: usize, visitor: *mut c_void) -> c_int {
        // SAFETY: the loader lends `info`, and `visitor` is the closure below.
        unsafe { (*visitor.cast::<Visit>())(&Object(&*info)).into() }
    }
    let mut answer = None;
    let mut visitor: Visit = &mut |object| {
        answer = ask(object);
        answer.is_some()
    };
    // SAFETY: `visit` reads its last argument as what we pass here.
    WALKS.pass(|| unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut visitor).cast()) });
    answer
}

/// What `ask` says of the object that holds `address`, if one does.
pub fn at<T>(address: usize, mut ask: impl FnMut(&Object) -> T) -> Option<T> {
    find(|object| object.contains(address).then(|| ask(object)))
}

/// Goes through the loaded objects in the order in which they were loaded.
pub fn each(mut visit: impl FnMut(&Object)) {
    find(|object| {
        visit(object);
        None::<()>
    });
}

/// How many objects have been unloaded so far.
pub fn unloads() -> u64 {
    find(|object| Some(object.0.dlpi_subs)).unwrap_or(0)
}

/// How many objects are loaded.
pub fn count() -> usize {
    let mut count = 0;
    each(|_| count += 1);
    count
}

/// The address of a function in the library with this soname.
pub fn function_in(soname: &CStr, name: &CStr) -> Option<usize> {
    find(|object| object.function(name).filter(|_| object.soname() == Some(soname)))
}

impl Object<'_> {
    /// Empty for the program itself.
    pub fn path(&self) -> PathBuf {
        // SAFETY: the loader gives every object a name.
        std::ffi::OsStr::from_bytes(unsafe { CStr::from_ptr(self.0.dlpi_name) }.to_bytes()).into()
    }

    /// Where it is loaded.
    pub fn base(&self) -> usize {
        self.0.dlpi_addr as usize
    }

    /// From its first address to its last.
    pub fn extent(&self) -> std::ops::Range<usize> {
        let end = self.segments(libc::PT_LOAD).map(|segment| segment.p_vaddr + segment.p_memsz).max().unwrap_or(0);
        let start = self.segments(libc::PT_LOAD).next().map_or(0, |segment| segment.p_vaddr);
        self.base() + start as usize..self.base() + end as usize
    }

    /// The linker's hash of it, or nothing.
    pub fn build_id(&self) -> &[u8] {
        let in_notes = |segment: &libc::Elf64_Phdr| {
            let start = self.base() + segment.p_vaddr as usize;
            // SAFETY: the segment lies in one that is loaded.
            let mut notes = self
                .contains(start)
                .then(|| unsafe { std::slice::from_raw_parts(start as *const u8, segment.p_memsz as usize) })?;
            loop {
                // A note is the lengths of its owner's name and of its value, its type, and then those two, padded.
                let [name, value, kind] =
                    [0, 4, 8].map(|at| notes.get(at..)?.first_chunk().map(|&word| u32::from_ne_bytes(word) as usize));
                let padded = |length: usize| length.next_multiple_of(segment.p_align.max(4) as usize);
                let value_at = padded(12 + name?);
                if kind? == NT_GNU_BUILD_ID && notes.get(12..12 + name?)? == b"GNU\0" {
                    return notes.get(value_at..value_at + value?);
                }
                notes = notes.get(padded(value_at + value?)..)?;
            }
        };
        self.segments(libc::PT_NOTE).find_map(in_notes).unwrap_or_default()
    }

    pub fn contains(&self, address: usize) -> bool {
        let offset = (address as u64).wrapping_sub(self.0.dlpi_addr);
        self.segments(libc::PT_LOAD).any(|segment| offset.wrapping_sub(segment.p_vaddr) < segment.p_memsz)
    }

    pub fn soname(&self) -> Option<&CStr> {
        self.names(DT_SONAME).next()
    }

    /// Whether it was linked against the library.
    pub fn needs(&self, soname: &CStr) -> bool {
        self.names(DT_NEEDED).any(|needed| needed == soname)
    }

    /// The address of a function that this object itself defines and exports.
    pub fn function(&self, name: &CStr) -> Option<usize> {
        let (symbols, strings) = (self.table::<Elf64_Sym>(DT_SYMTAB)?, self.table::<c_char>(DT_STRTAB)?);
        let defined = |index: u32| {
            // SAFETY: the index comes from the object's hash table, and a symbol's name is in its string table.
            let (symbol, spelling) = unsafe {
                let symbol = &*symbols.add(index as usize);
                (symbol, CStr::from_ptr(strings.add(symbol.st_name as usize)))
            };
            let found = symbol.st_shndx != 0 && symbol.st_info & 0xf == STT_FUNC && spelling == name;
            found.then_some(self.0.dlpi_addr.wrapping_add(symbol.st_value) as usize)
        };
        // SAFETY: the loader relies on these tables having the layouts of the ELF and GNU specifications.
        unsafe {
            let Some(table) = self.table::<u32>(DT_GNU_HASH) else {
                return (0..*self.table::<u32>(DT_HASH)?.add(1)).find_map(defined);
            };
            let hash =
                name.to_bytes().iter().fold(5381u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
            let (bucket_count, first_hashed, bloom_words) = (*table, *table.add(1), *table.add(2));
            let buckets = table.add(4 + 2 * bloom_words as usize);
            let first = *buckets.add(hash.checked_rem(bucket_count)? as usize);
            if first == 0 {
                return None;
            }
            for index in first.. {
                let link = *buckets.add((bucket_count + index - first_hashed) as usize);
                let found = if link | 1 == hash | 1 { defined(index) } else { None };
                if found.is_some() || link & 1 != 0 {
                    return found;
                }
            }
            None
        }
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = &libc::Elf64_Phdr> {
        // SAFETY: the loader gives the address and number of the program headers.
        let all = unsafe { std::slice::from_raw_parts(self.0.dlpi_phdr, self.0.dlpi_phnum.into()) };
        all.iter().filter(move |segment| segment.p_type == kind)
    }

    fn entries(&self, tag: i64) -> impl Iterator<Item = u64> {
        let sections = self
            .segments(libc::PT_DYNAMIC)
            .map(|segment| self.0.dlpi_addr.wrapping_add(segment.p_vaddr) as *const [u64; 2]);
        let read = |section: *const [u64; 2]| {
            // SAFETY: the dynamic section is a list of tags and values that ends at tag 0.
            (0..).map(move |index| unsafe { *section.add(index) }).take_while(|entry| entry[0] != 0)
        };
        sections.flat_map(read).filter(move |entry| entry[0] as i64 == tag).map(|entry| entry[1])
    }

    fn names(&self, tag: i64) -> impl Iterator<Item = &CStr> {
        // SAFETY: such an entry is an offset into the string table.
        self.entries(tag)
            .filter_map(|offset| Some(unsafe { CStr::from_ptr(self.table::<c_char>(DT_STRTAB)?.add(offset as usize)) }))
    }

    fn table<T>(&self, tag: i64) -> Option<*const T> {
        // The loader relocates these entries, except in the vDSO, whose dynamic section it cannot write.
        let value = self.entries(tag).next()?;
        Some(if self.contains(value as usize) { value } else { value.wrapping_add(self.0.dlpi_addr) } as *const T)
    }
}

/// Loads a library for good, and returns the address that the loader knows it by. This clears `dlerror`.
pub fn load(path: &Path) -> Result<Library, String> {
    open(path, libc::RTLD_NOW)
}

/// Runs `work`, which needs the loader's lock, on a thread of its own, and waits a while for it. A traced call must not
/// take that lock itself: its holder may be a constructor that waits for this very thread. This also spares `dlerror`.
pub fn aside(patience: Duration, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    let done = Arc::new(Signal::new());
    let theirs = done.clone();
    super::thread::spawn(c"gputap-load", move || {
        work();
        theirs.set(1);
    })?;
    done.wait(patience, |done| done == 1);
    Ok(())
}

/// Keeps the library that holds `address` loaded, whatever the host closes. This clears `dlerror`.
pub fn pin(address: usize) {
    if let Some(path) = at(address, |object| object.path()) {
        let _ = open(&path, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
    }
}

/// Lets libraries that are loaded later use the symbols of the one with this soname. This clears `dlerror`.
pub fn share(soname: &CStr) {
    let _ = open(Path::new(&*soname.to_string_lossy()), libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_GLOBAL);
}

fn open(path: &Path, flags: c_int) -> Result<Library, String> {
    let path = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
    // SAFETY: `path` is a C string. A handle is the library's `link_map`, whose third word is its dynamic section.
    unsafe {
        let handle = libc::dlopen(path.as_ptr(), flags | libc::RTLD_NODELETE);
        if !handle.is_null() {
            return Ok(Library { inside: *handle.cast::<usize>().add(2) });
        }
        let error = libc::dlerror();
        Err(if error.is_null() { "it is not loaded".into() } else { CStr::from_ptr(error).to_string_lossy().into() })
    }
}

/// A library that stays loaded.
#[derive(Clone, Copy, Debug)]
pub struct Library {
    inside: usize,
}

impl Library {
    pub fn path(self) -> PathBuf {
        at(self.inside, |object| object.path()).unwrap_or_default()
    }

    pub fn function(self, name: &CStr) -> Option<usize> {
        at(self.inside, |object| object.function(name)).flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn look_ups_agree_with_the_loader() {
        assert_eq!(function_in(c"libc.so.6", c"getpid"), Some(libc::getpid as *const () as usize));
        assert_eq!(load(Path::new("libc.so.6")).unwrap().function(c"getpid"), function_in(c"libc.so.6", c"getpid"));
        assert_eq!(find(|object| object.function(c"no_such_function")), None);
        assert_eq!(function_in(c"libc.so.6", c"environ"), None, "data is no function");
        assert!(load(Path::new("libnothing.so")).unwrap_err().contains("libnothing.so"));
    }
}
