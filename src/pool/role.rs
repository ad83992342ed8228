//! What the current thread is doing for which pool.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use super::{Entry, Pool};
use crate::sync::{local, Arc};
use crate::task::{current, Context};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// A worker or a stand-in that has started and not yet retired.
    Worker,
    /// Running a task that it submitted, under `CallerRuns`.
    Caller,
    /// Owing the pool a thread that it has counted, as inside the thread factory.
    Spawner,
    /// Running a lifecycle hook, or dropping tasks that will never run.
    Hook,
    /// Running, for another pool, a task of a scope or a map of one of this pool's workers.
    Descendant,
}

impl Role {
    pub(crate) fn runs_tasks(self) -> bool {
        matches!(self, Self::Worker | Self::Caller)
    }

    /// Whether the pool lacks a worker for as long as this thread waits.
    fn is_held_up(self) -> bool {
        matches!(self, Self::Worker | Self::Descendant)
    }
}

/// A role, for the pool with this id.
struct PoolRole {
    id: u64,
    role: Role,
    /// Set for the roles that run tasks or hold a worker up. Nothing looks for the pool of another.
    pool: Option<Arc<Pool>>,
}

/// A thread's roles, outermost first. One alone needs no allocation.
struct Roles {
    first: Option<PoolRole>,
    rest: Vec<PoolRole>,
}

impl Roles {
    #[inline]
    fn iter(&self) -> impl DoubleEndedIterator<Item = &PoolRole> {
        self.first.iter().chain(&self.rest)
    }

    #[inline]
    fn push(&mut self, role: PoolRole) {
        match self.first {
            None => self.first = Some(role),
            Some(_) => self.rest.push(role),
        }
    }

    #[inline]
    fn pop(&mut self) -> Option<PoolRole> {
        self.rest.pop().or_else(|| {
            self.rest = Vec::new();
            self.first.take()
        })
    }
}

// None has a destructor, so all can be used in a thread's last moments and at the process's exit.
local! {
    static ROLES: ManuallyDrop<RefCell<Roles>> =
        ManuallyDrop::new(RefCell::new(Roles { first: None, rest: Vec::new() }));
    /// The id of the pool that started this thread.
    static HOME: Cell<u64> = Cell::new(0);
    static SOURCED: Cell<Option<(u64, Entry)>> = Cell::new(None);
}

/// Holds a role until it is dropped. Roles nest.
pub(crate) struct Entered(PhantomData<*const ()>);

#[inline]
pub(crate) fn enter(pool: &Arc<Pool>, role: Role) -> Entered {
    let (id, pool) = (pool.id, (role.runs_tasks() || role.is_held_up()).then(|| pool.clone()));
    let _ = ROLES.try_with(|roles| roles.borrow_mut().push(PoolRole { id, role, pool }));
    Entered(PhantomData)
}

impl Drop for Entered {
    fn drop(&mut self) {
        // Dropped after the borrow, since it may be the last of the pool and its hooks.
        let _role = ROLES.try_with(|roles| roles.borrow_mut().pop());
    }
}

#[inline]
fn with_roles<T: Default>(look: impl FnOnce(&Roles) -> T) -> T {
    ROLES.try_with(|roles| look(&roles.borrow())).unwrap_or_default()
}

/// Whether this thread has, for `pool`, a role that passes `test`.
#[inline]
pub(crate) fn has(pool: &Pool, test: impl Fn(Role) -> bool) -> bool {
    with_roles(|roles| roles.iter().any(|held| held.id == pool.id && test(held.role)))
}

/// Whether this thread is doing anything for any pool.
#[inline]
pub(super) fn has_any() -> bool {
    with_roles(|roles| roles.first.is_some())
}

/// How many of `pool`'s workers, stand-ins and callers this thread is in the middle of being.
pub(crate) fn tasks_here(pool: &Pool) -> usize {
    with_roles(|roles| {
        roles.iter().filter(|held| held.id == pool.id && held.role.runs_tasks()).count()
    })
}

/// Whether `pool` is waiting for this thread, so that this thread must not wait for `pool`.
pub(crate) fn is_inside(pool: &Pool) -> bool {
    has(pool, |role| role != Role::Descendant)
}

/// Whether one of `pool`'s workers is held up for as long as this thread is.
#[inline]
pub(crate) fn holds_worker(pool: &Pool) -> bool {
    has(pool, Role::is_held_up)
}

/// Whether that goes for any pool.
#[inline]
pub(crate) fn holds_any_worker() -> bool {
    with_roles(|roles| roles.iter().any(|held| held.role.is_held_up()))
}

/// The pool that this thread is a worker or a stand-in of.
pub(super) fn employer() -> Option<Arc<Pool>> {
    with_roles(|roles| roles.iter().find(|held| held.role == Role::Worker)?.pool.clone())
}

pub(super) fn set_home(pool: &Pool) {
    HOME.with(|home| home.set(pool.id));
}

