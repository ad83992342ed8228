//! What the current thread is doing for which pool.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;

use crate::pool::Pool;
use crate::sync::{thread_local, Arc};
use crate::task::Tracked;

/// In every role the pool is waiting for this thread, so this thread must not wait for the pool.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// A worker that has started and not yet retired.
    Worker,
    /// Running a task in place: under `CallerRuns`, or inside `join`.
    Host,
    /// Owing the pool a thread that it has counted, as inside the thread factory.
    Spawner,
    /// Running a lifecycle hook, or dropping tasks that will never run.
    Helper,
}

impl Role {
    pub(crate) fn runs_tasks(self) -> bool {
        matches!(self, Self::Worker | Self::Host)
    }
}

// The first two are gone once the thread's destructors have run, and by then they are empty.
thread_local! {
    static ROLES: RefCell<Vec<(Arc<Pool>, Role)>> = RefCell::default();
    static TASK: Cell<Option<Arc<dyn Tracked>>> = Cell::default();
    /// The id of the pool that started this thread. It has no destructor, so it outlasts the others.
    static HOME: Cell<Option<u64>> = Cell::default();
}

/// Holds a role until it is dropped. Roles nest.
pub(crate) struct Entered(PhantomData<*const ()>);

pub(crate) fn enter(pool: &Arc<Pool>, role: Role) -> Entered {
    let _ = ROLES.try_with(|roles| roles.borrow_mut().push((pool.clone(), role)));
    Entered(PhantomData)
}

impl Drop for Entered {
    fn drop(&mut self) {
        let _ = ROLES.try_with(|roles| roles.borrow_mut().pop());
    }
}

/// Whether this thread has, for `pool`, a role that passes `test`.
pub(crate) fn has_role(pool: &Pool, test: impl Fn(Role) -> bool) -> bool {
    let matches = |(held, role): &(Arc<Pool>, Role)| held.id == pool.id && test(*role);
    ROLES.try_with(|roles| roles.borrow().iter().any(matches)).unwrap_or(false)
}

/// Shows `code`, which must not be users', the pool with this `id` if this thread has a role in it.
#[cfg(feature = "timings")]
pub(crate) fn with_pool(id: u64, code: impl FnOnce(&Pool)) {
    let _ = ROLES.try_with(|roles| {
        roles.borrow().iter().rfind(|(pool, _)| pool.id == id).map(|(pool, _)| code(pool))
    });
}

/// Whether `pool` is waiting for this thread.
pub(crate) fn is_inside(pool: &Pool) -> bool {
    has_role(pool, |_| true)
}

pub(crate) fn set_home(pool: &Pool) {
    HOME.with(|home| home.set(Some(pool.id)));
}

/// Whether joining `pool`'s threads would join this one.
pub(crate) fn is_home(pool: &Pool) -> bool {
    HOME.try_with(|home| home.get() == Some(pool.id)).unwrap_or(false)
}

/// Runs `code`, which must not unwind, with `task` as the one whose handle can ask it to stop.
pub(crate) fn as_task<T>(task: Option<Arc<dyn Tracked>>, code: impl FnOnce() -> T) -> T {
    let outer = swap_task(task);
    let value = code();
    swap_task(outer);
    value
}

fn swap_task(task: Option<Arc<dyn Tracked>>) -> Option<Arc<dyn Tracked>> {
    TASK.try_with(|current| current.replace(task)).unwrap_or(None)
}

/// Whether the running task has been asked to stop early.
///
/// Nothing interrupts a task, so a long one should look now and then. This turns true after
/// [`JoinHandle::cancel`](crate::JoinHandle::cancel) on the task, after
/// [`shutdown_now`](crate::Handle::shutdown_now), and when the pool is dropped during a panic.
/// Outside a task it is false.
///
/// ```
/// use eager_pool::{cancellation_requested, ThreadPool};
///
/// let pool = ThreadPool::builder().build()?;
/// let search = pool.submit(|| (0u64..).find(|_| cancellation_requested()))?;
/// search.cancel();
/// pool.wait_idle();
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn cancellation_requested() -> bool {
    let task = swap_task(None);
    let by_handle = task.as_ref().is_some_and(|task| task.header().is_asked_to_stop());
    swap_task(task);
    let by_pool = ROLES.try_with(|roles| {
        let roles = roles.borrow();
        let innermost = roles.iter().rfind(|(_, role)| role.runs_tasks());
        innermost.is_some_and(|(pool, _)| pool.ctl().is_cancelling())
    });
    by_handle || by_pool.unwrap_or(false)
}
