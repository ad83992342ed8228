//! Room for closures that are too large to go inline, many to an allocation.
//!
//! A box for each would be allocated by the submitter and freed by a worker, and allocators are at
//! their slowest at that. Here each submitting thread fills a *shelf* from one end, and the shelf is
//! freed when the thread has moved on and the last closure on it has gone. So a waiting closure can
//! keep up to a whole shelf alive, and a running one keeps none.
#![allow(unsafe_code)]

use std::cell::{Cell, UnsafeCell};
use std::mem::{align_of, size_of, ManuallyDrop, MaybeUninit};
use std::ptr::NonNull;

use super::Call;
use crate::sync::{thread_local, Arc};

const SHELF_BYTES: usize = 4_096;
const LARGEST: usize = 512;

#[repr(align(16))]
struct Shelf(UnsafeCell<[MaybeUninit<u8>; SHELF_BYTES]>);

// SAFETY: each range of bytes is handed out once, to the one `Shelved` that then owns it.
unsafe impl Sync for Shelf {}

thread_local! {
    /// The shelf that this thread is filling, and how many of its bytes are handed out.
    static OPEN: Cell<Option<(Arc<Shelf>, usize)>> = Cell::default();
}

pub(super) const fn fits<C>() -> bool {
    size_of::<C>() <= LARGEST && align_of::<C>() <= align_of::<Shelf>()
}

/// Hands out bytes that nobody else has, for a type that [`fits`].
#[inline]
fn reserve(size: usize, align: usize) -> (Arc<Shelf>, usize) {
    // In a thread's last destructors `OPEN` may be gone, and each closure gets a shelf of its own.
    let open = OPEN.try_with(Cell::take).unwrap_or(None);
    let (shelf, offset) = open
        .map(|(shelf, used)| (shelf, used.next_multiple_of(align)))
        .filter(|(_, offset)| offset + size <= SHELF_BYTES)
        .unwrap_or_else(|| (new_shelf(), 0));
    let _ = OPEN.try_with(|open| open.set(Some((shelf.clone(), offset + size))));
    (shelf, offset)
}

/// Zeroed only so that its cache lines are fetched together, and not one for each closure.
#[cold]
fn new_shelf() -> Arc<Shelf> {
    Arc::new(Shelf(UnsafeCell::new([MaybeUninit::zeroed(); SHELF_BYTES])))
}

/// Owns a `C` as a box would.
pub(super) struct Shelved<C> {
    /// Points into `shelf`, at a live `C`.
    work: NonNull<C>,
    shelf: Arc<Shelf>,
}

// SAFETY: it is the only owner of its `C`.
unsafe impl<C: Send> Send for Shelved<C> {}

impl<C> Shelved<C> {
    #[inline]
    pub(super) fn new(work: C) -> Self {
        assert!(fits::<C>());
        let (shelf, offset) = reserve(size_of::<C>(), align_of::<C>());
        // SAFETY: the bytes from `offset` are inside the shelf, aligned for a `C`, and ours alone.
        let work = unsafe {
            let place = shelf.0.get().cast::<u8>().add(offset).cast::<C>();
            place.write(work);
            NonNull::new_unchecked(place)
        };
        Self { work, shelf }
    }

    #[inline]
    pub(super) fn into_inner(self) -> C {
        let this = ManuallyDrop::new(self);
        // SAFETY: both are read once, since `this` is never dropped, and the shelf outlives the read
        // of the `C`.
        let (work, _shelf) = unsafe { (this.work.as_ptr().read(), std::ptr::read(&this.shelf)) };
        work
    }
}

impl<C: Call> Call for Shelved<C> {
    #[inline]
    fn call(self) {
        self.into_inner().call();
    }
}

impl<C> Drop for Shelved<C> {
    fn drop(&mut self) {
        // SAFETY: the `C` is live, and `into_inner`, which moves it out, skips this `drop`.
        unsafe { self.work.as_ptr().drop_in_place() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_of_mixed_sizes_keep_their_bytes_and_their_alignment() {
        #[repr(align(16))]
        struct Aligned(usize);

        let shelved: Vec<_> = (0..500)
            .map(|n| (Shelved::new([n as u8; 27]), Shelved::new(Aligned(n)), Shelved::new([n; 50])))
            .collect();
        for (n, (bytes, aligned, words)) in shelved.into_iter().enumerate() {
            assert_eq!(aligned.work.as_ptr() as usize % 16, 0);
            assert_eq!(bytes.into_inner(), [n as u8; 27]);
            assert_eq!((aligned.into_inner().0, words.into_inner()), (n, [n; 50]));
        }
    }

    #[test]
    fn a_shelf_is_filled_to_its_end_and_freed_after_its_last_value() {
        std::thread::spawn(|| {
            let mut full: Vec<_> = (0..8).map(|_| Shelved::new([1u8; LARGEST])).collect();
            let first = Arc::downgrade(&full[0].shelf);
            assert!(Arc::ptr_eq(&full[0].shelf, &full[7].shelf));
            assert!(!Arc::ptr_eq(&full[0].shelf, &Shelved::new(1u8).shelf));

            let last = full.pop().unwrap();
            drop(full);
            assert_eq!(first.strong_count(), 1);
            assert_eq!(last.into_inner(), [1; LARGEST]);
            assert_eq!(first.strong_count(), 0);
        })
        .join()
        .unwrap();
    }
}
