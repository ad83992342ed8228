//! First-in, first-out storage in chunks, so that memory follows use and a worker can carry off
//! many tasks in one move.

use std::collections::VecDeque;
use std::mem::{self, MaybeUninit};

/// Tasks in a full chunk, and so the most that one visit to the queue takes away.
pub(crate) const CHUNK: usize = 256;
/// Slots whose cache lines are fetched together.
const CLAIM: usize = 32;
/// Empty chunks kept for reuse: enough that a queue of the default capacity stops allocating.
const SPARES: usize = 6;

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
    /// The chunk being filled, newer than every sealed one. A `Vec`, for its cheaper `push`: turning
    /// one into a [`Chunk`] and back moves nothing.
    open: Vec<(u64, T)>,
    /// Oldest first. None is empty.
    sealed: VecDeque<Chunk<T>>,
    sealed_len: usize,
    spares: Vec<Vec<(u64, T)>>,
}

impl<T> Fifo<T> {
    pub(super) fn new() -> Self {
        Self { open: Vec::new(), sealed: VecDeque::new(), sealed_len: 0, spares: Vec::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.sealed_len + self.open.len()
    }

    #[inline(always)]
    pub(super) fn push(&mut self, serial: u64, task: T) {
        if self.open.len() == self.open.capacity() {
            return self.push_to_new_chunk(serial, task);
        }
        self.open.push((serial, task));
        if self.open.len() % CLAIM == 2 {
            self.claim_lines();
        }
    }

    /// Writes over the next slots. A reused chunk is in the cache of the worker that emptied it, and
    /// each unlock waits for its slot's line to come back. This way many come back in one wait.
    #[inline(never)]
    fn claim_lines(&mut self) {
        for slot in self.open.spare_capacity_mut().iter_mut().take(CLAIM) {
            *slot = MaybeUninit::zeroed();
        }
    }

    #[inline(never)]
    fn push_to_new_chunk(&mut self, serial: u64, task: T) {
        let empty = self.spares.pop().unwrap_or_else(|| Vec::with_capacity(CHUNK));
        let full = mem::replace(&mut self.open, empty);
        if !full.is_empty() {
            self.sealed_len += full.len();
            self.sealed.push_back(Chunk(full.into()));
        }
        self.open.push((serial, task));
    }

    /// Trades an empty chunk for the oldest one.
    ///
    /// After a backlog the chunks that are kept are the first to have been made, and the newest are
    /// freed. That matters to allocators that can only give back the top of their heap.
    pub(super) fn refill(&mut self, empty: &mut Chunk<T>) {
        debug_assert!(empty.is_empty());
        let oldest = self.sealed.pop_front().unwrap_or_else(|| {
            self.sealed_len += self.open.len();
            Chunk(mem::take(&mut self.open).into())
        });
        self.sealed_len -= oldest.len();
        let Chunk(empty) = mem::replace(empty, oldest);
        if self.spares.len() < SPARES && empty.capacity() >= CHUNK {
            self.spares.push(empty.into());
        }
        if self.sealed.is_empty() && self.sealed.capacity() > 2 * SPARES {
            self.sealed = VecDeque::new();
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
            let index = self.open.binary_search_by_key(&serial, |entry| entry.0).ok()?;
            return Some(self.open.remove(index).1);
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
        self.sealed.iter().flat_map(Chunk::iter).chain(&self.open)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(tasks: usize) -> Fifo<()> {
        let mut fifo = Fifo::new();
        (0..tasks as u64).for_each(|serial| fifo.push(serial, ()));
        fifo
    }

    #[test]
    fn a_backlog_leaves_a_chunk_at_a_time_and_only_the_spares_stay() {
        let mut fifo = filled(100 * CHUNK + 3);
        let mut batch = Chunk::default();
        for expected in [CHUNK; 100].into_iter().chain([3, 0]) {
            fifo.refill(&mut batch);
            assert_eq!(std::iter::from_fn(|| batch.pop()).count(), expected);
        }
        assert_eq!((fifo.len(), fifo.spares.len()), (0, SPARES));
        assert_eq!((fifo.sealed.capacity(), fifo.open.capacity(), batch.0.capacity()), (0, 0, 0));
    }

    #[test]
    fn a_queue_of_the_default_size_keeps_its_index_for_the_next_burst() {
        let mut fifo = filled(SPARES * CHUNK);
        while fifo.len() > 0 {
            fifo.refill(&mut Chunk::default());
        }
        assert!(fifo.sealed.capacity() >= SPARES - 1);
    }

    #[test]
    fn a_chunk_shrinks_once_three_quarters_of_it_are_removed() {
        let mut fifo = filled(CHUNK + 1);
        for serial in 0..(CHUNK - CHUNK / 4) as u64 {
            assert_eq!(fifo.sealed[0].0.capacity(), CHUNK);
            fifo.remove(serial).unwrap();
        }
        assert_eq!(fifo.sealed[0].0.capacity(), CHUNK / 4);
    }
}
