//! Turns ticks into nanoseconds, by straight lines between moments at which both clocks were read.

/// One moment on both clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Knot {
    pub ticks: u64,
    pub nanos: u64,
}

/// Past this, the older half is thinned. Only the begin of a very long call falls there.
const MAX_KNOTS: usize = 1024;
/// A slope is in fixed point, which is quicker to apply than a float. This many bits are right to 4 ns over four days.
const FRACTION_BITS: u32 = 48;

#[derive(Clone, Debug)]
pub struct Calibration {
    /// At least two, rising in ticks.
    knots: Vec<Knot>,
    /// The line that was used last: its start, its length in ticks and its slope.
    line: (Knot, u64, i64),
}

impl Calibration {
    pub fn new(first: Knot, second: Knot) -> Self {
        Self { knots: vec![first, second], line: (first, 0, 0) }
    }

    pub fn add(&mut self, knot: Knot) {
        if knot.ticks <= self.ends()[1].ticks {
            return;
        }
        if self.knots.len() == MAX_KNOTS {
            let mut index = 0..;
            self.knots.retain(|_| index.next().is_some_and(|index| index % 2 == 0 || index >= MAX_KNOTS / 2));
        }
        self.knots.push(knot);
    }

    /// The first knot and the latest.
    pub fn ends(&self) -> [Knot; 2] {
        [self.knots[0], self.knots[self.knots.len() - 1]]
    }

    #[inline]
    pub fn nanos(&mut self, ticks: u64) -> u64 {
        if ticks.wrapping_sub(self.line.0.ticks) >= self.line.1 {
            self.choose_line(ticks);
        }
        let (start, _, slope) = self.line;
        let since = i128::from(ticks.wrapping_sub(start.ticks) as i64);
        start.nanos.saturating_add_signed(((since * i128::from(slope)) >> FRACTION_BITS) as i64)
    }

    fn choose_line(&mut self, ticks: u64) {
        let after = self.knots.partition_point(|knot| knot.ticks <= ticks);
        let inside = 0 < after && after < self.knots.len();
        // Outside the knots, the longest line has the truest slope.
        let [from, to] = if inside { [self.knots[after - 1], self.knots[after]] } else { self.ends() };
        let length = to.ticks.saturating_sub(from.ticks);
        let slope = to.nanos.saturating_sub(from.nanos) as f64 / length.max(1) as f64;
        let slope = (slope * (1u64 << FRACTION_BITS) as f64) as i64;
        self.line = if inside { (from, length, slope) } else { (if after == 0 { from } else { to }, 0, slope) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_follow_a_clock_that_changes_its_rate() {
        let knot = |ticks, nanos| Knot { ticks, nanos };
        let mut calibration = Calibration::new(knot(1000, 5000), knot(3000, 6000));
        calibration.add(knot(5000, 9000));
        let converted = [0, 1000, 2000, 3000, 4000, 2000, 5000, 6000].map(|ticks| calibration.nanos(ticks));
        assert_eq!(converted, [4000, 5000, 5500, 6000, 7500, 5500, 9000, 10000]);
    }

    #[test]
    fn a_line_of_days_is_right_to_nanoseconds_for_slow_and_fast_counters() {
        const DAY_NS: u64 = 86_400_000_000_000;
        for megahertz in [1, 24, 1000, 2999] {
            let knot = |nanos: u64| Knot { ticks: nanos / 1000 * megahertz, nanos };
            let mut calibration = Calibration::new(knot(DAY_NS), knot(5 * DAY_NS));
            for nanos in (1..=10).map(|halves| halves * DAY_NS / 2) {
                assert!(calibration.nanos(knot(nanos).ticks).abs_diff(nanos) <= 4, "{megahertz} MHz, at {nanos}");
            }
        }
    }

    #[test]
    fn weeks_of_knots_take_bounded_room_and_keep_old_times_right() {
        let knot = |step: u64| Knot { ticks: step * 600_000_000, nanos: step * 200_000_000 };
        let mut calibration = Calibration::new(knot(0), knot(1));
        (2..100_000).for_each(|step| calibration.add(knot(step)));
        assert!(calibration.knots.len() <= MAX_KNOTS);
        assert!(calibration.nanos(knot(777).ticks).abs_diff(knot(777).nanos) <= 1);
    }
}
