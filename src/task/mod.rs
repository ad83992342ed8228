//! A unit of work, from the submitter's closure to its fate.

mod cell;
mod deadline;
mod loose;
mod shelf;
mod thunk;

pub(crate) use self::cell::{Cell, Joinable, Tracked};
pub(crate) use self::deadline::Deadline;
pub use self::loose::Task;
pub(crate) use self::thunk::{Call, Thunk};

use crate::context;
use crate::hooks::{contain, Hooks};
use crate::sync::Arc;

/// What the pool's queue holds.
pub(crate) enum Job {
    /// Nobody is waiting to hear how it ends.
    Plain(Thunk),
    Tracked(Arc<dyn Tracked>),
}

/// The call that made a tracked job, which decides what the pool may do with it unrun.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// `shutdown_now` hands it out as a [`Task`].
    Execute,
    /// `shutdown_now` tells its handle.
    Submit,
    /// As `Submit`, and it is never evicted. Batches and timers wait for room and rely on it.
    Pinned,
}

/// How a task that the pool kept came to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Completed,
    Panicked,
    Cancelled,
    Discarded,
    Expired,
}

impl Fate {
    fn of<T>(outcome: &std::thread::Result<T>) -> Self {
        match outcome {
            Ok(_) => Self::Completed,
            Err(_) => Self::Panicked,
        }
    }
}

impl Job {
    pub(crate) fn origin(&self) -> Origin {
        match self {
            Self::Plain(_) => Origin::Execute,
            Self::Tracked(cell) => cell.header().origin,
        }
    }

    pub(crate) fn deadline(&self) -> Option<&Deadline> {
        match self {
            Self::Plain(_) => None,
            Self::Tracked(cell) => cell.header().deadline(),
        }
    }

    /// Whether it is past the time by which the job had to start.
    pub(crate) fn is_late(&self) -> bool {
        self.deadline().is_some_and(Deadline::has_passed)
    }

    /// Runs the job. The caller counts the fate first, and then publishes the cell, if there is one.
    #[inline]
    pub(crate) fn run(self, hooks: &Hooks) -> (Fate, Option<Arc<dyn Tracked>>) {
        match self {
            Self::Plain(thunk) => {
                let outcome = hooks.run_task(|| thunk.run());
                let fate = Fate::of(&outcome);
                if let Err(payload) = outcome {
                    contain(|| drop(payload));
                }
                (fate, None)
            }
            Self::Tracked(cell) => {
                match context::as_task(Some(cell.clone()), || cell.run(hooks)) {
                    Some(fate) => (fate, Some(cell)),
                    // A timer's cancel took the closure, and publishes the cell itself.
                    None => (Fate::Cancelled, None),
                }
            }
        }
    }

    /// Marks a job that is about to be abandoned. This runs no user code.
    pub(crate) fn condemn(&self) {
        if let Self::Tracked(cell) = self {
            cell.header().condemn();
        }
    }

    /// Drops the job unrun, and tells its handle why.
    pub(crate) fn abandon(self, why: Fate) {
        match self {
            Self::Plain(thunk) => contain(|| drop(thunk)),
            Self::Tracked(cell) => {
                if cell.abandon(why) {
                    cell.publish();
                }
            }
        }
    }
}
