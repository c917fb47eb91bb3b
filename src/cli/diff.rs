//! `gputap diff`: pairs the processes of two traces, and shows what got slower, faster or larger.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::{Value, json};

use super::input::Filters;
use super::report::{answer, json::write_inert, table};
use super::{Result, terminal};
use crate::analysis::compare::{Change, Comparison, Named, Run, Unit, compare};
use crate::analysis::ranks::{self, Member};
use crate::analysis::units::{UNKNOWN, change, count, counted};
use crate::analysis::window::Trimmed;
use crate::analysis::{Summary, names};

/// Apart from a failure's 1 and a usage error's 2, so that a script can tell them apart.
const OVER_THRESHOLD: u8 = 3;
const MAX_ROWS: usize = 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON, with every row and whole names
    #[arg(long)]
    json: bool,
    /// Exit with 3 if the time, the GPU's busy time or its peak memory grew by more than this
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    threshold: Option<f64>,
    /// The trace from before the change
    #[arg(value_name = "A")]
    before: PathBuf,
    /// The trace from after it
    #[arg(value_name = "B")]
    after: PathBuf,
    #[command(flatten)]
    filters: Filters,
}

fn percentage(text: &str) -> Result<f64> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number.filter(|number: &f64| number.is_finite() && *number >= 0.0).ok_or("write a percentage, such as 5".into())
}

struct Diff {
    /// Each with its rank, if the two agree on one.
    processes: Vec<(Option<u32>, Comparison)>,
    simulated: bool,
    warnings: Vec<String>,
    /// What is over the threshold.
    regressions: Vec<String>,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let diff = Diff::of(arguments)?;
    terminal::print(|out| if arguments.json { write_inert(out, &diff.json()) } else { diff.write(out) })?;
    diff.regressions.iter().for_each(terminal::say);
    Ok(ExitCode::from(if diff.regressions.is_empty() { 0 } else { OVER_THRESHOLD }))
}

fn rank(run: &Run) -> Option<u32> {
    run.whole.process.identity.rank
}

fn has_work(Summary { devices, kernels, .. }: &Summary) -> bool {
    !kernels.is_empty() || devices.iter().any(|row| row.memcpys > 0 || row.memsets > 0)
}

/// By rank, and then in the order in which they started. Those with no GPU work are left out if others have some.
fn read(path: &Path, filters: &Filters, strict: bool, warnings: &mut Vec<String>) -> Result<Vec<Run>> {
    let read = filters.each_process(path, Run::of)?;
    if strict && read.unreadable > 0 {
        return Err(format!(
            "a process may be missing, so the threshold cannot be judged: {}",
            read.warnings.join("; ")
        ));
    }
    warnings.extend(read.warnings);
    for (file, Run { whole, .. }) in &read.processes {
        let dropped =
            (whole.process.dropped > 0).then(|| counted(whole.process.dropped, "event", "events") + " dropped");
        let trimmed = Trimmed::of(&whole.process).map(|trimmed| trimmed.note());
        warnings.extend(
            dropped
                .iter()
                .chain(&trimmed)
                .chain(&whole.warnings)
                .map(|warning| format!("{}: {warning}", file.display())),
        );
    }
    let mut runs: Vec<_> = read.processes.into_iter().map(|(_, run)| run).collect();
    // Whether a trace was imported has no bearing on its run.
    let members =
        runs.iter().map(|Run { whole, .. }| Member { process: &whole.process, part: &whole.part, imported: false });
    if ranks::runs(&members.collect::<Vec<_>>()).iter().any(|&first| first != 0) {
        return Err(format!(
            "{} holds several runs; name a file of one of them, or record each into a folder of its own",
            path.display()
        ));
    }
    if runs.iter().any(|run| has_work(&run.whole)) {
        runs.retain(|run| has_work(&run.whole));
    }
    runs.sort_by_key(|run| (rank(run), run.whole.started_ns()));
    Ok(runs)
}

impl Diff {
    fn of(Arguments { before: a, after: b, filters, threshold, .. }: &Arguments) -> Result<Self> {
        let mut warnings = Vec::new();
        let strict = threshold.is_some();
        let (before, after) = (read(a, filters, strict, &mut warnings)?, read(b, filters, strict, &mut warnings)?);
        let simulated = [&before, &after].map(|runs| runs.iter().any(|run| run.whole.process.simulated));
        warnings.extend((simulated[0] != simulated[1]).then(|| "only one of the two ran on the simulator".into()));
        let pairs = pairs(&before, &after);
        if pairs.len() < before.len().max(after.len()) {
            let (a, b, both) = (before.len(), after.len(), pairs.len());
            if strict {
                return Err(format!(
                    "the traces have {a} and {b} processes, of which {both} can be paired, so the threshold cannot be \
                     judged; --rank chooses which to compare"
                ));
            }
            warnings.push(format!("the traces have {a} and {b} processes, of which {both} are compared"));
        }
        let mut diff =
            Self { processes: Vec::new(), simulated: simulated.contains(&true), warnings, regressions: Vec::new() };
        for (before, after) in pairs {
            let (rank, comparison) = (rank(before).filter(|&it| Some(it) == rank(after)), compare(before, after));
            if let Some(threshold) = *threshold {
                if has_work(&before.whole) != has_work(&after.whole) {
                    return Err("only one of the two traces has GPU work, so the threshold cannot be judged".into());
                }
                let whose = rank.map_or(String::new(), |rank| format!("rank {rank}: "));
                diff.regressions.extend(comparison.figures.iter().filter(|figure| figure.guarded).filter_map(
                    |figure| {
                        let growth = change(figure.change.growth().filter(|&growth| growth > threshold)?);
                        Some(format!("{whose}{} is {growth}, over the threshold of {threshold}%", figure.label))
                    },
                ));
            }
            diff.processes.push((rank, comparison));
        }
        Ok(diff)
    }

