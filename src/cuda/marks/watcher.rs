//! The thread that asks the driver which marks have finished. It may block there in a hang, and nobody waits for it.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use super::gate::{self, Pass};
use crate::cuda::driver::{NOT_READY, api, contexts, streams};
use crate::cuda::timing;
use crate::demand::Untraced;
use crate::os::{self, clock};
use crate::recorder;
use crate::recorder::progress::{Answer, PROGRESS, Question};

const ROUND: Duration = Duration::from_millis(50);

static RUNS: AtomicBool = AtomicBool::new(false);

pub fn start() {
    static HAS_EXIT_HANDLER: AtomicBool = AtomicBool::new(false);
    /// It is registered after the driver has started, so it runs before the driver shuts down.
    extern "C" fn at_exit() {
        super::stop_for_good();
        std::mem::forget(gate::shut());
    }
    if !HAS_EXIT_HANDLER.swap(true, SeqCst) {
        os::process::at_exit(at_exit);
    }
    if !RUNS.swap(true, SeqCst) && os::thread::spawn(c"gputap-marks", watch).is_err() {
        super::stop_for_good();
    }
}

pub fn in_forked_child() {
    RUNS.store(false, SeqCst);
}

fn watch() {
    let _untraced = Untraced::enter();
    while recorder::is_on() && super::are_wanted(timing::is_running()) {
        round();
        std::thread::sleep(ROUND);
    }
    // Under the lock, so that a stream which is followed from now on gets a new thread.
    let mut progress = PROGRESS.lock();
    progress.forget_streams();
    RUNS.store(false, SeqCst);
}

/// It is given up if the program shuts the gate meanwhile.
fn round() -> Option<()> {
    let pass = gate::pass()?;
    let questions = PROGRESS.lock().questions();
    for question in questions {
        let ask = || streams::beside_captures(|| contexts::within(question.key.context, || answer(pass, &question)));
        let answer = pass.ask(ask)?.unwrap_or_default();
        // Inside the gate too, since the question's handles may come to mean other streams.
        pass.ask(|| PROGRESS.lock().learn(&question, answer, clock::now()))?;
    }
    PROGRESS.lock().checked(clock::now());
    Some(())
}

/// After a fault every question gets an error. The work is not running then, so it counts as finished.
fn answer(pass: Pass, Question { key, marks, tail, .. }: &Question) -> Answer {
    // SAFETY: the event is ours, and the pass shows that its context lives.
    let passed = marks.partition_point(|mark| pass.holds() && unsafe { api::cuEventQuery(mark.event) } != NOT_READY);
    let stream = streams::handle_of(key.stream);
    // Asking about a stream that is being captured would end the capture, and any stream can join one at any time.
    let may_ask = || tail.is_some() && pass.holds() && !streams::any_capture() && streams::takes_events(stream);
    let busy = match passed < marks.len() {
        true => Some(true),
        // SAFETY: the pass shows that the stream lives.
        false => (may_ask() && pass.holds()).then(|| unsafe { api::cuStreamQuery(stream) } == NOT_READY),
    };
    Answer { passed: marks[..passed].last().copied(), idle: busy == Some(false), busy: busy == Some(true) }
}
