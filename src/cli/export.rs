//! `gputap export`: converts a trace into a file that appears whole or not at all.

use std::collections::HashSet;
use std::fs::{File, OpenOptions};
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::linkat;

use super::{Result, input, report, terminal};
use crate::analysis::ranks::Job;
use crate::analysis::units::time;
use crate::analysis::window::Trimmed;
use crate::event::Identity;
use crate::export::chrome::{self, Chrome};
use crate::export::html::Html;
use crate::export::parquet::Parquet;
use crate::export::perfetto::{self, Perfetto};
use crate::export::pprof::Pprof;
use crate::export::walk::{Exporter, Heading, Prepared, Walk};
use crate::export::xspace::file::{self as xspace, XSpaceFile};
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
    filters: input::Filters,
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
        spare_traces(output, trace)?;
    }
    // Every process is read for the heading. Only the last is kept from that, so that memory does not grow with them.
    let (mut last, mut communicating) = (None, 0);
    let read = filters.each_process(trace, |trace| {
        let prepared = last.insert(Prepared::new(trace)?);
        let process = &prepared.process;
        communicating += usize::from(!process.communicators.is_empty());
        let warnings = process.warnings.iter().cloned().chain(Trimmed::of(process).map(|it| it.note()));
        Ok((prepared.start_ns(), process.identity.clone(), process.simulated, Vec::from_iter(warnings)))
    })?;
    let mut heading = Heading { warnings: read.warnings, processes: read.processes.len(), ..Heading::default() };
    let hosts: HashSet<_> = read.processes.iter().map(|(_, (_, identity, ..))| &identity.host).collect();
    let aligns = hosts.len() > 1 && !matches!(format, Format::Parquet | Format::Pprof);
    let needs_jobs = communicating > 1 && (aligns || matches!(format, Format::Html));
    let jobs = if needs_jobs { report::jobs(trace, filters)? } else { Vec::new() };
    heading.verdicts = jobs.iter().map(|job| job.verdict.clone()).collect();
    let doubts = jobs.iter().flat_map(|job| &job.clocks[1..]).filter_map(|clock| clock.uncertainty_ns);
    heading.warnings.extend(doubts.max().map(|ns| format!("the hosts' clocks are aligned to within {}", time(ns))));
    let starts = read
        .processes
        .iter()
        .filter_map(|(_, (start_ns, identity, ..))| Some((*start_ns)? + i128::from(correction_ns(&jobs, identity))));
    heading.start_ns = starts.min().unwrap_or(0);
    let aligned = |mut prepared: Prepared| {
        let identity = &mut prepared.process.identity;
        identity.wall_offset_ns = identity.wall_offset_ns.saturating_add(correction_ns(&jobs, identity));
        prepared
    };
    heading.rank = read.processes.iter().filter_map(|(_, (_, identity, ..))| identity.rank).min().unwrap_or(0);
    let run_of = |identity: &Identity| {
        let job = jobs.iter().find(|job| job.ranks.iter().any(|rank| rank.identity.run_id == identity.run_id));
        job.map_or(identity, |job| &job.ranks[0].identity).run_id.clone()
    };
    let runs: HashSet<_> = read.processes.iter().map(|(_, (_, identity, ..))| run_of(identity)).collect();
    if runs.len() > 1 {
        heading.warnings.push(format!("this folder holds {} runs, which share one timeline", runs.len()));
    }
    heading.folder_warnings = heading.warnings.len();
    for (file, (.., simulated, warnings)) in &read.processes {
        heading.simulated |= simulated;
        heading.warnings.extend(warnings.iter().map(|warning| format!("{}: {warning}", file.display())));
    }
    heading.warnings.iter().for_each(terminal::say);

    let write = |out: &mut dyn Write| {
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, out);
        let export = |exporter: &mut dyn Exporter| {
            let mut walk = Walk::new(exporter, &heading);
            for (file, _) in &read.processes[..read.processes.len() - 1] {
                let prepared = Trace::open(file).and_then(|trace| filters.narrow(trace)).and_then(Prepared::new);
                walk.add(prepared.map(aligned).map_err(|error| io::Error::other(input::cannot_read(file, &error)))?)?;
            }
            last.into_iter().map(aligned).try_for_each(|prepared| walk.add(prepared))?;
            exporter.finish()
        };
        match format {
            Format::Html => export(&mut Html::begin(&mut out, &heading)?),
            Format::Pprof => {
                let mut pprof = Pprof::new(&heading);
                for (file, _) in &read.processes {
                    let added = Trace::open(file).and_then(|trace| pprof.add(&filters.narrow(trace)?));
                    added.map_err(|error| io::Error::other(input::cannot_read(file, &error)))?;
                }
                pprof.write(&mut out)
            }
            Format::Chrome => export(&mut Chrome::begin(&mut out, &heading)?),
            Format::Perfetto => export(&mut Perfetto::begin(&mut out, &heading)?),
            Format::Parquet => export(&mut Parquet::begin(&mut out, &heading)?),
            Format::Xspace => export(&mut XSpaceFile::begin(&mut out, &heading)),
        }?;
        out.flush()
    };
    if to_stdout {
        return terminal::print(write);
    }
    let written = crate::os::thread::without_write_signals(|| replace(output, write));
    written.map_err(|error| format!("cannot write {}: {error}", output.display()))
}

