//! What happens when the library is loaded, and when its process forks or exits.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering};
use std::time::Duration;

use super::{SHIM_SONAME, SONAME, plugins, variables};
use crate::cuda::{self, Attachment};
use crate::dispatch::ledger;
use crate::os::fork::{self, ForkMutex, HeldAcrossFork};
use crate::os::{self, loader};
use crate::{listener, recorder};

const UNSTARTED: u8 = 0;
const FIRST_COPY: u8 = 1;
const LATER_COPY: u8 = 2;

/// A constructor that makes a traced call loses this much time, once.
const PIN_PATIENCE: Duration = Duration::from_millis(50);

static ROLE: AtomicU8 = AtomicU8::new(UNSTARTED);
static OBJECTS_AT_START: AtomicUsize = AtomicUsize::new(0);
/// That of the recording which the environment asked for.
static OWN_ATTACHMENT: ForkMutex<Option<Attachment>> = ForkMutex::new(None);

/// The CLI holds this code too, and must not take its own environment for an order to trace.
#[cfg(not(feature = "cli"))]
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn construct() {
        is_first_copy();
    }
    construct
};

/// This runs after every `atexit` handler, which is where programs free their memory.
#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = {
    extern "C" fn destruct() {
        if ROLE.load(Ordering::Acquire) == FIRST_COPY && fork::is_our_process() {
            let _ = std::panic::catch_unwind(recorder::before_exit);
        }
    }
    destruct
};

/// Whether this copy of the library holds the process's state. It starts the library up if another library's
/// constructor has called us before ours has run.
#[inline(always)]
pub fn is_first_copy() -> bool {
    ROLE.load(Ordering::Acquire) == FIRST_COPY || start_once()
}

#[cold]
fn start_once() -> bool {
    static START: Once = Once::new();
    START.call_once(|| {
        let role = os::keeping_errno(|| std::panic::catch_unwind(start));
        ROLE.store(role.unwrap_or(FIRST_COPY), Ordering::Release);
    });
    ROLE.load(Ordering::Acquire) == FIRST_COPY
}

fn start() -> u8 {
    let here = &raw const ROLE as usize;
    if loader::find(|object| (object.soname() == Some(SONAME)).then(|| object.contains(here))) == Some(false) {
        return LATER_COPY;
    }
    fork::on_fork(fork::Handlers { before: before_fork, in_parent: after_fork, in_child: in_forked_child });
    os::stderr::remember();
    os::file::read_mode();
    os::process::end_with_the_hosts_threads();
    let variables = variables::get();
    if variables.distrusts_cycles {
        os::clock::forbid_cycles();
    }
    variables.stack_depth.into_iter().for_each(recorder::stacks::set_depth);
    cuda::configure(variables.cuda.clone());
    if loader::find(|object| (object.soname() == Some(SHIM_SONAME)).then_some(())).is_some() {
        OBJECTS_AT_START.store(loader::count(), Ordering::Relaxed);
        cuda::note_hooks();
        cuda::marks::place(variables.marks);
        record_as_asked();
    } else if let Some(ours) =
        variables.preload.split([' ', ':']).find(|path| path.rsplit('/').next() == Some("libgputap.so"))
    {
        let shim = ours.replace("libgputap.so", "libgputap_preload.so");
        os::say(format_args!("preloading {ours} traces nothing: preload {shim} instead"));
    }
    FIRST_COPY
}

/// Arms the recording and the plugins that the environment names.
pub fn record_as_asked() {
    static DONE: AtomicBool = AtomicBool::new(false);
    if DONE.swap(true, Ordering::AcqRel) {
        return;
    }
    let variables = variables::get();
    plugins::want(!variables.plugins.is_empty());
    match variables.output.as_deref().map(|folder| variables::settings(folder, None)) {
        None => {}
        Some(Err(why)) => os::say(format_args!("{why}; the program runs on untraced")),
        Some(Ok(settings)) => match cuda::attach_recording(cuda::Sources::Cuda) {
            Err(why) => os::say(format_args!("{why}; the program runs on untraced")),
            Ok(attachment) => {
                recorder::arm(settings);
                *OWN_ATTACHMENT.lock() = Some(attachment);
            }
        },
    }
}

/// Whether the object with this place in the order of loading, counted from 1, was there from the start.
pub fn came_with_program(place: usize) -> bool {
    place <= OBJECTS_AT_START.load(Ordering::Relaxed)
}

/// Keeps the library that holds `address` loaded. That takes a thread, so it is not done twice for one library, nor
/// for one that came with the program and can never be unloaded.
pub fn keep_loaded(address: usize) {
    static KEPT: AtomicUsize = AtomicUsize::new(0);
    let mut position = 0;
    let holder = loader::find(|object| {
        position += 1;
        object.contains(address).then(|| object.base())
    });
    if let Some(base) = holder
        && !came_with_program(position)
        && KEPT.swap(base, Ordering::Relaxed) != base
    {
        let _ = loader::aside(PIN_PATIENCE, move || loader::pin(address));
    }
}

pub fn stop_own_attachment() {
    let attachment = OWN_ATTACHMENT.lock().take();
    drop(attachment);
}

/// Every lock that a traced call can take, in the order in which they nest.
fn locks() -> impl Iterator<Item = &'static dyn HeldAcrossFork> {
    let ours: [&dyn HeldAcrossFork; 1] = [&OWN_ATTACHMENT];
    ours.into_iter()
        .chain(cuda::locks())
        .chain([&ledger::LEDGER as &dyn HeldAcrossFork])
        .chain(recorder::LOCKS)
        .chain([&loader::WALKS as &dyn HeldAcrossFork])
}

fn before_fork() {
    recorder::around_fork();
    locks().for_each(HeldAcrossFork::hold);
}

fn after_fork() {
    locks().for_each(HeldAcrossFork::release);
    recorder::around_fork();
}

fn in_forked_child() {
    // SAFETY: this is the child's only thread, and our code neither forks nor calls the host's under a lock.
    if locks().filter(|lock| !unsafe { lock.inherit() }).count() > 0 {
        recorder::give_up();
        listener::in_forked_child();
        return os::say("a slow fork met a traced call on another thread, so the child runs untraced");
    }
    os::thread::refresh_id();
    os::thread::OURS.store(0, Ordering::Release);
    os::process::end_with_the_hosts_threads();
    recorder::in_forked_child();
    ledger::in_forked_child();
    listener::in_forked_child();
    cuda::in_forked_child();
    cuda::marks::in_forked_child();
    cuda::nccl::in_forked_child();
}
