//! How loaded the pool is. Free workers and queued tasks are never counted on their own: both
//! follow from the number of unfinished tasks, so they can't disagree.

use super::outlet::Outlet;
use super::{Intake, Pool};
use crate::queue::Load;
use crate::sync::Ordering;
use crate::Stats;

#[derive(Clone, Copy)]
pub(super) struct Census {
    pub(super) pool_size: usize,
    pub(super) max: usize,
    /// Workers that hold a task or may take one. Below `pool_size` only while idle workers above
    /// a lowered max have yet to retire.
    serving: usize,
    /// Tasks that are running, promised or queued.
    pub(super) unfinished: usize,
}

impl Census {
    #[inline]
    fn new(intake: &Intake, pool_size: usize, running: usize) -> Self {
        let max = intake.limits.max;
        Self {
            pool_size,
            max,
            serving: pool_size.min(max).max(running),
            unfinished: usize::try_from(intake.admitted - intake.finished_seen)
                .unwrap_or(usize::MAX),
        }
    }

    #[inline]
    pub(super) fn has_free_worker(self) -> bool {
        self.unfinished < self.serving
    }

    #[inline]
    pub(super) fn queued(self) -> usize {
        self.unfinished.saturating_sub(self.serving)
    }

    /// Workers that are running a task or have been promised one.
    pub(super) fn active(self) -> usize {
        self.unfinished - self.queued()
    }

    #[inline]
    pub(super) fn load(self) -> Load {
        Load { pool_size: self.pool_size, max_threads: self.max, queued: self.queued() }
    }

    /// The same load on a pool that is taken to be at max, as after a refused thread.
    pub(super) fn without_growth(self) -> Self {
        Self { max: self.pool_size, ..self }
    }

    /// How many more tasks the pool would accept, counting the threads that it could start.
    pub(super) fn room(self, capacity: Option<usize>) -> usize {
        let slots = self.serving.saturating_add(capacity.unwrap_or(usize::MAX));
        // Added last: a task can have a new thread even while the queue is over its capacity.
        let threads = self.max.saturating_sub(self.pool_size);
        slots.saturating_sub(self.unfinished).saturating_add(threads)
    }
}

impl Pool {
    /// The load as last seen, which costs no look at the workers' side. It can only overstate, so
    /// a task that fits by this census does fit.
    #[inline]
    pub(super) fn last_census(&self, intake: &Intake) -> Census {
        Census::new(intake, self.ctl().workers(), 0)
    }

    /// The load now.
    #[inline]
    pub(super) fn census(&self, intake: &mut Intake) -> Census {
        if self.ctl().workers() > intake.limits.max {
            return self.held_census(intake, &self.outlet.lock());
        }
        // Relaxed: nothing else is read on the strength of this count, and a finish that happened
        // before this call, such as one whose result the caller has seen, can't be missed.
        intake.finished_seen = self.finished.load(Ordering::Relaxed);
        self.last_census(intake)
    }

    /// The load now, and for as long as the caller holds both locks.
    pub(super) fn held_census(&self, intake: &mut Intake, outlet: &Outlet) -> Census {
        intake.finished_seen = outlet.finished;
        Census::new(intake, self.ctl().workers(), outlet.running)
    }

    pub(crate) fn stats(&self) -> Stats {
        let mut intake = self.lock();
        let outlet = self.outlet.lock();
        let census = self.held_census(&mut intake, &outlet);
        snapshot(&intake, &outlet, census)
    }
}

pub(super) fn snapshot(intake: &Intake, outlet: &Outlet, census: Census) -> Stats {
    let Intake { limits, counters, .. } = intake;
    let fates = counters.fates + outlet.fates;
    let active = census.active();
    Stats {
        core_threads: limits.core,
        max_threads: limits.ceiling,
        working_limit: limits.max,
        pool_size: census.pool_size,
        largest_pool_size: intake.crew.largest,
        active,
        idle: census.pool_size - active,
        queued: census.queued(),
        queue_capacity: limits.capacity,
        submitted: counters.submitted,
        completed: fates.completed,
        panicked: fates.panicked,
        rejected: counters.rejected,
        discarded: fates.discarded,
        forwarded: counters.forwarded,
        cancelled: fates.cancelled,
        expired: fates.expired,
        ran_on_caller: counters.ran_on_caller,
        spawn_failures: counters.spawn_failures,
    }
}
