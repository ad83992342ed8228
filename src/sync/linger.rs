//! Keeping a worker out of the way while tasks are tiny.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::{pause, Mutex, MutexGuard};

/// What a thread does in less than this is tiny: passing a lock's data to and fro takes as long.
pub(super) const TINY: Duration = Duration::from_nanos(600);
/// A run of this many tasks suggests a stream that the worker is outrunning.
const THIN: Range<u32> = 4..256;
/// About one for each task that a submitter could add meanwhile.
const MOST_BEATS: usize = 128;
/// An executor takes longer than this to act on a wake-up, and may have other futures that submit.
const EXECUTOR_BEATS: u32 = 48;
/// A worker that finds the workers' lock held this many times, each within so many tasks of the last,
/// is only slowing another down.
const CLASHES: u32 = 4;
const CLOSE: u32 = 16;

/// Counts the tasks that a worker runs between two visits to the submitters' lock. Each visit stalls
/// them, so after a short run of tiny tasks it lingers for a few microseconds, and fetches more at once.
#[derive(Default)]
pub(crate) struct Linger {
    tasks: u32,
    /// When the second task ended. One alone isn't worth reading the clock for.
    since: Option<Instant>,
    clashes: u32,
    last_clash: u32,
}

impl Linger {
    /// Takes the workers' lock, after a task.
    #[inline]
    pub(crate) fn lock<'a, T>(&mut self, lock: &'a Mutex<T>) -> MutexGuard<'a, T> {
        self.tasks = self.tasks.saturating_add(1);
        if self.tasks == 2 {
            self.since = Some(Instant::now());
        }
        lock.try_lock().unwrap_or_else(|| {
            self.clashes = if self.tasks - self.last_clash < CLOSE { self.clashes + 1 } else { 1 };
            self.last_clash = self.tasks;
            lock.lock()
        })
    }

    /// May unlock, and offer the CPU to a submitter.
    #[inline]
    pub(crate) fn give_way_if_crowded<T>(&mut self, guard: &mut MutexGuard<'_, T>) {
        if self.clashes >= CLASHES {
            self.clashes = 0;
            MutexGuard::unlocked(guard, std::thread::yield_now);
        }
    }

    /// At most `room` tasks could gather.
    #[inline]
    pub(crate) fn linger(self, room: usize, has_woken_future: bool) {
        let were_tiny = |since: Instant| since.elapsed() < TINY * (self.tasks - 2);
        if room > 0 && has_woken_future {
            pause(EXECUTOR_BEATS);
        } else if room > 0 && THIN.contains(&self.tasks) && self.since.is_some_and(were_tiny) {
            pause(room.min(MOST_BEATS) as u32);
        }
    }
}
