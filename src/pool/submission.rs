//! The way in of a task that needs more than a few steps: the whole table, a spawn or a wait.

use std::task::{Poll, Waker};
use std::time::Instant;
use std::{io, mem};

use super::admission::Step;
use super::census::Census;
use super::crossing::Crossing;
use super::line::{Permit, Position};
use super::role::{self, Role};
use super::{
    waiters, Event, Intake, Locked, Place, Pool, Refusal, Request, Room, Route, RunState, Until,
    Verdict, WhenFull,
};
use crate::sync::{self, contain, Arc};
use crate::task::{Cause, Fate, Job, JoinError, Kind};

/// A submit that can wait without holding a thread, and be put down and taken up again.
///
/// Once it has been polled, it must be polled to its verdict or [cancelled](Self::cancel).
pub(crate) struct Submission {
    pub(super) job: Option<Job>,
    pub(super) route: Option<Route>,
    priority: i32,
    pub(crate) when_full: WhenFull,
    /// Users' code polls it.
    pub(crate) is_foreign: bool,
    /// A drain is to take it, and the caller [keeps the pool open](Pool::keep_open) for it.
    pub(crate) was_accepted: bool,
    /// It has a thread that sleeps until [`next_look`](Self::next_look).
    pub(super) naps: bool,
    /// This poll follows a spin: a future's, or a thread's that saw room come.
    pub(super) has_spun: bool,
    /// This poll has left it out of the line, so another must follow at once.
    pub(super) expects_room: bool,
    is_counted: bool,
    /// Set when the task first finds the pool full. From then on it only waits for room, so the
    /// policy and `on_reject` see it once.
    pub(super) blocked: Option<Blocked>,
    pub(super) has_joined_line: bool,
    pub(super) wants: usize,
    /// How many tasks had finished when it last found the pool full.
    pub(super) finished_seen: u64,
    pub(super) spawn_wait: Option<waiters::Key>,
    /// Kept between waits, or two submitters could take turns at being refused a thread for ever.
    pub(super) spawn_error: Option<Cause>,
    /// A clone of the caller's, for the line to take. Cloning and dropping one are users' code, so
    /// this and the one that it replaces are kept here until the lock is gone.
    pub(super) waker: Option<Waker>,
    old_waker: Option<Waker>,
    pub(super) permit: Option<Permit>,
    /// This poll is of a future that has been given its turn. Even if its permit has lapsed, no room is
    /// kept from it, or on an executor that is always late none would ever get in.
    pub(super) has_turn: bool,
    /// Set while another pool's worker sleeps on it.
    pub(super) crossing: Option<Box<Crossing>>,
}

#[derive(Clone, Copy)]
pub(super) struct Blocked {
    pub(super) position: Position,
    pub(super) since: Instant,
    pub(super) gives_up: Option<Instant>,
}

impl Submission {
    pub(crate) fn new(job: Job, request: Request<'_>) -> Self {
        Self {
            job: Some(job),
            route: request.route.cloned(),
            priority: request.priority,
            when_full: request.when_full,
            is_foreign: false,
            was_accepted: false,
            naps: false,
            has_spun: false,
            expects_room: false,
            is_counted: false,
            blocked: None,
            has_joined_line: false,
            wants: 1,
            finished_seen: 0,
            spawn_wait: None,
            spawn_error: None,
            waker: None,
            old_waker: None,
            permit: None,
            has_turn: false,
            crossing: None,
        }
    }