    fn json(&self) -> Value {
        let process = |(rank, it): &(Option<u32>, Comparison)| {
            let figures = it.figures.iter().filter(|figure| figure.device.is_none());
            let figures = figures.map(|figure| (figure.key.to_owned(), json!(figure.change)));
            let devices = it.figures.chunk_by(|one, next| one.device == next.device).filter_map(|figures| {
                let mut device = json!({"index": figures[0].device?.0});
                figures.iter().for_each(|figure| device[figure.key] = json!(figure.change));
                Some(device)
            });
            json!({
                "rank": rank,
                "verdict": it.verdict,
                "steps": it.steps.map(|[before, after]| Change { before: Some(before), after: Some(after) }),
                "figures": Value::Object(figures.collect()),
                "devices": devices.collect::<Vec<_>>(),
                "findings": it.findings,
                "kernels": it.kernels,
                "ranges": it.ranges,
            })
        };
        let processes: Vec<_> = self.processes.iter().map(process).collect();
        json!({"simulated": self.simulated, "warnings": self.warnings, "regressions": self.regressions, "processes": processes})
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        self.warnings.iter().try_for_each(|warning| writeln!(out, "Warning: {}", terminal::inert(warning)))?;
        if self.simulated {
            writeln!(out, "Simulated: no kernel ran, and no time here is a real GPU's.")?;
        }
        for (number, (rank, comparison)) in (1..).zip(&self.processes) {
            if self.processes.len() > 1 {
                let title = rank.map_or(format!("Process {number}"), |rank| format!("Rank {rank}"));
                writeln!(out, "{}==== {title} ====", if number > 1 { "\n" } else { "" })?;
            }
            write_comparison(out, comparison)?;
        }
        Ok(())
    }
}

/// By rank where the ranks say which is which, and otherwise in order.
fn pairs<'a>(before: &'a [Run], after: &'a [Run]) -> Vec<(&'a Run, &'a Run)> {
    let ranked = |runs: &[Run]| rank(&runs[0]).is_some() && runs.is_sorted_by(|one, next| rank(one) < rank(next));
    let partner = |one: &'a Run| Some((one, after.iter().find(|other| rank(other) == rank(one))?));
    let by_rank: Vec<_> = before.iter().filter_map(partner).collect();
    if ranked(before) && ranked(after) && !by_rank.is_empty() { by_rank } else { before.iter().zip(after).collect() }
}

fn cells(unit: Unit, it: Change<f64>) -> [String; 3] {
    let [before, after] = [it.before, it.after].map(|value| value.map_or(UNKNOWN.into(), |value| unit.show(value)));
    [before, after, it.growth().map_or(UNKNOWN.into(), change)]
}

fn write_comparison(out: &mut dyn Write, comparison: &Comparison) -> io::Result<()> {
    comparison.verdict.iter().try_for_each(|line| answer::paragraph(out, "", "", line))?;
    let (title, each) = match comparison.steps {
        Some([a, b]) => {
            (format!("For each step, of {} and of {}", count(a as u64), count(b as u64)), ", for each step")
        }
        None => ("In all".into(), ""),
    };
    let known =
        comparison.figures.iter().filter(|it| [it.change.before, it.change.after].iter().flatten().any(|&it| it > 0.0));
    table::write(out, &title, ["A", "B", "change"], known.map(|it| (cells(it.unit, it.change), it.label.clone())))?;
    let findings = comparison.findings.iter().map(|it| (cells(Unit::Time, it.at_stake_ns), it.title.clone()));
    table::write(out, &format!("Time at stake in findings{each}"), ["A", "B", "change"], findings)?;
    named(out, &format!("Kernels that changed most{each}"), &comparison.kernels, names::kernel)?;
    named(out, &format!("Ranges that changed most on the host{each}"), &comparison.ranges, names::range)
}

fn named(out: &mut dyn Write, title: &str, rows: &[Named], shorten: fn(&str) -> String) -> io::Result<()> {
    let differs = |it: Change<f64>| it.growth().is_some_and(|growth| growth.abs() >= 1.0);
    let rows = rows.iter().filter(|row| differs(row.time_ns) || differs(row.count)).take(MAX_ROWS).map(|row| {
        let ([a, b, growth], [count_a, count_b, _]) = (cells(Unit::Time, row.time_ns), cells(Unit::Count, row.count));
        ([a, b, growth, count_a, count_b], shorten(&row.name))
    });
    table::write(out, title, ["A", "B", "change", "count A", "count B"], rows)
}
