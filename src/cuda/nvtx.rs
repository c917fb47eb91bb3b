//! NVTX: fills the function tables of each library that was built with it, so that its ranges become ours.
//!
//! The handle of a domain or of a registered string is the id of its name, so neither needs a table here.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::offset_of;
use std::panic::{UnwindSafe, catch_unwind};

use crate::demand;
use crate::dispatch;
use crate::event::{Edge, NameId, Range, Stream, Thread};
use crate::format::record::Subject;
use crate::os;
use crate::recorder::definitions;

const CALLBACKS_TABLE: u32 = 1;
const CORE: u32 = 1;
const CUDA: u32 = 2;
const CUDART: u32 = 4;
const CORE2: u32 = 5;

const ASCII: i32 = 1;
const WIDE: i32 = 2;
const REGISTERED: i32 = 3;

const NATIVE_THREAD: i32 = 1 << 16 | 3;
const DRIVER_STREAM: i32 = 4 << 16 | 3;
const RUNTIME_STREAM: i32 = 5 << 16 | 1;

/// What pushes and pops return, as they do with no tool.
const NO_TRACKING: i32 = -2;

/// A domain's or a registered string's handle.
type Handle = usize;

#[repr(C)]
struct Callbacks {
    struct_size: usize,
    function_table: Option<unsafe extern "C" fn(module: u32, table: *mut *const *mut usize, size: *mut u32) -> i32>,
}

#[repr(C)]
struct EventAttributes {
    version: u16,
    size: u16,
    unread: [u32; 7],
    message_type: i32,
    message: usize,
}

#[repr(C)]
struct ResourceAttributes {
    version: u16,
    size: u16,
    identifier_type: i32,
    identifier: u64,
    message_type: i32,
    message: usize,
}

/// A name as NVTX passes one: its type, and a pointer or a handle.
#[derive(Clone, Copy)]
struct Message(i32, usize);

impl Message {
    const NONE: Self = Self(0, 0);

    unsafe fn of(attributes: *const EventAttributes) -> Self {
        // SAFETY: the struct is null, or as long as its `size` says.
        unsafe {
            let whole = !attributes.is_null() && usize::from((*attributes).size) > offset_of!(EventAttributes, message);
            if whole { Self((*attributes).message_type, (*attributes).message) } else { Self::NONE }
        }
    }

    fn id(self) -> NameId {
        NameId(if self.0 == REGISTERED { self.1 as u32 } else { 0 })
    }

    /// Empty for a registered string.
    unsafe fn text<'a>(self) -> Cow<'a, CStr> {
        // SAFETY: the pointer is to text of the stated width that ends with a zero.
        unsafe {
            match self {
                Self(ASCII, text @ 1..) => CStr::from_ptr(text as *const c_char).into(),
                Self(WIDE, text @ 1..) => {
                    let letters = (0..).map(|index| *(text as *const u32).add(index)).take_while(|&letter| letter != 0);
                    let text: String =
                        letters.map(|letter| char::from_u32(letter).unwrap_or(char::REPLACEMENT_CHARACTER)).collect();
                    CString::new(text).unwrap_or_default().into()
                }
                _ => c"".into(),
            }
        }
    }
}

fn guarded<T: Default>(work: impl FnOnce() -> T + UnwindSafe) -> T {
    os::keeping_errno(|| catch_unwind(work)).unwrap_or_default()
}

#[inline(always)]
unsafe fn edge(edge: Edge, domain: Handle, id: u64, message: Message) {
    if demand::now().any() {
        let range = Range { edge, name: message.id(), domain: NameId(domain as u32), id, ..Range::default() };
        // SAFETY: the message is the program's.
        guarded(|| dispatch::range(range, &unsafe { message.text() }));
    }
}

unsafe fn mark(domain: Handle, message: Message) {
    // SAFETY: the message is the program's.
    unsafe { edge(Edge::Mark, domain, 0, message) }
}

unsafe fn push(domain: Handle, message: Message) -> i32 {
    // SAFETY: the message is the program's.
    unsafe { edge(Edge::Push, domain, 0, message) };
    NO_TRACKING
}

unsafe fn start(domain: Handle, message: Message) -> u64 {
    let id = dispatch::new_correlation().0;
    // SAFETY: the message is the program's.
    unsafe { edge(Edge::Start, domain, id, message) };
    id
}

fn close(closing: Edge, domain: Handle, id: u64) -> i32 {
    // SAFETY: there is no message.
    unsafe { edge(closing, domain, id, Message::NONE) };
    NO_TRACKING
}

unsafe fn register(message: Message) -> Handle {
    // SAFETY: the message is the program's.
    guarded(|| definitions::name(&unsafe { message.text() }.to_string_lossy()).0 as Handle)
}

unsafe fn label(subject: Subject, message: Message) {
    guarded(|| match message.id() {
        // SAFETY: the message is the program's.
        NameId::NONE => dispatch::label(subject, unsafe { message.text() }.to_bytes()),
        id => dispatch::label(subject, definitions::text(id).as_bytes()),
    });
}

fn stream(handle: u64) -> Subject {
    Subject::Stream(if handle == super::driver::streams::LEGACY { Stream::DEFAULT } else { Stream(handle) })
}

