//! The status block: what a process is doing now. The tags are part of the format.
//!
//! It stands alone, so that a hang can be judged from the ends of a thousand files. Every time in it is a
//! [`Nanos`](crate::event::Nanos), and 0 means never.

use prost::Message;

use super::meta::{Name, Timing};
use crate::event::Communicator;

/// The heartbeat. The latest one counts. One that is made from a ring has only the first four fields.
#[derive(Clone, PartialEq, Message)]
pub struct Status {
    #[prost(uint64, tag = "1")]
    pub at: u64,
    /// The records that found the ring full.
    #[prost(uint64, tag = "2")]
    pub dropped: u64,
    /// The record of each call that has not returned. A thread has two if a call of NCCL's has made one of CUDA's.
    #[prost(message, repeated, tag = "3")]
    pub open_calls: Vec<Words>,
    /// [`RUNNING`], [`FINISHED`] or [`RECOVERED`].
    #[prost(uint32, tag = "4")]
    pub state: u32,
    /// Add it to `at` to get nanoseconds since 1970.
    #[prost(sint64, optional, tag = "5")]
    pub wall_offset_ns: Option<i64>,
    #[prost(message, optional, tag = "6")]
    pub totals: Option<Totals>,
    /// None unless progress marks or device timing follow the streams.
    #[prost(message, optional, tag = "7")]
    pub streams: Option<Streams>,
    #[prost(message, repeated, tag = "8")]
    pub communicators: Vec<CommunicatorProgress>,
    /// Those that the records in this block refer to.
    #[prost(message, repeated, tag = "9")]
    pub names: Vec<Name>,
    /// Since when the recording has been paused. Streams, and all totals but those of memory, stand still meanwhile.
    #[prost(uint64, tag = "10")]
    pub paused_since: u64,
    /// The id of the latest [request](super::request), and when it was carried out.
    #[prost(fixed64, tag = "11")]
    pub answered: u64,
    #[prost(uint64, tag = "12")]
    pub answered_at: u64,
    /// The latest change of device timing.
    #[prost(message, optional, tag = "13")]
    pub timing: Option<Timing>,
    #[prost(bool, tag = "14")]
    pub simulated: bool,
    /// When the latest pause ended. A call that began during it is not among `open_calls`.
    #[prost(uint64, tag = "15")]
    pub resumed_at: u64,
}

/// A quiet process's heartbeats take each other's place, within this distance of the file's end.
pub const MAX_REWRITTEN_BYTES: u64 = 4 << 20;

pub const RUNNING: u32 = 0;
/// The process wrote everything itself.
pub const FINISHED: u32 = 1;
/// The blocks since the process's own last one came from its ring, after its death.
pub const RECOVERED: u32 = 2;

/// A [record](super::record) whose times are nanoseconds.
#[derive(Clone, PartialEq, Message)]
pub struct Words {
    #[prost(uint64, repeated, tag = "1")]
    pub words: Vec<u64>,
}

/// Sums over every event that has reached the writer since the recording began.
#[derive(Clone, PartialEq, Message)]
pub struct Totals {
    #[prost(uint64, tag = "1")]
    pub since: u64,
    /// When a traced call last returned.
    #[prost(uint64, tag = "2")]
    pub last_call_at: u64,
    /// When the last operation that has device times ended.
    #[prost(uint64, tag = "3")]
    pub last_work_at: u64,
    #[prost(message, repeated, tag = "4")]
    pub devices: Vec<DeviceTotals>,
}

#[derive(Clone, PartialEq, Message)]
pub struct DeviceTotals {
    /// None for calls that have no device, and for pinned host memory.
    #[prost(uint32, optional, tag = "1")]
    pub device: Option<u32>,
    #[prost(uint64, tag = "2")]
    pub launches: u64,
    #[prost(uint64, tag = "3")]
    pub graph_launches: u64,
    #[prost(uint64, tag = "4")]
    pub copies: u64,
    #[prost(uint64, tag = "5")]
    pub fills: u64,
    #[prost(uint64, tag = "6")]
    pub waits: u64,
    #[prost(uint64, tag = "7")]
    pub allocs: u64,
    #[prost(uint64, tag = "8")]
    pub frees: u64,
    #[prost(uint64, tag = "9")]
    pub collectives: u64,
    /// The bytes of the copies that calls asked for. Those inside graphs are not among them.
    #[prost(uint64, tag = "10")]
    pub h2d_bytes: u64,
    #[prost(uint64, tag = "11")]
    pub d2h_bytes: u64,
    #[prost(uint64, tag = "12")]
    pub d2d_bytes: u64,
    /// The time that threads have spent in waits which have returned.
    #[prost(uint64, tag = "13")]
    pub wait_ns: u64,
    /// The union of the operations that have device times, or None if there has been none.
    #[prost(uint64, optional, tag = "14")]
    pub busy_ns: Option<u64>,
    #[prost(uint64, tag = "15")]
    pub allocated_bytes: u64,
    #[prost(uint64, tag = "16")]
    pub reserved_bytes: u64,
    #[prost(uint64, tag = "17")]
    pub peak_allocated_bytes: u64,
    #[prost(uint64, tag = "18")]
    pub peak_reserved_bytes: u64,
}

