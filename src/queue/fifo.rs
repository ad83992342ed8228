//! First-in, first-out storage in chunks, so that memory follows use and a worker can carry off
//! many tasks in one move.

use std::collections::VecDeque;
use std::mem;

/// Tasks in a full chunk, and so the most that one visit to the queue takes away.
const CHUNK: usize = 256;
/// Empty chunks kept for reuse: enough that a queue of the default capacity stops allocating.
const SPARES: usize = 5;

/// Tasks with their serial numbers, oldest first.
pub(crate) struct Chunk<T>(VecDeque<(u64, T)>);

impl<T> Default for Chunk<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Chunk<T> {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<T> {
        self.0.pop_front().map(|(_, task)| task)
    }

    #[inline]
    pub(super) fn push(&mut self, serial: u64, task: T) {
        self.0.push_back((serial, task));
    }

    pub(super) fn remove(&mut self, serial: u64) -> Option<T> {
        let index = self.0.binary_search_by_key(&serial, |entry| entry.0).ok()?;
        self.0.remove(index).map(|(_, task)| task)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &(u64, T)> {
        self.0.iter()
    }
}

pub(super) struct Fifo<T> {
    /// The chunk being filled. It is newer than every sealed one.
    open: Chunk<T>,
    /// Oldest first. None is empty.
    sealed: VecDeque<Chunk<T>>,
    sealed_len: usize,
    spares: Vec<Chunk<T>>,
}

impl<T> Fifo<T> {
    pub(super) fn new() -> Self {
        Self { open: Chunk::default(), sealed: VecDeque::new(), sealed_len: 0, spares: Vec::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.sealed_len + self.open.len()
    }

    #[inline]
    pub(super) fn push(&mut self, serial: u64, task: T) {
        if self.open.len() == self.open.0.capacity() {
            self.open_another();
        }
        self.open.push(serial, task);
    }

    #[cold]
    fn open_another(&mut self) {
        let empty = self.spares.pop().unwrap_or_else(|| Chunk(VecDeque::with_capacity(CHUNK)));
        let full = mem::replace(&mut self.open, empty);
        if !full.is_empty() {
            self.sealed_len += full.len();
            self.sealed.push_back(full);
        }
    }

    /// Trades an empty chunk for the oldest one.
    pub(super) fn refill(&mut self, empty: &mut Chunk<T>) {
        debug_assert!(empty.is_empty());
        let Some(oldest) = self.sealed.pop_front() else {
            return mem::swap(empty, &mut self.open);
        };
        self.sealed_len -= oldest.len();
        let empty = mem::replace(empty, oldest);
        if self.spares.len() < SPARES && empty.0.capacity() >= CHUNK {
            self.spares.push(empty);
        }
        if self.sealed.is_empty() {
            self.sealed.shrink_to(SPARES);
        }
    }

    pub(super) fn first(&self) -> Option<u64> {
        self.iter().next().map(|entry| entry.0)
    }

    /// Closes the gap as well, so removals leave nothing behind to pile up.
    pub(super) fn remove(&mut self, serial: u64) -> Option<T> {
        let index = self
            .sealed
            .partition_point(|chunk| chunk.0.back().is_some_and(|newest| newest.0 < serial));
        let Some(chunk) = self.sealed.get_mut(index) else {
            return self.open.remove(serial);
        };
        let task = chunk.remove(serial)?;
        self.sealed_len -= 1;
        if chunk.is_empty() {
            self.sealed.remove(index);
        } else if chunk.len() * 4 <= chunk.0.capacity() {
            chunk.0.shrink_to_fit();
        }
        Some(task)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &(u64, T)> {
        self.sealed.iter().chain([&self.open]).flat_map(Chunk::iter)
    }
}
