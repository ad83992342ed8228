//! What something outside the pool needs in order to move its working limit.

use std::time::Duration;

use super::Pool;
use crate::limits::Limits;
use crate::sync::Arc;

/// The pool at one moment. The totals mean something only as differences.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub(crate) limits: Limits,
    pub(crate) cpu: Duration,
    pub(crate) finished: u64,
    /// Tasks that the pool was too full for, and that went elsewhere or nowhere.
    pub(crate) overflowed: u64,
    pub(crate) active: usize,
    /// Whether another worker would have a task now.
    pub(crate) has_backlog: bool,
}

impl Pool {
    pub(crate) fn limits(&self) -> Limits {
        self.lock().limits
    }

    pub(crate) fn reading(&self) -> Reading {
        let mut intake = self.lock();
        let census = self.census(&mut intake);
        let cpu = intake.crew.cpu_time();
        let counters = &intake.counters;
        Reading {
            limits: intake.limits,
            cpu,
            finished: intake.finished_seen,
            overflowed: counters.rejected
                + counters.forwarded
                + counters.ran_on_caller
                + counters.fates.discarded,
            active: census.active(),
            has_backlog: census.queued() > 0 || intake.waiters.any_for_room() || intake.errands > 0,
        }
    }

    /// Moves the working limit, and starts workers for the backlog up to it.
    ///
    /// The settings may have changed since `limit` was chosen. They are read again here, and win.
    pub(crate) fn set_working_limit(self: &Arc<Self>, limit: usize) {
        let intake = self.lock();
        if intake.limits.cpu_budget.is_some() {
            let limits = intake.limits.with_working_limit(limit);
            self.adopt(intake, limits);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{RejectionPolicy, Settings, ThreadPool};

    #[test]
    fn every_way_of_overflowing_counts_once_and_a_task_on_its_caller_is_a_backlog() {
        let pool = ThreadPool::builder().threads(1).queue_capacity(0).build().unwrap();
        let (_release, held) = std::sync::mpsc::channel::<()>();
        pool.execute(move || _ = held.recv()).unwrap();
        let policies = [
            RejectionPolicy::Abort,
            RejectionPolicy::custom(drop),
            RejectionPolicy::CallerRuns,
            RejectionPolicy::Discard,
        ];
        for (count, policy) in (1..).zip(policies) {
            pool.reconfigure(Settings::new().rejection_policy(policy)).unwrap();
            let _ = pool.execute(|| ());
            assert_eq!(pool.pool.reading().overflowed, count);
        }

        assert!(!pool.pool.reading().has_backlog);
        pool.reconfigure(Settings::new().rejection_policy(RejectionPolicy::CallerRuns)).unwrap();
        let own = pool.handle().clone();
        assert!(pool.submit(move || own.pool.reading().has_backlog).unwrap().join().unwrap());
    }
}
