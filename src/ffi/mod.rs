//! The C ABI. The doc comments on public items here become `include/gputap.h`.

#![allow(non_snake_case, clippy::missing_safety_doc)]

mod status;

mod arguments;
#[allow(dead_code, reason = "some constants are for the header alone")]
mod events;
mod forward;
/// cbindgen:ignore
mod frameworks;
mod listener;
mod memory;
mod profiler;
#[allow(dead_code, reason = "some constants are for the header alone")]
mod ranges;
mod recording;
mod report;
mod session;
mod sources;

#[cfg(all(test, feature = "cli"))]
mod tests {
    #[test]
    fn the_committed_header_is_cbindgens_output() {
        let generated = include_str!(concat!(env!("OUT_DIR"), "/gputap.h"));
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/include/gputap.h");
        if std::env::var_os("GPUTAP_UPDATE_HEADER").is_some() {
            std::fs::write(path, generated).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == generated, "run `GPUTAP_UPDATE_HEADER=1 cargo test header`");
    }
}
