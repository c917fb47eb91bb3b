//! Writes one Parquet row for each event. Every row says whose it is, so that a fleet's files make one table.

mod table;

use std::io::{self, Write};

use parquet::data_type::ByteArray;
use prost::Message;
use rustc_hash::FxHashMap;

use self::table::{Row, Table};
use super::describe::{Context, Text, holder};
use super::walk::{Exporter, Heading, Slice};
use crate::analysis::window::Trimmed;
use crate::event::*;
use crate::import::Trace;

pub struct Parquet<W> {
    table: Table<W>,
    /// The columns that say which process a row is from.
    whose: Row,
    /// Rows share their texts.
    texts: FxHashMap<usize, ByteArray>,
}

impl<W: Write> Parquet<W> {
    pub fn begin(out: W, heading: &Heading) -> io::Result<Self> {
        Ok(Self { table: Table::new(out, heading.simulated)?, whose: Row::default(), texts: FxHashMap::default() })
    }

    fn cell(&mut self, Text { index, text }: Text) -> Option<ByteArray> {
        (!text.is_empty()).then(|| self.texts.entry(index).or_insert_with(|| (*text).into()).clone())
    }

    fn word(&mut self, context: &mut Context, word: &str) -> Option<ByteArray> {
        self.cell(context.text(word))
    }

    fn row(&mut self, context: &mut Context, kind: &str, device: Option<Device>) -> Row {
        let mut row =
            Row { kind: self.word(context, kind), device: device.map(|device| device.0.into()), ..self.whose.clone() };
        if let Some(DeviceInfo { name, uuid, .. }) =
            device.and_then(|device| context.process.devices.get(&device)).cloned()
        {
            (row.device_name, row.device_uuid) = (self.word(context, &name), self.word(context, &uuid));
        }
        row
    }

    fn call(&mut self, context: &mut Context, call: &Call) -> Row {
        let mut row = self.row(context, if call.continues { "batched_copy" } else { "call" }, call.device);
        let (class, work) = match call.op {
            Op::Launch(kernel) => ("launch", Some(Work::Kernel(kernel))),
            Op::GraphLaunch(_) => ("graph_launch", None),
            Op::Copy(copy) => ("memcpy", Some(Work::Copy(copy))),
            Op::Fill { bytes } => ("memset", Some(Work::Fill { bytes })),
            Op::Wait(_) => ("wait", None),
            Op::Alloc { bytes, .. } => ("alloc", Some(Work::Fill { bytes })),
            Op::Free { .. } => ("free", None),
            Op::Collective(_) => ("collective", None),
            Op::Other => ("other", None),
        };
        if let Some(work) = work {
            self.add_work(context, &mut row, work);
        }
        if let Op::Collective(collective) = &call.op {
            self.add_collective(context, &mut row, collective);
        }
        Row {
            class: self.word(context, class),
            name: self.cell(context.name(call.api)),
            stream: call.device.map(|_| call.stream.0 as i64),
            correlation: known(call.correlation.0),
            status: Some(call.status),
            captured: Some(call.captured),
            ..row
        }
    }

    fn work(&mut self, context: &mut Context, work: &DeviceWork) -> Row {
        let class = match work.work {
            Work::Kernel(_) => "kernel",
            Work::Copy(_) => "memcpy",
            Work::Fill { .. } => "memset",
            Work::Graph(_) => "graph",
        };
        let mut row = self.row(context, "work", Some(work.device));
        self.add_work(context, &mut row, work.work);
        Row {
            class: self.word(context, class),
            name: self.cell(context.label(&What::Device(*work)).1),
            stream: Some(work.stream.0 as i64),
            correlation: known(work.correlation.0),
            ..row
        }
    }

    fn add_work(&mut self, context: &mut Context, row: &mut Row, work: Work) {
        match work {
            Work::Kernel(Kernel { name, grid, block, shared_bytes }) => {
                row.kernel = self.cell(context.name(name));
                [row.grid_x, row.grid_y, row.grid_z] = grid.map(|size| known(size.into()));
                [row.block_x, row.block_y, row.block_z] = block.map(|size| known(size.into()));
                row.shared_bytes = row.grid_x.map(|_| shared_bytes.into());
            }
            Work::Copy(Transfer { direction, bytes, pageable, .. }) => {
                let (word, has_host_side) = match direction {
                    Direction::HostToDevice => ("h2d", true),
                    Direction::DeviceToHost => ("d2h", true),
                    Direction::DeviceToDevice | Direction::Peer => ("d2d", false),
                    Direction::HostToHost => ("h2h", false),
                    Direction::Unknown => ("", false),
                };
                (row.bytes, row.direction) = (known(bytes), self.word(context, word));
                row.pageable = has_host_side.then_some(pageable);
            }
            Work::Fill { bytes } => row.bytes = known(bytes),
            Work::Graph(_) => {}
        }
    }