/// How far the devices have got. It is kept apart from the ring, so dropped records do not change it.
#[derive(Clone, PartialEq, Message)]
pub struct Streams {
    /// When the driver last answered. It falls behind `at` if the driver blocks the thread that asks.
    #[prost(uint64, tag = "1")]
    pub checked_at: u64,
    /// When some operation was last seen to have finished.
    #[prost(uint64, tag = "2")]
    pub advanced_at: u64,
    /// The streams with operations that are not known to have finished.
    #[prost(message, repeated, tag = "3")]
    pub unfinished: Vec<StreamProgress>,
    #[prost(message, repeated, tag = "4")]
    pub samples: Vec<BusySamples>,
    /// The graph launches that have been submitted, and those of them that are known to have finished.
    #[prost(uint64, tag = "5")]
    pub graphs_submitted: u64,
    #[prost(uint64, tag = "6")]
    pub graphs_finished: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct StreamProgress {
    #[prost(uint32, tag = "1")]
    pub device: u32,
    #[prost(uint64, tag = "2")]
    pub stream: u64,
    /// How many operations are not known to have finished.
    #[prost(uint64, tag = "3")]
    pub operations: u64,
    /// The driver has said that some of them have not. Otherwise it could not be asked, and all may have.
    #[prost(bool, tag = "4")]
    pub confirmed: bool,
    /// Since when the stream has stood where it is: its last advance, or the first candidate's submission.
    #[prost(uint64, tag = "5")]
    pub since: u64,
    /// The calls that submitted the oldest unfinished operation, and the few that cannot be told from it, oldest
    /// first. NCCL's kernel is always apart from other work, and comes after the collectives that it runs.
    #[prost(message, repeated, tag = "6")]
    pub candidates: Vec<Words>,
    /// The stream is known to have reached the first candidate, and so waits for no other stream before it.
    #[prost(bool, tag = "7")]
    pub reached: bool,
}

/// How often a device was looked at, and how often it then had unfinished work.
#[derive(Clone, PartialEq, Message)]
pub struct BusySamples {
    #[prost(uint32, tag = "1")]
    pub device: u32,
    #[prost(uint64, tag = "2")]
    pub looks: u64,
    #[prost(uint64, tag = "3")]
    pub busy: u64,
}

/// What the host has asked of one communicator. Dropped records and pauses do not change it.
#[derive(Clone, PartialEq, Message)]
pub struct CommunicatorProgress {
    #[prost(message, required, tag = "1")]
    pub communicator: Communicator,
    /// The sequence number of the last collective that was entered.
    #[prost(uint64, tag = "2")]
    pub entered: u64,
    /// The latest calls, oldest first: a few while the process is quiet, and otherwise one.
    #[prost(message, repeated, tag = "3")]
    pub latest: Vec<Words>,
    #[prost(message, repeated, tag = "4")]
    pub peers: Vec<PeerProgress>,
    /// The program has destroyed or aborted it.
    #[prost(bool, tag = "5")]
    pub ended: bool,
    /// A graph has captured one of its calls.
    #[prost(bool, tag = "6")]
    pub captured: bool,
}

/// The sequence numbers of the last send to a place in the communicator, and of the last receive from it.
#[derive(Clone, PartialEq, Message)]
pub struct PeerProgress {
    #[prost(uint32, tag = "1")]
    pub peer: u32,
    #[prost(uint64, tag = "2")]
    pub sent: u64,
    #[prost(uint64, tag = "3")]
    pub received: u64,
}
