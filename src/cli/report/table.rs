//! A table of figures, each row of which ends with its name, so that a name's length or script cannot skew a column.

use std::io::{self, Write};

use crate::analysis::units::UNKNOWN;

/// A column with no known figure is left out.
pub fn write<const N: usize>(
    out: &mut dyn Write,
    title: &str,
    headings: [&str; N],
    rows: impl IntoIterator<Item = ([String; N], String)>,
) -> io::Result<()> {
    let rows: Vec<_> = rows.into_iter().collect();
    if rows.is_empty() {
        return Ok(());
    }
    let cells = |column: usize| rows.iter().map(move |(cells, _)| &*cells[column]);
    let width = |column| cells(column).chain([headings[column]]).map(|cell| cell.chars().count()).max();
    let shown = (0..N).filter(|&column| cells(column).any(|cell| cell != UNKNOWN));
    let columns: Vec<_> = shown.map(|column| (column, width(column).unwrap_or(0).max(7))).collect();
    writeln!(out, "\n{title}")?;
    for (cells, name) in [(headings.map(String::from), String::new())].iter().chain(&rows) {
        for &(column, width) in &columns {
            write!(out, "  {:>width$}", cells[column])?;
        }
        writeln!(out, "{}{name}", if name.is_empty() { "" } else { "  " })?;
    }
    Ok(())
}
