//! Whether the preload works here: traces one call in a child process, and looks for it in the report.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use super::watch::{LIMIT, watch};
use super::{Finding, helper};
use crate::cli::Result;
use crate::cli::carried::SHIM;

pub fn examine(libraries: Result<PathBuf>, simulate: bool) -> Finding {
    let libraries = match libraries {
        Ok(libraries) => libraries,
        Err(why) => return Finding::problem("preload", why, "or use `gputap install`, and set LD_PRELOAD yourself"),
    };
    let scratch = match tempfile::tempdir() {
        Ok(scratch) => scratch,
        Err(error) => {
            let found = format!("not tried, for want of a temporary folder: {error}");
            return Finding::warning("preload", found, "set TMPDIR to a folder of yours");
        }
    };
    let driver = if simulate { "the simulator" } else { "the driver" };
    match trace_one_call(scratch.path(), simulate) {
        Ok(()) => {
            let shim = libraries.join(SHIM.name);
            Finding::fine("preload", format!("a call to {driver} was traced through {}", shim.display()))
        }
        Err(why) => Finding::problem(
            "preload",
            format!("a call to {driver} was not traced: {why}"),
            "mend what is shown above, and try with LD_PRELOAD unset; `gputap demo` shows the loader's own messages",
        ),
    }
}

fn trace_one_call(folder: &Path, simulate: bool) -> Result {
    let mut run = helper::command(None);
    run.args(["run", "--device-timing", "off"]).args(simulate.then_some("--simulate"));
    run.arg("--output").arg(folder).arg("--ring-dir").arg(folder);
    run.arg("--").arg(helper::own_file()).args([helper::COMMAND, "call"]);
    if let Some(mishap) = watch(run.stderr(Stdio::null()), LIMIT).mishap {
        return Err(format!("the traced process {mishap}"));
    }
    let report = watch(helper::command(None).args(["report", "--json"]).arg(folder).stderr(Stdio::null()), LIMIT);
    let report: serde_json::Value = serde_json::from_str(&report.lines.concat()).or(Err("it left no trace"))?;
    if report["processes"][0]["calls"]["wait"] == 1 { Ok(()) } else { Err("the trace lacks it".into()) }
}
