//! Boxes whose memory is used again, for closures and result cells.
//!
//! These are mostly allocated by a submitter and freed by a worker, and allocators are at their
//! slowest at that. So each thread keeps a few free blocks of each size, and trades them with the
//! other threads a list at a time. The smallest blocks are allocated four together, and the others
//! each alone, so a task that waits keeps little else alive.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::cell::RefCell;
use std::mem::{self, align_of, size_of, ManuallyDrop};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
// The lock is only ever tried, so one that a fork leaves held does no harm. The models see neither.
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::Mutex;

use crate::os::prefetch;

/// Blocks are whole cache lines, so that two threads never write to one line.
const LINE: usize = 64;
const SIZES: [usize; 7] = [56, 64, 128, 192, 256, 384, 512];
/// How many blocks of the first size share an allocation.
const GROUP: usize = 4;
/// What allocators give without going out of their way. Asking them for more is many times slower.
const ALIGN: usize = 16;
/// How many blocks ahead the cache lines are asked for.
const AHEAD: usize = 8;
/// The bytes in a list, which changes threads as a whole.
const LIST_BYTES: usize = 8_192;
/// Blocks of each size that may lie spare: enough for a queue of the default capacity.
const MOST_SPARE: usize = 1_280;

const fn list_len(class: usize) -> usize {
    LIST_BYTES / SIZES[class]
}

/// Free blocks of one size.
#[derive(Default)]
struct FreeList(Vec<NonNull<u8>>);

// SAFETY: it owns its blocks, which hold nothing.
unsafe impl Send for FreeList {}

#[allow(clippy::declare_interior_mutable_const)]
const NO_SPARES: Mutex<Vec<FreeList>> = Mutex::new(Vec::new());
static SPARE: [Mutex<Vec<FreeList>>; SIZES.len()] = [NO_SPARES; SIZES.len()];

#[derive(Default)]
struct Cache([FreeList; SIZES.len()]);

thread_local! {
    static CACHE: RefCell<Cache> = RefCell::default();
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.0.iter_mut().enumerate().for_each(|(class, list)| release(class, list));
    }
}

const fn class_of<T>() -> Option<usize> {
    let mut class = 0;
    while class < SIZES.len() && align_of::<T>() <= LINE {
        if size_of::<T>() <= SIZES[class] {
            return Some(class);
        }
        class += 1;
    }
    None
}

const fn group_len(class: usize) -> usize {
    if class == 0 {
        GROUP
    } else {
        1
    }
}

/// Room for the blocks wherever a line starts. The byte after each block says how far into the
/// allocation it is, and the next byte after a group's first block counts those that are left.
fn layout(class: usize) -> Layout {
    let size = LINE - ALIGN + (group_len(class) - 1) * LINE + SIZES[class] + 2;
    Layout::from_size_align(size, ALIGN).expect("the sizes are small")
}

/// Gives a new block, and the others of its group to `spare`.
#[inline]
fn allocate(class: usize, spare: impl FnMut(NonNull<u8>)) -> NonNull<u8> {
    // SAFETY: the size isn't zero. The padding is at most `LINE - ALIGN`, so the blocks and the bytes
    // after them are within the allocation. In a group, those bytes are before the next block.
    unsafe {
        let start = alloc::alloc(layout(class));
        if start.is_null() {
            alloc::handle_alloc_error(layout(class));
        }
        let padding = (start as usize).wrapping_neg() % LINE;
        start.add(padding + SIZES[class] + 1).write(group_len(class) as u8);
        let block = |index| {
            let offset = padding + index * LINE;
            start.add(offset + SIZES[class]).write(offset as u8);
            NonNull::new_unchecked(start.add(offset))
        };
        (1..group_len(class)).map(block).for_each(spare);
        block(0)
    }
}

/// # Safety
///
/// `block` came from [`allocate`] with this class, and nothing uses it afterwards.
unsafe fn deallocate(class: usize, block: NonNull<u8>) {
    // SAFETY: the caller's promise, and this undoes what `allocate` did. As in an `Arc`, the count
    // puts the last use of each block before the freeing.
    unsafe {
        let offset = usize::from(block.as_ptr().add(SIZES[class]).read());
        let start = block.as_ptr().sub(offset);
        let left = &*start.add(offset % LINE + SIZES[class] + 1).cast::<AtomicU8>();
        if left.load(Ordering::Acquire) == 1 || left.fetch_sub(1, Ordering::AcqRel) == 1 {
            alloc::dealloc(start, layout(class));
        }
    }
}

/// A free block is in the cache of the thread that freed it.
#[inline(always)]
fn claim_lines(class: usize, block: &NonNull<u8>) {
    for at in (0..SIZES[class]).step_by(LINE) {
        prefetch::for_write(block.as_ptr().wrapping_add(at));
    }
}

#[inline(always)]
fn take(class: usize) -> NonNull<u8> {
    let cached = CACHE.try_with(|cache| {
        let list = &mut cache.borrow_mut().0[class];
        if let Some(upcoming) = list.0.len().checked_sub(AHEAD + 1) {
            claim_lines(class, &list.0[upcoming]);
        }
        list.0.pop().or_else(|| refill(class, list))
    });
    cached.ok().flatten().unwrap_or_else(|| take_uncached(class))
}

/// For a thread's last moments.
#[cold]
fn take_uncached(class: usize) -> NonNull<u8> {
    // SAFETY: each is new, and goes nowhere else.
    allocate(class, |spare| unsafe { deallocate(class, spare) })
}

