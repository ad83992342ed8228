//! Noticing that the workers may all be waiting for tasks that are still in the queue.

use super::round::Span;

/// The seconds between one added thread and the next.
const STEP: f64 = 0.5;
/// The longest wait for the first, in seconds.
const MOST_PATIENCE: f64 = 10.0;
/// What a second counts for if the workers compute in it. They are then most likely in long tasks,
/// but one endless task mustn't hide that the others are stuck.
const WHILE_COMPUTING: f64 = 0.05;

/// A stall is a backlog behind workers that finish no task and leave the budget unused. Slow tasks
/// look the same for a while, so it is called one only when it has outlasted twice the recent lulls.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Stall {
    lull: f64,
    longest_lull: f64,
    steps_taken: u32,
}

impl Stall {
    /// Adds a sample. True when it is time for another thread. The budget is in CPUs.
    pub(super) fn add(&mut self, sample: Span, budget: f64) -> bool {
        let is_spent = sample.computes() && sample.cpus() + sample.cpus_per_thread() > budget;
        if sample.tasks > 0.0 || is_spent || !sample.has_backlog() {
            *self = Self { longest_lull: self.longest_lull.max(self.lull), ..Self::default() };
            return false;
        }
        self.lull += sample.time * if sample.computes() { WHILE_COMPUTING } else { 1.0 };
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
