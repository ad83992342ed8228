//! A reading of the clock in one word, for code that keeps or compares one for each task.
#![allow(unsafe_code)]

use std::num::NonZeroU64;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::{Duration, Instant};

/// Nanoseconds from the process's first. Unlike an `Instant`'s, its arithmetic is inlined.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(NonZeroU64);

/// Not a `OnceLock`, which a fork could leave half set.
static EPOCH: AtomicPtr<Instant> = AtomicPtr::new(null_mut());

/// A model's clock starts here too.
#[inline]
pub(super) fn epoch() -> Instant {
    // SAFETY: once it is set it points to a value that is never changed or freed.
    unsafe { EPOCH.load(Acquire).as_ref() }.copied().unwrap_or_else(set_epoch)
}

#[cold]
fn set_epoch() -> Instant {
    let _ = EPOCH.compare_exchange(null_mut(), Box::leak(Instant::now().into()), AcqRel, Acquire);
    epoch()
}

impl Moment {
    /// Must come before any reading that is to be made a moment.
    pub(crate) fn prepare() {
        epoch();
    }

    #[inline]
    pub(crate) fn now() -> Self {
        Self::of(super::now())
    }

    #[inline]
    pub(crate) fn of(time: Instant) -> Self {
        let time = time.saturating_duration_since(epoch());
        let nanos = time.as_secs() * 1_000_000_000 + u64::from(time.subsec_nanos());
        Self(NonZeroU64::MIN.saturating_add(nanos))
    }

    #[inline]
    pub(crate) fn to_instant(self) -> Option<Instant> {
        epoch().checked_add(Duration::from_nanos(self.0.get() - 1))
    }

    /// Five centuries are as good as never.
    #[inline]
    pub(crate) fn checked_add(self, time: Duration) -> Option<Self> {
        self.0.checked_add(time.as_nanos().try_into().ok()?).map(Self)
    }

    /// In nanoseconds, and 0 if `earlier` is later.
    #[inline]
    pub(crate) fn since(self, earlier: Self) -> u64 {
        self.0.get().saturating_sub(earlier.0.get())
    }
}
