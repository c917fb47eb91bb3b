//! Which communicator each of the program's handles is, and the next number of its calls. This is followed whether or
//! not anything records, since ranks are compared by those numbers.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::CStr;

use super::{Comm, SUCCESS, Status};
use crate::cuda::driver::contexts;
use crate::cuda::marks;
use crate::event::{Collective, CollectiveKind, Communicator, CommunicatorId, Device};
use crate::format::meta::Defined;
use crate::os::fork::ForkMutex;
use crate::os::{loader, peek};
use crate::recorder::{communicators, definitions};

const SONAME: &CStr = c"libnccl.so.2";
/// A job may make communicators for ever. Past these counts the oldest is given up.
const MOST_AWAITED: usize = 1024;
const MOST_SEEDS: usize = 1024;

/// The collectives share one count. The sends to each peer have their own, and so have the receives from it.
type Count = Option<(CollectiveKind, i32)>;

struct Member {
    communicator: Communicator,
    counts: BTreeMap<Count, u64>,
}

pub struct Members {
    last_id: u32,
    by_id: BTreeMap<CommunicatorId, Member>,
    by_handle: BTreeMap<Comm, CommunicatorId>,
    /// Those whose handle NCCL will write later, from a thread of its own, and where.
    awaited: Vec<(CommunicatorId, usize)>,
    /// How often each seed has come up for each rank, the latest last. `NCCL_COMM_ID` makes every unique id the same.
    seeds: VecDeque<((u64, u32), u32)>,
}

impl Members {
    const fn after(last_id: u32) -> Self {
        Self {
            last_id,
            by_id: BTreeMap::new(),
            by_handle: BTreeMap::new(),
            awaited: Vec::new(),
            seeds: VecDeque::new(),
        }
    }

    fn count_use(&mut self, seed: (u64, u32)) -> u32 {
        let index = self.seeds.iter().rposition(|(known, _)| *known == seed);
        let uses = index.and_then(|index| self.seeds.remove(index)).map_or(1, |(_, uses)| uses + 1);
        self.seeds.push_back((seed, uses));
        self.seeds.drain(..self.seeds.len().saturating_sub(MOST_SEEDS));
        uses
    }

    /// Returns the one that has made room.
    fn add_awaited(&mut self, id: CommunicatorId, address: usize) -> Option<CommunicatorId> {
        self.awaited.push((id, address));
        (self.awaited.len() > MOST_AWAITED).then(|| self.awaited.remove(0).0)
    }
}

/// No other lock is taken while it is held.
pub static MEMBERS: ForkMutex<Members> = ForkMutex::new(Members::after(0));

/// FNV-1a. Every rank has to get the same key, whichever gputap it runs, so this never changes.
pub fn mix(seed: u64, bytes: &[u8]) -> u64 {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    seed.to_le_bytes().iter().chain(bytes).fold(0xcbf2_9ce4_8422_2325, step).max(1)
}

/// The key of the next communicator that is made from this seed.
pub fn key(seed: u64, rank: u32) -> u64 {
    mix(seed, &MEMBERS.lock().count_use((seed, rank)).to_le_bytes())
}

/// The same for a seed that cannot come up again, as a split's has its number in the parent's sequence.
pub fn only_key(seed: u64) -> u64 {
    mix(seed, &1u32.to_le_bytes())
}

pub fn add(communicator: Communicator) -> CommunicatorId {
    let mut members = MEMBERS.lock();
    members.last_id += 1;
    let communicator = Communicator { id: members.last_id, ..communicator };
    let id = CommunicatorId(communicator.id);
    members.by_id.insert(id, Member { communicator: communicator.clone(), counts: BTreeMap::new() });
    drop(members);
    communicators::define(communicator);
    id
}

pub fn get(id: CommunicatorId) -> Communicator {
    MEMBERS.lock().by_id.get(&id).map(|member| member.communicator.clone()).unwrap_or_default()
}

pub fn bind(id: CommunicatorId, handle: Comm) {
    let mut members = MEMBERS.lock();
    members.awaited.retain(|(awaited, _)| *awaited != id);
    members.by_handle.insert(handle, id);
}

pub fn await_handle(id: CommunicatorId, address: usize) {
    let oldest = MEMBERS.lock().add_awaited(id, address);
    oldest.into_iter().for_each(remove);
}

/// Asks NCCL nothing, so the communicator may have failed.
pub fn identify(handle: Comm) -> Option<CommunicatorId> {
    known(handle).or_else(|| among_awaited(handle))
}

fn known(handle: Comm) -> Option<CommunicatorId> {
    MEMBERS.lock().by_handle.get(&handle).copied()
}

pub fn remove(id: CommunicatorId) {
    let mut members = MEMBERS.lock();
    members.by_id.remove(&id);
    members.awaited.retain(|(awaited, _)| *awaited != id);
    members.by_handle.retain(|_, bound| *bound != id);
    drop(members);
    marks::communicator_ended(id);
    communicators::end(id);
}

/// A copy of NCCL, known by the address of one of its functions.
#[derive(Clone, Copy)]
pub struct Library(pub usize);

