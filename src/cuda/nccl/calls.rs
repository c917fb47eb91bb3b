//! What a call of NCCL's means. The CUDA calls that NCCL makes inside it are traced as any others are.

use std::cell::Cell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::hooks::Function;
use super::members::{self, Library};
use super::{Comm, IN_PROGRESS, INVALID_ARGUMENT, INVALID_USAGE, NO_COLOR, SUCCESS, Status};
use crate::cuda::driver::{Handle, contexts, streams};
use crate::cuda::marks;
use crate::demand::{self, Sink, Untraced};
use crate::dispatch;
use crate::event::*;
use crate::format::ring::Slot;
use crate::os::thread::per_thread;
use crate::os::{self, clock};
use crate::recorder::{self, communicators};

/// Where NCCL puts a new handle.
pub type Made = *const Comm;

pub enum Request {
    Work {
        collective: Collective,
        comm: Comm,
        stream: Handle,
    },
    /// A handle for each of `ranks`.
    Create {
        seed: u64,
        size: u32,
        ranks: Range<u32>,
        made: Made,
        name: String,
    },
    Split {
        parent: Comm,
        color: i32,
        made: Made,
        name: String,
    },
    Shrink {
        parent: Comm,
        excluded: Vec<i32>,
        made: Made,
        name: String,
    },
    Grow {
        size: i32,
        rank: i32,
        made: Made,
        name: String,
    },
    End(Comm),
    GroupStart,
    GroupEnd {
        runs: bool,
    },
    Other,
}

/// A communicator whose handle has yet to be read.
struct Birth {
    id: CommunicatorId,
    made: Made,
    /// NCCL writes the handle when the work is done, and not when it is asked for.
    late: bool,
}

/// What has been asked for and not yet submitted.
#[derive(Default)]
struct Work {
    calls: Vec<Call>,
    births: Vec<Birth>,
}

#[derive(Default)]
struct Group {
    depth: u32,
    work: Work,
}

per_thread!(fn with_group(Group));

/// NCCL may call its own exports, and another interposer may stand between two of our hooks.
struct Inside;

thread_local!(static INSIDE: Cell<bool> = const { Cell::new(false) });

impl Drop for Inside {
    fn drop(&mut self) {
        INSIDE.set(false);
    }
}

struct Entered {
    library: Library,
    /// What the trace gets for this call.
    call: Call,
    work: Work,
    /// The work is submitted now. Otherwise it waits for the group's end.
    submits: bool,
    discards: bool,
    ends: Option<CommunicatorId>,
    /// None if nothing records it.
    begin: Option<Ticks>,
}

/// Makes NCCL's call exactly once, whatever goes wrong around it, and leaves `errno` as NCCL left it.
///
/// # Safety
/// The request's handles and pointers are those of the call that `real` makes, at `address`.
pub unsafe fn around(
    function: &Function,
    address: usize,
    request: &dyn Fn() -> Request,
    real: &dyn Fn() -> Status,
) -> Status {
    fn guarded<T>(work: impl FnOnce(bool) -> T) -> Option<T> {
        let untraced = Untraced::enter();
        os::keeping_errno(|| catch_unwind(AssertUnwindSafe(|| work(untraced.is_outermost())))).ok()
    }
    if INSIDE.replace(true) {
        return real();
    }
    let _inside = Inside;
    // SAFETY: the caller's promise.
    let entered = guarded(|traced| unsafe { enter(function, Library(address), request(), traced) });
    let Some(entered) = entered.flatten() else { return real() };
    let submitted: &[Call] = if entered.submits { &entered.work.calls } else { &[] };
    let status = marks::issuing(submitted, real, |&status| status == IN_PROGRESS);
    // SAFETY: as above.
    guarded(|_| unsafe { entered.exit(status) });
    status
}

unsafe fn enter(function: &Function, library: Library, request: Request, traced: bool) -> Option<Entered> {
    let grouped = with_group(|group| group.depth != 0);
    let (api, correlation, stream) = (function.api(), dispatch::new_correlation(), Stream::DEFAULT);
    let call =
        Call { api, device: None, stream, correlation, status: 0, captured: false, continues: false, op: Op::Other };
    let mut entered =
        Entered { library, call, work: Work::default(), submits: !grouped, discards: false, ends: None, begin: None };
    match request {
        Request::GroupStart => {
            with_group(|group| group.depth += 1);
            return None;
        }
        Request::GroupEnd { runs } => {
            entered.work = with_group(|group| {
                group.depth = group.depth.checked_sub(1)?;
                (group.depth == 0).then(|| std::mem::take(&mut group.work))
            })?;
            // PyTorch makes many empty groups.
            entered.call.device = entered.work.calls.first()?.device;
            (entered.submits, entered.discards) = (runs, !runs);
        }
        Request::End(handle) => entered.ends = members::identify(handle),
        // SAFETY: the handles are those that the program is passing to NCCL.
        request => unsafe { entered.describe(request) },
    }
    if entered.submits {
        communicators::enter(&entered.work.calls);
    }
    if traced && demand::now().of(Sink::Recorder) {
        // A group's end blocks for the sake of what is in the group.
        let shown = entered.work.calls.first().map_or(entered.call, |first| Call { api, ..*first });
        entered.begin = Some(recorder::open_call(Slot::Enclosing, &dispatch::record_of(shown)));
    }
    Some(entered)
}

