//! Tasks that end somewhere other than in a worker's slot: cancelled, discarded, or run in place.
//!
//! Running or dropping a task is users' code, so it happens after the lock is gone. Meanwhile it is
//! counted as an *errand*, and the pool is neither idle nor terminated until every errand is done.

use super::{Intake, Locked, Pool};
use crate::context::{self, Entered, Role};
use crate::observe;
use crate::queue::Ticket;
use crate::sync::Arc;
use crate::task::{Fate, Job};

pub(super) struct Errand<'p> {
    pool: &'p Arc<Pool>,
    role: Option<Entered>,
}

impl Errand<'_> {
    /// Runs `job` on this thread as a worker would.
    pub(super) fn run(self, job: Job) {
        let (fate, cell) = context::as_task(None, || job.run(&self.pool.hooks));
        self.pool.lock().counters.fates.record(fate);
        if let Some(cell) = cell {
            cell.publish();
        }
    }
}

impl Drop for Errand<'_> {
    fn drop(&mut self) {
        self.role = None;
        let mut intake = self.pool.lock();
        intake.errands -= 1;
        self.pool.settle(intake);
    }
}

impl Pool {
    pub(super) fn begin_errand<'p>(
        self: &'p Arc<Self>,
        intake: &mut Intake,
        role: Role,
    ) -> Errand<'p> {
        intake.errands += 1;
        Errand { pool: self, role: Some(context::enter(self, role)) }
    }

    /// Drops a task that hasn't started, and frees its slot. False if it has left the queue.
    pub(crate) fn revoke(self: &Arc<Self>, ticket: Ticket, why: Fate) -> bool {
        let mut intake = self.lock();
        let Some(job) = self.withdraw(&mut intake, ticket) else {
            return false;
        };
        self.abandon(intake, [job], why);
        true
    }

    /// On one of this pool's workers, runs a task that hasn't started. Elsewhere, does nothing.
    pub(crate) fn run_if_worker(self: &Arc<Self>, ticket: Ticket) {
        if !context::has_role(self, |role| role == Role::Worker) {
            return;
        }
        let mut intake = self.lock();
        if let Some(job) = self.withdraw(&mut intake, ticket) {
            let errand = self.begin_errand(&mut intake, Role::Host);
            self.settle(intake);
            errand.run(job);
        }
    }

    fn withdraw(&self, intake: &mut Intake, ticket: Ticket) -> Option<Job> {
        let job = intake.queue.remove_with(&mut self.outlet.lock().batch, ticket)?;
        intake.admitted -= 1;
        Some(job)
    }

    /// Takes out every task that hasn't started, in the order in which they would have.
    pub(super) fn withdraw_all(&self, intake: &mut Intake) -> Vec<Job> {
        let mut outlet = self.outlet.lock();
        let jobs: Vec<_> =
            std::iter::from_fn(|| intake.queue.poll_with(&mut outlet.batch)).collect();
        intake.admitted -= jobs.len() as u64;
        jobs
    }

    /// Counts jobs that hold no slot, unlocks, drops them, and tells their handles why.
    pub(super) fn abandon<J>(self: &Arc<Self>, mut intake: Locked<'_>, jobs: J, why: Fate)
    where
        J: AsRef<[Job]> + IntoIterator<Item = Job>,
    {
        for job in jobs.as_ref() {
            job.condemn();
            intake.counters.fates.record(why);
        }
        let _errand = self.begin_errand(&mut intake, Role::Helper);
        self.settle(intake);
        observe::abandoned(self, jobs.as_ref().len(), why);
        for job in jobs {
            job.abandon(why);
        }
    }
}
