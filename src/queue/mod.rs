//! The queues behind the two admission orders.
//!
//! A task that finds no free worker is *offered* to the pool's queue, and the pool starts a thread
//! only if the offer fails. So the queue decides the order: a [`TaskQueue`] accepts while it has
//! room, and an [`EagerTaskQueue`] also declines while the pool can still grow.
//!
//! A pool makes its own queue from [`Builder::admission`](crate::Builder::admission), and keeps it
//! behind a lock. You need these types only to study or simulate admission.

mod eager;
mod fifo;
mod standard;
#[cfg(test)]
mod tests;

pub use self::eager::EagerTaskQueue;
pub(crate) use self::fifo::{Chunk, CHUNK};
pub use self::standard::TaskQueue;

/// The order in which queued tasks start.
///
/// ```
/// use eager_pool::{QueueOrder, ThreadPool};
///
/// let pool = ThreadPool::builder().queue_order(QueueOrder::Priority).build()?;
/// pool.task().priority(10).execute(|| println!("ahead of every queued task below 10"))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum QueueOrder {
    /// Oldest first. Priorities are ignored.
    #[default]
    Fifo,
    /// Highest priority first, and oldest first among equals.
    Priority,
}

/// What a queue is told about its pool along with an offer.
///
/// ```
/// use eager_pool::queue::Load;
///
/// let can_grow = Load { pool_size: 2, max_threads: 8, queued: 0 };
/// assert!(can_grow.pool_size < can_grow.max_threads);
/// ```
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
// The derived order is the order of service in a priority queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket {
    /// A whole word, since a half one makes the compiler move every task that shares a `Result` with
    /// a ticket in misaligned pieces.
    priority: std::cmp::Reverse<i64>,
    serial: u64,
}
