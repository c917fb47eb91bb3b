//! The memory report as JSON. `docs/memory.md` lists the keys, which are only ever added to.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{level, ranges};
use crate::analysis::memory::{Holding, Memory, Moment, Owner, Place, Pool};
use crate::cli::report::json::{known, known_pid, write_inert};
use crate::cli::report::window;

pub fn write(out: &mut dyn Write, processes: &[Memory], warnings: &[String]) -> io::Result<()> {
    let simulated = processes.iter().any(|memory| memory.process.simulated);
    let processes = Value::from_iter(processes.iter().map(process));
    let document = json!({"simulated": simulated, "warnings": warnings, "processes": processes});
    write_inert(out, &document)
}

fn process(memory: &Memory) -> Value {
    let process = &memory.process;
    let stacks =
        memory.stacks.iter().map(|(id, places)| (id.0.to_string(), Value::from_iter(places.iter().map(place))));
    json!({
        "pid": known_pid(&process.identity),
        "rank": process.identity.rank,
        "host": known(&process.identity.host),
        "simulated": process.simulated,
        "dropped": process.dropped,
        "warnings": process.warnings,
        "duration_ns": memory.span.1.since(memory.span.0),
        "window": window::json(process),
        "pools": Value::from_iter(memory.pools.iter().map(|found| pool(memory, found))),
        "stacks": Value::from_iter(stacks),
    })
}

fn place(Place { function, source, binary, address }: &Place) -> Value {
    let (file, line) = source.clone().unzip();
    json!({"function": function, "file": file, "line": line, "binary": known(binary), "address": address})
}

fn owner(memory: &Memory, owner: Owner) -> Value {
    let [range, operator] = ranges(memory, owner);
    let stack = memory.stacks.contains_key(&owner.stack).then(|| owner.stack.0.to_string());
    json!({"stack": stack, "range": range, "operator": operator})
}

fn pool(memory: &Memory, pool: &Pool) -> Value {
    let holding = |holding: &Holding| json!({"owner": owner(memory, holding.owner), "bytes": holding.bytes, "count": holding.count});
    let moment = |moment: &Moment| {
        json!({
            "at_ns": moment.at.since(memory.span.0),
            "bytes": moment.total,
            "unexplained_bytes": moment.unexplained(),
            "holders": Value::from_iter(moment.holdings.iter().map(holding)),
        })
    };
    let failure = pool.failure.as_ref().map(|failure| {
        json!({"asked_bytes": failure.asked, "owner": owner(memory, failure.by), "count": failure.count, "moment": moment(&failure.moment)})
    });
    let growth = pool.growth.iter().map(|growth| {
        let (per_step, per_second) = (pool.has_steps.then_some(growth.rate), (!pool.has_steps).then_some(growth.rate));
        json!({"owner": owner(memory, growth.owner), "bytes": growth.bytes, "bytes_per_step": per_step, "bytes_per_s": per_second})
    });
    json!({
        "device": pool.device.map(|device| device.0),
        "level": level(pool.level),
        "bytes_over_time": pool.chart,
        "peak": moment(&pool.peak),
        "end": moment(&pool.end),
        "failure": failure,
        "growth": Value::from_iter(growth),
    })
}
