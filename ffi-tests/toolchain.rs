//! Compiles C and C++ against the libraries that Cargo has built, and runs the result.

use std::collections::BTreeSet;
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

/// A program that runs for this long has deadlocked.
const DEADLINE: Duration = Duration::from_secs(300);

pub const CLI: &str = env!("CARGO_BIN_EXE_gputap");

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn libraries() -> &'static Path {
    Path::new(CLI).parent().unwrap()
}

/// The functions of gputap.h.
pub fn declared() -> BTreeSet<&'static str> {
    let code = include_str!("../include/gputap.h").lines().filter(|line| !line.trim_start().starts_with("//"));
    let before_parenthesis = code.filter_map(|line| line.split_once('(')?.0.rsplit([' ', '*']).next());
    before_parenthesis.filter(|name| name.starts_with("gputap")).collect()
}

/// The folder for what is built, which holds the exports.h that check.h explains.
pub fn scratch() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("ffi").join(libraries().file_name().unwrap());
        let exports: String = declared().iter().map(|name| format!("#define {name} EXPORT({name})\n")).collect();
        fs::create_dir_all(&folder).unwrap();
        let mut staged = tempfile::NamedTempFile::new_in(&folder).unwrap();
        staged.write_all(exports.as_bytes()).unwrap();
        staged.persist(folder.join("exports.h")).unwrap();
        folder
    });
    &FOLDER
}

/// `source` is relative to the repository. Each test gives its own `output`.
pub fn compile(source: &str, output: &str, flags: &[&str]) -> PathBuf {
    let (compiler, standard) = if source.ends_with(".c") { ("cc", "-std=gnu11") } else { ("c++", "-std=c++17") };
    let (mut command, output) = (Command::new(compiler), scratch().join(output));
    command.args([standard, "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-g1", "-pthread", "-Iinclude", source]);
    command.arg("-I").arg(scratch()).arg("-L").arg(libraries()).arg("-L").arg(libraries().join("sim"));
    run(command.args(flags).args(["-ldl", "-o"]).arg(&output).current_dir(root()));
    output
}

/// Gives the command our libraries, the simulated driver if it wants one, and none of the user's settings.
pub fn prepare(command: &mut Command, simulated: bool) -> &mut Command {
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("GPUTAP_")) {
        command.env_remove(name);
    }
    let folders = [libraries().into()].into_iter().chain(simulated.then(|| libraries().join("sim")));
    command.env("LD_LIBRARY_PATH", env::join_paths(folders).unwrap()).env("XDG_CACHE_HOME", scratch())
}

pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

/// Panics unless the command succeeds.
pub fn run(command: &mut Command) -> Printed {
    let files = [(); 2].map(|()| tempfile::tempfile().unwrap());
    command.stdin(Stdio::null()).stdout(files[0].try_clone().unwrap()).stderr(files[1].try_clone().unwrap());
    let (mut child, start) = (command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}")), Instant::now());
    while child.try_wait().unwrap().is_none() {
        if start.elapsed() > DEADLINE {
            child.kill().unwrap();
        }
        thread::sleep(Duration::from_millis(5));
    }
    let [stdout, stderr] = files.map(|mut file| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    });
    let status = child.wait().unwrap();
    assert!(status.success(), "{command:?}: {status}\n{stderr}");
    Printed { stdout, stderr }
}

pub fn report(trace: &Path) -> serde_json::Value {
    serde_json::from_str(&run(Command::new(CLI).args(["report", "--json"]).arg(trace)).stdout).unwrap()
}

pub fn valgrind(program: &Path) -> Command {
    let mut command = Command::new("valgrind");
    command.args(["--quiet", "--error-exitcode=99", "--fair-sched=yes", "--vgdb=no", "--read-inline-info=no"]);
    // Hash tables that live for ever point into the middle of their memory, which counts as possibly lost.
    command.args(["--leak-check=full", "--show-leak-kinds=definite", "--errors-for-leak-kinds=definite"]).arg(program);
    command
}

fn succeeds(command: &mut Command) -> bool {
    command.output().is_ok_and(|output| output.status.success())
}

pub fn has_valgrind() -> bool {
    static FOUND: LazyLock<bool> = LazyLock::new(|| succeeds(Command::new("valgrind").arg("--version")));
    *FOUND
}

pub fn has_address_sanitizer() -> bool {
    static FOUND: LazyLock<bool> = LazyLock::new(|| {
        let (source, program) = (scratch().join("empty.c"), scratch().join("empty"));
        fs::write(&source, "int main(void) {}\n").unwrap();
        succeeds(Command::new("cc").arg("-fsanitize=address,undefined").arg(source).arg("-o").arg(&program))
            && succeeds(&mut Command::new(program))
    });
    *FOUND
}

/// Says so past the test runner's capture, and returns false.
pub fn skipped(program: &str, tool: &str) -> bool {
    let line = format!("skipped: {program} under {tool}, which is missing or does not work here\n");
    std::io::stderr().write_all(line.as_bytes()).unwrap();
    false
}
