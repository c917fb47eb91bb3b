//! Runs the CLI's commands on the scratch folder. They may refuse it, but what they print must be what they promise.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::LazyLock;

use clap::Parser;

use crate::analysis::live::{State, Watcher};
use crate::cli::{Arguments, Command, diff, export, hang, live, memory, report};
use crate::format::reader::tail::Tail;

/// An intact trace, for `diff`.
pub const BASELINE: &str = "baseline.gputap";

type Commands = LazyLock<Vec<(&'static str, Command)>>;

pub static OF_EVENTS: Commands = LazyLock::new(|| {
    parse(&[
        "report job",
        "report --json job",
        "report --json --from 2us --to 9ms --device 0 job",
        "report --range *e* job",
        "memory job",
        "memory --json job",
        "diff --threshold 5 baseline.gputap job",
        "diff --json job baseline.gputap",
        "export --format chrome -o - job",
        "export --format perfetto -o - job",
        "export --format xspace -o - job",
        "export --format html -o - job",
        "export --format pprof -o - job",
        "export --format parquet -o - job",
    ])
});

/// Only the first never waits.
pub static OF_STATUS: Commands = LazyLock::new(|| {
    parse(&["metrics job", "hang --after 1ms job", "hang --json --after 1ms job", "top --once job", "top --json job"])
});

fn parse(lines: &[&'static str]) -> Vec<(&'static str, Command)> {
    let command = |line: &str| Arguments::parse_from(["gputap"].into_iter().chain(line.split(' '))).command;
    lines.iter().map(|&line| (line, command(line))).collect()
}

/// `hang` and `top` watch a process for seconds unless its file says how it is.
pub fn would_wait(traces: &[PathBuf]) -> bool {
    let tails: Vec<_> = traces.iter().filter_map(|trace| Tail::read(trace).ok()).collect();
    tails.iter().any(|tail| tail.snapshot.as_ref().is_none_or(|snapshot| snapshot.seen.is_none()))
        || Watcher::default().look(tails).iter().any(|it| matches!(it.state, State::Running | State::Silent))
}

/// Runs one of the commands, or all of them if FUZZ_EVERY_COMMAND is set.
pub fn run(commands: &[(&str, Command)], choice: usize) {
    let every = std::env::var_os("FUZZ_EVERY_COMMAND").is_some();
    for (line, command) in if every { commands } else { &commands[choice % commands.len()..][..1] } {
        let Some(printed) = output_of(command) else { continue };
        if line.contains("--json") || line.contains("chrome") {
            let parsed = serde_json::from_slice::<serde_json::Value>(&printed);
            assert!(parsed.is_ok(), "`{line}` printed no JSON: {parsed:?}");
        }
        if !line.starts_with("export") {
            let text = String::from_utf8(printed).expect("the output is text");
            let acting = text.chars().find(|&letter| letter.is_control() && letter != '\n');
            assert_eq!(acting, None, "`{line}` printed a control character");
        }
    }
}

fn output_of(command: &Command) -> Option<Vec<u8>> {
    static STDOUT: LazyLock<File> = LazyLock::new(|| {
        let file = tempfile::tempfile_in(".").unwrap();
        // SAFETY: both descriptors are open, and nothing but the commands uses standard output.
        assert_eq!(unsafe { libc::dup2(file.as_raw_fd(), 1) }, 1);
        file
    });
    let (mut stdout, mut printed) = (&*STDOUT, Vec::new());
    stdout.set_len(0).and_then(|()| stdout.rewind()).unwrap();
    let done = match command {
        Command::Report(arguments) => report::main(arguments),
        Command::Memory(arguments) => memory::main(arguments),
        Command::Diff(arguments) => diff::main(arguments).map(drop),
        Command::Export(arguments) => export::main(arguments),
        Command::Hang(arguments) => hang::main(arguments).map(drop),
        Command::Top(arguments) => live::top::main(arguments),
        Command::Metrics(arguments) => live::metrics::main(arguments),
        _ => unreachable!("it reads no trace"),
    };
    stdout.rewind().and_then(|()| stdout.read_to_end(&mut printed)).unwrap();
    done.ok().map(|()| printed)
}
