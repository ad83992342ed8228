//! Waiting for a task, or calling it off.

use std::fmt;
use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use crate::pool::Pool;
use crate::queue::Ticket;
use crate::sync::{self, Arc, Spinner};
use crate::task::{Fate, Joinable};
use crate::JoinError;

/// The result of a submitted task, to come. [`join`](Self::join) it, or `.await` it on any runtime.
///
/// It always resolves: with the task's value, its panic, or the reason why it never ran. Dropping
/// it lets the task run on unwatched, unless [`cancel_on_drop`](Self::cancel_on_drop) was asked for.
///
/// ```
/// use eager_pool::ThreadPool;
///
/// let pool = ThreadPool::builder().build()?;
/// let answer = pool.submit(|| 6 * 7)?;
/// assert_eq!(answer.join()?, 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct JoinHandle<T> {
    cell: Arc<dyn Joinable<T>>,
    pool: Arc<Pool>,
    /// `None` if the task never entered the queue, because the policy dealt with it.
    ticket: Option<Ticket>,
    on_drop: OnDrop,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum OnDrop {
    Detach,
    Cancel,
    /// The outcome has been taken.
    Nothing,
}

impl<T> JoinHandle<T> {
    pub(crate) fn new(pool: Arc<Pool>, ticket: Option<Ticket>, cell: Arc<dyn Joinable<T>>) -> Self {
        Self { cell, pool, ticket, on_drop: OnDrop::Detach }
    }

    /// Waits for the task's value.
    ///
    /// On one of the pool's own workers, this runs the task there if it hasn't started, and no other
    /// task. So tasks can submit tasks and join them without deadlock, even on one thread.
    ///
    /// # Errors
    ///
    /// If the task panicked, or was cancelled, discarded or too late to start.
    pub fn join(mut self) -> Result<T, JoinError> {
        if let Some(ticket) = self.ticket_if_pending() {
            self.pool.run_if_worker(ticket);
        }
        self.wait(None).expect("a wait with no deadline doesn't time out")
    }

    /// As [`join`](Self::join), for at most `timeout`. It never runs the task itself.
    ///
    /// # Errors
    ///
    /// Gives the handle back if the time ran out. The task is not affected.
    pub fn join_timeout(mut self, timeout: Duration) -> Result<Result<T, JoinError>, Self> {
        self.wait(sync::deadline_after(timeout)).ok_or(self)
    }

    /// Whether [`join`](Self::join) would return at once.
    pub fn is_finished(&self) -> bool {
        self.cell.header().is_published()
    }

    /// Calls the task off. True if it will never run.
    ///
    /// A task that hasn't started gives up its place in the queue and is dropped before this returns.
    /// One that has started runs on, and sees
    /// [`cancellation_requested`](crate::cancellation_requested).
    pub fn cancel(&self) -> bool {
        if let Some(ticket) = self.ticket_if_pending() {
            self.pool.revoke(ticket, Fate::Cancelled);
        } else if self.ticket.is_none() && self.cell.abandon(Fate::Cancelled) {
            // A custom policy was holding it.
            self.cell.publish();
        }
        self.cell.header().ask_to_stop();
        self.cell.header().is_condemned()
    }

    /// Makes dropping this handle [`cancel`](Self::cancel) the task, as an async caller that may
    /// itself be cancelled usually wants.
    #[must_use = "dropping the handle now cancels the task"]
    pub fn cancel_on_drop(mut self) -> Self {
        self.on_drop = OnDrop::Cancel;
        self
    }

    fn ticket_if_pending(&self) -> Option<Ticket> {
        self.ticket.filter(|_| !self.is_finished())
    }

    fn wait(&mut self, deadline: Option<Instant>) -> Option<Result<T, JoinError>> {
        let outcome = if self.is_finished() || Spinner::spin_on_this_thread(|| self.is_finished()) {
            self.cell.take()
        } else {
            sync::block_on(deadline, |cx| self.cell.poll(cx.waker()))?
        };
        self.on_drop = OnDrop::Nothing;
        Some(outcome)
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let poll = self.cell.poll(cx.waker());
        if poll.is_ready() {
            self.on_drop = OnDrop::Nothing;
        }
        poll
    }
}

impl<T> Drop for JoinHandle<T> {
    fn drop(&mut self) {
        if self.on_drop == OnDrop::Cancel {
            self.cancel();
        }
        if self.on_drop != OnDrop::Nothing {
            self.cell.detach();
        }
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle").field("finished", &self.is_finished()).finish_non_exhaustive()
    }
}
