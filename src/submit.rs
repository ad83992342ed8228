//! From a typed closure to a job, and back again if the pool refuses it.

use std::fmt;
use std::future::Future;
use std::time::Duration;

use crate::hooks::contain;
use crate::observe::{Probe, Probed};
use crate::pool::{Pool, Request, Verdict, WhenFull};
use crate::rejected::Refusal;
use crate::schedule::expiry;
use crate::sync::{self, Arc};
use crate::task::{Call, Cell, Job, Origin, Thunk};
use crate::{JoinHandle, Rejected};

/// Options for one task, from [`Handle::task`](crate::Handle::task). It ends with any of the ways to
/// submit, each as on [`Handle`](crate::Handle).
///
/// ```
/// use eager_pool::{QueueOrder, ThreadPool};
///
/// let pool = ThreadPool::builder().queue_order(QueueOrder::Priority).build()?;
/// let urgent = pool.task().priority(100).submit(|| "refund")?;
/// assert_eq!(urgent.join()?, "refund");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy)]
#[must_use]
pub struct TaskBuilder<'p> {
    pool: &'p Arc<Pool>,
    priority: i32,
    start_within: Option<Duration>,
}

impl<'p> TaskBuilder<'p> {
    #[inline]
    pub(crate) fn new(pool: &'p Arc<Pool>) -> Self {
        Self { pool, priority: 0, start_within: None }
    }

