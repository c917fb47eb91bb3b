//! Gives the median and the 99th percentile of any number of durations, in bounded memory.

use hdrhistogram::Histogram;

use super::Spread;

/// Up to this many are kept as they are. Beyond that, a percentile is right to 1%.
const MAX_EXACT: usize = 2048;

#[derive(Default)]
pub struct Durations {
    exact: Vec<u64>,
    binned: Option<Box<Histogram<u64>>>,
}

impl Durations {
    #[inline]
    pub fn add(&mut self, ns: u64) {
        self.add_many(ns, 1);
    }

    #[inline]
    fn add_many(&mut self, ns: u64, times: u64) {
        if self.binned.is_none() && times > (MAX_EXACT - self.exact.len()) as u64 {
            self.binned = Histogram::new(2).ok().map(Box::new);
            std::mem::take(&mut self.exact).into_iter().for_each(|ns| self.add(ns));
        }
        match &mut self.binned {
            // It grows to take any value.
            Some(binned) => drop(binned.record_n(ns.min(u64::MAX >> 2), times)),
            None => self.exact.extend((0..times).map(|_| ns)),
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.exact.into_iter().for_each(|ns| self.add(ns));
        let Some(binned) = other.binned else { return };
        binned.iter_recorded().for_each(|bin| self.add_many(bin.value_iterated_to(), bin.count_at_value()));
    }

    pub fn spread(mut self) -> Spread {
        self.exact.sort_unstable();
        let percentile = |percent: usize| match &self.binned {
            Some(binned) => Some(binned.median_equivalent(binned.value_at_percentile(percent as f64))),
            None => self.exact.get((self.exact.len() * percent).div_ceil(100).checked_sub(1)?).copied(),
        };
        Spread { median_ns: percentile(50), p99_ns: percentile(99) }
    }
}

pub fn median(values: impl IntoIterator<Item = u64>) -> Option<u64> {
    let mut values: Vec<_> = values.into_iter().collect();
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable(middle).1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_exact_for_few_and_within_a_hundredth_for_many() {
        assert_eq!(Durations::default().spread(), Spread::default());
        for (seed, length) in [1, 2, 100, 2048, 2049, 30_000].into_iter().enumerate() {
            let mut random = fastrand::Rng::with_seed(seed as u64);
            let mut all: Vec<u64> = (0..length).map(|_| random.u64(..1000) << random.u8(..30)).collect();
            let mut halves = [Durations::default(), Durations::default()];
            all.iter().for_each(|&ns| halves[random.usize(..2)].add(ns));
            let [mut merged, other] = halves;
            merged.merge(other);
            let spread = merged.spread();
            all.sort_unstable();
            for (got, percent) in [(spread.median_ns, 50), (spread.p99_ns, 99)] {
                let expected = all[(0..length).find(|index| (index + 1) * 100 >= length * percent).unwrap()];
                let allowed = if length <= MAX_EXACT { 0 } else { expected / 100 };
                assert!(got.unwrap().abs_diff(expected) <= allowed, "{got:?} for {expected}, of {length}");
            }
        }
    }
}
