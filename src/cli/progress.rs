//! Shows on a terminal how far the reading of a large trace has come. A pipe gets nothing, and nor does a quick read.

use std::io::{self, IsTerminal};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use crate::analysis::units::{bytes, count};
use crate::import::progress::{self, Progress};

const PATIENCE: Duration = Duration::from_millis(500);

static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);
static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

pub fn show() {
    if io::stderr().is_terminal() {
        LazyLock::force(&STARTED);
        progress::watch(draw);
    }
}

fn draw(progress: Progress) {
    let (done, total, message) = match progress {
        Progress::Finished => return BAR.lock().take().iter().for_each(ProgressBar::finish_and_clear),
        _ if STARTED.elapsed() < PATIENCE => return,
        Progress::Bytes { done, total } => (done, total, format!("reading, {}", bytes(done))),
        Progress::Events { done, total } => (done, total, format!("analysing, {} events", count(done))),
    };
    let mut bar = BAR.lock();
    let bar = bar.get_or_insert_with(|| {
        let template = if total.is_some() { "gputap: {bar:30} {percent:>3}% {msg}" } else { "gputap: {msg}" };
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        total.map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style)
    });
    bar.set_position(done);
    bar.set_message(message);
}
