//! What a submitter asks for, and the few steps in which most tasks get it.
//!
//! Admission depends only on what the intake lock guards, and on finishes, which can only make room.
//! So a submit leaves a *credit*: how many more tasks would get the same answer. Any other use of the
//! lock ends it.

use std::mem;
use std::time::Instant;

use super::{Entry, Intake, Locked, Place, Pool, Route, SubmitError};
use crate::queue::{Ticket, CHUNK};
use crate::sync::{self, Arc, Moment, Ordering};
use crate::task::{current, Job};

#[derive(Clone, Copy)]
pub(crate) struct Request<'r> {
    pub(crate) priority: i32,
    pub(crate) when_full: WhenFull,
    /// Set if the task is to wait in the source, and not in the queue.
    pub(crate) route: Option<&'r Route>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WhenFull {
    AskPolicy,
    Refuse,
    Wait,
    /// For a task that a worker is waiting for.
    Overfill,
}

/// There is no place if the task has met its fate already. A [part](crate::task::Kind::Part) is
/// never given back.
pub(crate) type Verdict = Result<Option<Place>, (Job, SubmitError)>;

impl Intake {
    /// Whether a backlog is building although the workers are nearly keeping up. A submitter then waits
    /// for about as long as they take over a chunk. Otherwise it would need fresh memory, and its page
    /// faults would hold the lock against them, so that the backlog grew faster still.
    fn is_just_outrun(&mut self) -> bool {
        let before = mem::replace(&mut self.finished_at_credit, self.finished_seen);
        self.queue.len() > 3 * CHUNK && self.finished_seen >= before + CHUNK as u64 / 2
    }
}

impl Pool {
    /// Submits `job`, and blocks for as long as that takes.
    #[inline(always)]
    pub(crate) fn submit(self: &Arc<Self>, job: Job, request: Request<'_>) -> Verdict {
        self.submit_as(job, request, false)
    }

    /// As [`submit`](Self::submit). If the job `was_accepted` as part of something, a drain takes it too.
    #[inline(always)]
    pub(crate) fn submit_as(
        self: &Arc<Self>,
        job: Job,
        request: Request<'_>,
        was_accepted: bool,
    ) -> Verdict {
        match self.submit_quickly(job, request) {
            Ok(place) => Ok(Some(place)),
            Err(job) => self.submit_slowly(job, request, was_accepted),
        }
    }

    /// Submits `job` if that takes only a few steps. If not, nothing has happened.
    #[inline(always)]
    pub(crate) fn submit_quickly(
        self: &Arc<Self>,
        job: Job,
        request: Request<'_>,
    ) -> Result<Place, Job> {
        let extras = job.extras();
        let deadline = extras.and_then(|extras| extras.deadline);
        let is_hopeless = deadline.is_some() && deadline <= extras.and_then(|e| e.submitted);
        // These would otherwise pass the intake to and fro with the workers for each task.
        let is_patient = current::get().is_some()
            || request.route.is_some() && self.is_swamped.load(Ordering::Relaxed);
        // Only another submitter leaves credit.
        let is_rival = |intake: &Intake| intake.credit > 0;
        let mut intake = if is_patient {
            self.intake.lock_patiently()
        } else {
            self.intake.lock_among_rivals(is_rival)
        };
        if deadline.is_some() && (is_hopeless || !intake.alarms.has_thread()) {
            return Err(job);
        }
        if let Some(route) = request.route {
            return self.submit_to_source(intake, job, route).map(Place::Source);
        }
        if intake.credit == 0 {
            return self.submit_to_queue(intake, job, request.priority).map(Place::Queue);
        }
        intake.credit -= 1;
        intake.counters.submitted += 1;
        let place = Place::Queue(intake.push(job, request.priority));
        self.note_place(&mut intake, place, deadline.and_then(Moment::to_instant));
        Ok(place)
    }

    #[inline(never)]
    fn submit_to_queue(
        self: &Arc<Self>,
        mut intake: Locked<'_>,
        job: Job,
        priority: i32,
    ) -> Result<Ticket, Job> {
        if intake.needs_new_census(self.ctl().workers()) {
            self.census(&mut intake);
        }
        let Some(census) = self.quick_census(&intake) else { return Err(job) };
        let deadline = job.deadline();
        let ticket = intake.offer(census, job, priority)?;
        intake.counters.submitted += 1;
        self.note_place(&mut intake, Place::Queue(ticket), deadline);
        let places = if intake.slow_wakes.any() { 0 } else { self.places_left(&intake) };
        intake.credit = places.min(CHUNK);
        let must_give_way = intake.is_just_outrun() && current::get().is_none();
        self.announce(intake, Place::Queue(ticket));
        if must_give_way {
            sync::pause(CHUNK as u32);
        }
        Ok(ticket)
    }

    #[inline(never)]
    fn submit_to_source(
        self: &Arc<Self>,
        mut intake: Locked<'_>,
        job: Job,
        route: &Route,
    ) -> Result<Entry, Job> {
        intake.credit = 0;
        if intake.line.len() > 0 || self.ctl().is_shut_down() || intake.outage.is_on() {
            return Err(job);
        }
        let census = self.last_census(&intake);
        let queue = census.room(intake.limits.capacity).queue;
        if !(route.slot().is_some() && intake.source().fits_as_held(route, queue)) {
            return self.submit_unheld(intake, job, route);
        }
        let deadline = job.deadline();
        let entry = intake.source().push_held(route, job);
        intake.backlog.held += 1;
        intake.counters.submitted += 1;
        if let Some(deadline) = deadline {
            self.expire_at(&mut intake, Place::Source(entry), deadline);
        }
        Ok(entry)
    }

    #[inline(always)]
    fn submit_unheld(
        self: &Arc<Self>,
        mut intake: Locked<'_>,
        job: Job,
        route: &Route,
    ) -> Result<Entry, Job> {
        let Some(census) = self.quick_census(&intake) else { return Err(job) };
        let terms = self.terms(&intake, census);
        if job.is_anonymous() && intake.source().fits_as_express(route, terms) {
            return Ok(self.submit_express(intake, job, route));
        }
        if !(intake.source().try_enrol(route) && intake.source().fits(route, terms)) {
            intake.count_backlog();
            return Err(job);
        }
        let deadline = job.deadline();
        let entry = self.push_to_source(&mut intake, job, route);
        intake.counters.submitted += 1;
        self.note_place(&mut intake, Place::Source(entry), deadline);
        self.announce(intake, Place::Source(entry));
        Ok(entry)
    }

    /// What must follow once a task has a place.
    #[inline(always)]
    pub(super) fn note_place(
        self: &Arc<Self>,
        intake: &mut Intake,
        place: Place,
        deadline: Option<Instant>,
    ) {
        if let Some(deadline) = deadline {
            self.expire_at(intake, place, deadline);
        }
        if matches!(place, Place::Queue(ticket) if intake.queue.outranks_front(ticket)) {
            self.recall_front(intake);
        }
    }

    /// Unlocks, and sees that a worker comes if the task in `place` can use one.
    #[inline(always)]
    pub(super) fn announce(self: &Arc<Self>, intake: Locked<'_>, place: Place) {
        if matches!(place, Place::Queue(_)) {
            self.call_worker(intake);
        } else if intake.must_grow {
            self.settle(intake);
        } else if intake.backlog.ready > 0 {
            self.call_worker(intake);
        }
    }
}
