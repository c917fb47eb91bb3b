//! `gputap metrics`: `top`'s figures in Prometheus's text format. The names are public, and `docs/live.md` has them.

use std::collections::BTreeMap;
use std::fmt::{Display, Write as _};
use std::fs::{self, Permissions};
use std::io::{self, Write as _};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Interruption, Look, look};
use crate::analysis::live::{DeviceFigures, Figures, State, Watcher};
use crate::analysis::names;
use crate::cli::{Result, terminal};
use crate::event::TimingMode;

const MAX_LABEL_LETTERS: usize = 256;

#[derive(clap::Args)]
pub struct Arguments {
    /// A trace folder or file. Without it, your processes on this machine
    trace: Option<PathBuf>,
    /// Replace this file in one step, instead of printing. Everybody can read it
    #[arg(short, long, value_name = "FILE.prom")]
    output: Option<PathBuf>,
    /// Write the file again at this interval until a signal comes, and then remove it
    #[arg(long, value_name = "TIME", value_parser = super::interval, requires = "output")]
    every: Option<Duration>,
}

pub fn main(Arguments { trace, output, every }: &Arguments) -> Result {
    let (trace, mut watcher) = (trace.as_deref(), Watcher::default());
    let write = |path: &Path, seen: &Look| {
        replace(path, &text(&seen.processes)).map_err(|error| format!("cannot write {}: {error}", path.display()))
    };
    let (Some(path), Some(every)) = (output, every) else {
        let seen = look(&mut watcher, trace)?;
        seen.warnings.iter().for_each(terminal::say);
        let print = || terminal::print(|out| out.write_all(text(&seen.processes).as_bytes()));
        return output.as_ref().map_or_else(print, |path| write(path, &seen));
    };
    // The job may not have made its folder yet, and a full disk may pass. Only a file that never worked is an error.
    let (interruption, mut told, mut has_worked) = (Interruption::catch(), Vec::new(), false);
    loop {
        let mut seen = look(&mut watcher, trace).unwrap_or_else(|why| Look { warnings: vec![why], ..Look::default() });
        match write(path, &seen) {
            Ok(()) => has_worked = true,
            Err(why) if has_worked => seen.warnings.push(why),
            Err(why) => return Err(why),
        }
        seen.warnings.iter().filter(|warning| !told.contains(*warning)).for_each(terminal::say);
        told = seen.warnings;
        if !interruption.sleep(*every) {
            // Left there, it would say for ever that the job runs.
            let _ = fs::remove_file(path);
            interruption.obey();
            return Ok(());
        }
    }
}

fn replace(path: &Path, text: &str) -> io::Result<()> {
    crate::os::folder::refuse_planted(path)?;
    if fs::symlink_metadata(path).is_ok_and(|there| !there.is_file()) {
        return Err(io::Error::other("it is not a regular file; leave out -o to print"));
    }
    // The collector reads every name that ends in .prom, and this one does not.
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut file = tempfile::Builder::new().prefix(".gputap-").tempfile_in(folder)?;
    crate::os::thread::without_write_signals(|| file.write_all(text.as_bytes()))?;
    file.as_file().set_permissions(Permissions::from_mode(0o644))?;
    Ok(file.persist(path).map(drop)?)
}

/// Each metric's help and samples. The format wants a metric's samples together, and each set of labels once.
#[derive(Default)]
struct Metrics(BTreeMap<&'static str, (&'static str, BTreeMap<String, String>)>);

impl Metrics {
    fn add(&mut self, name: &'static str, help: &'static str, labels: &str, value: impl Display) {
        self.0.entry(name).or_insert((help, BTreeMap::new())).1.entry(labels.into()).or_insert(value.to_string());
    }
}

fn text(processes: &[Figures]) -> String {
    let (mut metrics, mut text) = (Metrics::default(), String::new());
    processes.iter().for_each(|process| add_process(&mut metrics, process));
    for (name, (help, samples)) in metrics.0 {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(text, "# HELP gputap_{name} {help}\n# TYPE gputap_{name} {kind}");
        samples.iter().for_each(|(labels, value)| _ = writeln!(text, "gputap_{name}{{{labels}}} {value}"));
    }
    text
}

