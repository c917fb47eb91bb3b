//! The small messages of `xplane.proto`, with the fields that we read. Text is bytes, so that bad UTF-8 costs nothing.

#[derive(prost::Message)]
pub struct XEvent {
    #[prost(int64, tag = "1")]
    pub metadata_id: i64,
    #[prost(int64, tag = "2")]
    pub offset_ps: i64,
    #[prost(int64, tag = "3")]
    pub duration_ps: i64,
    #[prost(message, repeated, tag = "4")]
    pub stats: Vec<XStat>,
    /// Set on a summary of many events, which has no place in time.
    #[prost(int64, tag = "5")]
    pub num_occurrences: i64,
}

#[derive(prost::Message)]
pub struct XStat {
    #[prost(int64, tag = "1")]
    pub metadata_id: i64,
    #[prost(uint64, optional, tag = "3")]
    pub unsigned: Option<u64>,
    #[prost(int64, optional, tag = "4")]
    pub signed: Option<i64>,
    #[prost(bytes = "vec", tag = "5")]
    pub text: Vec<u8>,
    /// The value is the name of the stat with this id.
    #[prost(uint64, optional, tag = "7")]
    pub reference: Option<u64>,
}

/// An entry of a plane's table of event names, or of stat names. The two begin alike.
#[derive(prost::Message)]
pub struct MetadataEntry {
    #[prost(int64, tag = "1")]
    pub id: i64,
    #[prost(message, required, tag = "2")]
    pub metadata: Metadata,
}

#[derive(prost::Message)]
pub struct Metadata {
    #[prost(bytes = "vec", tag = "2")]
    pub name: Vec<u8>,
}
