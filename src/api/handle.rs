//! Using a pool from anywhere.

use std::future::Future;
use std::time::{Duration, Instant};
use std::{fmt, io};

use super::{ConfigError, JoinHandle, NotRun, Problem, Settings, SharedSettings, TaskBuilder};
use crate::pool::{role, Pool, Rejected, Route, RunState, Stats, Task, Until, WorkerThread};
use crate::sync::{self, thread, Arc};

/// A cheap, cloneable way to use a pool. It doesn't keep the pool open: that is the
/// [`ThreadPool`](crate::ThreadPool)'s job.
///
/// ```
/// use eager_pool::ThreadPool;
///
/// let pool = ThreadPool::builder().threads(1).build()?;
/// let handle = pool.handle().clone();
/// // A task that submits a task and joins it. One thread is enough.
/// let outer = pool.submit(move || handle.submit(|| 21).unwrap().join().unwrap() * 2)?;
/// assert_eq!(outer.join()?, 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Handle(Target);

#[derive(Clone)]
enum Target {
    Queue(Arc<Pool>),
    Source(Route),
}

impl Handle {
    pub(crate) fn new(pool: Arc<Pool>) -> Self {
        Self(Target::Queue(pool))
    }

    #[inline]
    pub(crate) fn on_route(route: Route) -> Self {
        Self(Target::Source(route))
    }

    /// The pool as this process may use it.
    #[inline]
    pub(crate) fn pool(&self) -> &Arc<Pool> {
        match &self.0 {
            Target::Queue(pool) => pool.usable(),
            Target::Source(route) => route.pool.usable(),
        }
    }

    /// Set if its tasks are to wait in the pool's source.
    #[inline]
    pub(crate) fn route(&self) -> Option<&Route> {
        match &self.0 {
            Target::Queue(_) => None,
            Target::Source(route) => Some(route),
        }
    }
}

/// # Submitting
///
/// A task that needs a new thread waits for it to be spawned, but not for it to start.
impl Handle {
    /// Runs `task` on the pool. A closure of up to three words needs no allocation, and those of up
    /// to 512 bytes reuse each other's.
    ///
    /// # Errors
    ///
    /// Gives the task back if the pool is shut down, if it needs a thread that can't be started, or
    /// if the pool is full and the [policy](crate::RejectionPolicy) says so.
    #[inline]
    #[track_caller]
    pub fn execute<F>(&self, task: F) -> Result<(), Rejected<F>>
    where
        F: FnOnce() + Send + 'static,
    {
        self.task().execute(task)
    }

