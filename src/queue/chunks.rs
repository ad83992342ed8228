//! A queue's storage: chunks in the order of their tickets, which is the order of service.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Bound;
use std::time::Instant;

use super::buffer::Buffer;
use super::chunk::{Chunk, CHUNK};
use super::Ticket;

/// Ranks that can be pushed to without a search of the tree.
const MOST_OPEN: usize = 8;
/// Buffers kept for reuse: enough that a queue of the default capacity stops allocating.
const SPARES: usize = 7;

pub(crate) struct Chunks<T> {
    /// Those that still take tasks, each newer than every sealed one of its rank. None is full.
    open: Vec<Chunk<T>>,
    len: usize,
    /// By key. None is empty.
    sealed: BTreeMap<Ticket, Chunk<T>>,
    spares: Vec<Buffer<T>>,
    next_serial: u64,
}

impl<T> Chunks<T> {
    pub(super) fn new() -> Self {
        Self {
            open: Vec::new(),
            len: 0,
            sealed: BTreeMap::new(),
            spares: Vec::new(),
            next_serial: 0,
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(super) fn push(&mut self, rank: i64, task: T) -> Ticket {
        let index = self.open.iter().position(|chunk| chunk.key.rank == rank);
        let index = index.unwrap_or_else(|| self.open_chunk(rank));
        self.len += 1;
        let chunk = &mut self.open[index];
        let ticket = chunk.push(task);
        if chunk.is_full() {
            self.seal(index);
        }
        ticket
    }

    #[inline(never)]
    fn open_chunk(&mut self, rank: i64) -> usize {
        if self.open.len() == MOST_OPEN {
            self.seal(0);
        }
        // Another rank may never get a second task, so its buffer grows as it fills.
        let size = if rank == 0 { CHUNK } else { 1 };
        let tasks = self.spares.pop().unwrap_or_else(|| Buffer::with_capacity(size));
        self.next_serial += CHUNK as u64;
        self.open.push(Chunk::new(Ticket { rank, serial: self.next_serial }, tasks));
        self.open.len() - 1
    }

    #[inline(never)]
    fn seal(&mut self, index: usize) {
        let mut chunk = self.open.remove(index);
        if !chunk.is_empty() {
            chunk.trim();
        }
        self.keep(chunk);
    }

    fn keep(&mut self, chunk: Chunk<T>) {
        if !chunk.is_empty() {
            self.sealed.insert(chunk.key, chunk);
        } else if self.spares.len() < SPARES && chunk.tasks.capacity() > 0 {
            let mut spare = chunk.tasks;
            spare.compact();
            self.spares.push(spare);
        }
    }

    /// The first chunk with a task whose key is within `from`.
    fn first_from(&self, from: Bound<Ticket>) -> Option<&Chunk<T>> {
        use std::ops::RangeBounds;

        let range = (from, Bound::Unbounded);
        let open = self.open.iter().filter(|chunk| !chunk.is_empty() && range.contains(&chunk.key));
        let sealed = self.sealed.range(range).next().map(|(_, chunk)| chunk);
        open.chain(sealed).min_by_key(|chunk| chunk.key)
    }

    /// The last chunk with a task whose rank is below `rank`.
    fn last_below(&self, rank: i64) -> Option<&Chunk<T>> {
        let open = self.open.iter().filter(|chunk| !chunk.is_empty() && chunk.key.rank < rank);
        let sealed = self.sealed.range(..Ticket { rank, serial: 0 }).next_back();
        open.chain(sealed.map(|(_, chunk)| chunk)).max_by_key(|chunk| chunk.key)
    }

    /// In order, from the one with this key or the next.
    pub(crate) fn iter_from(&self, key: Ticket) -> impl Iterator<Item = &Chunk<T>> {
        let first = self.first_from(Bound::Included(key));
        std::iter::successors(first, |chunk| self.first_from(Bound::Excluded(chunk.key)))
    }

    fn first(&self) -> Option<&Chunk<T>> {
        self.first_from(Bound::Unbounded)
    }

    fn get(&self, ticket: Ticket) -> Option<&Chunk<T>> {
        let key = ticket.chunk();
        self.open.iter().find(|chunk| chunk.key == key).or_else(|| self.sealed.get(&key))
    }

    /// Lets `change` take tasks out of the chunk that issued `ticket`, if that is still here.
    #[inline(always)]
    fn change<R>(&mut self, ticket: Ticket, change: impl FnOnce(&mut Chunk<T>) -> R) -> Option<R> {
        let key = ticket.chunk();
        let open = self.open.iter_mut().find(|chunk| chunk.key == key);
        let is_open = open.is_some();
        let chunk = open.or_else(|| self.sealed.get_mut(&key))?;
        let before = chunk.len();
        let result = change(chunk);
        self.len -= before - chunk.len();
        match (is_open, chunk.is_empty()) {
            (true, _) => {}
            (false, false) => chunk.trim(),
            (false, true) => self.sealed.remove(&key).map_or((), |chunk| self.keep(chunk)),
        }
        Some(result)
    }

    /// The next task, with its rank.
    pub(super) fn peek(&self) -> Option<(i64, &T)> {
        self.first().and_then(|chunk| Some((chunk.key.rank, chunk.tasks.first()?)))
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        self.change(self.first()?.key, Chunk::pop)?
    }

    /// Takes the task that would have been the last.
    pub(crate) fn pop_last(&mut self) -> Option<T> {
        let (ticket, _) = self.last_below(i64::MAX)?.entries().next()?;
        self.remove(ticket)
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, ticket: Ticket) -> Option<T> {
        self.change(
            ticket,
            #[inline(always)]
            |chunk| chunk.remove(ticket),
        )?
    }

    /// Moves every task that passes `test` to `out`, in order.
    pub(crate) fn extract(&mut self, test: &mut dyn FnMut(&T) -> bool, out: &mut Vec<T>) {
        for key in self.iter_from(Ticket::FIRST).map(Chunk::key).collect::<Vec<_>>() {
            self.change(key, |chunk| chunk.extract(test, out));
        }
    }

    /// Trades an empty chunk for the first one, and gives that one's key.
    pub(super) fn trade(&mut self, empty: &mut Chunk<T>) -> Option<Ticket> {
        let Some(key) = self.first().map(Chunk::key) else {
            // The last buffer of a backlog is the newest, and would keep the heap from shrinking.
            if self.spares.len() == SPARES {
                *empty = Chunk::default();
            }
            return None;
        };
        let first = match self.open.iter().position(|chunk| chunk.key == key) {
            Some(index) => self.open.remove(index),
            None => self.sealed.remove(&key)?,
        };
        self.len -= first.len();
        self.keep(mem::replace(empty, first));
        Some(key)
    }

    /// Takes back what is left of a chunk that was traded.
    pub(super) fn restore(&mut self, chunk: Chunk<T>) {
        self.len += chunk.len();
        self.keep(chunk);
    }

    /// How many tasks are ahead of the one that got `ticket`, counted no further than `most`.
    pub(crate) fn position(&self, ticket: Ticket, most: usize) -> Option<usize> {
        let mut ahead = self.get(ticket)?.index_of(ticket)?;
        for chunk in self.iter_from(Ticket::FIRST) {
            if ahead >= most || chunk.key == ticket.chunk() {
                break;
            }
            ahead += chunk.len();
        }
        Some(ahead.min(most))
    }

    /// The ticket of the task that has `ahead` others ahead of it.
    pub(super) fn ticket_at(&self, mut ahead: usize) -> Option<Ticket> {
        for chunk in self.iter_from(Ticket::FIRST) {
            if ahead < chunk.len() {
                return chunk.entries().nth(chunk.len() - 1 - ahead).map(|(ticket, _)| ticket);
            }
            ahead -= chunk.len();
        }
        None
    }

    /// The ranks that have tasks, last first.
    pub(super) fn ranks(&self) -> impl Iterator<Item = i64> + '_ {
        let below = |rank| self.last_below(rank).map(|chunk| chunk.key.rank);
        std::iter::successors(below(i64::MAX), move |&rank| below(rank))
    }
}

/// # Deadlines
///
/// Each chunk knows its earliest, so one alarm serves a whole chunk.
impl<T> Chunks<T> {
    /// Notes the deadline of the task that got `ticket`. True if it is its chunk's earliest.
    #[inline]
    pub(crate) fn note_deadline(&mut self, ticket: Ticket, deadline: Instant) -> bool {
        let key = ticket.chunk();
        let open = self.open.iter_mut().find(|chunk| chunk.key == key);
        let Some(chunk) = open.or_else(|| self.sealed.get_mut(&key)) else { return false };
        let is_earliest = chunk.deadline.map_or(true, |earliest| deadline < earliest);
        if is_earliest {
            chunk.deadline = Some(deadline);
        }
        is_earliest
    }

