//! The workers' side of the pool: where they take tasks and count them finished.

use std::thread::Thread;
use std::time::{Duration, Instant};

use slab::Slab;

use super::stats::Fates;
use super::streak::Streak;
use super::{Batch, Entry, Intake, Pick, Pool, Run};
use crate::os::coarse_clock::CoarseInstant;
use crate::queue::{Chunk, QueueOrder};
use crate::sync::{self, Arc, AtomicU64, CachePadded, Moment, Mutex, MutexGuard, Ordering};
use crate::task::cell::Wakeup;
use crate::task::current::{self, Started};
use crate::task::{Ended, Fate, Job};

/// On one cache line with the start of the outlet, since each finish writes both.
#[repr(C)]
pub(super) struct SharedOutlet {
    /// A copy of [`Outlet::finished`] that submitters can read without the lock.
    pub(super) finished: AtomicU64,
    pub(super) outlet: Mutex<Outlet>,
}

impl SharedOutlet {
    pub(super) fn new(max: usize) -> Self {
        let (front, other_fates, slots, express) = Default::default();
        let outlet = Outlet {
            finished: 0,
            running: 0,
            front,
            worth_awaiting: 0,
            other_fates,
            watch: u64::MAX,
            max,
            slots,
            express,
        };
        Self { finished: AtomicU64::new(0), outlet: Mutex::new(outlet) }
    }

    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, Outlet> {
        self.outlet.lock()
    }
}

/// The order is kept, so that what every task touches is on few cache lines.
#[repr(C)]
pub(super) struct Outlet {
    /// Tasks that have ended on a worker. Raising it is what makes the worker free.
    pub(super) finished: u64,
    pub(super) running: usize,
    /// The first tasks of the queue, open to every worker. Refilled only under both locks.
    pub(super) front: Chunk<Job>,
    /// How many tasks could gather behind the front without a submitter running out of room. It is 0
    /// if some were there already.
    pub(super) worth_awaiting: usize,
    /// Those of the finished tasks that didn't complete.
    other_fates: Fates,
    /// Somebody's wait for room may be over once `finished` gets here. [`Pool::settle`] sets it.
    pub(super) watch: u64,
    /// A copy of the working limit.
    pub(super) max: usize,
    /// One for each thread that runs tasks.
    pub(super) slots: Slab<CachePadded<Slot>>,
    pub(super) express: Batch,
}

pub(super) struct Slot {
    pub(super) task: Option<Started>,
    /// Rises with each task.
    pub(super) serial: u64,
    pub(super) thread: Thread,
    pub(super) streak: Streak,
}

impl Outlet {
    pub(super) fn fates(&self) -> Fates {
        let Fates { panicked, cancelled, discarded, expired, .. } = self.other_fates;
        Fates {
            completed: self.finished - panicked - cancelled - discarded - expired,
            ..self.other_fates
        }
    }

    #[cold]
    #[inline(never)]
    fn record_other(&mut self, fate: Fate) {
        self.other_fates.record(fate);
    }

    /// Gives the calling thread a slot, until it removes it.
    pub(super) fn add_slot(&mut self, task: Option<Started>) -> usize {
        let serial = sync::unique_id() << 32;
        let (thread, streak) = (std::thread::current(), Streak::default());
        self.slots.insert(Slot { task, serial, thread, streak }.into())
    }

    pub(super) fn tasks(&self) -> impl Iterator<Item = Started> + '_ {
        self.slots.iter().filter_map(|(_, slot)| slot.task)
    }

    /// Counts `job` as running on the calling worker.
    #[inline(always)]
    pub(super) fn start(&mut self, slot: usize, job: &Job, at: CoarseInstant) {
        let (task, slot) = (Some(Started { label: job.label(), at }), &mut self.slots[slot]);
        (slot.task, slot.serial) = (task, slot.serial.wrapping_add(1));
        current::set(task);
        self.running += 1;
    }
}

/// A job that is about to run. The order is kept, for the same reason as a job's.
#[repr(C)]
pub(super) struct Taken {
    pub(super) job: Job,
    /// Set if it came from the source.
    pub(super) run: Option<Run>,
}

/// What is left once a worker has taken a task.
#[derive(Clone, Copy, Default)]
pub(super) struct Behind {
    /// Another worker could take one.
    pub(super) has_tasks: bool,
    /// The length of this worker's [streak](super::streak).
    pub(super) streak: usize,
}

/// What decides which task is next, beyond the queue's own order.
#[derive(Default)]
pub(super) struct Turns {
    pub(super) source_was_last: bool,
    /// Tasks that had a worker started for them because their routes were full. If it served another
    /// route, theirs would be past its limit.
    pub(super) owed: Vec<Entry>,
    /// A moving average of the tasks' run times, kept in adaptive order.
    typical: Option<Duration>,
}

