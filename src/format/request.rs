//! What `gputap pause`, `resume` and `time` ask of a process: a small file beside its trace, which it takes away.
//!
//! The answer comes in the status block. The tags are part of the format.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use prost::Message;

use crate::os;

/// CUPTI is not safe to leave on.
pub const LONGEST_WINDOW: Duration = Duration::from_secs(600);
const MAX_BYTES: u64 = 256;

pub const PAUSE: u32 = 1;
pub const RESUME: u32 = 2;
pub const TIME: u32 = 3;

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Request {
    /// That of the recording's first block.
    #[prost(fixed64, tag = "1")]
    pub token: u64,
    /// Any number but 0. The status block repeats it.
    #[prost(fixed64, tag = "2")]
    pub id: u64,
    /// [`PAUSE`], [`RESUME`] or [`TIME`].
    #[prost(uint32, tag = "3")]
    pub action: u32,
    /// For [`TIME`]: how long, and a [`TimingMode`](crate::event::TimingMode).
    #[prost(uint64, tag = "4")]
    pub window_ns: u64,
    #[prost(uint32, tag = "5")]
    pub mode: u32,
}

pub fn path(folder: &Path, token: u64) -> PathBuf {
    folder.join(format!(".gputap-{token:016x}.request"))
}

impl Request {
    /// The request for a recording, if there is one in a plain file that belongs to `user` or to root.
    pub fn find(folder: &Path, token: u64, user: u32) -> Option<Self> {
        let file = os::file::open_plain(&path(folder, token), false).ok()?;
        file.metadata().ok().filter(|about| [user, 0].contains(&about.uid()) && about.len() <= MAX_BYTES)?;
        let mut bytes = Vec::new();
        file.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
        Self::decode(&bytes[..]).ok().filter(|request| request.token == token && request.id != 0)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_a_whole_request_for_this_recording_in_a_plain_file_is_found() {
        let folder = tempfile::tempdir().unwrap();
        let (folder, user) = (folder.path(), folder.path().metadata().unwrap().uid());
        let (request, place) = (Request { token: 7, id: 1, action: PAUSE, ..Request::default() }, path(folder, 7));
        let found_in = |bytes: &[u8]| fs::write(&place, bytes).map(|()| Request::find(folder, 7, user)).unwrap();
        assert_eq!(found_in(&request.encode_to_vec()), Some(request));
        assert_eq!(found_in(&Request { token: 8, ..request }.encode_to_vec()), None);
        assert_eq!(found_in(&request.encode_to_vec().repeat(20)), None);
        let mut rng = fastrand::Rng::with_seed(1);
        (0..200).for_each(|length| assert_eq!(found_in(&Vec::from_iter((0..length).map(|_| rng.u8(..)))), None));

        found_in(&request.encode_to_vec());
        // Root's files are everybody's to obey, so root gives this one away first.
        let _ = std::os::unix::fs::chown(&place, Some(user + 1), None);
        assert_eq!(Request::find(folder, 7, user + 2), None);

        fs::write(folder.join("elsewhere"), request.encode_to_vec()).unwrap();
        fs::remove_file(&place).unwrap();
        std::os::unix::fs::symlink("elsewhere", &place).unwrap();
        assert_eq!(Request::find(folder, 7, user), None);
    }
}