    pub(crate) fn earliest_deadline(&self, ticket: Ticket) -> Option<Instant> {
        self.get(ticket)?.deadline
    }

    /// Moves the late tasks of `ticket`'s chunk to `out`, and gives the earliest deadline left.
    pub(crate) fn expire(
        &mut self,
        ticket: Ticket,
        now: Instant,
        deadline_of: impl Fn(&T) -> Option<Instant>,
        out: &mut Vec<T>,
    ) -> Option<Instant> {
        self.change(ticket, |chunk| {
            chunk.extract(&mut |task| deadline_of(task).is_some_and(|at| at <= now), out);
            chunk.deadline = chunk.tasks.iter().filter_map(deadline_of).min();
            chunk.deadline
        })?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(tasks: usize) -> (Chunks<usize>, Vec<Ticket>) {
        let mut chunks = Chunks::new();
        let tickets = (0..tasks).map(|task| chunks.push(0, task)).collect();
        (chunks, tickets)
    }

    #[test]
    fn a_backlog_leaves_a_chunk_at_a_time_and_only_the_spares_stay() {
        let (mut chunks, _) = filled(100 * CHUNK + 3);
        let mut front = Chunk::default();
        for expected in [CHUNK; 100].into_iter().chain([3, 0]) {
            chunks.trade(&mut front);
            assert_eq!(std::iter::from_fn(|| front.pop()).count(), expected);
        }
        assert_eq!((chunks.len(), chunks.spares.len(), chunks.sealed.len()), (0, SPARES, 0));
    }

    #[test]
    fn a_chunk_shrinks_once_three_quarters_of_it_are_removed() {
        let (mut chunks, tickets) = filled(CHUNK + 1);
        let capacity = |chunks: &Chunks<_>| chunks.first().unwrap().tasks.capacity();
        for &ticket in &tickets[..CHUNK - CHUNK / 4] {
            assert_eq!(capacity(&chunks), CHUNK);
            chunks.remove(ticket).unwrap();
        }
        assert_eq!(capacity(&chunks), CHUNK / 4);
    }

    #[test]
    fn a_ticket_finds_its_task_whatever_has_left_on_either_side() {
        let (mut chunks, tickets) = filled(600);
        assert_eq!((chunks.pop(), chunks.pop_last()), (Some(0), Some(599)));
        let mut odd = Vec::new();
        chunks.extract(&mut |task| task % 2 == 1, &mut odd);
        assert_eq!(odd, (1..599).step_by(2).collect::<Vec<_>>());
        for (task, &ticket) in tickets.iter().enumerate() {
            let ahead = (task > 0 && task % 2 == 0).then(|| task / 2 - 1);
            assert_eq!(chunks.position(ticket, usize::MAX), ahead);
            assert_eq!(ahead.and_then(|ahead| chunks.ticket_at(ahead)), ahead.map(|_| ticket));
        }
    }
}
