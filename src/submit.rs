//! From a typed closure to a job, and back again if the pool refuses it.

use std::fmt;
use std::future::Future;

use crate::observe::{Probe, Probed};
use crate::pool::{Pool, Request, Verdict, WhenFull};
use crate::rejected::Refusal;
use crate::sync::Arc;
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
}

impl<'p> TaskBuilder<'p> {
    #[inline]
    pub(crate) fn new(pool: &'p Arc<Pool>) -> Self {
        Self { pool, priority: 0 }
    }

    /// Sets the task's priority: higher starts first, and the default is 0. Only a pool in
    /// [priority order](crate::QueueOrder::Priority) heeds it.
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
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
        self.send_tracked_async(task, Origin::Submit)
    }

    #[inline]
    fn send_plain<V, F>(self, work: Apply<V, F>, when_full: WhenFull) -> Result<(), Rejected<V>>
    where
        Apply<V, F>: Call,
    {
        let probe = Probe::new(self.pool);
        if probe.is_empty() {
            self.send_thunk(work, when_full).map_err(|(work, why)| Rejected::new(work.0, why))
        } else {
            self.send_thunk(Probed(work, probe), when_full)
                .map_err(|(Probed(work, _), why)| Rejected::new(work.0, why))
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
        let cell = Arc::new(Cell::new(task, origin, Probe::new(self.pool)));
        let request = Request { priority: self.priority, when_full };
        let verdict = self.pool.submit(Job::Tracked(cell.clone()), request);
        conclude(self.pool.clone(), cell, verdict)
    }

    pub(crate) fn send_tracked_async<F, T>(
        self,
        task: F,
        origin: Origin,
    ) -> impl Future<Output = Result<JoinHandle<T>, Rejected<F>>> + Send + 'static
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let (pool, priority) = (self.pool.clone(), self.priority);
        let cell = Arc::new(Cell::new(task, origin, Probe::new(self.pool)));
        async move {
            let verdict = pool.submit_async(Job::Tracked(cell.clone()), priority).await;
            conclude(pool, cell, verdict)
        }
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
            .finish()
    }
}