impl Library {
    /// # Safety
    /// The communicator is one that the program may use now.
    unsafe fn ask(self, name: &CStr, handle: Comm) -> Option<u32> {
        let own = loader::at(self.0, |object| object.function(name)).flatten();
        let (function, mut answer) = (own.or_else(|| loader::function_in(SONAME, name))?, 0);
        // SAFETY: each function that we ask has this signature.
        let status = unsafe {
            std::mem::transmute::<usize, extern "C" fn(Comm, &mut i32) -> Status>(function)(handle, &mut answer)
        };
        u32::try_from(answer).ok().filter(|_| status == SUCCESS)
    }

    /// The rank, the size and the device. It is as unsafe as [`Self::ask`].
    unsafe fn describe(self, handle: Comm) -> Option<[u32; 3]> {
        // SAFETY: the caller's promise.
        let ask = |name| unsafe { self.ask(name, handle) };
        Some([ask(c"ncclCommUserRank")?, ask(c"ncclCommCount")?, ask(c"ncclCommCuDevice")?])
    }

    /// Takes NCCL's word for what the arguments did not tell. It is as unsafe as [`Self::ask`].
    pub unsafe fn complete(self, id: CommunicatorId, handle: Comm) {
        // SAFETY: the caller's promise.
        let Some([rank, size, device]) = (unsafe { self.describe(handle) }) else { return };
        contexts::device(device as i32);
        let communicator = MEMBERS.lock().by_id.get_mut(&id).map(|Member { communicator, .. }| {
            (communicator.rank, communicator.size, communicator.device) = (rank, size, Some(device));
            communicator.clone()
        });
        communicator.into_iter().for_each(communicators::define);
    }

    /// The communicator that the program is passing to NCCL, and its device. It is as unsafe as [`Self::ask`].
    pub unsafe fn find(self, handle: Comm) -> (CommunicatorId, Option<Device>) {
        // SAFETY: the caller's promise.
        let id = known(handle).or_else(|| unsafe { self.adopt(handle) }).unwrap_or_default();
        let told = |Member { communicator, .. }: &Member| communicator.device.filter(|_| communicator.size != 0);
        let device = || MEMBERS.lock().by_id.get(&id).map(told);
        let device = device().and_then(|known| {
            known.or_else(|| {
                // SAFETY: as above.
                unsafe { self.complete(id, handle) };
                device()?
            })
        });
        (id, device.and_then(|device| Device::from_ordinal(device as i32)))
    }

    #[cold]
    unsafe fn adopt(self, handle: Comm) -> Option<CommunicatorId> {
        // SAFETY: the caller's promise.
        (handle != 0).then(|| unsafe { self.describe(handle) })??;
        let id = among_awaited(handle).unwrap_or_else(|| {
            if !MEMBERS.lock().awaited.is_empty() {
                let note = "a communicator's handle was not found where NCCL had put it, so it has no key";
                definitions::define(Defined::Note(note.into()));
            }
            add(Communicator::default())
        });
        bind(id, handle);
        // SAFETY: as above.
        unsafe { self.complete(id, handle) };
        Some(id)
    }
}

/// The places may have been freed since, so they are read in a way that cannot fault.
fn among_awaited(handle: Comm) -> Option<CommunicatorId> {
    let awaited = MEMBERS.lock().awaited.clone();
    match awaited[..] {
        // NCCL lets the program end a null handle, which is also what a place holds until it is written.
        _ if handle == 0 => None,
        [(only, _)] => Some(only),
        _ => awaited.iter().rfind(|(_, address)| peek::word(*address) == Some(handle)).map(|(id, _)| *id),
    }
}

fn with_count(collective: &Collective, change: impl FnOnce(&mut u64)) -> Option<u64> {
    let which = collective.kind.is_point_to_point().then_some((collective.kind, collective.peer));
    let mut members = MEMBERS.lock();
    let count = members.by_id.get_mut(&collective.communicator)?.counts.entry(which).or_default();
    change(count);
    Some(*count)
}

pub fn number(collective: Collective) -> Collective {
    Collective { sequence: with_count(&collective, |count| *count += 1).unwrap_or(0), ..collective }
}

/// Takes back the number of a call that NCCL refused.
pub fn unnumber(collective: &Collective) {
    with_count(collective, |count| *count -= u64::from(*count == collective.sequence && *count != 0));
}

/// A child is no member of its parent's communicators.
pub fn in_forked_child() {
    let mut members = MEMBERS.lock();
    *members = Members::after(members.last_id);
    drop(members);
    communicators::forget();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seeds_are_bounded_and_one_that_recurs_keeps_its_count() {
        let mut members = Members::after(0);
        for round in 1..=3 * MOST_SEEDS as u32 {
            assert_eq!((members.count_use((0, 0)), members.count_use((round.into(), 0))), (round, 1));
        }
        assert_eq!(members.seeds.len(), MOST_SEEDS);
    }

    #[test]
    fn the_oldest_awaited_communicator_makes_room() {
        let mut members = Members::after(0);
        let given_up = (1..=MOST_AWAITED as u32 + 2).filter_map(|id| members.add_awaited(CommunicatorId(id), 8));
        assert!(given_up.eq([1, 2].map(CommunicatorId)));
    }
}
