//! The meeting place of a task and its handle: one allocation for the closure, then the result.
//!
//! The cell doesn't decide whether a queued task runs or is cancelled. Whoever takes the task out
//! of the queue does, and the pool's locks make that one thread. A task that can be cancelled
//! while it is outside the queue, as a timer can, goes to whoever takes its closure.

use std::mem;
use std::task::{Poll, Waker};
use std::time::Instant;

use super::{Deadline, Fate, Origin, Thunk};
use crate::hooks::{contain, Hooks};
use crate::observe::Probe;
use crate::sync::{AtomicU8, Mutex, Ordering};
use crate::JoinError;

/// The outcome may be taken. Set last, after the worker is free and the counters are raised.
const PUBLISHED: u8 = 1;
/// The task will never run. Set before the outcome says why.
const CONDEMNED: u8 = 2;
/// The handle asked a task that had already started to stop.
const ASKED_TO_STOP: u8 = 4;

/// The part of a cell that can be read without its lock or its types.
pub(crate) struct Header {
    flags: AtomicU8,
    pub(crate) origin: Origin,
    /// Boxed, since few tasks have one.
    deadline: Option<Box<Deadline>>,
}

impl Header {
    pub(crate) fn deadline(&self) -> Option<&Deadline> {
        self.deadline.as_deref()
    }

    pub(crate) fn is_published(&self) -> bool {
        self.has(PUBLISHED)
    }

    pub(crate) fn is_condemned(&self) -> bool {
        self.has(CONDEMNED)
    }

    pub(crate) fn is_asked_to_stop(&self) -> bool {
        self.has(ASKED_TO_STOP)
    }

    /// Called under the pool's locks by whoever removes the task, so that a `cancel` that comes
    /// second can tell a removed task from a started one.
    pub(crate) fn condemn(&self) {
        self.set(CONDEMNED);
    }

    pub(crate) fn ask_to_stop(&self) {
        self.set(ASKED_TO_STOP);
    }

    // Acquire and Release pair up: who sees a flag also sees what was done before it was set.
    fn has(&self, flag: u8) -> bool {
        self.flags.load(Ordering::Acquire) & flag != 0
    }

    fn set(&self, flag: u8) {
        self.flags.fetch_or(flag, Ordering::Release);
    }
}

/// A cell as the pool sees it. It calls `run` or `abandon`, and then `publish`.
pub(crate) trait Tracked: Send + Sync {
    fn header(&self) -> &Header;
    /// Runs the closure, unless it is too late, and stores the outcome. `None` if the closure was
    /// already gone.
    fn run(&self, hooks: &Hooks) -> Option<Fate>;
    /// As `run`, for a cell with no handle: a panic goes to the caller.
    fn run_unguarded(&self);
    /// Has the timings count the task's wait from now.
    #[cfg(feature = "timings")]
    fn restamp(&self);
    /// Drops the closure and stores `why`. False if the closure was already gone.
    fn abandon(&self, why: Fate) -> bool;
    /// Shows the stored outcome to the handle, and wakes it.
    fn publish(&self);
}

/// A cell as its handle sees it.
pub(crate) trait Joinable<T>: Tracked {
    /// Takes the outcome if it is published, and otherwise leaves `waker` to be told.
    fn poll(&self, waker: &Waker) -> Poll<Result<T, JoinError>>;
    /// Takes the outcome, which must be published.
    fn take(&self) -> Result<T, JoinError>;
    /// Says that nobody will take the outcome.
    fn detach(&self);
}

/// What a cell can run. A [`Thunk`] is no closure, since its caller may need it back as it was.
pub(crate) trait Body<T>: Send {
    fn run(self) -> T;
}

impl<F: FnOnce() -> T + Send, T> Body<T> for F {
    fn run(self) -> T {
        self()
    }
}

impl Body<()> for Thunk {
    fn run(self) {
        Thunk::run(self);
    }
}

pub(crate) struct Cell<F, T> {
    header: Header,
    slot: Mutex<Slot<F, T>>,
}

/// Closures, results and wakers are users' code, so each is moved out before it is used or dropped.
struct Slot<F, T> {
    stage: Stage<F, T>,
    waker: Option<Waker>,
    detached: bool,
}

enum Stage<F, T> {
    Waiting(F, Probe),
    Ended(Result<T, JoinError>),
    /// The closure is running, or the outcome has been taken.
    Empty,
}

