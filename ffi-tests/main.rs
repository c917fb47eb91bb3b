//! Builds and runs the C and C++ programs of `programs/` and `examples-c/` against the real libraries.

mod examples;
mod plugins;
mod released;
mod toolchain;

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::sync::OnceLock;

use toolchain::*;

/// What a harness finds in its process.
#[derive(Clone, Copy, PartialEq)]
enum Needs {
    Nothing,
    /// The simulated driver, linked.
    Driver,
    /// That, with the shim preloaded. `GPUTAP_SOURCES_AUTO` then means the same on every machine.
    Hooks,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Linked,
    Loaded,
    AddressSanitizer,
    Valgrind,
}

struct Harness {
    source: &'static str,
    needs: Needs,
    /// Linked and loaded: the program, and what it printed.
    built: [OnceLock<std::path::PathBuf>; 2],
    printed: [OnceLock<String>; 2],
}

impl Harness {
    fn build(&self, way: Way) -> std::path::PathBuf {
        let mut flags = match way {
            Way::Loaded => vec!["-DGPUTAP_DLOPEN"],
            Way::AddressSanitizer => vec!["-lgputap", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
            Way::Linked | Way::Valgrind => vec!["-lgputap"],
        };
        flags.extend((self.needs != Needs::Nothing).then_some("-lcuda"));
        compile(&format!("ffi-tests/programs/{}", self.source), &format!("{}-{way:?}", self.source), &flags)
    }

    /// Runs it in a folder of its own, and returns what it printed.
    fn run(&self, way: Way) -> String {
        let built = |way| self.built[way as usize].get_or_init(|| self.build(way));
        let mut command = match way {
            Way::Linked | Way::Loaded => Command::new(built(way)),
            Way::AddressSanitizer => Command::new(self.build(way)),
            Way::Valgrind => valgrind(built(Way::Loaded)),
        };
        let folder = tempfile::tempdir_in(scratch()).unwrap();
        if self.source == "second_copy.c" {
            fs::create_dir(folder.path().join("copy")).unwrap();
            fs::copy(libraries().join("libgputap.so"), folder.path().join("copy/libgputap.so")).unwrap();
        }
        prepare(&mut command, self.needs != Needs::Nothing).current_dir(&folder);
        if self.needs == Needs::Hooks {
            command.env("LD_PRELOAD", libraries().join("libgputap_preload.so"));
        }
        let Printed { stdout, stderr } = run(command.env("ASAN_OPTIONS", "verify_asan_link_order=0"));
        assert_eq!(stderr, "");
        if self.source == "recording.c" {
            let launches = |trace| report(&folder.path().join(trace))["processes"][0]["calls"]["launch"].clone();
            assert_eq!([launches("first"), launches("second")], [15, 3]);
        }
        stdout
    }

    fn printed(&self, way: Way) -> &str {
        self.printed[way as usize].get_or_init(|| self.run(way))
    }
}

macro_rules! harnesses {
    ($($name:ident . $extension:ident: $needs:ident,)*) => {
        static HARNESSES: &[&Harness] = &[$(&$name::HARNESS),*];
        $(mod $name {
            use super::*;

            pub static HARNESS: Harness = Harness {
                source: concat!(stringify!($name), ".", stringify!($extension)),
                needs: Needs::$needs,
                built: [OnceLock::new(), OnceLock::new()],
                printed: [OnceLock::new(), OnceLock::new()],
            };

            #[test]
            fn linked() {
                HARNESS.printed(Way::Linked);
            }

            #[test]
            fn by_dlopen() {
                HARNESS.printed(Way::Loaded);
            }

            #[test]
            fn under_address_sanitizer() {
                if has_address_sanitizer() || skipped(HARNESS.source, "AddressSanitizer") {
                    HARNESS.run(Way::AddressSanitizer);
                }
            }

            #[test]
            fn under_valgrind() {
                if has_valgrind() || skipped(HARNESS.source, "Valgrind") {
                    HARNESS.run(Way::Valgrind);
                }
            }
        })*
    };
}

harnesses! {
    bad_arguments.c: Hooks,
    blocked_call.c: Hooks,
    cpp_header.cpp: Nothing,
    entry_point.c: Driver,
    listener_slots.c: Hooks,
    memory_recorder.c: Nothing,
    profile_host.c: Driver,
    profiler_reentry.c: Nothing,
    profilers.c: Nothing,
    recording.c: Nothing,
    reporting.c: Nothing,
    second_copy.c: Nothing,
    struct_sizes.c: Hooks,
    unregister.c: Nothing,
}

#[test]
fn the_library_exports_what_the_header_declares_and_no_name_of_the_drivers() {
    let listed = run(Command::new("nm").args(["-D", "--defined-only"]).arg(libraries().join("libgputap.so"))).stdout;
    let names = listed.lines().filter_map(|line| line.rsplit(' ').next());
    let (public, others): (BTreeSet<_>, BTreeSet<_>) =
        names.partition(|name| name.starts_with("gputap") && !name.starts_with("gputap_"));
    assert_eq!(public, declared());
    assert!(!others.iter().any(|name| name.starts_with("cu") || *name == "dlsym"), "{others:?}");
}

#[test]
fn working_programs_call_every_export_by_linking_and_by_dlopen() {
    for way in [Way::Linked, Way::Loaded] {
        let working = HARNESSES.iter().filter(|harness| harness.source != "bad_arguments.c");
        let lines = working.flat_map(|harness| harness.printed(way).lines());
        let called: BTreeSet<_> = lines.filter_map(|line| line.strip_prefix("called ")).collect();
        assert_eq!(called, declared(), "{way:?}");
    }
}

#[test]
fn the_core_preloaded_by_mistake_names_the_shim() {
    let core = libraries().join("libgputap.so");
    let shim = libraries().join("libgputap_preload.so");
    let said = run(prepare(&mut Command::new("true"), false).env("LD_PRELOAD", &core)).stderr;
    assert_eq!(
        said,
        format!("gputap: preloading {} traces nothing: preload {} instead\n", core.display(), shim.display())
    );
}

#[test]
fn the_headers_suit_strict_compilers() {
    let strict = ["-fsyntax-only", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"];
    let check = |compiler, flags: &[&str], header| {
        run(Command::new(compiler).args(strict).args(flags).arg(root().join("include").join(header)));
    };
    check("cc", &["-std=c99", "-xc"], "gputap.h");
    check("c++", &["-std=c++17", "-fno-exceptions", "-fno-rtti", "-xc++"], "gputap.hpp");
    check("c++", &["-std=c++20", "-DGPUTAP_DLOPEN", "-xc++"], "gputap.hpp");
}
