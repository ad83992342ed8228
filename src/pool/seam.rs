//! How the rest of the crate attaches to a pool, which knows it only by these traits.
//!
//! A [`Layer`] is kept with the pool and hears its events. A [`Source`] is a second queue, with an
//! order and limits of its own. An [`Alarm`](super::Alarm) is rung on a helper thread.

use std::any::{Any, TypeId};
use std::collections::VecDeque;
use std::error::Error;
use std::ops::Deref;
use std::sync::atomic::AtomicUsize;
use std::time::Instant;

use super::full::LONG_QUEUE;
use super::{Intake, Pool, Stats, SubmitError};
use crate::os::prefetch;
use crate::queue::Ticket;
use crate::sync::{contain, Arc, Ordering};
use crate::task::{Fate, Job};

/// So many ready tasks on as many routes are about what a CPU's cache holds.
const SWAMPED: usize = 4_096;

/// Each is told with no lock held.
#[derive(Clone, Copy)]
// Some are heard only by optional features.
#[allow(dead_code)]
pub(crate) enum Event<'a> {
    Reconfigured,
    /// The run state has moved on, perhaps not for the first time.
    ShutDown,
    /// The figures are final, and the pool is about to count as terminated.
    Terminating,
    /// The owner has waited a long time for the pool to terminate.
    SlowDrop,
    /// The owner has gone, and was unable to wait for the pool to terminate.
    LeftToDrain,
    WorkerSpawned,
    StartFailed(&'a (dyn Error + 'static)),
    Refused(&'a SubmitError),
    Abandoned(usize, Fate),
}

pub(crate) trait Layer: Send + Sync + 'static {
    fn on_event(self: Arc<Self>, _pool: &Arc<Pool>, _event: Event<'_>) {}

    /// Fills in the layer's own gauges. It is called under the pool's locks, and must take none.
    fn report(&self, _stats: &mut Stats) {}
}

#[derive(Default)]
pub(crate) struct Layers(Vec<Attached>);

/// A layer twice: to tell it of events, and to find it by its type.
struct Attached(Arc<dyn Layer>, TypeId, Box<dyn Any + Send + Sync>);

impl Layers {
    pub(crate) fn add<L: Layer>(&mut self, layer: Arc<L>) {
        self.0.push(Attached(layer.clone(), TypeId::of::<L>(), Box::new(layer)));
    }

    pub(super) fn report(&self, stats: &mut Stats) {
        self.0.iter().for_each(|Attached(layer, ..)| layer.report(stats));
    }
}

impl Pool {
    /// A pool that stands in for an [inherited](Self::is_inherited) one has none.
    #[inline]
    pub(crate) fn layer<L: Layer>(&self) -> Option<&Arc<L>> {
        self.layers.0.iter().find(|Attached(_, id, _)| *id == TypeId::of::<L>())?.2.downcast_ref()
    }

    pub(crate) fn emit(self: &Arc<Self>, event: Event<'_>) {
        for Attached(layer, ..) in &self.layers.0 {
            contain(|| layer.clone().on_event(self, event));
        }
    }
}

/// Where an accepted task waits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Place {
    Queue(Ticket),
    Source(Entry),
    /// Out of the workers' reach. See [`loose`](super::loose).
    Loose(u64),
}

/// Says where in which pool's source a task is to go. The pool only tells one from another.
pub(crate) type Route = Arc<Path>;

/// It holds its pool, so that a handle which has a route needs no second reference.
pub(crate) struct Path {
    pub(crate) pool: Arc<Pool>,
    /// Its [`Entry::route`], or [`Entry::EXPRESS`] while it has none. Relaxed, and unseen by the models:
    /// it is used only under the intake lock.
    pub(crate) slot: AtomicUsize,
    /// The source's own.
    pub(crate) record: Box<dyn Any + Send + Sync>,
}

impl Path {
    #[inline]
    pub(crate) fn slot(&self) -> Option<usize> {
        Some(self.slot.load(Ordering::Relaxed)).filter(|&slot| slot != Entry::EXPRESS)
    }
}

/// Tells a route from every other that is alive. It is never 0.
#[inline]
pub(crate) fn route_id(route: &Route) -> usize {
    Arc::as_ptr(route) as usize
}

/// Names a task in the source.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entry {
    /// Stands for the route, for as long as that has a task waiting or running.
    pub(crate) route: usize,
    /// Rises with each task.
    pub(crate) serial: u64,
}

impl Entry {
    /// The route of every [express](super::express) task. [`Source::route_of`] tells them apart.
    pub(crate) const EXPRESS: usize = usize::MAX;

