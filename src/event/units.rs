//! The units and identities that events are made of.

/// A reading of the processor's cycle counter. Only the recorder sees these: the writer turns them into [`Nanos`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticks(pub u64);

/// A moment on the traced host's `CLOCK_MONOTONIC`. Durations are plain integers whose names end in `_ns`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Nanos(pub u64);

impl Nanos {
    /// The nanoseconds from `earlier` to this moment, or 0 if it is not earlier.
    pub fn since(self, earlier: Nanos) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

/// The kernel's id of a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Thread(pub u32);

/// A device's ordinal in its process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Device(pub u16);

impl Device {
    /// The device with this ordinal. Negative means none, as it does in the C API.
    pub fn from_ordinal(ordinal: i32) -> Option<Device> {
        u16::try_from(ordinal).ok().filter(|&index| index != u16::MAX).map(Device)
    }

    pub fn ordinal(device: Option<Device>) -> i32 {
        device.map_or(-1, |device| device.0.into())
    }
}

/// A stream's handle, or whatever number a reporting runtime gives it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Stream(pub u64);

impl Stream {
    /// CUDA's legacy default stream.
    pub const DEFAULT: Stream = Stream(0);
    /// The default stream of the calling thread.
    pub const PER_THREAD: Stream = Stream(2);
}

/// Ties a call to the device work that it caused. Unique in its process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Correlation(pub u64);

impl Correlation {
    /// On device work: no call is known to have caused it.
    pub const NONE: Correlation = Correlation(0);
}

/// An address on a device or in the traced process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(pub u64);

/// An index into a process's [`Names`](super::Names).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NameId(pub u32);

impl NameId {
    /// The empty name.
    pub const NONE: NameId = NameId(0);
}

/// Identifies what a graph held when it was launched. Graphs with the same contents share an id, and 0 is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GraphId(pub u32);

/// Identifies a call stack in its process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(pub u32);

impl StackId {
    pub const NONE: StackId = StackId(0);
}
