//! Takes the modelled files from `src`, line for line, with loom's atomics and with sizes that can be searched.

use std::path::Path;
use std::{env, fs};

const LOCAL: (&str, &str) = ("thread_local!", "local_cell!");

/// Each file, with the text that is replaced in it.
const FILES: [(&str, &[(&str, &str)]); 3] = [
    ("demand.rs", &[LOCAL]),
    ("format/ring.rs", &[("CHUNK_WORDS: usize = 1024", "CHUNK_WORDS: usize = 4")]),
    ("listener/registry.rs", &[("MAX_LISTENERS: usize = 64", "MAX_LISTENERS: usize = 2"), LOCAL]),
];

fn main() {
    for (name, replacements) in FILES {
        let path = Path::new("../../src").join(name);
        println!("cargo::rerun-if-changed={}", path.display());
        // `include!` takes no inner comments.
        let mut text = fs::read_to_string(&path).unwrap().replace("//!", "//");
        for (from, to) in [("std::sync::atomic", "crate::sync")].iter().chain(replacements) {
            assert!(text.contains(from), "{name} no longer has `{from}`");
            text = text.replace(from, to);
        }
        fs::write(Path::new(&env::var("OUT_DIR").unwrap()).join(path.file_name().unwrap()), text).unwrap();
    }
}
