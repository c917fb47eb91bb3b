//! `gputap export`: converts a trace for another tool.

mod output;
mod plan;

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use self::plan::Plan;
use super::input::{Filters, cannot_read};
use super::{Result, terminal};
use crate::export::chrome::Chrome;
use crate::export::html::Html;
use crate::export::parquet::Parquet;
use crate::export::perfetto::Perfetto;
use crate::export::pprof::Pprof;
use crate::export::walk::{Exporter, Prepared, Walk};
use crate::export::xspace::file::XSpaceFile;
use crate::import::Trace;

const BUFFER_BYTES: usize = 256 << 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// The format to write
    #[arg(long)]
    format: Format,
    /// The file to write, gzipped if its name ends in .gz, or - for stdout
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// A trace folder or file, from gputap, PyTorch's profiler, TensorFlow or JAX
    trace: PathBuf,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// One offline web page: the verdict, findings, a timeline and tables
    Html,
    /// A profile for pprof: device time by range, and live memory by stack
    Pprof,
    /// JSON for ui.perfetto.dev, chrome://tracing and HolisticTraceAnalysis
    Chrome,
    /// Protobuf for ui.perfetto.dev and its trace processor, smaller and quicker to load
    Perfetto,
    /// A table of events for DuckDB, Spark or pandas
    Parquet,
    /// A profile for XProf and TensorBoard, which look for LOGDIR/plugins/profile/RUN/NAME.xplane.pb
    Xspace,
}

pub fn main(Arguments { format, output, trace, filters }: &Arguments) -> Result {
    let to_stdout = output.as_os_str() == "-";
    if !to_stdout {
        output::spare_traces(output, trace)?;
    }
    let plan = Plan::of(trace, filters, *format)?;
    plan.heading.warnings.iter().for_each(terminal::say);
    let write = |out: &mut dyn Write| write(out, plan, filters, *format);
    if to_stdout {
        return terminal::print(write);
    }
    let written = crate::os::thread::without_write_signals(|| output::replace(output, write));
    written.map_err(|error| format!("cannot write {}: {error}", output.display()))
}

fn write(out: &mut dyn Write, plan: Plan, filters: &Filters, format: Format) -> io::Result<()> {
    let (Plan { heading, files, last, jobs }, mut out) = (plan, BufWriter::with_capacity(BUFFER_BYTES, out));
    let export = |exporter: &mut dyn Exporter| {
        let mut walk = Walk::new(exporter, &heading);
        let earlier = files[..files.len() - 1].iter().map(|file| read_again(file, filters, Prepared::new));
        for prepared in earlier.chain(last.map(Ok)) {
            walk.add(jobs.aligned(prepared?))?;
        }
        exporter.finish()
    };
    match format {
        Format::Html => export(&mut Html::begin(&mut out, &heading)?),
        Format::Pprof => {
            let mut pprof = Pprof::new(&heading);
            files.iter().try_for_each(|file| read_again(file, filters, |trace| pprof.add(&trace)))?;
            pprof.write(&mut out)
        }
        Format::Chrome => export(&mut Chrome::begin(&mut out, &heading)?),
        Format::Perfetto => export(&mut Perfetto::begin(&mut out, &heading)?),
        Format::Parquet => export(&mut Parquet::begin(&mut out, &heading)?),
        Format::Xspace => export(&mut XSpaceFile::begin(&mut out, &heading)),
    }?;
    out.flush()
}

fn read_again<T>(file: &Path, filters: &Filters, read: impl FnOnce(Trace) -> io::Result<T>) -> io::Result<T> {
    let read = Trace::open(file).and_then(|trace| filters.narrow(trace)).and_then(read);
    read.map_err(|error| io::Error::other(cannot_read(file, &error)))
}
