//! The files that the CLI carries inside itself, so that one binary is the whole product.

/// A file and its place, relative to the folder that it is unpacked into.
#[derive(Clone, Copy, Hash)]
pub struct Carried {
    pub name: &'static str,
    pub bytes: &'static [u8],
}

macro_rules! built {
    ($name:expr) => {
        Carried { name: $name, bytes: include_bytes!(concat!(env!("OUT_DIR"), "/", $name)) }
    };
}

pub static CORE: Carried = built!("libgputap.so");
pub static SHIM: Carried = built!("libgputap_preload.so");

pub static HEADERS: [Carried; 2] =
    [built!("gputap.h"), Carried { name: "gputap.hpp", bytes: include_bytes!("../../include/gputap.hpp") }];

pub const SIMULATOR_FOLDER: &str = "sim";

/// Each library of the simulator that build.rs made.
pub static SIMULATOR: &[Carried] = include!(concat!(env!("OUT_DIR"), "/simulator.rs"));

macro_rules! python {
    ($($name:literal),*) => {
        [$(Carried {
            name: concat!("python/gputap/", $name),
            bytes: include_bytes!(concat!("../../python/gputap/", $name)),
        }),*]
    };
}

/// The folder that `run` puts on PYTHONPATH. It holds nothing else that a program could import by accident.
pub const PYTHON_STARTUP_FOLDER: &str = "python/startup";

/// The part of the Python package that follows PyTorch, so that `run` needs nothing installed in the program's Python.
pub fn python() -> impl Iterator<Item = Carried> {
    let others = [
        Carried { name: "python/startup/sitecustomize.py", bytes: include_bytes!("run/sitecustomize.py") },
        Carried { name: "python/gputap/include/gputap.h", ..HEADERS[0] },
        Carried { name: "python/gputap/include/gputap.hpp", ..HEADERS[1] },
    ];
    others.into_iter().chain(python!(
        "_core.py",
        "_paths.py",
        "_ranges.py",
        "pytorch/__init__.py",
        "pytorch/_adapter.py",
        "pytorch/_build.py",
        "pytorch/_hooks.py",
        "pytorch/adapter.hpp",
        "pytorch/allocator.cpp",
        "pytorch/fallback/fmt/format.h",
        "pytorch/operators.cpp",
        "pytorch/profiler.cpp",
        "pytorch/xspace.hpp"
    ))
}