/// What aligns a process's clock with that of its job's first host.
fn correction_ns(jobs: &[Job], identity: &Identity) -> i64 {
    let job = jobs.iter().find(|job| job.ranks.iter().any(|rank| rank.identity.run_id == identity.run_id));
    let own = jobs.iter().find(|job| job.ranks.iter().any(|rank| rank.identity == *identity));
    own.or(job)
        .and_then(|job| job.clocks.iter().find(|clock| clock.host == identity.host))
        .map_or(0, |clock| clock.offset_ns)
}

/// An earlier export may be replaced. A trace may not, nor the very file that is being read.
fn spare_traces(output: &Path, trace: &Path) -> Result {
    let Some(existing) = output.metadata().ok().filter(|found| found.is_file()) else { return Ok(()) };
    let is_input = trace.metadata().is_ok_and(|input| (input.dev(), input.ino()) == (existing.dev(), existing.ino()));
    let readable_as_trace =
        || Trace::open(output).map_or_else(|error| error.kind() == io::ErrorKind::InvalidData, |_| true);
    if is_input || (!is_export(output) && readable_as_trace()) {
        return Err(format!("{} is a trace, and will not be overwritten; name another file with -o", output.display()));
    }
    Ok(())
}

fn is_export(path: &Path) -> bool {
    let says_so = |source: &mut dyn Read| {
        let mut head = Vec::new();
        let ours = [chrome::FIRST_BYTES.as_bytes(), perfetto::FIRST_BYTES, xspace::FIRST_BYTES];
        source.take(64).read_to_end(&mut head).is_ok() && ours.iter().any(|first| head.starts_with(first))
    };
    File::open(path).is_ok_and(|mut file| says_so(&mut file))
        || File::open(path).is_ok_and(|file| says_so(&mut MultiGzDecoder::new(file)))
}

fn replace(output: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    crate::os::folder::refuse_planted(output)?;
    // A pipe or a device has to be written as it is, and so has /dev/stdout, whatever it stands for.
    let is_descriptor = output.is_symlink() && ["/dev", "/proc"].iter().any(|root| output.starts_with(root));
    if (is_descriptor && !output.starts_with("/dev/shm")) || output.metadata().is_ok_and(|found| !found.is_file()) {
        return write(&mut OpenOptions::new().append(true).open(output)?);
    }
    let fill = |file: &mut File| {
        crate::os::file::share_as_asked(file);
        if output.extension().is_none_or(|extension| extension != "gz") {
            return write(file);
        }
        let mut packed = GzEncoder::new(file, Compression::new(3));
        write(&mut packed).and_then(|()| packed.try_finish())
    };
    let folder = output.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    folder.metadata()?;
    let mut staging = tempfile::Builder::new();
    staging.prefix(".gputap-export-");
    // A file with no name leaves nothing behind even on Ctrl-C. Some filesystems have no such thing.
    let staged = match OpenOptions::new().write(true).mode(0o600).custom_flags(libc::O_TMPFILE).open(folder) {
        Ok(mut file) => {
            fill(&mut file)?;
            let unnamed = format!("/proc/self/fd/{}", file.as_raw_fd());
            let link = |name: &Path| Ok(linkat(AT_FDCWD, &*unnamed, AT_FDCWD, name, AtFlags::AT_SYMLINK_FOLLOW)?);
            staging.make_in(folder, link)?.into_temp_path()
        }
        Err(_) => {
            let mut named = staging.tempfile_in(folder)?;
            fill(named.as_file_mut())?;
            named.into_temp_path()
        }
    };
    staged.persist(output).map_err(|error| error.error)
}
