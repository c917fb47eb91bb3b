//! Finds and loads CUPTI, and declares the functions of it that we call.

use std::ffi::{CStr, c_char, c_void};
use std::path::{Path, PathBuf};

use once_cell::race::OnceBox;

use crate::cuda::driver::api;
use crate::os::{self, loader};

/// A `CUptiResult`.
pub type Code = u32;
pub type Subscriber = usize;
pub type Callback = unsafe extern "C" fn(data: *mut c_void, domain: u32, id: u32, details: *const c_void);
pub type BufferRequested = unsafe extern "C" fn(buffer: *mut *mut u8, size: *mut usize, most_records: *mut usize);
pub type BufferCompleted = unsafe extern "C" fn(context: u64, stream: u32, buffer: *mut u8, size: usize, valid: usize);

/// The versions whose records we can read, newest first.
const MAJORS: [u32; 2] = [13, 12];
/// Where CUPTI is kept, from the folder of another of NVIDIA's libraries: wheels for CUDA 13, conda and newer toolkits;
/// wheels for CUDA 12; toolkits, seen from `lib64` and from `targets/*/lib`.
const NEAR_CUDA: [&str; 4] = [".", "../../cuda_cupti/lib", "../extras/CUPTI/lib64", "../../../extras/CUPTI/lib64"];
const IN_SITE_PACKAGES: [&str; 2] = ["nvidia/cu13/lib", "nvidia/cuda_cupti/lib"];
const DEFAULT_TOOLKIT: &str = "/usr/local/cuda/lib64";

macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub struct Cupti {
            pub path: PathBuf,
            /// The program had not loaded it.
            pub ours: bool,
            $(pub $name: unsafe extern "C" fn($($type),*) -> Code,)*
        }

        impl Cupti {
            fn resolve(library: loader::Library, path: PathBuf, ours: bool) -> Result<Self, String> {
                $(
                    let missing = || format!("{} has no {}", path.display(), stringify!($name));
                    #[allow(non_snake_case)]
                    let $name = library.function(os::c_name(concat!(stringify!($name), "\0"))).ok_or_else(missing)?;
                )*
                // SAFETY: these are the functions' signatures, and the library stays loaded.
                Ok(unsafe { Self { path, ours, $($name: std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> Code>($name),)* } })
            }
        }
    };
}

functions! {
    fn cuptiGetVersion(version: *mut u32);
    fn cuptiGetResultString(code: Code, text: *mut *const c_char);
    fn cuptiGetTimestamp(time: *mut u64);
    fn cuptiGetCallbackName(domain: u32, id: u32, name: *mut *const c_char);
    fn cuptiSubscribe(subscriber: *mut Subscriber, callback: Callback, data: *mut c_void);
    fn cuptiUnsubscribe(subscriber: Subscriber);
    fn cuptiEnableCallback(enable: u32, subscriber: Subscriber, domain: u32, id: u32);
    fn cuptiActivityRegisterCallbacks(requested: BufferRequested, completed: BufferCompleted);
    fn cuptiActivityEnable(kind: u32);
    fn cuptiActivityDisable(kind: u32);
    fn cuptiActivityFlushAll(flags: u32);
    fn cuptiActivityGetNextRecord(buffer: *mut u8, valid: usize, record: *mut *const c_void);
    fn cuptiActivityGetNumDroppedRecords(context: u64, stream: u32, dropped: *mut usize);
}

static LOADED: OnceBox<Cupti> = OnceBox::new();

impl Cupti {
    pub fn version(&self) -> u32 {
        let mut version = 0;
        // SAFETY: the answer has a place.
        unsafe { (self.cuptiGetVersion)(&mut version) };
        version
    }

    pub fn check(&self, call: &str, code: Code) -> Result<(), String> {
        if code == 0 {
            return Ok(());
        }
        let mut text = std::ptr::null();
        // SAFETY: the answer has a place, and is null or a static C string.
        let text = unsafe {
            (self.cuptiGetResultString)(code, &mut text);
            if text.is_null() { "an error".into() } else { CStr::from_ptr(text).to_string_lossy() }
        };
        Err(format!("{call} failed with {text} ({code})"))
    }
}

pub fn loaded() -> Option<&'static Cupti> {
    LOADED.get()
}

pub fn is_cupti(soname: &CStr) -> bool {
    soname.to_bytes().starts_with(b"libcupti.so")
}

