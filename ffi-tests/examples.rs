//! Each program of `examples-c/` builds, and does what its first line says.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::plugins::{holds, plugin, run_with};
use crate::toolchain::*;

fn example_plugin(source: &str) -> (Printed, Vec<Vec<u8>>) {
    let (printed, profiles) =
        run_with(&[&plugin(&format!("examples-c/{source}"), &format!("example-{source}.so"), &["-lgputap"])], &[]);
    assert!(!printed.stderr.contains("plugin"), "{}", printed.stderr);
    (printed, profiles)
}

#[test]
fn dlopen_profiles_a_step_or_runs_without_the_library() {
    let (program, folder) = (compile("examples-c/dlopen.cpp", "example-dlopen", &[]), tempfile::tempdir().unwrap());
    let start = |library| run(prepare(&mut Command::new(&program), true).arg(library).current_dir(&folder));
    assert!(start("libabsent.so").stdout.starts_with("running without a profiler: libabsent.so"));
    assert_eq!(start("libgputap.so").stderr, "");
    assert!(holds(&fs::read(folder.path().join("step.run_metadata.pb")).unwrap(), "train step"));
}

#[test]
fn listener_prints_launches_and_waits() {
    let (Printed { stdout, .. }, profiles) = example_plugin("listener.cpp");
    let expected = "gemm(float*, int): 4x2x1 blocks of 32x1x3 threads, 2 arguments\ncuStreamSynchronize blocked for ";
    assert!(stdout.starts_with(expected), "{stdout}");
    assert!(profiles.is_empty());
}

#[test]
fn memory_recorder_prints_records_in_order() {
    let stdout = example_plugin("memory_recorder.cpp").0.stdout;
    let [allocation, free, "0 records dropped"] = stdout.lines().collect::<Vec<_>>()[..] else { panic!("{stdout}") };
    assert!(allocation.starts_with("device 0: +4096 bytes") && allocation.ends_with("4096 allocated, 4096 reserved"));
    assert!(free.starts_with("device 0: -4096 bytes") && free.ends_with(" 0 allocated, 0 reserved"));
}

#[test]
fn profiler_plugin_shares_a_profile_with_our_tracer() {
    let profiles = example_plugin("profiler_plugin.c").1;
    assert_eq!(profiles.len(), 1);
    for text in ["page faults", "gemm(float*, int)", "simulated"] {
        assert!(holds(&profiles[0], text), "{text}");
    }
}

#[test]
fn runtime_leaves_a_trace_of_its_own_device() {
    let program = compile("examples-c/runtime.cpp", "example-runtime", &["-lgputap"]);
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(run(prepare(&mut Command::new(program), false).current_dir(&folder)).stderr, "");
    let process = &report(&folder.path().join("toy-trace"))["processes"][0];
    let calls = json!({"launch": 6, "graph_launch": 0, "memcpy": 3, "memset": 0, "wait": 6, "alloc": 1, "free": 1});
    assert_eq!(process["calls"], calls);
    assert_eq!(process["memcpy_bytes"]["h2d"], 3 * 4096);
    assert_eq!([&process["devices"][0]["kernels"], &process["devices"][0]["peak_reserved_bytes"]], [6, 4096]);
    assert!(process["devices"][0]["busy_ns"].as_u64() > Some(0));
}
