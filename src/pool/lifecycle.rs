//! Changes to the pool as a whole: prestarting, new limits and shutting down.

use std::mem;

use super::role::{self, Role};
use super::{
    as_nanos, Event, Limits, Locked, Pool, Refusal, RejectionPolicy, RunState, Task, Until,
};
use crate::sync::{Arc, Ordering};
use crate::task::{Cause, Fate, Job, JoinError, Kind};

impl Pool {
    /// Starts the core threads, and waits until they have all started or one has failed to.
    pub(crate) fn prestart(self: &Arc<Self>) -> Result<(), Cause> {
        let mut intake = self.lock();
        let workers = (0..intake.limits.core).map(|_| self.reserve(&mut intake, false)).collect();
        drop(intake);
        self.spawn_all(workers);
        self.wait(Until::Started, None);
        self.lock().outage.cause.clone().map_or(Ok(()), Err)
    }

    /// Puts in force the limits that `choose` gives, and starts the workers that they allow for the
    /// backlog. `choose` is told how many workers are active, and is called under the lock.
    ///
    /// The limits stand even if a thread is refused: that is counted, and the backlog has the
    /// workers that it had before.
    pub(crate) fn set_limits<E>(
        self: &Arc<Self>,
        mut policy: Option<RejectionPolicy>,
        choose: impl FnOnce(usize) -> Result<Limits, E>,
    ) -> Result<(), E> {
        let mut intake = self.lock();
        let new = choose(self.census(&mut intake).active())?;
        if let Some(policy) = &mut policy {
            // The old one is dropped after the lock.
            mem::swap(policy, &mut intake.policy);
        }
        let old = mem::replace(&mut intake.limits, new);
        // Relaxed: see where it is read.
        self.start_within.store(as_nanos(new.start_within), Ordering::Relaxed);
        if new.capacity != old.capacity {
            intake.queue.set_capacity(new.capacity);
            intake.forget_overfill();
        }
        let expiry =
            |limits: Limits| (limits.core, limits.keep_alive, limits.core_threads_time_out);
        if expiry(new) != expiry(old) {
            intake.idlers.outdate_deadlines();
            intake.stand_ins.idlers.outdate_deadlines();
        }
        intake.must_grow = true;
        self.settle(intake);
        Ok(())
    }

    /// Keeps the workers from leaving a drain, and the pool from terminating, for tasks that are yet
    /// to be submitted. False, and nothing changes, if the pool has no more tasks to wait for.
    pub(crate) fn keep_open(&self) -> bool {
        let mut intake = self.lock();
        let is_open = !self.ctl().has_reached(RunState::Tidying);
        intake.kept_open += usize::from(is_open);
        is_open
    }

    /// Ends a [`keep_open`](Self::keep_open). It may run users' code.
    pub(crate) fn let_close(self: &Arc<Self>) {
        let mut intake = self.lock();
        intake.kept_open -= 1;
        if self.ctl().is_shut_down() {
            self.settle(intake);
        }
    }

    /// Whether no task is left, and none is promised.
    pub(crate) fn has_no_work(&self) -> bool {
        let mut intake = self.lock();
        self.held_census(&mut intake, &mut self.outlet.lock());
        intake.is_idle() && intake.kept_open == 0
    }

    /// Whether some worker has got past its start hooks, and has yet to retire.
    pub(crate) fn has_started_worker(&self) -> bool {
        self.lock().threads.ready > 0
    }

    /// Whether the calling thread may give the pool more to do.
    pub(crate) fn is_open_to_caller(&self) -> bool {
        let ctl = self.ctl();
        !ctl.is_shut_down()
            || !ctl.has_reached(RunState::Stopped) && role::has(self, Role::runs_tasks)
    }

    /// Counts a task that was promised, and is lost before it could be submitted.
    pub(crate) fn count_cancelled(&self) {
        let counters = &mut self.lock().counters;
        counters.submitted += 1;
        counters.fates.cancelled += 1;
    }

    pub(crate) fn shutdown(self: &Arc<Self>) {
        self.close(self.lock(), RunState::Draining, |intake| self.tick_or_settle(intake));
    }

    /// Shuts down because the `ThreadPool` is gone, which later refusals will say.
    pub(crate) fn disown(self: &Arc<Self>) {
        let mut intake = self.lock();
        if matches!(intake.closed_by, Refusal::ShutDown) {
            intake.closed_by = Refusal::OwnerDropped;
        }
        self.close(intake, RunState::Draining, |intake| self.tick_or_settle(intake));
    }

    /// Asks running tasks to stop early.
    pub(crate) fn request_cancellation(&self) {
        let _intake = self.lock();
        self.ctl.set_cancelling();
    }

    pub(crate) fn shutdown_now(self: &Arc<Self>) -> Vec<Task> {
        self.close(self.lock(), RunState::Stopped, |mut intake| {
            let jobs = self.withdraw_all(&mut intake, &mut |_| true).into_iter();
            let (handed_back, told): (Vec<_>, Vec<Job>) =
                jobs.partition(|job| job.kind() == Kind::Execute);
            self.ctl.set_cancelling();
            intake.counters.fates.cancelled += handed_back.len() as u64;
            self.abandon(intake, told, JoinError::never_ran(Fate::Cancelled));
            handed_back.into_iter().map(Task::new).collect()
        })
    }

    /// Moves on to `state`, and has `unlock` do the rest of that step.
    fn close<'p, T>(
        self: &'p Arc<Self>,
        mut intake: Locked<'p>,
        state: RunState,
        unlock: impl FnOnce(Locked<'p>) -> T,
    ) -> T {
        self.ctl.advance(state);
        intake.line.expel_all();
        // Held until the layers have heard, so that what they drop is gone before termination.
        intake.detours += 1;
        let role = role::enter(self, Role::Hook);
        let value = unlock(intake);
        self.emit(Event::ShutDown);
        drop(role);
        let mut intake = self.lock();
        intake.detours -= 1;
        self.settle(intake);
        value
    }

    /// A drain makes its last try at a worker at once.
    fn tick_or_settle(self: &Arc<Self>, mut intake: Locked<'_>) {
        if intake.outage.is_on() {
            intake.outage.hurry();
            self.tick(intake);
        } else {
            self.settle(intake);
        }
    }
}
