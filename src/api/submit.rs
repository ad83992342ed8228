//! From a typed closure to a job, and back again if the pool refuses it.

use std::fmt;
use std::future::{poll_fn, Future};
use std::panic::Location;
use std::task::{Context, Poll};
use std::time::Duration;

use super::{Handle, JoinHandle, NotRun};
use crate::pool::{Pool, Rejected, Request, Submission, Verdict, WhenFull};
use crate::sync::{contain, Arc};
use crate::task::cell::{self, Header, Receiver, Sender, Unpublished};
use crate::task::{Block, Ended, Job, JoinError, Kind, Runner, Work};

/// Options for one task, from [`Handle::task`](crate::Handle::task). It ends with any of the ways to
/// submit, each as on [`Handle`].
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
    handle: &'p Handle,
    name: Option<&'static str>,
    priority: i32,
    start_within: Option<Duration>,
}

impl<'p> TaskBuilder<'p> {
    #[inline]
    pub(super) fn new(handle: &'p Handle) -> Self {
        Self { handle, name: None, priority: 0, start_within: None }
    }

    /// Names the task in [reports](crate::Handle::report), refusals and warnings. Without a name it
    /// is known by the call that submitted it.
    pub fn name(self, name: &'static str) -> Self {
        Self { name: Some(name), ..self }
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
    /// This takes the place of the pool's [default](crate::Builder::start_within), and
    /// [`Duration::MAX`] means no deadline.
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

    /// See [`Handle::execute`].
    #[inline]
    #[track_caller]
    pub fn execute<F>(self, task: F) -> Result<(), Rejected<F>>
    where
        F: FnOnce() + Send + 'static,
    {
        self.execute_with(task, |task| task(), WhenFull::AskPolicy)
    }

    /// See [`Handle::try_execute`].
    #[inline]
    #[track_caller]
    pub fn try_execute<F>(self, task: F) -> Result<(), Rejected<F>>
    where
        F: FnOnce() + Send + 'static,
    {
        self.try_execute_with(task, |task| task())
    }

    /// See [`Handle::try_execute_with`].
    #[inline]
    #[track_caller]
    pub fn try_execute_with<V, F>(self, value: V, task: F) -> Result<(), Rejected<V>>
    where
        V: Send + 'static,
        F: FnOnce(V) + Send + 'static,
    {
        self.execute_with(value, task, WhenFull::Refuse)
    }

    /// See [`Handle::try_execute_or`].
    #[track_caller]
    pub fn try_execute_or<V, F, G>(self, value: V, run: F, otherwise: G)
    where
        V: Send + 'static,
        F: FnOnce(V) + Send + 'static,
        G: FnOnce(V, NotRun) + Send + 'static,
    {
        let pool = self.handle.pool();
        let job = self.job(pool, Answered(value, run, otherwise));
        if let Err((job, error)) = pool.submit(job, self.request(WhenFull::Refuse)) {
            job.into_work::<Answered<V, F, G>>().decline(NotRun::Rejected(error));
        }
    }

    /// See [`Handle::submit`].
    #[track_caller]
    pub fn submit<F, T>(self, task: F) -> Result<JoinHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.submit_with(task, WhenFull::AskPolicy)
    }

    /// See [`Handle::try_submit`].
    #[track_caller]
    pub fn try_submit<F, T>(self, task: F) -> Result<JoinHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.submit_with(task, WhenFull::Refuse)
    }

    /// See [`Handle::submit_async`].
    #[track_caller]
    pub fn submit_async<F, T>(
        self,
        task: F,
    ) -> impl Future<Output = Result<JoinHandle<T>, Rejected<F>>> + Send + 'static
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let (job, receiver) = self.joinable_job(self.handle.pool(), task);
        let (handle, priority) = (self.handle.clone(), self.priority);
        async move {
            let mut waiting = {
                let (pool, task) = (handle.pool(), handle.task().priority(priority));
                match pool.submit_quickly(job, task.request(WhenFull::Wait)) {
                    Ok(place) => return conclude(pool, receiver, Ok(Some(place))),
                    Err(job) => AsyncSubmission::new(pool, job, task.request(WhenFull::Wait)),
                }
            };
            let verdict = poll_fn(move |cx| waiting.poll(cx)).await;
            conclude(handle.pool(), receiver, verdict)
        }
    }

    #[inline]
    #[track_caller]
    fn execute_with<V, F>(self, value: V, task: F, when_full: WhenFull) -> Result<(), Rejected<V>>
    where
        V: Send + 'static,
        F: FnOnce(V) + Send + 'static,
    {
        let pool = self.handle.pool();
        let job = self.job(pool, Executed(value, task));
        pool.submit(job, self.request(when_full)).map(drop).map_err(|(job, error)| {
            // The value goes back even if the function panics as it is dropped.
            let Executed::<V, F>(value, task) = job.into_work();
            contain(|| drop(task));
            Rejected::new(value, error)
        })
    }

    #[inline]
    #[track_caller]
    fn submit_with<F, T>(self, task: F, when_full: WhenFull) -> Result<JoinHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let pool = self.handle.pool();
        let (job, receiver) = self.joinable_job(pool, task);
        conclude(pool, receiver, pool.submit(job, self.request(when_full)))
    }

    #[inline(always)]
    #[track_caller]
    fn joinable_job<F, T>(self, pool: &Pool, task: F) -> (Job, Receiver<T>)
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let (sender, receiver) = cell::channel();
        (self.job(pool, Submitted { sender, task }), receiver)
    }

    #[inline(always)]
    #[track_caller]
    fn job(self, pool: &Pool, work: impl Work + 'static) -> Job {
        let limit = self.start_within.or_else(|| pool.start_within());
        Job::new(work, pool.config.hooks.task.extras(self.name, limit, None), Location::caller())
    }

    #[inline]
    pub(crate) fn request(self, when_full: WhenFull) -> Request<'p> {
        Request { priority: self.priority, when_full, route: self.handle.route() }
    }
}

