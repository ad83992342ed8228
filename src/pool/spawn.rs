//! Starting workers. The count is raised under the lock, the thread is made outside it, and the
//! count is rolled back if that fails.

use std::{fmt, io, mem};

use super::crew::{Thread, WorkerId};
use super::{worker, Intake, Locked, Pool, Until, Wait};
use crate::context::{self, Role};
use crate::hooks::{attempt, contain};
use crate::observe;
use crate::sync::{thread, Arc};
use crate::task::Fate;

const DROPPED_UNRUN: &str = "the WorkerThread was dropped unrun";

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
    id: WorkerId,
    name: String,
    has_run: bool,
}

impl WorkerThread {
    /// The name for the thread: the pool's, a hyphen and a number.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The [stack size](crate::Builder::stack_size) for the thread, if one was set.
    pub fn stack_size(&self) -> Option<usize> {
        self.pool.stack_size
    }

    /// Works until the worker retires. It runs no hook and no task until the factory has returned,
    /// so the factory must not wait for either.
    ///
    /// # Panics
    ///
    /// If called by the factory itself and not on a new thread. That counts as a refused thread.
    pub fn run(mut self) {
        assert!(
            !context::has_role(&self.pool, |role| role == Role::Spawner),
            "a thread factory must call `WorkerThread::run` on a new thread",
        );
        self.has_run = true;
        if self.await_spawn() {
            worker::run(&self.pool, self.id);
        }
    }

    /// Waits for the factory's answer. It may start a thread and then fail all the same, and the
    /// task that this worker was started for is queued only after it has answered.
    fn await_spawn(&self) -> bool {
        loop {
            let intake = self.pool.lock();
            let until = match intake.crew.threads.get(&self.id) {
                Some(Thread::Spawning) => Until::SpawnsEnded(intake.crew.spawns_ended + 1),
                record => return record.is_some(),
            };
            drop(intake);
            Wait::new(&self.pool, until).block(None);
        }
    }
}

impl Drop for WorkerThread {
    fn drop(&mut self) {
        if self.has_run {
            return;
        }
        let mut intake = self.pool.lock();
        match intake.crew.threads.remove(&self.id) {
            // The spawner counts the failure, once, whatever the factory answers.
            Some(Thread::Spawning) => drop(intake.crew.threads.insert(self.id, Thread::Stillborn)),
            Some(_detached_after_the_lock) => {
                self.pool.count_failed_start(&mut intake);
                self.pool.settle_crew(intake);
                observe::failed_start(&self.pool, DROPPED_UNRUN);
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

/// A counted worker that has no thread yet. It must go to [`Pool::spawn`].
#[must_use]
pub(super) struct Birth {
    id: WorkerId,
    factory: Factory,
}

impl Pool {
    pub(super) fn reserve_worker(&self, intake: &mut Intake) -> Birth {
        self.ctl.add_worker();
        let crew = &mut intake.crew;
        let id = crew.next_id;
        crew.next_id += 1;
        crew.spawning += 1;
        crew.threads.insert(id, Thread::Spawning);
        Birth { id, factory: intake.factory.clone() }
    }

    /// Calls the factory and records its answer. The caller ends with [`Self::settle_crew`].
    pub(super) fn spawn<'p>(self: &'p Arc<Self>, birth: Birth) -> (Locked<'p>, io::Result<()>) {
        let Birth { id, factory } = birth;
        let name = format!("{}-{id}", self.name);
        let worker = WorkerThread { pool: self.clone(), id, name, has_run: false };
        let role = context::enter(self, Role::Spawner);
        let spawned = attempt(|| factory(worker))
            .unwrap_or_else(|| Err(io::Error::other("the thread factory panicked")));
        // It may have been replaced meanwhile, which makes this its last owner.
        contain(|| drop(factory));
        drop(role);

        let mut intake = self.lock();
        let result = match (intake.crew.threads.remove(&id), spawned) {
            (Some(Thread::Spawning), Ok(thread)) => {
                let crew = &mut intake.crew;
                crew.threads.insert(id, Thread::Spawned(thread));
                crew.largest = crew.largest.max(self.ctl().workers() + 1 - crew.spawning);
                Ok(())
            }
            (_, spawned) => {
                // The handle of a thread that has ended may own that thread's panic payload.
                drop(intake);
                let result = spawned.map(drop);
                if result.is_ok() {
                    let _role = context::enter(self, Role::Spawner);
                    observe::failed_start(self, DROPPED_UNRUN);
                }
                intake = self.lock();
                self.count_failed_start(&mut intake);
                result
            }
        };
        intake.crew.spawning -= 1;
        intake.crew.spawns_ended += 1;
        (intake, result)
    }

    /// Spawns workers that were reserved together, and gives up on the rest at the first refusal.
    pub(super) fn spawn_all(self: &Arc<Self>, births: Vec<Birth>) -> io::Result<()> {
        let mut births = births.into_iter();
        while let Some(birth) = births.next() {
            let (mut intake, spawned) = self.spawn(birth);
            if spawned.is_err() {
                for birth in births.as_slice() {
                    intake.crew.threads.remove(&birth.id);
                    intake.crew.spawning -= 1;
                    self.ctl.remove_worker();
                }
            }
            self.settle_crew(intake);
            observe::spawned(self, spawned.as_ref().err());
            spawned?;
        }
        Ok(())
    }

    pub(super) fn count_failed_start(&self, intake: &mut Intake) {
        intake.counters.spawn_failures += 1;
        self.ctl.remove_worker();
    }

    /// As [`Self::settle`], where a worker may have failed to start. If it was the last one, the
    /// waiting tasks are discarded, since nobody would ever come for them.
    pub(super) fn settle_crew(self: &Arc<Self>, mut intake: Locked<'_>) {
        let orphans =
            if self.ctl().workers() == 0 { self.withdraw_all(&mut intake) } else { Vec::new() };
        if orphans.is_empty() {
            self.settle(intake);
        } else {
            self.abandon(intake, orphans, Fate::Discarded);
        }
    }

    pub(crate) fn set_factory(&self, factory: Factory) {
        let old = mem::replace(&mut self.lock().factory, factory);
        drop(old);
    }
}
