//! Turns each row of the table into functions with the driver's own signature.

use std::ffi::{CStr, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use cudarc::driver::sys::{
    CUDA_ARRAY_DESCRIPTOR, CUDA_ARRAY3D_DESCRIPTOR, CUDA_MEMCPY2D, CUDA_MEMCPY3D, CUDA_MEMCPY3D_BATCH_OP,
    CUDA_MEMCPY3D_PEER, CUDA_MEMSET_NODE_PARAMS, CUgraphNodeParams, CUlaunchConfig, CUmemAllocationProp,
};

use super::call::Row;
use super::copy::Side::{Any, Gpu, Host, Within};
use super::nodes::KernelNode;
use super::*;
use crate::demand::{self, Untraced};
use crate::event::{Call, MemoryKind, NameId};
use crate::recorder::definitions;
use crate::{dispatch, os};

/// A pointer that we only pass on.
type Opaque = *const c_void;
type Text = *const c_char;
type Params = *const *const c_void;
/// Where the driver puts a new handle or address.
type Made = *const u64;

/// One name can lead to several functions: the driver's, and those of other interposers in front of it. Each gets a
/// hook of its own, so that whoever asked reaches exactly the function that they would have reached without us.
const INSTANCES: usize = 4;

/// What is left to do when the driver's call has returned.
pub type Exit = Box<dyn FnOnce(Status)>;

/// One export of the driver.
pub struct Function {
    pub name: &'static CStr,
    /// The CUDA version that brought this signature.
    pub since: u32,
    /// Stream 0 is the calling thread's own.
    pub per_thread: bool,
    /// It is followed even while nobody listens.
    pub always: bool,
    /// Begins the call, given its arguments as the fields of a C struct, which is how CUPTI has them.
    pub enter: unsafe fn(*const c_void) -> Exit,
    hook: fn(usize) -> usize,
    reals: [AtomicUsize; INSTANCES],
    api: AtomicU32,
}

impl Function {
    /// The hook that leads to `real`, unless too many others were asked for.
    pub fn hook_for(&self, real: usize) -> Option<usize> {
        let leads_there =
            |slot: &AtomicUsize| slot.compare_exchange(0, real, Release, Acquire).unwrap_or_else(|taken| taken);
        self.reals.iter().map(leads_there).position(|before| before == 0 || before == real).map(self.hook)
    }

    pub fn is_hook(&self, address: usize) -> bool {
        (0..INSTANCES).any(|instance| (self.hook)(instance) == address)
    }

    pub fn submits_work(&self) -> bool {
        ["cuLaunch", "cuGraphLaunch", "cuMemcpy", "cuMemset"]
            .iter()
            .any(|kind| self.name.to_bytes().starts_with(kind.as_bytes()))
    }

    /// It is CUPTI's, and is intercepted so that we can step aside.
    pub const fn is_cuptis(&self) -> bool {
        self.since == 0
    }

    #[inline(always)]
    pub fn api(&self) -> NameId {
        match self.api.load(Acquire) {
            0 => self.first_call(),
            id => NameId(id),
        }
    }

    #[cold]
    fn first_call(&self) -> NameId {
        api::define_driver();
        let id = definitions::name(&self.name.to_string_lossy());
        self.api.store(id.0, Release);
        id
    }
}

/// Makes the driver's call exactly once, whatever goes wrong around it, and leaves `errno` as the driver left it.
/// A plugin's callbacks are untraced, but a profiler among them needs CUPTI handed over like any other: `even_nested`.
#[inline(always)]
fn around<E: FnOnce(Status)>(even_nested: bool, enter: impl FnOnce() -> E, real: impl FnOnce() -> Status) -> Status {
    let untraced = Untraced::enter();
    if !untraced.is_outermost() && !even_nested {
        return real();
    }
    let exit = os::keeping_errno(|| catch_unwind(AssertUnwindSafe(enter)));
    let status = real();
    if let Ok(exit) = exit {
        let _ = os::keeping_errno(|| catch_unwind(AssertUnwindSafe(|| exit(status))));
    }
    status
}

/// The short form of [`around`], for a call that is only recorded.
#[inline(always)]
fn record_around(call: impl FnOnce() -> Call, real: impl FnOnce() -> Status) -> Status {
    let untraced = Untraced::enter();
    if !untraced.is_outermost() {
        return real();
    }
    let record = os::keeping_errno(
        #[inline(always)]
        || {
            let made = catch_unwind(AssertUnwindSafe(
                #[inline(always)]
                || dispatch::record_of(call()),
            ));
            // A result that may be dropped in place is kept in memory.
            made.map_err(|panic| os::rarely(move || drop(panic)))
        },
    );
    let Ok(record) = record else { return real() };
    dispatch::record_around(record.rebuilt(), real)
}

const fn gives_a_plan<Arguments, R: Row>(_: unsafe fn(Arguments) -> R) -> bool {
    R::IS_A_PLAN
}

macro_rules! one_function {
    ($f:ident $always:literal $since:literal $name:ident ($($argument:ident: $type:ty),*) $enter:expr) => {
        #[allow(non_snake_case, unused_unsafe, unused_variables, clippy::too_many_arguments)]
        mod $name {
            use super::*;

            type Real = unsafe extern "C-unwind" fn($($type),*) -> Status;

            #[repr(C)]
            #[derive(Clone, Copy)]
            struct Arguments { $($argument: $type),* }

            pub static FUNCTION: Function = Function {
                name: os::c_name(concat!(stringify!($name), "\0")),
                since: $since,
                per_thread: is_per_thread(stringify!($name)),
                always: $always,
                // SAFETY: the caller passes the arguments of a call of this function.
                enter: |arguments| unsafe {
                    let unread = size_of::<Arguments>() == 0;
                    Box::new(row(if unread { std::mem::zeroed() } else { arguments.cast::<Arguments>().read() }).enter())
                },
                hook: |instance| [hook::<0> as Real, hook::<1>, hook::<2>, hook::<3>][instance] as usize,
                reals: [const { AtomicUsize::new(0) }; INSTANCES],
                api: AtomicU32::new(0),
            };

            #[inline(always)]
            unsafe fn row(Arguments { $($argument),* }: Arguments) -> impl Row {
                let $f = &FUNCTION;
                // SAFETY: these are the program's arguments for this function.
                unsafe { $enter }
            }

            #[inline(always)]
            fn real(instance: usize) -> Real {
                // SAFETY: a hook is handed out only once its slot holds a function with this signature.
                unsafe { std::mem::transmute::<usize, Real>(FUNCTION.reals[instance].load(Relaxed)) }
            }

            /// With one call at its end it compiles to a jump, and touches no argument.
            unsafe extern "C-unwind" fn hook<const INSTANCE: usize>($($argument: $type),*) -> Status {
                let demand = demand::now();
                let next = if !$always && !demand.any() {
                    real(INSTANCE)
                } else if INSTANCE == 0 && gives_a_plan(row) && call::is_only_recorded(demand) {
                    recorded
                } else {
                    wanted::<INSTANCE>
                };
                // SAFETY: these are the program's arguments for this function.
                unsafe { next($($argument),*) }
            }

            /// The first instance alone has this, which is large. Shared, it would get the arguments through memory,
            /// and read them in other widths than they were written in, which stalls the processor.
            #[inline(never)]
            unsafe extern "C-unwind" fn recorded($($argument: $type),*) -> Status {
                // SAFETY: as above.
                unsafe {
                    record_around(
                        #[inline(always)] || row(Arguments { $($argument),* }).call(),
                        #[inline(always)] || real(0)($($argument),*),
                    )
                }
            }

            #[inline(never)]
            unsafe extern "C-unwind" fn wanted<const INSTANCE: usize>($($argument: $type),*) -> Status {
                // SAFETY: as above.
                unsafe { traced(real(INSTANCE), &Arguments { $($argument),* }) }
            }

            #[inline(never)]
            unsafe fn traced(real: Real, arguments: &Arguments) -> Status {
                // SAFETY: as above.
                unsafe { around($since == 0, || row(*arguments).enter(), || real($(arguments.$argument),*)) }
            }
        }
    };
}

const fn is_per_thread(name: &str) -> bool {
    matches!(name.as_bytes(), [.., b'_', b'p', b't', _, _])
}

macro_rules! all_functions {
    ($f:ident;
     when_wanted { $($since:literal $($name:ident)+ ($($parameters:tt)*) => $enter:expr;)* }
     always { $($since_2:literal $($name_2:ident)+ ($($parameters_2:tt)*) => $enter_2:expr;)* }) => {
        $(all_functions!(@row $f false $since ($($parameters)*) $enter, $($name)+);)*
        $(all_functions!(@row $f true $since_2 ($($parameters_2)*) $enter_2, $($name_2)+);)*
        pub static FUNCTIONS: &[&Function] = &[$($(&$name::FUNCTION,)+)* $($(&$name_2::FUNCTION,)+)*];
    };
    (@row $f:ident $always:literal $since:literal $parameters:tt $enter:expr, $($name:ident)+) => {
        $(one_function!($f $always $since $name $parameters $enter);)+
    };
}

table::driver_functions!(all_functions);
