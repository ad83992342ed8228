//! Noticing that the workers may all be waiting for tasks that are still in the queue.

use super::round::Span;

/// The seconds between one added thread and the next.
const STEP: f64 = 0.5;
/// The longest wait for the first, in seconds.
const MOST_PATIENCE: f64 = 10.0;

/// A stall is a backlog behind workers that neither finish a task nor compute. Slow tasks look the
/// same for a while, so it is called one only when it has outlasted twice the recent lulls.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Stall {
    lull: f64,
    longest_lull: f64,
    steps_taken: u32,
}

impl Stall {
    /// Adds a sample. True when it is time for another thread.
    pub(super) fn add(&mut self, sample: Span) -> bool {
        if sample.tasks > 0.0 || sample.computes() || !sample.has_backlog() {
            *self = Self { longest_lull: self.longest_lull.max(self.lull), ..Self::default() };
            return false;
        }
        self.lull += sample.time;
        let patience = (2.0 * self.longest_lull).clamp(STEP, MOST_PATIENCE);
        let is_due = self.lull >= patience + STEP * f64::from(self.steps_taken);
        self.steps_taken += u32::from(is_due);
        is_due
    }

    /// Lets old lulls count for less.
    pub(super) fn fade(&mut self) {
        self.longest_lull *= 0.75;
    }
}
