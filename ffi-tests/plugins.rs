//! Libraries that are loaded into an unmodified program.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::toolchain::*;

static HOST: LazyLock<PathBuf> = LazyLock::new(|| compile("ffi-tests/programs/plugin_host.c", "host", &["-lcuda"]));

pub fn plugin(source: &str, name: &str, flags: &[&str]) -> PathBuf {
    compile(source, name, &[&["-shared", "-fPIC"], flags].concat())
}

/// Runs the host under the CLI, and returns what it printed and each RunMetadata that it left.
pub fn run_with(plugins: &[&Path], arguments: &[&str]) -> (Printed, Vec<Vec<u8>>) {
    let folder = tempfile::tempdir_in(scratch()).unwrap();
    let mut command = Command::new(CLI);
    prepare(&mut command, false).env_remove("LD_LIBRARY_PATH").args(["run", "--simulate", "-o"]).arg(folder.path());
    plugins.iter().for_each(|plugin| _ = command.arg("--plugin").arg(plugin));
    let printed = run(command.arg("--").arg(&*HOST).args(arguments));
    assert!(report(folder.path())["processes"][0]["calls"]["launch"].as_u64() > Some(0));
    (printed, profiles_in(folder.path()))
}

fn profiles_in(folder: &Path) -> Vec<Vec<u8>> {
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let profiles = files.filter(|path| path.to_string_lossy().ends_with(".run_metadata.pb"));
    profiles.map(|path| fs::read(path).unwrap()).collect()
}

pub fn holds(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

fn lines_with<'a>(text: &'a str, words: &str) -> Vec<&'a str> {
    text.lines().filter(|line| line.contains(words)).collect()
}

#[test]
fn a_plugin_may_leave_our_symbols_undefined_and_a_forked_child_writes_no_profile() {
    let undefined = plugin("examples-c/profiler_plugin.c", "undefined.so", &[]);
    let (_, profiles) = run_with(&[&undefined], &["fork"]);
    assert_eq!(profiles.len(), 1);
    assert!(holds(&profiles[0], "page faults") && holds(&profiles[0], "cuMemFree"));
}

#[test]
fn a_plugin_that_is_idle_or_broken_or_cannot_start_gets_one_line_and_the_others_run() {
    let source = "ffi-tests/programs/troubled_plugin.c";
    let (idle, troubled) = (plugin(source, "idle.so", &["-DIDLE"]), plugin(source, "troubled.so", &[]));
    let (good, no_library) = (plugin("examples-c/profiler_plugin.c", "good.so", &[]), root().join("Cargo.toml"));
    let (Printed { stderr, .. }, profiles) = run_with(&[&idle, &no_library, &troubled, &good], &[]);
    let advice = "registered nothing; register its listener or profiler in a constructor";
    assert_eq!(lines_with(&stderr, advice), [format!("gputap: the plugin {} {advice}", idle.display())]);
    assert_eq!(lines_with(&stderr, "gputap: cannot load a plugin").len(), 1, "{stderr}");
    assert_eq!(lines_with(&stderr, "busy"), ["gputap: profiler \"troubled\" failed to start: the counters are busy"]);
    assert!(holds(&profiles[0], "page faults"));
}

#[test]
fn a_profile_with_nowhere_to_go_is_reported_and_the_program_runs_on() {
    let profiler = plugin("examples-c/profiler_plugin.c", "homeless.so", &[]);
    for (output, words) in [("", "set GPUTAP_OUTPUT"), ("/dev/null/trace", "cannot write the profilers' data")] {
        let mut command = Command::new(&*HOST);
        prepare(&mut command, true).env("LD_PRELOAD", libraries().join("libgputap_preload.so"));
        let said = run(command.env("GPUTAP_PLUGINS", &profiler).env("GPUTAP_OUTPUT", output)).stderr;
        assert_eq!(lines_with(&said, words).len(), 1, "{said}");
    }
}

#[test]
fn a_plugin_finds_our_symbols_when_the_driver_has_injected_us() {
    let undefined = plugin("examples-c/profiler_plugin.c", "injected.so", &[]);
    let (folder, mut command) = (tempfile::tempdir().unwrap(), Command::new(&*HOST));
    prepare(&mut command, true).env("CUDA_INJECTION64_PATH", libraries().join("libgputap.so"));
    assert_eq!(run(command.env("GPUTAP_PLUGINS", undefined).env("GPUTAP_OUTPUT", folder.path())).stderr, "");
    let profiles = profiles_in(folder.path());
    assert!(holds(&profiles[0], "page faults") && holds(&profiles[0], "gemm(float*, int)"));
}

#[test]
fn threads_that_reach_for_cuda_at_once_are_all_in_the_one_profile() {
    let (_, profiles) = run_with(&[&plugin("examples-c/profiler_plugin.c", "raced.so", &[])], &["threads"]);
    assert_eq!(profiles.len(), 1);
    assert_eq!(String::from_utf8_lossy(&profiles[0]).matches("cuMemAlloc").count(), 8);
}
