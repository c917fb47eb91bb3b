//! The one event model: what every source produces and every sink, analysis and export consumes.

#![forbid(unsafe_code)]

mod collective;
mod demangle;
mod names;
mod process;
mod ranges;
mod units;
mod window;

pub use collective::*;
pub use demangle::demangle;
pub use names::Names;
pub use process::*;
pub use ranges::OpenRanges;
pub use units::*;
pub use window::*;

/// Something that happened in one process.
///
/// A thread's events come in the order in which they ended. Different threads interleave in batches, and device work
/// may come before or after the call that caused it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event<Time = Nanos> {
    pub thread: Thread,
    pub begin: Time,
    /// Equal to `begin` for what takes no time: memory records and the edges of ranges.
    pub end: Time,
    pub what: What,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum What {
    Call(Call),
    Device(DeviceWork),
    Memory(MemoryChange),
    Range(Range),
}

/// A call that the host made, from its entry to its return.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// The function, such as `cuLaunchKernel`.
    pub api: NameId,
    pub device: Option<Device>,
    pub stream: Stream,
    pub correlation: Correlation,
    /// What the call returned. Anything but 0 is a failure, which did no work.
    pub status: i32,
    /// The stream was being captured, so the work went into a graph and did not run.
    pub captured: bool,
    /// A further copy of the batch that the previous event began. It is no call of its own.
    pub continues: bool,
    pub op: Op,
}

impl Call {
    /// Whether the work that was asked for was accepted to run.
    pub fn took_effect(&self) -> bool {
        self.status == 0 && !self.captured
    }
}

/// What a call asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Launch(Kernel),
    GraphLaunch(GraphId),
    Copy(Transfer),
    Fill {
        bytes: u64,
    },
    Wait(WaitFor),
    /// The change in totals is a [`MemoryChange`] of its own, since not every change has a call.
    Alloc {
        kind: MemoryKind,
        bytes: u64,
    },
    Free {
        kind: MemoryKind,
    },
    /// The kernel that runs it is a launch of its own, inside this call or inside the end of its group.
    Collective(Collective),
    /// A call of no class above.
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Kernel {
    /// As the driver spells it: see [`demangle`].
    pub name: NameId,
    /// The number of blocks.
    pub grid: [u32; 3],
    /// The threads in each block.
    pub block: [u32; 3],
    pub shared_bytes: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Transfer {
    pub direction: Direction,
    pub bytes: u64,
    /// The call returns only when the copy is done.
    pub synchronous: bool,
    /// The host side is ordinary memory, which the driver has to stage.
    pub pageable: bool,
}

/// Declares an enum whose numbers are part of the trace format. `from_code` refuses one from a later version.
macro_rules! coded {
    ($(#[$doc:meta])* $name:ident { $($(#[$attribute:meta])* $variant:ident = $code:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($(#[$attribute])* $variant = $code,)* }

        impl $name {
            pub fn from_code(code: u64) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}
use coded;

coded! {
    Direction {
        #[default]
        Unknown = 0,
        HostToDevice = 1,
        DeviceToHost = 2,
        DeviceToDevice = 3,
        /// From one device to another. Reports count it as device to device.
        Peer = 4,
        HostToHost = 5,
    }
}

coded! {
    WaitFor {
        #[default]
        Stream = 0,
        Context = 1,
        Event = 2,
    }
}

/// An operation as the device ran it, on the host's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceWork {
    pub device: Device,
    pub stream: Stream,
    /// That of its call. All the nodes of a graph carry the launch's.
    pub correlation: Correlation,
    pub work: Work,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Kernel(Kernel),
    Copy(Transfer),
    Fill {
        bytes: u64,
    },
    /// A graph timed as a whole.
    Graph(GraphId),
}

/// An allocation or a free, with the totals after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryChange {
    /// None for host memory, whose totals are kept apart from every device's.
    pub device: Option<Device>,
    pub stream: Stream,
    pub kind: MemoryKind,
    pub address: Address,
    /// Negative for a free.
    pub bytes: i64,
    /// What an allocator has handed out. Equal to `reserved` where no allocator reports.
    pub allocated: u64,
    /// What the process holds from the driver.
    pub reserved: u64,
    /// Where it was allocated. A free has none.
    pub stack: StackId,
    /// What was asked for when the memory had run out. Nothing changed then, so `bytes` is 0. Listeners are not told.
    pub refused: u64,
}

coded! {
    MemoryKind {
        #[default]
        Device = 0,
        Managed = 1,
        /// Page-locked host memory.
        Pinned = 2,
        /// From a stream-ordered pool, or a graph's memory node.
        Pool = 3,
        /// Physical memory of the virtual-memory API. Its address is the handle.
        Virtual = 4,
        Array = 5,
        /// What an allocator says it took from the driver.
        Segment = 6,
        /// What an allocator handed out of a segment.
        Block = 7,
    }
}

/// A named stretch of a host thread's time, or one edge of it. [`OpenRanges`] joins the edges.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Range {
    pub edge: Edge,
    pub kind: RangeKind,
    /// Empty on a closing edge.
    pub name: NameId,
    /// Each domain has its own stack on each thread.
    pub domain: NameId,
    /// Pairs a `Start` with its `End`.
    pub id: u64,
}

coded! {
    Edge {
        /// From the event's begin to its end.
        #[default]
        Whole = 0,
        Push = 1,
        /// Closes the thread's latest `Push` in the domain.
        Pop = 2,
        /// Opens a range that need not nest, and that any thread may end.
        Start = 3,
        End = 4,
        /// A moment.
        Mark = 5,
    }
}

coded! {
    RangeKind {
        /// Named by the program's author.
        #[default]
        User = 0,
        /// A framework's operator.
        Operator = 1,
        /// One iteration of the program's main loop.
        Step = 2,
        /// A Python function.
        Function = 3,
    }
}
