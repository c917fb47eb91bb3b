//! What `top` and `hang` both read from a process's latest status.

use crate::format::reader::tail::Tail;
use crate::format::status::Status;

/// When the process last wrote one, on its monotonic clock and since 1970 by its host.
pub fn heartbeat(tail: &Tail) -> (u64, i128) {
    let (identity, status) = (&tail.start.identity, tail.status.as_ref());
    let at = status.map_or(identity.recording_since, |status| status.at);
    let offset = status.and_then(|status| status.wall_offset_ns).unwrap_or(identity.wall_offset_ns);
    (at, i128::from(at) + i128::from(offset))
}

/// A rank has, and a data loader's worker has not.
pub fn has_launched(status: &Status) -> bool {
    let mut devices = status.totals.iter().flat_map(|totals| &totals.devices);
    devices.any(|device| device.launches > 0 || device.graph_launches > 0)
}

/// No call has returned since a pause ended, so the process may be in one that began unseen.
pub fn is_unseen_since_pause(status: &Status) -> bool {
    status.totals.as_ref().map_or(0, |totals| totals.last_call_at) < status.resumed_at
}
