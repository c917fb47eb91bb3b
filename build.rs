//! Builds what the CLI carries: libgputap.so, the preload shim, the simulator and the C header.
//!
//! Each lands in `OUT_DIR`, where the CLI embeds it, and the libraries are also copied beside the CLI. Cargo makes one
//! library per package, so the core is a nested build of this package without the `cli` feature, and the others,
//! which need no crates, are compiled by rustc directly.

#[cfg(feature = "cli")]
#[path = "src/ffi/arrange.rs"]
mod arrange;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "cli")]
    carried::build();
}

#[cfg(feature = "cli")]
mod carried {
    use std::path::{Path, PathBuf};
    use std::process::Command;
    use std::{env, fs};

    /// What in `src` no library is made from.
    const CLI_SOURCES: &[&str] = &["main.rs", "cli", "analysis", "import"];

    /// The simulator's libraries: source folder, crate name, soname.
    const SIMULATOR: &[(&str, &str, &str)] = &[
        ("src/sim/driver", "cuda", "libcuda.so.1"),
        ("src/sim/cupti", "cupti", "libcupti.so.13"),
        ("src/sim/nccl", "nccl", "libnccl.so.2"),
    ];

    fn var(name: &str) -> String {
        env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
    }

    pub fn build() {
        let out = PathBuf::from(var("OUT_DIR"));
        let sources = fs::read_dir("src").expect("the package has sources").flatten().map(|entry| entry.path());
        let is_the_clis = |path: &PathBuf| CLI_SOURCES.iter().any(|name| path.ends_with(name));
        for path in sources.filter(|path| !is_the_clis(path)).chain(["Cargo.toml".into()]) {
            println!("cargo::rerun-if-changed={}", path.display());
        }
        fs::create_dir_all(out.join("sim")).expect("OUT_DIR is writable");
        header(&out);

        let mut libraries = vec!["libgputap.so".to_owned(), "libgputap_preload.so".to_owned()];
        libraries.extend(SIMULATOR.iter().map(|(.., soname)| format!("sim/{soname}")));
        let embedded: String = libraries[2..].iter().map(|name| format!("built!({name:?}),")).collect();
        fs::write(out.join("simulator.rs"), format!("&[{embedded}]")).expect("OUT_DIR is writable");
        if env::var_os("CLIPPY_ARGS").is_some() || cfg!(feature = "fuzz") {
            // Nothing that clippy builds is run, and the fuzzers load no library, so empty files serve.
            return libraries.iter().for_each(|name| fs::write(out.join(name), []).expect("OUT_DIR is writable"));
        }

        core(&out);
        let link_core = ["-Wl,--no-as-needed", &format!("-L{}", out.display()), "-lgputap", "-Wl,-rpath,$ORIGIN"];
        let shim = Path::new("src/preload/shim/lib.rs");
        cdylib(shim, "gputap_preload", &out.join("libgputap_preload.so"), &link_core, &["-Cpanic=abort"]);
        for (folder, name, soname) in SIMULATOR {
            cdylib(&Path::new(folder).join("lib.rs"), name, &out.join("sim").join(soname), &["-Wl,-Bsymbolic"], &[]);
        }
        publish(&out, &libraries);
    }

    fn header(out: &Path) {
        let config = cbindgen::Config::from_file("src/ffi/cbindgen.toml").expect("cbindgen's settings are valid");
        let bindings = cbindgen::Builder::new().with_config(config).with_src("src/ffi/mod.rs").generate();
        let mut text = Vec::new();
        bindings.expect("cbindgen reads src/ffi").write(&mut text);
        let text = super::arrange::arrange(&String::from_utf8_lossy(&text));
        fs::write(out.join("gputap.h"), text).expect("OUT_DIR is writable");
    }

    fn core(out: &Path) {
        let (profile, folder) = if var("PROFILE") == "release" { ("library", "library") } else { ("dev", "debug") };
        let mut cargo = Command::new(var("CARGO"));
        cargo.args(["rustc", "--quiet", "--lib", "--crate-type=cdylib", "--no-default-features"]);
        cargo.args(["--profile", profile, "--target", &var("TARGET"), "--target-dir"]).arg(out.join("core"));
        cargo.args(["--", "-Clink-arg=-Wl,-soname,libgputap.so,-z,nodelete,-z,now,-Bsymbolic-functions"]);
        for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("CARGO_FEATURE_")) {
            cargo.env_remove(name);
        }
        run(cargo.env_remove("RUSTC_WORKSPACE_WRAPPER").env_remove("CARGO_BUILD_BUILD_DIR"));
        let built = out.join("core").join(var("TARGET")).join(folder).join("libgputap.so");
        fs::copy(built, out.join("libgputap.so")).expect("the nested build leaves libgputap.so");
    }

    /// Compiles a crate that has no dependencies, unless the same command has done so since its sources changed.
    fn cdylib(root: &Path, name: &str, output: &Path, link_args: &[&str], flags: &[&str]) {
        let dep_info = output.with_extension("d");
        let soname = output.file_name().expect("the output is a file").to_string_lossy();
        let mut rustc = Command::new(var("RUSTC"));
        rustc.args(["--edition=2024", "--crate-type=cdylib", "-O", "-Cstrip=debuginfo", "--crate-name", name]);
        rustc.args(["--target", &var("TARGET")]).args(flags).arg(root);
        rustc.arg(format!("--emit=link={},dep-info={}", output.display(), dep_info.display()));
        rustc.arg("--out-dir").arg(output.parent().expect("the output has a folder"));
        rustc.arg(format!("-Clink-arg=-Wl,-soname,{soname},-z,nodelete"));
        rustc.args(link_args.iter().map(|arg| format!("-Clink-arg={arg}")));
        rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));

        let modified = |path: &str| fs::metadata(path).and_then(|file| file.modified()).ok();
        let built = modified(&output.to_string_lossy());
        let fresh = fs::read_to_string(&dep_info).is_ok_and(|rules| {
            let sources = rules.lines().filter_map(|line| line.strip_suffix(':'));
            sources.chain(["build.rs"]).all(|source| modified(source).is_some_and(|time| Some(time) < built))
        });
        let (command, record) = (format!("{rustc:?}"), output.with_extension("command"));
        if fresh && fs::read_to_string(&record).is_ok_and(|last| last == command) {
            return;
        }
        run(&mut rustc);
        fs::write(record, command).expect("OUT_DIR is writable");
    }

    /// Copies the libraries to `target/<profile>`, by renaming, since a running program may have the old ones mapped.
    fn publish(out: &Path, libraries: &[String]) {
        let build = out.ancestors().find(|folder| folder.ends_with("build"));
        let Some(target) = build.and_then(Path::parent) else { return };
        fs::create_dir_all(target.join("sim")).expect("the target folder is writable");
        for name in libraries {
            let staged = target.join(format!("{name}.new"));
            let copied = fs::copy(out.join(name), &staged).and_then(|_| fs::rename(&staged, target.join(name)));
            copied.expect("the target folder is writable");
        }
        // It is there already after the first build.
        let _ = std::os::unix::fs::symlink("libcuda.so.1", target.join("sim/libcuda.so"));
    }

    fn run(command: &mut Command) {
        assert!(command.status().is_ok_and(|status| status.success()), "failed: {command:?}");
    }
}
