//! Drives a set of profilers from any thread, so that each sees Start, Stop and CollectData at most once, in order.

use parking_lot::Mutex;
use prost::Message;

use super::{Cause, Failure, Format, Profiler, take_turn};
use crate::demand::Untraced;

/// A profiler's failure takes that profiler out and is returned. The others go on.
pub struct Session(Mutex<State>);

#[derive(Default)]
struct State {
    stage: Stage,
    members: Vec<Member>,
    data: Vec<u8>,
}

#[derive(Default)]
enum Stage {
    #[default]
    Created,
    Running,
    Stopped,
    Collected(Format, Result<(), Failure>),
    Closed,
}

struct Member {
    name: String,
    profiler: Box<dyn Profiler>,
    failed: bool,
}

fn refuse<T>(why: &str) -> Result<T, Failure> {
    Err(Failure(Cause::State, why.into()))
}

impl Session {
    pub(super) fn new(profilers: impl Iterator<Item = (String, Box<dyn Profiler>)>) -> Self {
        let members = profilers.map(|(name, profiler)| Member { name, profiler, failed: false }).collect();
        Self(Mutex::new(State { members, ..State::default() }))
    }

    pub fn start(&self) -> Result<(), Failure> {
        let state = &mut *take_turn(&self.0)?.guard;
        let Stage::Created = state.stage else { return refuse("a session starts only once; create another") };
        state.stage = Stage::Running;
        each(state.members.iter_mut(), "start", |profiler| profiler.start())
    }

    pub fn stop(&self) -> Result<(), Failure> {
        let state = &mut *take_turn(&self.0)?.guard;
        let Stage::Running = state.stage else { return refuse("the session is not running") };
        state.stop()
    }

    /// Stops the session if it runs, and shows `receive` the merged data, which stays where it is until the session is
    /// closed. That happens even if a profiler fails. Asking again gives the same answer.
    pub fn collect_data(&self, format: Format, receive: impl FnOnce(&[u8])) -> Result<(), Failure> {
        let state = &mut *take_turn(&self.0)?.guard;
        let outcome = match &state.stage {
            Stage::Created => return refuse("the session has not been started"),
            Stage::Closed => return refuse("the session has been destroyed"),
            Stage::Collected(earlier, _) if *earlier != format => {
                return refuse("the data has been collected in another format, and a profiler is asked only once");
            }
            Stage::Collected(_, outcome) => outcome.clone(),
            Stage::Running => join(state.stop(), state.collect_data(format)),
            Stage::Stopped => state.collect_data(format),
        };
        state.stage = Stage::Collected(format, outcome.clone());
        receive(&state.data);
        outcome
    }

    /// Waits for the call in progress, then stops and drops the profilers. Inside a callback that cannot wait, this
    /// is left to the dropping of the session.
    pub fn close(&self) {
        if let Ok(mut turn) = take_turn(&self.0) {
            turn.guard.close();
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _untraced = Untraced::enter();
        self.0.get_mut().close();
    }
}

impl State {
    /// The last to start stops first, so that our own tracer's time covers that of all the others.
    fn stop(&mut self) -> Result<(), Failure> {
        self.stage = Stage::Stopped;
        each(self.members.iter_mut().rev(), "stop", |profiler| profiler.stop())
    }

    fn collect_data(&mut self, format: Format) -> Result<(), Failure> {
        each(self.members.iter_mut(), "collect its data", |profiler| {
            let mut data = profiler.collect_data(format)?;
            // A field that is cut short would swallow the next profiler's data.
            <()>::decode(&data[..]).map_err(|_| Failure(Cause::Plugin, "its bytes are no protobuf message".into()))?;
            self.data.append(&mut data);
            Ok(())
        })
    }

    fn close(&mut self) {
        if let Stage::Running = self.stage {
            // Nobody will ask for the data that this could spoil.
            let _ = self.stop();
        }
        *self = Self { stage: Stage::Closed, ..Self::default() };
    }
}

fn each<'a>(
    members: impl Iterator<Item = &'a mut Member>,
    verb: &str,
    mut call: impl FnMut(&mut dyn Profiler) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let mut outcome = Ok(());
    for member in members.filter(|member| !member.failed) {
        if let Err(Failure(cause, why)) = call(&mut *member.profiler) {
            member.failed = true;
            outcome = join(outcome, Err(Failure(cause, format!("profiler {:?} failed to {verb}: {why}", member.name))));
        }
    }
    outcome
}

/// The first failure's cause, with both messages.
fn join(first: Result<(), Failure>, second: Result<(), Failure>) -> Result<(), Failure> {
    match (first, second) {
        (Err(Failure(cause, first)), Err(Failure(_, second))) => Err(Failure(cause, format!("{first}; {second}"))),
        (first, second) => first.and(second),
    }
}
