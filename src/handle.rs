//! Using a pool from anywhere.

use std::future::Future;
use std::time::{Duration, Instant};
use std::{fmt, io};

use crate::pool::{Pool, RunState, Until, Wait};
use crate::sync::{self, thread, Arc};
use crate::{
    context, ConfigError, JoinHandle, Rejected, Settings, Stats, Task, TaskBuilder, WorkerThread,
};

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
pub struct Handle {
    pub(crate) pool: Arc<Pool>,
}

/// # Submitting
///
/// A task that needs a new thread waits for it to be spawned, but not for it to start.
impl Handle {
    /// Runs `task` on the pool. A closure of up to three words needs no allocation, and those of up
    /// to 512 bytes share one of 4 KiB.
    ///
    /// # Errors
    ///
    /// Gives the task back if the pool is shut down, if it needs a thread that can't be started, or
    /// if the pool is full and the [policy](crate::RejectionPolicy) says so.
    #[inline]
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
    pub fn try_execute_with<V, F>(&self, value: V, task: F) -> Result<(), Rejected<V>>
    where
        V: Send + 'static,
        F: FnOnce(V) + Send + 'static,
    {
        self.task().try_execute_with(value, task)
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

    /// Starts a submit that has options, such as a priority or a deadline.
    #[inline]
    pub fn task(&self) -> TaskBuilder<'_> {
        TaskBuilder::new(&self.pool)
    }
}

/// # Watching and tuning
impl Handle {
    /// The pool's gauges and counters now.
    pub fn stats(&self) -> Stats {
        self.pool.stats()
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
        crate::budget::prepare(&self.pool, &settings)?;
        self.pool.reconfigure(settings)
    }

    /// Replaces the [thread factory](crate::Builder::thread_factory), for threads started from now on.
    pub fn set_thread_factory<F>(&self, factory: F)
    where
        F: Fn(WorkerThread) -> io::Result<thread::JoinHandle<()>> + Send + Sync + 'static,
    {
        self.pool.set_factory(Arc::new(factory));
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
    /// Refuses new tasks, cancels pending timers, and lets accepted tasks finish. It doesn't wait.
    ///
    /// The pool's own running tasks may still submit, so that a job which unfolds as it runs can
    /// finish. A task that resubmits itself for ever must check [`is_shutdown`](Self::is_shutdown).
    pub fn shutdown(&self) {
        self.pool.shutdown();
        self.pool.alarms.cancel_timers();
    }

    /// Refuses everyone, and cancels every task that hasn't started.
    ///
    /// Those from `execute` are returned, in the order in which they would have run. Those from
    /// `submit` resolve their handles as cancelled. Running tasks see
    /// [`cancellation_requested`](crate::cancellation_requested), and are not waited for.
    pub fn shutdown_now(&self) -> Vec<Task> {
        let tasks = self.pool.shutdown_now();
        self.pool.alarms.cancel_timers();
        tasks
    }

    /// Whether any kind of shutdown has begun.
    pub fn is_shutdown(&self) -> bool {
        self.pool.ctl().is_shut_down()
    }

    /// Whether the pool is shut down, with no task and no worker left and every hook run.
    pub fn is_terminated(&self) -> bool {
        self.pool.ctl().has_reached(RunState::Terminated)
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
            Wait::new(&handle.pool, Until::Terminated).await;
        }
    }

    #[track_caller]
    fn wait(&self, until: Until, deadline: Option<Instant>) -> bool {
        if deadline.is_none() {
            self.forbid_own_wait(until);
        }
        Wait::new(&self.pool, until).block(deadline)
    }

    #[track_caller]
    fn forbid_own_wait(&self, until: Until) {
        assert!(
            !context::is_inside(&self.pool),
            "a task or hook of pool {:?} waited for its own pool to {}, which can never happen",
            self.pool.name,
            if until == Until::Idle { "go idle" } else { "terminate" },
        );
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle")
            .field("name", &self.pool.name)
            .field("stats", &self.stats())
            .finish()
    }
}
