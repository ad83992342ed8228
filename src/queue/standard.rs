//! The queue that accepts while it has room.

use std::{fmt, mem};

use super::chunks::Chunks;
use super::{Chunk, Load, QueueOrder, Ticket};

/// The rank of a task that a worker was started for. A queued task's is its priority, negated.
const AHEAD: i64 = i64::MIN;
/// The rank of a task that a free worker will take, in the orders in which it could be overtaken.
const PROMISED: i64 = i64::MIN + 1;

/// The queue of [`Admission::Standard`](crate::Admission::Standard): an offer succeeds while there
/// is room, so the pool grows past core only once the queue is full.
///
/// ```
/// use eager_pool::queue::{Load, TaskQueue};
/// use eager_pool::QueueOrder;
///
/// let mut queue = TaskQueue::new(Some(1), QueueOrder::Fifo);
/// let load = Load { pool_size: 1, max_threads: 8, queued: 0 };
/// assert!(queue.offer("first", 0, load).is_ok());
/// assert_eq!(queue.offer("second", 0, Load { queued: 1, ..load }), Err("second"));
/// assert_eq!(queue.poll(), Some("first"));
/// ```
pub struct TaskQueue<T> {
    capacity: Option<usize>,
    order: QueueOrder,
    /// The key of the chunk that the workers have carried off, which is ahead of all these.
    front: Option<Ticket>,
    pub(crate) chunks: Chunks<T>,
    /// No task of rank 0 before this may be evicted, so none is passed over twice.
    evictable_from: Ticket,
}

impl<T> TaskQueue<T> {
    /// An empty queue. A `capacity` of `None` is unbounded, and `Some(0)` accepts nothing.
    ///
    /// It takes a pool to know how long tasks run, so on its own an adaptive queue is oldest first.
    pub fn new(capacity: Option<usize>, order: QueueOrder) -> Self {
        Self { capacity, order, front: None, chunks: Chunks::new(), evictable_from: Ticket::FIRST }
    }

    /// Queues `task` if there is room.
    ///
    /// # Errors
    ///
    /// Gives the task back if `load.queued` has reached the capacity.
    #[inline(always)]
    pub fn offer(&mut self, task: T, priority: i32, load: Load) -> Result<Ticket, T> {
        if self.capacity.is_some_and(|capacity| load.queued >= capacity) {
            return Err(task);
        }
        Ok(self.push(task, priority))
    }

    /// Takes the task that is next in order.
    pub fn poll(&mut self) -> Option<T> {
        self.chunks.pop()
    }

    /// Takes out the task that got `ticket`, if it is still here.
    #[inline(always)]
    pub fn remove(&mut self, ticket: Ticket) -> Option<T> {
        self.chunks.remove(ticket)
    }

    /// The number of tasks held.
    #[inline]
    pub fn len(&self) -> usize {
        self.chunks.len()
    }

    /// Whether no task is held.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// What the pool needs beyond offering.
impl<T> TaskQueue<T> {
    #[inline]
    pub(crate) fn order(&self) -> QueueOrder {
        self.order
    }

    pub(crate) fn set_capacity(&mut self, capacity: Option<usize>) {
        self.capacity = capacity;
    }

    /// Queues a task whatever the capacity.
    #[inline(always)]
    pub(crate) fn push(&mut self, task: T, priority: i32) -> Ticket {
        self.chunks.push(self.rank(priority), task)
    }

    /// Adds a task that a free worker will take.
    #[inline(always)]
    pub(crate) fn push_promised(&mut self, task: T) -> Ticket {
        self.chunks.push(if self.order == QueueOrder::Fifo { 0 } else { PROMISED }, task)
    }

    /// Adds a task that a worker was just started for.
    pub(crate) fn push_ahead(&mut self, task: T) -> Ticket {
        self.chunks.push(AHEAD, task)
    }

    #[inline]
    fn rank(&self, priority: i32) -> i64 {
        if self.order == QueueOrder::Priority {
            -i64::from(priority)
        } else {
            0
        }
    }

    /// The next task, unless a worker is coming for it.
    pub(crate) fn next_waiting(&self) -> Option<&T> {
        self.chunks.peek().filter(|&(rank, _)| rank > PROMISED).map(|(_, task)| task)
    }

    /// Gives the workers the next chunk as their front, for the one that they have emptied.
    pub(crate) fn refill(&mut self, front: &mut Chunk<T>) {
        self.front = self.chunks.trade(front);
    }

    /// Takes back what is left of the front, so that every task can be reached from here.
    pub(crate) fn recall(&mut self, front: &mut Chunk<T>) {
        if self.front.take().is_some() && !front.is_empty() {
            self.chunks.restore(mem::take(front));
        }
    }

    #[inline]
    pub(crate) fn has_front(&self) -> bool {
        self.front.is_some()
    }

    #[inline]
    pub(crate) fn is_in_front(&self, ticket: Ticket) -> bool {
        self.front == Some(ticket.chunk())
    }

    #[inline]
    pub(crate) fn outranks_front(&self, ticket: Ticket) -> bool {
        self.front.is_some_and(|front| ticket.rank < front.rank)
    }

    /// The task that should make way for a new one of `priority`, if any. There must be no front.
    ///
    /// Only the last `queued` tasks are really waiting: those before them have a worker coming.
    pub(crate) fn victim(
        &mut self,
        queued: usize,
        priority: i32,
        is_evictable: impl Fn(&T) -> bool,
    ) -> Option<Ticket> {
        let first = self.chunks.ticket_at(self.len().saturating_sub(queued))?;
        let lowest = if self.order == QueueOrder::Priority { self.rank(priority) } else { 0 };
        for rank in self.chunks.ranks().take_while(|&rank| rank >= lowest.max(first.rank)) {
            let mut from = first.max(Ticket { rank, serial: 0 });
            if rank == 0 {
                from = from.max(self.evictable_from);
            }
            for chunk in self.chunks.iter_from(from.chunk()).take_while(|c| c.key.rank == rank) {
                let waiting = chunk.entries().take_while(|&(ticket, _)| ticket >= from);
                let mut waiting = waiting.peekable();
                let newest = waiting.peek().map(|&(ticket, _)| ticket);
                if let Some((oldest, _)) = waiting.filter(|(_, task)| is_evictable(task)).last() {
                    return Some(oldest);
                }
                self.evictable_from = newest.filter(|_| rank == 0).unwrap_or(self.evictable_from);
            }
        }
        None
    }
}

impl<T> fmt::Debug for TaskQueue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskQueue")
            .field("len", &self.len())
            .field("capacity", &self.capacity)
            .field("order", &self.order)
            .finish()
    }
}
