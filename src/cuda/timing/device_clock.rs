//! Puts times from another clock of nanoseconds, a device's or CUPTI's, on the host's.

use crate::event::Nanos;
use crate::format::calibration::{Calibration, Knot};

/// Two readings closer than this say more about their own noise than about the clocks' rates.
const MIN_SPACING_NS: u64 = 20_000_000;
/// Clocks that disagree by more than one part in this many have not drifted: one was set.
const JUMP: u64 = 4;

pub struct DeviceClock {
    current: Calibration,
    /// The calibration from before the clock was last set, and the readings that it is for.
    before_jump: Option<(Calibration, std::ops::Range<u64>)>,
}

/// A calibration through one reading, with the same rate on both clocks.
fn through(knot: Knot) -> Calibration {
    let back = knot.ticks.min(knot.nanos).clamp(1, MIN_SPACING_NS / 1000);
    Calibration::new(Knot { ticks: knot.ticks.saturating_sub(back), nanos: knot.nanos.saturating_sub(back) }, knot)
}

impl DeviceClock {
    pub fn new(theirs: u64, host: Nanos) -> Self {
        Self { current: through(Knot { ticks: theirs, nanos: host.0 }), before_jump: None }
    }

    /// Adds a moment that is known on both clocks.
    pub fn add(&mut self, theirs: u64, host: Nanos) {
        let ([first, last], knot) = (self.current.ends(), Knot { ticks: theirs, nanos: host.0 });
        let passed = host.since(Nanos(last.nanos));
        if theirs.abs_diff(last.ticks.saturating_add(passed)) > passed.max(MIN_SPACING_NS) / JUMP {
            // What was stamped before a jump forward is nearer to the last reading than to this one.
            let end = if theirs > last.ticks { last.ticks.midpoint(theirs) } else { last.ticks + passed };
            let start = if theirs > last.ticks { 0 } else { first.ticks.max(theirs + passed) };
            self.before_jump = Some((std::mem::replace(&mut self.current, through(knot)), start..end));
        } else if passed >= MIN_SPACING_NS {
            self.current.add(knot);
        }
    }

    /// The begin and end of work. No error in the clocks makes it start before the call that `submitted` it.
    pub fn on_host(&mut self, start: u64, duration_ns: u64, submitted: Option<Nanos>) -> (Nanos, Nanos) {
        let earlier = self.before_jump.as_mut().filter(|(_, readings)| readings.contains(&start));
        let calibration = earlier.map_or(&mut self.current, |(calibration, _)| calibration);
        let (begin, end) = (calibration.nanos(start), calibration.nanos(start.saturating_add(duration_ns)));
        let shift = submitted.map_or(0, |submitted| submitted.since(Nanos(begin)));
        (Nanos(begin + shift), Nanos(end.max(begin).saturating_add(shift)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn an_hour_of_wandering_drift_and_noisy_readings_costs_microseconds() {
        let mut rng = fastrand::Rng::with_seed(1);
        let theirs = |host: u64| 37 * SECOND + host + (host as f64 * 5e-5 + (host as f64 / 6e11).sin() * 2e7) as u64;
        let mut clock = DeviceClock::new(theirs(SECOND), Nanos(SECOND));
        for now in (5..4 * 3600).map(|round| round * SECOND / 4) {
            clock.add(theirs(now), Nanos(now + rng.u64(..3000)));
            let (begin, duration) = (now - rng.u64(10_000_000..SECOND / 4), rng.u64(10_000..10_000_000));
            let (from, to) = clock.on_host(theirs(begin), theirs(begin + duration) - theirs(begin), None);
            assert!(from.0.abs_diff(begin) <= 3100 && to.since(from).abs_diff(duration) < duration / 1000, "at {now}");
        }
    }

    #[test]
    fn setting_the_clock_stretches_nothing_and_moves_nothing() {
        for jump in [3600 * SECOND as i64, -500 * SECOND as i64] {
            let (before, after) =
                (|host| 1000 * SECOND + host, |host| (1000 * SECOND).saturating_add_signed(jump) + host);
            let mut clock = DeviceClock::new(before(SECOND), Nanos(SECOND));
            clock.add(before(2 * SECOND), Nanos(2 * SECOND));
            clock.add(after(3 * SECOND), Nanos(3 * SECOND));
            let (early, late) = (2 * SECOND + 1000, 3 * SECOND - 9000);
            assert_eq!(clock.on_host(before(early), 500, None), (Nanos(early), Nanos(early + 500)));
            assert_eq!(clock.on_host(after(late), 500, None), (Nanos(late), Nanos(late + 500)));
        }
    }

    #[test]
    fn work_never_starts_before_its_call() {
        let mut clock = DeviceClock::new(SECOND, Nanos(SECOND));
        assert_eq!(
            clock.on_host(SECOND + 100, 50, Some(Nanos(SECOND + 130))),
            (Nanos(SECOND + 130), Nanos(SECOND + 180))
        );
    }
}