    /// Runs `task` on the pool, and gives a handle to join, await or cancel it.
    ///
    /// # Errors
    ///
    /// As for [`execute`](Self::execute).
    #[track_caller]
    pub fn submit<F, T>(&self, task: F) -> Result<JoinHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.task().submit(task)
    }

    /// As [`execute`](Self::execute), but skips the policy: it never waits for room and never runs
    /// the task on the caller.
    ///
    /// # Errors
    ///
    /// Gives the task back if the pool is full, is shut down or can't start a thread for it.
    #[inline]
    #[track_caller]
    pub fn try_execute<F>(&self, task: F) -> Result<(), Rejected<F>>
    where
        F: FnOnce() + Send + 'static,
    {
        self.task().try_execute(task)
    }

    /// As [`submit`](Self::submit), but skips the policy.
    ///
    /// # Errors
    ///
    /// As for [`try_execute`](Self::try_execute).
    #[track_caller]
    pub fn try_submit<F, T>(&self, task: F) -> Result<JoinHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.task().try_submit(task)
    }

    /// Runs `task(value)` on the pool, skipping the policy.
    ///
    /// # Errors
    ///
    /// As for [`try_execute`](Self::try_execute), but it is `value` that comes back. So a server can
    /// answer "busy" on the very connection that it failed to hand over.
    ///
    /// ```
    /// # let pool = eager_pool::ThreadPool::builder().build()?;
    /// pool.shutdown();
    /// let refused = pool.try_execute_with(String::from("GET /"), |request| println!("{request}"));
    /// assert_eq!(refused.unwrap_err().into_inner(), "GET /");
    /// # Ok::<(), eager_pool::ConfigError>(())
    /// ```
    #[track_caller]
    pub fn try_execute_with<V, F>(&self, value: V, task: F) -> Result<(), Rejected<V>>
    where
        V: Send + 'static,
        F: FnOnce(V) + Send + 'static,
    {
        self.task().try_execute_with(value, task)
    }

    /// Calls exactly one of `run(value)` and `otherwise(value, why)`, so that every request gets an
    /// answer. It skips the policy, and so never waits for room.
    ///
    /// `otherwise` is called by whichever thread gives up on the task: this one if it is refused, a
    /// timer thread or a worker if it expires, and the one that evicts it or stops the pool. It
    /// should be quick. A panic in it goes no further.
    ///
    /// ```
    /// use std::{sync::mpsc, time::Duration};
    ///
    /// let pool = eager_pool::ThreadPool::builder().start_within(Duration::ZERO).build()?;
    /// let (client, answer) = mpsc::channel();
    /// pool.try_execute_or(client, |to| to.send(200).unwrap(), |to, _why| to.send(503).unwrap());
    /// assert_eq!(answer.recv()?, 503);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn try_execute_or<V, F, G>(&self, value: V, run: F, otherwise: G)
    where
        V: Send + 'static,
        F: FnOnce(V) + Send + 'static,
        G: FnOnce(V, NotRun) + Send + 'static,
    {
        self.task().try_execute_or(value, run, otherwise);
    }

    /// As [`submit`](Self::submit), but waits for room without blocking a thread, whatever the
    /// policy. It works on any runtime.
    ///
    /// Nothing is submitted until the future is polled. Dropping it while it waits drops the task,
    /// which counts as cancelled. Polled by one of the pool's own tasks it queues past the capacity,
    /// as under [`Block`](crate::RejectionPolicy::Block).
    ///
    /// # Errors
    ///
    /// Gives the task back if the pool is shut down or can't start a thread for it.
    #[track_caller]
    pub fn submit_async<F, T>(
        &self,
        task: F,
    ) -> impl Future<Output = Result<JoinHandle<T>, Rejected<F>>> + Send + 'static
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.task().submit_async(task)
    }

    /// Starts a submit that has options, such as a name, a priority or a deadline.
    #[inline]
    pub fn task(&self) -> TaskBuilder<'_> {
        TaskBuilder::new(self)
    }
}

/// # Watching and tuning
impl Handle {
    /// The pool's [name](crate::Builder::name).
    pub fn name(&self) -> &str {
        &self.pool().config.name
    }

    /// The settings in force, with every default filled in. Giving them to
    /// [`reconfigure`](Self::reconfigure) undoes any later change.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let pool = eager_pool::ThreadPool::builder().max_threads(8).build()?;
    /// let before = pool.settings();
    /// assert_eq!(before.get_keep_alive(), Some(Duration::from_secs(60)));
    /// pool.reconfigure(eager_pool::Settings::new().max_threads(64))?;
    /// pool.reconfigure(before)?;
    /// assert_eq!(pool.stats().max_threads, 8);
    /// # Ok::<(), eager_pool::ConfigError>(())
    /// ```
    pub fn settings(&self) -> Settings {
        let pool = self.pool();
        let in_force = pool.layer::<SharedSettings>().map(|shared| shared.get().to_settings());
        in_force.unwrap_or_default().rejection_policy(pool.policy())
    }

    /// The pool's gauges and counters now.
    pub fn stats(&self) -> Stats {
        self.pool().stats()
    }

    /// Applies all of `settings` at once.
    ///
    /// Workers start for a backlog straight away: up to max in eager order, up to core in standard
    /// order, and up to the working limit under a CPU budget.
    /// New room releases blocked submitters. A core or max that was never set gives
    /// way to the other, as in the builder.
    ///
    /// # Errors
    ///
    /// If the result would not be valid for [`Builder::build`](crate::Builder::build). Then nothing
    /// changes.
    pub fn reconfigure(&self, settings: Settings) -> Result<(), ConfigError> {
        let pool = self.pool();
        pool.layer::<SharedSettings>().ok_or(Problem::Forked)?.apply(pool, settings)
    }

