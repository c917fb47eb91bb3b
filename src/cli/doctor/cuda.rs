//! What the helper's facts mean: the driver, its devices, and each CUPTI that a program here might get.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::helper::{self, Fact};
use super::watch::{LIMIT, watch};
use super::{Finding, Level, variable};
use crate::analysis::units;
use crate::cuda::probe;

/// The first driver that can tell a kernel's arguments.
const FULL_DRIVER: u32 = 12040;
const STUB_LIBRARY: i32 = 34;
const NO_DEVICE: i32 = 100;
const INSTALL_DRIVER: &str = "install NVIDIA's driver, or start the container with its GPUs (docker run --gpus all). \
    With no GPU, try `gputap demo` and `gputap run --simulate`";
const SICK_DRIVER: &str = "see what nvidia-smi and the kernel's log (Xid lines) say; CUDA programs will fare no better";
const WITHOUT_CUPTI: &str = "Host calls are traced without it, and --device-timing events gives device times";

/// The findings, and whether there is a driver that is safe to load.
pub fn examine(simulator: Option<&Path>) -> (Vec<Finding>, bool) {
    let (facts, mishap) = helper::ask(simulator, None);
    let mut findings: Vec<_> = facts.iter().filter_map(about_driver).collect();
    let driver = facts.iter().find_map(|fact| match fact {
        Fact::Driver { version, simulated, .. } => Some((*version, *simulated)),
        _ => None,
    });
    let reached_cupti = facts.iter().any(|fact| matches!(fact, Fact::Doing(what) if what.ends_with("CUPTI")));
    if let Some(mishap) = mishap.as_ref().filter(|_| !reached_cupti) {
        findings.push(Finding::problem("driver", mishap, SICK_DRIVER));
        return (findings, false);
    }
    if findings.iter().all(|finding| finding.topic != "device" && finding.level != Level::Problem) {
        findings.push(Finding::problem("device", "the driver lists no device", no_device_advice()));
    }

    let (version, simulated) = driver.unwrap_or_default();
    // NVIDIA's CUPTI cannot work with the simulator.
    let shipped = if simulated { Vec::new() } else { shipped_by_python() };
    let shipped: Vec<_> = shipped.iter().map(|path| helper::ask(simulator, Some(path))).collect();
    let missing = facts.iter().any(|fact| matches!(fact, Fact::NoCupti(_))) && variable("GPUTAP_CUPTI").is_none();
    let mut own = about_cupti(&facts, mishap, version);
    if missing && shipped.iter().any(|(facts, _)| facts.iter().any(|fact| matches!(fact, Fact::Cupti { .. }))) {
        own = Finding::fine("cupti", "none outside Python; for other programs, set GPUTAP_CUPTI to the file below");
    }
    findings.push(own);
    for (facts, mishap) in shipped {
        let finding = about_cupti(&facts, mishap, version);
        findings.push(Finding { found: format!("in Python's packages: {}", finding.found), ..finding });
    }
    (findings, driver.is_some())
}

