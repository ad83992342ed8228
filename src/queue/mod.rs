//! The queues behind the two admission orders.
//!
//! A task that finds no free worker is *offered* to the pool's queue, and the pool starts a thread
//! only if the offer fails. So the queue decides the order: a [`TaskQueue`] accepts while it has
//! room, and an [`EagerTaskQueue`] also declines while the pool can still grow.
//!
//! A pool makes its own queue from [`Builder::admission`](crate::Builder::admission), and keeps it
//! behind a lock. You need these types only to study or simulate admission.

mod buffer;
mod chunk;
mod chunks;
mod eager;
mod sorted;
mod standard;
#[cfg(test)]
mod tests;

pub(crate) use self::chunk::{Chunk, CHUNK};
pub use self::eager::EagerTaskQueue;
pub(crate) use self::sorted::Sorted;
pub use self::standard::TaskQueue;

/// The order in which queued tasks start.
///
/// ```
/// use eager_pool::queue::{Load, TaskQueue};
/// use eager_pool::QueueOrder;
///
/// let mut queue = TaskQueue::new(None, QueueOrder::Priority);
/// let load = Load { pool_size: 1, max_threads: 1, queued: 0 };
/// queue.offer("report", 0, load)?;
/// queue.offer("refund", 10, load)?;
/// assert_eq!(queue.poll(), Some("refund"));
/// # Ok::<(), &str>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum QueueOrder {
    /// Oldest first. Priorities are ignored.
    #[default]
    Fifo,
    /// Highest priority first, and oldest first among equals.
    Priority,
    /// Oldest first while the queue keeps up, and newest first once its oldest task has waited
    /// longer than a typical task takes. So under overload, what is served is fresh and the rest
    /// expires. It needs a [default deadline](crate::Builder::start_within), and ignores priorities.
    ///
    /// A task with no deadline, such as a scope's, is served as soon as it is the oldest.
    Adaptive,
}

/// What a queue is told about its pool along with an offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Load {
    /// Live workers, those still starting included.
    pub pool_size: usize,
    /// The most workers that the pool may have.
    pub max_threads: usize,
    /// Tasks that count against the capacity. This is not the queue's length, since a task that
    /// was promised to a free worker passes through the queue without taking up room.
    pub queued: usize,
}

/// Names one accepted task, so that it can be taken back out.
///
/// ```
/// use eager_pool::queue::{Load, TaskQueue};
/// use eager_pool::QueueOrder;
///
/// let mut queue = TaskQueue::new(None, QueueOrder::Fifo);
/// let ticket = queue.offer("report", 0, Load { pool_size: 1, max_threads: 1, queued: 0 })?;
/// assert_eq!(queue.remove(ticket), Some("report"));
/// assert_eq!(queue.remove(ticket), None);
/// # Ok::<(), &str>(())
/// ```
// The derived order is the order of service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket {
    /// A whole word, since a half one makes the compiler move every task that shares a `Result` with
    /// a ticket in misaligned pieces.
    rank: i64,
    serial: u64,
}

impl Ticket {
    /// Before every ticket that is issued.
    pub(crate) const FIRST: Self = Self { rank: i64::MIN, serial: 0 };

    /// The key of the chunk that issued it.
    #[inline]
    fn chunk(self) -> Self {
        Self { serial: self.serial - self.serial % CHUNK as u64, ..self }
    }
}
