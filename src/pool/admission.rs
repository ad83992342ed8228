//! The admission table: which step a task takes on a pool that is open to it.

use std::ops::{Deref, DerefMut};

use super::census::Census;
use super::{Entry, Intake, Place, Pool, Request, Route, Terms};
use crate::queue::{EagerTaskQueue, Load, QueueOrder, TaskQueue, Ticket};
use crate::sync::Arc;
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

    #[inline(always)]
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
    /// The task has its place, promised or waiting. The caller ends with [`Pool::announce`].
    Accepted(Place),
    StartWorker(Job),
    /// Every worker is still being spawned, and a task accepted now could be left with none.
    AwaitSpawn(Job),
    Full(Job, Census),
}

impl Intake {
    /// Steps 2 and 3: a free worker, or else the queue's `offer`.
    #[inline(always)]
    pub(super) fn offer(&mut self, census: Census, job: Job, priority: i32) -> Result<Ticket, Job> {
        let ticket = if census.has_free_worker() {
            self.queue.push_promised(job)
        } else {
            self.queue.offer(job, priority, census.load())?
        };
        self.admitted += 1;
        Ok(ticket)
    }

    /// Queues the task whatever the load.
    #[inline(always)]
    pub(super) fn push(&mut self, job: Job, priority: i32) -> Ticket {
        self.admitted += 1;
        self.queue.push(job, priority)
    }

    /// In every order but FIFO it matters whether a task is promised or queued. Only a new census
    /// can tell, unless so many are in the queue that no worker can be free.
    #[inline]
    pub(super) fn needs_new_census(&self, pool_size: usize) -> bool {
        self.queue.order() != QueueOrder::Fifo && self.queue.len() < pool_size
    }
}

impl Pool {
    fn place(
        self: &Arc<Self>,
        intake: &mut Intake,
        census: Census,
        job: Job,
        request: Request<'_>,
    ) -> Result<Place, Job> {
        match request.route {
            None => intake.offer(census, job, request.priority).map(Place::Queue),
            Some(route) => {
                let terms = self.terms(intake, census);
                match intake.source().fits(route, terms) {
                    true => Ok(Place::Source(self.push_to_source(intake, job, route))),
                    false => Err(job),
                }
            }
        }
    }

    /// Steps 2 and 3 for a task that waits in the source. One that the source holds back can use no
    /// worker, so it only needs room.
    #[inline(always)]
    pub(super) fn terms(&self, intake: &Intake, census: Census) -> Terms {
        Terms {
            room: census.without_growth().room(intake.limits.capacity),
            must_be_held: self.grows_first(census) && !census.has_free_worker(),
        }
    }

    #[inline]
    fn grows_first(&self, census: Census) -> bool {
        self.config.admission == Admission::Eager && census.can_grow()
    }

    /// Gives the task a place whatever the load.
    pub(super) fn push(
        self: &Arc<Self>,
        intake: &mut Intake,
        job: Job,
        request: Request<'_>,
    ) -> Place {
        if let Some(route) = request.route {
            return Place::Source(self.push_to_source(intake, job, route));
        }
        Place::Queue(intake.push(job, request.priority))
    }

    #[inline]
    pub(super) fn push_to_source(
        self: &Arc<Self>,
        intake: &mut Intake,
        job: Job,
        route: &Route,
    ) -> Entry {
        let entry = intake.source().push(route, job);
        self.count_pushed(intake);
        entry
    }

    /// For a task that the source has just taken.
    #[inline(always)]
    pub(super) fn count_pushed(self: &Arc<Self>, intake: &mut Intake) {
        self.recount(intake);
        // Time may have made others on its route ready too.
        intake.must_grow = intake.must_grow && intake.workers_wanted(self.last_census(intake)) > 0;
    }

    /// The last census, unless [`admit`](Self::admit) might do more than steps 2 and 3. A task that
    /// passes those by this census would have passed there, as nearly every task on a busy pool does.
    #[inline(always)]
    pub(super) fn quick_census(&self, intake: &Intake) -> Option<Census> {
        let census = self.last_census(intake);
        if self.ctl().is_shut_down()
            || intake.outage.is_on()
            || census.pool_size < intake.limits.core
            || census.pool_size == intake.threads.spawning
        {
            return None;
        }
        let waiters = intake.line.len();
        let concerns_line = waiters > 0 && {
            let room = census.room(intake.limits.capacity);
            room.total() <= waiters
                || intake.is_lapped(None)
                || intake.line.is_left_to_futures(room)
        };
        (!concerns_line).then_some(census)
    }

    /// How many more plain tasks would be accepted quickly, and all in the same way, after one that was.
    #[inline]
    pub(super) fn places_left(&self, intake: &Intake) -> usize {
        let census = self.last_census(intake);
        let room = census.without_growth().room(intake.limits.capacity);
        if intake.line.len() > 0 || intake.needs_new_census(census.pool_size) {
            0
        } else if self.grows_first(census) {
            room.workers
        } else {
            room.total()
        }
    }

    /// The whole table. With `may_grow` false, after a thread has failed to start, the pool is
    /// treated as if it were at max.
    pub(super) fn admit(
        self: &Arc<Self>,
        intake: &mut Intake,
        job: Job,
        request: Request<'_>,
        may_grow: bool,
    ) -> Step {
        let mut census = self.census(intake);
        if !may_grow {
            census = census.without_growth();
        }
        let is_held = request.route.is_some_and(|route| intake.source().would_hold(route));
        let can_grow = census.can_grow() && !is_held;

        if can_grow && census.pool_size < intake.limits.core.max(1) {
            return Step::StartWorker(job);
        }
        if census.pool_size == 0 && !is_held {
            return Step::Full(job, census);
        }
        let unproven = census.pool_size == intake.threads.spawning && !is_held;
        match self.place(intake, census, job, request) {
            Ok(place) if unproven => {
                Step::AwaitSpawn(self.withdraw(intake, place).expect("it was just placed"))
            }
            Ok(place) => Step::Accepted(place),
            Err(job) if can_grow => Step::StartWorker(job),
            Err(job) if unproven => Step::AwaitSpawn(job),
            Err(job) => Step::Full(job, census),
        }
    }
}
