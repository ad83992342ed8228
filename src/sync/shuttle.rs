//! The primitives that the shuttle tests run on. Time stands still, so no timed wait ever ends.

use std::time::Instant;

pub(crate) use shuttle::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
pub(crate) use shuttle::sync::MutexGuard;
pub(crate) use shuttle::thread;

macro_rules! local {
    ($($(#[$doc:meta])* static $name:ident: $type:ty = $first:expr;)*) => {
        shuttle::thread_local!($($(#[$doc])* static $name: $type = $first;)*);
    };
}
pub(crate) use local;

/// Few, so that spins fail about as often as they succeed.
pub(crate) const SPIN_LOOKS: u32 = 2;

/// Each look is already a point at which shuttle may switch threads.
pub(crate) fn pause(_beats: u32) {}

pub(crate) fn now() -> Instant {
    super::moment::epoch()
}

/// Shuttle also ends a park without cause, as std may.
pub(crate) fn park(_deadline: Option<Instant>) {
    thread::park();
}

pub(crate) struct Unparker(thread::Thread);

impl Unparker {
    pub(crate) fn current() -> Self {
        Self(thread::current())
    }

    pub(crate) fn unpark(&self) {
        self.0.unpark();
    }
}

#[derive(Default)]
pub(crate) struct Mutex<T>(shuttle::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(shuttle::sync::Mutex::new(value))
    }

    pub(crate) fn lock_among_rivals(&self, _is_rival: fn(&T) -> bool) -> MutexGuard<'_, T> {
        self.lock()
    }

    pub(crate) fn lock_patiently(&self) -> MutexGuard<'_, T> {
        self.lock()
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().expect("nothing panics under a lock")
    }
}
