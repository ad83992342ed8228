//! The queue that accepts while it has room.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use super::fifo::{Chunk, Fifo};
use super::{Load, QueueOrder, Ticket};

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
// Tasks leave in this order: `ahead`, the batch that the workers hold, `fifo`, `ranked`.
pub struct TaskQueue<T> {
    capacity: Option<usize>,
    order: QueueOrder,
    next_serial: u64,
    /// Tasks for which a worker was started.
    ahead: Chunk<T>,
    /// In FIFO order, every other task. In priority order, those promised to a free worker, which
    /// no later task may overtake.
    fifo: Fifo<T>,
    ranked: BTreeMap<Ticket, T>,
}

impl<T> TaskQueue<T> {
    /// An empty queue. A `capacity` of `None` is unbounded, and `Some(0)` accepts nothing.
    pub fn new(capacity: Option<usize>, order: QueueOrder) -> Self {
        Self {
            capacity,
            order,
            next_serial: 0,
            ahead: Chunk::default(),
            fifo: Fifo::new(),
            ranked: BTreeMap::new(),
        }
    }

    /// Queues `task` if there is room.
    ///
    /// # Errors
    ///
    /// Gives the task back if `load.queued` has reached the capacity.
    #[inline]
    pub fn offer(&mut self, task: T, priority: i32, load: Load) -> Result<Ticket, T> {
        if self.capacity.is_some_and(|capacity| load.queued >= capacity) {
            return Err(task);
        }
        Ok(self.push(task, priority))
    }

    /// Takes the task that is next in order.
    pub fn poll(&mut self) -> Option<T> {
        self.ahead
            .pop()
            .or_else(|| self.fifo.remove(self.fifo.first()?))
            .or_else(|| self.ranked.pop_first().map(|(_, task)| task))
    }

    /// Takes out the task that got `ticket`, if it is still here.
    pub fn remove(&mut self, ticket: Ticket) -> Option<T> {
        self.ahead
            .remove(ticket.serial)
            .or_else(|| self.fifo.remove(ticket.serial))
            .or_else(|| self.ranked.remove(&ticket))
    }

    /// The number of tasks held.
    pub fn len(&self) -> usize {
        self.ahead.len() + self.fifo.len() + self.ranked.len()
    }

    /// Whether no task is held.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// What the pool needs beyond offering. `batch` is the chunk that its workers have carried off.
impl<T> TaskQueue<T> {
    pub(crate) fn order(&self) -> QueueOrder {
        self.order
    }

    pub(crate) fn set_capacity(&mut self, capacity: Option<usize>) {
        self.capacity = capacity;
    }

    /// Queues a task whatever the capacity.
    #[inline]
    pub(crate) fn push(&mut self, task: T, priority: i32) -> Ticket {
        match self.order {
            QueueOrder::Fifo => self.push_promised(task),
            QueueOrder::Priority => self.push_ranked(task, priority),
        }
    }

    /// Adds a task that a free worker will take.
    #[inline]
    pub(crate) fn push_promised(&mut self, task: T) -> Ticket {
        let ticket = self.issue(0);
        self.fifo.push(ticket.serial, task);
        ticket
    }

    /// Adds a task that a worker was just started for.
    pub(crate) fn push_ahead(&mut self, task: T) -> Ticket {
        let ticket = self.issue(0);
        self.ahead.push(ticket.serial, task);
        ticket
    }

    #[inline(never)]
    fn push_ranked(&mut self, task: T, priority: i32) -> Ticket {
        let ticket = self.issue(priority);
        self.ranked.insert(ticket, task);
        ticket
    }

    #[inline]
    fn issue(&mut self, priority: i32) -> Ticket {
        self.next_serial += 1;
        Ticket { priority: Reverse(priority.into()), serial: self.next_serial }
    }

    /// Takes the next task, and refills `batch` if it has run out.
    pub(crate) fn poll_with(&mut self, batch: &mut Chunk<T>) -> Option<T> {
        if batch.is_empty() {
            self.fifo.refill(batch);
        }
        self.ahead.pop().or_else(|| batch.pop()).or_else(|| self.poll())
    }

    pub(crate) fn remove_with(&mut self, batch: &mut Chunk<T>, ticket: Ticket) -> Option<T> {
        batch.remove(ticket.serial).or_else(|| self.remove(ticket))
    }

    /// The task that should make way for a new one of `priority`, if any.
    ///
    /// Only the last `queued` tasks are really waiting: those before them have a worker coming.
    pub(crate) fn victim(
        &self,
        batch: &Chunk<T>,
        queued: usize,
        priority: i32,
        evictable: impl Fn(&T) -> bool,
    ) -> Option<Ticket> {
        match self.order {
            QueueOrder::Fifo => {
                let promised = (self.len() + batch.len()).saturating_sub(queued);
                let in_order = self.ahead.iter().chain(batch.iter()).chain(self.fifo.iter());
                let &(serial, _) = in_order.skip(promised).find(|(_, task)| evictable(task))?;
                Some(Ticket { priority: Reverse(0), serial })
            }
            QueueOrder::Priority => {
                let mut last_first = self.ranked.iter().rev().take(queued);
                let (lowest, _) = last_first.find(|(_, task)| evictable(task))?;
                let mut equals = self.ranked.range(Ticket { serial: 0, ..*lowest }..);
                let (&oldest, _) = equals.find(|(_, task)| evictable(task))?;
                (oldest.priority.0 <= priority.into()).then_some(oldest)
            }
        }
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
