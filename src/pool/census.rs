//! How loaded the pool is. Free workers and queued tasks are never counted on their own: both
//! follow from the number of unfinished tasks, so they can't disagree.

use std::thread::Thread;
use std::time::Duration;

use super::outlet::Outlet;
use super::{Entry, Intake, Limits, Pool, Room, Stats};
use crate::queue::{Load, Ticket};
use crate::sync::Ordering;
use crate::task::current::Started;
use crate::task::{Job, Label};

#[derive(Clone, Copy)]
pub(super) struct Census {
    pub(super) pool_size: usize,
    max: usize,
    /// Workers that hold a task or may take one. Below `pool_size` only while idle workers above
    /// a lowered max have yet to retire.
    serving: usize,
    /// Tasks that are running, promised or queued, but for those that the source holds back.
    pub(super) unfinished: usize,
    /// A follower that has been promised a worker may be held too, and then is counted twice.
    held: usize,
}

impl Census {
    #[inline]
    fn new(intake: &Intake, pool_size: usize, running: usize) -> Self {
        let max = intake.limits.max;
        let serving = pool_size.min(max).max(running);
        Self {
            pool_size,
            max,
            serving,
            unfinished: usize::try_from(intake.admitted - intake.finished_seen)
                .unwrap_or(usize::MAX),
            held: intake.backlog.held + intake.backlog.followers.min(serving),
        }
    }

    #[inline]
    pub(super) fn has_free_worker(self) -> bool {
        self.unfinished < self.serving
    }

    #[inline]
    pub(super) fn can_grow(self) -> bool {
        self.pool_size < self.max
    }

    /// Tasks that could start if they had a worker.
    #[inline]
    pub(super) fn unpromised(self) -> usize {
        self.unfinished.saturating_sub(self.serving)
    }

    /// Workers that are running a task or have been promised one.
    #[inline]
    pub(super) fn active(self) -> usize {
        self.unfinished - self.unpromised()
    }

    #[inline]
    pub(super) fn load(self) -> Load {
        let queued = self.unpromised() + self.held;
        Load { pool_size: self.pool_size, max_threads: self.max, queued }
    }

    /// The same load on a pool that is taken to be at max, as after a refused thread.
    #[inline]
    pub(super) fn without_growth(self) -> Self {
        Self { max: self.max.min(self.pool_size), ..self }
    }

    #[inline]
    pub(super) fn room(self, capacity: Option<usize>) -> Room {
        Room {
            // A task can have a new thread even while the queue is over its capacity.
            workers: self.serving - self.active() + self.max.saturating_sub(self.pool_size),
            queue: capacity.unwrap_or(usize::MAX).saturating_sub(self.load().queued),
            unpromised: self.unpromised(),
        }
    }
}

impl Room {
    /// For asking whether a route is full by a limit of its own.
    pub(super) const ENDLESS_QUEUE: Self =
        Self { workers: 0, queue: usize::MAX, unpromised: usize::MAX };

    /// How many more tasks the pool would accept.
    pub(super) fn total(self) -> usize {
        self.workers.saturating_add(self.queue)
    }
}

impl Pool {
    /// The load as last seen, which costs no look at the workers' side. It can only overstate, so
    /// a task that fits by this census does fit.
    #[inline]
    pub(super) fn last_census(&self, intake: &Intake) -> Census {
        Census::new(intake, self.ctl().workers(), 0)
    }

    /// The load now.
    #[inline]
    pub(super) fn census(&self, intake: &mut Intake) -> Census {
        if self.ctl().workers() > intake.limits.max
            || !intake.streaks.is_empty()
            || intake.backlog.followers > 0
        {
            return self.held_census(intake, &mut self.outlet.lock());
        }
        // Relaxed: nothing else is read on the strength of this count, and a finish that happened
        // before this call, such as one whose result the caller has seen, can't be missed.
        intake.finished_seen = self.outlet.finished.load(Ordering::Relaxed);
        self.last_census(intake)
    }

    /// The load now, and for as long as the caller holds both locks.
    pub(super) fn held_census(&self, intake: &mut Intake, outlet: &mut Outlet) -> Census {
        intake.count_streaks(outlet, |_| false);
        intake.enrol_followers(outlet);
        intake.finished_seen = outlet.finished;
        Census::new(intake, self.ctl().workers(), outlet.running)
    }

