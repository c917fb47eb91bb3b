//! Builds a process and its events out of blocks.

use std::collections::BTreeMap;

use prost::Message;

use super::pauses::Cuts;
use super::window::Carried;
use crate::event::*;
use crate::format::batch::Packed;
use crate::format::block::{self, Block};
use crate::format::carry::Carry;
use crate::format::meta::{self, Defined};
use crate::format::record::{self, Decoded, Naming, Subject};
use crate::format::recover::Progress;
use crate::format::snapshot::Snapshot;
use crate::format::status::{self, Status, Words};

/// Names are numbered in order, so an id far beyond the known ones is damage, and must not size a table.
const MAX_NAME_GAP: usize = 1 << 20;
const MAX_NAME_IDS: usize = 1 << 26;

#[derive(Default)]
pub struct Assembler {
    pub process: Process,
    pub progress: Progress,
    /// For each name id of the file, its id in `process.names`.
    ids: Vec<NameId>,
    started: bool,
    cuts: Cuts,
    /// When the previous block was written, if it was a heartbeat.
    last_beat: Option<u64>,
    lacks_names: bool,
    /// No launcher told the rank, so it is a communicator's.
    rank_is_inferred: bool,
    carried: Option<Carried>,
    damage: Damage,
    unknown_events: u64,
    /// How many events the sources lost, for each reason.
    lost: BTreeMap<String, u64>,
}

#[derive(Default)]
struct Damage {
    blocks: u64,
    bytes: u64,
    events: u64,
}

impl Naming for Assembler {
    #[inline]
    fn of_id(&mut self, id: u32) -> NameId {
        match self.ids.get(id as usize) {
            Some(&name) if name != NameId::NONE => name,
            _ if id == 0 => NameId::NONE,
            _ => {
                self.lacks_names = true;
                self.process.names.intern("(name lost)")
            }
        }
    }

    fn of_text(&mut self, text: &str) -> NameId {
        self.process.names.intern(text)
    }
}

impl Assembler {
    fn add_communicator(&mut self, one: Communicator) {
        let Process { identity, communicators, .. } = &mut self.process;
        let may_tell = one.parent == 0 && (!self.rank_is_inferred || identity.world_size <= Some(one.size));
        communicators.insert(CommunicatorId(one.id), one);
        self.rank_is_inferred |= identity.rank.is_none();
        if self.rank_is_inferred && may_tell {
            (identity.rank, identity.world_size) = place_in_job(communicators.values()).unzip();
        }
    }

    pub fn add(&mut self, block: &Block, visit: &mut impl FnMut(&Event, &Process)) {
        let expected = self.progress.next;
        if self.progress.has_passed(block) {
            self.damage.bytes += block.skipped + block.payload.len() as u64;
            return;
        }
        if self.is_leftover(block) {
            return self.progress.advance(block);
        }
        let damage = &mut self.damage;
        damage.bytes += block.skipped;
        damage.blocks = damage.blocks.saturating_add(block.place.sequence - expected.sequence);
        damage.events = damage.events.saturating_add(block.place.events_before.saturating_sub(expected.events_before));
        self.progress.advance(block);
        if self.read(block, visit).is_none() {
            self.damage.blocks = self.damage.blocks.saturating_add(1);
            self.damage.bytes += block.payload.len() as u64;
        }
    }

    /// Whether it is an older heartbeat that the writer was about to cut off, having written the newest before it.
    fn is_leftover(&mut self, block: &Block) -> bool {
        let status = (block.kind == block::STATUS).then(|| Status::decode(block.payload).ok()).flatten();
        let beat = status.filter(|status| status.totals.is_some()).map(|status| status.at);
        let leftover = beat.is_some() && beat < self.last_beat;
        if !leftover {
            self.last_beat = beat;
        }
        leftover && block.place.events_before == self.progress.next.events_before
    }

