//! Starting workers and stand-ins. The count is raised under the lock, the thread is made outside
//! it, and the count is rolled back if that fails.

use std::panic::{catch_unwind, AssertUnwindSafe};
use std::{fmt, io, mem};

use super::role::{self, Role};
use super::threads::{Thread, ThreadId};
use super::{stand_in, worker, Event, Intake, Locked, Pool, Until};
use crate::os::thread::Scheduling;
use crate::sync::{attempt, contain, panic_message, thread, Arc};
use crate::task::{fire, Cause};

pub(crate) type Factory =
    Arc<dyn Fn(WorkerThread) -> io::Result<thread::JoinHandle<()>> + Send + Sync>;

pub(super) fn default_factory() -> Factory {
    Arc::new(|worker| {
        let mut builder = thread::Builder::new().name(worker.name().to_owned());
        if let Some(size) = worker.stack_size() {
            builder = builder.stack_size(size);
        }
        builder.spawn(|| worker.run())
    })
}

/// A worker that needs a thread. A [thread factory](crate::Builder::thread_factory) starts one and
/// calls [`run`](Self::run) on it.
///
/// Dropping it unrun counts as a failed start.
///
/// ```
/// use eager_pool::{ThreadPool, WorkerThread};
///
/// let pool = ThreadPool::builder()
///     .thread_factory(|worker: WorkerThread| {
///         std::thread::Builder::new().name(format!("db/{}", worker.name())).spawn(|| worker.run())
///     })
///     .build()?;
/// let name = pool.submit(|| std::thread::current().name().map(String::from))?.join()?;
/// assert_eq!(name.as_deref(), Some("db/eager-pool-0"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct WorkerThread {
    pool: Arc<Pool>,
    reservation: Reservation,
    name: String,
    inherited: Scheduling,
    has_run: bool,
}

impl WorkerThread {
    /// The name for the thread: the pool's, a hyphen and a number.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The [stack size](crate::Builder::stack_size) for the thread, if one was set.
    pub fn stack_size(&self) -> Option<usize> {
        self.pool.config.stack_size
    }

    /// Works until the worker retires. It runs no hook and no task until the factory has returned,
    /// so the factory must not wait for either.
    ///
    /// # Panics
    ///
    /// If called by the factory itself and not on a new thread. That counts as a refused thread.
    pub fn run(mut self) {
        assert!(
            !role::has(&self.pool, |role| role == Role::Spawner),
            "a thread factory must call `WorkerThread::run` on a new thread",
        );
        self.has_run = true;
        let (pool, reservation) = (&self.pool, self.reservation);
        // The factory may start a thread and then fail all the same, and the task that this worker
        // was started for is queued only after it has answered.
        pool.wait(Until::Answered(reservation.id), None);
        if !pool.lock().threads.live.contains_key(&reservation.id) {
            return;
        }
        pool.adopt_thread(&self.name, &self.inherited);

        let role = role::enter(pool, Role::Hook);
        match pool.run_start_hooks() {
            Ok(()) => {
                if reservation.is_stand_in {
                    stand_in::run(pool)
                } else {
                    worker::run(pool)
                };
                // A task has forked, and this is the child's only thread.
                if pool.is_inherited() {
                    return;
                }
                fire(&pool.config.hooks.on_thread_stop);
            }
            Err(cause) => {
                let mut intake = pool.lock();
                intake.threads.leaving += 1;
                pool.fail_start(intake, reservation, cause, true);
            }
        }
        drop(role);
        let mut intake = pool.lock();
        intake.threads.leaving -= 1;
        pool.exit_thread(intake, reservation.id);
    }
}

fn dropped_unrun() -> io::Error {
    io::Error::other("the WorkerThread was dropped unrun")
}

impl Drop for WorkerThread {
    fn drop(&mut self) {
        if self.has_run {
            return;
        }
        let mut intake = self.pool.lock();
        let id = self.reservation.id;
        match intake.threads.live.remove(&id) {
            // The spawner counts the failure, once, whatever the factory answers.
            Some(Thread::Spawning) => drop(intake.threads.live.insert(id, Thread::DroppedUnrun)),
            Some(_detached_after_the_lock) => {
                self.pool.fail_start(intake, self.reservation, Cause::new(dropped_unrun()), true);
            }
            None => {}
        }
    }
}

