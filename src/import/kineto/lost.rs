//! Counts the launches whose work should be in the file and is not. Correlation ids give the order of the calls.

use roaring::RoaringTreemap;
use rustc_hash::FxHashMap;

use crate::event::*;

#[derive(Default)]
pub struct Launches {
    made: RoaringTreemap,
    recorded: RoaringTreemap,
    /// Kernels that name no call, each of which may answer for a launch.
    anonymous: u64,
    /// How many records each stream has, and its latest id.
    streams: FxHashMap<(Device, Stream), (u64, u64)>,
    /// The latest two waits for a stream or a device, the earlier first.
    waits: [u64; 2],
    capture_begins: RoaringTreemap,
    capture_ends: RoaringTreemap,
}

impl Launches {
    pub fn add(&mut self, event: &Event, names: &Names) {
        match event.what {
            What::Device(done) if done.correlation == Correlation::NONE => {
                self.anonymous += u64::from(matches!(done.work, Work::Kernel(_)));
            }
            What::Device(DeviceWork { device, stream, correlation: Correlation(id), .. }) => {
                self.recorded.insert(id);
                let (count, latest) = self.streams.entry((device, stream)).or_default();
                (*count, *latest) = (*count + 1, id.max(*latest));
            }
            What::Call(Call { api, op, correlation: Correlation(id @ 1..), .. }) => {
                let calls = match op {
                    Op::Launch(_) | Op::GraphLaunch(_) => &mut self.made,
                    Op::Other if names.get(api).contains("BeginCapture") => &mut self.capture_begins,
                    Op::Other if names.get(api).contains("EndCapture") => &mut self.capture_ends,
                    Op::Wait(WaitFor::Stream | WaitFor::Context) => {
                        self.waits[0] = self.waits[0].max(id);
                        return self.waits.sort_unstable();
                    }
                    _ => return,
                };
                calls.insert(id);
            }
            _ => {}
        }
    }

    /// Work may still be queued when a profile stops, so a launch counts only if the main stream ran a later one, or the
    /// program waited after it. The last wait is the profiler's own. A file without device records has lost none.
    pub fn lost(&self) -> u64 {
        let Some(&(_, latest)) = self.streams.values().max() else { return 0 };
        let (due, unanswered) = (latest.max(self.waits[0]), &self.made - &self.recorded);
        let began_earlier = self.capture_ends.min().is_some_and(|end| self.capture_begins.rank(end) == 0);
        let captured = |id| self.capture_begins.rank(id) + u64::from(began_earlier) > self.capture_ends.rank(id);
        let lost = unanswered.iter().take_while(|&id| id < due).filter(|&id| !captured(id)).count();
        (lost as u64).saturating_sub(self.anonymous)
    }
}
