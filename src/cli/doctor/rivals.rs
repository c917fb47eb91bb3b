//! Other profilers and interposers that the environment would bring into a traced program.

use std::path::Path;

use super::{Finding, variable};
use crate::cli::carried::{CORE, SHIM};

/// Each tool that takes CUPTI, or the driver's side of it, and a variable that it sets for its target.
const LAUNCHERS: [(&str, &str); 2] =
    [("Nsight Systems", "NSYS_PROFILING_SESSION_ID"), ("Nsight Compute", "NV_COMPUTE_PROFILER_PERFWORKS_DIR")];

pub fn examine() -> Vec<Finding> {
    let text = |name| variable(name).map(|value| value.to_string_lossy().into_owned());
    let is = |path: &str, name: &str| Path::new(path).file_name().is_some_and(|file| file == name);
    let mut findings = Vec::new();
    let mut warn = |found: String, advice: &str| findings.push(Finding::warning("rivals", found, advice));

    if let Some(path) = text("CUDA_INJECTION64_PATH").filter(|path| !is(path, CORE.name)) {
        warn(
            format!("CUDA_INJECTION64_PATH has the driver load {path}, which probably takes CUPTI"),
            "unset it to get device times from CUPTI, or use --device-timing events",
        );
    }
    if let Some(path) = text("NVTX_INJECTION64_PATH").filter(|path| !is(path, CORE.name)) {
        warn(format!("NVTX_INJECTION64_PATH sends NVTX's ranges to {path}"), "unset it to have them in the trace");
    }
    for (tool, name) in LAUNCHERS.into_iter().filter(|(_, name)| variable(name).is_some()) {
        warn(format!("{name} is set, so this runs under {tool}"), "use one profiler at a time, or --device-timing off");
    }
    if variable("KINETO_USE_DAEMON").is_some() {
        warn(
            "KINETO_USE_DAEMON lets PyTorch's profiler take CUPTI at any time, which ends gputap's device times".into(),
            "unset it, or use --device-timing events",
        );
    }
    let preloaded = text("LD_PRELOAD").unwrap_or_default();
    for path in preloaded.split([' ', ':']).filter(|path| !path.is_empty() && !is(path, SHIM.name)) {
        if is(path, CORE.name) {
            warn(format!("LD_PRELOAD has {path}, which traces nothing"), "preload libgputap_preload.so in its place");
        } else {
            warn(
                format!("LD_PRELOAD has {path}, which may also take calls to the driver"),
                "nothing, unless calls are missing from a trace: then try without it",
            );
        }
    }
    if findings.is_empty() {
        findings.push(Finding::fine("rivals", "no other profiler or interposer is named in the environment"));
    }
    findings
}
