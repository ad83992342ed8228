//! A run of queued tasks, so that memory follows use and a worker can carry off many in one move.

use std::mem::size_of_val;
use std::time::Instant;

use super::buffer::Buffer;
use super::Ticket;
use crate::os::prefetch;

/// Tickets that one chunk issues, and so the most tasks that one visit to the queue takes away.
pub(crate) const CHUNK: usize = 256;
/// How many slots ahead the cache lines are asked for.
const AHEAD: usize = 16;

/// Tasks of one rank with consecutive tickets, oldest first.
///
/// A task doesn't store its ticket. Its place is found by counting back from the newest, over the
/// tickets that haven't been removed. So taking the oldest needs no record.
#[repr(C)]
pub(crate) struct Chunk<T> {
    pub(super) tasks: Buffer<T>,
    /// The first ticket. Its serial is a multiple of [`CHUNK`].
    pub(super) key: Ticket,
    issued: usize,
    removed: [u64; CHUNK / 64],
    /// No task here has an earlier deadline.
    pub(super) deadline: Option<Instant>,
}

impl<T> Default for Chunk<T> {
    fn default() -> Self {
        Self::new(Ticket { rank: 0, serial: 0 }, Buffer::with_capacity(0))
    }
}

impl<T> Chunk<T> {
    pub(super) fn new(key: Ticket, tasks: Buffer<T>) -> Self {
        Self { tasks, key, issued: 0, removed: [0; CHUNK / 64], deadline: None }
    }

    pub(crate) fn key(&self) -> Ticket {
        self.key
    }

    pub(crate) fn len(&self) -> usize {
        self.tasks.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.issued == CHUNK
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<T> {
        prefetch::for_read((self.tasks.first()? as *const T).wrapping_add(AHEAD));
        self.tasks.pop_front()
    }

    /// A task that will soon be the oldest, and whose slot is in the cache by now.
    #[inline]
    pub(crate) fn upcoming(&self) -> Option<&T> {
        self.tasks.get(AHEAD / 2)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.tasks.iter()
    }

    #[inline(always)]
    pub(super) fn push(&mut self, task: T) -> Ticket {
        self.tasks.push(task);
        self.issued += 1;
        if self.issued % AHEAD == 2 {
            self.claim_lines();
        }
        Ticket { serial: self.key.serial + self.issued as u64 - 1, ..self.key }
    }

    /// A reused chunk is in the cache of the worker that emptied it, and each unlock waits for its
    /// slot's line to come back. This way many come back in one wait.
    #[inline(never)]
    fn claim_lines(&mut self) {
        let spare = self.tasks.spare();
        let slots = &spare[..spare.len().min(2 * AHEAD)];
        for at in (0..size_of_val(slots)).step_by(64) {
            prefetch::for_write(slots.as_ptr().cast::<u8>().wrapping_add(at));
        }
    }

    fn is_removed(&self, offset: usize) -> bool {
        self.removed[offset / 64] >> (offset % 64) & 1 != 0
    }

    /// Where the task that got `ticket`, one of this chunk's, is now.
    pub(super) fn index_of(&self, ticket: Ticket) -> Option<usize> {
        let offset = (ticket.serial - self.key.serial) as usize;
        if offset >= self.issued || self.is_removed(offset) {
            return None;
        }
        let words = [self.removed[offset / 64] >> (offset % 64)].into_iter();
        let words = words.chain(self.removed[offset / 64 + 1..].iter().copied());
        // Most are zero, and counting bits is slow unless the build asks for a newer CPU.
        let gaps: u32 = words.filter(|&word| word != 0).map(u64::count_ones).sum();
        self.len().checked_sub(self.issued - offset - gaps as usize)
    }

    /// The tasks with their tickets, newest first.
    pub(super) fn entries(&self) -> impl Iterator<Item = (Ticket, &T)> {
        let offsets = (0..self.issued).rev().filter(|&offset| !self.is_removed(offset));
        let tickets = offsets.map(|n| Ticket { serial: self.key.serial + n as u64, ..self.key });
        tickets.zip(self.tasks.iter().rev())
    }

    /// Closes the gap as well, so removals leave nothing behind to pile up.
    #[inline(always)]
    pub(crate) fn remove(&mut self, ticket: Ticket) -> Option<T> {
        let task = self.tasks.remove(self.index_of(ticket)?);
        let offset = (ticket.serial - self.key.serial) as usize;
        self.removed[offset / 64] |= 1 << (offset % 64);
        task
    }

    /// Moves the tasks that pass `test` to `out`, oldest first.
    pub(super) fn extract(&mut self, test: &mut dyn FnMut(&T) -> bool, out: &mut Vec<T>) {
        let chosen = self.entries().filter(|(_, task)| test(task)).map(|(ticket, _)| ticket);
        let chosen: Vec<_> = chosen.collect();
        out.extend(chosen.into_iter().rev().filter_map(|ticket| self.remove(ticket)));
    }

    /// For a chunk that will take no more tasks.
    pub(super) fn trim(&mut self) {
        if self.len() * 4 <= self.tasks.capacity() {
            self.tasks.shrink_to_fit();
        }
    }
}
