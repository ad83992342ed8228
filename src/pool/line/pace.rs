//! What futures do while the tasks are so short that waiting for room costs more than they do.
//!
//! A pool that outruns its executor is full only when a worker stalls. But once a line has formed, each
//! future that gets in is soon at the back of it again. So futures spin through a short stall, and
//! are woken ahead of the room to use a line up.

use std::time::{Duration, Instant};

use crate::pool::patience::NAP;

/// Tasks that end this often are brisk. It is about as long as a spin lasts.
const BRISK: Duration = Duration::from_micros(10);
/// Long enough that a thread's being descheduled doesn't change the answer.
const PERIOD: Duration = Duration::from_millis(50);
/// Futures spin once for so many tasks that end, so a pool that is full for good holds up no executor.
const TASKS_PER_SPIN: u64 = 8;
const MOST_SPINS_SAVED: u64 = 64;
/// How many more futures are woken ahead for each that finds the workers short of tasks.
const AHEAD_STEP: usize = 4;

#[derive(Default)]
pub(super) struct Pace {
    /// When this period began, and how many tasks had ended by then.
    start: Option<(Instant, u64)>,
    was_brisk: bool,
    /// The tasks that end after this many have yet to pay for a spin.
    spent: u64,
    last_spin: Option<(Instant, u64)>,
    /// How many futures may be woken beyond the room. `None` if this line has had other waiters
    /// than futures on no route.
    ahead: Option<usize>,
}

fn are_brisk((then, before): (Instant, u64), now: Instant, ended: u64) -> bool {
    let tasks = ended.saturating_sub(before).try_into().unwrap_or(u32::MAX);
    now.saturating_duration_since(then) < BRISK * tasks
}

impl Pace {
    /// Whether they have been in this period so far, or were in the last.
    pub(super) fn is_brisk(&mut self, now: Instant, ended: u64) -> bool {
        let start = *self.start.get_or_insert((now, ended));
        let is_brisk = are_brisk(start, now, ended);
        if now >= start.0 + PERIOD {
            (self.start, self.was_brisk) = (Some((now, ended)), is_brisk);
        }
        is_brisk || self.was_brisk
    }

    /// If so, the spin is counted.
    pub(super) fn may_spin(&mut self, now: Instant, ended: u64) -> bool {
        // The tasks may have turned long, and then each yield could cost a time slice.
        let has_slowed =
            |&last: &(Instant, u64)| now >= last.0 + NAP && !are_brisk(last, now, ended);
        if self.last_spin.as_ref().is_some_and(has_slowed) {
            (self.spent, self.last_spin) = (ended, None);
        }
        let oldest = ended.saturating_sub(TASKS_PER_SPIN * MOST_SPINS_SAVED);
        let spent = self.spent.max(oldest) + TASKS_PER_SPIN;
        let may_spin = self.is_brisk(now, ended) && spent <= ended;
        if may_spin {
            (self.spent, self.last_spin) = (spent, Some((now, ended)));
        }
        may_spin
    }

    pub(super) fn ahead(&self) -> usize {
        self.ahead.unwrap_or(0)
    }

    pub(super) fn has_only_futures(&self) -> bool {
        self.ahead.is_some()
    }

    /// A waiter has joined a line of `len`. Any other kind keeps its exact turn.
    pub(super) fn note_joined(&mut self, is_plain_future: bool, len: usize) {
        self.ahead = if len == 0 { Some(0) } else { self.ahead }.filter(|_| is_plain_future);
    }

    /// A future that was woken has found the queue nearly empty.
    pub(super) fn wake_more(&mut self, now: Instant, ended: u64) {
        let step = if self.is_brisk(now, ended) { AHEAD_STEP } else { 0 };
        self.ahead = self.ahead.map(|ahead| ahead.saturating_add(step));
    }

    /// One has found the pool full, while `woken` others are on their way.
    pub(super) fn wake_fewer(&mut self, woken: usize) {
        self.ahead = self.ahead.map(|ahead| ahead.min(woken) * 7 / 8);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_brisk_period_outlasts_a_stall_and_not_a_slow_period() {
        let (mut pace, start) = (Pace::default(), Instant::now());
        let mut at = |millis, ended| pace.is_brisk(start + Duration::from_millis(millis), ended);
        assert_eq!([at(0, 7), at(1, 50), at(2, 1_000)], [false, false, true]);
        assert_eq!([at(50, 9_000), at(70, 9_000), at(100, 9_050)], [true, true, false]);
    }

    #[test]
    fn spins_are_earned_by_tasks_that_end_and_few_are_saved_up() {
        let (mut pace, now) = (Pace::default(), Instant::now());
        let mut spins = |ended| (0..1_000).take_while(|_| pace.may_spin(now, ended)).count();
        assert_eq!([0, 7, 8, 15, 32, 1_000_000].map(&mut spins), [0, 0, 1, 0, 3, 64]);
    }

    #[test]
    fn the_saved_spins_are_lost_if_the_tasks_slow_down() {
        let (mut pace, start) = (Pace::default(), Instant::now());
        let mut at = |millis, ended| pace.may_spin(start + Duration::from_millis(millis), ended);
        let spins = [at(0, 0), at(1, 9_000), at(2, 9_500), at(5, 9_502), at(6, 9_510)];
        assert_eq!(spins, [false, true, true, false, true]);
    }
}
