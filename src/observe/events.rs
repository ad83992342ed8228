//! The `tracing` events that a pool emits, each kind at most once a second.
//!
//! A subscriber is users' code: it may use the pool, or panic. So every function here is called with
//! no lock held, and contains a panic.

use std::io;
use std::time::{Duration, Instant};

use tracing::{debug, warn};

use crate::hooks::contain;
use crate::pool::{Pool, Verdict};
use crate::rejected::Cause;
use crate::sync::{self, Mutex};
use crate::task::Fate;

const TARGET: &str = "eager_pool";
const QUIET_TIME: Duration = Duration::from_secs(1);

/// One throttle for each kind, so that a flood of one can't hide the first of another.
#[derive(Default)]
pub(super) struct Throttles {
    grew: Throttle,
    /// The largest pool size that an event has reported.
    largest: Mutex<usize>,
    spawn_failed: Throttle,
    full: Throttle,
    shut_down: Throttle,
    no_thread: Throttle,
    discarded: Throttle,
}

/// The thread factory has answered.
pub(crate) fn spawned(pool: &Pool, error: Option<&io::Error>) {
    if let Some(error) = error {
        return failed_start(pool, error);
    }
    let pool_size = pool.ctl().workers();
    // A new high is always told, or a burst would show only its first thread. A pool has at
    // most max of these in its life.
    let is_record = {
        let mut largest = pool.observer.events.largest.lock();
        let before = *largest;
        *largest = before.max(pool_size);
        pool_size > before
    };
    pool.observer.events.grew.note(1, is_record, |total| {
        debug!(target: TARGET, pool = &*pool.name, pool_size, total, "started a thread");
    });
}

pub(crate) fn failed_start(pool: &Pool, error: impl std::fmt::Display) {
    pool.observer.events.spawn_failed.note(1, false, |total| {
        warn!(target: TARGET, pool = &*pool.name, %error, total, "could not start a thread");
    });
}

/// A submit is about to return.
pub(crate) fn judged(pool: &Pool, verdict: Verdict) -> Verdict {
    let Err((_, refusal)) = &verdict else { return verdict };
    let (throttle, reason) = match refusal.cause {
        Cause::Full => (&pool.observer.events.full, "full"),
        Cause::ShutDown | Cause::OwnerDropped => (&pool.observer.events.shut_down, "shut_down"),
        Cause::SpawnFailed(_) => (&pool.observer.events.no_thread, "spawn_failed"),
    };
    throttle.note(1, false, |total| {
        warn!(
            target: TARGET,
            pool = &*pool.name,
            reason,
            pool_size = refusal.load.pool_size,
            max_threads = refusal.load.max_threads,
            queued = refusal.load.queued,
            total,
            "refused a task"
        );
    });
    verdict
}

/// Tasks are being dropped unrun. A cancel or an expiry was asked for, and so is no news.
pub(crate) fn abandoned(pool: &Pool, tasks: usize, why: Fate) {
    if why == Fate::Discarded {
        pool.observer.events.discarded.note(tasks as u64, false, |total| {
            warn!(target: TARGET, pool = &*pool.name, total, "discarded a task");
        });
    }
}

#[derive(Default)]
struct Throttle(Mutex<Tally>);

#[derive(Default)]
struct Tally {
    total: u64,
    last_told: Option<Instant>,
}

impl Throttle {
    /// Counts `times` more, and calls `tell` with the total so far if it is due or `urgent`.
    fn note(&self, times: u64, urgent: bool, tell: impl FnOnce(u64)) {
        let now = sync::now();
        let mut tally = self.0.lock();
        tally.total += times;
        if urgent || !tally.last_told.is_some_and(|told| now < told + QUIET_TIME) {
            tally.last_told = Some(now);
            let total = tally.total;
            drop(tally);
            contain(|| tell(total));
        }
    }
}