    pub(super) fn request(&self) -> Request<'_> {
        Request { priority: self.priority, when_full: self.when_full, route: self.route.as_ref() }
    }

    /// Takes the submit as far as it goes. Without a waker it leaves the line, and keeps its
    /// position for the next poll.
    pub(crate) fn poll(&mut self, pool: &Arc<Pool>, waker: Option<&Waker>) -> Poll<Verdict> {
        if pool.is_inherited() {
            (self.blocked, self.spawn_wait) = (None, None);
        }
        let pool = pool.usable();
        self.waker = waker.cloned();
        self.crossing = waker.and_then(|_| pool.begin_crossing()).map(Box::new);
        let job = self.job.take().expect("a submit isn't polled after its verdict");
        let mut intake = pool.lock();
        intake.counters.submitted += u64::from(!mem::replace(&mut self.is_counted, true));
        self.leave(&mut intake);
        let poll = self.advance(pool, intake, job);
        contain(|| drop((self.waker.take(), self.old_waker.take())));
        if poll.is_ready() {
            self.crossing = None;
        }
        if let Poll::Ready(Err((_, error))) = &poll {
            pool.emit(Event::Refused(error));
        }
        poll
    }

    /// Drops the task, which counts as cancelled if it has been counted at all.
    pub(crate) fn cancel(&mut self, pool: &Arc<Pool>) {
        let Some(job) = self.job.take() else { return };
        self.crossing = None;
        let why = JoinError::never_ran(Fate::Cancelled);
        if !self.is_counted || pool.is_inherited() {
            return job.abandon(why);
        }
        let mut intake = pool.lock();
        self.leave(&mut intake);
        self.stop_waiting(&mut intake);
        pool.abandon(intake, [job], why);
        contain(|| drop(self.old_waker.take()));
    }

    fn leave(&mut self, intake: &mut Intake) {
        let blocked = self.blocked.filter(|_| mem::take(&mut self.has_joined_line));
        let left = blocked.map(|blocked| intake.line.leave(blocked.position));
        let was_woken = self.is_foreign && matches!(left, Some((_, None)));
        self.has_turn = was_woken || self.has_turn && self.has_spun;
        (self.permit, self.old_waker) = left.unwrap_or_default();
        if let Some(key) = self.spawn_wait.take() {
            self.old_waker = intake.waiters.remove(key);
        }
    }

    /// For every way to a verdict. True if it had been waiting, and then the caller must settle.
    pub(super) fn stop_waiting(&mut self, intake: &mut Intake) -> bool {
        let was_waiting = self.blocked.take().is_some();
        intake.counters.waiting_submitters -= usize::from(was_waiting);
        was_waiting
    }

    /// Unlocks, and wakes what waiters it can from this thread.
    pub(super) fn settle(&self, pool: &Arc<Pool>, mut intake: Locked<'_>) {
        intake.line.is_on_executor = self.is_foreign;
        pool.settle(intake);
    }

    pub(super) fn advance<'p>(
        &mut self,
        pool: &'p Arc<Pool>,
        mut intake: Locked<'p>,
        mut job: Job,
    ) -> Poll<Verdict> {
        if intake.outage.is_overdue() && !intake.alarms.has_thread() {
            pool.tick(intake);
            intake = pool.lock();
        }
        loop {
            if !self.is_welcome(pool) {
                let refusal = intake.closed_by.clone();
                return self.refuse(pool, intake, job, refusal, None);
            }
            self.route.iter().for_each(|route| pool.gather(&mut intake, route));
            if let Some(deadline) = job.deadline() {
                if let Err(error) = pool.ensure_timer_thread(&mut intake) {
                    return self.refuse(
                        pool,
                        intake,
                        job,
                        Refusal::SpawnFailed(Cause::new(error)),
                        None,
                    );
                } else if sync::now() >= deadline {
                    return self.abandon(pool, intake, job, JoinError::never_ran(Fate::Expired));
                }
            }
            if let Some(cause) = intake.outage.total(pool.ctl().workers()) {
                return self.on_no_worker(pool, intake, job, cause);
            }
            let deadline = job.deadline();
            job = match self.step(pool, &mut intake, job) {
                Step::Accepted(place) => return self.accept(pool, intake, place, deadline),
                Step::StartWorker(job) => match self.start_worker(pool, intake, job) {
                    Ok(verdict) => return verdict,
                    Err(job) => {
                        intake = pool.lock();
                        job
                    }
                },
                Step::AwaitSpawn(job) => return self.await_spawn(pool, intake, job),
                Step::Full(job, census) => {
                    return match self.spawn_error.clone() {
                        Some(cause) if census.pool_size == 0 => {
                            self.on_no_worker(pool, intake, job, cause)
                        }
                        // A worker exists, and will make room for a task that can't go back.
                        Some(cause) if job.kind() != Kind::Part => self.refuse(
                            pool,
                            intake,
                            job,
                            Refusal::SpawnFailed(cause),
                            Some(census),
                        ),
                        _ => self.on_full(pool, intake, job, census),
                    };
                }
            };
        }
    }

    fn step(&mut self, pool: &Arc<Pool>, intake: &mut Intake, job: Job) -> Step {
        let may_grow = self.spawn_error.is_none() && !intake.outage.is_on();
        if self.is_out_of_turn(intake) {
            return Step::Full(job, pool.census(intake));
        }
        if self.permit.is_none() && !self.has_turn && intake.line.len() > 0 {
            let mut census = pool.census(intake);
            if !may_grow {
                census = census.without_growth();
            }
            if intake.is_room_kept(self.route.as_ref(), census.room(intake.limits.capacity)) {
                return Step::Full(job, census);
            }
        }
        pool.admit(intake, job, self.request(), may_grow)
    }

    /// One thread can have many futures and timers waiting, and a route must keep their order.
    pub(super) fn is_out_of_turn(&self, intake: &Intake) -> bool {
        let keeps_turn = self.route.is_some() && self.when_full == WhenFull::Wait && !self.naps;
        let at = self.blocked.map(|blocked| blocked.position);
        keeps_turn && intake.line.has_earlier(self.route.as_ref(), at, self.permit)
    }

    fn is_welcome(&self, pool: &Pool) -> bool {
        pool.is_open_to_caller() || self.was_accepted && !pool.ctl().has_reached(RunState::Stopped)
    }

    /// The task stays with the submitter until the spawn has succeeded, so that it can go back.
    fn start_worker<'p>(
        &mut self,
        pool: &'p Arc<Pool>,
        mut intake: Locked<'p>,
        job: Job,
    ) -> Result<Poll<Verdict>, Job> {
        // Counted along with its worker, or the next submitter would take that worker for free.
        intake.admitted += 1;
        let reservation = pool.reserve(&mut intake, false);
        let (mut intake, spawned) = pool.spawn(intake, reservation);
        intake.admitted -= 1;
        if let Err(cause) = spawned {
            self.spawn_error = Some(cause.clone());
            pool.fail_start(intake, reservation, cause, false);
            return Err(job);
        }
        if pool.ctl().has_reached(RunState::Stopped) {
            pool.spawned(intake, reservation);
            return Err(job);
        }
        let deadline = job.deadline();
        let place = if let Some(route) = &self.route {
            pool.gather(&mut intake, route);
            let is_full = intake.source().room_for(route, Room::ENDLESS_QUEUE) == 0;
            let entry = pool.push_to_source(&mut intake, job, route);
            intake.turns.owed.extend(is_full.then_some(entry));
            Place::Source(entry)
        } else {
            intake.admitted += 1;
            Place::Queue(intake.queue.push_ahead(job))
        };
        self.stop_waiting(&mut intake);
        pool.note_place(&mut intake, place, deadline);
        pool.spawned(intake, reservation);
        Ok(Poll::Ready(Ok(Some(place))))
    }

    fn await_spawn(&mut self, pool: &Arc<Pool>, mut intake: Locked<'_>, job: Job) -> Poll<Verdict> {
        if role::has(pool, |role| role == Role::Spawner) {
            let error = io::Error::other("the thread factory submitted to a pool with no worker");
            return self.refuse(pool, intake, job, Refusal::SpawnFailed(Cause::new(error)), None);
        }
        let until = Until::SpawnEnded(intake.threads.spawns_ended);
        self.spawn_wait = self.waker.take().map(|waker| intake.waiters.add(until, waker));
        self.job = Some(job);
        pool.settle_if_awaited(intake);
        Poll::Pending
    }

    /// No worker exists, and none can start.
    fn on_no_worker(
        &mut self,
        pool: &Arc<Pool>,
        mut intake: Locked<'_>,
        job: Job,
        cause: Cause,
    ) -> Poll<Verdict> {
        let is_last_try = pool.ctl().is_shut_down() && !intake.outage.is_on();
        if !self.was_accepted || job.is_awaited() || is_last_try {
            return self.refuse(pool, intake, job, Refusal::SpawnFailed(cause), None);
        }
        // Nobody could be told, so it waits as those do that were accepted before the outage.
        if !intake.outage.is_on() {
            pool.back_off(&mut intake, true);
        }
        let place = pool.push(&mut intake, job, self.request());
        self.accept(pool, intake, place, None)
    }

    pub(super) fn accept(
        &mut self,
        pool: &Arc<Pool>,
        mut intake: Locked<'_>,
        place: Place,
        deadline: Option<Instant>,
    ) -> Poll<Verdict> {
        pool.note_place(&mut intake, place, deadline);
        // A permit that goes with its room leaves the others as they were. Any other waiter may have
        // been what they were watching for.
        let moves_line = self.stop_waiting(&mut intake) && self.permit.is_none();
        intake.line.is_outrun |= self.naps && self.has_spun && intake.line.has_sleepers();
        // If the workers keep up, each waiter that gets in wakes more, and the line is soon gone.
        let census = pool.last_census(&intake);
        if self.has_turn {
            intake.note_turn(Some(census.load().queued));
        }
        let is_due = intake.line.is_due(census.room(intake.limits.capacity));
        if is_due || intake.must_grow || moves_line && intake.line.has_sleepers() {
            self.settle(pool, intake);
        } else {
            pool.announce(intake, place);
        }
        Poll::Ready(Ok(Some(place)))
    }

    pub(super) fn abandon(
        &mut self,
        pool: &Arc<Pool>,
        mut intake: Locked<'_>,
        job: Job,
        why: JoinError,
    ) -> Poll<Verdict> {
        self.stop_waiting(&mut intake);
        pool.abandon(intake, [job], why);
        Poll::Ready(Ok(None))
    }

    /// `census` is the load that the task was refused at, if that was the reason.
    pub(super) fn refuse(
        &mut self,
        pool: &Arc<Pool>,
        mut intake: Locked<'_>,
        job: Job,
        refusal: Refusal,
        census: Option<Census>,
    ) -> Poll<Verdict> {
        if job.kind() == Kind::Part {
            return self.abandon(pool, intake, job, refusal.to_join_error());
        }
        let census = census.unwrap_or_else(|| pool.census(&mut intake));
        let error = pool.count_refusal(&mut intake, refusal, census);
        if self.stop_waiting(&mut intake) {
            pool.settle(intake);
        }
        Poll::Ready(Err((job, error)))
    }
}
