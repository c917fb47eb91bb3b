//! The entry points by which TensorFlow and JAX take a profiler. They are the frameworks' ABIs, and not in gputap.h.
//!
//! Neither is ever told of an error: one at registration aborts TensorFlow, and one at creation crashes JAX.

mod pjrt;
mod tensorflow;

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::hosts::framework::Profile;
use crate::{os, preload};

/// Where a framework's calls have got to. A call that comes out of turn does nothing, so a framework that has
/// registered us twice gets the data once.
#[derive(Default)]
enum Stage {
    #[default]
    Idle,
    Running(Profile),
    Stopped(Profile),
    Collected(Vec<u8>),
}

impl Stage {
    fn start(&mut self) {
        self.change(|stage| match stage {
            Stage::Running(_) => stage,
            _ => {
                drop(stage);
                preload::load_plugins_for_framework();
                Stage::Running(Profile::start())
            }
        });
    }

    fn stop(&mut self) {
        self.change(|stage| match stage {
            Stage::Running(profile) => {
                profile.stop();
                Stage::Stopped(profile)
            }
            _ => stage,
        });
    }

    fn collect(&mut self) -> &[u8] {
        self.change(|stage| match stage {
            Stage::Running(profile) | Stage::Stopped(profile) => Stage::Collected(profile.finish()),
            _ => stage,
        });
        if let Stage::Collected(data) = self { data } else { &[] }
    }

    fn reset(&mut self) {
        self.change(|_| Stage::Idle);
    }

    /// Lets no panic out.
    fn change(&mut self, next: impl FnOnce(Stage) -> Stage) {
        if catch_unwind(AssertUnwindSafe(|| *self = next(std::mem::take(self)))).is_err() {
            os::say("this profile lacks gputap's events, for a bug of gputap's own; please report it");
        }
    }
}

/// Says whether a framework may have a GPU tracer of its own. It is private to the Python package.
#[unsafe(no_mangle)]
extern "C" fn gputap_note_gpu_tracer(possible: bool) {
    if preload::is_first_copy() {
        crate::hosts::framework::note_gpu_tracer(possible);
    } else {
        super::forward::forward!(gputap_note_gpu_tracer(possible));
    }
}