impl<F, T> Slot<F, T> {
    fn take_outcome(&mut self) -> Option<Result<T, JoinError>> {
        match mem::replace(&mut self.stage, Stage::Empty) {
            Stage::Ended(outcome) => Some(outcome),
            other => {
                self.stage = other;
                None
            }
        }
    }
}

impl<F, T> Cell<F, T> {
    pub(crate) fn new(closure: F, origin: Origin, probe: Probe) -> Self {
        let detached = origin == Origin::Execute;
        Self {
            header: Header { flags: AtomicU8::new(0), origin, deadline: None },
            slot: Mutex::new(Slot { stage: Stage::Waiting(closure, probe), waker: None, detached }),
        }
    }

    pub(crate) fn start_by(mut self, deadline: Option<Instant>) -> Self {
        self.header.deadline = deadline.map(|at| Box::new(Deadline::new(at)));
        self
    }

    pub(crate) fn take_closure(&self) -> Option<F> {
        self.claim(|_| ()).map(|(closure, _)| closure)
    }

    /// Takes the closure and calls `mark` in one step, so that whoever finds it gone sees the mark.
    fn claim(&self, mark: impl FnOnce(&Header)) -> Option<(F, Probe)> {
        let mut slot = self.slot.lock();
        let work = match mem::replace(&mut slot.stage, Stage::Empty) {
            Stage::Waiting(closure, probe) => (closure, probe),
            other => {
                slot.stage = other;
                return None;
            }
        };
        mark(&self.header);
        drop(slot);
        if let Some(deadline) = self.header.deadline() {
            deadline.end();
        }
        Some(work)
    }

    /// An unwanted outcome is dropped here or in `detach`, never in `publish`: by then the worker
    /// counts as free, and a slow `Drop` would hold up the task that it was promised.
    fn store(&self, outcome: Result<T, JoinError>) {
        let mut slot = self.slot.lock();
        if slot.detached {
            drop(slot);
            contain(|| drop(outcome));
        } else {
            slot.stage = Stage::Ended(outcome);
        }
    }
}

impl<F: Body<T>, T: Send> Tracked for Cell<F, T> {
    fn header(&self) -> &Header {
        &self.header
    }

    fn run(&self, hooks: &Hooks) -> Option<Fate> {
        if self.header.deadline().is_some_and(Deadline::has_passed) {
            return self.abandon(Fate::Expired).then_some(Fate::Expired);
        }
        let (closure, probe) = self.claim(|_| ())?;
        let outcome = hooks.run_task(|| probe.run(|| closure.run()));
        let fate = Fate::of(&outcome);
        self.store(outcome.map_err(JoinError::panicked));
        Some(fate)
    }

    fn run_unguarded(&self) {
        let is_late = self.header.deadline().is_some_and(Deadline::has_passed);
        if let Some((closure, probe)) = self.claim(|_| ()).filter(|_| !is_late) {
            probe.run(|| closure.run());
        }
    }

    #[cfg(feature = "timings")]
    fn restamp(&self) {
        if let Stage::Waiting(_, probe) = &mut self.slot.lock().stage {
            probe.restamp();
        }
    }

    fn abandon(&self, why: Fate) -> bool {
        let Some(work) = self.claim(Header::condemn) else {
            return false;
        };
        contain(|| drop(work));
        self.store(Err(JoinError::never_ran(why)));
        true
    }

    fn publish(&self) {
        // The flag is set under the lock, so `poll` either sees it or has left its waker here.
        let mut slot = self.slot.lock();
        let waker = slot.waker.take();
        self.header.set(PUBLISHED);
        drop(slot);
        if let Some(waker) = waker {
            contain(|| waker.wake());
        }
    }
}

impl<F: Body<T>, T: Send> Joinable<T> for Cell<F, T> {
    fn poll(&self, waker: &Waker) -> Poll<Result<T, JoinError>> {
        let mut waker = Some(waker.clone());
        let mut slot = self.slot.lock();
        if self.header.is_published() {
            drop(slot);
            return Poll::Ready(self.take());
        }
        mem::swap(&mut slot.waker, &mut waker);
        drop(slot);
        Poll::Pending
    }

    fn take(&self) -> Result<T, JoinError> {
        let outcome = self.slot.lock().take_outcome();
        outcome.expect("a `JoinHandle` was polled or joined after it had given its result")
    }

    fn detach(&self) {
        let mut slot = self.slot.lock();
        slot.detached = true;
        let (outcome, waker) = (slot.take_outcome(), slot.waker.take());
        drop(slot);
        // Contained as in `store`, so that it doesn't matter which side gets here first.
        contain(|| drop(outcome));
        contain(|| drop(waker));
    }
}
