//! A closure of any type in four words, with no allocation if it fits in three.
//!
//! Freeing a box on another thread costs more than the rest of a tiny task put together.
#![allow(unsafe_code)]

use std::any::TypeId;
use std::mem::{align_of, size_of, ManuallyDrop, MaybeUninit};

use super::shelf::{self, Shelved};

/// Work that can be run once. A trait, not `FnOnce`, so that its type has a name to be got back by.
pub(crate) trait Call: Send + 'static {
    fn call(self);
}

impl<C: Call> Call for Box<C> {
    fn call(self) {
        C::call(*self);
    }
}

type Space = MaybeUninit<[usize; 3]>;

const fn fits<C>() -> bool {
    size_of::<C>() <= size_of::<Space>() && align_of::<C>() <= align_of::<Space>()
}

/// `space` holds one live value of the type that `vtable` was made for. That type is `Send`, and
/// nothing reaches it through `&self`, so the automatic `Send` and `Sync` are right.
pub(crate) struct Thunk {
    vtable: &'static VTable,
    space: Space,
}

struct VTable {
    call: unsafe fn(*mut Space),
    drop: unsafe fn(*mut Space),
    type_id: fn() -> TypeId,
}

/// # Safety
///
/// `space` holds a live `C`, which nothing uses afterwards.
unsafe fn call<C: Call>(space: *mut Space) {
    // SAFETY: the caller's promise.
    unsafe { space.cast::<C>().read() }.call();
}

/// # Safety
///
/// As for [`call`].
unsafe fn drop<C>(space: *mut Space) {
    // SAFETY: the caller's promise.
    unsafe { space.cast::<C>().drop_in_place() }
}

impl Thunk {
    #[inline]
    pub(crate) fn new<C: Call>(work: C) -> Self {
        if fits::<C>() {
            Self::inline(work)
        } else if shelf::fits::<C>() {
            Self::inline(Shelved::new(work))
        } else {
            Self::inline(Box::new(work))
        }
    }

    #[inline]
    fn inline<C: Call>(work: C) -> Self {
        assert!(fits::<C>());
        let mut space = Space::uninit();
        // SAFETY: `space` is large and aligned enough, as just asserted.
        unsafe { space.as_mut_ptr().cast::<C>().write(work) };
        Self {
            vtable: &VTable { call: call::<C>, drop: drop::<C>, type_id: TypeId::of::<C> },
            space,
        }
    }

    #[inline]
    pub(crate) fn run(self) {
        let mut this = ManuallyDrop::new(self);
        // SAFETY: the vtable matches the value, and `ManuallyDrop` keeps it from a second use.
        unsafe { (this.vtable.call)(&mut this.space) }
    }

    /// Undoes [`new`](Self::new). Panics if that was given another type.
    pub(crate) fn into_inner<C: Call>(self) -> C {
        if fits::<C>() {
            self.into_inline()
        } else if shelf::fits::<C>() {
            self.into_inline::<Shelved<C>>().into_inner()
        } else {
            *self.into_inline::<Box<C>>()
        }
    }

    fn into_inline<C: Call>(self) -> C {
        assert_eq!((self.vtable.type_id)(), TypeId::of::<C>());
        let this = ManuallyDrop::new(self);
        // SAFETY: the value is a `C`, as just asserted, and `ManuallyDrop` keeps it from a second use.
        unsafe { this.space.as_ptr().cast::<C>().read() }
    }
}

impl Drop for Thunk {
    fn drop(&mut self) {
        // SAFETY: the vtable matches the value. Whatever moves the value out skips this `drop`.
        unsafe { (self.vtable.drop)(&mut self.space) }
    }
}

#[cfg(test)]
mod tests {
    use std::fmt::Debug;
    use std::panic::{catch_unwind, AssertUnwindSafe};
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    use std::sync::Arc;

    use super::*;

    struct Probe<P>(Arc<AtomicUsize>, P);

    impl<P: Send + 'static> Call for Probe<P> {
        fn call(self) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    fn runs_drops_and_returns_once<P: Copy + Debug + PartialEq + Send + 'static>(cargo: P) {
        let runs = Arc::new(AtomicUsize::new(0));
        let thunk = || Thunk::new(Probe(runs.clone(), cargo));
        thunk().run();
        std::mem::drop(thunk());
        assert_eq!(thunk().into_inner::<Probe<P>>().1, cargo);
        assert_eq!((runs.load(Relaxed), Arc::strong_count(&runs)), (1, 1));
    }

    #[test]
    fn every_size_and_alignment_is_used_exactly_once() {
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[repr(align(16))]
        struct Aligned;
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[repr(align(64))]
        struct OverAligned;

        assert!(fits::<Probe<[usize; 2]>>() && !fits::<Probe<[usize; 3]>>());
        assert!(!fits::<Probe<Aligned>>());
        runs_drops_and_returns_once(());
        runs_drops_and_returns_once([7usize; 2]);
        runs_drops_and_returns_once([7usize; 3]);
        runs_drops_and_returns_once([7u8; 300]);
        runs_drops_and_returns_once([7u8; 600]);
        runs_drops_and_returns_once(OverAligned);
        runs_drops_and_returns_once(Aligned);
    }

    #[test]
    fn asking_for_another_type_panics_and_drops_the_value() {
        let runs = Arc::new(AtomicUsize::new(0));
        let thunk = Thunk::new(Probe(runs.clone(), 1u8));
        assert!(catch_unwind(AssertUnwindSafe(|| thunk.into_inner::<Probe<i8>>())).is_err());
        assert_eq!(Arc::strong_count(&runs), 1);
    }
}
