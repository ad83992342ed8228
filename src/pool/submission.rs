//! One task's way in: through admission and, if need be, a spawn or a wait.

use std::io;
use std::time::Instant;

use super::admission::Step;
use super::refusal::closed;
use super::{Locked, Pool, RunState, Until, Wait};
use crate::context::{self, Role};
use crate::observe;
use crate::queue::Ticket;
use crate::rejected::{Cause, Refusal};
use crate::sync::{Arc, Ordering, Spinner};
use crate::task::{Fate, Job, Origin};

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

    fn refuse_closed(&self, intake: Locked<'p>, job: Job) -> Progress {
        let cause = closed(&intake);
        self.refuse(intake, job, cause)
    }

    pub(super) fn refuse(&self, mut intake: Locked<'p>, job: Job, cause: Cause) -> Progress {
        Progress::Done(Err((job, self.pool.refusal(&mut intake, cause))))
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
