//! A unit of work, from the submitter's closure to its fate.
//!
//! Each way to submit has a type of [`Work`]. The pool holds any of them as a [`Job`], and those
//! that have a result leave it in a [`cell`].

mod block;
mod cause;
pub(crate) mod cell;
pub(crate) mod current;
mod error;
mod hooks;
mod info;
mod job;

pub(crate) use self::block::Block;
pub(crate) use self::cause::Cause;
pub use self::error::JoinError;
#[cfg(feature = "timings")]
pub(crate) use self::hooks::Stopwatch;
pub(crate) use self::hooks::{fire, Context, Hook, HookWith, Runner, TaskHooks};
pub use self::info::{current_task, TaskInfo};
pub(crate) use self::job::Job;

use std::fmt;
use std::panic::Location;

use self::cell::{Header, Unpublished};
use crate::sync::{Arc, Moment};

/// A task as it was submitted. It ends in one call, to `run` or to `abandon`, and neither unwinds.
pub(crate) trait Work: Send + Sized {
    const KIND: Kind;

    fn run(self, runner: Runner<'_>) -> Ended;

    /// Drops the task unrun, and stores `why` for whoever waits for it.
    fn abandon(self, why: JoinError) -> Option<Unpublished>;

    /// Its cell, if it has one.
    fn header(&self) -> Option<&Header> {
        None
    }

    /// Asks for the cache lines that it will write as it runs.
    fn prefetch(&self) {
        self.header().into_iter().for_each(|header| crate::os::prefetch::for_write(header));
    }

    /// Whether anybody would hear of it if the task were abandoned.
    fn is_awaited(&self) -> bool {
        self.header().is_some_and(Header::is_awaited)
    }

    /// Who gets the whole job if the pool won't run it. Then `abandon` isn't called.
    fn fallback(&self) -> Option<Arc<dyn Fallback>> {
        None
    }
}

/// Takes on the jobs that a pool won't run.
pub(crate) trait Fallback {
    fn adopt(&self, job: Job);
}

/// What the pool may do with a task instead of running it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Refuse it, evict it, or hand it out from `shutdown_now`.
    Execute,
    /// Refuse it or evict it. `shutdown_now` abandons it.
    Submit,
    /// Only abandon it, at a shutdown or for want of any worker. It is part of something that was
    /// accepted already, so nobody could take it back.
    Part,
}

/// How a task that the pool kept came to its end.
// A whole word, or the compiler moves every result that could hold one in misaligned pieces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(usize)]
pub(crate) enum Fate {
    Completed,
    Panicked,
    Cancelled,
    Discarded,
    Expired,
}

impl Fate {
    pub(crate) fn of<T>(outcome: &std::thread::Result<T>) -> Self {
        match outcome {
            Ok(_) => Self::Completed,
            Err(_) => Self::Panicked,
        }
    }
}

/// A task that is over. The pool counts its fate first, and then publishes its cell.
#[must_use]
pub(crate) struct Ended {
    pub(crate) fate: Fate,
    pub(crate) cell: Option<Unpublished>,
}

impl Ended {
    /// For work that turns out, as it is about to start, not to be wanted.
    pub(crate) fn unrun(work: impl Work, fate: Fate) -> Self {
        Self { fate, cell: work.abandon(JoinError::never_ran(fate)) }
    }
}

/// What a task is known by in reports.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Label {
    pub(crate) location: &'static Location<'static>,
    pub(crate) name: Option<&'static str>,
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name {
            Some(name) => write!(f, "{name:?} at {}", self.location),
            None => self.location.fmt(f),
        }
    }
}

/// What only some tasks have. The others pay nothing for it.
#[derive(Default)]
pub(crate) struct Extras {
    pub(crate) name: Option<&'static str>,
    /// Set if there is a deadline or a stopwatch.
    pub(crate) submitted: Option<Moment>,
    /// The task must start before this.
    pub(crate) deadline: Option<Moment>,
    pub(crate) context: Option<Box<dyn Context>>,
}
