//! What becomes of a task that finds the pool full: the rejection policy, or a place in line.

use std::task::Poll;
use std::time::Duration;

use super::census::Census;
use super::line::Sleeper;
use super::outlet::Taken;
use super::patience::NAP;
use super::role::{self, Role};
use super::submission::Blocked;
use super::{
    Locked, Place, Pool, Refusal, RejectionPolicy, Stats, Submission, Task, Verdict, WhenFull,
};
use crate::sync::{self, contain, Arc};
use crate::task::{current, Fate, Job, JoinError, Kind};

/// The shortest queue for which waiters are woken once for many tasks.
pub(super) const LONG_QUEUE: usize = 16;

impl Submission {
    pub(super) fn on_full<'p>(
        &mut self,
        pool: &'p Arc<Pool>,
        intake: Locked<'p>,
        job: Job,
        census: Census,
    ) -> Poll<Verdict> {
        let is_news = self.blocked.is_none() && !pool.config.hooks.on_reject.is_empty();
        let report = is_news.then(|| pool.snapshot(&intake, &pool.outlet.lock(), census));
        let policy = match self.when_full {
            WhenFull::AskPolicy if self.blocked.is_none() => intake.policy.clone(),
            WhenFull::Refuse => RejectionPolicy::Abort,
            _ => RejectionPolicy::Block,
        };
        let poll = match policy {
            RejectionPolicy::Abort => self.refuse_full(pool, intake, job, census),
            RejectionPolicy::Block => self.wait_for_room(pool, intake, job, census, None),
            RejectionPolicy::BlockFor(limit) => {
                self.wait_for_room(pool, intake, job, census, Some(limit))
            }
            RejectionPolicy::Discard => {
                self.abandon(pool, intake, job, JoinError::never_ran(Fate::Discarded))
            }
            RejectionPolicy::DiscardOldest => return self.evict(pool, intake, job, census, report),
            // Running it here would get it around its route's order and limits.
            RejectionPolicy::CallerRuns if self.route.is_some() => {
                self.wait_for_room(pool, intake, job, census, None)
            }
            RejectionPolicy::CallerRuns => return self.run_on_caller(pool, intake, job, report),
            RejectionPolicy::Custom(policy) => {
                let mut intake = intake;
                intake.counters.forwarded += 1;
                let id = pool.set_aside(&mut intake, job);
                drop(intake);
                tell(pool, report);
                policy.call(Task::loose(pool, id));
                return Poll::Ready(Ok(Some(Place::Loose(id))));
            }
        };
        tell(pool, report);
        poll
    }

    fn wait_for_room(
        &mut self,
        pool: &Arc<Pool>,
        mut intake: Locked<'_>,
        job: Job,
        census: Census,
        limit: Option<Duration>,
    ) -> Poll<Verdict> {
        if self.permit.is_some_and(|permit| intake.line.is_good_past_capacity(permit))
            && !self.is_out_of_turn(&intake)
        {
            self.permit = None;
            return self.push(pool, intake, job);
        }
        // The pool's own threads queue past the capacity where a wait could last for ever, or would
        // hold up a drain: the room that they would wait for may be theirs to make.
        let gives_up = self.blocked.map_or_else(|| sync::deadline_after(limit?), |b| b.gives_up);
        let is_endless = gives_up.is_none();
        let is_own = role::is_inside(pool)
            || role::holds_worker(pool)
            || self.crossing.is_some() && intake.circles.count > 0;
        if is_own && (is_endless || pool.ctl().is_shut_down())
            || self.when_full == WhenFull::Overfill
        {
            return self.overfill(pool, intake, job);
        }

        let (now, is_first_wait) = (sync::now(), self.blocked.is_none());
        let blocked = *self.blocked.get_or_insert_with(|| {
            intake.counters.waiting_submitters += 1;
            let position = intake.line.new_position(self.route.as_ref(), now);
            Blocked { position, since: now, gives_up }
        });
        if gives_up.is_some_and(|gives_up| now >= gives_up) {
            return self.refuse_full(pool, intake, job, census);
        }
        let naps = self.naps && self.route.is_none() && now < blocked.since + NAP;
        let long_queue = intake.limits.capacity.filter(|&length| naps && length >= LONG_QUEUE);
        self.wants = long_queue.map_or(1, |length| length / 2);
        let deadline = job.deadline().filter(|_| !self.naps);
        (self.job, self.finished_seen) = (Some(job), intake.finished_seen);
        let is_next = self.has_turn || is_first_wait && intake.line.len() == 0;
        let may_spin = is_next && self.is_foreign && self.route.is_none() && !self.has_spun;
        self.expects_room = may_spin && intake.may_spin(now);
        if let Some(waker) = (!self.expects_room).then(|| self.waker.take()).flatten() {
            // The next try may ask for a thread again.
            let may_grow =
                self.spawn_error.take().map(|cause| intake.trash.push(Box::new(cause))).is_none();
            let (is_foreign, wants) = (self.is_foreign, self.wants);
            let was_late = self.has_turn && self.permit.is_none();
            let sleeper = Sleeper { waker, is_foreign, was_late, wants, may_grow, deadline };
            self.has_joined_line = true;
            if self.has_turn {
                intake.note_turn(None);
            }
            intake.circles.has_waiter |= self.crossing.is_some() && is_endless;
            let is_first = intake.join_line(blocked.position, self.route.as_ref(), sleeper);
            // Behind another, it is woken by the settles that are due to that one.
            let is_due = intake.line.is_due(census.room(intake.limits.capacity));
            if is_first || is_due || deadline.is_some() || self.permit.is_some() || !may_grow {
                self.settle(pool, intake);
            }
        } else if self.permit.is_some() {
            pool.settle(intake);
        }
        Poll::Pending
    }

    fn push(&mut self, pool: &Arc<Pool>, mut intake: Locked<'_>, job: Job) -> Poll<Verdict> {
        let deadline = job.deadline();
        let place = pool.push(&mut intake, job, self.request());
        self.accept(pool, intake, place, deadline)
    }

    fn overfill(&mut self, pool: &Arc<Pool>, mut intake: Locked<'_>, job: Job) -> Poll<Verdict> {
        let deadline = job.deadline();
        let place = pool.push(&mut intake, job, self.request());
        self.permit = None;
        intake.note_overfill(self.route.as_ref());
        // The room may have been a thread that is being kept for a waiter.
        intake.must_grow = pool.last_census(&intake).can_grow() && self.spawn_error.is_none();
        self.accept(pool, intake, place, deadline)
    }

    fn run_on_caller<'p>(
        &mut self,
        pool: &'p Arc<Pool>,
        mut intake: Locked<'p>,
        mut job: Job,
        report: Option<Stats>,
    ) -> Poll<Verdict> {
        // Held until the task counts as a detour of its own, or has a place.
        intake.detours += 1;
        let is_in_task = current::get().is_some();
        if report.is_some() {
            drop(intake);
            let _role = role::enter(pool, Role::Caller);
            tell(pool, report);
            intake = pool.lock();
        }
        intake.detours -= 1;
        if !is_in_task {
            intake.counters.ran_on_caller += 1;
            pool.run_to_the_end(intake, Taken { job, run: None }, Some(Role::Caller));
            return Poll::Ready(Ok(None));
        }
        (intake, job) = match pool.run_on_stand_in(intake, job) {
            None => return Poll::Ready(Ok(None)),
            Some(unrun) => unrun,
        };
        if pool.is_open_to_caller() {
            self.overfill(pool, intake, job)
        } else {
            self.advance(pool, intake, job)
        }
    }

    fn evict<'p>(
        &mut self,
        pool: &'p Arc<Pool>,
        mut intake: Locked<'p>,
        job: Job,
        before: Census,
        report: Option<Stats>,
    ) -> Poll<Verdict> {
        // From here on no worker can take a task, though one may still finish.
        pool.recall_front(&mut intake);
        pool.recall_streaks(&mut intake);
        let census = pool.census(&mut intake);
        if census.load().queued < before.load().queued || census.unfinished < before.unfinished {
            // There may be room after all, and then nothing need be lost.
            return self.advance(pool, intake, job);
        }
        let request = self.request();
        let victim = match request.route {
            Some(route) => {
                let room = census.room(intake.limits.capacity);
                intake.source().victim(route, room).map(Place::Source)
            }
            None => {
                let is_evictable = |job: &Job| job.kind() != Kind::Part;
                intake
                    .queue
                    .victim(census.unpromised(), request.priority, is_evictable)
                    .map(Place::Queue)
            }
        };
        let (loser, place) = match victim.and_then(|place| pool.withdraw(&mut intake, place)) {
            Some(victim) => {
                let (deadline, place) = (job.deadline(), pool.push(&mut intake, job, request));
                pool.note_place(&mut intake, place, deadline);
                (victim, Some(place))
            }
            None => (job, None),
        };
        pool.abandon(intake, [loser], JoinError::never_ran(Fate::Discarded));
        tell(pool, report);
        Poll::Ready(Ok(place))
    }

    fn refuse_full(
        &mut self,
        pool: &Arc<Pool>,
        mut intake: Locked<'_>,
        job: Job,
        census: Census,
    ) -> Poll<Verdict> {
        let refusal = match intake.outage.cause.as_ref().filter(|_| intake.outage.is_on()) {
            Some(cause) if pool.ctl().workers() < intake.limits.max => {
                Refusal::SpawnFailed(cause.clone())
            }
            _ => {
                let is_route =
                    self.route.is_some() && census.room(intake.limits.capacity).total() > 0;
                Refusal::Full { is_route, busiest: pool.busiest(&mut intake) }
            }
        };
        self.refuse(pool, intake, job, refusal, Some(census))
    }
}

fn tell(pool: &Pool, report: Option<Stats>) {
    if let Some(stats) = report {
        pool.config.hooks.on_reject.iter().for_each(|hook| contain(|| hook(&stats)));
    }
}
