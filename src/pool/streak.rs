//! Runs of tiny tasks from one route, which a worker gets through without the intake lock.
//!
//! When only the worker that has just taken a route's task could take its next ones, the source may
//! hand those out with it. They wait in the worker's slot, under the outlet lock, and still count as
//! held back. The worker stays busy from one to the next, so only that count changes, and each exact
//! census brings it up to date. They have no handle and no deadline, so nothing asks for one by its
//! place, and whatever looks at all waiting tasks [recalls](Pool::recall_streaks) them first.

use std::time::Duration;

use super::outlet::Outlet;
use super::{Intake, Jobs, Pool, Run};
use crate::os::coarse_clock::CoarseInstant;
use crate::task::{Ended, Fate, Job};

/// No task of a streak starts later than this after the first, so other routes wait no longer for it.
/// One that begins while nothing else waits is *untimed*, and ends as soon as something does.
pub(crate) const STREAK_TIME: Duration = Duration::from_micros(10);
pub(super) const STREAK_LEN: usize = 256;
/// The most at once, since a census looks at each.
const MOST: usize = 8;

#[derive(Default)]
pub(super) struct Streak {
    jobs: Jobs,
    /// How many have been started since the intake last heard. As many have completed.
    started: usize,
}

/// The slot and the route of each.
pub(super) type Streaks = Vec<(usize, usize)>;

impl Intake {
    /// For the worker in `slot`, which has just taken `job`. Gives how many tasks are to follow it.
    #[inline]
    pub(super) fn begin_streak(
        &mut self,
        outlet: &mut Outlet,
        slot: usize,
        (job, run): (&Job, Run),
    ) -> usize {
        let is_contested = !self.queue.is_empty() || outlet.watch != u64::MAX;
        if self.backlog.held == 0 || is_contested || self.streaks.len() == MOST {
            return 0;
        }
        let jobs = &mut outlet.slots[slot].streak.jobs;
        if job.is_anonymous() {
            self.source().hand_out(run, STREAK_LEN, jobs);
        }
        self.streaks.extend((!jobs.is_empty()).then_some((slot, run.entry.route)));
        jobs.len()
    }

    /// For a step that leaves a task waiting for a worker.
    #[cold]
    pub(super) fn end_untimed_streaks(&mut self, outlet: &mut Outlet) {
        self.has_untimed_streak = false;
        self.count_streaks(outlet, |_| true);
    }

    /// Counts what the streaks have got through, and takes back the rest of those that `ends` picks
    /// by their slots.
    #[inline]
    pub(super) fn count_streaks(&mut self, outlet: &mut Outlet, ends: impl Fn(usize) -> bool) {
        for index in (0..self.streaks.len()).rev() {
            let (slot, route) = self.streaks[index];
            let Streak { jobs, started } = &mut outlet.slots[slot].streak;
            let started = std::mem::take(started);
            self.backlog.held -= started;
            self.withdrawn += started as u64;
            self.counters.fates.completed += started as u64;
            self.source().hand_back(route, started, ends(slot).then_some(jobs));
            if ends(slot) {
                self.streaks.swap_remove(index);
            }
        }
    }
}

impl Pool {
    /// Puts every task that the source has handed out back in it, whether in a streak or express.
    #[inline]
    pub(super) fn recall_streaks(&self, intake: &mut Intake) {
        self.recall_express(intake);
        if !intake.streaks.is_empty() {
            intake.count_streaks(&mut self.outlet.lock(), |_| true);
        }
    }

    /// Goes from a task that has ended to the next of the streak, unless that needs the intake.
    #[inline]
    pub(super) fn go_on_with_streak(&self, slot: usize, ended: &Ended) -> Option<Job> {
        let now = CoarseInstant::now();
        let mut outlet = self.outlet.lock();
        // The next task's start makes room, which a waiter must hear of.
        if ended.fate != Fate::Completed || outlet.watch != u64::MAX || self.ctl().is_over_max() {
            return None;
        }
        let streak = &mut outlet.slots[slot].streak;
        let (_, job) = streak.jobs.pop()?;
        streak.started += 1;
        outlet.running -= 1;
        outlet.start(slot, &job, now);
        Some(job)
    }
}
