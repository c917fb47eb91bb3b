//! CUPTI, as a source of device times, and of calls where no hook sees them.
//!
//! CUPTI has room for one client. We subscribe even when we only need records, since that is how we learn that it is
//! free. We register no clock and never finalize it: either would harm whoever uses it next.

mod activity;
mod callbacks;
pub mod library;
mod records;

use cudarc::cupti::sys::CUptiResult;

use self::activity::Activity;
use self::library::{Cupti, Subscriber};
use crate::os;

const TAKEN: u32 = CUptiResult::CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED as u32;

/// Our hold on CUPTI.
pub struct Session {
    pub cupti: &'static Cupti,
    subscriber: Subscriber,
    activity: Option<Activity>,
}

impl Session {
    /// Subscribes to the driver's calls.
    pub fn start(cupti: &'static Cupti) -> Result<Self, String> {
        let mut subscriber = 0;
        // SAFETY: the handle has a place, and the callback lasts for ever. CUPTI's threads inherit our signal mask.
        let code = os::thread::without_signals(|| unsafe {
            (cupti.cuptiSubscribe)(&mut subscriber, callbacks::on_call, std::ptr::null_mut())
        });
        if code == TAKEN {
            return Err("another profiler in this process holds CUPTI".into());
        }
        cupti.check("cuptiSubscribe", code)?;
        let session = Self { cupti, subscriber, activity: None };
        callbacks::enable(cupti, subscriber).map(|()| session)
    }

    pub fn has_times(&self) -> bool {
        self.activity.is_some()
    }

    pub fn start_times(&mut self) -> Result<(), String> {
        if self.activity.is_none() {
            self.activity = Some(os::thread::without_signals(|| Activity::start(self.cupti))?);
        }
        Ok(())
    }

    /// Adds the work that CUPTI knows to have finished to `done`.
    /// `forced` adds what shares a buffer with unfinished work, which then never gets its own times.
    pub fn collect(&mut self, forced: bool, done: &mut Vec<super::timing::Done>) {
        if let Some(activity) = &mut self.activity {
            activity.collect(done);
            if forced {
                activity.collect_by_force(true, done);
            }
        }
    }

    /// As `collect`, and gets every buffer back. Work that has not finished gets no times.
    pub fn stop_times(&mut self, done: &mut Vec<super::timing::Done>) {
        if let Some(activity) = self.activity.take() {
            activity.stop(done);
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: the handle is ours.
        unsafe { (self.cupti.cuptiUnsubscribe)(self.subscriber) };
    }
}
