//! The spellings and the damage that real files have.

use super::*;
use crate::event::*;

const CALL: &str = r#"{"ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 9, "tid": 9,
    "ts": 1700000000000001.001, "dur": 2, "args": {"correlation": 5}}"#;

fn kernel(name: &str) -> String {
    format!(
        r#"{{"ph": "X", "cat": "kernel", "name": "{name}", "pid": 0, "tid": 7, "ts": 1700000000000004.25, "dur": 0.003,
        "args": {{"device": 1, "stream": 7, "correlation": 5, "grid": [4, 2, 1], "bandwidth": inf}}}}"#
    )
}

fn document(entries: &[&str]) -> String {
    format!(r#"{{"schemaVersion": 1, "traceEvents": [{}], "distributedInfo": {{"rank": 3}}}}"#, entries.join(",\n"))
}

fn import(bytes: impl AsRef<[u8]>) -> io::Result<(Vec<Event>, Process)> {
    let (spool, process) = read(bytes.as_ref())?;
    let mut events = Vec::new();
    spool.replay(|event| events.push(*event))?;
    Ok((events, process))
}

fn kernel_names(events: &[Event], process: &Process) -> Vec<String> {
    let name = |event: &Event| match event.what {
        What::Device(DeviceWork { work: Work::Kernel(kernel), .. }) => Some(process.names.get(kernel.name).into()),
        _ => None,
    };
    events.iter().filter_map(name).collect()
}

#[test]
fn events_keep_their_nanoseconds_and_come_in_order() {
    let (events, process) = import(document(&[&kernel("gemm"), CALL])).unwrap();
    let times: Vec<_> = events.iter().map(|event| (event.begin.0 % 1_000_000, event.end.since(event.begin))).collect();
    assert_eq!((times, events[0].begin.0 / 1_000_000), (vec![(1001, 2000), (4250, 3)], 1_700_000_000_000));
    let What::Device(DeviceWork { device, stream, correlation, work: Work::Kernel(kernel) }) = events[1].what else {
        panic!("{events:?}")
    };
    assert_eq!((device.0, stream.0, correlation.0, kernel.grid), (1, 7, 5, [4, 2, 1]));
    assert_eq!((process.identity.pid, process.identity.rank, process.warnings), (9, Some(3), vec![]));
}

#[test]
fn other_spellings_change_nothing() {
    let (plain, _) = import(document(&[CALL, &kernel("gemm")])).unwrap();
    let of_2021 = r#"{"args": {"grid": ["4", 2.0, 1], "correlation": "5"}, "dur": "3e-3", "ts": "1700000000000004.250",
        "tid": "stream 7", "pid": "1", "name": "g\u0065mm", "cat": "Kernel", "ph": "X"}"#;
    let unknown = r#"{"ph": "Z", "cat": "kernel", "args": [[{"ph": "X"}]]}, null, {"ph": "X", "cat": "new", "ts": []}"#;
    for text in [document(&[CALL, unknown, of_2021]).replace('\n', "\r\n"), format!("[{CALL},{},]", kernel("gemm"))] {
        let (events, process) = import(text).unwrap();
        assert_eq!((events, process.warnings), (plain.clone(), vec![]));
    }
}

#[test]
fn times_may_be_zero_or_negative() {
    let at = |time| kernel("k").replace("1700000000000004.25", time);
    let (events, process) = import(document(&[&at("0"), &at("-2")])).unwrap();
    let times: Vec<_> = events.iter().map(|event| event.begin.0 as i64 + process.identity.wall_offset_ns).collect();
    assert_eq!((times, events[0].begin), (vec![-2000, 0], Nanos(1)));
}

#[test]
fn names_with_unescaped_quotes_are_kept() {
    for name in [r#"say "hi" twice"#, r#"odd " one"#, r#"f("a", "b")"#, r#"""#, r#"{"k": "v"} x"#, r"ends in \"] {
        let (events, process) = import(document(&[&kernel("before"), &kernel(name), &kernel("after")])).unwrap();
        assert_eq!(kernel_names(&events, &process), ["before", name, "after"]);
        assert!(process.warnings.iter().any(|warning| warning.starts_with("1 events have unescaped quotes")), "{name}");
    }
}

