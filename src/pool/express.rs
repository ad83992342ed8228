//! Runs of tiny tasks from many routes, which workers get through without the intake lock.
//!
//! The source may keep a task as *express* if it has no handle and no deadline, and its route has no
//! other kind. It then knows next to nothing about it. While such tasks are next in order it may hand
//! them out, and they wait at the outlet for any worker, as the queue's front does. Their finishes are
//! counted at once, but the source hears of them only when the rest are recalled. The route of one that
//! is running is then *enrolled*: its tasks become like any others.
//!
//! A *follower* is an express task behind another on its route. It counts as ready, so that a worker
//! comes for it as soon as it may be. It doesn't start while its leader runs, and each exact census
//! enrols its route.

use std::time::Instant;

use super::outlet::{has_tasks, Behind, Outlet, Taken};
use super::{Backlog, Batch, Entry, Intake, Locked, Place, Pool, Route, Run};
use crate::os::coarse_clock::CoarseInstant;
use crate::sync::{self, Arc};
use crate::task::Job;

/// The most that are out at once.
const BATCH: usize = 256;
/// A submitter lets go of the spent routes once there are this many. They are in its cache, and its
/// next keys can use their memory.
const SPENT_FOR_SUBMITTER: usize = 64;
/// So a worker that has more express tasks to run leaves them, until there are this many.
pub(super) const SPENT_FOR_WORKER: usize = 1_024;

/// How many tasks a submitter that has outrun the workers adds between two pauses.
const STRIDE: usize = 8;

impl Backlog {
    /// Whether a submitter is to give the workers a moment. The longer that express tasks wait, the more
    /// of their routes are enrolled, and cost many times as much. But it is no use once many are, or if
    /// the workers are stuck.
    #[inline]
    fn is_outrun(&self) -> bool {
        (BATCH..4 * BATCH).contains(&self.express)
            && self.express % STRIDE == 0
            && self.ready - self.express <= self.express / 16
    }
}

impl Batch {
    /// Whether the next task may start.
    #[inline]
    fn has_next(&self) -> bool {
        self.waiting.front().is_some_and(|&(serial, _)| {
            let is_leader =
                |task: &(u64, Instant)| self.followers.binary_search(&(serial, task.0)).is_ok();
            !self.running.iter().any(is_leader)
        })
    }
}

impl Outlet {
    /// Counts the next express task as running on the calling worker.
    #[inline(always)]
    pub(super) fn start_express(
        &mut self,
        slot: usize,
        now: Instant,
        at: CoarseInstant,
    ) -> Option<Taken> {
        let (serial, job) = self.express.has_next().then(|| self.express.waiting.pop())??;
        self.express.running.push((serial, now));
        self.start(slot, &job, at);
        Some(Taken {
            job,
            run: Some(Run { entry: Entry { route: Entry::EXPRESS, serial }, started: 0 }),
        })
    }

    /// False if the source must hear of this end: the task has been recalled, or started too long ago to
    /// go uncounted in its route's share.
    #[inline(always)]
    pub(super) fn end_express(&mut self, run: Run, is_recent: impl Fn(Instant) -> bool) -> bool {
        let running = &mut self.express.running;
        let is_tiny =
            |&(serial, start): &(u64, Instant)| serial == run.entry.serial && is_recent(start);
        running.iter().position(is_tiny).map(|index| running.swap_remove(index)).is_some()
    }
}

impl Intake {
    fn recall_express(&mut self, outlet: &mut Outlet) {
        if std::mem::take(&mut self.has_express_out) {
            // They have stayed counted in `admitted`.
            self.backlog.ready += outlet.express.waiting.len();
            self.source().hand_back_express(&mut outlet.express);
            self.count_backlog();
        }
    }

    /// Leaves no task counted as ready that isn't.
    #[inline]
    pub(super) fn enrol_followers(&mut self, outlet: &mut Outlet) {
        if self.backlog.followers > 0 {
            self.recall_express(outlet);
            self.source().enrol_followers();
            self.count_backlog();
        }
    }
}

impl Pool {
    /// For a task that fits as express. It unlocks.
    #[inline(always)]
    pub(super) fn submit_express(
        self: &Arc<Self>,
        mut intake: Locked<'_>,
        job: Job,
        route: &Route,
    ) -> Entry {
        let entry = intake.source().push_express(route, job);
        self.count_pushed(&mut intake);
        intake.counters.submitted += 1;
        let (_dropped_after_the_lock, is_outrun) =
            (intake.take_spent(SPENT_FOR_SUBMITTER), intake.backlog.is_outrun());
        self.announce(intake, Place::Source(entry));
        if is_outrun {
            sync::hold_back(STRIDE as u32);
        }
        entry
    }

    /// Takes an express task for the worker in `slot`, or else leaves none out.
    pub(super) fn take_express(
        &self,
        intake: &mut Intake,
        slot: usize,
        now: &mut Option<Instant>,
    ) -> Option<(Taken, Behind)> {
        let is_contested =
            !intake.queue.is_empty() || intake.line.len() > 0 || !intake.turns.owed.is_empty();
        let may_be_outranked = intake.backlog.ready > intake.backlog.express;
        let (now, mut outlet) = (*now.get_or_insert_with(sync::now), self.outlet.lock());
        if is_contested || may_be_outranked || !outlet.express.has_next() {
            intake.recall_express(&mut outlet);
        }
        if !is_contested && !intake.has_express_out {
            intake.source().hand_out_express(BATCH, now, &mut outlet.express);
            intake.has_express_out = !outlet.express.waiting.is_empty();
            intake.backlog.ready -= outlet.express.waiting.len();
            intake.count_backlog();
            outlet.worth_awaiting = if intake.backlog.ready == 0 { BATCH } else { 0 };
        }
        let taken = outlet.start_express(slot, now, CoarseInstant::now())?;
        intake.finished_seen = outlet.finished;
        intake.turns.source_was_last = true;
        Some((taken, Behind { has_tasks: has_tasks(intake, &outlet), streak: 0 }))
    }

    /// Leaves no express task out.
    #[inline]
    pub(super) fn recall_express(&self, intake: &mut Intake) {
        if intake.has_express_out {
            intake.recall_express(&mut self.outlet.lock());
        }
    }

    /// Sees to it that the source knows all about `route`, for as long as the caller keeps the lock.
    pub(super) fn gather(&self, intake: &mut Intake, route: &Route) {
        self.recall_express(intake);
        intake.source().enrol(route);
        intake.count_backlog();
    }
}
