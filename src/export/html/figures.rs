//! Puts a process's summary in the shape that `page/main.js` and `page/tables.js` show.

use serde::Serialize;
use serde_json::{Value, json};

use crate::analysis::names::{self, inert};
use crate::analysis::units::{bytes, counted, time};
use crate::analysis::window::Trimmed;
use crate::analysis::{DeviceRow, Finding, Span, Summary};
use crate::event::{Device, Direction, Ending};
use crate::export::describe::Context;

#[derive(Serialize)]
pub struct Process {
    title: String,
    facts: Vec<String>,
    pub notes: Vec<String>,
    /// What the timeline holds of it.
    pub span: [u64; 2],
    verdict: Vec<String>,
    devices: Vec<Value>,
    findings: Vec<Value>,
    tables: Vec<Value>,
}

pub fn process(context: &Context, summary: &Summary) -> Process {
    let (process, identity) = (&summary.process, &summary.process.identity);
    let mut facts = Vec::new();
    facts.extend((identity.command.len() > 1).then(|| names::fitted(&identity.command.join(" "), 160)));
    facts.extend((!identity.host.is_empty()).then(|| format!("on {}", names::fitted(&identity.host, 64))));
    facts.extend(summary.first_seen.map(|first| format!("traced for {}", time(process.last_seen.since(first)))));
    facts.extend(summary.peak_pinned_bytes.map(|peak| format!("{} of pinned memory at most", bytes(peak))));
    facts.push(format!("gputap {}", env!("CARGO_PKG_VERSION")));
    Process {
        title: names::fitted(&context.title(None), 120),
        facts,
        notes: notes(summary).iter().map(|note| inert(note)).collect(),
        span: [context.time(context.first_seen.unwrap_or(process.last_seen)); 2],
        verdict: summary.verdict.iter().map(|line| inert(line)).collect(),
        devices: summary.devices.iter().map(|row| device(summary, row)).collect(),
        findings: summary.findings.iter().map(|found| finding(context, summary, found)).collect(),
        tables: tables(context, summary),
    }
}

fn notes(summary: &Summary) -> Vec<String> {
    let process = &summary.process;
    let mut notes = Vec::from_iter(match process.ending {
        Ending::Finished => None,
        Ending::Recovered => Some("The process ended abruptly, and its last events were recovered.".into()),
        Ending::CutOff => Some("The trace stops short, so its end may be missing.".into()),
        Ending::Running => Some("The process was still running.".into()),
        Ending::Snapshot => Some("This is a snapshot of a process that was running.".into()),
    });
    notes.extend(Trimmed::of(process).map(|trimmed| format!("This is {}.", trimmed.extent())));
    if process.dropped > 0 {
        notes.push(format!(
            "{} dropped, so the figures fall short.",
            counted(process.dropped, "event was", "events were")
        ));
    }
    notes.extend(process.open_calls.iter().map(|open| {
        let (name, open_for) = (process.names.get(open.call.api), time(process.last_seen.since(open.since)));
        format!("{name} had not returned on thread {}, after {open_for}.", open.thread.0)
    }));
    notes.extend(summary.failures.iter().map(|failure| {
        format!("{} failed {}, with error {}.", failure.name, counted(failure.count, "time", "times"), failure.status)
    }));
    notes.extend(summary.warnings.iter().map(|warning| format!("Warning: {warning}")));
    notes
}

fn device(summary: &Summary, row: &DeviceRow) -> Value {
    let name = summary.process.devices.get(&row.device).map_or("", |info| &info.name);
    let mut facts =
        format!("{}, {}", counted(row.kernels, "kernel", "kernels"), counted(row.memcpys, "copy", "copies"));
    facts += &row.usage.map_or(", with no device times".into(), |usage| format!(" in {}", time(usage.span_ns())));
    facts.extend(row.peak_reserved_bytes.map(|peak| format!(" · {} reserved at most", bytes(peak))));
    json!({
        "name": names::fitted(format!("GPU {} {name}", row.device.0).trim_end(), 120),
        "facts": facts,
        "usage": row.usage.map(|usage| [usage.busy_ns, usage.host_late_ns, usage.submitted_ns, usage.unknown_ns]),
    })
}

fn finding(context: &Context, summary: &Summary, finding: &Finding) -> Value {
    let device = finding.device.filter(|_| summary.devices.len() > 1).map(|device| format!(" (GPU {})", device.0));
    json!({
        "title": inert(&finding.title) + &device.unwrap_or_default(),
        "at_stake_ns": finding.at_stake_ns,
        "out_of_ns": finding.out_of_ns,
        "evidence": finding.evidence.iter().map(|line| inert(line)).collect::<Vec<_>>(),
        "responsible": finding.responsible.as_deref().map(names::range),
        "advice": inert(&finding.advice),
        "place": place(context, finding.seen, finding.device),
    })
}

