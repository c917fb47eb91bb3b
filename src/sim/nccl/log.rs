//! The log of what really happened at each meeting, `PID.nccl` in `GPUTAP_SIM_LOG`.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use crate::communicator::Communicator;
use crate::kernel::Operation;

fn open() -> Option<File> {
    let folder = PathBuf::from(std::env::var_os("GPUTAP_SIM_LOG").filter(|folder| !folder.is_empty())?);
    let path = folder.join(format!("{}.nccl", std::process::id()));
    File::options().create(true).append(true).mode(0o600).custom_flags(crate::os::O_NOFOLLOW).open(path).ok()
}

pub fn meeting(communicator: &Communicator, operation: &Operation, meeting: u64, [came, last]: [u64; 2]) {
    static LOG: OnceLock<Option<File>> = OnceLock::new();
    let Some(mut log) = LOG.get_or_init(open).as_ref() else { return };
    let Communicator { token, rank, size, .. } = communicator;
    let Operation { kind, count, data_type, reduction, peer, stream } = operation;
    let line = format!(
        "{{\"communicator\":\"{token:016x}\",\"rank\":{rank},\"size\":{size},\"kind\":\"{kind:?}\",\"meeting\":{meeting},\
         \"count\":{count},\"type\":{data_type},\"reduction\":{reduction},\"peer\":{peer},\"stream\":{stream},\
         \"came_ns\":{came},\"all_came_ns\":{last}}}\n"
    );
    let _ = log.write_all(line.as_bytes());
}