impl Turns {
    pub(super) fn record(&mut self, run_time: Duration) {
        self.typical =
            Some(self.typical.map_or(run_time, |typical| (typical * 15 + run_time) / 16));
    }
}

impl Pool {
    /// Frees the worker, and only then shows the result, so that whoever sees the result also sees
    /// the free worker.
    #[inline(always)]
    pub(super) fn finish(&self, outlet: &mut Outlet, slot: usize, ended: Ended) -> Option<Wakeup> {
        if ended.fate != Fate::Completed {
            outlet.record_other(ended.fate);
        }
        outlet.slots[slot].task = None;
        outlet.running -= 1;
        outlet.finished += 1;
        // Relaxed: see `census`, which reads it.
        self.outlet.finished.store(outlet.finished, Ordering::Relaxed);
        ended.cell?.publish()
    }

    /// Takes the next task for the worker in `slot`. `now` is the time, if the caller has just read it.
    #[inline]
    pub(super) fn take(
        self: &Arc<Self>,
        intake: &mut Intake,
        slot: usize,
        now: &mut Option<Instant>,
    ) -> Option<(Taken, Behind)> {
        if intake.has_express_out || intake.backlog.express > 0 {
            if let Some(express) = self.take_express(intake, slot, now) {
                return Some(express);
            }
        }
        let shares_turns = intake.backlog.ready > 0;
        let mut taken = None;
        if let Some(entry) = intake.turns.owed.pop() {
            taken = self.take_from_source(
                intake,
                Pick::NextOn(entry),
                *now.get_or_insert_with(sync::now),
            );
        }
        // A task that has been promised a worker of its own isn't waiting for a turn.
        if shares_turns
            && taken.is_none()
            && (intake.queue.is_empty()
                || !intake.turns.source_was_last && intake.queue.next_waiting().is_some())
        {
            taken = self.take_from_source(intake, Pick::Any, *now.get_or_insert_with(sync::now));
        }
        intake.turns.source_was_last = taken.is_some();

        let mut outlet = self.outlet.lock();
        intake.finished_seen = outlet.finished;
        let taken = taken.or_else(|| {
            let job = if intake.queue.order() == QueueOrder::Adaptive {
                take_adaptively(intake, now)
            } else if shares_turns {
                intake.queue.poll()
            } else {
                if outlet.front.is_empty() {
                    intake.queue.refill(&mut outlet.front);
                    let most = intake.limits.capacity.unwrap_or(usize::MAX);
                    outlet.worth_awaiting = if intake.queue.is_empty() { most } else { 0 };
                }
                outlet.front.pop()
            };
            Some(Taken { job: job?, run: None })
        })?;
        outlet.start(slot, &taken.job, CoarseInstant::now());
        let streak = taken.run.map(|run| intake.begin_streak(&mut outlet, slot, (&taken.job, run)));
        let behind = Behind { has_tasks: has_tasks(intake, &outlet), streak: streak.unwrap_or(0) };
        intake.has_untimed_streak |= behind.streak > 0 && !behind.has_tasks;
        Some((taken, behind))
    }

    /// The task stays counted in `admitted`.
    #[inline]
    pub(super) fn take_from_source(
        self: &Arc<Self>,
        intake: &mut Intake,
        pick: Pick,
        now: Instant,
    ) -> Option<Taken> {
        let (job, run) = intake.source().take(pick, now)?;
        intake.backlog.ready -= 1;
        self.recount(intake);
        Some(Taken { job, run: Some(run) })
    }

    /// Puts the front back in the queue. Busy workers then come to the intake for their next task.
    #[inline]
    pub(super) fn recall_front(&self, intake: &mut Intake) {
        if intake.queue.has_front() {
            intake.queue.recall(&mut self.outlet.lock().front);
        }
    }
}

fn take_adaptively(intake: &mut Intake, now: &mut Option<Instant>) -> Option<Job> {
    // A task with no deadline would never leave if it were passed over.
    let oldest = intake.queue.next_waiting().and_then(Job::extras).filter(|e| e.deadline.is_some());
    let is_behind = oldest
        .and_then(|oldest| oldest.submitted)
        .zip(intake.turns.typical)
        .is_some_and(|(since, typical)| {
            Duration::from_nanos(Moment::of(*now.get_or_insert_with(sync::now)).since(since))
                > typical
        });
    if is_behind {
        intake.queue.chunks.pop_last()
    } else {
        intake.queue.poll()
    }
}

/// Whether any task that may start has yet to be taken by a worker.
pub(super) fn has_tasks(intake: &Intake, outlet: &Outlet) -> bool {
    !(outlet.front.is_empty() && outlet.express.waiting.is_empty() && intake.queue.is_empty())
        || intake.backlog.ready > 0
}