/// Loads the copy that the program has, or ships, or else the system's. `chosen` is the user's own choice.
pub fn load(chosen: Option<&Path>) -> Result<&'static Cupti, String> {
    LOADED.get_or_try_init(|| {
        let programs = loader::find(|object| object.soname().is_some_and(is_cupti).then(|| object.path()));
        // NVIDIA's CUPTI recurses for ever on the simulated driver, which has its own beside it.
        if let Some(path) =
            programs.as_ref().filter(|path| api::is_simulated() && !path.with_file_name("libcuda.so.1").exists())
        {
            return Err(format!("the program has loaded {}, which cannot work with the simulator", path.display()));
        }
        let ours = programs.is_none();
        let candidates = programs.or(chosen.map(Path::to_owned)).map_or_else(candidates, |only| vec![only]);
        let mut why = "CUPTI 12 or 13 was not found (install it, or set GPUTAP_CUPTI to its file)".to_owned();
        for path in candidates {
            match loader::load(&path) {
                Ok(library) => return usable(Cupti::resolve(library, library.path(), ours)?).map(Box::new),
                Err(error) if path.parent() != Some(Path::new("")) => why = format!("CUPTI cannot be loaded: {error}"),
                Err(_) => {}
            }
        }
        Err(why)
    })
}

fn usable(cupti: Cupti) -> Result<Cupti, String> {
    // CUDA 11.8 gives 18, CUDA 12 counts on from there, and CUDA 13 gives 130000 and up.
    match cupti.version() {
        18..140000 => Ok(cupti),
        version => Err(format!(
            "{} is CUPTI version {version}, and gputap reads those of CUDA 12 and 13",
            cupti.path.display()
        )),
    }
}

/// The copies that wheels have put in a folder of Python's packages.
pub fn shipped_in(packages: &Path) -> Vec<PathBuf> {
    copies_in(&IN_SITE_PACKAGES.map(|way| packages.join(way)), &MAJORS)
}

fn file_name(major: u32) -> PathBuf {
    format!("libcupti.so.{major}").into()
}

/// In the order of `majors`.
fn copies_in(folders: &[PathBuf], majors: &[u32]) -> Vec<PathBuf> {
    let files = majors.iter().flat_map(|&major| folders.iter().map(move |folder| folder.join(file_name(major))));
    files.filter(|path| path.exists()).collect()
}

/// What to try, best first: near the program's own libraries, wherever the loader looks, and in the usual toolkit.
fn candidates() -> Vec<PathBuf> {
    // NVIDIA's CUPTI cannot work with the simulated driver, which has its own beside it.
    if api::is_simulated() {
        let driver = loader::find(|object| (object.soname() == Some(api::SONAME)).then(|| object.path()));
        return copies_in(driver.and_then(|path| Some(path.parent()?.to_owned())).as_slice(), &MAJORS);
    }
    let (majors, toolkit) = (usable_majors(), NEAR_CUDA.map(|way| Path::new(DEFAULT_TOOLKIT).join(way)));
    let bare_names = majors.iter().copied().map(file_name).collect();
    [copies_in(&folders_near_the_program(), &majors), bare_names, copies_in(&toolkit, &majors)].concat()
}

/// No CUPTI works with a driver of an older major version. The runtime's own comes first, since the program may load it.
fn usable_majors() -> Vec<u32> {
    let runtimes = loader::find(|object| {
        object.soname()?.to_str().ok()?.strip_prefix("libcudart.so.")?.split('.').next()?.parse().ok()
    });
    let mut majors = MAJORS.to_vec();
    majors.retain(|&major| api::version().is_none_or(|driver| major <= driver / 1000));
    majors.sort_by_key(|&major| Some(major) != runtimes);
    majors
}

fn folders_near_the_program() -> Vec<PathBuf> {
    let mut near = Vec::new();
    loader::each(|object| {
        let (path, soname) = (object.path(), object.soname().unwrap_or_default().to_string_lossy());
        let Some(folder) = path.parent() else { return };
        let packages = folder.ancestors().find(|up| up.ends_with("site-packages") || up.ends_with("dist-packages"));
        if ["libcudart.", "libcublas.", "libnvrtc."].iter().any(|name| soname.starts_with(name)) {
            near.extend(NEAR_CUDA.map(|way| folder.join(way)));
        } else if let Some(packages) = packages.filter(|it| !near.contains(&it.join(IN_SITE_PACKAGES[0]))) {
            near.extend(IN_SITE_PACKAGES.map(|way| packages.join(way)));
        }
    });
    near
}