#[test]
fn what_cannot_be_mended_is_skipped_and_counted() {
    let broken = kernel("lost").replace(r#""ts":"#, "\0\0 ] ts");
    let untimed = kernel("lost").replace("0.003", "null");
    for (entries, kept) in [([&*broken, &untimed, &kernel("kept")], 1), ([&kernel("kept"), &*untimed, &broken], 1)] {
        let (events, process) = import(document(&entries)).unwrap();
        assert_eq!(
            (events.len(), process.dropped, process.identity.rank),
            (kept, 2, Some(3)),
            "{:?}",
            process.warnings
        );
    }
    let bad_heading = document(&[&kernel("kept")]).replace("1, \"traceEvents", "{1 2}, \"traceEvents");
    assert_eq!(import(bad_heading).unwrap().0.len(), 1);
}

#[test]
fn a_file_cut_anywhere_gives_its_whole_events_and_says_so() {
    let text = document(&[CALL, &kernel("a"), &kernel("b")]);
    for length in 0..text.len() {
        let whole_events = text[..length.min(text.rfind(']').unwrap())].matches("}}").count();
        match import(&text[..length]) {
            Ok((events, process)) => {
                assert_eq!((events.len(), process.ending), (whole_events, Ending::CutOff), "at {length}");
                assert!(process.warnings[0].contains("cut off"));
            }
            Err(error) => assert_eq!(whole_events, 0, "at {length}: {error}"),
        }
    }
}

#[test]
fn events_that_straddle_reads_are_taken_once() {
    let entries: Vec<_> = (0..6000).map(|index| kernel(&format!("k{index} \"q\""))).collect();
    let (events, process) = import(format!("[{}]", entries.join(","))).unwrap();
    assert_eq!((events.len(), process.dropped), (6000, 0));
}

#[test]
fn limits_and_other_files_get_their_reasons() {
    let why = |text: String| import(text).unwrap_err().to_string();
    assert!(why("[".repeat(100_000)).contains("nested more than 128 levels"));
    assert!(why(document(&[&kernel(&"n".repeat(MAX_NAME_BYTES + 1))])).contains("name longer than 1 MiB"));
    assert!(why(r#"{"model": "bert", "layers": 12}"#.into()).contains(r#"keys ["model", "layers"]"#));
    assert!(why("[1, 2]".into()).contains("list of something other"));
    assert!(why(document(&[r#"{"ph": "X", "cat": "v8", "ts": 1, "dur": 1}"#])).contains("Chrome trace that PyTorch"));
}

#[test]
fn no_mutation_panics_or_hangs() {
    let text = document(&[CALL, &kernel("a"), &kernel("b")]).into_bytes();
    let mut random = fastrand::Rng::with_seed(4);
    let mut read_on = 0;
    for _ in 0..5000 {
        let mut bytes = text.clone();
        for _ in 0..random.usize(1..6) {
            let at = random.usize(..bytes.len());
            bytes.splice(at..at + random.usize(..2), random.choice(*b"\"\\{}[],:-e9.\xff "));
        }
        read_on += usize::from(import(bytes).is_ok_and(|(events, _)| (1..=3).contains(&events.len())));
    }
    assert!(read_on > 4000, "{read_on}");
}

#[test]
fn functions_fall_into_their_classes() {
    let class = |name| format!("{:?}", names::operation(name)).split(['(', ' ']).next().unwrap().to_owned();
    let classes = [
        ("Launch", "cudaLaunchKernelExC cuLaunchKernel hipExtModuleLaunchKernel cudaLaunchCooperativeKernel"),
        ("GraphLaunch", "cudaGraphLaunch hipGraphLaunch"),
        ("Copy", "cudaMemcpy2DAsync hipMemcpyWithStream"),
        ("Wait", "cudaDeviceSynchronize cuCtxSynchronize hipEventSynchronize"),
        ("Alloc", "cudaMalloc cudaHostAlloc cuMemCreate hipHostMalloc"),
        ("Free", "cudaFreeAsync cuMemRelease"),
        ("Other", "cudaStreamWaitEvent cudaLaunchHostFunc cudaGraphAddMemcpyNode cuMemGetAllocationGranularity"),
    ];
    for (expected, functions) in classes {
        functions.split(' ').for_each(|function| assert_eq!(class(function), expected, "{function}"));
    }
}