impl Entered {
    unsafe fn describe(&mut self, request: Request) {
        let library = self.library;
        // SAFETY: the caller's promise.
        let find = |handle| unsafe { library.find(handle) };
        let child = |parent: &Communicator, name, how: &[u8], key: &dyn Fn(u64) -> u64| Communicator {
            key: if parent.key == 0 { 0 } else { key(members::mix(parent.key, how)) },
            parent: parent.id,
            device: parent.device,
            name,
            ..Communicator::default()
        };
        match request {
            Request::Work { collective, comm, stream } => {
                let (communicator, device) = find(comm);
                let stream = if stream == streams::LEGACY { Stream::DEFAULT } else { Stream(stream) };
                // NCCL refuses a call with no communicator before it looks at the stream.
                let captured = device.is_some() && streams::is_capturing(stream);
                self.call = Call { device, stream, captured, ..self.call };
                self.add(members::number(Collective { communicator, ..collective }));
            }
            Request::Create { seed, size, ranks, made, name } => {
                self.call.device = contexts::current_device();
                for (index, rank) in ranks.enumerate() {
                    let (key, name) = (members::key(seed, rank), name.clone());
                    self.create(
                        Communicator { key, rank, size, name, ..Communicator::default() },
                        made.wrapping_add(index),
                        false,
                    );
                }
            }
            Request::Split { parent, color, made, name } => {
                let communicator;
                (communicator, self.call.device) = find(parent);
                let split = members::number(Collective {
                    communicator,
                    kind: CollectiveKind::Split,
                    peer: -1,
                    ..Collective::default()
                });
                self.add(split);
                if color != NO_COLOR && !made.is_null() {
                    let how = [split.sequence.to_le_bytes(), i64::from(color).to_le_bytes()];
                    let id =
                        members::add(child(&members::get(communicator), name, how.as_flattened(), &members::only_key));
                    self.work.births.push(Birth { id, made, late: true });
                }
            }
            Request::Shrink { parent, excluded, made, name } if !made.is_null() => {
                // The parent may have failed, so NCCL is not asked about it.
                let parent = members::get(members::identify(parent).unwrap_or_default());
                let how: Vec<u8> = excluded.iter().flat_map(|rank| rank.to_le_bytes()).collect();
                let below =
                    |limit: u32| limit.saturating_sub(excluded.partition_point(|&rank| rank < limit as i32) as u32);
                let (rank, size) = (below(parent.rank), below(parent.size));
                let child = child(&parent, name, &how, &|seed| members::key(seed, parent.rank));
                self.create(Communicator { rank, size, ..child }, made, true);
            }
            // The old members are given no id, and the new ones no parent, so no key can be agreed on.
            Request::Grow { size, rank, made, name } if !made.is_null() => {
                let (rank, size) = if rank < 0 { (0, 0) } else { (rank as u32, size as u32) };
                self.create(Communicator { rank, size, name, ..Communicator::default() }, made, true);
            }
            _ => {}
        }
    }

    fn create(&mut self, communicator: Communicator, made: Made, late: bool) {
        let id = members::add(communicator);
        self.add(Collective { communicator: id, kind: CollectiveKind::Create, peer: -1, ..Collective::default() });
        self.work.births.push(Birth { id, made, late });
    }

    fn add(&mut self, collective: Collective) {
        let call = Call { op: Op::Collective(Collective { grouped: !self.submits, ..collective }), ..self.call };
        self.work.calls.push(call);
        self.call = self.work.calls[0];
    }

    unsafe fn exit(mut self, result: Status) {
        let status = if result == IN_PROGRESS { SUCCESS } else { result };
        if let Some(begin) = self.begin {
            let end = clock::ticks();
            recorder::close_call(Slot::Enclosing);
            recorder::record(dispatch::record_of(self.call).returned(begin, end, status));
        }
        self.ends.filter(|_| status == SUCCESS).into_iter().for_each(members::remove);
        // Any other error may have come after the other ranks had seen the call.
        if self.discards || matches!(status, INVALID_ARGUMENT | INVALID_USAGE) {
            for call in self.work.calls.iter().rev() {
                let Op::Collective(collective) = &call.op else { continue };
                members::unnumber(collective);
                communicators::retract(call);
            }
        }
        if self.discards || status != SUCCESS {
            return self.work.births.iter().for_each(|birth| members::remove(birth.id));
        }
        for Birth { id, made, late } in self.work.births.extract_if(.., |birth| self.submits || !birth.late) {
            // SAFETY: NCCL has just written the place, or is still to. A call that did not return early has made the
            // communicator ready.
            match unsafe { made.read_volatile() } {
                0 => members::await_handle(id, made as usize),
                handle => {
                    members::bind(id, handle);
                    // Only a split is known to clear the place first, so that what is there is a handle.
                    if late
                        && result == SUCCESS
                        && matches!(members::get(id), Communicator { size: 0, parent: 1.., .. })
                    {
                        // SAFETY: as above.
                        unsafe { self.library.complete(id, handle) };
                    }
                }
            }
        }
        if !self.submits {
            with_group(|group| {
                group.work.calls.append(&mut self.work.calls);
                group.work.births.append(&mut self.work.births);
            });
        }
    }
}