unsafe fn name_resource(resource: *const ResourceAttributes) -> Handle {
    // SAFETY: the struct is null, or as long as its `size` says.
    unsafe {
        if !resource.is_null() && usize::from((*resource).size) > offset_of!(ResourceAttributes, message) {
            let (identifier, message) =
                ((*resource).identifier, Message((*resource).message_type, (*resource).message));
            match (*resource).identifier_type {
                NATIVE_THREAD => label(Subject::Thread(Thread(identifier as u32)), message),
                DRIVER_STREAM | RUNTIME_STREAM => label(stream(identifier), message),
                _ => {}
            }
        }
    }
    0
}

macro_rules! functions {
    ($($module:ident $id:literal $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? = $body:expr;)*) => {
        [$({
            #[allow(non_snake_case, unused_unsafe)]
            unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
                // SAFETY: these are the program's arguments for this function.
                unsafe { $body }
            }
            ($module, $id, $name as *const () as usize)
        }),*]
    };
}

type Attributes = *const EventAttributes;

/// Each of our functions, with its module and its index there.
#[rustfmt::skip]
fn functions() -> impl IntoIterator<Item = (u32, u32, usize)> {
    functions! {
        CORE 1 MarkEx(event: Attributes) = mark(0, Message::of(event));
        CORE 2 MarkA(text: usize) = mark(0, Message(ASCII, text));
        CORE 3 MarkW(text: usize) = mark(0, Message(WIDE, text));
        CORE 4 RangeStartEx(event: Attributes) -> u64 = start(0, Message::of(event));
        CORE 5 RangeStartA(text: usize) -> u64 = start(0, Message(ASCII, text));
        CORE 6 RangeStartW(text: usize) -> u64 = start(0, Message(WIDE, text));
        CORE 7 RangeEnd(id: u64) = _ = close(Edge::End, 0, id);
        CORE 8 RangePushEx(event: Attributes) -> i32 = push(0, Message::of(event));
        CORE 9 RangePushA(text: usize) -> i32 = push(0, Message(ASCII, text));
        CORE 10 RangePushW(text: usize) -> i32 = push(0, Message(WIDE, text));
        CORE 11 RangePop() -> i32 = close(Edge::Pop, 0, 0);
        CORE 14 NameOsThreadA(thread: u32, text: usize) = label(Subject::Thread(Thread(thread)), Message(ASCII, text));
        CORE 15 NameOsThreadW(thread: u32, text: usize) = label(Subject::Thread(Thread(thread)), Message(WIDE, text));
        CORE2 1 DomainMarkEx(domain: Handle, event: Attributes) = mark(domain, Message::of(event));
        CORE2 2 DomainRangeStartEx(domain: Handle, event: Attributes) -> u64 = start(domain, Message::of(event));
        CORE2 3 DomainRangeEnd(domain: Handle, id: u64) = _ = close(Edge::End, domain, id);
        CORE2 4 DomainRangePushEx(domain: Handle, event: Attributes) -> i32 = push(domain, Message::of(event));
        CORE2 5 DomainRangePop(domain: Handle) -> i32 = close(Edge::Pop, domain, 0);
        CORE2 6 DomainResourceCreate(_domain: Handle, resource: *const ResourceAttributes) -> Handle = name_resource(resource);
        CORE2 10 DomainRegisterStringA(_domain: Handle, text: usize) -> Handle = register(Message(ASCII, text));
        CORE2 11 DomainRegisterStringW(_domain: Handle, text: usize) -> Handle = register(Message(WIDE, text));
        CORE2 12 DomainCreateA(text: usize) -> Handle = register(Message(ASCII, text));
        CORE2 13 DomainCreateW(text: usize) -> Handle = register(Message(WIDE, text));
        CUDA 5 NameCuStreamA(handle: u64, text: usize) = label(stream(handle), Message(ASCII, text));
        CUDA 6 NameCuStreamW(handle: u64, text: usize) = label(stream(handle), Message(WIDE, text));
        CUDART 3 NameCudaStreamA(handle: u64, text: usize) = label(stream(handle), Message(ASCII, text));
        CUDART 4 NameCudaStreamW(handle: u64, text: usize) = label(stream(handle), Message(WIDE, text));
    }
}

/// Installs our functions in one library's tables. NVTX makes those that we leave out do nothing.
///
/// # Safety
/// `export_table` is null or that library's `nvtxGetExportTable`.
pub unsafe fn attach(export_table: *const c_void) -> bool {
    type ExportTable = Option<unsafe extern "C" fn(u32) -> *const Callbacks>;
    // SAFETY: a module's table has `size` entries after the unused first, each null or the address of a function pointer.
    unsafe {
        let callbacks = std::mem::transmute::<*const c_void, ExportTable>(export_table)
            .and_then(|get| get(CALLBACKS_TABLE).as_ref());
        let Some(function_table) = callbacks.and_then(|callbacks| callbacks.function_table) else { return false };
        for (module, id, function) in functions() {
            let (mut table, mut size) = (std::ptr::null(), 0);
            if function_table(module, &mut table, &mut size) != 0
                && id <= size
                && let Some(slot) = (*table.add(id as usize)).as_mut()
            {
                *slot = function;
            }
        }
    }
    true
}
