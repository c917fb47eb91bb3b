//! Lays `top`'s figures out in lines that fit a terminal.

use std::cmp::Reverse;

use super::Look;
use crate::analysis::live::{DeviceFigures, Figures, State};
use crate::analysis::names;
use crate::analysis::units::{UNKNOWN, bytes, count, counted, rate, time};
use crate::cli::terminal::inert;

/// Each with its place in the order in which a narrow terminal loses them.
const COLUMNS: [(&str, u8); 14] = [
    ("RANK", 13),
    ("HOST", 7),
    ("PID", 8),
    ("STATE", 12),
    ("GPU", 9),
    ("LAUNCH/S", 10),
    ("GRAPH/S", 4),
    ("BUSY", 11),
    ("H2D", 3),
    ("D2H", 2),
    ("D2D", 1),
    ("ALLOCATED", 0),
    ("RESERVED", 5),
    ("DROPPED", 6),
];
/// The room that the last column gets before others are given up for it.
const CALL_WIDTH: usize = 26;

struct Row<'a> {
    process: &'a Figures,
    cells: [String; COLUMNS.len()],
    call: String,
}

pub fn lines(seen: &Look, width: Option<usize>, height: Option<usize>) -> Vec<String> {
    let mut lines = vec![headline(&seen.processes)];
    lines.extend(seen.warnings.first().map(|first| match seen.warnings.len() {
        1 => format!("Warning: {first}"),
        all => format!("Warning: {first}, and {} more", all - 1),
    }));
    let mut rows: Vec<_> = seen.processes.iter().flat_map(rows_of).collect();
    let room = height.map_or(usize::MAX, |height| height.saturating_sub(lines.len() + 1));
    let left_out = if rows.len() > room { rows.len() - room.saturating_sub(1) } else { 0 };
    if left_out > 0 {
        rows.sort_by_key(|row| {
            let seconds = row.process.blocking.first().map_or(0, |call| call.age_ns / 1_000_000_000);
            (row.process.state, Reverse(seconds))
        });
        rows.truncate(rows.len() - left_out);
    }
    if !rows.is_empty() {
        let columns = columns(&rows, width.unwrap_or(usize::MAX));
        let line = |cells: [&str; COLUMNS.len()], call: &str| {
            let cells: String = columns.iter().map(|&(column, width)| format!("{:>width$}  ", cells[column])).collect();
            (cells + call).trim_end().to_owned()
        };
        lines.push(line(COLUMNS.map(|column| column.0), "BLOCKED IN"));
        lines.extend(rows.iter().map(|row| line(row.cells.each_ref().map(String::as_str), &row.call)));
    }
    lines.extend((left_out > 0).then(|| format!("and {} more, less troubled; --once has all", count(left_out as u64))));
    lines.truncate(height.unwrap_or(usize::MAX));
    lines.iter().map(|line| inert(line).chars().take(width.unwrap_or(usize::MAX)).collect()).collect()
}

fn headline(processes: &[Figures]) -> String {
    if processes.is_empty() {
        return "No process is recording.".into();
    }
    let states = State::ALL.into_iter().filter_map(|state| {
        let number = processes.iter().filter(|it| it.state == state).count();
        (number > 0).then(|| format!("{} {}", count(number as u64), state.name()))
    });
    let simulated = if processes.iter().any(|it| it.status.simulated) { " (simulated)" } else { "" };
    let all = counted(processes.len() as u64, "process", "processes");
    let mut line = format!("{all}{simulated}: {}", states.collect::<Vec<_>>().join(", "));
    let is_estimated = |device: &DeviceFigures| device.busy.is_some_and(|busy| busy.estimated);
    line.extend(processes.iter().flat_map(|it| &it.devices).any(is_estimated).then_some(". ~ marks an estimate"));
    line
}

/// One for each device, or one alone if there is none. A call with no device goes on the first.
fn rows_of(process: &Figures) -> Vec<Row<'_>> {
    let mut devices: Vec<_> = process.devices.iter().filter(|it| it.totals.device.is_some()).map(Some).collect();
    devices.resize(devices.len().max(1), None);
    let index_of = |device: &Option<&DeviceFigures>| device.and_then(|it| it.totals.device);
    let row = |(place, device): (usize, &Option<&DeviceFigures>)| {
        let (index, rates) = (index_of(device), device.and_then(|it| it.rates));
        let per_second = |number: f64| count(number.round() as u64);
        let copied = |bytes: f64| rate(bytes as u64, 1_000_000_000);
        let holds = device.filter(|_| !process.state.has_ended());
        let busy = device.and_then(|it| it.busy);
        let cells = [
            process.identity.rank.map(|rank| rank.to_string()),
            Some(names::fitted(&process.identity.host, 20)),
            Some(process.identity.pid.to_string()),
            Some(process.state.name().into()),
            index.map(|index| index.to_string()),
            rates.map(|it| per_second(it.launches)),
            rates
                .filter(|_| device.is_some_and(|it| it.totals.graph_launches > 0))
                .map(|it| per_second(it.graph_launches)),
            busy.map(|busy| format!("{}{:.0}%", if busy.estimated { "~" } else { "" }, busy.share * 100.0)),
            rates.map(|it| copied(it.h2d_bytes)),
            rates.map(|it| copied(it.d2h_bytes)),
            rates.map(|it| copied(it.d2d_bytes)),
            holds.map(|it| bytes(it.totals.allocated_bytes)),
            holds.map(|it| bytes(it.totals.reserved_bytes)),
            Some(process.status.dropped).filter(|&dropped| dropped > 0).map(count),
        ];
        let call = process.blocking.iter().find(|call| {
            let own_row = devices.iter().position(|device| index_of(device) == call.device.map(u32::from));
            own_row.unwrap_or(0) == place
        });
        let otherwise = if process.state == State::Resumed { "unknown since the pause" } else { "" };
        let call = call.map_or(otherwise.into(), |call| {
            let kernel = call.kernel.as_ref().map_or(String::new(), |name| format!(" of {}", names::kernel(name)));
            format!("{} {}{kernel}", time(call.age_ns), names::range(&call.name))
        });
        Row { process, cells: cells.map(|cell| cell.unwrap_or(UNKNOWN.into())), call }
    };
    devices.iter().enumerate().map(row).collect()
}

/// The columns that say something and fit, with their widths.
fn columns(rows: &[Row], room: usize) -> Vec<(usize, usize)> {
    let cells = |column: usize| rows.iter().map(move |row| &*row.cells[column]);
    let width = |column| cells(column).chain([COLUMNS[column].0]).map(|cell| cell.chars().count()).max().unwrap_or(0);
    let says = |&column: &usize| cells(column).any(|cell| cell != UNKNOWN) || COLUMNS[column].0 == "BUSY";
    let mut columns: Vec<_> = (0..COLUMNS.len()).filter(says).map(|column| (column, width(column))).collect();
    let is_one_host = rows.iter().all(|row| row.process.identity.host == rows[0].process.identity.host);
    columns.retain(|&(column, _)| !is_one_host || COLUMNS[column].0 != "HOST");
    while columns.len() > 2 && columns.iter().map(|column| column.1 + 2).sum::<usize>() + CALL_WIDTH > room {
        // Without ranks, the pid is what tells processes apart, and it is then the first column.
        let least = (1..columns.len()).min_by_key(|&place| COLUMNS[columns[place].0].1);
        columns.remove(least.unwrap_or(1));
    }
    columns
}
