//! An `XSpace` that stands alone. No host will shift its times, so they count from its first event.

use std::io::{self, Write};

use super::Space;
use super::plane::{Plane, Value};
use crate::event::*;
use crate::export::describe::Context;
use crate::export::titles::{self, MAX_BYTES};
use crate::export::walk::{Exporter, Heading, Slice};
use crate::import::Trace;

/// An empty plane, which tells an export of ours from a framework's profile.
pub const FIRST_BYTES: &[u8] = b"\x0a\x0e\x12\x0c/host:gputap";
/// XProf's trace viewer gives devices past this many the places of other things.
const MAX_DEVICES: usize = 500;

pub struct XSpaceFile<'a, W> {
    out: W,
    heading: &'a Heading,
    space: Space,
    /// What `Space::end_process` needs of the process that is being added.
    process: Process,
    dropped: u64,
    length_ns: u64,
}

fn too_much(what: &str) -> io::Error {
    io::Error::other(format!("{what}; export fewer processes or a shorter run, or use --format perfetto"))
}

impl<'a, W: Write> XSpaceFile<'a, W> {
    pub fn begin(out: W, heading: &'a Heading) -> Self {
        Self { out, heading, space: Space::new(0, MAX_BYTES), process: Process::default(), dropped: 0, length_ns: 0 }
    }

    fn add(&mut self, context: &Context, event: &Event, lane: usize) -> io::Result<()> {
        self.length_ns = self.length_ns.max(context.time(event.end));
        let added = self.space.add(&context.process, event, lane);
        added.map_err(|_| too_much("an XSpace is one protobuf message, and this one would pass 1 GiB"))
    }
}

impl<W: Write> Exporter for XSpaceFile<'_, W> {
    fn begin_process(&mut self, context: &mut Context, _: &Trace) -> io::Result<()> {
        self.space.end_process(&self.process);
        let Process { identity, devices, thread_names, dropped, .. } = &context.process;
        let label = match identity.rank {
            _ if self.heading.processes == 1 => String::new(),
            Some(rank) => format!(" (rank {rank}, process {})", identity.pid),
            None => format!(" (process {})", identity.pid),
        };
        self.space.begin_process(context.since_1970(Nanos(0)) - self.heading.start_ns, label);
        self.dropped = self.dropped.saturating_add(*dropped);
        self.process = Process { devices: devices.clone(), thread_names: thread_names.clone(), ..Process::default() };
        Ok(())
    }

    fn slice(&mut self, context: &mut Context, slice: &Slice) -> io::Result<()> {
        self.add(context, &slice.event, slice.track.lane)
    }

    fn memory(&mut self, context: &mut Context, event: &Event, change: &MemoryChange) -> io::Result<()> {
        let Some(window) = context.process.window.as_ref().filter(|window| window.since == event.begin) else {
            return self.add(context, event, 0);
        };
        // This change has a device's totals where the window begins. XProf knows only of allocations that it sees made.
        let MemoryChange { device, allocated, reserved, .. } = *change;
        window.held.iter().filter(|held| held.change.device == device).try_for_each(|held| {
            let what = What::Memory(MemoryChange { allocated, reserved, ..held.change });
            self.add(context, &Event { what, ..*event }, 0)
        })
    }

    fn finish(&mut self) -> io::Result<()> {
        let Self { out, heading, length_ns, dropped, .. } = self;
        let mut space = std::mem::replace(&mut self.space, Space::new(0, 0));
        space.end_process(&self.process);
        if space.device_numbers.len() > MAX_DEVICES {
            return Err(too_much(&format!("XProf shows at most {MAX_DEVICES} devices of one file")));
        }
        let mut notes = titles::notes(&Process { simulated: heading.simulated, ..Process::default() }, 0);
        notes.extend((*dropped > 0).then(|| format!("{dropped} events are missing from the trace")));
        notes.extend_from_slice(&heading.warnings);
        let start = u64::try_from(heading.start_ns).unwrap_or(0);
        let times = [("profile_start_time", start), ("profile_stop_time", start.saturating_add(*length_ns))];
        out.write_all(FIRST_BYTES)?;
        space.write(notes, *length_ns, out)?;
        Plane::new(0, "Task Environment".into(), times.map(|(name, ns)| (name, Value::Unsigned(ns))).into()).write(out)
    }
}
