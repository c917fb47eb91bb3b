//! Kernels' names and parameters, by handle. A handle may be a `CUfunction` or a `CUkernel`, and is reused after an unload.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{CStr, CString, c_char};
use std::hash::{BuildHasherDefault, Hasher};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::name_slots::NameSlots;
use super::{Handle, SUCCESS, Status, api, on_success};
use crate::event::{NameId, demangle};
use crate::os;
use crate::os::fork::ForkMutex;
use crate::os::thread::per_thread;
use crate::recorder::definitions;

/// The first driver that can say what a kernel is called.
const NAME_QUERIES_SINCE: u32 = 12030;
const UNNAMED: &str = "(unnamed kernel)";
/// Each parameter takes a byte at least.
const MAX_PARAMETERS: usize = 32764;

/// Moves on whenever a handle may have got a new meaning.
static EPOCH: AtomicU64 = AtomicU64::new(0);
/// A name is offered before its launch is made, so before the program may unload the kernel.
static FIRST_NAMED: NameSlots = NameSlots::new();
/// On older drivers: for each handle, the module or library that it came from, and the name that it was asked for by.
pub(super) static LOOKED_UP: ForkMutex<BTreeMap<Handle, (Handle, String)>> = ForkMutex::new(BTreeMap::new());

/// What a listener is told of a kernel.
pub struct Described {
    pub name: CString,
    /// Of each parameter. Both are empty before driver 12.4.
    pub offsets: Vec<usize>,
    pub sizes: Vec<usize>,
}

#[derive(Default)]
struct Known {
    epoch: u64,
    names: HashMap<Handle, NameId, BuildHasherDefault<HandleHasher>>,
    described: HashMap<Handle, Rc<Described>, BuildHasherDefault<HandleHasher>>,
}

per_thread!(fn with_stale(Known));

#[inline(always)]
fn with_known<T>(work: impl FnOnce(&mut Known) -> T) -> T {
    with_stale(
        #[inline(always)]
        |known| {
            let epoch = EPOCH.load(Ordering::Acquire);
            if known.epoch != epoch {
                os::rarely(|| *known = Known { epoch, ..Known::default() });
            }
            work(known)
        },
    )
}

#[inline(always)]
pub fn name(handle: Handle) -> NameId {
    FIRST_NAMED.get(handle).unwrap_or_else(|| name_slowly(handle))
}

#[inline(never)]
fn name_slowly(handle: Handle) -> NameId {
    let name = with_known(|known| known.names.get(&handle).copied().or_else(|| learn_name(known, handle)));
    // A failure is not remembered: the handle may be a kernel's by the next call.
    name.inspect(|&name| FIRST_NAMED.offer(handle, name)).unwrap_or_else(|| definitions::name(UNNAMED))
}

#[cold]
fn learn_name(known: &mut Known, handle: Handle) -> Option<NameId> {
    Some(*known.names.entry(handle).or_insert(definitions::name(&symbol(handle)?)))
}

fn symbol(handle: Handle) -> Option<String> {
    let queries = [api::cuFuncGetName, api::cuKernelGetName];
    let asked = queries.into_iter().filter(|_| handle != 0).find_map(|query| {
        let mut name = std::ptr::null();
        // SAFETY: the program is passing this handle to the driver itself, and the answer lives until an unload.
        unsafe {
            (query(&mut name, handle) == SUCCESS && !name.is_null())
                .then(|| CStr::from_ptr(name).to_string_lossy().into())
        }
    });
    asked.or_else(|| Some(LOOKED_UP.lock().get(&handle)?.1.clone()))
}

pub fn describe(handle: Handle) -> Rc<Described> {
    with_known(|known| {
        known.described.get(&handle).cloned().unwrap_or_else(|| {
            let symbol = symbol(handle);
            let name = CString::new(demangle(symbol.as_deref().unwrap_or(UNNAMED)).as_bytes()).unwrap_or_default();
            let (offsets, sizes) = parameters(handle).into_iter().unzip();
            let described = Rc::new(Described { name, offsets, sizes });
            known.described.extend(symbol.map(|_| (handle, described.clone())));
            described
        })
    })
}

fn parameters(handle: Handle) -> Vec<(usize, usize)> {
    let all = |query: unsafe fn(Handle, usize, *mut usize, *mut usize) -> Status| {
        let one = |index| {
            let (mut offset, mut size) = (0, 0);
            // SAFETY: the program is passing this handle to the driver itself, and both answers have a place.
            (handle != 0 && unsafe { query(handle, index, &mut offset, &mut size) } == SUCCESS)
                .then_some((offset, size))
        };
        Some((0..MAX_PARAMETERS).map_while(one).collect::<Vec<_>>()).filter(|found| !found.is_empty())
    };
    all(api::cuFuncGetParamInfo).or_else(|| all(api::cuKernelGetParamInfo)).unwrap_or_default()
}

/// Forgets what each handle meant. Do it before the driver frees one, and again after.
pub fn forget() {
    EPOCH.fetch_add(1, Ordering::AcqRel);
    FIRST_NAMED.clear();
}

fn remember(handle: Handle, origin: (Handle, String)) {
    if LOOKED_UP.lock().insert(handle, origin.clone()).is_some_and(|earlier| earlier != origin) {
        forget();
    }
}

pub unsafe fn look_up(made: *const Handle, owner: Handle, name: *const c_char) -> impl FnOnce(Status) {
    on_success(move || {
        if api::version().is_none_or(|version| version < NAME_QUERIES_SINCE) {
            // SAFETY: the driver has read the name and has written the handle.
            unsafe { remember(made.read(), (owner, CStr::from_ptr(name).to_string_lossy().into())) };
        }
    })
}

pub unsafe fn alias(made: *const Handle, kernel: Handle) -> impl FnOnce(Status) {
    on_success(move || {
        let origin = LOOKED_UP.lock().get(&kernel).cloned();
        // SAFETY: the driver has written the handle.
        origin.into_iter().for_each(|origin| remember(unsafe { made.read() }, origin));
    })
}

pub fn unload(owner: Handle) -> impl FnOnce(Status) {
    // They go first, since another thread can be given these very handles before the unload has returned to us.
    let owned: Vec<_> = {
        let mut looked_up = LOOKED_UP.lock();
        let handles: Vec<_> =
            looked_up.iter().filter(|(_, origin)| origin.0 == owner).map(|(&handle, _)| handle).collect();
        handles.iter().filter_map(|handle| looked_up.remove_entry(handle)).collect()
    };
    forget();
    move |status| {
        if status != SUCCESS {
            LOOKED_UP.lock().extend(owned);
        }
        forget();
    }
}

/// Handles are addresses, so one multiplication spreads them well enough.
#[derive(Default)]
struct HandleHasher(u64);

impl Hasher for HandleHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(self.0 ^ u64::from(byte)));
    }

    #[inline(always)]
    fn write_u64(&mut self, handle: u64) {
        self.0 = handle.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(26);
    }

    #[inline(always)]
    fn finish(&self) -> u64 {
        self.0
    }
}
