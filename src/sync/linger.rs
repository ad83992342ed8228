//! Letting a stream of tiny tasks gather.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::pause;

/// What a thread does in less than this is tiny: passing a lock's data to and fro takes as long.
pub(super) const TINY: Duration = Duration::from_nanos(600);
/// A run of this many tasks suggests a stream that the worker is outrunning.
const THIN: Range<u32> = 4..256;
/// About one for each task that a submitter could add meanwhile.
const MOST_BEATS: usize = 128;
/// An executor takes longer than this to act on a wake-up, and may have other futures that submit.
const EXECUTOR_BEATS: u32 = 48;

/// Counts the tasks that a worker runs between two visits to the submitters' lock. Each visit stalls
/// them, so after a short run of tiny tasks it lingers for a few microseconds, and fetches more at once.
#[derive(Default)]
pub(crate) struct Linger {
    tasks: u32,
    /// When the second task ended. One alone isn't worth reading the clock for.
    since: Option<Instant>,
}

impl Linger {
    #[inline]
    pub(crate) fn count_task(&mut self) {
        self.tasks = self.tasks.saturating_add(1);
        if self.tasks == 2 {
            self.since = Some(Instant::now());
        }
    }

    /// At most `room` tasks could gather.
    #[inline]
    pub(crate) fn linger(self, room: usize, has_woken_future: bool) {
        let were_tiny = |since: Instant| since.elapsed() < TINY * (self.tasks - 2);
        if room > 0 && THIN.contains(&self.tasks) && self.since.is_some_and(were_tiny) {
            pause(room.min(MOST_BEATS) as u32);
        } else if room > 0 && has_woken_future {
            pause(EXECUTOR_BEATS);
        }
    }
}