    /// Sets the task's priority: higher starts first, and the default is 0. Only a pool in
    /// [priority order](crate::QueueOrder::Priority) heeds it.
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    /// Gives the task `limit` in which to start, counted from the call that submits it.
    ///
    /// A task that hasn't started by then never will. It is dropped, its place in the queue is freed
    /// and its handle says [expired](crate::JoinError::is_expired), even if every worker is stuck.
    /// If its submitter is still waiting for room, the wait ends with `Ok`, and the task has expired
    /// all the same. With a zero limit it always expires. A task that has started is not affected.
    ///
    /// ```
    /// use std::{sync::mpsc, time::Duration};
    ///
    /// let pool = eager_pool::ThreadPool::builder().threads(1).build()?;
    /// let (release, stuck) = mpsc::channel::<()>();
    /// pool.execute(move || _ = stuck.recv())?;
    /// let quote = pool.task().start_within(Duration::from_millis(5)).submit(|| 99)?;
    /// assert!(quote.join().unwrap_err().is_expired());
    /// drop(release);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn start_within(self, limit: Duration) -> Self {
        Self { start_within: Some(limit), ..self }
    }

    /// See [`Handle::execute`](crate::Handle::execute).
    #[inline]
    pub fn execute<F>(self, task: F) -> Result<(), Rejected<F>>
    where
        F: FnOnce() + Send + 'static,
    {
        self.send_plain(Apply(task, |task: F| task()), WhenFull::AskPolicy)
    }

    /// See [`Handle::try_execute`](crate::Handle::try_execute).
    #[inline]
    pub fn try_execute<F>(self, task: F) -> Result<(), Rejected<F>>
    where
        F: FnOnce() + Send + 'static,
    {
        self.try_execute_with(task, |task| task())
    }

    /// See [`Handle::try_execute_with`](crate::Handle::try_execute_with).
    #[inline]
    pub fn try_execute_with<V, F>(self, value: V, task: F) -> Result<(), Rejected<V>>
    where
        V: Send + 'static,
        F: FnOnce(V) + Send + 'static,
    {
        self.send_plain(Apply(value, task), WhenFull::Refuse)
    }

    /// See [`Handle::submit`](crate::Handle::submit).
    pub fn submit<F, T>(self, task: F) -> Result<JoinHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.send_tracked(task, Origin::Submit, WhenFull::AskPolicy)
    }

    /// See [`Handle::try_submit`](crate::Handle::try_submit).
    pub fn try_submit<F, T>(self, task: F) -> Result<JoinHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.send_tracked(task, Origin::Submit, WhenFull::Refuse)
    }

    /// See [`Handle::submit_async`](crate::Handle::submit_async).
    pub fn submit_async<F, T>(
        self,
        task: F,
    ) -> impl Future<Output = Result<JoinHandle<T>, Rejected<F>>> + Send + 'static
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let (pool, priority) = (self.pool.clone(), self.priority);
        let cell = Arc::new(self.cell(task, Origin::Submit));
        async move {
            let verdict = expiry::submit_async(&pool, cell.clone(), priority).await;
            conclude(pool, cell, verdict)
        }
    }

    #[inline]
    fn send_plain<V, F>(self, work: Apply<V, F>, when_full: WhenFull) -> Result<(), Rejected<V>>
    where
        Apply<V, F>: Call,
    {
        if self.start_within.is_some() {
            return self.send_with_deadline(Thunk::new(work), when_full).map_err(|(thunk, why)| {
                Rejected::new(thunk.into_inner::<Apply<V, F>>().into_value(), why)
            });
        }
        let probe = Probe::new(self.pool);
        if probe.is_empty() {
            self.send_thunk(work, when_full)
                .map_err(|(work, why)| Rejected::new(work.into_value(), why))
        } else {
            self.send_thunk(Probed(work, probe), when_full)
                .map_err(|(Probed(work, _), why)| Rejected::new(work.into_value(), why))
        }
    }

    #[inline]
    fn send_thunk<C: Call>(self, work: C, when_full: WhenFull) -> Result<(), (C, Refusal)> {
        let request = Request { priority: self.priority, when_full };
        match self.pool.submit(Job::Plain(Thunk::new(work)), request) {
            Ok(_) => Ok(()),
            Err((Job::Plain(thunk), refusal)) => Err((thunk.into_inner(), refusal)),
            Err((Job::Tracked(_), _)) => {
                unreachable!("the pool gives back the job that it was given")
            }
        }
    }

    /// A plain task needs a cell after all, to hold its deadline.
    #[inline(never)]
    fn send_with_deadline(self, thunk: Thunk, when_full: WhenFull) -> Result<(), (Thunk, Refusal)> {
        let cell = Arc::new(self.cell(thunk, Origin::Execute));
        let request = Request { priority: self.priority, when_full };
        match expiry::submit(self.pool, cell.clone(), request) {
            Ok(_) => Ok(()),
            Err((_, why)) => Err((cell.take_closure().expect("a refused task hasn't run"), why)),
        }
    }

    fn cell<F, T>(self, task: F, origin: Origin) -> Cell<F, T> {
        let deadline = self.start_within.and_then(sync::deadline_after);
        Cell::new(task, origin, Probe::new(self.pool)).start_by(deadline)
    }

    pub(crate) fn send_tracked<F, T>(
        self,
        task: F,
        origin: Origin,
        when_full: WhenFull,
    ) -> Result<JoinHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let cell = Arc::new(self.cell(task, origin));
        let request = Request { priority: self.priority, when_full };
        let verdict = expiry::submit(self.pool, cell.clone(), request);
        conclude(self.pool.clone(), cell, verdict)
    }
}

fn conclude<F, T>(
    pool: Arc<Pool>,
    cell: Arc<Cell<F, T>>,
    verdict: Verdict,
) -> Result<JoinHandle<T>, Rejected<F>>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    match verdict {
        Ok(ticket) => Ok(JoinHandle::new(pool, ticket, cell)),
        Err((_, refusal)) => {
            Err(Rejected::new(cell.take_closure().expect("a refused task hasn't run"), refusal))
        }
    }
}

/// A value and the function to give it to, kept apart so that the value can go back alone.
struct Apply<V, F>(V, F);

impl<V, F> Apply<V, F> {
    /// The value goes back even if the function panics as it is dropped.
    fn into_value(self) -> V {
        let Self(value, function) = self;
        contain(|| drop(function));
        value
    }
}

impl<V: Send + 'static, F: FnOnce(V) + Send + 'static> Call for Apply<V, F> {
    #[inline]
    fn call(self) {
        (self.1)(self.0);
    }
}

impl fmt::Debug for TaskBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskBuilder")
            .field("pool", &self.pool.name)
            .field("priority", &self.priority)
            .field("start_within", &self.start_within)
            .finish()
    }
}
