//! The admission table: which step a task takes on a pool that is open to it.

use std::ops::{Deref, DerefMut};

use super::census::Census;
use super::{Intake, Pool};
use crate::queue::{EagerTaskQueue, Load, QueueOrder, TaskQueue, Ticket};
use crate::task::Job;

/// What a pool at or above core does with a task when no worker is free.
///
/// ```
/// use std::sync::{Arc, RwLock};
/// use eager_pool::{Admission, ThreadPool};
///
/// for (admission, threads, queued) in [(Admission::Standard, 1, 3), (Admission::Eager, 4, 0)] {
///     let pool = ThreadPool::builder().admission(admission).core_threads(1).max_threads(4).build()?;
///     let gate = Arc::new(RwLock::new(()));
///     let closed = gate.write().unwrap();
///     for _ in 0..4 {
///         let gate = gate.clone();
///         pool.execute(move || drop(gate.read()))?;
///     }
///     let stats = pool.stats();
///     drop(closed);
///     assert_eq!((stats.pool_size, stats.queued), (threads, queued));
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Admission {
    /// Queue it, and start a thread only when the queue is full. This is the JDK's order.
    Standard,
    /// Start a thread, and queue it only when the pool is at max. This is Dubbo's order.
    #[default]
    Eager,
}

pub(super) enum Queue {
    Standard(TaskQueue<Job>),
    Eager(EagerTaskQueue<Job>),
}

impl Queue {
    pub(super) fn new(admission: Admission, capacity: Option<usize>, order: QueueOrder) -> Self {
        match admission {
            Admission::Standard => Self::Standard(TaskQueue::new(capacity, order)),
            Admission::Eager => Self::Eager(EagerTaskQueue::new(capacity, order)),
        }
    }

    #[inline]
    fn offer(&mut self, job: Job, priority: i32, load: Load) -> Result<Ticket, Job> {
        match self {
            Self::Standard(queue) => queue.offer(job, priority, load),
            Self::Eager(queue) => queue.offer(job, priority, load),
        }
    }
}

/// Apart from `offer`, the two are the same.
impl Deref for Queue {
    type Target = TaskQueue<Job>;

    #[inline]
    fn deref(&self) -> &TaskQueue<Job> {
        let (Self::Standard(queue) | Self::Eager(EagerTaskQueue(queue))) = self;
        queue
    }
}

impl DerefMut for Queue {
    #[inline]
    fn deref_mut(&mut self) -> &mut TaskQueue<Job> {
        let (Self::Standard(queue) | Self::Eager(EagerTaskQueue(queue))) = self;
        queue
    }
}

pub(super) enum Step {
    /// The task is in the queue, promised or waiting. The caller sees that a worker comes.
    Accepted(Ticket),
    StartWorker(Job),
    /// Every worker is still being spawned, and a task accepted now could be left with none.
    AwaitSpawn(Job),
    Full(Job, Census),
}

impl Intake {
    /// Steps 2 and 3: a free worker, or else the queue's `offer`.
    #[inline]
    fn place(&mut self, census: Census, job: Job, priority: i32) -> Result<Ticket, Job> {
        let ticket = if census.has_free_worker() {
            self.queue.push_promised(job)
        } else {
            self.queue.offer(job, priority, census.load())?
        };
        self.admitted += 1;
        Ok(ticket)
    }
}

impl Pool {
    /// Accepts the task if even the last census shows a place for it, as it does for nearly every
    /// task on a busy pool. [`admit`](Self::admit) would have done the same.
    #[inline]
    pub(super) fn admit_quickly(&self, intake: &mut Intake, job: Job) -> Result<Ticket, Job> {
        let census = self.last_census(intake);
        // In priority order it matters whether a task is promised or queued, and only a new census
        // can tell.
        if census.pool_size < intake.limits.core
            || census.pool_size == intake.crew.spawning
            || intake.queue.order() != QueueOrder::Fifo
        {
            return Err(job);
        }
        intake.place(census, job, 0)
    }

    /// The whole table. With `may_grow` false, after the OS has refused a thread, the pool is
    /// treated as if it were at max.
    pub(super) fn admit(
        &self,
        intake: &mut Intake,
        job: Job,
        priority: i32,
        may_grow: bool,
    ) -> Step {
        let mut census = self.census(intake);
        if !may_grow {
            census = census.without_growth();
        }
        let can_grow = census.pool_size < census.max;

        if can_grow && census.pool_size < intake.limits.core.max(1) {
            return Step::StartWorker(job);
        }
        if census.pool_size == 0 {
            return Step::Full(job, census);
        }
        let unproven = census.pool_size == intake.crew.spawning;
        match intake.place(census, job, priority) {
            Ok(ticket) if unproven => {
                intake.admitted -= 1;
                Step::AwaitSpawn(intake.queue.remove(ticket).expect("it was just placed"))
            }
            Ok(ticket) => Step::Accepted(ticket),
            Err(job) if can_grow => Step::StartWorker(job),
            Err(job) if unproven => Step::AwaitSpawn(job),
            Err(job) => Step::Full(job, census),
        }
    }
}