    fn add_collective(&mut self, context: &mut Context, row: &mut Row, it: &Collective) {
        let communicator = context.process.communicators.get(&it.communicator).cloned().unwrap_or_default();
        let words = [Some(it.kind.word()), it.type_name(), it.reduction_name()];
        [row.collective, row.data_type, row.reduction] = words.map(|word| self.word(context, word?));
        row.communicator = communicator.key_text().and_then(|key| self.word(context, &key));
        (row.communicator_size, row.sequence) = (known(communicator.size.into()), known(it.sequence));
        row.elements = it.count.try_into().ok().filter(|_| !it.kind.is_on_hosts());
        row.bytes = it.bytes().and_then(|bytes| bytes.try_into().ok());
        row.peer = (it.peer >= 0).then_some(it.peer.into());
    }

    fn change(&mut self, context: &mut Context, at: Nanos, change: &MemoryChange) -> Row {
        let class = match change.kind {
            MemoryKind::Device => "device",
            MemoryKind::Managed => "managed",
            MemoryKind::Pinned => "pinned",
            MemoryKind::Pool => "pool",
            MemoryKind::Virtual => "virtual",
            MemoryKind::Array => "array",
            MemoryKind::Segment => "segment",
            MemoryKind::Block => "block",
        };
        Row {
            class: self.word(context, class),
            start_ns: moment(context, at),
            bytes: Some(change.bytes),
            address: known(change.address.0),
            ..self.row(context, "memory", holder(change))
        }
    }

    fn range(&mut self, context: &mut Context, range: &Range) -> Row {
        let class = match range.kind {
            RangeKind::User => "user",
            RangeKind::Step => "step",
            RangeKind::Operator => "operator",
            RangeKind::Function => "function",
        };
        let row = self.row(context, if range.edge == Edge::Mark { "mark" } else { "range" }, None);
        Row { class: self.word(context, class), name: self.cell(context.name(range.name)), ..row }
    }
}

impl<W: Write> Exporter for Parquet<W> {
    fn begin_process(&mut self, context: &mut Context, _: &Trace) -> io::Result<()> {
        let Process { identity, simulated, dropped, last_seen, mut warnings, window, .. } = context.process.clone();
        warnings.extend(Trimmed::of(&context.process).map(|trimmed| trimmed.note()));
        let key = format!("{}-{:08x}", identity.pid, crc32fast::hash(&identity.encode_to_vec()));
        self.whose = Row {
            process: self.word(context, &key),
            run_id: self.word(context, &identity.run_id),
            host: self.word(context, &identity.host),
            pid: Some(identity.pid.into()),
            rank: identity.rank.map(i64::from),
            simulated: Some(simulated),
            ..Row::default()
        };
        let row = Row {
            name: self.word(context, &identity.command.join(" ")),
            start_ns: context.first_seen.and_then(|first| moment(context, first)),
            duration_ns: context.first_seen.and_then(|first| last_seen.since(first).try_into().ok()),
            dropped: dropped.try_into().ok(),
            ..self.row(context, "process", None)
        };
        self.table.push(row)?;
        for warning in &warnings {
            let row = Row { name: self.word(context, warning), ..self.row(context, "warning", None) };
            self.table.push(row)?;
        }
        // The totals after each are left out: they would show peaks that are not the window's.
        window.iter().flat_map(|window| &window.held).try_for_each(|held| {
            let row = self.change(context, held.at, &held.change);
            self.table.push(row)
        })
    }

    fn slice(&mut self, context: &mut Context, Slice { event, cause, unfinished, .. }: &Slice) -> io::Result<()> {
        let thread = Some(event.thread.0.into());
        let mut row = match &event.what {
            What::Call(call) => Row { thread, ..self.call(context, call) },
            What::Range(range) => Row { thread, ..self.range(context, range) },
            What::Device(work) => self.work(context, work),
            What::Memory(change) => return self.memory(context, event, change),
        };
        row.start_ns = moment(context, event.begin);
        row.duration_ns = event.end.since(event.begin).try_into().ok();
        row.call_start_ns = cause.and_then(|cause| moment(context, cause.begin));
        row.status = row.status.filter(|_| !unfinished);
        self.table.push(row)
    }

    fn memory(&mut self, context: &mut Context, event: &Event, change: &MemoryChange) -> io::Result<()> {
        let row = Row {
            thread: known(event.thread.0.into()),
            allocated_bytes: change.allocated.try_into().ok(),
            reserved_bytes: change.reserved.try_into().ok(),
            ..self.change(context, event.begin, change)
        };
        self.table.push(row)
    }

    fn untimed(&mut self, context: &mut Context, work: &DeviceWork) -> io::Result<()> {
        let row = self.work(context, work);
        self.table.push(row)
    }

    fn finish(&mut self) -> io::Result<()> {
        self.table.finish()
    }
}

/// The event model has 0 where the trace does not tell. An id keeps its bits.
fn known(number: u64) -> Option<i64> {
    (number != 0).then_some(number as i64)
}

fn moment(context: &Context, moment: Nanos) -> Option<i64> {
    context.since_1970(moment).try_into().ok()
}