    #[inline]
    pub(crate) fn is_express(self) -> bool {
        self.route == Self::EXPRESS
    }
}

/// Which ready task the source is to start.
#[derive(Clone, Copy)]
pub(crate) enum Pick {
    Any,
    /// The next on the route of this one.
    NextOn(Entry),
    /// This one, out of its turn.
    Exactly(Entry),
}

/// A task that has been taken from the source, and must be reported finished.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub(crate) entry: Entry,
    /// On the source's own clock.
    pub(crate) started: u64,
}

/// Tasks, oldest first, with their serials. It has no gaps, but the form in which a source may have
/// some, so that the two can trade storage.
#[derive(Default)]
pub(crate) struct Jobs(pub(crate) VecDeque<(u64, Option<Job>)>);

impl Jobs {
    #[inline]
    pub(crate) fn pop(&mut self) -> Option<(u64, Job)> {
        // The submitter wrote them last.
        prefetch::for_read((self.0.front()? as *const (u64, Option<Job>)).wrapping_add(16));
        let (serial, job) = self.0.pop_front()?;
        Some((serial, job?))
    }
}

impl Deref for Jobs {
    type Target = VecDeque<(u64, Option<Job>)>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// The [express](super::express) tasks that are out and haven't ended.
#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) waiting: Jobs,
    /// Each by its serial, with its start.
    pub(crate) running: Vec<(u64, Instant)>,
    /// The serial of each follower that went out, in order, with that of its leader.
    pub(crate) followers: Vec<(u64, u64)>,
}

/// The tasks in the source.
#[derive(Clone, Copy, Default)]
pub(crate) struct Backlog {
    /// Those that may start, and so are owed workers as the queue's are.
    pub(crate) ready: usize,
    /// Those that may not. They take up room in the queue, and nothing else.
    pub(crate) held: usize,
    /// Those of the ready that are express, while it would hand such tasks out.
    pub(crate) express: usize,
    /// Express tasks, out or not, that count as ready and may not be.
    pub(crate) followers: usize,
    /// Routes that it has yet to let go of, whose express tasks have ended.
    pub(crate) spent: usize,
    /// The times that it waits for, of which the first is [due](Source::due).
    pub(crate) alarms: usize,
}

/// On what terms the source may take a task.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub(crate) room: Room,
    /// One that could start is to have a new thread instead.
    pub(crate) must_be_held: bool,
}

/// What the pool could take now.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    /// Workers that are free or could be started.
    pub(crate) workers: usize,
    /// Tasks that could be queued.
    pub(crate) queue: usize,
    /// Tasks that may start and have no worker coming.
    pub(crate) unpromised: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    /// It has started, or never will.
    Gone,
    /// Its route may start no task now, and may have this many running.
    Held { most_running: usize },
    /// Its route may start a task now.
    Ready { is_next: bool },
}

/// Tasks that workers take in turn with the queue's. Every call is made under the intake lock, and
/// so must be quick and run no user code. A route must have been [gathered](Pool::gather) before it is
/// given to any below `try_enrol`.
pub(crate) trait Source: Send {
    /// It writes in place, since to copy the whole would stall the CPU.
    fn count(&self, backlog: &mut Backlog);
    /// When it next wants a `refresh`.
    fn due(&self) -> Option<Instant>;
    fn refresh(&mut self, now: Instant);

    /// Whether a new task on `route` would fit, with room for `queue` in the queue, and would change
    /// nothing but the number that are held back. It may wrongly say no, and so may the next two.
    fn fits_as_held(&self, route: &Route, queue: usize) -> bool;
    fn push_held(&mut self, route: &Route, job: Job) -> Entry;
    fn fits_as_express(&self, route: &Route, terms: Terms) -> bool;
    fn push_express(&mut self, route: &Route, job: Job) -> Entry;
    /// Gathers `route`, if that needs no recall.
    fn try_enrol(&mut self, route: &Route) -> bool;

    fn fits(&self, route: &Route, terms: Terms) -> bool;
    /// Whether a new task on `route` would be held back.
    fn would_hold(&self, route: &Route) -> bool;
    /// Whether no task on `route` can start until `running` has finished.
    fn is_blocked_by(&self, route: &Route, running: Entry) -> bool;
    /// How much of `room` is open to `route`.
    fn room_for(&self, route: &Route, room: Room) -> usize;
    fn push(&mut self, route: &Route, job: Job) -> Entry;

    fn take(&mut self, pick: Pick, now: Instant) -> Option<(Job, Run)>;
    fn finish(&mut self, run: Run, now: Instant);

