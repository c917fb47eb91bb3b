//! What each release has promised. A folder of `released/` is written once, by `outside/freeze_release.py`.
//!
//! Its `python.txt` and `parquet.txt` need Python, and are checked in `outside/`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::toolchain::*;

/// The keys that hold advice. Their words and judgement may improve, so only their presence is promised.
const ADVICE: &[&str] = &["verdict", "findings", "warnings", "summary", "reason", "file"];

fn releases() -> Vec<PathBuf> {
    let entries = fs::read_dir(root().join("ffi-tests/released")).unwrap().map(|entry| entry.unwrap().path());
    let releases: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    assert!(!releases.is_empty());
    releases
}

fn read(path: PathBuf) -> String {
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// It is compiled with the header in `include`, and none of today's is in reach.
fn build(source: &Path, include: &Path, flags: &[&str]) -> tempfile::TempPath {
    let (compiler, standard) = if source.extension().unwrap() == "c" { ("cc", "gnu11") } else { ("c++", "c++17") };
    let program = tempfile::NamedTempFile::new_in(scratch()).unwrap().into_temp_path();
    let mut command = Command::new(compiler);
    command.arg(format!("-std={standard}")).args(["-Wall", "-Wextra", "-Werror", "-pthread", "-I"]).arg(include);
    run(command.arg(source).arg("-L").arg(libraries()).args(flags).args(["-ldl", "-o"]).arg(&program));
    program
}

/// Each line of abi.h is a fact about the release's header, which the compiler checks against today's.
#[test]
fn no_field_constant_or_signature_has_changed() {
    for release in releases() {
        let mut command = Command::new("cc");
        command.args(["-std=c11", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-xc", "-include"]);
        run(command.arg(root().join("include/gputap.h")).arg(release.join("abi.h")));
    }
}

#[test]
fn every_symbol_is_still_exported() {
    for release in releases() {
        for library in ["libgputap.so", "libgputap_preload.so"] {
            let listed = run(Command::new("nm").args(["-D", "--defined-only"]).arg(libraries().join(library))).stdout;
            let now: BTreeSet<_> = listed.lines().filter_map(|line| line.rsplit(' ').next()).collect();
            let then = read(release.join(format!("{library}.symbols")));
            assert_eq!(then.lines().filter(|name| !now.contains(name)).collect::<Vec<_>>(), [""; 0], "{library}");
        }
    }
}

/// With the release's header it stands for a binary of that day, and with today's for its source compiled again.
#[test]
fn its_programs_still_work() {
    for release in releases() {
        for include in [release.join("include"), root().join("include")] {
            for source in ["program.c", "program.cpp"] {
                let (program, folder) = (build(&release.join(source), &include, &["-lgputap"]), tempfile::tempdir());
                let folder = folder.unwrap();
                let printed = run(prepare(&mut Command::new(&program), false).current_dir(&folder)).stdout;
                assert_eq!(printed, read(release.join(format!("{source}.txt"))), "{source}");
            }
        }
    }
}

#[test]
fn its_commands_and_flags_are_still_known() {
    for release in releases() {
        for line in read(release.join("flags.txt")).lines() {
            let (command, flags) = line.split_once(':').unwrap();
            let help = run(Command::new(CLI).args([command, "--help"])).stdout;
            let words: BTreeSet<_> = help.split(|letter: char| !letter.is_alphanumeric() && letter != '-').collect();
            flags.split_whitespace().for_each(|flag| assert!(words.contains(flag), "{command} has lost {flag}"));
        }
    }
}

/// The Rust and Python files at or below `path`.
fn sources(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|it| it == "rs" || it == "py").then_some(path)),
    }
}

