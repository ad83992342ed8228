//! What becomes of a task that finds the pool full: the rejection policy, or a place in line.

use std::time::Instant;

use super::census::{self, Census};
use super::submission::{Progress, Submission};
use super::{Locked, Until, WhenFull};
use crate::context::{self, Role};
use crate::hooks::contain;
use crate::queue::Ticket;
use crate::rejected::Cause;
use crate::task::{Fate, Job, Origin, Task};
use crate::{sync, RejectionPolicy, Stats};

impl<'p> Submission<'p> {
    pub(super) fn on_full(&mut self, mut intake: Locked<'p>, job: Job, census: Census) -> Progress {
        let pool = self.pool;
        let report = pool.hooks.on_reject.as_ref().filter(|_| self.blocked.is_none());
        let report = report.map(|_| census::snapshot(&intake, &pool.outlet.lock(), census));
        if job.origin() == Origin::Pinned {
            return self.wait_for_turn(intake, job, Until::Turn, report);
        }
        if let Some(deadline) = self.blocked {
            return self.wait_for_room(intake, job, deadline, None);
        }
        let policy = match self.request.when_full {
            WhenFull::AskPolicy => intake.policy.clone(),
            WhenFull::Refuse => RejectionPolicy::Abort,
            WhenFull::Wait => RejectionPolicy::Block,
        };
        match policy {
            RejectionPolicy::Abort => return self.refuse_full(intake, job, report),
            RejectionPolicy::Block => return self.wait_for_room(intake, job, None, report),
            RejectionPolicy::BlockFor(timeout) => {
                return self.wait_for_room(intake, job, sync::deadline_after(timeout), report);
            }
            RejectionPolicy::DiscardOldest => return self.evict(intake, job, report),
            RejectionPolicy::Discard => {
                pool.abandon(intake, [job], Fate::Discarded);
                self.report(report);
            }
            RejectionPolicy::CallerRuns => {
                intake.counters.ran_on_caller += 1;
                let errand = pool.begin_errand(&mut intake, Role::Host);
                drop(intake);
                self.report(report);
                errand.run(job);
            }
            RejectionPolicy::Custom(policy) => {
                intake.counters.forwarded += 1;
                drop(intake);
                self.report(report);
                policy.call(Task::new(job));
            }
        }
        Progress::Done(Ok(None))
    }

    fn wait_for_room(
        &mut self,
        mut intake: Locked<'p>,
        job: Job,
        deadline: Option<Instant>,
        report: Option<Stats>,
    ) -> Progress {
        let pool = self.pool;
        self.blocked = Some(deadline);
        // The pool's own threads queue past the capacity where a wait could last for ever, or would
        // hold up a drain: the room that they would wait for may be theirs to make.
        let progress =
            if context::is_inside(pool) && (deadline.is_none() || pool.ctl().is_shut_down()) {
                let ticket = self.queue_past_capacity(&mut intake, job);
                pool.call_worker(intake);
                Progress::Done(Ok(Some(ticket)))
            } else if deadline.is_some_and(|deadline| sync::now() >= deadline) {
                return self.refuse_full(intake, job, report);
            } else {
                drop(intake);
                Progress::Wait(job, Until::Room)
            };
        self.report(report);
        progress
    }

    /// As `wait_for_room`, for a pinned task, which newcomers must not keep out for ever.
    pub(super) fn wait_for_turn(
        &mut self,
        mut intake: Locked<'p>,
        job: Job,
        line: Until,
        report: Option<Stats>,
    ) -> Progress {
        if context::is_inside(self.pool) {
            return self.wait_for_room(intake, job, None, report);
        }
        let has_waited = self.blocked.replace(None).is_some();
        if has_waited && intake.is_turn_due() {
            let ticket = self.queue_past_capacity(&mut intake, job);
            intake.begin_turn();
            self.pool.call_worker(intake);
            return Progress::Done(Ok(Some(ticket)));
        }
        if !has_waited && !intake.waiters.any_for_turn() {
            intake.begin_turn();
        }
        drop(intake);
        self.report(report);
        Progress::Wait(job, line)
    }

    fn queue_past_capacity(&self, intake: &mut Locked<'p>, job: Job) -> Ticket {
        intake.admitted += 1;
        intake.queue.push(job, self.request.priority)
    }

    fn evict(&mut self, mut intake: Locked<'p>, job: Job, report: Option<Stats>) -> Progress {
        let (pool, priority) = (self.pool, self.request.priority);
        let mut outlet = pool.outlet.lock();
        let census = pool.held_census(&mut intake, &outlet);
        if census.room(intake.limits.capacity) > 0 {
            // A task finished before the workers' side was locked, so nothing need be lost.
            drop(outlet);
            return self.advance(intake, job);
        }
        let evictable = |job: &Job| job.origin() != Origin::Pinned;
        let victim = intake.queue.victim(&outlet.batch, census.queued(), priority, evictable);
        let victim = victim.and_then(|ticket| intake.queue.remove_with(&mut outlet.batch, ticket));
        drop(outlet);
        let (loser, ticket) = match victim {
            Some(victim) => (victim, Some(intake.queue.push(job, priority))),
            None => (job, None),
        };
        pool.abandon(intake, [loser], Fate::Discarded);
        self.report(report);
        Progress::Done(Ok(ticket))
    }

    fn refuse_full(&self, intake: Locked<'p>, job: Job, report: Option<Stats>) -> Progress {
        let progress = self.refuse(intake, job, Cause::Full);
        self.report(report);
        progress
    }

    fn report(&self, report: Option<Stats>) {
        if let (Some(on_reject), Some(stats)) = (&self.pool.hooks.on_reject, report) {
            contain(|| on_reject(&stats));
        }
    }
}