    pub(super) fn snapshot(&self, intake: &Intake, outlet: &Outlet, census: Census) -> Stats {
        let Intake { limits, counters, .. } = intake;
        let fates = counters.fates + outlet.fates();
        let active = census.active();
        let mut stats = Stats {
            core_threads: limits.core,
            max_threads: limits.ceiling,
            working_limit: limits.max,
            pool_size: census.pool_size,
            largest_pool_size: intake.threads.largest,
            active,
            idle: census.pool_size - active,
            stand_ins: intake.stand_ins.count(),
            queued: census.load().queued,
            queue_capacity: limits.capacity,
            waiting_submitters: counters.waiting_submitters,
            pending_timers: 0,
            submitted: counters.submitted,
            completed: fates.completed,
            panicked: fates.panicked,
            rejected: counters.rejected,
            discarded: fates.discarded,
            forwarded: counters.forwarded,
            cancelled: fates.cancelled,
            expired: fates.expired,
            ran_on_caller: counters.ran_on_caller,
            spawn_failures: counters.spawn_failures,
        };
        self.layers.report(&mut stats);
        stats
    }
}

/// A task that a thread is running now.
pub(crate) struct RunningTask {
    pub(crate) task: Started,
    pub(crate) thread: Thread,
    /// With the thread, it tells this run from any other.
    pub(crate) serial: u64,
}

/// # Reading the load
impl Pool {
    pub(crate) fn stats(&self) -> Stats {
        let mut intake = self.lock();
        let mut outlet = self.outlet.lock();
        let census = self.held_census(&mut intake, &mut outlet);
        self.snapshot(&intake, &outlet, census)
    }

    pub(crate) fn limits(&self) -> Limits {
        self.lock().limits
    }

    pub(crate) fn policy(&self) -> super::RejectionPolicy {
        self.lock().policy.clone()
    }

    /// Whether more tasks wait than the capacity allows.
    pub(crate) fn is_overfull(&self) -> bool {
        let mut intake = self.lock();
        let queued = self.census(&mut intake).load().queued;
        intake.limits.capacity.is_some_and(|capacity| queued > capacity)
    }

    /// Whether another worker would have a task now: one that waits, or that another thread is running.
    pub(crate) fn has_backlog(&self) -> bool {
        let mut intake = self.lock();
        let room = self.census(&mut intake).room(None);
        room.unpromised + intake.detours > 0 || room.workers == 0 && intake.line.len() > 0
    }

    /// Whether anything [keeps the pool open](Self::keep_open).
    pub(crate) fn is_kept_open(&self) -> bool {
        self.lock().kept_open > 0
    }

    /// How many tasks are being run or dropped by threads other than the workers.
    pub(crate) fn detours(&self) -> usize {
        self.lock().detours
    }

    /// The CPU time of the threads that run tasks. It means something only as a difference.
    pub(crate) fn cpu_time(&self) -> Duration {
        self.lock().threads.cpu_time()
    }

    /// Tasks that run inside another count as that one.
    pub(crate) fn running(&self) -> Vec<RunningTask> {
        let outlet = self.outlet.lock();
        let tasks = outlet.slots.iter().filter_map(|(_, slot)| {
            Some(RunningTask { task: slot.task?, thread: slot.thread.clone(), serial: slot.serial })
        });
        tasks.collect()
    }

    /// Shows `visit` each task that has yet to start. The lock is let go every few thousand tasks,
    /// so some that come or go meanwhile are missed.
    pub(crate) fn visit_waiting(&self, mut visit: impl FnMut(Label)) {
        const CHUNKS: usize = 16;
        let mut labels = Vec::new();
        let mut in_queue = Some(Ticket::FIRST);
        let mut in_source = Some(Entry { route: 0, serial: 0 });
        // Or a submitter that outran this would keep it here for ever.
        let mut left = None;
        while (in_queue.is_some() || in_source.is_some()) && left != Some(0) {
            let mut intake = self.lock();
            self.recall_front(&mut intake);
            self.recall_streaks(&mut intake);
            let Intake { queue, backlog, source, .. } = &*intake;
            let left = left.get_or_insert(2 * (queue.len() + backlog.ready + backlog.held));
            if let Some(from) = in_queue {
                let mut chunks = queue.chunks.iter_from(from);
                let jobs = chunks.by_ref().take(CHUNKS).flat_map(|chunk| chunk.iter());
                labels.extend(jobs.map(Job::label));
                in_queue = chunks.next().map(|chunk| chunk.key());
            } else {
                let both = source.as_ref().zip(in_source);
                in_source = both
                    .and_then(|(source, at)| source.visit(at, &mut |job| labels.push(job.label())));
            }
            drop(intake);
            *left = left.saturating_sub(labels.len());
            labels.drain(..).for_each(&mut visit);
        }
    }
}
