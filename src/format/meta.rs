//! The first block and the definitions, as protocol buffers. The tags are part of the format.

use prost::{Message, Oneof};

use crate::event::{Binary, Communicator, Identity};

/// The first block.
#[derive(Clone, PartialEq, Message)]
pub struct Start {
    #[prost(message, required, tag = "1")]
    pub identity: Identity,
    /// Empty if the ring is in private memory.
    #[prost(bytes = "vec", tag = "2")]
    pub ring_path: Vec<u8>,
    /// The ring carries the same number, so that a later ring at that path is not taken for it.
    #[prost(fixed64, tag = "3")]
    pub ring_token: u64,
}

/// A stretch of the process's log of definitions. The log is the encoding of `list`, so stretches simply concatenate.
#[derive(Clone, PartialEq, Message)]
pub struct Definitions {
    #[prost(message, repeated, tag = "1")]
    pub list: Vec<Definition>,
    /// The log's length in bytes after this stretch.
    #[prost(uint64, tag = "2")]
    pub end: u64,
}

impl Definitions {
    /// The payload for a stretch of the log that ends at `end`.
    pub fn payload(stretch: &[u8], end: u64) -> Vec<u8> {
        [stretch, &Definitions { list: Vec::new(), end }.encode_to_vec()].concat()
    }
}

/// Something that events refer to. It is written before them, and is never dropped.
#[derive(Clone, PartialEq, Message)]
pub struct Definition {
    #[prost(oneof = "Defined", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10")]
    pub defined: Option<Defined>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Defined {
    #[prost(message, tag = "1")]
    Name(Name),
    #[prost(message, tag = "2")]
    Graph(Graph),
    #[prost(message, tag = "3")]
    Device(Device),
    #[prost(message, tag = "4")]
    Driver(Driver),
    /// A warning for whoever reads the results.
    #[prost(string, tag = "5")]
    Note(String),
    #[prost(message, tag = "6")]
    Timing(Timing),
    #[prost(message, tag = "7")]
    Stack(Stack),
    #[prost(message, tag = "8")]
    Binary(NumberedBinary),
    /// A later one with the same id says more, and takes its place.
    #[prost(message, tag = "9")]
    Communicator(Communicator),
    /// A pause comes twice: as it begins, and with its end.
    #[prost(message, tag = "10")]
    Pause(Pause),
}

#[derive(Clone, PartialEq, Message)]
pub struct Pause {
    #[prost(uint64, tag = "1")]
    pub since: u64,
    #[prost(uint64, tag = "2")]
    pub until: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Stack {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    /// Two numbers for each [`Frame`](crate::event::Frame): its binary and its address.
    #[prost(uint64, repeated, tag = "2")]
    pub frames: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct NumberedBinary {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(message, required, tag = "2")]
    pub binary: Binary,
}

#[derive(Clone, PartialEq, Message)]
pub struct Name {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(string, tag = "2")]
    pub text: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Graph {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    /// The id of each kernel's name.
    #[prost(uint32, repeated, tag = "2")]
    pub kernels: Vec<u32>,
    /// Two words for each copy, as in a record.
    #[prost(uint64, repeated, tag = "3")]
    pub copies: Vec<u64>,
    #[prost(uint64, repeated, tag = "4")]
    pub fills: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Device {
    #[prost(uint32, tag = "1")]
    pub ordinal: u32,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub uuid: String,
    #[prost(uint64, tag = "4")]
    pub memory_bytes: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Driver {
    #[prost(uint32, optional, tag = "1")]
    pub version: Option<u32>,
    #[prost(bool, tag = "2")]
    pub simulated: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Timing {
    #[prost(uint64, tag = "1")]
    pub since: u64,
    /// A [`TimingMode`](crate::event::TimingMode).
    #[prost(uint32, tag = "2")]
    pub mode: u32,
    #[prost(string, tag = "3")]
    pub reason: String,
}
