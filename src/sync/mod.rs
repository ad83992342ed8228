//! The one door through which every lock, atomic, thread and clock comes in, so that a model
//! checker can stand in for all of them at once.

#[cfg(not(any(eager_pool_loom, eager_pool_shuttle)))]
mod linger;
#[cfg(not(eager_pool_shuttle))]
mod lock;
#[cfg(eager_pool_loom)]
pub(crate) mod loom;
mod moment;
#[cfg(not(any(eager_pool_loom, eager_pool_shuttle)))]
mod os;
mod parker;
#[cfg(eager_pool_shuttle)]
mod shuttle;
#[cfg(not(eager_pool_loom))]
mod spin;
mod unwind;
#[cfg(not(any(eager_pool_loom, eager_pool_shuttle)))]
mod yielder;

#[cfg(eager_pool_loom)]
pub(crate) use self::loom::*;
pub(crate) use self::moment::Moment;
#[cfg(not(any(eager_pool_loom, eager_pool_shuttle)))]
pub(crate) use self::os::*;
pub(crate) use self::parker::{block_on, block_until, Parker};
#[cfg(eager_pool_shuttle)]
pub(crate) use self::shuttle::*;
#[cfg(not(eager_pool_loom))]
pub(crate) use self::spin::Spinner;
pub(crate) use self::unwind::{abort_on_unwind, attempt, contain, panic_message, Payload};
#[cfg(not(any(eager_pool_loom, eager_pool_shuttle)))]
pub(crate) use self::{linger::Linger, yielder::Yielder};
pub(crate) use crossbeam_utils::CachePadded;
// Reference counts carry no protocol here, so the models keep the real ones.
pub(crate) use std::sync::{atomic::Ordering, Arc};

use std::time::{Duration, Instant};

/// The standard library's, in the form in which loom's checks each access.
#[cfg(not(eager_pool_loom))]
pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

#[cfg(not(eager_pool_loom))]
impl<T> UnsafeCell<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(value.into())
    }

    #[inline]
    pub(crate) fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
        access(self.0.get())
    }
}

/// A model's threads share no CPU.
#[cfg(any(eager_pool_loom, eager_pool_shuttle))]
#[derive(Default)]
pub(crate) struct Yielder(());

#[cfg(any(eager_pool_loom, eager_pool_shuttle))]
impl Yielder {
    pub(crate) fn time_sleep<T>(&mut self, sleep: impl FnOnce() -> T) -> T {
        sleep()
    }

    /// It is wherever a spin would be, so that two workers can spin at once.
    pub(crate) fn is_due(&self) -> bool {
        Spinner::default().is_due()
    }

    /// Further spins could show nothing new.
    pub(crate) fn expect_task(&mut self, spins: u32) -> bool {
        spins == 0
    }

    pub(crate) fn give_way(&mut self) {}

    pub(crate) fn judge(&mut self, _tasks: u64) {}
}

/// Time spent alone changes no schedule.
#[cfg(any(eager_pool_loom, eager_pool_shuttle))]
#[derive(Default)]
pub(crate) struct Linger(());

#[cfg(any(eager_pool_loom, eager_pool_shuttle))]
impl Linger {
    pub(crate) fn lock<'a, T>(&mut self, lock: &'a Mutex<T>) -> MutexGuard<'a, T> {
        lock.lock()
    }

    pub(crate) fn give_way_if_crowded<T>(&mut self, _guard: &mut MutexGuard<'_, T>) {}

    pub(crate) fn linger(self, _room: usize, _has_woken_future: bool) {}
}

#[cfg(any(eager_pool_loom, eager_pool_shuttle))]
pub(crate) fn hold_back(_steps: u32) {}

/// A number that no other call gives, and never 0.
pub(crate) fn unique_id() -> u64 {
    // Only uniqueness matters, so Relaxed will do, and the models needn't see it.
    static NEXT: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// The moment `timeout` from now, or `None` if that moment never comes.
pub(crate) fn deadline_after(timeout: Duration) -> Option<Instant> {
    now().checked_add(timeout)
}
