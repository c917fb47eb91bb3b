//! Says which stretch of a run a trimmed trace holds, and what the whole run came to.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::units::{bytes, counted, time};
use super::{Classes, Ran, add_ns};
use crate::event::{Process, Window, demangle};

#[derive(Clone, Copy)]
pub struct Trimmed<'a> {
    process: &'a Process,
    pub window: &'a Window,
}

impl<'a> Trimmed<'a> {
    pub fn of(process: &'a Process) -> Option<Self> {
        Some(Self { process, window: process.window.as_deref()? })
    }

    /// From the start of the recording to that of the window.
    pub fn start_ns(&self) -> u64 {
        self.window.since.since(self.window.whole_run.since)
    }

    pub fn duration_ns(&self) -> u64 {
        self.window.until.since(self.window.since)
    }

    pub fn run_ns(&self) -> u64 {
        self.window.until.since(self.window.whole_run.since)
    }

    pub fn calls(&self) -> Classes<u64> {
        let run = &self.window.whole_run;
        Classes {
            launch: run.launches,
            graph_launch: run.graph_launches,
            memcpy: run.copies,
            memset: run.fills,
            wait: run.waits,
            alloc: run.allocs,
            free: run.frees,
        }
    }

    /// By demangled name, the longest first, and then the most frequent.
    pub fn kernels(&self) -> Vec<(String, Ran)> {
        let mut by_name = BTreeMap::<String, Ran>::new();
        for &(name, count, timed, total_ns) in &self.window.whole_run.kernels {
            let ran = by_name.entry(demangle(self.process.names.get(name)).into_owned()).or_default();
            (ran.count, ran.timed) = (ran.count.saturating_add(count), ran.timed.saturating_add(timed));
            if timed > 0 {
                add_ns(&mut ran.total_ns, total_ns);
            }
        }
        let mut rows: Vec<_> = by_name.into_iter().collect();
        rows.sort_by_key(|(_, ran)| Reverse((ran.total_ns, ran.count)));
        rows
    }

    /// Such as "the last 61 s of 3 h".
    pub fn extent(&self) -> String {
        format!("the last {} of {}", time(self.duration_ns()), time(self.run_ns()))
    }

    /// For whatever else is made of the trace.
    pub fn note(&self) -> String {
        format!("only {} is covered, since --keep trimmed the rest", self.extent())
    }

    /// The whole run's totals in a few words each, without those that are zero.
    pub fn totals(&self) -> Vec<String> {
        let run = &self.window.whole_run;
        let calls = [
            (run.launches, "launch", "launches"),
            (run.graph_launches, "graph launch", "graph launches"),
            (run.collectives, "collective", "collectives"),
            (run.copies, "copy", "copies"),
            (run.fills, "fill", "fills"),
            (run.waits, "wait", "waits"),
            (run.allocs, "allocation", "allocations"),
            (run.frees, "free", "frees"),
        ];
        let calls = calls.into_iter().filter(|call| call.0 > 0).map(|(number, one, many)| counted(number, one, many));
        let copied = [(run.h2d_bytes, "to"), (run.d2h_bytes, "from"), (run.d2d_bytes, "between or within")];
        let copied = copied.into_iter().filter(|way| way.0 > 0);
        let copied = copied.map(|(size, way)| format!("{} copied {way} devices", bytes(size)));
        let peaks = run.peaks.iter().map(|(on, peak)| format!("{} reserved at most on GPU {}", bytes(*peak), on.0));
        let dropped = Some(self.window.dropped_before).filter(|&number| number > 0);
        let dropped = dropped.map(|number| counted(number, "event", "events") + " dropped before the window");
        calls.chain(copied).chain(peaks).chain(dropped).collect()
    }
}
