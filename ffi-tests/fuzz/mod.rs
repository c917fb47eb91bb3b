//! libFuzzer's entry points. `run`, beside this file, builds the crate with them and says which target is wanted.
//!
//! A target turns its input into files in a scratch folder, and gives those to the CLI's own commands.

#![allow(unsafe_code)]

mod commands;
mod files;
mod seeds;
mod wire;

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs};

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

use self::commands::{OF_EVENTS, OF_STATUS};
use crate::event::Event;
use crate::format::reader::{self, tail::Tail};
use crate::format::request::Request;
use crate::os;
use crate::recorder::Keep;

struct Target {
    name: &'static str,
    run: fn(&[u8]),
    seeds: fn() -> Vec<Vec<u8>>,
    /// Its input is a protocol buffer, which [`wire::mutate`] can change without breaking its lengths.
    is_message: bool,
}

const TARGETS: [Target; 5] = [
    Target { name: "trace", run: trace, seeds: seeds::traces, is_message: true },
    Target { name: "ring", run: ring, seeds: seeds::rings, is_message: true },
    Target { name: "status", run: status, seeds: seeds::jobs, is_message: true },
    Target { name: "json", run: foreign, seeds: seeds::kineto, is_message: false },
    Target { name: "xspace", run: foreign, seeds: seeds::xspaces, is_message: true },
];

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET names a target")
});

fn start() {
    if let Some(corpus) = env::var_os("FUZZ_SEEDS") {
        for (index, seed) in (TARGET.seeds)().into_iter().enumerate() {
            fs::write(Path::new(&corpus).join(format!("seed-{index}")), seed).unwrap();
        }
    }
    env::set_current_dir(env::var_os("FUZZ_SCRATCH").expect("FUZZ_SCRATCH names an empty folder")).unwrap();
    fs::create_dir_all(files::FOLDER).unwrap();
    fs::write(commands::BASELINE, files::sealed(&seeds::traces()[0])).unwrap();
}

fuzz_target!(init: start(), |input: &[u8]| {
    fs::read_dir(files::FOLDER).unwrap().for_each(|entry| fs::remove_file(entry.unwrap().path()).unwrap());
    (TARGET.run)(input);
});

fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    let mut random = fastrand::Rng::with_seed(seed.into());
    let changed = (TARGET.is_message && random.u8(..16) > 0).then(|| wire::mutate(&data[..size], &mut random));
    match changed.flatten().filter(|changed| changed.len() <= most) {
        Some(changed) => (data[..changed.len()].copy_from_slice(&changed), changed.len()).1,
        None => fuzzer_mutate(data, size, most),
    }
});

/// Blocks, batches, records, definitions and the carry.
fn trace(input: &[u8]) {
    if files::write(input).is_some() {
        commands::run(&OF_EVENTS, input.len());
    }
}

/// The ring as it is recovered. Folding it into its file must leave the events as they were.
fn ring(input: &[u8]) {
    let events = |trace: &Path| {
        let mut events = Vec::<Event>::new();
        reader::read(trace, |event, _| events.push(*event)).map(|_| events).ok()
    };
    for trace in files::write(input).unwrap_or_default() {
        let _ = Tail::read(&trace).and_then(|mut tail| tail.catch_up());
        let (before, mut copy) = (events(&trace), Vec::new());
        if crate::format::snapshot::copy(&trace, None, &mut copy).is_ok() {
            let mut copied = Vec::new();
            reader::read_stream(&copy[..], |event, _| copied.push(*event)).unwrap();
            assert_eq!(Some(copied), before, "a snapshot has other events");
        }
        if crate::format::fold::fold_ring(&trace).is_ok() {
            assert_eq!(events(&trace), before, "folding the ring changed the events");
        }
    }
}

/// The ends of a job's files, and the small files and texts that go with a running job.
fn status(input: &[u8]) {
    if let Some(traces) = files::write(input) {
        commands::run(&OF_STATUS[..if commands::would_wait(&traces) { 1 } else { OF_STATUS.len() }], input.len());
    }
    Request::find(Path::new(files::FOLDER), files::TOKEN, os::process::user());
    for text in wire::Message::parse(input).unwrap_or_default().bytes_of(files::TEXT) {
        let text = String::from_utf8_lossy(text);
        let _ = (text.parse::<Keep>(), os::file::parse_mode(&text), os::process::Stat::parse(&text));
        let variable = |name: &str| text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
        os::job::Job::read(|name| variable(name).map(String::from));
    }
}

/// Sniffing, gzip, and the readers of other tools' files.
fn foreign(input: &[u8]) {
    let path = Path::new(files::FOLDER).join("trace.json");
    fs::write(&path, input).unwrap();
    if crate::import::Trace::open(&path).is_ok_and(|trace| trace.counting() == crate::import::Counting::DeviceRecords) {
        commands::run(&OF_EVENTS, input.len());
    }
}
