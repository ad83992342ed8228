//! How a worker runs the source's tasks.

use std::time::Instant;

use super::Worker;
use crate::os::coarse_clock::CoarseInstant;
use crate::pool::outlet::{Behind, Taken};
use crate::pool::streak::{STREAK_LEN, STREAK_TIME};
use crate::pool::{role, Locked, Run};
use crate::queue::QueueOrder;
use crate::sync::{self, Linger};
use crate::task::{Ended, Job};

/// How long a worker that has outrun its route waits for the next streak to gather.
const LINGER_BEATS: u32 = 128;

impl<'p> Worker<'p> {
    /// Runs `job`, and then other express tasks for as long as a streak may last.
    pub(super) fn run_express(
        &mut self,
        mut job: Job,
        mut run: Run,
        began: Instant,
    ) -> Option<Locked<'p>> {
        let (pool, mut linger, ends) = (self.pool, Linger::default(), began + STREAK_TIME);
        let at = CoarseInstant::now();
        let has_outrun = loop {
            let ended = role::as_sourced(pool, Some(run.entry), || job.run(&self.runner));
            if pool.is_inherited() {
                return None;
            }
            let now = sync::now();
            let mut outlet = linger.lock(&pool.outlet.outlet);
            if !outlet.end_express(run, |start| now < ends || now < start + STREAK_TIME) {
                drop(outlet);
                return Some(self.report_finished(run, ended, now));
            }
            let wakeup = pool.finish(&mut outlet, self.slot, ended);
            if outlet.finished >= outlet.watch {
                drop(outlet);
                return Some(pool.settle_while_free(pool.lock(), wakeup));
            }
            linger.give_way_if_crowded(&mut outlet);
            let may_go_on = now < ends && !pool.ctl().is_over_max();
            match may_go_on.then(|| outlet.start_express(self.slot, now, at)).flatten() {
                Some(Taken { job: next, run: Some(its_run) }) => (job, run) = (next, its_run),
                _ => break outlet.express.waiting.is_empty() && outlet.worth_awaiting > 0,
            }
        };
        if has_outrun && !pool.has_one_cpu {
            linger.linger(usize::MAX, false);
        }
        Some(pool.lock())
    }

    /// Runs `job`, and then its streak.
    pub(super) fn run_sourced(
        &mut self,
        mut job: Job,
        run: Run,
        began: Option<Instant>,
    ) -> Option<Locked<'p>> {
        let (pool, Behind { has_tasks, streak }) = (self.pool, self.behind);
        // The adaptive order would take a long streak for one long task.
        let is_timed = has_tasks || streak == 0 || pool.config.queue_order == QueueOrder::Adaptive;
        let ends = began.filter(|_| streak > 0).map(|began| began + STREAK_TIME);
        let (ended, now) = loop {
            let ended = role::as_sourced(pool, Some(run.entry), || job.run(&self.runner));
            if pool.is_inherited() {
                return None;
            }
            let now = is_timed.then(sync::now);
            let may_go_on = now.map_or(true, |now| ends.is_some_and(|end| now < end));
            match may_go_on.then(|| pool.go_on_with_streak(self.slot, &ended)) {
                Some(Some(next)) => job = next,
                outcome => {
                    let now = now.unwrap_or_else(sync::now);
                    if outcome.is_some() && streak < STREAK_LEN && !has_tasks {
                        sync::pause(LINGER_BEATS);
                    }
                    break (ended, now);
                }
            }
        };
        Some(self.report_finished(run, ended, now))
    }

    /// The source hears of the end in the step that frees the worker. So a task that was waiting
    /// behind this one finds a free worker, and starts no thread.
    #[inline]
    fn report_finished(&mut self, run: Run, ended: Ended, now: Instant) -> Locked<'p> {
        let (pool, had_streak) = (self.pool, self.behind.streak > 0);
        // The wait for the lock could use up the next streak's time.
        self.now = (!had_streak && !run.entry.is_express()).then_some(now);
        let mut intake = pool.lock_patiently();
        if had_streak {
            intake.count_streaks(&mut pool.outlet.lock(), |slot| slot == self.slot);
        } else if run.entry.is_express() {
            pool.recall_express(&mut intake);
        }
        intake.source().finish(run, now);
        intake.source().release_routes(&mut self.routes);
        pool.recount(&mut intake);
        let mut outlet = pool.outlet.lock();
        let wakeup = pool.finish(&mut outlet, self.slot, ended);
        let is_watched = outlet.finished >= outlet.watch;
        intake.finished_seen = outlet.finished;
        drop(outlet);
        intake.must_grow &= intake.workers_wanted(pool.last_census(&intake)) > 0;
        if wakeup.is_some() || is_watched || intake.must_grow || intake.stand_ins.any_wanted() {
            self.now = None;
            return pool.settle_while_free(intake, wakeup);
        }
        intake
    }
}