impl fmt::Debug for WorkerThread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkerThread").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A thread that is counted and has yet to be made. It must go to [`Pool::spawn`].
#[derive(Clone, Copy)]
#[must_use]
pub(super) struct Reservation {
    id: ThreadId,
    pub(super) is_stand_in: bool,
    /// It was made after the shutdown, so its failure ends the drain's hopes.
    pub(super) is_last_try: bool,
}

impl Pool {
    pub(super) fn reserve(&self, intake: &mut Intake, is_stand_in: bool) -> Reservation {
        if !is_stand_in {
            self.ctl.add_worker();
            intake.threads.spawning += 1;
        }
        let id = self.register(intake, false);
        intake.threads.live.insert(id, Thread::Spawning);
        Reservation { id, is_stand_in, is_last_try: self.ctl().is_shut_down() }
    }

    /// Unlocks, calls the factory, locks again and records the answer. After an error, the caller
    /// must go on to [`fail_start`](Self::fail_start), and otherwise to [`spawned`](Self::spawned).
    pub(super) fn spawn<'p>(
        self: &'p Arc<Self>,
        intake: Locked<'p>,
        reservation: Reservation,
    ) -> (Locked<'p>, Result<(), Cause>) {
        let (id, factory) = (reservation.id, intake.factory.clone());
        drop(intake);
        let (name, inherited) = (format!("{}-{id}", self.config.name), Scheduling::current());
        let worker =
            WorkerThread { pool: self.clone(), reservation, name, inherited, has_run: false };
        let role = role::enter(self, Role::Spawner);
        let spawned = attempt(|| factory(worker))
            .unwrap_or_else(|| Err(io::Error::other("the thread factory panicked")));
        // It may have been replaced meanwhile, which makes this its last owner.
        contain(|| drop(factory));
        drop(role);

        let mut intake = self.lock();
        let result = match (intake.threads.live.remove(&id), spawned) {
            (Some(Thread::Spawning), Ok(thread)) => {
                intake.threads.live.insert(id, Thread::Spawned(thread));
                Ok(())
            }
            (_, Ok(thread)) => {
                // The handle of a thread that has ended may own that thread's panic payload.
                intake.trash.push(Box::new(thread));
                Err(dropped_unrun())
            }
            (_, Err(error)) => Err(error),
        };
        let threads = &mut intake.threads;
        if !reservation.is_stand_in {
            threads.spawning -= 1;
            threads.spawns_ended += 1;
            if result.is_ok() {
                threads.largest = threads.largest.max(self.ctl().workers() - threads.spawning);
            }
        }
        (intake, result.map_err(Cause::new))
    }

    pub(super) fn spawned(self: &Arc<Self>, intake: Locked<'_>, reservation: Reservation) {
        self.settle(intake);
        if !reservation.is_stand_in {
            self.emit(Event::WorkerSpawned);
        }
    }

    /// Spawns threads that were reserved together, and gives up on the other workers once one is
    /// refused.
    pub(super) fn spawn_all(self: &Arc<Self>, mut reservations: Vec<Reservation>) {
        // The pool waits for this thread to spawn them, and users' wakers run in between.
        let _role = role::enter(self, Role::Spawner);
        reservations.reverse();
        while let Some(reservation) = reservations.pop() {
            let (mut intake, spawned) = self.spawn(self.lock(), reservation);
            let Err(cause) = spawned else {
                self.spawned(intake, reservation);
                continue;
            };
            for worker in reservations.iter().filter(|other| !other.is_stand_in) {
                intake.threads.live.remove(&worker.id);
                intake.threads.spawning -= 1;
                self.ctl.remove_worker();
            }
            intake.threads.spawns_ended += 1;
            reservations.retain(|other| other.is_stand_in);
            self.fail_start(intake, reservation, cause, false);
        }
    }

    /// Stops at the first that fails.
    fn run_start_hooks(&self) -> Result<(), Cause> {
        let run_all = || self.config.hooks.on_thread_start.iter().try_for_each(|hook| hook());
        let outcome = catch_unwind(AssertUnwindSafe(run_all)).unwrap_or_else(|payload| {
            let message = panic_message(&*payload).map(|text| format!(": {text}"));
            contain(|| drop(payload));
            let message = format!("on_thread_start panicked{}", message.unwrap_or_default());
            Err(io::Error::other(message).into())
        });
        outcome.map_err(Cause::new)
    }

    pub(crate) fn set_factory(&self, factory: Factory) {
        let old = mem::replace(&mut self.lock().factory, factory);
        drop(old);
    }
}
