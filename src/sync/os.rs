//! The primitives that users' builds run on.

pub(crate) use parking_lot::MutexGuard;
pub(crate) use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU32, AtomicU64};
pub(crate) use std::thread;

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::os::process;

/// A thread-local with a constant first value. The model checkers have no such form.
macro_rules! local {
    ($($(#[$doc:meta])* static $name:ident: $type:ty = $first:expr;)*) => {
        std::thread_local!($($(#[$doc])* static $name: $type = const { $first };)*);
    };
}
pub(crate) use local;

#[derive(Default)]
pub(crate) struct Mutex<T>(parking_lot::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(parking_lot::Mutex::new(value))
    }

    pub(crate) fn into_inner(self) -> T {
        self.0.into_inner()
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    /// For a thread that will be back at once. If the lock is held it keeps away for some microseconds,
    /// in which the holder can come and go many times with the data in its own cache.
    #[inline]
    pub(crate) fn lock_patiently(&self) -> MutexGuard<'_, T> {
        VISITS.with(|visits| visits.set(visits.get().saturating_add(1)));
        self.0.try_lock().unwrap_or_else(|| {
            keep_away();
            self.lock()
        })
    }

    /// It spins for longer than `parking_lot` would, whose next step is to give away the CPU.
    #[cold]
    fn lock_contended(&self) -> MutexGuard<'_, T> {
        for tries in 0..18 {
            pause(if tries < 10 { 2 } else { 16 });
            if let Some(guard) = self.0.try_lock() {
                return guard;
            }
        }
        if process::forks() == 0 {
            self.0.lock()
        } else {
            self.lock_without_parking()
        }
    }

    /// `parking_lot` keeps its sleepers in one table for the whole process. A child inherits that
    /// with the locks and entries of threads that it doesn't have, so it must keep out.
    #[cold]
    fn lock_without_parking(&self) -> MutexGuard<'_, T> {
        let backoff = crossbeam_utils::Backoff::new();
        loop {
            match self.0.try_lock() {
                Some(guard) => return guard,
                None if backoff.is_completed() => thread::sleep(Duration::from_micros(50)),
                None => backoff.snooze(),
            }
        }
    }
}

local! {
    /// This thread's calls to [`Mutex::lock_patiently`] since it last kept away, and when that ended.
    static VISITS: Cell<u32> = Cell::new(0);
    static LAST_AWAY: Cell<Option<Instant>> = Cell::new(None);
}

/// A thread that does next to nothing between visits loses nothing by a short sleep: the holder can do
/// its work in the time that passing the data to and fro would take, and may need its CPU.
#[cold]
fn keep_away() {
    const TINY: Duration = Duration::from_nanos(600);
    let visits = VISITS.with(Cell::take);
    let is_tiny = LAST_AWAY.with(Cell::get).is_some_and(|then| then.elapsed() < TINY * visits);
    // Windows may sleep for a whole tick.
    if is_tiny && !cfg!(windows) {
        thread::sleep(Duration::from_micros(10));
    } else {
        pause(256);
    }
    LAST_AWAY.with(|last| last.set(Some(now())));
}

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
