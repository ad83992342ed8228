//! One task's way in: through admission and, if need be, a spawn, a wait or the rejection policy.

use std::io;
use std::time::Instant;

use super::admission::Step;
use super::census::{self, Census};
use super::refusal::closed;
use super::{Locked, Pool, RunState, Until, Wait};
use crate::context::{self, Role};
use crate::hooks::contain;
use crate::observe;
use crate::queue::Ticket;
use crate::rejected::{Cause, Refusal};
use crate::sync::{self, Arc, Ordering, Spinner};
use crate::task::{Fate, Job, Origin, Task};
use crate::{RejectionPolicy, Stats};

#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub(crate) priority: i32,
    pub(crate) when_full: WhenFull,
}

#[derive(Clone, Copy)]
pub(crate) enum WhenFull {
    AskPolicy,
    Refuse,
    Wait,
}

/// There is no ticket if the policy dealt with the task.
pub(crate) type Verdict = Result<Option<Ticket>, (Job, Refusal)>;

impl Pool {
    #[inline]
    pub(crate) fn submit(self: &Arc<Self>, mut job: Job, request: Request) -> Verdict {
        let mut intake = self.lock();
        intake.counters.submitted += 1;
        if !self.ctl().is_shut_down() {
            match self.admit_quickly(&mut intake, job) {
                Ok(ticket) => {
                    self.call_worker(intake);
                    return Ok(Some(ticket));
                }
                Err(unplaced) => job = unplaced,
            }
        }
        self.submit_slowly(intake, job, request)
    }

    #[inline(never)]
    fn submit_slowly(self: &Arc<Self>, intake: Locked<'_>, job: Job, request: Request) -> Verdict {
        let mut submission = Submission { pool: self, request, blocked: None, spawn_error: None };
        // Kept between waits, so that a submitter who loses a race keeps its place in line.
        let mut wait = Wait::new(self, Until::Room);
        let mut progress = submission.advance(intake, job);
        loop {
            match progress {
                Progress::Done(verdict) => return observe::judged(self, verdict),
                Progress::Wait(job, until) => {
                    submission.block(&mut wait, until, &job);
                    progress = submission.advance(self.lock(), job);
                }
            }
        }
    }
}

pub(super) enum Progress {
    Done(Verdict),
    Wait(Job, Until),
}

pub(super) struct Submission<'p> {
    pub(super) pool: &'p Arc<Pool>,
    pub(super) request: Request,
    /// Set when the task first finds the pool full. From then on it only waits for room, up to the
    /// deadline inside, so the policy and `on_reject` see it once.
    pub(super) blocked: Option<Option<Instant>>,
    /// Kept between waits, or two submitters could take turns at being refused a thread for ever.
    pub(super) spawn_error: Option<io::Error>,
}

impl<'p> Submission<'p> {
    pub(super) fn advance(&mut self, mut intake: Locked<'p>, mut job: Job) -> Progress {
        let pool = self.pool;
        loop {
            if !self.is_welcome() {
                return self.refuse_closed(intake, job);
            }
            if job.is_late() {
                pool.abandon(intake, [job], Fate::Expired);
                return Progress::Done(Ok(None));
            }
            let may_grow = self.spawn_error.is_none();
            let is_pinned = job.origin() == Origin::Pinned;
            job = match pool.admit(&mut intake, job, self.request.priority, may_grow) {
                Step::Accepted(ticket) => {
                    if is_pinned && self.blocked.is_some() {
                        intake.begin_turn();
                    }
                    pool.call_worker(intake);
                    return Progress::Done(Ok(Some(ticket)));
                }
                Step::StartWorker(job) => match self.start_worker(intake, job) {
                    Ok(progress) => return progress,
                    Err((job, error)) => {
                        self.spawn_error = Some(error);
                        intake = pool.lock();
                        job
                    }
                },
                Step::AwaitSpawn(job) if context::has_role(pool, |role| role == Role::Spawner) => {
                    let error =
                        io::Error::other("the thread factory submitted to a pool with no worker");
                    return self.refuse(intake, job, Cause::SpawnFailed(error));
                }
                Step::AwaitSpawn(job) => {
                    return Progress::Wait(job, Until::SpawnsEnded(intake.crew.spawns_ended + 1));
                }
                Step::Full(job, census) => match self.spawn_error.take() {
                    // A worker exists, and will make room. The next try may ask for a thread again.
                    Some(_) if is_pinned && census.pool_size > 0 => {
                        return self.wait_for_turn(intake, job, Until::TurnWithoutThread, None);
                    }
                    Some(error) => return self.refuse(intake, job, Cause::SpawnFailed(error)),
                    None => return self.on_full(intake, job, census),
                },
            };
        }
    }

    fn is_welcome(&self) -> bool {
        let ctl = self.pool.ctl();
        !ctl.is_shut_down()
            || !ctl.has_reached(RunState::Stopped) && context::has_role(self.pool, Role::runs_tasks)
    }

    /// The task stays with the submitter until the spawn has succeeded, so that it can go back.
    fn start_worker(&self, mut intake: Locked<'p>, job: Job) -> Result<Progress, (Job, io::Error)> {
        let pool = self.pool;
        // Counted along with its worker, or the next submitter would take that worker for free.
        intake.admitted += 1;
        let birth = pool.reserve_worker(&mut intake);
        drop(intake);
        let (mut intake, spawned) = pool.spawn(birth);
        let outcome = match spawned {
            Ok(()) if !pool.ctl().has_reached(RunState::Stopped) => {
                Ok(Progress::Done(Ok(Some(intake.queue.push_ahead(job)))))
            }
            Ok(()) => {
                intake.admitted -= 1;
                let cause = closed(&intake);
                Ok(Progress::Done(Err((job, pool.refusal(&mut intake, cause)))))
            }
            Err(error) => {
                intake.admitted -= 1;
                Err((job, error))
            }
        };
        pool.settle_crew(intake);
        observe::spawned(pool, outcome.as_ref().err().map(|(_, error)| error));
        outcome
    }

    fn on_full(&mut self, mut intake: Locked<'p>, job: Job, census: Census) -> Progress {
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
    fn wait_for_turn(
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

    fn refuse_closed(&self, intake: Locked<'p>, job: Job) -> Progress {
        let cause = closed(&intake);
        self.refuse(intake, job, cause)
    }

    fn refuse(&self, mut intake: Locked<'p>, job: Job, cause: Cause) -> Progress {
        Progress::Done(Err((job, self.pool.refusal(&mut intake, cause))))
    }

    fn report(&self, report: Option<Stats>) {
        if let (Some(on_reject), Some(stats)) = (&self.pool.hooks.on_reject, report) {
            contain(|| on_reject(&stats));
        }
    }

    fn block(&self, wait: &mut Wait<&Arc<Pool>>, mut until: Until, job: &Job) {
        let mut deadline = None;
        if matches!(until, Until::Room | Until::Turn) {
            // Relaxed: a hint to try again, which is done under the lock.
            let finished = || self.pool.finished.load(Ordering::Relaxed);
            let intake = self.pool.lock();
            // A pinned task that spun could take the turn of one that is ahead of it.
            let (before, is_behind) =
                (intake.finished_seen, until == Until::Turn && intake.waiters.any_for_turn());
            drop(intake);
            if !is_behind && Spinner::spin_on_this_thread(|| finished() != before) {
                return;
            }
        }
        if until == Until::Room {
            deadline = self.blocked.flatten();
            until = Until::RoomForThread;
        }
        let start_by = job.deadline().map(|deadline| deadline.at);
        wait.again(until).block(deadline.into_iter().chain(start_by).min());
    }
}
