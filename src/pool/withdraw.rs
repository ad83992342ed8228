//! Tasks that end somewhere other than in a worker's slot: cancelled, discarded, or run by another
//! thread.
//!
//! Running or dropping a task is users' code, so it happens after the lock is gone. Meanwhile it is
//! counted as a *detour*, and the pool is neither idle nor terminated until every detour is over.

use super::outlet::Taken;
use super::role::{self, Role};
use super::{Event, Intake, Locked, Place, Pool};
use crate::os::coarse_clock::CoarseInstant;
use crate::queue::Ticket;
use crate::sync::{self, Arc};
use crate::task::cell::Wakeup;
use crate::task::current::{self, Started};
use crate::task::{Fate, Job, JoinError, Runner};

impl Place {
    /// Whether the pool has yet to count the task's fate. A loose one has been counted as forwarded.
    pub(super) fn is_counted(self) -> bool {
        !matches!(self, Self::Loose(_))
    }
}

impl Intake {
    /// For tasks that have left the queue.
    pub(super) fn count_withdrawn(&mut self, tasks: usize) {
        self.admitted -= tasks as u64;
        self.withdrawn += tasks as u64;
    }

    /// Marks jobs that are about to be abandoned. This runs no user code.
    pub(super) fn condemn(&mut self, jobs: &[Job], why: Fate, counts: bool) {
        for job in jobs {
            job.condemn();
            if counts {
                self.counters.fates.record(why);
            }
        }
    }
}

impl Pool {
    /// Takes out a task that hasn't started. A worker takes it under at least one of the locks that
    /// this holds, so exactly one thread gets it.
    pub(super) fn withdraw(self: &Arc<Self>, intake: &mut Intake, place: Place) -> Option<Job> {
        match place {
            Place::Queue(ticket) => self.withdraw_queued(intake, ticket),
            Place::Source(entry) => {
                let job = intake.source().remove(entry)?;
                intake.withdrawn += 1;
                self.recount(intake);
                Some(job)
            }
            Place::Loose(id) => intake.loose.jobs.remove(&id),
        }
    }

    #[inline(always)]
    pub(super) fn withdraw_queued(&self, intake: &mut Intake, ticket: Ticket) -> Option<Job> {
        let job = if intake.queue.is_in_front(ticket) {
            self.withdraw_from_front(ticket)?
        } else {
            intake.queue.remove(ticket)?
        };
        intake.count_withdrawn(1);
        Some(job)
    }

    #[inline(never)]
    fn withdraw_from_front(&self, ticket: Ticket) -> Option<Job> {
        self.outlet.lock().front.remove(ticket)
    }

    /// Takes out every waiting task that passes `test`: the queue's in order, and then the source's.
    pub(super) fn withdraw_all(
        self: &Arc<Self>,
        intake: &mut Intake,
        test: &mut dyn FnMut(&Job) -> bool,
    ) -> Vec<Job> {
        self.recall_front(intake);
        self.recall_streaks(intake);
        let mut jobs = Vec::new();
        intake.queue.chunks.extract(test, &mut jobs);
        let queued = jobs.len();
        intake.count_withdrawn(queued);
        if let Some(source) = &mut intake.source {
            source.extract(test, &mut jobs);
            intake.withdrawn += (jobs.len() - queued) as u64;
            self.recount(intake);
        }
        jobs
    }

    /// Cancels a task that hasn't started, and frees its place. False if it has left it.
    pub(crate) fn cancel(self: &Arc<Self>, place: Place) -> bool {
        let mut intake = self.lock();
        let Some(job) = self.withdraw(&mut intake, place) else { return false };
        let (jobs, why) = ([job], JoinError::never_ran(Fate::Cancelled));
        intake.condemn(&jobs, why.fate(), place.is_counted());
        self.drop_condemned(intake, jobs, why);
        true
    }

    /// Counts jobs that hold no place, unlocks, drops them, and tells their handles why.
    pub(super) fn abandon<J>(self: &Arc<Self>, mut intake: Locked<'_>, jobs: J, why: JoinError)
    where
        J: AsRef<[Job]> + IntoIterator<Item = Job>,
    {
        if jobs.as_ref().is_empty() {
            return self.settle(intake);
        }
        intake.condemn(jobs.as_ref(), why.fate(), true);
        self.drop_condemned(intake, jobs, why);
    }

    fn drop_condemned<J>(self: &Arc<Self>, mut intake: Locked<'_>, jobs: J, why: JoinError)
    where
        J: AsRef<[Job]> + IntoIterator<Item = Job>,
    {
        intake.detours += 1;
        let role = role::enter(self, Role::Hook);
        self.settle_if_awaited(intake);
        self.emit(Event::Abandoned(jobs.as_ref().len(), why.fate()));
        for job in jobs {
            job.abandon(why.again());
        }
        drop(role);
        let mut intake = self.lock();
        intake.detours -= 1;
        self.settle_if_awaited(intake);
    }

    /// Unlocks, runs a task that holds no place on this thread, locks again, and counts it. The
    /// caller must then settle, and deliver the wake-up.
    ///
    /// A task that `is_nested` in one of the pool's own is no detour, and isn't reported apart.
    #[inline(always)]
    pub(super) fn run_here<'p>(
        self: &'p Arc<Self>,
        mut intake: Locked<'p>,
        Taken { job, run }: Taken,
        is_nested: bool,
    ) -> (Locked<'p>, Option<Wakeup>) {
        let task = Started { label: job.label(), at: CoarseInstant::now() };
        let slot = (!is_nested).then(|| {
            intake.detours += 1;
            self.note_busy(&mut intake);
            self.outlet.lock().add_slot(Some(task))
        });
        self.settle_if_awaited(intake);

        let runner = Runner::new(&self.config.hooks.task, is_nested);
        let entry = run.map(|run| run.entry);
        let ended = role::as_sourced(self, entry, || current::nest(task, || job.run(&runner)));
        if self.is_inherited() {
            return (self.usable().lock(), ended.cell.and_then(|cell| cell.publish()));
        }

        let mut intake = self.lock_patiently();
        intake.counters.fates.record(ended.fate);
        if let Some(run) = run {
            intake.source().finish(run, sync::now());
            self.recount(&mut intake);
        }
        if let Some(slot) = slot {
            intake.detours -= 1;
            self.outlet.lock().slots.remove(slot);
        }
        (intake, ended.cell.and_then(|cell| cell.publish()))
    }

    /// [`run_here`](Self::run_here), and all that must follow it. A `role` lasts as long as the task.
    #[inline(always)]
    pub(super) fn run_to_the_end(
        self: &Arc<Self>,
        intake: Locked<'_>,
        taken: Taken,
        role: Option<Role>,
    ) {
        let entered = role.map(|role| role::enter(self, role));
        let (intake, wakeup) = self.run_here(intake, taken, role.is_none());
        drop(entered);
        self.usable().settle_if_awaited(intake);
        if let Some(wakeup) = wakeup {
            wakeup.wake();
        }
    }
}
