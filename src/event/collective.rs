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

    /// No kernel runs it.
    pub fn is_on_hosts(self) -> bool {
        matches!(self, Self::Create | Self::Split)
    }

    /// Its name in reports and exports.
    pub fn word(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::AllReduce => "all_reduce",
            Self::Broadcast => "broadcast",
            Self::Reduce => "reduce",
            Self::AllGather => "all_gather",
            Self::ReduceScatter => "reduce_scatter",
            Self::AllToAll => "all_to_all",
            Self::Gather => "gather",
            Self::Scatter => "scatter",
            Self::Send => "send",
            Self::Receive => "receive",
            Self::Create => "create",
            Self::Split => "split",
        }
    }

    /// What a kernel of NCCL's runs, going by its name, mangled or not. One kernel does all sends and receives, and
    /// counts as [`Self::Send`].
    pub fn of_kernel(name: &str) -> Option<Self> {
        let families = ["ncclDevKernel_", "ncclKernel_", "ncclSymDevKernel_", "ncclSymkDevKernel_"];
        let (_, rest) = families.iter().find_map(|family| name.split_once(family))?;
        Some(match rest.split(|letter: char| !letter.is_ascii_alphabetic()).next()? {
            "AllReduce" => Self::AllReduce,
            "Broadcast" | "AllGatherV" => Self::Broadcast,
            "Reduce" => Self::Reduce,
            "AllGather" => Self::AllGather,
            "ReduceScatter" => Self::ReduceScatter,
            "AlltoAll" => Self::AllToAll,
            "SendRecv" => Self::Send,
            _ => Self::Unknown,
        })
    }
}

/// The name and the bytes of each `ncclDataType_t`.
const DATA_TYPES: [(&str, u64); 12] = [
    ("int8", 1),
    ("uint8", 1),
    ("int32", 4),
    ("uint32", 4),
    ("int64", 8),
    ("uint64", 8),
    ("float16", 2),
    ("float32", 4),
    ("float64", 8),
    ("bfloat16", 2),
    ("float8e4m3", 1),
    ("float8e5m2", 1),
];
/// The name of each `ncclRedOp_t`.
const REDUCTIONS: [&str; 5] = ["sum", "prod", "max", "min", "avg"];

impl Collective {
    fn element(&self) -> Option<(&'static str, u64)> {
        DATA_TYPES.get(usize::from(self.data_type)).copied().filter(|_| !self.kind.is_on_hosts())
    }

    pub fn type_name(&self) -> Option<&'static str> {
        self.element().map(|(name, _)| name)
    }

    /// Those of `count` elements.
    pub fn bytes(&self) -> Option<u64> {
        self.element().map(|(_, bytes)| self.count.saturating_mul(bytes))
    }

    pub fn reduction_name(&self) -> Option<&'static str> {
        use CollectiveKind::*;
        let name = REDUCTIONS.get(usize::from(self.reduction)).unwrap_or(&"custom");
        matches!(self.kind, AllReduce | Reduce | ReduceScatter).then_some(name)
    }
}

impl Communicator {
    /// Its key as reports and exports show it.
    pub fn key_text(&self) -> Option<String> {
        (self.key != 0).then(|| format!("{:016x}", self.key))
    }
}