fn place(context: &Context, span: Span, device: Option<Device>) -> Value {
    json!({"span": [context.time(span.begin), context.time(span.end)], "device": device.map(|device| device.0)})
}

/// Each column has a heading, and a unit of `page/text.js`. A row's place is a span, or its name's longest slice.
fn tables(context: &Context, summary: &Summary) -> Vec<Value> {
    let row = |name: &str, short: String, place: Value, figures: Value| json!({"name": inert(name), "short": short, "place": place, "figures": figures});
    let named = |name: &str, place: Value, figures: Value| row(name, names::range(name), place, figures);
    let longest = || Value::from("longest");
    let kernel_ns: f64 = summary.kernels.iter().filter_map(|kernel| kernel.ran.total_ns).map(|ns| ns as f64).sum();

    let kernels = summary.kernels.iter().map(|kernel| {
        let (ran, spread) = (kernel.ran, kernel.spread);
        let share = ran.total_ns.map(|ns| ns as f64 / kernel_ns);
        let figures = json!([ran.total_ns, share, ran.count, spread.median_ns, spread.p99_ns]);
        row(&kernel.name, names::kernel(&kernel.name), ran.total_ns.map_or(Value::Null, |_| longest()), figures)
    });
    let copies = summary.copies.iter().map(|copy| {
        let rate = copy.ran.total_ns.map(|ns| copy.timed_bytes as f64 * 1e9 / ns as f64);
        let figures = json!([copy.ran.total_ns, copy.ran.count, copy.bytes, copy.pageable_bytes, rate]);
        named(direction(copy.direction), Value::Null, figures)
    });
    let collectives = summary.part.rows.iter();
    let collectives =
        collectives.map(|it| named(&it.title(&summary.process), Value::Null, json!([it.count, it.bytes])));
    let classes = ["launch", "graph launch", "copy", "fill", "wait", "allocation", "free"].into_iter();
    let calls = classes.zip(summary.calls.all()).filter(|(_, spent)| spent.count > 0);
    let calls = calls.map(|(class, spent)| named(class, Value::Null, json!([spent.host_ns, spent.count])));
    let waits = summary.waits.iter().map(|wait| {
        named(&wait.name, longest(), json!([wait.total_ns, wait.count, wait.spread.median_ns, wait.spread.p99_ns]))
    });
    let ranges = summary.ranges.iter();
    let ranges =
        ranges.map(|range| named(&range.name, longest(), json!([range.host_ns, range.device_ns, range.count])));
    let steps = summary.steps.iter().map(|step| {
        let place = place(context, Span { end: step.done, ..step.host }, None);
        named(
            &step.name,
            place,
            json!([context.time(step.host.begin), step.host.duration_ns(), step.device_ns, step.idle_ns]),
        )
    });
    let gaps = summary.gaps.iter().map(|gap| {
        let inside: Vec<_> = gap.host.iter().map(|name| names::range(name)).collect();
        let inside = if inside.is_empty() { "no traced range or call".into() } else { inside.join(" › ") };
        let name = format!("GPU {} idle, host in {inside}", gap.device.0);
        let figures = json!([gap.span.duration_ns(), gap.host_late_ns, context.time(gap.span.begin)]);
        row(&name, name.clone(), place(context, gap.span, Some(gap.device)), figures)
    });

    let ns = |heading| [heading, "time"];
    let (total, count, median, p99) = (ns("Total"), ["Count", "count"], ns("Median"), ns("99th percentile"));
    let tables: [(_, &[_], Vec<_>); 8] = [
        ("Kernels", &[total, ["Share", "share"], count, median, p99], kernels.collect()),
        ("Copies", &[total, count, ["Bytes", "bytes"], ["Pageable", "bytes"], ["Rate", "rate"]], copies.collect()),
        ("Collectives", &[count, ["Bytes", "bytes"]], collectives.collect()),
        ("Host calls", &[total, count], calls.collect()),
        ("Waits", &[total, count, median, p99], waits.collect()),
        ("Ranges", &[ns("On host"), ns("On GPU"), count], ranges.collect()),
        ("Steps", &[ns("Start"), ns("On host"), ns("On GPU"), ns("GPU idle")], steps.collect()),
        ("Longest gaps", &[ns("Length"), ns("Host late"), ns("Start")], gaps.collect()),
    ];
    let filled = tables.into_iter().filter(|(.., rows)| !rows.is_empty());
    filled.map(|(title, columns, rows)| json!({"title": title, "columns": columns, "rows": rows})).collect()
}

fn direction(direction: Direction) -> &'static str {
    match direction {
        Direction::HostToDevice => "host to device",
        Direction::DeviceToHost => "device to host",
        Direction::DeviceToDevice | Direction::Peer => "device to device",
        Direction::HostToHost => "host to host",
        Direction::Unknown => "unknown direction",
    }
}
