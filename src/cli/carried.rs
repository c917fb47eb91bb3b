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
