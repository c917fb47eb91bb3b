//! All that is known about a traced process apart from its events.

use std::collections::{BTreeMap, HashMap};

use super::{
    Call, Communicator, CommunicatorId, Device, GraphId, NameId, Names, Nanos, StackId, Stream, Thread, Transfer,
    Window,
};

/// It fills in as a trace is read. Whatever an event refers to is there before the event is.
#[derive(Clone, Debug, Default)]
pub struct Process {
    pub identity: Identity,
    pub names: Names,
    pub graphs: HashMap<GraphId, Graph>,
    /// Innermost frame first.
    pub stacks: HashMap<StackId, Vec<Frame>>,
    pub binaries: HashMap<u32, Binary>,
    pub devices: BTreeMap<Device, DeviceInfo>,
    pub communicators: BTreeMap<CommunicatorId, Communicator>,
    pub thread_names: BTreeMap<Thread, String>,
    pub stream_names: BTreeMap<Stream, String>,
    /// As `cuDriverGetVersion` gives it, such as 13020.
    pub driver_version: Option<u32>,
    /// The driver was gputap's simulator, so no time here is a real device's.
    pub simulated: bool,
    /// Each change of the device-timing mode, in order. With none, device work comes from the runtime's own reports.
    pub timing: Vec<Timing>,
    /// None unless `--keep` has trimmed the trace.
    pub window: Option<Box<Window>>,
    /// In order. Calls and ranges went unrecorded in them, and memory changes did not.
    pub pauses: Vec<Pause>,
    /// Events that are known to be missing.
    pub dropped: u64,
    /// The calls that had begun and not returned when the trace ends.
    pub open_calls: Vec<OpenCall>,
    pub ending: Ending,
    /// The last moment at which the process is known to have been recording.
    pub last_seen: Nanos,
    /// What a reader of the results has to know: damage to the file, or trouble that the recorder met.
    pub warnings: Vec<String>,
}

/// Which process it was. This is also the trace file's first message, so the tags are part of the format.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Identity {
    #[prost(string, tag = "1")]
    pub host: String,
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    #[prost(uint32, tag = "3")]
    pub parent_pid: u32,
    #[prost(string, tag = "4")]
    pub boot_id: String,
    #[prost(uint64, tag = "5")]
    pub pid_namespace: u64,
    /// When the process started, in the kernel's clock ticks since boot.
    #[prost(uint64, tag = "6")]
    pub start_time: u64,
    /// Shared by all the processes of one `gputap run`.
    #[prost(string, tag = "7")]
    pub run_id: String,
    #[prost(string, repeated, tag = "8")]
    pub command: Vec<String>,
    #[prost(uint32, optional, tag = "9")]
    pub rank: Option<u32>,
    /// Add it to a [`Nanos`] to get nanoseconds since 1970.
    #[prost(sint64, tag = "10")]
    pub wall_offset_ns: i64,
    /// How many ranks the launcher says that the job has.
    #[prost(uint32, optional, tag = "11")]
    pub world_size: Option<u32>,
    /// The launcher's name for this attempt at the job, which is the same on every host. Empty if it has none.
    #[prost(string, tag = "12")]
    pub job: String,
    /// When the recording began.
    #[prost(uint64, tag = "13")]
    pub recording_since: u64,
}

/// A place in the program's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// A key of [`Process::binaries`], or 0 for code that was made at run time.
    pub binary: u32,
    /// The address as the binary's own tables have it.
    pub address: u64,
}

/// A program or a library, and how to tell that a file is still it. The tags are part of the format.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct Binary {
    #[prost(bytes = "vec", tag = "1")]
    pub path: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub build_id: Vec<u8>,
    /// These two are set only if it has no build id.
    #[prost(uint64, tag = "3")]
    pub size: u64,
    #[prost(int64, tag = "4")]
    pub modified_ns: i64,
}

/// The work that one launch of a graph runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Graph {
    pub kernels: Vec<NameId>,
    pub copies: Vec<Transfer>,
    /// The bytes of each fill.
    pub fills: Vec<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceInfo {
    pub name: String,
    /// As `nvidia-smi -L` prints it.
    pub uuid: String,
    pub memory_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pause {
    pub since: Nanos,
    /// None if the trace ends in it.
    pub until: Option<Nanos>,
}

/// From `since` on, device times come from `mode`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Timing {
    pub since: Nanos,
    pub mode: TimingMode,
    /// Why this mode, as a sentence for the report.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimingMode {
    #[default]
    Off = 0,
    Cupti = 1,
    Events = 2,
}

impl TimingMode {
    /// A number that only a newer gputap knows counts as off.
    pub fn from_number(number: u32) -> Self {
        [Self::Cupti, Self::Events].into_iter().find(|&mode| mode as u32 == number).unwrap_or_default()
    }

    #[cfg(feature = "cli")]
    pub fn name(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Cupti => "cupti",
            Self::Events => "events",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenCall {
    pub thread: Thread,
    pub since: Nanos,
    pub call: Call,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    /// The file stops short and no ring was found, so up to a second of events may be missing.
    #[default]
    CutOff,
    /// The process exited or stopped recording, and wrote everything.
    Finished,
    /// The process ended abruptly, and its last events came from its ring.
    Recovered,
    /// The process is still running.
    Running,
    /// The process was still running when this copy of its trace was taken.
    Snapshot,
}
