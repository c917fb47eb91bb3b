//! What the reports say of a trimmed trace. These keys are public, and `docs/keep.md` defines them.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::table;
use super::text::{MAX_ROWS, more};
use crate::analysis::names;
use crate::analysis::units::{count, time_if_known};
use crate::analysis::window::Trimmed;
use crate::event::Process;

/// Null for a trace that has not been trimmed.
pub fn json(process: &Process) -> Value {
    let Some(trimmed) = Trimmed::of(process) else { return Value::Null };
    let run = &trimmed.window.whole_run;
    let kernels = trimmed.kernels().into_iter();
    let kernels = kernels
        .map(|(name, ran)| json!({"name": name, "count": ran.count, "timed": ran.timed, "total_ns": ran.total_ns}));
    let devices = run.peaks.iter().map(|(device, peak)| json!({"index": device.0, "peak_reserved_bytes": peak}));
    json!({
        "start_ns": trimmed.start_ns(),
        "duration_ns": trimmed.duration_ns(),
        "whole_run": {
            "dropped": process.dropped.saturating_add(trimmed.window.dropped_before),
            "calls": trimmed.calls(),
            "memcpy_bytes": {"h2d": run.h2d_bytes, "d2h": run.d2h_bytes, "d2d": run.d2d_bytes},
            "kernels": Value::from_iter(kernels),
            "devices": Value::from_iter(devices),
        },
    })
}

pub(super) fn whole_run(out: &mut dyn Write, process: &Process) -> io::Result<()> {
    let Some(trimmed) = Trimmed::of(process) else { return Ok(()) };
    writeln!(out, "\nThe whole run, with what was trimmed")?;
    trimmed.totals().iter().try_for_each(|total| writeln!(out, "  {total}"))?;
    let kernels = trimmed.kernels();
    let rows = kernels.iter().take(MAX_ROWS).map(|(name, ran)| {
        let timed = ran.total_ns.map_or(time_if_known(None), |_| count(ran.timed));
        ([count(ran.count), timed, time_if_known(ran.total_ns)], names::kernel(name))
    });
    table::write(out, "Kernels of the whole run", ["count", "timed", "time"], rows)?;
    more(out, kernels.len())
}