#[inline]
fn conclude<F, T>(
    pool: &Arc<Pool>,
    receiver: Receiver<T>,
    verdict: Verdict,
) -> Result<JoinHandle<T>, Rejected<F>>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    match verdict {
        Ok(place) => Ok(JoinHandle::new(pool.clone(), place, receiver)),
        Err((job, error)) => Err(Rejected::new(job.into_work::<Submitted<F, T>>().task, error)),
    }
}

/// Cancels the task if the future is dropped before the verdict.
struct AsyncSubmission<'p>(&'p Arc<Pool>, Submission);

impl<'p> AsyncSubmission<'p> {
    /// In a block, so that the many futures that never wait are small.
    fn new(pool: &'p Arc<Pool>, job: Job, request: Request<'_>) -> Block<Self> {
        let mut this = Block::new(Self(pool, Submission::new(job, request)));
        this.1.is_foreign = true;
        this
    }

    fn poll(&mut self, cx: &Context<'_>) -> Poll<Verdict> {
        self.1.poll_as_future(self.0, cx.waker())
    }
}

impl Drop for AsyncSubmission<'_> {
    fn drop(&mut self) {
        self.1.cancel(self.0);
    }
}

/// A value and the function to give it to, kept apart so that the value can go back alone.
struct Executed<V, F>(V, F);

impl<V: Send, F: FnOnce(V) + Send> Work for Executed<V, F> {
    const KIND: Kind = Kind::Execute;

    #[inline(always)]
    fn run(self, runner: Runner<'_>) -> Ended {
        runner.call_unjoined(|| (self.1)(self.0))
    }

    fn abandon(self, _: JoinError) -> Option<Unpublished> {
        contain(|| drop(self));
        None
    }
}

/// A value, the function to run on it, and the function to give it to otherwise.
struct Answered<V, F, G>(V, F, G);

impl<V, F, G: FnOnce(V, NotRun)> Answered<V, F, G> {
    fn decline(self, why: NotRun) {
        let Self(value, run, otherwise) = self;
        contain(|| drop(run));
        contain(|| otherwise(value, why));
    }
}

impl<V: Send, F: FnOnce(V) + Send, G: FnOnce(V, NotRun) + Send> Work for Answered<V, F, G> {
    const KIND: Kind = Kind::Submit;

    fn run(self, runner: Runner<'_>) -> Ended {
        let Self(value, run, otherwise) = self;
        let ended = runner.call_unjoined(|| run(value));
        contain(|| drop(otherwise));
        ended
    }

    fn abandon(self, why: JoinError) -> Option<Unpublished> {
        self.decline(NotRun::new(why));
        None
    }

    fn is_awaited(&self) -> bool {
        true
    }
}

/// A task that has a handle.
pub(crate) struct Submitted<F, T> {
    pub(crate) sender: Sender<T>,
    pub(crate) task: F,
}

impl<F: FnOnce() -> T + Send, T: Send> Work for Submitted<F, T> {
    const KIND: Kind = Kind::Submit;

    #[inline(always)]
    fn run(self, runner: Runner<'_>) -> Ended {
        self.sender.run(runner, self.task, |panic| runner.hooks.lose(panic))
    }

    fn abandon(self, why: JoinError) -> Option<Unpublished> {
        Some(self.sender.abandon(self.task, why))
    }

    fn header(&self) -> Option<&Header> {
        Some(self.sender.header())
    }
}

impl fmt::Debug for TaskBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskBuilder")
            .field("pool", &self.handle.name())
            .field("name", &self.name)
            .field("priority", &self.priority)
            .field("start_within", &self.start_within)
            .finish()
    }
}
