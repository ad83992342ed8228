//! The ctl word on its own, for the loom models.
#![allow(missing_docs, missing_debug_implementations, clippy::new_without_default)]

use super::ctl::{AtomicCtl, RunState};

const STATES: [RunState; 5] = [
    RunState::Running,
    RunState::Draining,
    RunState::Stopped,
    RunState::Tidying,
    RunState::Terminated,
];

/// States go by number, from 0 for `Running` to 4 for `Terminated`.
pub struct CtlWord(AtomicCtl);

impl CtlWord {
    pub fn new() -> Self {
        Self(AtomicCtl::new())
    }

    /// The state, the workers, and the over-max and cancelling flags, from one load.
    pub fn load(&self) -> (usize, usize, bool, bool) {
        let ctl = self.0.load();
        let state = STATES[1..].iter().filter(|&&state| ctl.has_reached(state)).count();
        (state, ctl.workers(), ctl.is_over_max(), ctl.is_cancelling())
    }

    pub fn add_worker(&self) {
        self.0.add_worker();
    }

    pub fn remove_worker(&self) {
        self.0.remove_worker();
    }

    pub fn advance(&self, state: usize) {
        self.0.advance(STATES[state]);
    }

    pub fn begin_tidying(&self) -> bool {
        self.0.begin_tidying()
    }

    pub fn set_over_max(&self, over: bool) {
        self.0.set_over_max(over);
    }

    pub fn set_cancelling(&self) {
        self.0.set_cancelling();
    }
}
