//! The writer thread: moves records from the ring to the file. It never calls CUDA, which blocks during a hang.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use prost::Message;

use super::output::{DEFINITION_BYTES_PER_BLOCK, Output};
use super::past::Past;
use super::recording::{LOST, RUNNING, Recording, STOPPING, WRITTEN};
use super::shared_memory::knot;
use super::{control, definitions, heartbeat};
use crate::event::{Identity, Nanos};
use crate::format::batch::Batch;
use crate::format::block;
use crate::format::calibration::Calibration;
use crate::format::meta::{Definitions, Start};
use crate::format::record::{self, Decoded, OwnIds};
use crate::format::ring::Stretch;
use crate::format::status::{FINISHED, RUNNING as STILL_RUNNING};
use crate::format::totals::Counter;
use crate::os;

/// The file is at most this far behind, plus the time that a round takes.
pub const ROUND: Duration = Duration::from_millis(200);
const HEARTBEAT: Duration = Duration::from_millis(750);
/// 256 KiB of records: enough to compress well, and little to lose to damage.
const STRETCHES_PER_BLOCK: usize = 32;
/// Added to the last request when the writer ends, so that no flush waits for it in vain.
const ALL_LATER_REQUESTS: u32 = 1 << 30;

struct Writer {
    recording: &'static Recording,
    output: Output,
    calibration: Calibration,
    counter: Counter,
    /// None without `--keep`.
    past: Option<Past>,
    definitions_written: usize,
    /// The records in the file, and the ring's drops that its latest status block tells of.
    written: u64,
    drops_told: u64,
    last_heartbeat: Option<Instant>,
}

pub fn run(recording: &'static Recording) {
    os::file::use_private_descriptors();
    match create_output(recording) {
        Ok(output) => {
            recording.memory.name_trace(output.path());
            recording.has_file.store(true, Release);
            let calibration = recording.ring().calibration();
            let counter = Counter::new(Nanos(calibration.ends()[0].nanos));
            let past = recording.settings.keep.map(|_| Past::default());
            Writer {
                recording,
                output,
                calibration,
                counter,
                past,
                definitions_written: 0,
                written: 0,
                drops_told: 0,
                last_heartbeat: None,
            }
            .serve();
        }
        Err(error) => {
            recording.note_trouble(format!("cannot write a trace in {}: {error}", recording.settings.folder.display()));
            recording.phase.store(STOPPING, Release);
        }
    }
    LOST.fetch_add(recording.ring().dropped(), Relaxed);
    recording.memory.discard();
    recording.answered.set(recording.asked.get().wrapping_add(ALL_LATER_REQUESTS));
}

fn create_output(Recording { settings, memory, .. }: &Recording) -> io::Result<Output> {
    let recording_since = memory.ring.calibration().ends()[0].nanos;
    let identity = Identity { recording_since, ..os::process::identity(&settings.job) };
    let ring_path = memory.path.as_ref().map_or(Vec::new(), |path| path.as_os_str().as_bytes().into());
    let start = Start { identity, ring_path, ring_token: memory.token };
    Output::create(&settings.folder, &start, memory.why_private.as_ref().map(io::Error::to_string), settings.keep)
}

impl Writer {
    fn serve(mut self) {
        let recording = self.recording;
        loop {
            let (request, phase) = (recording.asked.get(), recording.phase.load(Acquire));
            if phase == RUNNING && control::obey(recording) {
                self.last_heartbeat = None;
            }
            self.round(phase != RUNNING);
            if phase == STOPPING {
                return self.output.close();
            }
            if phase != RUNNING {
                recording.memory.unlink();
            }
            recording.answered.set(request);
            recording.writer_sleeps.store(true, Relaxed);
            recording.asked.wait(ROUND, |asked| asked != request);
            recording.writer_sleeps.store(false, Relaxed);
        }
    }

