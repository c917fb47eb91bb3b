//! Follows the records on their way to the file, to know what a trimmed file has to be told of those before it.

mod held;

use std::collections::BTreeMap;
use std::rc::Rc;

use self::held::Holdings;
pub use self::held::{Census, Live};
use crate::event::*;
use crate::format::carry::{Carry, Kernels};
use crate::format::record::{Decoded, Record, Subject};
use crate::format::ring::Stretch;
use crate::format::status::{Totals, Words};
use crate::os::clock;

/// How many labels, and how many open ranges, are remembered. Threads come and go, and a closing edge can be dropped.
const MAX_REMEMBERED: usize = 4096;

/// A record's words, without a time or a thread, so that equal ranges are equal.
type Owner = Rc<[u64]>;

#[derive(Default)]
pub struct Past {
    kernels: Kernels,
    positions: BTreeMap<u64, u64>,
    /// The end of the latest event.
    latest: Nanos,
    /// When the previous round looked at the ring, and when this one did.
    rounds: [Nanos; 2],
    /// How many records had been dropped at those two moments.
    dropped: [u64; 2],
    /// When records were last found to have been dropped, and how many had been by then.
    gap: (Nanos, u64),
    /// By the subject's kind and number.
    labels: BTreeMap<(u64, u64), Vec<u64>>,
    /// How many events the sources lost, for each reason.
    lost: BTreeMap<String, u64>,
    pushed: BTreeMap<Thread, Pushed>,
    pushed_count: usize,
    /// A `Start` that waits for its `End`, or the reverse.
    unpaired: BTreeMap<u64, (Edge, Vec<u64>)>,
    holdings: Holdings,
}

/// One thread's open ranges, outermost first.
#[derive(Default)]
struct Pushed {
    /// Each with its record's length.
    ranges: Vec<(Range, usize)>,
    /// Their records, one after the other.
    words: Vec<u64>,
}

impl Pushed {
    fn records(&self) -> impl Iterator<Item = (&Range, &[u64])> {
        let mut rest = &self.words[..];
        self.ranges.iter().map_while(move |(range, length)| Some((range, rest.split_off(..*length)?)))
    }

    fn remove(&mut self, index: usize) {
        let from = self.words.len() - self.ranges[index..].iter().map(|(_, length)| length).sum::<usize>();
        self.words.drain(from..from + self.ranges.remove(index).1);
    }
}

impl Past {
    /// Call it before a round looks at the ring.
    pub fn begin_round(&mut self, now: Nanos, census: Option<Census>, dropped: u64) {
        (self.rounds, self.dropped) = ([self.rounds[1], now], [self.dropped[1], dropped]);
        if dropped != self.gap.1 {
            self.gap = (now, dropped);
        }
        self.holdings.begin_round(self.rounds[0], census, dropped);
    }

    /// A pause ends the open ranges, whose closing edges may go unseen.
    pub fn pause(&mut self) {
        self.gap.0 = self.rounds[1];
        self.thin_out_pushed(self.gap.0);
    }

    /// The ranges that are open in a pause may close unseen.
    pub fn end_round(&mut self, is_paused: bool) {
        if is_paused {
            (self.pushed, self.pushed_count, self.unpaired) = Default::default();
        }
        self.holdings.end_round();
    }

    pub fn pass(&mut self, stretch: &Stretch) {
        self.positions.insert(stretch.lane as u64, stretch.end);
    }

    #[inline]
    pub fn add(&mut self, decoded: &Decoded, words: &[u64]) {
        match decoded {
            Decoded::Event(event) => {
                self.latest = self.latest.max(event.end);
                match &event.what {
                    What::Call(_) | What::Device(_) => self.kernels.add(event),
                    What::Range(range) => self.add_edge(event.thread, range, words),
                    What::Memory(change) => self.add_change(event, change),
                }
            }
            Decoded::Label(Subject::Lost(count), why) => {
                if self.lost.len() < MAX_REMEMBERED || self.lost.contains_key(why) {
                    *self.lost.entry(why.clone()).or_default() += count;
                }
            }
            Decoded::Label(..) => {
                self.labels.insert((words[3] & 0xff, words[4]), words.into());
                thin_out(&mut self.labels, |words| words[1]);
            }
            Decoded::Unknown => {}
        }
    }