/// Adds a label. What could act on a terminal is spelled out first, line ends among it.
fn with(labels: &str, name: &str, value: impl Display) -> String {
    let value = names::fitted(&value.to_string(), MAX_LABEL_LETTERS).replace('\\', r"\\").replace('"', "\\\"");
    format!("{labels}{}{name}=\"{value}\"", if labels.is_empty() { "" } else { "," })
}

fn seconds(ns: impl Into<i128>) -> f64 {
    ns.into() as f64 / 1e9
}

fn add_process(metrics: &mut Metrics, process: &Figures) {
    let Figures { identity, status, .. } = process;
    // Containers repeat hosts' names and pids, and no two recordings have one token.
    let labels = with(&with("", "host", &identity.host), "pid", identity.pid);
    let labels = with(&labels, "recording", format_args!("{:012x}", process.token >> 16));
    let labels = identity.rank.map_or(labels.clone(), |rank| with(&labels, "rank", rank));
    let labels = &if status.simulated { with(&labels, "simulated", true) } else { labels };

    for state in State::ALL {
        let (labels, value) = (with(labels, "state", state.name()), u8::from(state == process.state));
        metrics.add("process_state", "1 for the state that the process is in.", &labels, value);
    }
    let heard = seconds(process.heard_at);
    metrics.add("heartbeat_timestamp_seconds", "When the process last wrote its status, by its clock.", labels, heard);
    metrics.add("dropped_events_total", "Events that found the ring full.", labels, status.dropped);
    if process.state.has_ended() {
        return process.devices.iter().for_each(|device| add_counters(metrics, labels, device));
    }
    let is_timing = status.timing.as_ref().is_some_and(|timing| timing.mode != TimingMode::Off as u32);
    metrics.add("device_timing", "1 while the devices' work is timed.", labels, u8::from(is_timing));
    for call in &process.blocking {
        let help = "How long the oldest call of this function that has not returned has been blocking.";
        metrics.add("blocked_call_seconds", help, &with(labels, "call", &call.name), seconds(call.age_ns));
    }
    for device in &process.devices {
        add_counters(metrics, labels, device);
        let DeviceFigures { totals, .. } = device;
        let Some(labels) = &totals.device.map(|index| with(labels, "device", index)) else {
            metrics.add("pinned_memory_bytes", "Page-locked host memory.", labels, totals.reserved_bytes);
            continue;
        };
        metrics.add("memory_allocated_bytes", "What an allocator has handed out.", labels, totals.allocated_bytes);
        metrics.add("memory_reserved_bytes", "What the process holds from the driver.", labels, totals.reserved_bytes);
    }
}

fn add_counters(metrics: &mut Metrics, labels: &str, DeviceFigures { totals, samples, .. }: &DeviceFigures) {
    let labels = &totals.device.map_or(labels.into(), |index| with(labels, "device", index));
    let calls = [
        ("launch", totals.launches),
        ("graph_launch", totals.graph_launches),
        ("memcpy", totals.copies),
        ("memset", totals.fills),
        ("wait", totals.waits),
        ("alloc", totals.allocs),
        ("free", totals.frees),
        ("collective", totals.collectives),
    ];
    for (class, number) in calls.into_iter().filter(|&(_, number)| number > 0 || totals.device.is_some()) {
        metrics.add("calls_total", "The program's calls that have returned.", &with(labels, "class", class), number);
    }
    if totals.device.is_none() {
        return;
    }
    for (direction, bytes) in [("h2d", totals.h2d_bytes), ("d2h", totals.d2h_bytes), ("d2d", totals.d2d_bytes)] {
        let help = "The bytes of the copies that calls asked for.";
        metrics.add("memcpy_bytes_total", help, &with(labels, "direction", direction), bytes);
    }
    metrics.add("wait_seconds_total", "The time in waits that have returned.", labels, seconds(totals.wait_ns));
    if let Some(busy_ns) = totals.busy_ns {
        metrics.add("device_busy_seconds_total", "The union of the work that was timed.", labels, seconds(busy_ns));
    }
    if let Some(samples) = samples {
        metrics.add("device_samples_total", "How often the device was looked at.", labels, samples.looks);
        metrics.add("device_busy_samples_total", "How often it then had unfinished work.", labels, samples.busy);
    }
}
