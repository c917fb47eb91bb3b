//! Adds to the ring's status what only a living process knows.

use std::collections::BTreeSet;

use super::progress::PROGRESS;
use super::{communicators, control, definitions};
use crate::event::NameId;
use crate::format::meta::Name;
use crate::format::record::{self, Naming};
use crate::format::status::{RUNNING, Status, Totals};
use crate::os::clock;

pub fn complete(status: Status, totals: &Totals) -> Status {
    let (wall_offset_ns, streams) = (Some(clock::wall_offset_ns()), PROGRESS.lock().streams());
    let mut status = Status { wall_offset_ns, totals: Some(totals.clone()), streams, ..status };
    control::add_to(&mut status);
    status.communicators = communicators::progress(status.state != RUNNING);
    status.names = names_in(&status);
    status
}

fn names_in(status: &Status) -> Vec<Name> {
    struct Noting(BTreeSet<u32>);
    impl Naming for Noting {
        fn of_id(&mut self, id: u32) -> NameId {
            self.0.insert(id);
            NameId(id)
        }

        fn of_text(&mut self, _: &str) -> NameId {
            NameId::NONE
        }
    }
    let streams = status.streams.iter().flat_map(|streams| &streams.unfinished).flat_map(|stream| &stream.candidates);
    let communicators = status.communicators.iter().flat_map(|communicator| &communicator.latest);
    let mut ids = Noting(BTreeSet::new());
    for call in status.open_calls.iter().chain(streams).chain(communicators) {
        record::decode(&call.words, &mut ids);
    }
    ids.0.into_iter().map(|id| Name { id, text: definitions::text(NameId(id)) }).collect()
}
