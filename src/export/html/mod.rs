//! Writes one self-contained web page: its code from `page/`, then the timeline's records, then the figures as JSON.

mod figures;
mod records;

use std::collections::HashMap;
use std::io::{self, Write};

use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::{Value, json};

use self::records::Records;
use super::describe::{Category, Context, Detail, holder, memory_name};
use super::tracks::Track;
use super::walk::{Exporter, Heading, Slice};
use crate::analysis::{self, names, units};
use crate::event::{Device, Event, MemoryChange, What};
use crate::import::Trace;

/// More than this would strain a browser. The processes share it equally.
const MAX_EVENTS: u64 = 5_000_000;
/// Whatever the trace holds, the page can fetch nothing.
const POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:";
const SCRIPTS: [&str; 7] = [
    include_str!("page/text.js"),
    include_str!("page/events.js"),
    include_str!("page/paint.js"),
    include_str!("page/timeline.js"),
    include_str!("page/controls.js"),
    include_str!("page/tables.js"),
    include_str!("page/main.js"),
];

pub struct Html<W> {
    out: W,
    page: Page,
    records: Records,
    /// The numbers of the texts that have been written. A kernel's name is shortened in its own way.
    names: FxHashMap<(usize, bool), u64>,
    details: FxHashMap<Vec<Detail>, u64>,
    /// This process's groups and charts.
    groups: HashMap<Option<Device>, usize>,
    charts: HashMap<Option<Device>, usize>,
    events_per_process: u64,
    /// Of this process, shown or not.
    events: u64,
    skipped_flows: u64,
    /// The page opens on the process with the most events, the first of those that have about as many.
    most_events: u64,
}

#[derive(Default, Serialize)]
struct Page {
    simulated: bool,
    notes: Vec<String>,
    processes: Vec<figures::Process>,
    first: usize,
    groups: Vec<Value>,
    tracks: Vec<Value>,
    charts: Vec<Value>,
    slices: u64,
    flows: u64,
}

impl<W: Write> Html<W> {
    pub fn begin(mut out: W, heading: &Heading) -> io::Result<Self> {
        writeln!(
            out,
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <link rel=\"icon\" href=\"data:,\">\n<title>gputap{}</title>\n<style>\n{}</style>\n{}\
             <script type=\"module\">\n{}</script>",
            if heading.simulated { " (simulated)" } else { "" },
            include_str!("page/page.css"),
            include_str!("page/page.html"),
            SCRIPTS.join("\n"),
        )?;
        let notes = heading.verdicts.iter().chain(&heading.warnings[..heading.folder_warnings]);
        let notes = notes.map(|note| names::inert(note)).collect();
        let page = Page { simulated: heading.simulated, notes, ..Page::default() };
        let (records, names, details, groups, charts, events, skipped_flows, most_events) = Default::default();
        let events_per_process = MAX_EVENTS / heading.processes.max(1) as u64;
        Ok(Self {
            out,
            page,
            records,
            names,
            details,
            groups,
            charts,
            events_per_process,
            events,
            skipped_flows,
            most_events,
        })
    }

    fn group(&mut self, context: &Context, device: Option<Device>) -> usize {
        *self.groups.entry(device).or_insert_with(|| {
            let (process, name) = (self.page.processes.len() - 1, names::fitted(&context.title(device), 200));
            self.page.groups.push(json!({"process": process, "device": device.map(|device| device.0), "name": name}));
            self.page.groups.len() - 1
        })
    }

    /// The number of a text with a line for each detail. Many slices share one.
    fn details(&mut self, context: &mut Context, slice: &Slice) -> u64 {
        let mut details = context.details(slice);
        // The arrows stand for the correlation, and the track for the place.
        details.retain(|(key, _)| !matches!(*key, "correlation" | "device" | "stream"));
        *self.details.entry(details).or_insert_with_key(|details| {
            let line = |(key, value): &Detail| format!("{key}\t{}\n", names::fitted(&value.to_string(), 300));
            self.records.text(&details.iter().map(line).collect::<String>())
        })
    }

    /// Counts an event that ends at `time`, and says whether the page has room for it.
    fn admit(&mut self, time: u64) -> bool {
        self.events += 1;
        let admitted = self.events <= self.events_per_process;
        if let Some(process) = self.page.processes.last_mut().filter(|_| admitted) {
            process.span[1] = process.span[1].max(time);
        }
        admitted
    }