    fn add_edge(&mut self, thread: Thread, range: &Range, words: &[u64]) {
        match range.edge {
            Edge::Push => {
                let pushed = self.pushed.entry(thread).or_default();
                pushed.ranges.push((*range, words.len()));
                pushed.words.extend(words);
                self.pushed_count += 1;
                if self.pushed_count > MAX_REMEMBERED || self.pushed.len() > 2 * MAX_REMEMBERED {
                    self.thin_out_pushed(Nanos(0));
                }
            }
            Edge::Pop => {
                if let Some(pushed) = self.pushed.get_mut(&thread)
                    && let Some(index) = pushed.ranges.iter().rposition(|(open, _)| open.domain == range.domain)
                {
                    pushed.remove(index);
                    self.pushed_count -= 1;
                }
            }
            Edge::Start | Edge::End => {
                if self.unpaired.remove(&range.id).is_none_or(|(edge, _)| edge == range.edge) {
                    self.unpaired.insert(range.id, (range.edge, words.into()));
                    thin_out(&mut self.unpaired, |(_, words)| words[1]);
                }
            }
            Edge::Whole | Edge::Mark => {}
        }
    }

    /// It also forgets those that began before `since`.
    #[cold]
    fn thin_out_pushed(&mut self, since: Nanos) {
        let mut all = BTreeMap::new();
        for (thread, pushed) in std::mem::take(&mut self.pushed) {
            all.extend(
                pushed.records().enumerate().map(|(depth, (range, words))| ((thread, depth), (*range, words.to_vec()))),
            );
        }
        all.retain(|_, (_, words)| words[1] >= since.0);
        thin_out(&mut all, |(_, words)| words[1]);
        self.pushed_count = 0;
        all.into_iter().for_each(|((thread, _), (range, words))| self.add_edge(thread, &range, &words));
    }

    fn add_change(&mut self, event: &Event, change: &MemoryChange) {
        let (mut range, mut operator) = (None, None);
        for (open, words) in
            self.pushed.get(&event.thread).filter(|_| change.bytes > 0).iter().flat_map(|it| it.records())
        {
            match open.kind {
                RangeKind::User | RangeKind::Step => range = Some(words),
                RangeKind::Operator => operator = operator.or(Some(words)),
                RangeKind::Function => {}
            }
        }
        self.holdings.add(event, change, [range, operator]);
    }

    /// `unwritten` counts what the file could not take.
    pub fn carry(&mut self, totals: &Totals, unwritten: u64) -> Carry {
        // What is still to be written came after the previous round, or within a moment of it.
        let floor = self.rounds[0];
        // A range that was open when records were dropped may have closed unseen, and must not stay for good.
        self.thin_out_pushed(self.gap.0);
        self.unpaired.retain(|_, (edge, words)| words[1] >= if *edge == Edge::Start { self.gap.0 } else { floor }.0);
        let pushed = self.pushed.values().flat_map(|pushed| pushed.records().map(|(_, words)| words));
        let edges = pushed.chain(self.unpaired.values().map(|(_, words)| &words[..])).map(|words| {
            let mut words = words.to_vec();
            (words[1], words[2]) = (words[1].max(floor.0), words[2].max(floor.0));
            words
        });
        let lost = self
            .lost
            .iter()
            .map(|(why, &count)| Record::label(Subject::Lost(count), Ticks(0), why.as_bytes()).to_words());
        let records = self.labels.values().cloned().chain(lost).chain(edges).map(|words| Words { words }).collect();
        let (held, owners) = self.holdings.carry(floor);
        Carry {
            since: self.latest.min(clock::now()).max(floor).0,
            totals: totals.clone(),
            kernels: self.kernels.sums().collect(),
            graphs: self.kernels.graphs.clone(),
            positions: self.positions.clone(),
            dropped: self.lost.values().fold(self.dropped[0] + unwritten, |sum, &lost| sum.saturating_add(lost)),
            records,
            held,
            owners,
        }
    }
}

/// Halves a table that is over the limit. The oldest stay, which are the program's frame, and so do the newest.
fn thin_out<K: Ord + Copy, V>(table: &mut BTreeMap<K, V>, time: impl Fn(&V) -> u64) {
    if table.len() > MAX_REMEMBERED {
        let mut by_age: Vec<_> = table.iter().map(|(&key, value)| (time(value), key)).collect();
        by_age.sort_unstable();
        by_age[MAX_REMEMBERED / 4..MAX_REMEMBERED * 3 / 4].iter().for_each(|(_, key)| drop(table.remove(key)));
    }
}
