//! The value whose life is the pool's.

use std::fmt;
use std::ops::Deref;
use std::time::{Duration, Instant};

use super::{Builder, Handle};
use crate::os::loader;
use crate::pool::{role, Event, Pool};
use crate::sync::Arc;

/// How long a drop waits before that is worth a warning.
const SLOW_DROP: Duration = Duration::from_secs(10);
/// How long a drop that keeps other threads from starting waits for the next task to end.
const LOADER_PATIENCE: Duration = Duration::from_secs(1);

/// A pool of threads for blocking work. It dereferences to its [`Handle`], which has the methods.
///
/// Dropping it shuts the pool down, finishes every accepted task and one-shot timer and joins the
/// threads, so returning from `main` loses nothing. Dropped by one of its own tasks or hooks, it shuts down without
/// waiting. Dropped during a panic, it also cancels the timers and raises
/// [`cancellation_requested`](crate::cancellation_requested).
///
/// On Windows no thread can start or exit while a `thread_local!` is dropped. A pool that is dropped
/// there waits only while its started workers keep finishing tasks. The rest run after the thread has
/// gone, and returning from `main` waits for them as for the [shared pool](crate::global). The main
/// thread's own are dropped after Windows has killed the workers, so drop such a pool sooner.
///
/// ```
/// use std::sync::mpsc;
/// use eager_pool::ThreadPool;
///
/// let (done, results) = mpsc::channel();
/// let pool = ThreadPool::builder().max_threads(4).build()?;
/// for n in 0..100 {
///     let done = done.clone();
///     pool.execute(move || done.send(n).unwrap())?;
/// }
/// drop(pool);
/// assert_eq!(results.try_iter().count(), 100);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct ThreadPool {
    handle: Handle,
    wait_on_drop: bool,
}

impl ThreadPool {
    pub(crate) fn new(pool: Arc<Pool>) -> Self {
        Self { handle: Handle::new(pool), wait_on_drop: true }
    }

    /// Starts describing a pool.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// The pool's handle. Clone it to use the pool from other threads, or from its own tasks.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Shuts down and drains for at most `timeout`. True if the drain ended in time and discarded no
    /// task, as it must if no worker can start. Deadlines and cancels don't count against it.
    ///
    /// If the time runs out it cancels what is left, as [`shutdown_now`](Handle::shutdown_now) does,
    /// and returns without waiting for the tasks that are still running. If the pool terminates in
    /// time its threads are joined, which lasts as long as their thread-local destructors do.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> bool {
        let discarded = self.stats().discarded;
        self.shutdown();
        // The wait may panic, and the drop must not then wait in its place.
        self.wait_on_drop = false;
        self.wait_on_drop = self.wait_terminated_timeout(timeout);
        // The tasks may all be done, and only the workers still on their way out.
        let is_drained = self.wait_on_drop || self.pool().has_no_work();
        if !self.wait_on_drop {
            self.shutdown_now();
        }
        is_drained && self.stats().discarded == discarded
    }

    /// Any task may be waiting for a thread that can't start until this has returned.
    #[cold]
    fn drain_under_loader_lock(&self) {
        let pool = self.pool();
        let (mut ended, mut since) = (0, Instant::now());
        while pool.has_started_worker() && !pool.has_no_work() && since.elapsed() < LOADER_PATIENCE
        {
            std::thread::sleep(Duration::from_millis(1));
            let stats = pool.stats();
            if stats.completed + stats.panicked > ended {
                (ended, since) = (stats.completed + stats.panicked, Instant::now());
            }
        }
        if !self.is_terminated() {
            pool.emit(Event::LeftToDrain);
        }
    }
}

impl Deref for ThreadPool {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        if loader::has_killed_other_threads() {
            return;
        }
        let pool = self.handle.pool();
        if std::thread::panicking() {
            pool.request_cancellation();
        }
        pool.disown();
        if self.wait_on_drop && !role::is_inside(pool) && !role::is_home(pool) {
            if loader::is_locked_by_this_thread() {
                return self.drain_under_loader_lock();
            }
            if !self.wait_terminated_timeout(SLOW_DROP) {
                pool.emit(Event::SlowDrop);
                self.wait_terminated();
            }
            pool.join_threads();
        }
    }
}

impl fmt::Debug for ThreadPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ThreadPool").field(&self.handle).finish()
    }
}