    fn read(&mut self, block: &Block, visit: &mut impl FnMut(&Event, &Process)) -> Option<()> {
        match block.kind {
            block::START => {
                self.process.identity = meta::Start::decode(block.payload).ok()?.identity;
                self.started = true;
            }
            block::DEFINITIONS => {
                let list = meta::Definitions::decode(block.payload).ok()?.list;
                list.into_iter().filter_map(|definition| definition.defined).for_each(|defined| self.define(defined));
            }
            block::EVENTS => {
                // What follows a finished status came during the exit, which may stop the writer before the next.
                if self.process.ending != Ending::Finished {
                    self.process.ending = Ending::CutOff;
                }
                Packed::open(block.payload)?.for_each(|words| self.take_record(words, visit))?;
            }
            block::CARRY => {
                let carry = Carry::decode(block.payload).ok()?;
                self.carried = Some(Carried::new(&carry, self));
                carry.records.iter().for_each(|record| self.take_record(&record.words, visit));
            }
            block::STATUS => self.take_status(Status::decode(block.payload).ok()?),
            block::SNAPSHOT if Snapshot::decode(block.payload).ok()?.running => self.process.ending = Ending::Snapshot,
            _ => {}
        }
        Some(())
    }

    #[inline]
    fn take_record(&mut self, words: &[u64], visit: &mut impl FnMut(&Event, &Process)) {
        match record::decode(words, self) {
            Decoded::Event(ref event) => {
                self.process.last_seen = self.process.last_seen.max(event.end);
                // The file may stop short of the next status, which would say that the call has returned.
                if let (What::Call(call), [_, ..]) = (&event.what, &self.process.open_calls[..]) {
                    self.close(event.thread, call);
                }
                let Self { cuts, carried, process, .. } = self;
                cuts.pass(event, &process.pauses, |event| deliver(carried, event, process, visit));
            }
            Decoded::Label(Subject::Thread(thread), name) => drop(self.process.thread_names.insert(thread, name)),
            Decoded::Label(Subject::Stream(stream), name) => drop(self.process.stream_names.insert(stream, name)),
            Decoded::Label(Subject::SystemThread(thread), name) => {
                self.process.thread_names.entry(thread).or_insert(name);
            }
            Decoded::Label(Subject::Lost(count), why) => {
                let lost = self.lost.entry(why).or_default();
                *lost = lost.saturating_add(count);
            }
            Decoded::Unknown => self.unknown_events += 1,
        }
    }

    fn close(&mut self, thread: Thread, call: &Call) {
        let open = &mut self.process.open_calls;
        let first = open.partition_point(|open| open.thread < thread);
        let mut own = open[first..].iter().take_while(|open| open.thread == thread);
        if let Some(index) = own.position(|open| open.call.correlation == call.correlation) {
            open.remove(first + index);
        }
    }

