//! Changes to the pool as a whole: prestarting, reconfiguring and shutting down.

use std::{io, mem};

use super::{crew, Locked, Pool, RunState};
use crate::context::{self, Role};
use crate::limits::Limits;
use crate::sync::Arc;
use crate::task::{Fate, Origin, Task};
use crate::{ConfigError, Settings};

/// Keeps the pool from terminating, though not from going idle, for a task that is yet to be
/// submitted. Dropping it may run users' code, so that is done under no lock.
pub(crate) struct Hold(Arc<Pool>);

impl Hold {
    /// It holds nothing back if the pool is already shut down and tidying.
    pub(crate) fn new(pool: &Arc<Pool>) -> Self {
        pool.lock().waiters.holds += 1;
        Self(pool.clone())
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut intake = self.0.lock();
        intake.waiters.holds -= 1;
        if intake.waiters.holds == 0 && self.0.ctl().is_shut_down() {
            self.0.settle(intake);
        }
    }
}

impl Pool {
    pub(crate) fn prestart(self: &Arc<Self>) -> io::Result<()> {
        let mut intake = self.lock();
        let births = (0..intake.limits.core).map(|_| self.reserve_worker(&mut intake)).collect();
        drop(intake);
        self.spawn_all(births)
    }

    pub(crate) fn reconfigure(self: &Arc<Self>, mut settings: Settings) -> Result<(), ConfigError> {
        let mut intake = self.lock();
        let active = self.census(&mut intake).active();
        let limits = intake.limits.changed_by(&settings, active)?;
        if let Some(policy) = &mut settings.rejection_policy {
            // The old policy leaves with `settings`, after the lock.
            mem::swap(policy, &mut intake.policy);
        }
        self.adopt(intake, limits);
        Ok(())
    }

    /// Puts `limits` in force, unlocks, and starts the workers that they allow for the backlog.
    pub(super) fn adopt(self: &Arc<Self>, mut intake: Locked<'_>, limits: Limits) {
        let old = mem::replace(&mut intake.limits, limits);
        intake.queue.set_capacity(limits.capacity);
        if !limits.expires_like(&old) {
            intake.idlers.outdate_deadlines();
        }

        // Reserved in the same step, so that an eager pool is never seen to queue below its max.
        let census = self.census(&mut intake);
        let target = if limits.grows_for_backlog() { limits.max } else { limits.core };
        let wanted = target.saturating_sub(census.pool_size).min(census.queued());
        let births = (0..wanted).map(|_| self.reserve_worker(&mut intake)).collect();
        // The pool now waits for this thread to spawn them, and `settle` runs users' wakers first.
        let _role = (wanted > 0).then(|| context::enter(self, Role::Spawner));
        self.settle(intake);
        // The settings stand even if a thread is refused: that is counted, and the backlog has the
        // workers that it had before.
        let _ = self.spawn_all(births);
    }

    pub(crate) fn shutdown(self: &Arc<Self>) {
        let intake = self.lock();
        self.ctl.advance(RunState::Draining);
        self.settle(intake);
    }

    pub(crate) fn shutdown_now(self: &Arc<Self>) -> Vec<Task> {
        let mut intake = self.lock();
        self.ctl.advance(RunState::Stopped);
        let (handed_back, told): (Vec<_>, Vec<_>) = self
            .withdraw_all(&mut intake)
            .into_iter()
            .partition(|job| job.origin() == Origin::Execute);
        self.ctl.set_cancelling();
        intake.counters.fates.cancelled += handed_back.len() as u64;
        self.abandon(intake, told, Fate::Cancelled);
        handed_back.into_iter().map(Task::new).collect()
    }

    /// Shuts down because the `ThreadPool` is gone, which later refusals will say.
    pub(crate) fn disown(self: &Arc<Self>, cancel: bool) {
        let mut intake = self.lock();
        intake.owner_dropped = true;
        self.ctl.advance(RunState::Draining);
        if cancel {
            self.ctl.set_cancelling();
        }
        self.settle(intake);
    }

    /// Waits for the threads of a terminated pool to end, thread-local destructors and all.
    pub(crate) fn join_threads(&self) {
        let departed = mem::take(&mut self.lock().crew.departed);
        crew::join(departed);
    }
}
