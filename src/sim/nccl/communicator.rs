//! Communicators, and the meetings on the host that create and split them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use crate::board::{Board, MOST_RANKS, Offer};
use crate::{INVALID_ARGUMENT, INVALID_USAGE, Result, lock, valid};

pub const NO_COLOR: i32 = -1;

/// It is never freed, and its address is the program's handle.
pub struct Communicator {
    pub token: u64,
    pub rank: usize,
    pub size: usize,
    pub device: i32,
    pub blocking: bool,
    pub board: Board,
    /// It has been joined, and no thread is launching for it.
    pub ready: AtomicBool,
    /// What such a thread has failed with.
    pub error: AtomicU32,
    pub aborted: AtomicBool,
    /// The kernels that were launched outside a capture, and those of them that have ended. They run in that order.
    pub launched: AtomicU64,
    pub ended: AtomicU64,
    /// One of its kernels is running.
    pub busy: AtomicBool,
}

static LIVE: Mutex<Vec<&'static Communicator>> = Mutex::new(Vec::new());

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

pub fn find(handle: usize) -> Result<&'static Communicator> {
    lock(&LIVE).iter().copied().find(|live| live.handle() == handle).ok_or(INVALID_ARGUMENT)
}

pub fn find_ready(handle: usize) -> Result<&'static Communicator> {
    find(handle).and_then(|found| valid(found.ready.load(Acquire)).map(|()| found))
}

impl Communicator {
    /// Takes its seat for the first meeting, which [`Self::join`] waits for.
    pub fn new(token: u64, rank: i32, size: i32, device: i32, blocking: bool) -> Result<&'static Self> {
        valid((0..size).contains(&rank) && size as usize <= MOST_RANKS)?;
        let (rank, size, board) = (rank as usize, size as usize, Board::open(token, size as usize)?);
        board.hosts()[rank].arrive(0, [0; 2]);
        let (ready, error, aborted, launched, ended, busy) = Default::default();
        let made = Self { token, rank, size, device, blocking, board, ready, error, aborted, launched, ended, busy };
        let made = &*Box::leak(Box::new(made));
        lock(&LIVE).push(made);
        Ok(made)
    }

    pub fn handle(&self) -> usize {
        std::ptr::from_ref(self) as usize
    }

    pub fn join(&self) -> Result {
        self.meet(1)?;
        self.board.unlink();
        self.ready.store(true, Release);
        Ok(())
    }

    fn meet(&self, meeting: u64) -> Result<Vec<Offer>> {
        self.wait(|| self.board.hosts().iter().map(|seat| Some(seat.arrival(meeting)?.1)).collect())
    }

    fn wait<T>(&self, look: impl Fn() -> Option<T>) -> Result<T> {
        let mut pause = Duration::from_micros(100);
        while !self.aborted.load(Acquire) {
            if let Some(found) = look() {
                return Ok(found);
            }
            std::thread::sleep(pause);
            pause = (pause * 5 / 4).min(Duration::from_millis(10));
        }
        Err(INVALID_USAGE)
    }

    /// Gives the number of the meeting that [`Self::split`] waits for.
    pub fn ask_to_split(&self, color: i32, key: i32) -> u64 {
        self.board.hosts()[self.rank].arrive(0, [color as u64, key as u64])
    }

    /// The new communicator, which has yet to be joined.
    pub fn split(&self, meeting: u64, blocking: bool) -> Result<Option<&'static Self>> {
        let offers = self.meet(meeting)?;
        let color = offers[self.rank][0];
        if color as i32 == NO_COLOR {
            return Ok(None);
        }
        let mut members: Vec<_> = (0..self.size).filter(|&rank| offers[rank][0] == color).collect();
        members.sort_by_key(|&rank| offers[rank][1] as i32);
        let rank = members.iter().position(|&rank| rank == self.rank).expect("it has its own color");
        Self::new(hash((self.token, meeting, color)), rank as i32, members.len() as i32, self.device, blocking)
            .map(Some)
    }

    pub fn drain(&self) {
        let _ = self.wait(|| (self.ended.load(Acquire) == self.launched.load(Acquire)).then_some(()));
    }

    /// Ends its kernels. The other ranks are not told.
    pub fn end(&self) {
        self.aborted.store(true, Release);
        self.board.unlink();
        lock(&LIVE).retain(|live| !std::ptr::eq(*live, self));
    }
}
