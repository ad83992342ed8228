//! Tasks that borrow from the stack.

use std::marker::PhantomData;
use std::panic::{catch_unwind, resume_unwind, AssertUnwindSafe};
use std::{fmt, mem, process};

use super::ledger::{self, Ledger};
use super::member::{Batch, Member};
use super::Map;
use crate::context::{self, Role};
use crate::hooks::contain;
use crate::task::Fate;
use crate::{Handle, JoinError};

/// The unfinished tasks that a scope may have before the pool's own threads heed the capacity.
const BACKLOG: usize = 1_024;
/// The depth of tasks within tasks at which `spawn` stops running them in place, to spare the stack.
const DEEPEST: usize = 16;

/// Spawns tasks that may borrow anything that outlives the call to [`Handle::scope`].
///
/// `'scope` is the time in which tasks can run, and `'env` is the life of what they borrow.
///
/// ```
/// let pool = eager_pool::ThreadPool::builder().build()?;
/// let mut prices = [10, 20, 30, 40];
/// let rise = 5;
/// pool.scope(|s| {
///     for half in prices.chunks_mut(2) {
///         s.spawn(|| half.iter_mut().for_each(|price| *price += rise));
///     }
/// });
/// assert_eq!(prices, [15, 25, 35, 45]);
/// # Ok::<(), eager_pool::ConfigError>(())
/// ```
pub struct Scope<'scope, 'env: 'scope> {
    batch: Batch<'scope>,
    thread: usize,
    env: PhantomData<&'env mut &'env ()>,
}

/// # Batches
impl Handle {
    /// Calls `body` with a [`Scope`], whose tasks may borrow from the stack, and waits for them.
    ///
    /// It returns or unwinds only after every task has run, and every closure and unclaimed result
    /// is dropped. Scopes on the same pool nest, even on one thread: a worker that waits here runs the
    /// scope's tasks itself. It runs no others, so scopes that go from one pool to another and back
    /// can deadlock, once every worker of the first is waiting for the second.
    ///
    /// # Differences from [`std::thread::scope`]
    ///
    /// Tasks may run one at a time, and some only when they are joined or `body` has returned. So
    /// to wait for a task, [join](ScopedJoinHandle::join) it. Waiting on a channel or a barrier
    /// hangs if there is no worker for the other side, as after `shutdown_now`.
    ///
    /// # Panics
    ///
    /// With the panic of `body`, or else with the first one that nobody joined. That includes a
    /// panic in the `Drop` of an unclaimed result.
    #[allow(unsafe_code)]
    pub fn scope<'env, F, T>(&self, body: F) -> T
    where
        F: for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> T,
    {
        struct AbortOnDrop;

        impl Drop for AbortOnDrop {
            fn drop(&mut self) {
                process::abort();
            }
        }

        let ledger = Ledger::new(self, ledger::is_worker(self));
        // SAFETY: `body` must work for any `'scope`, so all it has that lives so long is `scope` and
        // what lives for `'env`, and nothing that names `'scope` can get out of it. Both outlast
        // `close`, and this frame can't be left before `close` returns.
        let batch = unsafe { Batch::borrowing(ledger.clone()) };
        let scope = Scope { batch, thread: ledger::thread_key(), env: PhantomData };
        let guard = AbortOnDrop;
        let result = catch_unwind(AssertUnwindSafe(|| body(&scope)));
        let unjoined = ledger.close();
        mem::forget(guard);

        match (result, unjoined) {
            (Ok(value), None) => value,
            (Ok(value), Some(error)) => {
                contain(|| drop(value));
                resume_unwind(error.into_panic())
            }
            (Err(payload), unjoined) => {
                contain(|| drop(unjoined));
                resume_unwind(payload)
            }
        }
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Runs `task` on the pool. It waits for room whatever the policy, and is never evicted.
    ///
    /// The task always runs. If the pool won't run it, because of a shutdown or because it has no
    /// worker and can start none, then the scope's own thread does, or a thread that joins it. That may be
    /// before this returns, and is without the pool's hooks.
    ///
    /// The pool's own tasks can't wait for room, so they queue past the capacity. To keep memory
    /// bounded, once the scope has over 1,024 unfinished tasks they run the new one in place.
    pub fn spawn<F, T>(&'scope self, task: F) -> ScopedJoinHandle<'scope, T>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        let member = self.batch.add(task, None);
        let ledger = self.batch.ledger();
        let run_here = if ledger.send(member.id).is_ok() {
            self.is_overfilling()
        } else {
            ledger.give_up(member.id, Fate::Cancelled);
            ledger::thread_key() == self.thread
        };
        if run_here && ledger::depth() < DEEPEST {
            ledger.run_here(member.id, true);
        }
        ScopedJoinHandle(member)
    }

    /// As [`Handle::map`], but the closure, the items and the results may borrow.
    ///
    /// It follows a map's rules: items that a shutdown keeps from running are `Err`, and dropping
    /// the iterator cancels those that haven't started. The scope waits for the others, and raises a
    /// panic that the iterator never gave out, unless the iterator was dropped after giving out
    /// another. So collecting into a `Result` gives the first panic, and drops the rest.
    ///
    /// ```
    /// let pool = eager_pool::ThreadPool::builder().build()?;
    /// let text = String::from("pear, fig, plum");
    /// let words: Result<Vec<&str>, _> = pool.scope(|s| s.map(text.split(','), str::trim).collect());
    /// assert_eq!(words?, ["pear", "fig", "plum"]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn map<I, F, T>(&'scope self, items: I, f: F) -> Map<'scope, I::IntoIter, F, T>
    where
        I: IntoIterator,
        I::Item: Send + 'scope,
        F: Fn(I::Item) -> T + Send + Sync + 'scope,
        T: Send + 'scope,
    {
        Map::new(self.batch.clone(), items.into_iter(), f)
    }

    fn is_overfilling(&self) -> bool {
        let ledger = self.batch.ledger();
        context::has_role(&ledger.pool.pool, Role::runs_tasks) && ledger.open() > BACKLOG && {
            let stats = ledger.pool.stats();
            stats.queue_capacity.is_some_and(|capacity| stats.queued > capacity)
        }
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope")
            .field("unfinished", &self.batch.ledger().open())
            .finish_non_exhaustive()
    }
}

/// The result of a scoped task, to come. Dropping it leaves the task to its scope.
///
/// ```
/// let pool = eager_pool::ThreadPool::builder().build()?;
/// let numbers = [1, 2, 3, 4];
/// let (left, right) = numbers.split_at(2);
/// let sum = pool.scope(|s| {
///     let left = s.spawn(|| left.iter().sum::<i32>());
///     right.iter().sum::<i32>() + left.join().unwrap()
/// });
/// assert_eq!(sum, 10);
/// # Ok::<(), eager_pool::ConfigError>(())
/// ```
pub struct ScopedJoinHandle<'scope, T>(Member<'scope, T>);

impl<T> ScopedJoinHandle<'_, T> {
    /// Waits for the task's value. On one of the pool's own workers, this runs the task there if it
    /// hasn't started.
    ///
    /// # Errors
    ///
    /// If the task panicked. The scope then doesn't raise that panic.
    pub fn join(self) -> Result<T, JoinError> {
        self.0.join()
    }

    /// Whether [`join`](Self::join) would return at once.
    pub fn is_finished(&self) -> bool {
        self.0.ledger.has_ended(self.0.id)
    }
}

impl<T> fmt::Debug for ScopedJoinHandle<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScopedJoinHandle")
            .field("finished", &self.is_finished())
            .finish_non_exhaustive()
    }
}
