//! Asks this machine whether a trace's process is alive, stopped or dead. A pid alone never identifies it.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::OnceLock;

use crate::event::Identity;
use crate::format::meta::Start;
use crate::os;
use crate::os::process::Stat;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    /// It is on another host, or hidden from us.
    Unknown,
    /// It exists. Only its heartbeat says whether it runs.
    Alive,
    /// By a signal, a debugger or a frozen cgroup.
    Stopped,
    Dead,
}

/// This machine as we see it. Make one for each look, since it keeps its list of other namespaces' processes.
pub struct Machine {
    us: Identity,
    /// Our pid for each process of a PID namespace below ours, by its namespace and its pid there.
    nested: OnceLock<HashMap<(u64, u32), u32>>,
    /// /proc counts pids as we do.
    own_proc: bool,
}

impl Machine {
    pub fn look() -> Self {
        let us = os::process::identity(&os::job::Job::default());
        let own_proc = fs::read_link("/proc/self").is_ok_and(|pid| pid.as_os_str() == us.pid.to_string().as_str());
        Self { us, nested: OnceLock::new(), own_proc }
    }

    /// Whether the process ran on this kernel since its boot, so that its times are on our monotonic clock.
    pub fn shares_clock(&self, identity: &Identity) -> bool {
        !identity.boot_id.is_empty() && identity.boot_id == self.us.boot_id
    }

    /// It opens the ring only for its lock, and reads none of it.
    pub fn life(&self, start: &Start) -> Life {
        let identity = &start.identity;
        if !self.shares_clock(identity) {
            return Life::Unknown;
        }
        // The ring's name holds its token, so no other process's is at that path.
        let ring = os::file::open_plain(Path::new(OsStr::from_bytes(&start.ring_path)), false);
        let mapped = ring.ok().map(|ring| !os::file::try_lock(&ring, false));
        match (mapped, self.pid_of(identity)) {
            // If the process is still there, it has called `exec`, and the program that we traced is gone.
            (Some(false), _) => Life::Dead,
            (_, Some(pid)) if is_stopped(pid) => Life::Stopped,
            (Some(true), _) | (_, Some(_)) => Life::Alive,
            // Clones of one virtual machine share a boot id, so the host's name has to agree too.
            _ if self.counts_pids_as(identity) && identity.host == self.us.host => Life::Dead,
            _ => Life::Unknown,
        }
    }

    /// The pid by which we know the process, if it is here and has not ended.
    pub fn pid_of(&self, identity: &Identity) -> Option<u32> {
        let pid = match self.counts_pids_as(identity) {
            true => identity.pid,
            false => *self.nested.get_or_init(|| self.list_nested()).get(&(identity.pid_namespace, identity.pid))?,
        };
        let stat = Stat::of(pid).filter(|_| self.shares_clock(identity))?;
        // A main thread that has ended alone shows as a zombie too.
        (stat.start_time == identity.start_time && (!b"ZX".contains(&stat.state) || stat.threads > 1)).then_some(pid)
    }

    fn counts_pids_as(&self, identity: &Identity) -> bool {
        self.own_proc && identity.start_time != 0 && identity.pid_namespace == self.us.pid_namespace
    }

    fn list_nested(&self) -> HashMap<(u64, u32), u32> {
        let nested = |entry: fs::DirEntry| {
            let pid = entry.file_name().to_str()?.parse().ok()?;
            let namespace = fs::metadata(entry.path().join("ns/pid")).ok()?.ino();
            let status = String::from_utf8_lossy(&fs::read(entry.path().join("status")).ok()?).into_owned();
            let pids = status.lines().find_map(|line| line.strip_prefix("NSpid:"))?;
            Some(((namespace, pids.split_whitespace().last()?.parse().ok()?), pid))
        };
        fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(nested).collect()
    }
}

fn is_stopped(pid: u32) -> bool {
    let holds =
        |path: String, line: &str| fs::read_to_string(path).is_ok_and(|text| text.lines().any(|one| one == line));
    let frozen = |line: &str| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", group] => holds(format!("/sys/fs/cgroup{group}/cgroup.events"), "frozen 1"),
        [_, "freezer", group] => holds(format!("/sys/fs/cgroup/freezer{group}/freezer.state"), "FROZEN"),
        _ => false,
    };
    Stat::of(pid).is_some_and(|stat| b"Tt".contains(&stat.state))
        || fs::read_to_string(format!("/proc/{pid}/cgroup")).is_ok_and(|groups| groups.lines().any(frozen))
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use nix::sys::signal::{Signal, kill};

    use super::*;

    #[test]
    fn a_process_is_seen_alive_stopped_and_dead_and_never_by_its_pid_alone() {
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let (machine, pid) = (Machine::look(), child.id());
        let identity = Identity { pid, start_time: Stat::of(pid).unwrap().start_time, ..machine.us.clone() };
        let life = |identity: Identity| machine.life(&Start { identity, ..Start::default() });
        assert_eq!(life(identity.clone()), Life::Alive);
        assert_eq!(life(Identity { start_time: identity.start_time + 1, ..identity.clone() }), Life::Dead);
        assert_eq!(life(Identity { boot_id: "another".into(), ..identity.clone() }), Life::Unknown);
        assert_eq!(life(Identity { pid_namespace: 1, ..identity.clone() }), Life::Unknown);
        for (signal, expected) in [(Signal::SIGSTOP, Life::Stopped), (Signal::SIGKILL, Life::Dead)] {
            kill(nix::unistd::Pid::from_raw(pid as i32), signal).unwrap();
            let deadline = Instant::now() + Duration::from_secs(30);
            while life(identity.clone()) != expected {
                assert!(Instant::now() < deadline, "it never became {expected:?}");
                std::thread::sleep(Duration::from_millis(5));
            }
        }
        child.wait().unwrap();
    }
}
