//! The ring's producers against its writer, and against a reader of the open calls.

use loom::thread::{self, JoinHandle};

use crate::product::calibration::{Calibration, Knot};
use crate::product::record::{self, Record};
use crate::product::ring::{Cursor, Ring, Slot};
use crate::sync::AtomicU64;
use crate::sync::Ordering::Relaxed;

/// A ring with two chunks for each lane.
fn ring(lanes: usize) -> Ring<'static> {
    static WORDS: [AtomicU64; 172] = [const { AtomicU64::new(0) }; _];
    let words = &WORDS[..[128, 172][lanes - 1]];
    words.iter().for_each(AtomicU64::reset);
    let ring = Ring::create(words, 7).unwrap();
    assert_eq!((ring.lane_count(), ring.free_chunks()), (lanes, [2 * lanes; 2]));
    ring.forbid_races_in_chunks();
    ring
}

/// Pushes records whose values count up from `first`.
fn push(ring: &Ring<'static>, cursor: &mut Cursor<'static>, first: u64, lengths: &[usize]) {
    (first..).zip(lengths).for_each(|(value, &length)| cursor.push(ring, &Record { length, value }));
}

fn produce(ring: Ring<'static>, mut cursor: Cursor<'static>, first: u64, lengths: &'static [usize]) -> JoinHandle<()> {
    thread::spawn(move || push(&ring, &mut cursor, first, lengths))
}

/// One round of the writer's. It adds each record's value to those of its lane.
fn drain(ring: &Ring, file: &mut [Vec<u64>]) {
    for stretch in ring.pending(|_| 0) {
        let mut words = stretch.words;
        while let Some(length @ 1..) = words.first().map(|head| record::length(head.load(Relaxed))) {
            let record = words.split_off(..length).expect("a record is whole");
            let values: Vec<_> = record[1..].iter().map(|word| word.load(Relaxed)).collect();
            assert!(values.iter().all(|&value| value == values[0] && value != 0), "torn: {values:?}");
            file[stretch.lane].push(values[0]);
        }
        ring.release(&stretch);
    }
}

/// Once all is quiet: each record is in the file once and in order or is counted as dropped, and no chunk is lost.
fn check(ring: &Ring, file: &mut [Vec<u64>], pushed: usize) {
    drain(ring, file);
    assert!(file.iter().all(|lane| lane.is_sorted_by(|one, next| one < next)), "{file:?}");
    assert_eq!(file.concat().len() + ring.dropped() as usize, pushed, "{file:?}");
    let [unowned, counted] = ring.free_chunks();
    assert!(unowned == counted && unowned >= file.len(), "{unowned} chunks are free, and the count says {counted}");
}

/// The chunks end early, end exactly, run out and are used again.
pub fn one_producer_and_the_writer() {
    let (ring, mut file) = (ring(1), [Vec::new()]);
    let producer = produce(ring, ring.cursor(0), 1, &[3, 2, 2, 2, 3]);
    drain(&ring, &mut file);
    drain(&ring, &mut file);
    producer.join().unwrap();
    check(&ring, &mut file, 5);
    assert_eq!(file[0][..3], [1, 2, 3]);
}

/// One chunk is free at first, and both want one while the writer frees the others.
pub fn two_producers_claim_what_the_writer_frees() {
    let (ring, mut file) = (ring(2), [Vec::new(), Vec::new()]);
    let [mut first, mut second] = [0, 1].map(|lane| ring.cursor(lane));
    push(&ring, &mut first, 1, &[4, 3]);
    push(&ring, &mut second, 11, &[3]);
    let producers = [produce(ring, first, 3, &[2]), produce(ring, second, 12, &[2])];
    drain(&ring, &mut file);
    producers.into_iter().for_each(|producer| producer.join().unwrap());
    check(&ring, &mut file, 5);
    assert!(ring.dropped() <= 1 && file[0].iter().all(|&value| value < 10) && file[1].iter().all(|&value| value > 10));
}

pub fn an_open_call_is_seen_whole_or_not_at_all() {
    let ring = ring(1);
    let cursor = ring.cursor(0);
    let caller = thread::spawn(move || {
        cursor.open_call(Slot::Call, 1, &Record { length: 4, value: 1 });
        cursor.close_call(Slot::Call);
        cursor.open_call(Slot::Call, 2, &Record { length: 4, value: 2 });
    });
    let open_calls = || {
        let mut same = Calibration::new(Knot::default(), Knot { ticks: 1024, nanos: 1024 });
        let calls = ring.status(0, 0, &mut same).open_calls.into_iter();
        calls.map(|call| (call.words[1], call.words.get(3).copied())).collect::<Vec<_>>()
    };
    let seen = open_calls();
    assert!(matches!(seen[..], [] | [(1, Some(1))] | [(2, Some(2))]), "{seen:?}");
    caller.join().unwrap();
    assert_eq!(open_calls(), [(2, Some(2))]);
}

/// The log wraps around, and its pieces share a word.
pub fn definitions_are_read_as_they_were_mirrored() {
    let (ring, log) = (ring(1), Vec::from_iter(1..=66));
    ring.release_definitions(62);
    ring.mirror_definitions(&log[..62], 0);
    // With the roles the other way round, loom takes the producer's own load for the last access, and tries one order.
    let reader = thread::spawn(move || ring.pending_definitions(0));
    assert!([63, 66].iter().all(|&end| ring.mirror_definitions(&log[..end], 0)));
    let (bytes, end) = reader.join().unwrap();
    assert_eq!(bytes, log[62..end as usize]);
    assert_eq!(ring.pending_definitions(0), (log[62..].to_vec(), 66));
}
