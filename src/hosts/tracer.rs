//! Our own profiler: a listener that keeps the events between Start and Stop in memory, up to a bound.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::cuda::{self, Attachment, driver};
use crate::event::*;
use crate::export::{run_metadata, xspace};
use crate::listener::{self, Details, Listener, ListenerId, MAX_LISTENERS, Phase};
use crate::os::{self, clock};
use crate::profiler::{Cause, Context, Factory, Failure, Format, Profiler, factories};
use crate::recorder::definitions;

/// How many forks lie between this process and the one that registered the tracer.
static FORKS: AtomicU32 = AtomicU32::new(0);

pub fn register() {
    extern "C" fn count() {
        FORKS.fetch_add(1, Relaxed);
    }
    os::fork::in_each_child(count);
    factories::register(factories::BUILT_IN, TracerFactory);
}

struct TracerFactory;

impl Factory for TracerFactory {
    fn name(&self) -> &str {
        "gputap"
    }

    fn create(&self, context: &Context) -> Option<Box<dyn Profiler>> {
        Some(Box::new(Tracer {
            context: *context,
            log: None,
            running: None,
            started: Nanos(0),
            wall_offset_ns: 0,
            stopped: Nanos(0),
        }))
    }
}

struct Tracer {
    context: Context,
    log: Option<Arc<Log>>,
    running: Option<(ListenerId, Attachment)>,
    started: Nanos,
    /// As it was at the start, which is where a host ties its own events to the wall clock.
    wall_offset_ns: i64,
    stopped: Nanos,
}

impl Profiler for Tracer {
    fn start(&mut self) -> Result<(), Failure> {
        let Context { sources, device_times, max_events, .. } = self.context;
        (self.started, self.wall_offset_ns) = (clock::now(), clock::wall_offset_ns());
        let attachment = cuda::attach(sources, device_times).map_err(|why| Failure(Cause::NoSource, why))?;
        let log = self.log.insert(Arc::new(Log {
            forks: FORKS.load(Relaxed),
            max_events,
            lost_before: cuda::lost_device_times(),
            kept: Mutex::default(),
        }));
        let full = |_| Failure(Cause::Limit, format!("{MAX_LISTENERS} listeners are registered already"));
        self.running = Some((listener::register(log.clone()).map_err(full)?, attachment));
        Ok(())
    }

    fn stop(&mut self) -> Result<(), Failure> {
        if let Some((listener, _attachment)) = self.running.take() {
            let wanted_times = self.context.device_times && self.context.sources != cuda::Sources::Reported;
            if wanted_times {
                cuda::collect_last_device_times();
            } else if self.context.in_framework {
                // A recording may have some, and the profile gets either all of those or none.
                cuda::collect_device_times();
            }
            listener::unregister(listener);
            self.log.as_deref().filter(|_| wanted_times).map(Log::note_missing_times);
        }
        self.stopped = clock::now();
        Ok(())
    }

    fn collect_data(&mut self, format: Format) -> Result<Vec<u8>, Failure> {
        let Some(kept) = self.log.take().and_then(|log| log.with(std::mem::take)) else { return Ok(Vec::new()) };
        let (mut process, mut events) = kept.into_trace(self.stopped, self.wall_offset_ns);
        if self.context.in_framework {
            super::framework::complement(self.context.sources, &mut process, &mut events);
        }
        Ok(match format {
            Format::RunMetadata => run_metadata::encode(&process, &events),
            Format::XSpace => xspace::encode(&process, &events, self.started),
        })
    }
}

struct Log {
    forks: u32,
    max_events: usize,
    lost_before: u64,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    /// Each with the text that names it, if it is a range that has no name's id.
    events: Vec<(Event, NameId)>,
    /// They are not among the process's names, which are never freed.
    texts: Names,
    dropped: u64,
    warnings: Vec<String>,
}

impl Log {
    fn note_missing_times(&self) {
        let lost = cuda::lost_device_times() - self.lost_before;
        let lost = (lost > 0).then(|| format!("{lost} operations lost their device times"));
        let refused = cuda::why_no_device_times().map(|why| format!("No device times: {why}"));
        self.with(|kept| kept.warnings.extend(lost.into_iter().chain(refused)));
    }

    /// Does nothing in a forked child: the events are the parent's, and one of its threads may have held the lock.
    fn with<T>(&self, work: impl FnOnce(&mut Kept) -> T) -> Option<T> {
        (self.forks == FORKS.load(Relaxed)).then(|| work(&mut self.kept.lock()))
    }
}

impl Listener for Arc<Log> {
    fn notify(&self, phase: Phase, event: &Event, details: &Details) {
        if phase == Phase::Begin {
            return;
        }
        self.with(|kept| {
            if kept.events.len() >= self.max_events || kept.events.try_reserve(1).is_err() {
                kept.dropped += 1;
                return;
            }
            let text = match event.what {
                What::Range(Range { name: NameId::NONE, .. }) => kept.texts.intern(&details.name.to_string_lossy()),
                _ => NameId::NONE,
            };
            kept.events.push((*event, text));
        });
    }
}

impl Kept {
    /// The events, with whole ranges in place of edges, and what they refer to.
    fn into_trace(self, stopped: Nanos, wall_offset_ns: i64) -> (Process, Vec<Event>) {
        let (mut names, graphs) = definitions::snapshot();
        let mut open = OpenRanges::default();
        let named = self.events.into_iter().map(|(mut event, text)| {
            if let What::Range(range @ Range { name: NameId::NONE, .. }) = &mut event.what {
                range.name = names.intern(self.texts.get(text));
            }
            event
        });
        let mut events: Vec<_> = named.filter_map(|event| open.join(&event)).collect();
        events.extend(open.close_all(stopped));
        let process = Process {
            identity: Identity { wall_offset_ns, ..Identity::default() },
            names,
            graphs,
            simulated: driver::api::is_simulated(),
            dropped: self.dropped,
            warnings: self.warnings,
            last_seen: stopped,
            ..Process::default()
        };
        (process, events)
    }
}
