//! The primitives that users' builds run on.
#![allow(unsafe_code)]

pub(crate) use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
pub(crate) use std::thread;

use std::cell::Cell;
use std::time::{Duration, Instant};

use parking_lot::lock_api::{self, GuardNoSend, RawMutex};

use super::linger::TINY;
use super::lock::RawLock;

/// A thread-local with a constant first value. The model checkers have no such form.
macro_rules! local {
    ($($(#[$doc:meta])* static $name:ident: $type:ty = $first:expr;)*) => {
        std::thread_local!($($(#[$doc])* static $name: $type = const { $first };)*);
    };
}
pub(crate) use local;

pub(super) type Turnstile = parking_lot::Mutex<()>;

// SAFETY: only the thread that finds `is_held` clear as it sets it has the lock, until it clears it.
unsafe impl RawMutex for RawLock {
    #[allow(clippy::declare_interior_mutable_const)]
    const INIT: Self = Self {
        is_held: AtomicBool::new(false),
        is_starving: AtomicBool::new(false),
        turnstile: Turnstile::new(()),
    };
    type GuardMarker = GuardNoSend;

    #[inline]
    fn lock(&self) {
        self.acquire();
    }

    #[inline]
    fn try_lock(&self) -> bool {
        self.try_acquire()
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.release();
    }
}

#[derive(Default)]
pub(crate) struct Mutex<T>(lock_api::Mutex<RawLock, T>);
pub(crate) type MutexGuard<'a, T> = lock_api::MutexGuard<'a, RawLock, T>;

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(lock_api::Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock()
    }

    #[inline]
    pub(super) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock()
    }

    /// Locks, but first gives way if it had to wait, and `is_rival` says that the holder is a thread like
    /// this one. Two that take turns get less done than one alone.
    #[inline]
    pub(crate) fn lock_among_rivals(&self, is_rival: fn(&T) -> bool) -> MutexGuard<'_, T> {
        self.0.try_lock().unwrap_or_else(|| self.lock_after_clash(is_rival))
    }

    #[cold]
    fn lock_after_clash(&self, is_rival: fn(&T) -> bool) -> MutexGuard<'_, T> {
        let mut guard = self.lock();
        if is_rival(&guard) {
            MutexGuard::unlocked(&mut guard, || hold_back(32));
        }
        guard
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
}

/// How often a thread tries a held lock before it sleeps, and then before it keeps newcomers out.
pub(super) const LOCK_TRIES: u32 = 26;
pub(super) const LOCK_PATIENCE: u32 = 4;

/// Waits for a lock's holder, which may need this thread's CPU, after so many tries.
pub(super) fn back_off(tries: u32) {
    match tries {
        0..=9 => pause(2),
        10..=17 => pause(16),
        // Windows may sleep for a whole tick, in which the lock would lie unused.
        _ if tries < LOCK_TRIES || cfg!(windows) => thread::yield_now(),
        _ => thread::sleep(Duration::from_micros(20)),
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

/// For a thread that is in others' way. If it was here no more than so many tiny `steps` ago, it offers
/// its CPU and lets a moment go by.
#[cold]
pub(crate) fn hold_back(steps: u32) {
    if LAST_AWAY.with(Cell::get).is_some_and(|then| then.elapsed() < TINY * steps) {
        thread::yield_now();
        pause(64);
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

#[inline]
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

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[test]
    fn a_thread_that_has_waited_for_long_goes_before_a_holder_that_comes_straight_back() {
        let (order, deadline) = (Mutex::new(Vec::new()), now() + Duration::from_secs(60));
        thread::scope(|threads| {
            let held = order.lock();
            threads.spawn(|| order.lock().push("waiter"));
            // SAFETY: this only reads a flag.
            while !unsafe { order.0.raw() }.is_starving.load(Relaxed) {
                assert!(now() < deadline, "the waiter never asked to go first");
                thread::yield_now();
            }
            drop(held);
            order.lock().push("holder");
        });
        assert_eq!(*order.lock(), ["waiter", "holder"]);
    }
}
