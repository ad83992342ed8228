//! A task that runs once, later.

use std::fmt;
use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use super::alarms::{self, GRACE};
use super::firing::Firing;
use super::Due;
use crate::context::{self, Role};
use crate::observe::Probe;
use crate::pool::{Request, WhenFull};
use crate::sync::{self, Arc};
use crate::task::{Cell, Fate, Job, Origin};
use crate::{Handle, JoinError, JoinHandle, Rejected};

/// # Timers
///
/// A timer that is due submits its task and waits for room, whatever the policy. It counts in the
/// [`Stats`](crate::Stats) from then on, and is never evicted. Shutdown cancels the timers that
/// the pool hasn't accepted yet.
impl Handle {
    /// Runs `task` on the pool, no sooner than `delay` from now.
    ///
    /// If no worker can be started when the time comes, the handle says that the task was
    /// [discarded](JoinError::is_discarded).
    ///
    /// # Errors
    ///
    /// Gives the task back if the pool is shut down, or if the timer thread can't be started.
    pub fn schedule<F, T>(&self, delay: Duration, task: F) -> Result<Scheduled<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let pool = &self.pool;
        let due = Due::after(sync::now(), delay);
        if let Err(error) = alarms::start(pool) {
            return Err(Rejected::new(task, pool.turn_away(Some(error))));
        }
        let cell = Arc::new(Cell::new(task, Origin::Pinned, Probe::new(pool)));
        match Firing::set(pool, cell.clone(), due) {
            Some(firing) => {
                Ok(Scheduled { result: JoinHandle::new(pool.clone(), None, cell), firing })
            }
            None => {
                let task = cell.take_closure().expect("a refused task hasn't run");
                Err(Rejected::new(task, pool.turn_away(None)))
            }
        }
    }
}

/// The result of a task from [`Handle::schedule`], to come. [`join`](Self::join) it, or `.await` it.
///
/// Dropping it doesn't cancel the task.
///
/// ```
/// use std::time::Duration;
///
/// let pool = eager_pool::ThreadPool::builder().build()?;
/// let soon = pool.schedule(Duration::from_millis(5), || 6 * 7)?;
/// let tomorrow = pool.schedule(Duration::from_secs(86_400), || 0)?;
/// assert_eq!(soon.join()?, 42);
/// assert!(tomorrow.cancel());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Scheduled<T> {
    result: JoinHandle<T>,
    firing: Arc<Firing>,
}

impl<T> Scheduled<T> {
    /// Calls the task off, as [`JoinHandle::cancel`] does. True if it will never run.
    pub fn cancel(&self) -> bool {
        self.firing.cancel()
    }

    /// Whether [`join`](Self::join) would return at once.
    pub fn is_finished(&self) -> bool {
        self.result.is_finished()
    }

    /// Waits for the task's value. On one of the pool's own workers, this runs the task there if it
    /// is due and no other worker has started it.
    ///
    /// # Errors
    ///
    /// If the task panicked, or was cancelled or discarded.
    pub fn join(self) -> Result<T, JoinError> {
        let Self { mut result, firing } = self;
        let is_worker = context::has_role(&firing.pool, |role| role == Role::Worker);
        if let (true, Due::At(due)) = (is_worker, firing.due) {
            // A little past the time, so that the timer thread has nearly always had its turn.
            match result.join_timeout(due.saturating_duration_since(sync::now()) + GRACE) {
                Ok(outcome) => return outcome,
                Err(unfinished) => result = unfinished,
            }
            run_here(&firing);
        }
        result.join()
    }

    /// As [`JoinHandle::join_timeout`].
    ///
    /// # Errors
    ///
    /// Gives the handle back if the time ran out.
    pub fn join_timeout(self, timeout: Duration) -> Result<Result<T, JoinError>, Self> {
        let Self { result, firing } = self;
        result.join_timeout(timeout).map_err(|result| Self { result, firing })
    }
}

/// The room that the timer waits for may be this worker's to make, and a worker's own submit doesn't
/// wait. Should the task get into the queue twice, the second finds its closure gone.
fn run_here(firing: &Firing) {
    let pool = &firing.pool;
    let ticket = firing.recall().or_else(|| {
        let request = Request { priority: 0, when_full: WhenFull::Wait };
        pool.submit(Job::Tracked(firing.cell.clone()), request).unwrap_or_else(|(job, _)| {
            job.abandon(Fate::Cancelled);
            None
        })
    });
    if let Some(ticket) = ticket {
        pool.run_if_worker(ticket);
    }
}

impl<T> Future for Scheduled<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.result).poll(cx)
    }
}

impl<T> fmt::Debug for Scheduled<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduled").field("finished", &self.is_finished()).finish_non_exhaustive()
    }
}
