//! The call log of `GPUTAP_SIM_LOG`: one JSON line per call, written straight to the file as the call returns.

use std::fmt::{Display, Write as _};
use std::fs::{self, File};
use std::io::Write as _;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering;

use crate::memory::Totals;
use crate::settings::NEVER;
use crate::work::Work;
use crate::{os, state};

#[derive(Default)]
pub struct Log {
    folder: Option<PathBuf>,
    file: Option<File>,
}

impl Log {
    pub fn new() -> Self {
        let folder = std::env::var_os("GPUTAP_SIM_LOG").filter(|folder| !folder.is_empty());
        Self { folder: folder.and_then(|folder| std::path::absolute(folder).ok()), file: None }
    }

    pub fn is_on(&self) -> bool {
        self.folder.is_some()
    }

    pub fn write(&mut self, line: String) {
        let Some(folder) = &self.folder else { return };
        let open = || {
            fs::create_dir_all(folder)?;
            // It has the kernels' arguments, and its name is easy to guess.
            let mut options = File::options();
            options
                .create(true)
                .append(true)
                .mode(0o600)
                .custom_flags(crate::os::O_NOFOLLOW)
                .open(folder.join(format!("{}.jsonl", std::process::id())))
        };
        let file = self.file.take().map_or_else(open, Ok);
        match file.and_then(|mut file| file.write_all(line.as_bytes()).map(|()| file)) {
            Ok(file) => self.file = Some(file),
            Err(error) => {
                os::complain(&format!("the simulator cannot write its log in {}: {error}", folder.display()));
                self.folder = None;
            }
        }
    }
}

/// A JSON object in the making.
#[derive(Default)]
pub struct Line {
    fields: String,
    copies: Vec<Line>,
    /// What a graph launch ran.
    pub ran: Option<Vec<Line>>,
    pub captured: bool,
}

impl Line {
    pub fn of_call(function: &str, class: &str) -> Self {
        let mut line = Self::default();
        line.text("function", function);
        match class {
            "" => line.value("class", "null"),
            class => line.text("class", class),
        }
        line.value("thread", os::system_thread());
        line.value("call_begin_ns", os::monotonic());
        line
    }

    pub fn value(&mut self, key: &str, value: impl Display) {
        let _ = write!(self.fields, "\"{key}\":{value},");
    }

    pub fn text(&mut self, key: &str, text: &str) {
        let escape = |c: char| match c {
            '"' | '\\' | ..' ' => format!("\\u{:04x}", c as u32),
            _ => c.to_string(),
        };
        self.value(key, format_args!("\"{}\"", text.chars().map(escape).collect::<String>()));
    }

    fn list(&mut self, key: &str, items: impl IntoIterator<Item: ToString>) {
        let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
        self.value(key, format_args!("[{}]", items.join(",")));
    }

    /// An allocation or a free. Memory on the host has no device.
    pub fn memory(&mut self, kind: &str, address: u64, bytes: u64, device: Option<usize>) {
        self.text("memory", kind);
        self.value("address", address);
        self.value("bytes", bytes);
        self.value("memory_device", device.map_or("null".into(), |device| device.to_string()));
    }

    pub fn work(&mut self, work: &Work) {
        match work {
            Work::Kernel(launch) => {
                self.text("kernel", launch.kernel.text());
                self.value("handle", launch.function);
                self.list("grid", launch.grid);
                self.list("block", launch.block);
                self.value("shared", launch.shared);
                self.list("arg_sizes", launch.kernel.parameters.iter().map(|parameter| parameter.len()));
                let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
                let arguments = launch.kernel.parameters.iter().map(|range| &launch.arguments[range.clone()]);
                self.list("args", arguments.map(|bytes| format!("\"{}\"", hex(bytes))));
            }
            Work::Copy(transfer) => {
                let mut copy = Self::default();
                copy.text("direction", transfer.direction());
                copy.value("bytes", transfer.bytes());
                for (name, side) in [("src", &transfer.from), ("dst", &transfer.to)] {
                    copy.value(name, side.array.unwrap_or(side.address));
                    copy.text(&format!("{name}_memory"), &format!("{:?}", side.kind).to_lowercase());
                    let device = if side.on_device() { side.device.to_string() } else { "null".into() };
                    copy.value(&format!("{name}_device"), device);
                }
                self.copies.push(copy);
            }
            Work::Fill(fill) => {
                self.value("address", fill.address);
                self.value("bytes", fill.bytes());
                self.value("value", fill.value);
            }
            Work::Alloc { address, bytes, device } => self.memory("graph", *address, *bytes, Some(*device)),
            Work::WaitEvent(event) | Work::RecordEvent(event) => self.value("event", event),
            Work::Free(_) | Work::Host(_) | Work::Child(_) | Work::Empty => {}
        }
    }

    /// The device times of the work just described.
    pub fn times(&mut self, work: &Work, start: u64, end: u64) {
        match (work, self.copies.last_mut()) {
            (Work::Copy(_), Some(copy)) => copy.span(start, end),
            _ => self.span(start, end),
        }
    }

    pub fn span(&mut self, start: u64, end: u64) {
        for (key, time) in [("start_ns", start), ("end_ns", end)] {
            match time {
                NEVER => self.value(key, "null"),
                _ => self.value(key, time - state::SKIPPED.load(Ordering::Relaxed)),
            }
        }
    }

    pub fn finish(mut self, status: u32, correlation: u32, totals: &Totals) -> String {
        self.value("status", status);
        self.value("captured", self.captured);
        self.list("totals", totals.devices);
        self.value("pinned", totals.pinned);
        if correlation != 0 {
            self.value("correlation", correlation);
        }
        self.value("call_end_ns", os::monotonic());
        self.close() + "\n"
    }

    fn close(mut self) -> String {
        if !self.copies.is_empty() {
            let copies = std::mem::take(&mut self.copies);
            self.list("copies", copies.into_iter().map(Self::close));
        }
        if let Some(ran) = self.ran.take() {
            self.list("ran", ran.into_iter().map(Self::close));
        }
        format!("{{{}}}", self.fields.trim_end_matches(','))
    }
}
