//! Waiting for a task, or calling it off.

use std::fmt;
use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use crate::pool::{Loan, Place, Pool, Refusal};
use crate::sync::{self, Arc, Spinner};
use crate::task::cell::{self, Header, Receiver};
use crate::task::JoinError;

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
    /// `None` once the outcome has been taken.
    receiver: Option<Receiver<T>>,
    pool: Arc<Pool>,
    /// `None` if the task never had one.
    place: Option<Place>,
    /// Set once a worker has waited for it.
    loan: Option<Box<Loan>>,
    cancels_on_drop: bool,
}

const SPENT: &str = "a `JoinHandle` was polled or joined after it had given its result";

impl<T> JoinHandle<T> {
    #[inline]
    pub(crate) fn new(pool: Arc<Pool>, place: Option<Place>, receiver: Receiver<T>) -> Self {
        Self { receiver: Some(receiver), pool, place, loan: None, cancels_on_drop: false }
    }

    /// Waits for the task's value.
    ///
    /// A task may join a task of its own pool, even on one thread. If no worker is coming for that
    /// task, a [stand-in](crate::Stats::stand_ins) runs it, so it never starts on top of the one that
    /// waits. The same goes for `.await`.
    ///
    /// # Errors
    ///
    /// If the task panicked, or was cancelled, discarded or too late to start.
    ///
    /// # Panics
    ///
    /// If the wait could never end, as for a later task of the caller's own serial [lane](crate::Lane).
    #[track_caller]
    pub fn join(mut self) -> Result<T, JoinError> {
        self.wait()
    }

    #[inline]
    #[track_caller]
    pub(crate) fn wait(&mut self) -> Result<T, JoinError> {
        if !self.spin() {
            self.lend();
            let cell = self.header().expect(SPENT);
            match self.pool.begin_wait(self.place, cell) {
                Ok(_wait) => self.block(None),
                Err(deadlock) => deadlock.raise(),
            };
        }
        self.take()
    }

    /// As [`join`](Self::join), for at most `timeout`. It only waits, and asks for no stand-in.
    ///
    /// # Errors
    ///
    /// Gives the handle back if the time ran out. The task is not affected.
    pub fn join_timeout(mut self, timeout: Duration) -> Result<Result<T, JoinError>, Self> {
        self.wait_timeout(timeout).ok_or(self)
    }

    pub(crate) fn wait_timeout(&mut self, timeout: Duration) -> Option<Result<T, JoinError>> {
        let deadline = sync::deadline_after(timeout);
        (self.spin() || self.block(deadline)).then(|| self.take())
    }

    /// Whether [`join`](Self::join) would return at once.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.header().map_or(true, Header::is_published) || self.pool.is_inherited()
    }

    /// Calls the task off. True if it will never run.
    ///
    /// A task that hasn't started gives up its place in the queue and is dropped before this returns.
    /// One that has started runs on, and sees
    /// [`cancellation_requested`](crate::cancellation_requested).
    pub fn cancel(&self) -> bool {
        let Some(header) = self.header() else { return false };
        if let Some(place) = self.place.filter(|_| !self.is_finished()) {
            self.pool.cancel(place);
        }
        header.ask_to_stop();
        header.is_condemned()
    }

    /// Makes dropping this handle [`cancel`](Self::cancel) the task, as an async caller that may
    /// itself be cancelled usually wants.
    #[must_use = "dropping the handle now cancels the task"]
    pub fn cancel_on_drop(mut self) -> Self {
        self.cancels_on_drop = true;
        self
    }

    #[inline]
    pub(crate) fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    #[inline]
    pub(crate) fn header(&self) -> Option<&Header> {
        self.receiver.as_ref().map(Receiver::header)
    }

    #[inline]
    fn spin(&self) -> bool {
        self.is_finished() || Spinner::spin_on_this_thread(|| self.is_finished())
    }

    /// False if `deadline` came first.
    fn block(&self, deadline: Option<Instant>) -> bool {
        let receiver = self.receiver.as_ref().expect(SPENT);
        sync::block_until(deadline, |waker| receiver.poll(waker, false))
    }

    #[inline]
    #[track_caller]
    fn lend(&mut self) {
        if !self.loan.as_ref().is_some_and(|loan| loan.is_of_this_task()) {
            self.end_loan();
            match self.pool.begin_loan(self.place) {
                Ok(loan) => self.loan = loan,
                Err(deadlock) => deadlock.raise(),
            }
        }
    }

    #[inline]
    fn end_loan(&mut self) {
        if let Some(loan) = self.loan.take() {
            self.pool.end_loan(*loan);
        }
    }

    /// The handle must be finished.
    #[inline]
    fn take(&mut self) -> Result<T, JoinError> {
        self.end_loan();
        let outcome = self.receiver.take().expect(SPENT).take();
        outcome.unwrap_or_else(|| Err(Refusal::Forked.to_join_error()))
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if self.is_finished() || self.receiver.as_ref().expect(SPENT).poll(cx.waker(), true) {
            return Poll::Ready(self.take());
        }
        self.lend();
        Poll::Pending
    }
}

impl<T> Drop for JoinHandle<T> {
    #[inline]
    fn drop(&mut self) {
        if self.cancels_on_drop {
            self.cancel();
        }
        self.end_loan();
        // Contained as on the worker, so that it doesn't matter which side gets here first.
        if let Some(panic) = self.receiver.take().and_then(Receiver::take).and_then(cell::panic_in)
        {
            self.pool.config.hooks.task.lose(panic);
        }
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle").field("finished", &self.is_finished()).finish_non_exhaustive()
    }
}