/// A variable counts as read where it is a whole string, which it is not in a message or a comment.
#[test]
fn its_variables_are_still_read() {
    let code = |folder: &str, but: &[&str]| -> String {
        let is_wanted = |path: &PathBuf| !but.iter().any(|other| path.starts_with(root().join(other)));
        sources(root().join(folder)).into_iter().filter(is_wanted).map(read).collect()
    };
    let help = run(Command::new(CLI).args(["run", "--help"])).stdout;
    let (library, simulator, python) =
        (code("src", &["src/cli", "src/sim"]), code("src/sim", &[]), code("python", &[]));
    for release in releases() {
        for line in read(release.join("variables.txt")).lines() {
            let (reader, name) = line.split_once(": ").unwrap();
            let (text, wanted) = match reader {
                "run" => (&help, format!("[env: {name}=")),
                "library" => (&library, format!("{name:?}")),
                "simulator" => (&simulator, format!("{name:?}")),
                "python" => (&python, format!("{name:?}")),
                _ => panic!("{line}"),
            };
            assert!(text.contains(&wanted), "{reader} no longer reads {name}");
        }
    }
}

/// Only a running job has them all, so this goes by the code that writes them.
#[test]
fn its_metrics_and_their_labels_are_still_written() {
    let code = read(root().join("src/cli/live/metrics.rs"));
    assert!(code.contains("gputap_{name}"));
    for release in releases() {
        for line in read(release.join("metrics.txt")).lines() {
            line.split(' ').for_each(|word| assert!(code.contains(&format!("{word:?}")), "{line} has lost {word}"));
        }
    }
}

/// Where `now` lacks or contradicts something in `then`. New keys are no difference.
fn differences(then: &Value, now: &Value, at: &str) -> Vec<String> {
    match (then, now) {
        (Value::Object(then), Value::Object(now)) => {
            let of_key = |(key, then): (&String, _)| match now.get(key) {
                None => vec![format!("{at}.{key} is gone")],
                Some(_) if ADVICE.contains(&key.as_str()) => Vec::new(),
                Some(now) => differences(then, now, &format!("{at}.{key}")),
            };
            then.iter().flat_map(of_key).collect()
        }
        (Value::Array(then), Value::Array(now)) if then.len() == now.len() => {
            let pairs = then.iter().zip(now).enumerate();
            pairs.flat_map(|(index, (then, now))| differences(then, now, &format!("{at}[{index}]"))).collect()
        }
        _ if then == now => Vec::new(),
        _ => vec![format!("{at} was {then} and is {now}")],
    }
}

/// Beside each folder of traces is what each command made of it, as `FOLDER.COMMAND.json`.
#[test]
fn its_traces_open_whole_and_give_the_same_answers() {
    for release in releases() {
        let (traces, mut checked) = (release.join("traces"), 0);
        for entry in fs::read_dir(&traces).unwrap() {
            let name = entry.unwrap().file_name().into_string().unwrap();
            let [trace, command, "json"] = name.split('.').collect::<Vec<_>>()[..] else { continue };
            let said = prepare(Command::new(CLI).args([command, "--json", trace]), false).current_dir(&traces).output();
            let said = said.unwrap();
            assert_eq!(String::from_utf8_lossy(&said.stderr), "", "{name}");
            let (then, now) = (serde_json::from_str(&read(traces.join(&name))), serde_json::from_slice(&said.stdout));
            assert_eq!(differences(&then.unwrap(), &now.unwrap(), ""), [""; 0], "{name}");
            checked += 1;
        }
        assert!(checked > 0, "{} has no answers", traces.display());
    }
}

#[test]
fn a_trace_of_a_newer_format_is_refused_with_advice() {
    let (traces, newer) = (releases()[0].join("traces/everything"), tempfile::NamedTempFile::new().unwrap());
    let mut bytes = fs::read(fs::read_dir(traces).unwrap().next().unwrap().unwrap().path()).unwrap();
    bytes[8] = 200;
    fs::write(&newer, bytes).unwrap();
    for command in ["report", "memory", "hang", "metrics"] {
        let said = Command::new(CLI).arg(command).arg(newer.path()).output().unwrap();
        let message = String::from_utf8_lossy(&said.stderr);
        assert!(!said.status.success(), "{command}");
        assert!(message.contains("trace format 200") && message.contains("install a newer"), "{command}: {message}");
    }
}
