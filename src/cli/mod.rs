//! The `gputap` command: its arguments, and how it ends.

#![deny(unsafe_code)]

mod cache;
mod carried;
mod demo;
mod diff;
mod doctor;
mod duration;
mod export;
#[cfg(feature = "fuzz")]
#[path = "../../ffi-tests/fuzz/mod.rs"]
mod fuzz;
mod hang;
mod input;
mod install;
mod live;
mod memory;
mod progress;
mod report;
mod run;
mod snapshot;
mod terminal;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// What went wrong and what to do about it, as one line for the user.
type Result<T = ()> = std::result::Result<T, String>;

/// Traces what a program asks of the GPU, and reports what happened.
#[derive(Parser)]
#[command(name = "gputap", version, after_help = "Try `gputap demo`, which needs no GPU.")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program and record its CUDA calls
    Run(run::Arguments),
    /// Say what happened in a trace
    Report(report::Arguments),
    /// Say what got slower, faster or larger from one trace to another
    Diff(diff::Arguments),
    /// Say who held the memory: at the peak, at the end and when it ran out
    Memory(memory::Arguments),
    /// Copy the trace of a running, frozen or dead job into a folder that stands alone
    Snapshot(snapshot::Arguments),
    /// Show what a running job's processes and devices are doing
    Top(live::top::Arguments),
    /// Give the same figures in Prometheus's text format
    Metrics(live::metrics::Arguments),
    /// Pause the recording of a running job. The job itself runs on
    Pause(live::control::Targets),
    /// End a pause
    Resume(live::control::Targets),
    /// Have a running job time its devices' work for a while
    Time(live::control::TimeArguments),
    /// Say whether a job hangs, who is at fault and who only waits
    Hang(hang::Arguments),
    /// Convert a trace for another tool
    Export(export::Arguments),
    /// Install the libraries, the headers, and files for pkg-config and CMake
    Install(install::Arguments),
    /// Trace a small built-in program on the simulated driver, and report on it
    Demo(demo::Arguments),
    /// Check that tracing will work here, and say what to do about each problem
    Doctor(doctor::Arguments),
    #[command(hide = true, name = doctor::HELPER_COMMAND)]
    DoctorHelper { task: doctor::HelperTask },
    #[command(hide = true, name = demo::WORKLOAD_COMMAND)]
    DemoWorkload,
    #[command(hide = true, name = run::WITNESS_COMMAND)]
    Witness,
}

pub fn main() -> ExitCode {
    progress::show();
    crate::os::file::read_mode();
    let done = match Arguments::parse().command {
        Command::Run(arguments) => return run::main(arguments),
        Command::Report(arguments) => report::main(&arguments),
        Command::Diff(arguments) => return diff::main(&arguments).map_err(terminal::say).unwrap_or(ExitCode::FAILURE),
        Command::Memory(arguments) => memory::main(&arguments),
        Command::Snapshot(arguments) => snapshot::main(&arguments),
        Command::Top(arguments) => live::top::main(&arguments),
        Command::Metrics(arguments) => live::metrics::main(&arguments),
        Command::Pause(targets) => live::control::pause(&targets),
        Command::Resume(targets) => live::control::resume(&targets),
        Command::Time(arguments) => live::control::time(&arguments),
        Command::Hang(arguments) => return hang::main(&arguments).map_err(terminal::say).unwrap_or(ExitCode::FAILURE),
        Command::Export(arguments) => export::main(&arguments),
        Command::Install(arguments) => install::main(&arguments),
        Command::Demo(arguments) => demo::main(arguments),
        Command::Doctor(arguments) => doctor::main(&arguments),
        Command::DoctorHelper { task } => doctor::helper(task),
        Command::DemoWorkload => demo::workload(),
        Command::Witness => run::witness(),
    };
    done.map_err(terminal::say).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
