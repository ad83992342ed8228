//! Tasks that borrow from the stack.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::panic::{catch_unwind, resume_unwind, AssertUnwindSafe, Location};

use super::roll::Roll;
use super::{Map, TryMapError};
use crate::api::Handle;
use crate::os::stack;
use crate::pool::role::{self, Role};
use crate::pool::{Help, Place, Pool, Refusal, WhenFull};
use crate::sync::{abort_on_unwind, contain, Arc};
use crate::task::cell::{self, Header, Receiver, Sender, Unpublished};
use crate::task::{Ended, Fallback, Fate, Job, JoinError, Kind, Runner, Work};

/// The unfinished tasks that a scope may have before the pool's own threads heed the capacity.
const BACKLOG: usize = 1_024;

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
    handle: &'scope Handle,
    roll: Roll,
    /// The scope's own thread holds the only place on its lane.
    is_shut_out: bool,
    /// It is on a lane, and older than any shutdown. Refused, a task would run outside the lane's limits.
    outlasts_shutdown: bool,
    /// Invariant: if `'scope` could shrink, a task could borrow what ends before the scope does.
    scope: PhantomData<&'scope mut &'scope ()>,
    env: PhantomData<&'env mut &'env ()>,
}

/// # Batches
impl Handle {
    /// Calls `body` with a [`Scope`], whose tasks may borrow from the stack, and waits for them.
    ///
    /// It returns or unwinds only after every task has run, and every closure and unclaimed result
    /// is dropped. Scopes nest to any depth, even on one thread and through other pools: a worker that
    /// waits here runs the scope's tasks itself, or has a [stand-in](crate::Stats::stand_ins) run them.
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
    pub fn scope<'env, F, T>(&self, body: F) -> T
    where
        F: for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> T,
    {
        let pool = self.pool();
        let is_shut_out = pool.check_route(self.route()).is_err();
        let scope = Scope {
            handle: self,
            roll: Roll::new(),
            is_shut_out,
            outlasts_shutdown: self.route().is_some() && !pool.ctl().is_shut_down(),
            scope: PhantomData,
            env: PhantomData,
        };
        let result = catch_unwind(AssertUnwindSafe(|| body(&scope)));
        // SAFETY: `body` must work for any `'scope`, so all it has that lives so long is `scope` and
        // what lives for `'env`, and nothing that names `'scope` can get out of it. Both outlast
        // `close`, and this frame can't be left before `close` returns.
        let unjoined = abort_on_unwind(|| unsafe { scope.roll.close(pool) });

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
    /// bounded, they run the new one in place once the scope has had over 1,024 unfinished tasks.
    ///
    /// # Panics
    ///
    /// If the scope was opened by a task of the serial [lane](crate::Lane) that it is on.
    #[track_caller]
    pub fn spawn<F, T>(&'scope self, task: F) -> ScopedJoinHandle<'scope, T>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        let (pool, roll) = (self.handle.pool(), &self.roll);
        let request = self.handle.task().request(WhenFull::Wait);
        if let Some(Err(deadlock)) = self.is_shut_out.then(|| pool.check_route(request.route)) {
            deadlock.raise();
        }
        let extras =
            pool.config.hooks.task.extras(None, None, role::ancestry(Some(pool), roll.opener));
        let (sender, receiver, watcher) = cell::watched_channel(0, true);
        // SAFETY: nothing unwinds before the task is a member, and `close` then waits for it to have
        // run. The scope can't be closed sooner, since the caller is its body or one of its tasks.
        let job =
            unsafe { Job::borrowing(Spawned { sender, roll, task }, extras, Location::caller()) };
        let (place, unfinished) = abort_on_unwind(|| {
            let place = pool.submit_as(job, request, self.outlasts_shutdown).ok().flatten();
            (place, watcher.map_or(0, |watcher| roll.add(watcher, place)))
        });

        match place {
            None if roll.is_own_thread() && stack::has_room() => {
                roll.members().run_if_orphan(pool, receiver.header());
            }
            Some(place)
                if unfinished > BACKLOG
                    && role::has(pool, Role::runs_tasks)
                    && stack::has_room()
                    && pool.is_overfull() =>
            {
                pool.help(place, false);
            }
            _ => {}
        }
        ScopedJoinHandle { receiver: Some(receiver), pool, roll, place }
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
    #[track_caller]
    pub fn map<I, F, T>(&'scope self, items: I, f: F) -> Map<'scope, I::IntoIter, F, T>
    where
        I: IntoIterator,
        I::Item: Send + 'scope,
        F: Fn(I::Item) -> T + Send + Sync + 'scope,
        T: Send + 'scope,
    {
        // SAFETY: the scope waits for its members, and what lives for `'scope` outlasts that.
        unsafe { Map::new(self.handle, Some(self.roll.members()), items.into_iter(), f) }
    }

    /// As [`Handle::try_map`], with the borrowing and the rules of [`map`](Self::map).
    #[track_caller]
    #[allow(clippy::type_complexity)]
    pub fn try_map<I, F, T, E>(
        &'scope self,
        items: I,
        f: F,
    ) -> Map<'scope, I::IntoIter, F, Result<T, E>, Result<T, TryMapError<E>>>
    where
        I: IntoIterator,
        I::Item: Send + 'scope,
        F: Fn(I::Item) -> Result<T, E> + Send + Sync + 'scope,
        T: Send + 'scope,
        E: Send + 'scope,
    {
        self.map(items, f).closing_on_failure()
    }
}

struct Spawned<'scope, F, T> {
    sender: Sender<T>,
    roll: &'scope Roll,
    task: F,
}

impl<F: FnOnce() -> T + Send, T: Send> Work for Spawned<'_, F, T> {
    const KIND: Kind = Kind::Part;

    #[inline]
    fn run(self, runner: Runner<'_>) -> Ended {
        self.sender.run(runner, self.task, |panic| self.roll.members().keep_panic(panic))
    }

    fn abandon(self, why: JoinError) -> Option<Unpublished> {
        Some(self.sender.abandon(self.task, why))
    }

    fn header(&self) -> Option<&Header> {
        Some(self.sender.header())
    }

    /// The scope waits for it, even if its handle has gone.
    fn is_awaited(&self) -> bool {
        true
    }

    fn fallback(&self) -> Option<Arc<dyn Fallback>> {
        Some(self.roll.members().clone())
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").field("pool", &self.handle.name()).finish_non_exhaustive()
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
pub struct ScopedJoinHandle<'scope, T> {
    /// `None` once it is joined.
    receiver: Option<Receiver<T>>,
    pool: &'scope Arc<Pool>,
    roll: &'scope Roll,
    place: Option<Place>,
}

impl<T> ScopedJoinHandle<'_, T> {
    /// Waits for the task's value. On one of the pool's own workers, this runs the task there if it
    /// hasn't started.
    ///
    /// # Errors
    ///
    /// If the task panicked. The scope then doesn't raise that panic.
    pub fn join(mut self) -> Result<T, JoinError> {
        let receiver = self.receiver.as_ref().expect("only this takes it");
        let header = receiver.header();
        let is_over = header.is_published()
            || self.place.is_some_and(|place| self.pool.help(place, false) == Help::Ran);
        if !is_over {
            let sleep = self.pool.sleep_for_part(self.place, header);
            let _sleep = sleep.unwrap_or_else(|deadlock| deadlock.raise());
            self.roll.members().join(self.pool, header, |waker| receiver.poll(waker, false));
        }
        self.receiver.take().and_then(Receiver::take).unwrap_or_else(|| {
            match self.pool.is_inherited() {
                true => Err(Refusal::Forked.to_join_error()),
                // This handle was inside a forgotten result, and the scope has dropped its value too.
                false => Err(JoinError::never_ran(Fate::Discarded)),
            }
        })
    }

    /// Whether [`join`](Self::join) would return at once.
    pub fn is_finished(&self) -> bool {
        self.receiver.as_ref().map_or(true, |receiver| receiver.header().is_published())
    }
}

impl<T> Drop for ScopedJoinHandle<'_, T> {
    #[inline]
    fn drop(&mut self) {
        // A panic here goes where it would if the task had ended later and dropped the value.
        if let Some(panic) = self.receiver.take().and_then(Receiver::take).and_then(cell::panic_in)
        {
            self.roll.members().keep_panic(panic);
        }
    }
}

impl<T> fmt::Debug for ScopedJoinHandle<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScopedJoinHandle")
            .field("finished", &self.is_finished())
            .finish_non_exhaustive()
    }
}
