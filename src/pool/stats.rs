//! What a pool reports about itself.

use std::fmt;
use std::ops::Add;

use crate::task::Fate;

/// A pool's gauges and counters, all taken at one moment.
///
/// No counter ever falls. Once the pool is at rest, `submitted` is the sum of the seven counters
/// after it.
///
/// ```
/// use eager_pool::ThreadPool;
///
/// let pool = ThreadPool::builder().threads(1).queue_capacity(10).build()?;
/// pool.submit(|| ())?.join()?;
/// let stats = pool.stats();
/// assert_eq!((stats.submitted, stats.completed, stats.idle), (1, 1, 1));
/// println!("{stats}");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Stats {
    /// The threads that the pool keeps when idle.
    pub core_threads: usize,
    /// The most threads that the pool may have.
    pub max_threads: usize,
    /// The most threads that it may have now. This is `max_threads`, unless a
    /// [CPU budget](crate::Builder::cpu_budget) holds it lower.
    pub working_limit: usize,
    /// Live workers, those still starting included. It is `active + idle`.
    pub pool_size: usize,
    /// The most workers that have had a thread at once.
    pub largest_pool_size: usize,
    /// Workers that are running a task or have been promised one.
    pub active: usize,
    /// Workers that are free.
    pub idle: usize,
    /// Threads, outside `pool_size`, that run a task for a worker that is waiting for it, or that
    /// did and have yet to expire. A pool's threads can pass max by this number.
    pub stand_ins: usize,
    /// Tasks that are waiting with no worker promised, those that lanes hold back included.
    pub queued: usize,
    /// How many tasks may wait, or `None` for any number.
    pub queue_capacity: Option<usize>,
    /// Threads, futures, scopes, maps and due timers that are waiting for room.
    pub waiting_submitters: usize,
    /// Timers, one-shot or periodic, whose time has yet to come.
    pub pending_timers: usize,
    /// Every attempt to submit, whatever came of it.
    pub submitted: u64,
    /// Tasks that ran and returned.
    pub completed: u64,
    /// Tasks that ran and panicked.
    pub panicked: u64,
    /// Tasks that went back to their caller as an `Err`.
    pub rejected: u64,
    /// Tasks dropped by a discarding policy, or because no worker could start.
    pub discarded: u64,
    /// Tasks given to a custom policy.
    pub forwarded: u64,
    /// Tasks cancelled before they started: by their handle, by a shutdown, or by dropping a map
    /// or a `submit_async` that was waiting for room. A scope still runs such a task of its own.
    pub cancelled: u64,
    /// Tasks that did not start in the time that they were given.
    pub expired: u64,
    /// Tasks run under `CallerRuns`. Each also counts as completed or panicked.
    pub ran_on_caller: u64,
    /// Threads that the OS or the factory refused, and workers that failed to start.
    pub spawn_failures: u64,
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "threads {} (active {}, idle {}, core {}, max {}, largest {})",
            self.pool_size,
            self.active,
            self.idle,
            self.core_threads,
            self.max_threads,
            self.largest_pool_size,
        )?;
        if self.working_limit < self.max_threads {
            write!(f, ", working limit {}", self.working_limit)?;
        }
        write!(f, ", queued {}", self.queued)?;
        if let Some(capacity) = self.queue_capacity {
            write!(f, " of {capacity}")?;
        }
        let gauges = [
            ("stand-ins", self.stand_ins),
            ("waiting submitters", self.waiting_submitters),
            ("pending timers", self.pending_timers),
        ];
        for (name, level) in gauges.into_iter().filter(|&(_, level)| level > 0) {
            write!(f, ", {name} {level}")?;
        }
        write!(f, ", submitted {}, completed {}", self.submitted, self.completed)?;
        let seldom = [
            ("panicked", self.panicked),
            ("rejected", self.rejected),
            ("discarded", self.discarded),
            ("forwarded", self.forwarded),
            ("cancelled", self.cancelled),
            ("expired", self.expired),
            ("ran on caller", self.ran_on_caller),
            ("spawn failures", self.spawn_failures),
        ];
        for (name, count) in seldom.into_iter().filter(|&(_, count)| count > 0) {
            write!(f, ", {name} {count}")?;
        }
        Ok(())
    }
}

/// The counters behind [`Stats`]. Admission never reads them.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Counters {
    pub(crate) submitted: u64,
    pub(crate) rejected: u64,
    pub(crate) forwarded: u64,
    pub(crate) ran_on_caller: u64,
    pub(crate) spawn_failures: u64,
    pub(crate) waiting_submitters: usize,
    pub(crate) fates: Fates,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Fates {
    pub(crate) completed: u64,
    pub(crate) panicked: u64,
    pub(crate) cancelled: u64,
    pub(crate) discarded: u64,
    pub(crate) expired: u64,
}

impl Fates {
    #[inline]
    pub(crate) fn record(&mut self, fate: Fate) {
        *match fate {
            Fate::Completed => &mut self.completed,
            Fate::Panicked => &mut self.panicked,
            Fate::Cancelled => &mut self.cancelled,
            Fate::Discarded => &mut self.discarded,
            Fate::Expired => &mut self.expired,
        } += 1;
    }
}

impl Add for Fates {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            completed: self.completed + other.completed,
            panicked: self.panicked + other.panicked,
            cancelled: self.cancelled + other.cancelled,
            discarded: self.discarded + other.discarded,
            expired: self.expired + other.expired,
        }
    }
}