    fn round(&mut self, finishing: bool) {
        let ring = self.recording.ring();
        if finishing {
            self.past = None;
            self.output.stop_trimming();
        }
        if let Some(past) = &mut self.past {
            past.begin_round(os::clock::now(), self.recording.settings.census, ring.dropped());
            control::paused_since().inspect(|_| past.pause());
        }
        let pending = ring.pending(|_| 0);
        // Both come after the look at the ring, so that they cover every record in it.
        let now = knot();
        let defined = self.write_definitions();
        self.calibration.add(now);
        ring.set_calibration(&self.calibration);

        pending.chunks(STRETCHES_PER_BLOCK).for_each(|stretches| self.write_events(stretches, defined));
        self.past.iter_mut().for_each(|past| past.end_round(super::control::paused_since().is_some()));
        if finishing || self.last_heartbeat.is_none_or(|last| last.elapsed() >= HEARTBEAT) {
            let state = if finishing { FINISHED } else { STILL_RUNNING };
            let status =
                heartbeat::complete(ring.status(now.nanos, state, &mut self.calibration), self.counter.totals());
            if self.append(block::STATUS, 0, &status.encode_to_vec()) {
                self.drops_told = status.dropped;
            }
            self.output.count_untold(status.dropped.saturating_sub(self.drops_told));
            self.last_heartbeat = Some(Instant::now());
        }
    }

    fn write_definitions(&mut self) -> bool {
        loop {
            let stretch = definitions::log_from(self.definitions_written, DEFINITION_BYTES_PER_BLOCK);
            if stretch.is_empty() {
                return true;
            }
            let end = self.definitions_written + stretch.len();
            if !self.append(block::DEFINITIONS, 0, &Definitions::payload(&stretch, end as u64)) {
                return false;
            }
            self.definitions_written = end;
            self.recording.ring().release_definitions(end as u64);
            definitions::mirror();
            if stretch.len() < DEFINITION_BYTES_PER_BLOCK {
                return true;
            }
        }
    }

    fn write_events(&mut self, stretches: &[Stretch], defined: bool) {
        if let Some(past) = self.past.as_mut().filter(|_| self.output.holds_a_window()) {
            let carry = past.carry(self.counter.totals(), self.output.unwritten);
            self.output.trim(self.definitions_written, &carry);
        }
        let mut batch = Batch::default();
        for stretch in stretches {
            self.past.iter_mut().for_each(|past| past.pass(stretch));
            batch.add(stretch, &mut self.calibration, |words| {
                let decoded = record::decode(words, &mut OwnIds);
                if let Decoded::Event(event) = &decoded {
                    self.counter.add(event);
                }
                if let Some(past) = &mut self.past {
                    past.add(&decoded, words);
                }
            });
        }
        let records = batch.records();
        if records == 0 || defined && self.append(block::EVENTS, records, &batch.finish()) {
            WRITTEN.fetch_add(records, Relaxed);
            self.written += records;
        } else {
            LOST.fetch_add(records, Relaxed);
            self.output.count_unwritten(records);
        }
        stretches.iter().for_each(|stretch| self.recording.ring().release(stretch));
    }

    fn append(&mut self, kind: u32, events: u64, payload: &[u8]) -> bool {
        let Err(mut error) = self.output.append(kind, events, payload) else { return true };
        if let Some(past) = self.past.as_mut().filter(|_| self.output.can_restart(&error)) {
            let carry = past.carry(self.counter.totals(), self.output.unwritten);
            if self.output.restart(self.definitions_written, &carry) {
                // The carry has counted these events, so they are trimmed with the rest.
                if kind == block::EVENTS {
                    return true;
                }
                let Err(again) = self.output.append(kind, events, payload) else { return true };
                error = again;
            }
        }
        if error.kind() == io::ErrorKind::NotFound {
            let gone = std::mem::take(&mut self.written);
            WRITTEN.fetch_sub(gone, Relaxed);
            LOST.fetch_add(gone, Relaxed);
        }
        self.recording.note_trouble(format!("cannot write {}: {error}", self.output.path().display()));
        false
    }
}