fn release(version: u32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

fn about_driver(fact: &Fact) -> Option<Finding> {
    Some(match fact {
        Fact::NoDriver(why) => Finding::problem("driver", format!("there is no CUDA driver: {why}"), INSTALL_DRIVER),
        Fact::Driver { path, version, simulated } => {
            let kind = if *simulated { "the simulator, as " } else { "" };
            let found = format!("{kind}CUDA {}, {path}", version.map_or("of unknown version".into(), release));
            match version {
                Some(..FULL_DRIVER) => Finding::warning(
                    "driver",
                    found,
                    "update it to CUDA 12.4 or later: this one cannot tell listeners a kernel's arguments",
                ),
                _ => Finding::fine("driver", found),
            }
        }
        Fact::InitFailed { status, name } => {
            let name = name.as_deref().unwrap_or("an error");
            Finding::problem("driver", format!("cuInit failed with {name} ({status})"), init_advice(*status))
        }
        Fact::Device { ordinal, name, bytes } => {
            Finding::fine("device", format!("{ordinal}: {name}, {}", units::bytes(*bytes)))
        }
        Fact::DeviceFailed { ordinal, status } => {
            Finding::problem("device", format!("{ordinal}: asking about it failed with error {status}"), SICK_DRIVER)
        }
        _ => return None,
    })
}

fn init_advice(status: i32) -> String {
    match status {
        STUB_LIBRARY => "that file is the toolkit's stub, which is only for linking: take its folder out of \
            LD_LIBRARY_PATH"
            .into(),
        NO_DEVICE => no_device_advice(),
        2 => "the driver could not reserve memory or addresses: raise `ulimit -v`, or free some memory".into(),
        46 => "the GPUs are busy, or reserved for one process: see the compute mode in nvidia-smi".into(),
        101 => "CUDA_VISIBLE_DEVICES names a device twice, or one that cannot be used: correct it".into(),
        304 => "the system refused a call: allow access to /dev/nvidia*, and check the sandbox's rules".into(),
        802 => "the machine is not ready: start nvidia-fabricmanager, at the driver's version".into(),
        803 => "this library and the kernel's module are of different versions: reboot if the driver was updated, \
            or take a cuda/compat folder out of the library path"
            .into(),
        804 => "this is a forward-compatibility library, which the GPU does not support: take its folder out of the \
            library path"
            .into(),
        805..=809 => "the MPS server cannot be used: restart it, or unset CUDA_MPS_PIPE_DIRECTORY".into(),
        _ => SICK_DRIVER.into(),
    }
}

fn no_device_advice() -> String {
    // Here an empty value does count: it hides every device.
    match std::env::var_os("CUDA_VISIBLE_DEVICES") {
        Some(list) => format!("CUDA_VISIBLE_DEVICES is {list:?}: unset it, or name a device that nvidia-smi -L lists"),
        None => "no GPU can be seen: check nvidia-smi, or start the container with its GPUs (docker run --gpus all). \
            With no GPU, try `gputap run --simulate`"
            .into(),
    }
}

fn about_cupti(facts: &[Fact], mishap: Option<String>, driver: Option<u32>) -> Finding {
    let wheel =
        if driver.is_some_and(|version| version < 13000) { "nvidia-cuda-cupti-cu12" } else { "nvidia-cuda-cupti" };
    let another = format!("set GPUTAP_CUPTI to a libcupti.so that suits the driver (pip install {wheel} brings one)");
    let warning = |found: String, advice: &str| Finding::warning("cupti", found, format!("{advice}. {WITHOUT_CUPTI}"));
    let (mut which, mut finding) = (String::new(), None);
    for fact in facts {
        finding = Some(match fact {
            Fact::NoCupti(why) => warning(why.clone(), &another),
            Fact::Cupti { path, version } => {
                which = format!("{path}, API version {version}: ");
                Finding::fine("cupti", format!("{which}it loads, and cannot be tried without a device"))
            }
            Fact::CuptiWorks => Finding::fine("cupti", format!("{which}it is free, and starts its activity records")),
            Fact::CuptiRefused(why) => {
                let advice = if why.contains("another profiler") {
                    "run without the other profiler, which the next lines may name"
                } else if why.contains("PRIVILEGES") {
                    "profiling is kept for administrators here: run as one, or load the nvidia module with \
                     NVreg_RestrictProfilingToAdminUsers=0"
                } else {
                    &another
                };
                warning(format!("{which}{why}"), advice)
            }
            _ => continue,
        });
    }
    match (mishap, finding) {
        (None, Some(finding)) => finding,
        (mishap, _) => Finding::warning(
            "cupti",
            format!("{which}{}", mishap.unwrap_or("a test process said nothing of it".into())),
            format!("that could happen to a traced program too: use --device-timing events or off, or {another}"),
        ),
    }
}

/// The copies of CUPTI in the packages of the first Python on `PATH`.
fn shipped_by_python() -> Vec<PathBuf> {
    let folders = ["python3", "python"].into_iter().find_map(|python| {
        let mut command = Command::new(python);
        command.args(["-c", "import sys; print('\\n'.join(sys.path))"]).stderr(Stdio::null());
        let watched = watch(&mut command, LIMIT);
        watched.mishap.is_none().then_some(watched.lines)
    });
    let folders = folders.iter().flatten().map(Path::new).filter(|folder| folder.is_absolute());
    let mut found: Vec<_> = folders.flat_map(probe::cuptis_shipped_in).flat_map(|path| path.canonicalize()).collect();
    found.dedup();
    found
}
