//! A communicator's shared memory: a mapped file of seats. A seat says which meeting its owner has come to, when, and
//! with what. Nobody gets two meetings ahead of another, so a seat keeps only the last two.

use std::ffi::c_int;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::{Result, SYSTEM_ERROR, os};

unsafe extern "C" {
    fn mmap(at: usize, bytes: usize, protection: c_int, flags: c_int, file: c_int, offset: i64) -> isize;
}

pub const MOST_RANKS: usize = 1024;

/// What a rank brings to a meeting.
pub type Offer = [u64; 2];

#[repr(C)]
pub struct Seat {
    meetings: AtomicU64,
    last: [[AtomicU64; 3]; 2],
}

impl Seat {
    /// Gives the meeting's number.
    pub fn arrive(&self, time: u64, [first, second]: Offer) -> u64 {
        let meeting = self.meetings.load(Relaxed) + 1;
        self.last[meeting as usize % 2]
            .iter()
            .zip([time, first, second])
            .for_each(|(to, word)| to.store(word, Relaxed));
        self.meetings.store(meeting, Release);
        meeting
    }

    pub fn arrival(&self, meeting: u64) -> Option<(u64, Offer)> {
        (self.meetings.load(Acquire) >= meeting).then(|| {
            let [time, offer @ ..] = self.last[meeting as usize % 2].each_ref().map(|word| word.load(Relaxed));
            (time, offer)
        })
    }
}

pub struct Board {
    path: PathBuf,
    size: usize,
    seats: &'static [Seat],
}

impl Board {
    /// Ranks that disagree on the size get different boards, and wait for ever.
    pub fn open(token: u64, size: usize) -> Result<Self> {
        const READ_WRITE: c_int = 3;
        const SHARED: c_int = 1;
        let path = std::env::temp_dir().join(format!("gputap-sim-nccl-{token:016x}-{size}"));
        let count = 2 * size * (size + 1);
        let mut options = std::fs::File::options();
        let file = options
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .custom_flags(os::O_NOFOLLOW)
            .open(&path);
        let file = file.and_then(|file| file.set_len((count * size_of::<Seat>()) as u64).map(|()| file));
        let file = file.map_err(|_| SYSTEM_ERROR)?;
        // SAFETY: the mapping is new, as long as the file, and never unmapped. Any bytes are valid seats.
        unsafe {
            match mmap(0, count * size_of::<Seat>(), READ_WRITE, SHARED, file.as_raw_fd(), 0) {
                -1 => Err(SYSTEM_ERROR),
                address => Ok(Self { path, size, seats: std::slice::from_raw_parts(address as *const Seat, count) }),
            }
        }
    }

    /// For when every rank has mapped it.
    pub fn unlink(&self) {
        let _ = std::fs::remove_file(&self.path);
    }

    /// Each rank's seat for creating and splitting.
    pub fn hosts(&self) -> &'static [Seat] {
        &self.seats[..self.size]
    }

    /// Each rank's seat for collectives.
    pub fn devices(&self) -> &'static [Seat] {
        &self.seats[self.size..][..self.size]
    }

    /// The sender's seat and the receiver's.
    pub fn pair(&self, from: usize, to: usize) -> &'static [Seat] {
        &self.seats[2 * (self.size + from * self.size + to)..][..2]
    }
}