#[inline(never)]
fn refill(class: usize, list: &mut FreeList) -> Option<NonNull<u8>> {
    match SPARE[class].try_lock().ok().and_then(|mut spare| spare.pop()) {
        Some(spare) => *list = spare,
        None => {
            while list.0.len() < AHEAD {
                let first = allocate(class, |spare| list.0.push(spare));
                list.0.push(first);
            }
        }
    }
    list.0.iter().rev().take(AHEAD + 1).for_each(|block| claim_lines(class, block));
    list.0.pop()
}

/// # Safety
///
/// `block` came from [`take`] with this class, and nothing uses it afterwards.
#[inline]
unsafe fn give(class: usize, block: NonNull<u8>) {
    let cached = CACHE.try_with(|cache| {
        let list = &mut cache.borrow_mut().0[class];
        if list.0.len() >= list_len(class) {
            pass_on(class, list);
        }
        list.0.push(block);
    });
    if cached.is_err() {
        // SAFETY: the caller's promise.
        unsafe { deallocate(class, block) };
    }
}

#[inline(never)]
fn pass_on(class: usize, list: &mut FreeList) {
    match SPARE[class].try_lock().ok().filter(|spare| spare.len() < MOST_SPARE / list_len(class)) {
        Some(mut spare) => {
            spare.push(mem::replace(list, FreeList(Vec::with_capacity(list_len(class)))))
        }
        None => release(class, list),
    }
}

fn release(class: usize, list: &mut FreeList) {
    for block in list.0.drain(..) {
        // SAFETY: it is free, and of this class.
        unsafe { deallocate(class, block) };
    }
}

/// Owns a `T`, as a `Box` does.
#[repr(transparent)]
pub(crate) struct Block<T>(NonNull<T>);

// SAFETY: it is the only owner of its `T`.
unsafe impl<T: Send> Send for Block<T> {}

impl<T> Block<T> {
    const CLASS: Option<usize> = class_of::<T>();

    #[inline]
    pub(crate) fn new(value: T) -> Self {
        let Some(class) = Self::CLASS else {
            return Self(Box::leak(Box::new(value)).into());
        };
        let place = take(class).cast::<T>();
        // SAFETY: the block is ours alone, and its class is large and aligned enough.
        unsafe { place.as_ptr().write(value) };
        Self(place)
    }

    #[inline]
    pub(super) fn into_inner(self) -> T {
        let memory = Memory(self.into_raw());
        // SAFETY: `into_raw` skips the `drop`, so this is the last use of the value.
        unsafe { memory.0.as_ptr().read() }
    }

    #[inline]
    pub(super) fn prefetch(&self) {
        let start = self.0.as_ptr().cast::<u8>();
        (0..size_of::<T>().min(512))
            .step_by(LINE)
            .for_each(|at| prefetch::for_read(start.wrapping_add(at)));
    }

    pub(super) fn into_raw(self) -> NonNull<T> {
        ManuallyDrop::new(self).0
    }

    /// # Safety
    ///
    /// `place` came from [`into_raw`](Self::into_raw), and nothing else uses it afterwards.
    pub(super) unsafe fn from_raw(place: NonNull<T>) -> Self {
        Self(place)
    }
}

/// Frees a [`Block`]'s memory when it is dropped, by when the value must have gone.
struct Memory<T>(NonNull<T>);

impl<T> Drop for Memory<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: it goes back the way that `Block::new` got it, and has no other owner.
        unsafe {
            match Block::<T>::CLASS {
                Some(class) => give(class, self.0.cast()),
                None => drop(Box::from_raw(self.0.as_ptr().cast::<ManuallyDrop<T>>())),
            }
        }
    }
}

impl<T> Deref for Block<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: it owns a live `T`.
        unsafe { self.0.as_ref() }
    }
}

impl<T> DerefMut for Block<T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: it is the only owner of a live `T`.
        unsafe { self.0.as_mut() }
    }
}

impl<T> Drop for Block<T> {
    #[inline]
    fn drop(&mut self) {
        let memory = Memory(self.0);
        // SAFETY: this is its last use.
        unsafe { memory.0.as_ptr().drop_in_place() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_blocks_of_a_group_are_apart_and_each_outlives_the_others() {
        for last in 0..GROUP {
            let mut blocks = Vec::new();
            let first = allocate(0, |spare| blocks.push(spare));
            blocks.push(first);
            assert_eq!(blocks.len(), GROUP);
            // SAFETY: each block is written within its size, and given back once.
            unsafe {
                for (n, block) in blocks.iter().enumerate() {
                    assert_eq!(block.as_ptr() as usize % LINE, 0);
                    block.as_ptr().write_bytes(n as u8 + 1, SIZES[0]);
                }
                let kept = blocks.remove(last);
                blocks.into_iter().for_each(|block| deallocate(0, block));
                // It would get the group's memory, if that had been freed.
                let _other = std::hint::black_box(vec![0xff_u8; layout(0).size()]);
                assert_eq!(*kept.cast::<[u8; SIZES[0]]>().as_ref(), [last as u8 + 1; SIZES[0]]);
                deallocate(0, kept);
            }
        }
    }

    #[test]
    fn values_of_any_size_keep_their_bytes_and_their_alignment_across_threads() {
        #[repr(align(128))]
        struct Aligned(usize);

        for _ in 0..3 {
            let make = |n| (Block::new([n; 5]), Block::new(Aligned(n)), Block::new([n; 200]));
            let blocks: Vec<_> = (0..MOST_SPARE + 300).map(make).collect();
            let check = std::thread::spawn(|| {
                for (n, (small, aligned, large)) in blocks.into_iter().enumerate() {
                    assert_eq!(aligned.0.as_ptr() as usize % 128, 0);
                    assert_eq!((*small, (*aligned).0, large.into_inner()), ([n; 5], n, [n; 200]));
                }
            });
            check.join().unwrap();
        }
    }
}
