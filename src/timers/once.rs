//! A task that runs once, later.

use std::fmt;
use std::future::Future;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use super::pending::{self, Timed};
use super::schedule::Key;
use crate::api::{Builder, Handle, JoinHandle, Submitted};
use crate::pool::Rejected;
use crate::sync;
use crate::task::{cell, JoinError};

/// # Timers
impl Builder {
    /// Has a shutdown cancel the one-shot timers whose tasks the pool hasn't accepted yet, and not
    /// wait for them. Each counts as cancelled. The default is false.
    pub fn cancel_timers_at_shutdown(mut self, cancel: bool) -> Self {
        self.layers.cancel_timers_at_shutdown = cancel;
        self
    }
}

/// # Timers
///
/// A timer that is due submits its task and waits for room, whatever the policy. It counts in the
/// [`Stats`](crate::Stats) from then on, and is never evicted.
impl Handle {
    /// Runs `task` on the pool, no sooner than `delay` from now.
    ///
    /// A shutdown or a drop waits for it, so [cancel](Scheduled::cancel) one that is no longer
    /// wanted. A delay too long to represent, such as [`Duration::MAX`], means never, and a shutdown
    /// cancels it. So do [`shutdown_now`](Self::shutdown_now) and
    /// [`cancel_timers_at_shutdown`](Builder::cancel_timers_at_shutdown), for any delay.
    ///
    /// If no worker can start when the time comes, the handle is told why. If the handle has been
    /// dropped, the task waits for a worker.
    ///
    /// # Errors
    ///
    /// Gives the task back if the pool is shut down, or if the timer thread can't be started.
    #[track_caller]
    pub fn schedule<F, T>(&self, delay: Duration, task: F) -> Result<Scheduled<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let (pool, (sender, receiver)) = (self.pool(), cell::channel());
        let when = sync::deadline_after(delay);
        match pending::set(self, when, Location::caller(), Submitted { sender, task }) {
            Ok(key) => {
                let result = JoinHandle::new(pool.clone(), None, receiver);
                Ok(Scheduled { key, result, cancels_on_drop: false })
            }
            Err((work, error)) => Err(Rejected::new(work.task, pool.turn_away(error))),
        }
    }
}

impl<F: FnOnce() -> T + Send + 'static, T: Send + 'static> Timed for Submitted<F, T> {
    const IS_PERIODIC: bool = false;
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
    key: Key,
    result: JoinHandle<T>,
    cancels_on_drop: bool,
}

impl<T> Scheduled<T> {
    /// Calls the task off, as [`JoinHandle::cancel`] does. True if it will never run.
    pub fn cancel(&self) -> bool {
        let cancel = |cell| pending::cancel(self.result.pool(), self.key, cell);
        self.result.header().is_some_and(cancel) || self.result.cancel()
    }

    /// Makes dropping this handle [`cancel`](Self::cancel) the task.
    #[must_use = "dropping the handle now cancels the task"]
    pub fn cancel_on_drop(mut self) -> Self {
        self.cancels_on_drop = true;
        self
    }

    /// Whether [`join`](Self::join) would return at once.
    pub fn is_finished(&self) -> bool {
        self.result.is_finished()
    }

    /// Waits for the task's value, as [`JoinHandle::join`] does.
    ///
    /// # Errors
    ///
    /// If the task panicked, or was cancelled or discarded.
    #[track_caller]
    pub fn join(mut self) -> Result<T, JoinError> {
        self.want();
        self.result.wait()
    }

    fn want(&self) {
        if let Some(cell) = self.result.header().filter(|_| !self.is_finished()) {
            pending::want(self.result.pool(), self.key, cell);
        }
    }

    /// As [`JoinHandle::join_timeout`].
    ///
    /// # Errors
    ///
    /// Gives the handle back if the time ran out.
    pub fn join_timeout(mut self, timeout: Duration) -> Result<Result<T, JoinError>, Self> {
        self.result.wait_timeout(timeout).ok_or(self)
    }
}

impl<T> Drop for Scheduled<T> {
    fn drop(&mut self) {
        if self.cancels_on_drop {
            self.cancel();
        }
    }
}

impl<T> Future for Scheduled<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.want();
        Pin::new(&mut self.result).poll(cx)
    }
}

impl<T> fmt::Debug for Scheduled<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduled").field("finished", &self.is_finished()).finish_non_exhaustive()
    }
}