    fn end_process(&mut self) {
        let Some(process) = self.page.processes.last_mut() else { return };
        if self.events > self.events_per_process {
            process.notes.push(format!(
                "The timeline has only the first {} of this process's {} events, while the figures cover them all. \
                 Export again with --from and --to to see another stretch.",
                units::count(self.events_per_process),
                units::count(self.events)
            ));
        }
        if self.events > 2 * self.most_events {
            (self.page.first, self.most_events) = (self.page.processes.len() - 1, self.events);
        }
        self.events = 0;
        self.groups.clear();
        self.charts.clear();
    }
}

impl<W: Write> Exporter for Html<W> {
    fn begin_process(&mut self, context: &mut Context, trace: &Trace) -> io::Result<()> {
        self.end_process();
        let mut process = figures::process(context, &analysis::summarize(trace)?);
        process.notes.extend(trace.origin().map(|_| "This page shows a filtered part of the trace.".into()));
        self.page.processes.push(process);
        Ok(())
    }

    fn track(&mut self, context: &mut Context, track: Track) -> io::Result<()> {
        let (group, name) = (self.group(context, track.device()), names::fitted(&context.track_name(track), 200));
        self.page.tracks.push(json!({"group": group, "name": name}));
        Ok(())
    }

    fn slice(&mut self, context: &mut Context, slice: &Slice) -> io::Result<()> {
        let Slice { event, track, flows, .. } = slice;
        let time = context.time(event.begin)..context.time(event.end);
        if !self.admit(time.end) {
            self.skipped_flows += if let What::Call(_) = event.what { flows.end - flows.start } else { 0 };
            return Ok(());
        }
        let (category, name) = context.label(&event.what);
        let is_kernel = matches!(category, Category::Kernel);
        let name = *self.names.entry((name.index, is_kernel)).or_insert_with(|| {
            let whole = self.records.text(&names::inert(&name.text));
            self.records.text(&if is_kernel { names::kernel(&name.text) } else { names::range(&name.text) });
            whole
        });
        let details = self.details(context, slice);
        let flows =
            if flows.is_empty() { 0..0 } else { flows.start - self.skipped_flows..flows.end - self.skipped_flows };
        (self.page.slices, self.page.flows) = (self.page.slices + 1, self.page.flows.max(flows.end));
        self.records.slice(category, track.index, time, [name, details], flows);
        self.records.write_if_full(&mut self.out)
    }

    fn memory(&mut self, context: &mut Context, event: &Event, change: &MemoryChange) -> io::Result<()> {
        let (time, holder) = (context.time(event.begin), holder(change));
        if !self.admit(time) {
            return Ok(());
        }
        let group = self.group(context, holder);
        let chart = *self.charts.entry(holder).or_insert_with(|| {
            self.page.charts.push(json!({"group": group, "name": memory_name(holder)}));
            self.page.charts.len() - 1
        });
        self.records.memory(chart, time, change.allocated, change.reserved);
        self.records.write_if_full(&mut self.out)
    }

    fn finish(&mut self) -> io::Result<()> {
        self.end_process();
        self.records.write(&mut self.out)?;
        // With no `<`, no name can end the element.
        let page = serde_json::to_string(&self.page)?.replace('<', "\\u003c");
        writeln!(self.out, "<script id=\"page\" type=\"application/json\">{page}</script>\n</html>")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::*;
    use crate::export::walk::{Prepared, Walk};
    use crate::import::Counting;

    #[test]
    fn past_its_share_a_process_is_cut_short_with_a_note_and_leaves_no_gap_in_the_flows() {
        let launch = |id| {
            let (stream, correlation, kernel) = (Stream(7), Correlation(id), Kernel::default());
            let (api, device, status, captured, continues) = Default::default();
            let call = Call { api, device, stream, correlation, status, captured, continues, op: Op::Launch(kernel) };
            let work = DeviceWork { device: Device(0), stream, correlation, work: Work::Kernel(kernel) };
            let (begin, end) = (Nanos(id * 10), Nanos(id * 10 + 5));
            [What::Call(call), What::Device(work)].map(|what| Event { thread: Thread(1), begin, end, what })
        };
        let events: Vec<_> = (1..=10).flat_map(launch).collect();
        let heading = Heading { processes: MAX_EVENTS as usize / 6, ..Heading::default() };
        let mut html = Html::begin(io::sink(), &heading).unwrap();
        let mut walk = Walk::new(&mut html, &heading);
        for _ in 0..2 {
            walk.add(Prepared::new(Trace::of(Process::default(), &events, Counting::Calls)).unwrap()).unwrap();
        }
        html.finish().unwrap();
        assert_eq!((html.page.slices, html.page.flows), (12, 7));
        for process in &html.page.processes {
            assert!(process.notes.iter().any(|note| note.contains("only the first 6 of this process's 20 events")));
        }
    }
}
