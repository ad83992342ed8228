//! The primitives that users' builds run on.

pub(crate) use parking_lot::{Mutex, MutexGuard};
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicU8};
pub(crate) use std::{thread, thread_local};

use std::time::Instant;

/// How many times a [`Spinner`](super::Spinner) looks before it gives up.
pub(crate) const SPIN_LOOKS: u32 = 256;

/// Lets a moment go by without giving up the CPU.
#[inline]
pub(crate) fn pause(beats: u32) {
    for _ in 0..beats {
        std::hint::spin_loop();
    }
}

pub(crate) fn now() -> Instant {
    Instant::now()
}

/// Sleeps until this thread's [`Unparker`] is used or `deadline` passes. It may return early.
pub(crate) fn park(deadline: Option<Instant>) {
    match deadline {
        None => thread::park(),
        Some(deadline) => thread::park_timeout(deadline.saturating_duration_since(now())),
    }
}

/// Ends one thread's current [`park`], or its next one.
pub(crate) struct Unparker(thread::Thread);

impl Unparker {
    pub(crate) fn current() -> Self {
        Self(thread::current())
    }

    pub(crate) fn unpark(&self) {
        self.0.unpark();
    }
}