    fn define(&mut self, defined: Defined) {
        match defined {
            Defined::Name(meta::Name { id, text }) => {
                let id = id as usize;
                if id < (self.ids.len() + MAX_NAME_GAP).min(MAX_NAME_IDS) {
                    self.ids.resize(self.ids.len().max(id + 1), NameId::NONE);
                    self.ids[id] = self.process.names.intern(&text);
                }
            }
            Defined::Graph(graph) => {
                let kernels = graph.kernels.iter().map(|&id| self.of_id(id)).collect();
                let copies = graph.copies.as_chunks().0.iter().copied().map(record::transfer_from).collect();
                self.process.graphs.insert(GraphId(graph.id), Graph { kernels, copies, fills: graph.fills });
            }
            Defined::Device(meta::Device { ordinal, name, uuid, memory_bytes }) => {
                self.process.devices.insert(Device(ordinal as u16), DeviceInfo { name, uuid, memory_bytes });
            }
            Defined::Driver(driver) => {
                self.process.driver_version = driver.version;
                self.process.simulated |= driver.simulated;
            }
            Defined::Stack(stack) => {
                let frames = stack
                    .frames
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&[binary, address]| Frame { binary: binary as u32, address });
                self.process.stacks.insert(StackId(stack.id), frames.collect());
            }
            Defined::Binary(numbered) => drop(self.process.binaries.insert(numbered.id, numbered.binary)),
            // A forked child's definitions begin with its parent's.
            Defined::Pause(meta::Pause { since, .. }) if since < self.process.identity.recording_since => {}
            Defined::Pause(meta::Pause { since, until }) => {
                let (since, pauses) = (Nanos(since), &mut self.process.pauses);
                pauses.pop_if(|last| last.since == since);
                if pauses.last().is_none_or(|last| last.until.is_some_and(|until| until <= since)) {
                    pauses.push(Pause { since, until: (until != 0).then_some(Nanos(until).max(since)) });
                }
            }
            Defined::Communicator(one) => self.add_communicator(one),
            Defined::Note(note) => self.warn(note),
            Defined::Timing(meta::Timing { since, mode, reason }) => {
                self.process.timing.push(Timing { since: Nanos(since), mode: TimingMode::from_number(mode), reason });
            }
        }
    }

    fn take_status(&mut self, status: Status) {
        // A call may have begun since the round's definitions were written.
        status.names.into_iter().for_each(|name| self.define(Defined::Name(name)));
        let open_call = |open: &Words| match record::decode(&open.words, self) {
            Decoded::Event(Event { thread, begin, what: What::Call(call), .. }) => {
                Some(OpenCall { thread, since: begin, call })
            }
            _ => None,
        };
        self.process.open_calls = status.open_calls.iter().filter_map(open_call).collect();
        self.process.open_calls.sort_by_key(|open| open.thread);
        self.process.dropped = self.process.dropped.max(status.dropped);
        self.process.last_seen = self.process.last_seen.max(Nanos(status.at));
        self.process.ending = match status.state {
            status::FINISHED => Ending::Finished,
            status::RECOVERED => Ending::Recovered,
            _ => Ending::CutOff,
        };
    }

    pub fn warn(&mut self, warning: String) {
        self.process.warnings.push(warning);
    }

    pub fn finish(mut self, unwritten: u64, visit: &mut impl FnMut(&Event, &Process)) -> Process {
        self.cuts.finish(&self.process.pauses, |event| deliver(&mut self.carried, event, &self.process, visit));
        let window = self.carried.map(|carried| carried.finish(&self.process, |event| visit(event, &self.process)));
        let Damage { blocks, bytes, events } = self.damage;
        let (ring_full, unknown) = (self.process.dropped, self.unknown_events);
        let warnings = [
            (
                ring_full > 0,
                format!("{ring_full} events were dropped because they came faster than they could be written"),
            ),
            (unwritten > 0, format!("{unwritten} events were lost because the trace file could not be written")),
            (
                blocks > 0 || bytes > 0,
                format!("the file is damaged: {blocks} blocks ({bytes} bytes, {events} events) are missing"),
            ),
            (!self.started, "the file's first block is missing, so it is not known which process this was".into()),
            (self.lacks_names, "some names are missing, and show as \"(name lost)\"".into()),
            (unknown > 0, format!("{unknown} events are of kinds that only a newer gputap reads")),
        ];
        self.process.warnings.extend(warnings.into_iter().filter_map(|(holds, warning)| holds.then_some(warning)));
        self.process.dropped = ring_full.saturating_add(unwritten).saturating_add(events);
        for (why, count) in self.lost {
            self.process.warnings.push(format!("{count} events were lost: {why}"));
            self.process.dropped = self.process.dropped.saturating_add(count);
        }
        if let Some(mut window) = window {
            window.dropped_before = window.dropped_before.min(self.process.dropped);
            self.process.dropped -= window.dropped_before;
            self.process.window = Some(window.into());
        }
        self.process
    }
}

#[inline]
fn deliver(carried: &mut Option<Carried>, event: &Event, process: &Process, visit: &mut impl FnMut(&Event, &Process)) {
    match carried {
        Some(carried) => carried.pass(event, |event| visit(event, process)),
        None => visit(event, process),
    }
}
