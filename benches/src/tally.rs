//! Counts finished tasks, in the same way for every pool.
//!
//! Each thread has a counter on a cache line of its own, so a task pays one plain store, and the
//! counters aren't read until the last task has been submitted.

use std::{
    cell::Cell,
    sync::atomic::{AtomicU64, AtomicUsize, Ordering},
    thread,
    time::{Duration, Instant},
};

use crossbeam_utils::CachePadded;

const MAX_THREADS: usize = 4096;

static COUNTERS: [CachePadded<AtomicU64>; MAX_THREADS] =
    [const { CachePadded::new(AtomicU64::new(0)) }; MAX_THREADS];
static CLAIMED: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static MINE: Cell<Option<&'static AtomicU64>> = const { Cell::new(None) };
}

/// The last thing that a task does.
#[inline]
pub fn finish() {
    let counter = MINE.get().unwrap_or_else(claim);
    // Only this thread writes it. Release pairs with the Acquire in `total`.
    counter.store(counter.load(Ordering::Relaxed) + 1, Ordering::Release);
}

#[cold]
fn claim() -> &'static AtomicU64 {
    let counter = &COUNTERS[CLAIMED.fetch_add(1, Ordering::SeqCst)];
    MINE.set(Some(counter));
    counter
}

fn total() -> u64 {
    COUNTERS[..CLAIMED.load(Ordering::SeqCst)]
        .iter()
        .map(|counter| counter.load(Ordering::Acquire))
        .sum()
}

/// A run of tasks, opened while no earlier task is unfinished.
pub struct Batch {
    finished_before: u64,
    opened: Instant,
}

impl Batch {
    pub fn open() -> Self {
        Self { finished_before: total(), opened: Instant::now() }
    }

    /// Waits until exactly `tasks` have finished, and returns the time since `open`.
    pub fn wait(self, tasks: u64) -> Duration {
        loop {
            let finished = total() - self.finished_before;
            let elapsed = self.opened.elapsed();
            if finished >= tasks {
                assert_eq!(finished, tasks, "more tasks ran than were submitted");
                return elapsed;
            }
            // Spinning would take a core from the pool. This overshoots by about 0.5% at most.
            thread::sleep((elapsed / 200).max(Duration::from_micros(50)));
        }
    }
}