/// Whether joining `pool`'s threads would join this one.
pub(crate) fn is_home(pool: &Pool) -> bool {
    HOME.try_with(|home| home.get() == pool.id).unwrap_or(false)
}

/// The task from `pool`'s source that can't end while this thread waits.
pub(crate) fn sourced(pool: &Pool) -> Option<Entry> {
    let (id, entry) = SOURCED.try_with(Cell::get).ok()??;
    (id == pool.id).then_some(entry)
}

/// Runs `code`, which must not unwind, as `entry` of `pool`'s source.
#[inline(always)]
pub(super) fn as_sourced<T>(pool: &Pool, entry: Option<Entry>, code: impl FnOnce() -> T) -> T {
    with_sourced(entry.map(|entry| (pool.id, entry)), code)
}

#[inline(always)]
fn with_sourced<T>(sourced: Option<(u64, Entry)>, code: impl FnOnce() -> T) -> T {
    let outer = sourced.map(|sourced| SOURCED.with(|current| current.replace(Some(sourced))));
    let value = code();
    outer.into_iter().for_each(|outer| SOURCED.with(|current| current.set(outer)));
    value
}

/// The task from a source that a scope was opened in, with its pool's id. It can't end before the scope.
#[derive(Clone, Copy, Default)]
pub(crate) struct Opener(Option<(u64, Entry)>);

impl Opener {
    #[inline]
    pub(crate) fn here() -> Self {
        Self(SOURCED.try_with(Cell::get).ok().flatten())
    }
}

/// What a task of a scope or a map inherits from the code that it is a part of, so that a wait of its
/// own which comes round in a circle can be seen for what it is.
struct Ancestry {
    pools: Vec<Arc<Pool>>,
    opener: Opener,
}

/// For a task that this thread submits to `pool`, or with `None` hands to a plain thread.
#[inline(always)]
pub(crate) fn ancestry(pool: Option<&Pool>, opener: Opener) -> Option<Box<dyn Context>> {
    let has_other =
        has_any() && with_roles(|roles| roles.iter().any(|held| holds_up_other(held, pool)));
    (has_other || opener.0.is_some()).then(|| find_ancestry(pool, opener))
}

fn find_ancestry(pool: Option<&Pool>, opener: Opener) -> Box<dyn Context> {
    Box::new(Ancestry { pools: other_pools_held_up(pool), opener })
}

impl Context for Ancestry {
    fn run(&self, task: &mut dyn FnMut()) {
        let _roles: Vec<_> = self.pools.iter().map(|pool| enter(pool, Role::Descendant)).collect();
        with_sourced(self.opener.0.filter(|_| SOURCED.with(Cell::get).is_none()), task);
    }
}

#[inline]
fn holds_up_other(held: &PoolRole, pool: Option<&Pool>) -> bool {
    pool.map_or(true, |pool| pool.id != held.id) && held.role.is_held_up()
}

/// The pools other than `pool` that lack a worker for as long as this thread waits, each once.
#[inline]
pub(super) fn other_pools_held_up(pool: Option<&Pool>) -> Vec<Arc<Pool>> {
    let mut pools = Vec::new();
    let _ = ROLES.try_with(|roles| {
        let roles = roles.borrow();
        for held in
            roles.iter().filter(|held| holds_up_other(held, pool)).flat_map(|held| &held.pool)
        {
            if !pools.iter().any(|seen| Arc::ptr_eq(seen, held)) {
                pools.push(held.clone());
            }
        }
    });
    pools
}

/// Whether the running task has been asked to stop early.
///
/// Nothing interrupts a task, so a long one should look now and then. This turns true after
/// [`JoinHandle::cancel`](crate::JoinHandle::cancel) on the task, after
/// [`shutdown_now`](crate::Handle::shutdown_now), when the pool is dropped during a panic,
/// and when the exit gives up on the [shared pool](crate::global()).
/// Outside a task it is false.
///
/// ```
/// use eager_pool::{cancellation_requested, ThreadPool};
///
/// let pool = ThreadPool::builder().build()?;
/// let (started, has_started) = std::sync::mpsc::channel();
/// let search = pool.submit(move || {
///     let is_asked_at_first = cancellation_requested();
///     started.send(()).unwrap();
///     (is_asked_at_first, (0..u64::MAX).any(|_| cancellation_requested()))
/// })?;
/// has_started.recv()?;
/// search.cancel();
/// let outcome = search.join_timeout(std::time::Duration::from_secs(30)).expect("it stops");
/// assert_eq!(outcome?, (false, true));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn cancellation_requested() -> bool {
    current::is_asked_to_stop()
        || with_roles(|roles| {
            let innermost = roles.iter().rfind(|held| held.role.runs_tasks());
            innermost
                .and_then(|held| held.pool.as_ref())
                .is_some_and(|pool| pool.ctl().is_cancelling())
        })
}
