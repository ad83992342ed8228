//! A `Vec` that can also give up its first element.
//!
//! A `VecDeque` would do, but its `push_back` isn't inlined, and handing a task to it through memory
//! costs a quarter of a submit. A chunk never wraps round, so it needs nothing more than this.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ops::Deref;

/// The slots from `head` on hold live values, and those before it don't.
pub(super) struct Buffer<T> {
    slots: Vec<MaybeUninit<T>>,
    head: usize,
}

impl<T> Buffer<T> {
    pub(super) fn with_capacity(capacity: usize) -> Self {
        Self { slots: Vec::with_capacity(capacity), head: 0 }
    }

    pub(super) fn capacity(&self) -> usize {
        self.slots.capacity()
    }

    #[inline(always)]
    pub(super) fn push(&mut self, value: T) {
        self.slots.push(MaybeUninit::new(value));
    }

    #[inline(always)]
    pub(super) fn pop_front(&mut self) -> Option<T> {
        let slot = self.slots.get(self.head)?;
        self.head += 1;
        // SAFETY: it was live, and is now before `head`.
        Some(unsafe { slot.assume_init_read() })
    }

    /// Closes the gap from the nearer end.
    #[inline(always)]
    pub(super) fn remove(&mut self, index: usize) -> Option<T> {
        if index >= self.len() {
            None
        } else if index + 2 >= self.len() {
            // As a small scope's tasks are, and then no call is needed to move the rest.
            let last = self.slots.len() - 1;
            self.slots.swap(self.head + index, last);
            // SAFETY: it was from `head` on, and leaves the vector here.
            self.slots.pop().map(|slot| unsafe { slot.assume_init() })
        } else if index <= self.len() / 2 {
            self.slots[self.head..][..=index].rotate_right(1);
            self.pop_front()
        } else {
            // SAFETY: it is from `head` on, and leaves the vector here.
            Some(unsafe { self.slots.remove(self.head + index).assume_init() })
        }
    }

    /// Moves the values to the start of the buffer.
    pub(super) fn compact(&mut self) {
        self.slots.drain(..self.head);
        self.head = 0;
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.compact();
        self.slots.shrink_to_fit();
    }

    #[inline]
    pub(super) fn spare(&mut self) -> &[MaybeUninit<MaybeUninit<T>>] {
        self.slots.spare_capacity_mut()
    }
}

impl<T> Deref for Buffer<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: `head` is at most the length, and those slots are live.
        unsafe {
            let first = self.slots.as_ptr().add(self.head).cast();
            std::slice::from_raw_parts(first, self.slots.len() - self.head)
        }
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        while self.pop_front().is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;

    #[test]
    fn each_value_leaves_once_and_the_rest_keep_their_order() {
        let (live, mut buffer) = (Rc::new(()), Buffer::with_capacity(1));
        (0..10).for_each(|n| buffer.push((n, live.clone())));
        let taken = [buffer.pop_front(), buffer.remove(2), buffer.remove(6), buffer.remove(7)];
        assert_eq!(taken.map(|value| value.map(|(n, _)| n)), [Some(0), Some(3), Some(8), None]);
        buffer.shrink_to_fit();
        assert!(buffer.iter().map(|value| value.0).eq([1, 2, 4, 5, 6, 7, 9]));
        assert_eq!((buffer.capacity(), Rc::strong_count(&live)), (7, 8));
        drop(buffer);
        assert_eq!(Rc::strong_count(&live), 1);
    }
}
