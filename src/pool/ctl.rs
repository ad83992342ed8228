//! The ctl word: the run state and the worker count in one atomic, so that one load sees a pair
//! that really held together. No other module knows its bits.
//!
//! ```text
//!  31      21     20           19        18     16 15       0
//! | unused | cancelling | over max | run state | workers |
//! ```

use crate::sync::{AtomicU32, Ordering};

/// The highest [`max_threads`](crate::Builder::max_threads) that a pool accepts.
pub const MAX_THREADS: usize = WORKERS as usize;

const WORKERS: u32 = 0xffff;
const STATE_SHIFT: u32 = 16;
const STATE: u32 = 0b111 << STATE_SHIFT;
const OVER_MAX: u32 = 1 << 19;
const CANCELLING: u32 = 1 << 20;

/// A pool only moves down this list, though it may skip a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RunState {
    Running,
    /// Finishing accepted tasks. Only the pool's own tasks may submit.
    Draining,
    /// Nothing waits, and nobody may submit.
    Stopped,
    /// No task and no worker is left, and one thread is running `on_terminated`.
    Tidying,
    Terminated,
}

/// The word at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Ctl(u32);

impl Ctl {
    /// Live workers, those still starting included.
    #[inline]
    pub(crate) fn workers(self) -> usize {
        (self.0 & WORKERS) as usize
    }

    #[inline]
    pub(crate) fn has_reached(self, state: RunState) -> bool {
        (self.0 & STATE) >> STATE_SHIFT >= state as u32
    }

    #[inline]
    pub(crate) fn is_shut_down(self) -> bool {
        self.has_reached(RunState::Draining)
    }

    /// Max was lowered, and a worker must retire before any takes another task.
    #[inline]
    pub(crate) fn is_over_max(self) -> bool {
        self.0 & OVER_MAX != 0
    }

    /// Running tasks are asked to stop early.
    pub(crate) fn is_cancelling(self) -> bool {
        self.0 & CANCELLING != 0
    }

    fn with_state(self, state: RunState) -> Self {
        Self(self.0 & !STATE | (state as u32) << STATE_SHIFT)
    }
}

/// Every change is one read-modify-write, so no field's change can undo another's. They are
/// `AcqRel` and loads are `Acquire`: who sees a state also sees what was done to reach it.
pub(super) struct AtomicCtl(AtomicU32);

impl AtomicCtl {
    pub(super) fn new() -> Self {
        Self(AtomicU32::new(Ctl(0).with_state(RunState::Running).0))
    }

    #[inline]
    pub(super) fn load(&self) -> Ctl {
        Ctl(self.0.load(Ordering::Acquire))
    }

    pub(super) fn add_worker(&self) {
        let before = Ctl(self.0.fetch_add(1, Ordering::AcqRel));
        debug_assert!(before.workers() < MAX_THREADS);
    }

    pub(super) fn remove_worker(&self) {
        let before = Ctl(self.0.fetch_sub(1, Ordering::AcqRel));
        debug_assert!(before.workers() > 0);
    }

    /// Moves on to `state`, unless the pool is there or past it.
    pub(super) fn advance(&self, state: RunState) {
        self.update(|ctl| (!ctl.has_reached(state)).then(|| ctl.with_state(state)));
    }

    /// Moves a shut-down pool with no worker on to `Tidying`. True for one caller, ever.
    pub(super) fn begin_tidying(&self) -> bool {
        self.update(|ctl| {
            let due = ctl.is_shut_down() && ctl.workers() == 0;
            (due && !ctl.has_reached(RunState::Tidying)).then(|| ctl.with_state(RunState::Tidying))
        })
    }

    pub(super) fn set_over_max(&self, over: bool) {
        self.update(|ctl| (ctl.is_over_max() != over).then_some(Ctl(ctl.0 ^ OVER_MAX)));
    }

    pub(super) fn set_cancelling(&self) {
        self.0.fetch_or(CANCELLING, Ordering::AcqRel);
    }

    fn update(&self, change: impl Fn(Ctl) -> Option<Ctl>) -> bool {
        let change = |word| change(Ctl(word)).map(|ctl| ctl.0);
        self.0.fetch_update(Ordering::AcqRel, Ordering::Acquire, change).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_count_and_every_flag_leave_each_other_alone() {
        let word = AtomicCtl::new();
        for _ in 0..MAX_THREADS {
            word.add_worker();
        }
        let ctl = word.load();
        assert!(!ctl.is_shut_down() && !ctl.is_over_max() && !ctl.is_cancelling());

        word.set_over_max(true);
        word.set_cancelling();
        assert!(!word.load().is_shut_down());
        word.advance(RunState::Terminated);
        let ctl = word.load();
        assert!(ctl.is_over_max() && ctl.is_cancelling() && ctl.workers() == MAX_THREADS);

        word.set_over_max(false);
        let ctl = word.load();
        assert!(!ctl.is_over_max() && ctl.is_cancelling() && ctl.has_reached(RunState::Terminated));
    }

    #[test]
    fn the_state_never_moves_back() {
        let word = AtomicCtl::new();
        word.advance(RunState::Stopped);
        word.advance(RunState::Draining);
        assert!(word.load().has_reached(RunState::Stopped));
        assert!(!word.load().has_reached(RunState::Tidying));
    }

    #[test]
    fn tidying_begins_once_after_shutdown_and_the_last_worker() {
        let word = AtomicCtl::new();
        assert!(!word.begin_tidying());
        word.add_worker();
        word.advance(RunState::Draining);
        assert!(!word.begin_tidying());
        word.remove_worker();
        assert!(word.begin_tidying());
        assert!(!word.begin_tidying());
    }
}
