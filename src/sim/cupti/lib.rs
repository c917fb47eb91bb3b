//! A simulated CUPTI, which watches the simulated driver. `docs/simulator.md` is its manual.
//!
//! `watch` hears from the driver, and passes what it hears to `callbacks` and, as `records`, to `buffers`.

#![allow(non_snake_case, reason = "the exports bear NVIDIA's names")]

#[macro_use]
mod status;

mod activity;
mod buffers;
mod callbacks;
mod clock;
mod ids;
mod queries;
mod records;
mod state;
mod watch;

#[path = "../driver/observer.rs"]
mod observer;
#[allow(dead_code, reason = "the driver uses the rest")]
#[path = "../driver/os.rs"]
mod os;
#[allow(dead_code, reason = "the driver uses the rest")]
#[path = "../driver/pointers.rs"]
mod pointers;
