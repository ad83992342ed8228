//! The time by which a task must start.

use std::mem;
use std::time::Instant;

use crate::sync::{self, Mutex};

/// Whatever must last exactly as long as the task waits: in practice, the alarm that expires it.
type Keepsake = Box<dyn Send>;

pub(crate) struct Deadline {
    pub(crate) at: Instant,
    state: Mutex<State>,
}

enum State {
    Waiting {
        _keepsake: Option<Keepsake>,
    },
    /// The task has started, or never will.
    Over,
}

impl Deadline {
    pub(super) fn new(at: Instant) -> Self {
        Self { at, state: Mutex::new(State::Waiting { _keepsake: None }) }
    }

    pub(crate) fn has_passed(&self) -> bool {
        sync::now() >= self.at
    }

    /// Keeps `keepsake` until the task stops waiting, which it may have done already.
    pub(crate) fn keep(&self, keepsake: Keepsake) {
        let mut state = self.state.lock();
        if let State::Waiting { .. } = *state {
            *state = State::Waiting { _keepsake: Some(keepsake) };
        }
    }

    pub(super) fn end(&self) {
        let before = mem::replace(&mut *self.state.lock(), State::Over);
        drop(before);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sync::Arc;

    #[test]
    fn a_keepsake_lasts_until_the_end_and_one_that_comes_later_is_not_kept() {
        let (deadline, keepsake) = (Deadline::new(sync::now()), Arc::new(()));
        deadline.keep(Box::new(keepsake.clone()));
        assert_eq!(Arc::strong_count(&keepsake), 2);
        deadline.end();
        deadline.keep(Box::new(keepsake.clone()));
        assert_eq!(Arc::strong_count(&keepsake), 1);
    }
}
