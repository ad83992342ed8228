//! The workers' side of the pool: where they take tasks and count them finished.

use super::{Intake, Pool};
use crate::queue::Chunk;
use crate::stats::Fates;
use crate::sync::{Arc, Ordering};
use crate::task::{Fate, Job};

#[derive(Default)]
pub(super) struct Outlet {
    /// The oldest tasks of the queue, open to every worker. Refilled only under both locks.
    pub(super) batch: Chunk<Job>,
    /// Tasks that have ended on a worker. Raising it is what makes the worker free.
    pub(super) finished: u64,
    pub(super) running: usize,
    /// Workers that are free but have yet to show their last result to its handle.
    pub(super) publishing: usize,
    /// Somebody's wait may be over once `finished` gets here. [`Pool::settle`] sets it.
    pub(super) watch: Option<u64>,
    pub(super) fates: Fates,
}

impl Pool {
    /// Runs `job` on the calling worker, and takes its next one if the batch has one for it.
    #[inline]
    pub(super) fn run_and_take_next(self: &Arc<Self>, job: Job) -> Option<Job> {
        let (fate, cell) = job.run(&self.hooks);
        let mut outlet = self.outlet.lock();
        self.finish(&mut outlet, fate);
        if let Some(cell) = cell {
            // Free first, so that whoever sees the result also sees the free worker.
            outlet.publishing += 1;
            drop(outlet);
            cell.publish();
            drop(cell);
            outlet = self.outlet.lock();
            outlet.publishing -= 1;
        }
        if outlet.watch.is_some_and(|watch| outlet.finished >= watch) {
            drop(outlet);
            self.settle(self.lock());
            return None;
        }
        if self.ctl().is_over_max() {
            return None;
        }
        let job = outlet.batch.pop()?;
        outlet.running += 1;
        Some(job)
    }

    #[inline]
    fn finish(&self, outlet: &mut Outlet, fate: Fate) {
        outlet.fates.record(fate);
        outlet.running -= 1;
        outlet.finished += 1;
        // Relaxed: see `census`, which reads it.
        self.finished.store(outlet.finished, Ordering::Relaxed);
    }

    /// Takes the next task from the whole queue, and says whether any is left behind it.
    pub(super) fn take(&self, intake: &mut Intake) -> Option<(Job, bool)> {
        let mut outlet = self.outlet.lock();
        intake.finished_seen = outlet.finished;
        let job = intake.queue.poll_with(&mut outlet.batch)?;
        outlet.running += 1;
        Some((job, has_tasks(intake, &outlet)))
    }
}

/// Whether any accepted task has yet to be taken by a worker.
pub(super) fn has_tasks(intake: &Intake, outlet: &Outlet) -> bool {
    !(outlet.batch.is_empty() && intake.queue.is_empty())
}
