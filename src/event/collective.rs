//! Calls that several processes make together, as NCCL has them.

use super::coded;

/// A process's number for one of its communicators. 0 is one whose creation was not seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CommunicatorId(pub u32);

/// One member's view of a group of ranks. The tags are part of the format.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Communicator {
    /// Its [`CommunicatorId`].
    #[prost(uint32, tag = "1")]
    pub id: u32,
    /// The same for all its members, on any host, and for no other communicator. 0 is unknown.
    #[prost(fixed64, tag = "2")]
    pub key: u64,
    /// This member's place in it, which is not the rank in the job.
    #[prost(uint32, tag = "3")]
    pub rank: u32,
    /// 0 while a split has not yet told.
    #[prost(uint32, tag = "4")]
    pub size: u32,
    /// The id of the communicator that it was split from, or 0.
    #[prost(uint32, tag = "5")]
    pub parent: u32,
    #[prost(uint32, optional, tag = "6")]
    pub device: Option<u32>,
    /// What the program calls it, if anything.
    #[prost(string, tag = "7")]
    pub name: String,
}

/// A process's rank and the job's size, for when no launcher has told them: those of the first of its largest
/// communicators that were split from none. A process that is several members of that one has no rank.
pub fn place_in_job<'a>(communicators: impl Iterator<Item = &'a Communicator> + Clone) -> Option<(u32, u32)> {
    let whole = communicators.clone().filter(|one| one.parent == 0 && one.key != 0 && one.size > 1);
    let world = whole.min_by_key(|one| (std::cmp::Reverse(one.size), one.id))?;
    (communicators.filter(|one| one.key == world.key).count() == 1).then_some((world.rank, world.size))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Collective {
    pub communicator: CommunicatorId,
    pub kind: CollectiveKind,
    /// Counts from 1 through the communicator's collectives, or through the sends to one peer, or the receives from
    /// one. Calls that belong together have the same number on every rank. It is 0 for a communicator's creation.
    pub sequence: u64,
    /// The elements, as the call's own argument counts them.
    pub count: u64,
    /// NCCL's `ncclDataType_t`.
    pub data_type: u8,
    /// NCCL's `ncclRedOp_t`, or 0 for a kind that reduces nothing.
    pub reduction: u8,
    /// The root, or the other end of a send or a receive, as a place in the communicator. Otherwise -1.
    pub peer: i32,
    /// It was made inside a group, so its work was submitted when the group ended.
    pub grouped: bool,
}

coded! {
    CollectiveKind {
        #[default]
        Unknown = 0,
        AllReduce = 1,
        Broadcast = 2,
        Reduce = 3,
        AllGather = 4,
        ReduceScatter = 5,
        AllToAll = 6,
        Gather = 7,
        Scatter = 8,
        Send = 9,
        Receive = 10,
        /// The creation of the communicator, for which all its members meet on their hosts.
        Create = 11,
        /// The splitting of the communicator, for which they meet too.
        Split = 12,
    }
}

impl CollectiveKind {
    pub fn is_point_to_point(self) -> bool {
        matches!(self, Self::Send | Self::Receive)
    }
}
