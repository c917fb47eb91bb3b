//! `gputap top`: shows what each process and device of a job is doing, again and again or once.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::{Look, POLL, look, table};
use crate::analysis::live::{Blocking, Busy, DeviceFigures, Figures, State, Watcher};
use crate::cli::report::json::write_inert;
use crate::cli::{Result, terminal};

/// Rates take two heartbeats, and a process on a busy machine may be late with one.
const FIRST_RATES_LIMIT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Arguments {
    /// A trace folder or file. Without it, your processes on this machine
    trace: Option<PathBuf>,
    /// Print once and end, which is also what a pipe gets unless --every is given
    #[arg(long)]
    once: bool,
    /// Print JSON, once
    #[arg(long)]
    json: bool,
    /// The time between looks, and so the time over which rates are taken [default: 2s]
    #[arg(long, value_name = "TIME", value_parser = super::interval)]
    every: Option<Duration>,
}

pub fn main(Arguments { trace, once, json, every }: &Arguments) -> Result {
    let (trace, mut watcher, on_terminal) = (trace.as_deref(), Watcher::default(), io::stdout().is_terminal());
    let once = *once || *json || !on_terminal && every.is_none();
    let (mut seen, start) = (look(&mut watcher, trace)?, Instant::now());
    if let (Some(trace), true) = (trace, once) {
        seen = seen.of_some(trace)?;
    }
    // A silent process may only have a clock that is behind ours, which its next heartbeat shows.
    let lacks_rates = |it: &Figures| matches!(it.state, State::Running | State::Silent) && it.interval_ns.is_none();
    let mut pause = every.filter(|_| once).unwrap_or(POLL);
    while seen.processes.iter().any(lacks_rates) && start.elapsed() < FIRST_RATES_LIMIT {
        std::thread::sleep(std::mem::replace(&mut pause, POLL));
        seen = look(&mut watcher, trace)?;
    }
    if once {
        let width = size().map(|(width, _)| width);
        return terminal::print(|out| match json {
            true => write_inert(out, &Document::of(&seen)),
            false => writeln!(out, "{}", table::lines(&seen, width, None).join("\n")),
        });
    }
    let mut drawn = 0;
    loop {
        let frame = match size() {
            Some((width, height)) => redraw(&table::lines(&seen, Some(width), Some(height - 1)), &mut drawn),
            None => table::lines(&seen, None, None).join("\n") + "\n\n",
        };
        let mut written = false;
        terminal::print(|out| out.write_all(frame.as_bytes()).and_then(|()| out.flush()).map(|()| written = true))?;
        if !written {
            return Ok(());
        }
        std::thread::sleep(every.unwrap_or(Duration::from_secs(2)));
        seen = look(&mut watcher, trace)?;
    }
}

/// The columns and rows of a terminal that can be drawn on.
fn size() -> Option<(usize, usize)> {
    let is_dumb = std::env::var_os("TERM").is_some_and(|kind| kind == "dumb");
    let size = rustix::termios::tcgetwinsize(io::stdout()).ok().filter(|_| !is_dumb)?;
    let known_or = |number: u16, usual| if number == 0 { usual } else { usize::from(number) };
    Some((known_or(size.ws_col, 80), known_or(size.ws_row, 24)))
}

/// Draws over the last frame. Wrapping is off only inside a frame, so however we end, the terminal is as we found it.
fn redraw(lines: &[String], drawn: &mut usize) -> String {
    let up = match std::mem::replace(drawn, lines.len()) {
        0 => String::new(),
        rows => format!("\x1b[{rows}A"),
    };
    let lines: String = lines.iter().map(|line| format!("\r\x1b[K{line}\n")).collect();
    format!("{up}\x1b[?7l{lines}\x1b[J\x1b[?7h")
}

/// These keys are public, and `docs/live.md` defines them.
#[derive(Serialize)]
struct Document<'a> {
    simulated: bool,
    warnings: &'a [String],
    processes: Vec<Process<'a>>,
}

#[derive(Serialize)]
struct Process<'a> {
    pid: u32,
    rank: Option<u32>,
    host: &'a str,
    file: String,
    state: &'static str,
    simulated: bool,
    dropped: u64,
    interval_ns: Option<u64>,
    open_calls: &'a [Blocking],
    devices: Vec<Device>,
}

#[derive(Serialize)]
struct Device {
    index: u32,
    launches_per_s: Option<f64>,
    graph_launches_per_s: Option<f64>,
    memcpy_bytes_per_s: Option<Directions>,
    busy: Option<Busy>,
    allocated_bytes: Option<u64>,
    reserved_bytes: Option<u64>,
}

#[derive(Serialize)]
struct Directions {
    h2d: f64,
    d2h: f64,
    d2d: f64,
}

impl<'a> Document<'a> {
    fn of(seen: &'a Look) -> Self {
        let device = |DeviceFigures { totals, rates, busy, .. }: &DeviceFigures, holds: bool| {
            Some(Device {
                index: totals.device?,
                launches_per_s: rates.map(|rates| rates.launches),
                graph_launches_per_s: rates.map(|rates| rates.graph_launches),
                memcpy_bytes_per_s: rates.map(|it| Directions {
                    h2d: it.h2d_bytes,
                    d2h: it.d2h_bytes,
                    d2d: it.d2d_bytes,
                }),
                busy: *busy,
                allocated_bytes: holds.then_some(totals.allocated_bytes),
                reserved_bytes: holds.then_some(totals.reserved_bytes),
            })
        };
        let process = |it: &'a Figures| Process {
            pid: it.identity.pid,
            rank: it.identity.rank,
            host: &it.identity.host,
            file: it.file.to_string_lossy().into(),
            state: it.state.name(),
            simulated: it.status.simulated,
            dropped: it.status.dropped,
            interval_ns: it.interval_ns,
            open_calls: &it.blocking,
            devices: it.devices.iter().filter_map(|figures| device(figures, !it.state.has_ended())).collect(),
        };
        let simulated = seen.processes.iter().any(|it| it.status.simulated);
        Self { simulated, warnings: &seen.warnings, processes: seen.processes.iter().map(process).collect() }
    }
}
