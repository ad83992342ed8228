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
use crate::sync::{self, Arc};
use crate::task::{Cell, Origin};
use crate::{Handle, JoinError, JoinHandle, Rejected};

/// # Timers
///
/// A timer that is due submits its task and waits for room, whatever the policy. It counts in the
/// [`Stats`](crate::Stats) from then on, and is never evicted. Shutdown cancels the timers that
/// the pool hasn't accepted yet, before the pool terminates.
impl Handle {
    /// Runs `task` on the pool, no sooner than `delay` from now.
    ///
    /// If no worker exists and none can be started when the time comes, the handle says that the task was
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
        let firing = Firing::new(pool, cell.clone(), due);
        if !firing.set() {
            let task = cell.take_closure().expect("a refused task hasn't run");
            return Err(Rejected::new(task, pool.turn_away(None)));
        }
        let timer = Timer { firing, cancel_on_drop: false };
        Ok(Scheduled { timer, result: JoinHandle::new(pool.clone(), None, cell) })
    }
}

/// The result of a task from [`Handle::schedule`], to come. [`join`](Self::join) it, or `.await` it.
///
/// Dropping it doesn't cancel the task, unless [`cancel_on_drop`](Self::cancel_on_drop) was asked for.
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
    timer: Timer,
    result: JoinHandle<T>,
}

struct Timer {
    firing: Arc<Firing>,
    cancel_on_drop: bool,
}

impl Drop for Timer {
    fn drop(&mut self) {
        if self.cancel_on_drop {
            self.firing.cancel();
        }
    }
}

impl<T> Scheduled<T> {
    /// Calls the task off, as [`JoinHandle::cancel`] does. True if it will never run.
    pub fn cancel(&self) -> bool {
        self.timer.firing.cancel()
    }

    /// Makes dropping this handle [`cancel`](Self::cancel) the task.
    #[must_use = "dropping the handle now cancels the task"]
    pub fn cancel_on_drop(mut self) -> Self {
        self.timer.cancel_on_drop = true;
        self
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
        let Self { timer, mut result } = self;
        let firing = &timer.firing;
        let is_worker = context::has_role(&firing.pool, |role| role == Role::Worker);
        if let (true, Due::At(due)) = (is_worker, firing.due) {
            // A little past the time, so that the timer thread has nearly always had its turn.
            match result.join_timeout(due.saturating_duration_since(sync::now()) + GRACE) {
                Ok(outcome) => return outcome,
                Err(unfinished) => result = unfinished,
            }
            // The room that the timer waits for may be this worker's to make.
            if let Some(ticket) = firing.take_over() {
                firing.pool.run_if_worker(ticket);
            }
        }
        result.join()
    }

    /// As [`JoinHandle::join_timeout`].
    ///
    /// # Errors
    ///
    /// Gives the handle back if the time ran out.
    pub fn join_timeout(self, timeout: Duration) -> Result<Result<T, JoinError>, Self> {
        let Self { timer, result } = self;
        result.join_timeout(timeout).map_err(|result| Self { timer, result })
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
