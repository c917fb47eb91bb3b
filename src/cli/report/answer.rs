//! The top of the report: the verdict and the findings, and for a job of several processes, a line on each.

use std::io::{self, Write};

use super::{Entry, table};
use crate::analysis::units::{UNKNOWN, share, time, time_if_known};
use crate::analysis::{Finding, Summary, Usage};
use crate::cli::terminal::inert;

const WIDTH: usize = 116;

pub(super) fn overview(out: &mut dyn Write, run: &[Entry]) -> io::Result<()> {
    if run.len() < 2 {
        return Ok(());
    }
    let rows = run.iter().map(|Entry { summary, .. }| {
        let usages = || summary.working_devices().filter_map(|row| row.usage);
        let sum = |part: fn(&Usage) -> u64| usages().map(|usage| part(&usage)).fold(0, u64::saturating_add);
        let identity = &summary.process.identity;
        let rank = identity.rank.map_or(UNKNOWN.into(), |rank| rank.to_string());
        let idle = share(sum(Usage::idle_ns), sum(Usage::span_ns));
        let first = summary.findings.first().map_or("no finding", |finding| &finding.title);
        ([rank, identity.pid.to_string(), idle, time_if_known(summary.step_ns())], first.into())
    });
    table::write(out, &format!("{} processes", run.len()), ["rank", "pid", "GPU idle", "step"], rows)
}

pub fn write(out: &mut dyn Write, summary: &Summary) -> io::Result<()> {
    writeln!(out)?;
    summary.verdict.iter().try_for_each(|line| paragraph(out, "  ", "  ", line))?;
    if !summary.findings.is_empty() {
        writeln!(out, "\nFindings")?;
    }
    (1..).zip(&summary.findings).try_for_each(|(number, it)| finding(out, number, it, summary))
}

fn finding(out: &mut dyn Write, number: usize, finding: &Finding, summary: &Summary) -> io::Result<()> {
    let Finding { title, at_stake_ns, out_of_ns, seen, .. } = finding;
    let device = finding.device.filter(|_| summary.devices.len() > 1).map(|device| format!(" on GPU {}", device.0));
    let (stake, part) = (time(*at_stake_ns), share(*at_stake_ns, *out_of_ns));
    let gap = if number > 1 { "\n" } else { "" };
    writeln!(out, "{gap}  {number}. {title} ({stake}{}, {part})", device.unwrap_or_default())?;
    finding.evidence.iter().try_for_each(|line| paragraph(out, "     ", "     ", line))?;
    paragraph(out, "     Try: ", "          ", &finding.advice)?;
    // With a margin, so that the operations on either side of a gap are in it.
    let margin_ns = seen.duration_ns() / 10 + 1000;
    let (from_ns, to_ns) = (seen.begin.since(summary.origin), seen.end.since(summary.origin));
    let [from, to] = [from_ns.saturating_sub(margin_ns), to_ns.saturating_add(margin_ns)].map(|ns| ns as f64 / 1e6);
    writeln!(out, "     See: --from {from:.3}ms --to {to:.3}ms")
}

/// Breaks lines between words.
pub fn paragraph(out: &mut dyn Write, first: &str, rest: &str, text: &str) -> io::Result<()> {
    let (mut line, mut words) = (first.to_owned(), 0);
    for word in inert(text).split(' ') {
        if words > 0 && line.chars().count() + word.chars().count() >= WIDTH {
            writeln!(out, "{line}")?;
            (line, words) = (rest.to_owned(), 0);
        }
        line.extend([if words > 0 { " " } else { "" }, word]);
        words += 1;
    }
    writeln!(out, "{line}")
}
