//! A lock that is released by a plain store.
//!
//! A lock whose release wakes a sleeper needs a second read-modify-write, which waits for every
//! store before it, and is a fifth of a tiny task's cost. Here nobody is woken: of the threads that
//! have spun in vain, the first polls, and the others sleep on a `parking_lot` mutex behind it.

use super::{back_off, AtomicBool, Ordering, Turnstile, LOCK_PATIENCE, LOCK_TRIES};
use crate::os::process;

pub(crate) struct RawLock {
    /// `Acquire` and `Release`, so that each holder sees what the last one wrote.
    pub(super) is_held: AtomicBool,
    /// The thread that polls has waited for long. Relaxed: it decides only who goes first.
    pub(super) is_starving: AtomicBool,
    pub(super) turnstile: Turnstile,
}

impl RawLock {
    /// Fails if a thread that has waited for long is to go first.
    #[inline]
    pub(crate) fn try_acquire(&self) -> bool {
        let is_won = self.seize();
        // Read second, so that the cache line is fetched only once.
        if is_won && self.is_starving.load(Ordering::Relaxed) {
            self.release();
            return false;
        }
        is_won
    }

    #[inline]
    fn seize(&self) -> bool {
        self.is_held.compare_exchange(false, true, Ordering::Acquire, Ordering::Relaxed).is_ok()
    }

    #[inline]
    pub(crate) fn release(&self) {
        self.is_held.store(false, Ordering::Release);
    }

    #[inline]
    pub(crate) fn acquire(&self) {
        if !self.try_acquire() {
            self.acquire_contended();
        }
    }

    #[cold]
    fn acquire_contended(&self) {
        for tries in 0..LOCK_TRIES {
            back_off(tries);
            if !self.is_held.load(Ordering::Relaxed) && self.try_acquire() {
                return;
            }
        }
        // `parking_lot` keeps its sleepers in one table for the whole process. A child inherits that
        // with the locks and entries of threads that it doesn't have, so it must keep out.
        let _turn = (process::forks() == 0).then(|| self.turnstile.lock());
        let mut looks = 0;
        while !self.seize() {
            if looks < LOCK_PATIENCE {
                looks += 1;
            } else {
                self.is_starving.store(true, Ordering::Relaxed);
            }
            back_off(LOCK_TRIES);
        }
        self.is_starving.store(false, Ordering::Relaxed);
    }
}
