//! Groups. Every call is in one, if only its own, and the end of the outermost does the work.

use std::cell::RefCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Release;

use crate::communicator::Communicator;
use crate::kernel::{self, Operation};
use crate::{IN_PROGRESS, INVALID_USAGE, Result, driver};

pub struct Split {
    pub parent: &'static Communicator,
    pub meeting: u64,
    pub blocking: bool,
    /// As with the real NCCL, the handle is written only when the split is done.
    pub made: &'static AtomicUsize,
}

#[derive(Default)]
pub struct Group {
    depth: u32,
    pub joins: Vec<&'static Communicator>,
    pub splits: Vec<Split>,
    kernels: Vec<(&'static Communicator, Vec<Operation>)>,
}

thread_local!(static GROUP: RefCell<Group> = RefCell::default());

pub fn start() {
    GROUP.with_borrow_mut(|group| group.depth += 1);
}

pub fn end() -> Result {
    match GROUP.with_borrow_mut(|group| std::mem::replace(&mut group.depth, 0)) {
        0 => Err(INVALID_USAGE),
        1 => GROUP.take().run(),
        depth => {
            GROUP.with_borrow_mut(|group| group.depth = depth - 1);
            Ok(())
        }
    }
}

/// Forgets the group's work.
pub fn discard() -> Result {
    GROUP.with_borrow_mut(|group| group.kernels.clear());
    end()
}

pub fn add(work: impl FnOnce(&mut Group)) -> Result {
    start();
    GROUP.with_borrow_mut(work);
    end()
}

impl Group {
    pub fn push(&mut self, communicator: &'static Communicator, operation: Operation) {
        match self.kernels.iter_mut().find(|(known, _)| std::ptr::eq(*known, communicator)) {
            Some((_, operations)) => operations.push(operation),
            None => self.kernels.push((communicator, vec![operation])),
        }
    }

    fn run(self) -> Result {
        let Self { joins, splits, kernels, .. } = self;
        if joins.iter().all(|join| join.blocking)
            && splits.iter().all(|split| split.blocking)
            && kernels.iter().all(|(communicator, _)| communicator.blocking)
        {
            kernels.into_iter().try_for_each(|(communicator, operations)| kernel::launch(communicator, operations))?;
            return meet(&joins, &splits);
        }
        // As with the real NCCL, even the launches are left to another thread.
        let context = driver::current_context()?;
        kernels.iter().for_each(|(communicator, _)| communicator.ready.store(false, Release));
        std::thread::spawn(move || {
            for (communicator, operations) in kernels {
                if let Err(error) = driver::use_context(context).and_then(|()| kernel::launch(communicator, operations))
                {
                    communicator.error.store(error, Release);
                }
                communicator.ready.store(true, Release);
            }
            meet(&joins, &splits)
        });
        Err(IN_PROGRESS)
    }
}

fn meet(joins: &[&Communicator], splits: &[Split]) -> Result {
    joins.iter().try_for_each(|join| join.join())?;
    let children: Result<Vec<_>> =
        splits.iter().map(|split| split.parent.split(split.meeting, split.blocking)).collect();
    for (split, child) in splits.iter().zip(children?) {
        let Some(child) = child else { continue };
        child.join()?;
        split.made.store(child.handle(), Release);
    }
    Ok(())
}