    /// Replaces the [thread factory](crate::Builder::thread_factory), for threads started from now on.
    pub fn set_thread_factory<F>(&self, factory: F)
    where
        F: Fn(WorkerThread) -> io::Result<thread::JoinHandle<()>> + Send + Sync + 'static,
    {
        self.pool().set_factory(Arc::new(factory));
    }

    /// Waits until no task runs or waits. By then their captures are dropped, their handles are
    /// finished and the counters are final. The pool stays open.
    ///
    /// # Panics
    ///
    /// If called by one of the pool's own tasks or hooks, which would wait for itself.
    #[track_caller]
    pub fn wait_idle(&self) {
        self.wait(Until::Idle, None);
    }

    /// As [`wait_idle`](Self::wait_idle), for at most `timeout`. True if the pool went idle.
    #[track_caller]
    pub fn wait_idle_timeout(&self, timeout: Duration) -> bool {
        self.wait(Until::Idle, sync::deadline_after(timeout))
    }
}

/// # Shutting down
impl Handle {
    /// Refuses new tasks and stops periodic ones. Accepted tasks finish, and one-shot timers run at
    /// their times. It doesn't wait.
    ///
    /// The pool's own running tasks may still submit, so that a job which unfolds as it runs can
    /// finish. A task that resubmits itself for ever must check [`is_shutdown`](Self::is_shutdown).
    pub fn shutdown(&self) {
        self.pool().shutdown();
    }

    /// Refuses everyone, and cancels every task and timer that hasn't started.
    ///
    /// Those from `execute` are returned, in the queue's order and then lane by lane. Those from
    /// `submit` resolve their handles as cancelled. Running tasks see
    /// [`cancellation_requested`](crate::cancellation_requested), and are not waited for.
    pub fn shutdown_now(&self) -> Vec<Task> {
        self.pool().shutdown_now()
    }

    /// Whether any kind of shutdown has begun.
    pub fn is_shutdown(&self) -> bool {
        self.pool().ctl().is_shut_down()
    }

    /// Whether the pool is shut down, with no task and no worker left and every hook run.
    pub fn is_terminated(&self) -> bool {
        self.pool().ctl().has_reached(RunState::Terminated)
    }

    /// Waits until the pool [is terminated](Self::is_terminated). It doesn't shut the pool down.
    ///
    /// # Panics
    ///
    /// If called by one of the pool's own tasks or hooks, which would wait for itself.
    #[track_caller]
    pub fn wait_terminated(&self) {
        self.wait(Until::Terminated, None);
    }

    /// As [`wait_terminated`](Self::wait_terminated), for at most `timeout`. True if it terminated.
    #[track_caller]
    pub fn wait_terminated_timeout(&self, timeout: Duration) -> bool {
        self.wait(Until::Terminated, sync::deadline_after(timeout))
    }

    /// As [`wait_terminated`](Self::wait_terminated), without blocking a thread.
    pub fn terminated(&self) -> impl Future<Output = ()> + Send + 'static {
        let handle = self.clone();
        async move {
            handle.forbid_own_wait(Until::Terminated);
            handle.pool().wait_async(Until::Terminated).await;
        }
    }

    #[track_caller]
    fn wait(&self, until: Until, deadline: Option<Instant>) -> bool {
        if deadline.is_none() {
            self.forbid_own_wait(until);
        }
        self.pool().wait(until, deadline)
    }

    #[track_caller]
    fn forbid_own_wait(&self, until: Until) {
        assert!(
            !role::is_inside(self.pool()),
            "a task or hook of pool {:?} waited for its own pool to {}, which can never happen",
            self.name(),
            if until == Until::Idle { "go idle" } else { "terminate" },
        );
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("name", &self.name()).field("stats", &self.stats()).finish()
    }
}
