//! Timing tasks as they run.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::Timings;
use crate::pool::Pool;
use crate::sync::{self, thread_local, AtomicU32, CachePadded, Mutex, Ordering};
use crate::{context, cpu_clock};

/// A pool's timings, in shards, so that threads which run at once seldom write to the same one.
pub(super) struct Ledger {
    shards: Box<[CachePadded<Mutex<Option<Timings>>>]>,
    next_shard: AtomicU32,
}

thread_local! {
    static SHARD: Cell<Option<u32>> = Cell::default();
    /// The innermost task that this thread is timing.
    static CURRENT: Cell<Option<Frame>> = Cell::default();
}

impl Ledger {
    pub(super) fn new() -> Self {
        let shards = (2 * num_cpus::get()).min(64);
        Self {
            shards: (0..shards).map(|_| Mutex::new(None).into()).collect(),
            next_shard: AtomicU32::new(0),
        }
    }

    fn record(&self, queue_wait: Duration, run_time: Duration, cpu_time: Option<Duration>) {
        let shard = SHARD.with(|shard| {
            // Relaxed: any number will do.
            let next = || self.next_shard.fetch_add(1, Ordering::Relaxed);
            let number = shard.get().unwrap_or_else(next);
            shard.set(Some(number));
            number as usize % self.shards.len()
        });
        let mut timings = self.shards[shard].lock();
        timings.get_or_insert_with(Timings::new).record(queue_wait, run_time, cpu_time);
    }

    pub(super) fn read(&self) -> Timings {
        let mut all = Timings::new();
        for shard in self.shards.iter() {
            if let Some(timings) = &*shard.lock() {
                all.add(timings);
            }
        }
        all
    }
}

/// When a task was submitted. It names its pool and doesn't hold it, since a reference count would
/// be written by the submitter and the worker for every task.
pub(super) struct Stamp {
    pool: u64,
    pub(super) submitted: Instant,
}

impl Stamp {
    pub(super) fn now(pool: &Pool) -> Self {
        Self { pool: pool.id, submitted: sync::now() }
    }
}

/// The time that a task has spent running other tasks of its pool, as `join` does. Each of those is
/// timed itself, so this is taken off, or the totals would count it twice.
#[derive(Clone, Copy)]
struct Frame {
    pool: u64,
    nested_run: Duration,
    nested_cpu: Duration,
}

/// Times one task, until it is dropped.
pub(super) struct Stopwatch {
    stamp: Stamp,
    started: Instant,
    cpu_before: Option<Duration>,
    outer: Option<Frame>,
}

impl Stopwatch {
    pub(super) fn start(stamp: Stamp) -> Self {
        let frame =
            Frame { pool: stamp.pool, nested_run: Duration::ZERO, nested_cpu: Duration::ZERO };
        let outer = CURRENT.with(|current| current.replace(Some(frame)));
        Self { stamp, outer, started: sync::now(), cpu_before: cpu_clock::now() }
    }
}

impl Drop for Stopwatch {
    fn drop(&mut self) {
        let cpu = cpu_clock::now().zip(self.cpu_before);
        let cpu = cpu.map(|(after, before)| after.saturating_sub(before));
        let run = sync::now().saturating_duration_since(self.started);
        if let Some(outer) = self.outer.as_mut().filter(|outer| outer.pool == self.stamp.pool) {
            outer.nested_run += run;
            outer.nested_cpu += cpu.unwrap_or_default();
        }
        let frame = CURRENT.with(|current| current.replace(self.outer));
        let frame = frame.expect("stopwatches stop in the reverse order of their starts");

        // A `Task` that was handed out and runs elsewhere is no longer its pool's to count.
        context::with_pool(self.stamp.pool, |pool| {
            if let Some(ledger) = &pool.observer.ledger {
                ledger.record(
                    self.started.saturating_duration_since(self.stamp.submitted),
                    run.saturating_sub(frame.nested_run),
                    cpu.map(|cpu| cpu.saturating_sub(frame.nested_cpu)),
                );
            }
        });
    }
}
