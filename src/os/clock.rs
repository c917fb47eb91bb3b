//! The clocks: cheap ticks for the hot path, and the system's nanoseconds for everything else.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use once_cell::race::OnceBool;

use super::arch;
use crate::event::{Nanos, Ticks};

static USE_CYCLES: AtomicBool = AtomicBool::new(false);
static CYCLES_FORBIDDEN: AtomicBool = AtomicBool::new(false);

/// For a user who does not trust the cycle counter. It counts only before [`choose_ticks`].
pub fn forbid_cycles() {
    CYCLES_FORBIDDEN.store(true, Relaxed);
}

/// Settles what a tick is. Ticks read before the first call of this are nanoseconds and must not be mixed with later ones.
pub fn choose_ticks() {
    static CHOICE: OnceBool = OnceBool::new();
    USE_CYCLES.store(CHOICE.get_or_init(cycles_can_be_trusted), Relaxed);
}

fn cycles_can_be_trusted() -> bool {
    const SOURCES: &str = "/sys/devices/system/clocksource/clocksource0/available_clocksource";
    // The kernel withdraws a counter that it has seen differ between processors.
    let offered = super::thread::uncancelled(|| std::fs::read_to_string(SOURCES));
    !CYCLES_FORBIDDEN.load(Relaxed)
        && arch::cycles_are_steady()
        && offered.map_or(true, |sources| sources.split_whitespace().any(|source| source == arch::CLOCK_SOURCE))
}

#[inline(always)]
pub fn ticks() -> Ticks {
    Ticks(if USE_CYCLES.load(Relaxed) { arch::cycles() } else { super::rarely(now).0 })
}

/// The same, if it takes no call.
#[inline(always)]
pub fn quick_ticks() -> Option<Ticks> {
    USE_CYCLES.load(Relaxed).then(|| Ticks(arch::cycles()))
}

pub fn now() -> Nanos {
    Nanos(read(libc::CLOCK_MONOTONIC))
}

/// What to add to a [`Nanos`] to get nanoseconds since 1970.
pub fn wall_offset_ns() -> i64 {
    let (monotonic, wall) = together(|| now().0, || read(libc::CLOCK_REALTIME));
    wall.wrapping_sub(monotonic) as i64
}

/// Two clocks' readings of one moment: the best of a few tries, since a thread can be preempted between them.
pub fn together(outer: impl Fn() -> u64, inner: impl Fn() -> u64) -> (u64, u64) {
    let tries = [(); 4].map(|()| (outer(), inner(), outer()));
    let width = |&(before, _, after): &(u64, u64, u64)| after.wrapping_sub(before);
    let best = tries.into_iter().min_by_key(width).unwrap_or_default();
    (best.0.wrapping_add(width(&best) / 2), best.1)
}

fn read(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable, and both clocks that we ask for always exist.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