    /// May move to `out`, with their serials, up to `most` anonymous tasks that must follow `run`
    /// one by one. They still count as waiting, and `run` lasts until the last that starts has ended.
    fn hand_out(&mut self, run: Run, most: usize, out: &mut Jobs);
    /// `started` more of those have started, and any in `rest` go back.
    fn hand_back(&mut self, route: usize, started: usize, rest: Option<&mut Jobs>);

    /// May move up to `most` express tasks to `out`, if they are next in order. They no longer count.
    fn hand_out_express(&mut self, most: usize, now: Instant, out: &mut Batch);
    /// Empties the batch. Those that are running must each be reported finished.
    fn hand_back_express(&mut self, batch: &mut Batch);
    /// Makes the express tasks of `route` like any others. None may be out.
    fn enrol(&mut self, route: &Route);
    /// The same for every route that has a follower.
    fn enrol_followers(&mut self);
    /// What the other tasks on the route of this running one have for [`Entry::route`].
    fn route_of(&self, running: Entry) -> usize;

    fn standing(&self, entry: Entry) -> Standing;
    /// The oldest task on `route` that really waits and may be evicted.
    fn victim(&mut self, route: &Route, room: Room) -> Option<Entry>;
    fn remove(&mut self, entry: Entry) -> Option<Job>;
    /// Moves every task that passes `test` to `out`.
    fn extract(&mut self, test: &mut dyn FnMut(&Job) -> bool, out: &mut Vec<Job>);
    /// Shows some thousands of tasks from `from` on, and says where to go on.
    fn visit(&self, from: Entry, visit: &mut dyn FnMut(&Job)) -> Option<Entry>;

    /// Moves the routes that it has finished with to `out`, to be dropped after the lock.
    fn release_routes(&mut self, out: &mut Vec<Route>);
    /// The same for the spent routes, all in one.
    fn take_spent(&mut self) -> Box<dyn Send>;
    /// The pool has terminated. Every route is to be released, since each holds the pool.
    fn close(&mut self);
    fn as_any(&mut self) -> &mut dyn Any;
}

impl Intake {
    /// For code that has a route or an entry in hand, neither of which can come before the source.
    #[inline]
    pub(super) fn source(&mut self) -> &mut dyn Source {
        self.source.as_deref_mut().expect("a route comes from the source")
    }

    /// Brings the counts up to date, and gives how many tasks were ready before. That is all that need
    /// follow a change which can't make a task ready.
    #[inline(always)]
    pub(super) fn count_backlog(&mut self) -> usize {
        let before = self.backlog.ready;
        self.source.iter().for_each(|source| source.count(&mut self.backlog));
        self.admitted = self.admitted + self.backlog.ready as u64 - before as u64;
        before
    }

    /// The spent routes, to be dropped after the lock, if there are at least so many.
    #[inline]
    pub(super) fn take_spent(&mut self, least: usize) -> Option<Box<dyn Send>> {
        (self.backlog.spent >= least).then(|| {
            self.backlog.spent = 0;
            self.source().take_spent()
        })
    }
}

impl Pool {
    /// Lets `change` at the source, which is attached if this is the first call.
    pub(crate) fn with_source<S: Source + Default + 'static, T>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut S, Room) -> T,
    ) -> T {
        let mut intake = self.lock();
        self.recall_streaks(&mut intake);
        let room = self.census(&mut intake).room(intake.limits.capacity);
        let source = intake.source.get_or_insert_with(|| Box::<S>::default());
        let value = change(source.as_any().downcast_mut().expect("a pool has one source"), room);
        self.recount(&mut intake);
        self.settle(intake);
        value
    }

    /// Brings the pool's counts up to date after a change to the source. The caller must not hold
    /// the outlet, and must settle if [`Intake::must_grow`] is then set.
    #[inline(always)]
    pub(super) fn recount(self: &Arc<Self>, intake: &mut Intake) {
        let (before, Backlog { ready, alarms, .. }) = (intake.count_backlog(), intake.backlog);
        let was_swamped = self.is_swamped.load(Ordering::Relaxed);
        let most = intake
            .limits
            .capacity
            .map_or(SWAMPED, |length| (length / 2).clamp(LONG_QUEUE, SWAMPED));
        if was_swamped != (ready >= if was_swamped { most / 2 } else { most }) {
            self.is_swamped.store(!was_swamped, Ordering::Relaxed);
        }
        if ready > before {
            intake.must_grow = true;
            // A worker with tasks in the front wouldn't come to give the source its turn.
            self.recall_front(intake);
        }
        if let Some(due) = (alarms > 0).then(|| intake.source().due()).flatten() {
            self.tick_at(intake, due);
        }
    }
}
