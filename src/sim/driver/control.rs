//! The exports that a real driver lacks: the marker, the controls for workloads, and the other simulated libraries' way in.

use std::sync::atomic::Ordering;

use crate::call::{self, Export};
use crate::log::Line;
use crate::observer::{Driver, Identity, Object, Observer};
use crate::prelude::*;
use crate::{context, graph, os, state, unsettled};

/// Its presence tells a tool that this driver is the simulator.
#[unsafe(no_mangle)]
extern "C" fn gputapSimulated() -> i32 {
    1
}

/// Changes a `GPUTAP_SIM_*` setting of the driver from now on.
#[unsafe(no_mangle)]
extern "C" fn gputapSimSet(name: Text, value: Text) -> u32 {
    let set = || state::lock().settings.set(name.text().ok()?.to_str().ok()?, value.text().ok()?.to_str().ok()?);
    code(set().ok_or(INVALID_VALUE))
}

/// Lets `ns` pass for the devices and for CUPTI at once. The host's clocks do not move.
#[unsafe(no_mangle)]
extern "C" fn gputapSimAdvance(ns: u64) -> u32 {
    let _guard = state::lock();
    let skipped = state::SKIPPED.load(Ordering::Relaxed).checked_add(ns).filter(|total| *total < 1 << 60);
    state::shared().changed.notify_all();
    code(skipped.map(|total| state::SKIPPED.store(total, Ordering::Relaxed)).ok_or(INVALID_VALUE))
}

/// Launches one thread of a kernel, with zeroed arguments, past every hook and callback. Only activity records show it.
#[unsafe(no_mangle)]
extern "C" fn gputapSimLaunchUnseen(function: Handle, stream: Handle) -> u32 {
    static EXPORT: Export =
        Export { terminated_name: "gputapSimLaunchUnseen\0", since: 0, per_thread: false, class: "", address: || 0 };
    os::keeping_errno(|| Call::begin(false).run(&EXPORT, &|c| c.launch_blank(function, stream)))
}

#[unsafe(no_mangle)]
extern "C" fn gputapSimAttach(observer: &'static Observer) -> Driver {
    let _ = call::OBSERVER.set(observer);
    let settings = &state::lock().settings;
    Driver { version: settings.version, drift_ppm: settings.drift_ppm, now, identify, fault, log }
}

/// For the simulated NCCL: from now on its kernels end when `meet` says so.
#[unsafe(no_mangle)]
extern "C" fn gputapSimMeet(meet: unsettled::Meet) {
    let _ = unsettled::MEET.set(meet);
}

extern "C" fn now() -> u64 {
    state::now()
}

extern "C" fn fault(function: Text) -> u32 {
    let function = function.text().unwrap_or_default().to_string_lossy();
    state::lock().settings.fault(&function).map_or(0, |error| error.0)
}

extern "C" fn log(function: Text, status: u32) {
    let mut state = state::lock();
    if state.log.is_on() {
        let line = Line::of_call(&function.text().unwrap_or_default().to_string_lossy(), "");
        let line = line.finish(status, 0, &state.memory.totals);
        state.log.write(line);
    }
}

extern "C" fn identify(object: Object, handle: Handle, out: &mut Identity) -> bool {
    let mut c = Call::begin(false);
    let plain = |id: u64| Identity { id, ..Identity::default() };
    let found = match object {
        Object::Context => {
            let context = if handle == 0 { context::current() } else { handle };
            c.contexts.get(context).map(|found| Identity { id: found.id.into(), device: found.device as u32, context })
        }
        Object::Stream => c.stream(handle).map(|stream| {
            let stream = &c.streams[stream];
            Identity { id: stream.id.into(), device: c.contexts[stream.context].device as u32, context: stream.context }
        }),
        Object::Graph => c.graphs.get(handle).map(|graph| plain(graph.id.into())),
        Object::GraphExec => c.execs.get(handle).map(|exec| plain(c.graphs[exec.graph].id.into())),
        Object::GraphNode => c.nodes.get(handle).map(|node| plain(graph::tools_id(&c.graphs[node.graph], node))),
    };
    found.map(|identity| *out = identity).is_ok()
}
