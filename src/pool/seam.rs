//! How the rest of the crate attaches to a pool, which knows it only by these traits.
//!
//! A [`Layer`] is kept with the pool and hears its events. A [`Source`] is a second queue, with an
//! order and limits of its own. An [`Alarm`](super::Alarm) is rung on a helper thread.

use std::any::{Any, TypeId};
use std::collections::VecDeque;
use std::error::Error;
use std::time::Instant;

use super::full::LONG_QUEUE;
use super::{Intake, Pool, Stats, SubmitError};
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

/// Says where in the source a task is to go. The pool only tells one from another.
pub(crate) type Route = Arc<dyn Any + Send + Sync>;

/// Tells a route from every other that is alive. It is never 0.
#[inline]
pub(crate) fn route_id(route: &Route) -> usize {
    Arc::as_ptr(route).cast::<()>() as usize
}

/// Names a task in the source.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entry {
    /// Stands for the route, for as long as that has a task waiting or running.
    pub(crate) route: usize,
    /// Rises with each task.
    pub(crate) serial: u64,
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

/// Tasks of one route, oldest first, with their serials.
pub(crate) type Jobs = VecDeque<(u64, Job)>;

/// The tasks in the source.
#[derive(Clone, Copy, Default)]
pub(crate) struct Backlog {
    /// Those that may start, and so are owed workers as the queue's are.
    pub(crate) ready: usize,
    /// Those that may not. They take up room in the queue, and nothing else.
    pub(crate) held: usize,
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
/// so must be quick and run no user code.
pub(crate) trait Source: Send {
    fn backlog(&self) -> Backlog;
    /// When it next wants a `refresh`.
    fn due(&self) -> Option<Instant>;
    fn refresh(&mut self, now: Instant);

    /// Whether a new task on `route` would be held back.
    fn would_hold(&self, route: &Route) -> bool;
    /// Whether no task on `route` can start until `running` has finished.
    fn is_blocked_by(&self, route: &Route, running: Entry) -> bool;
    /// How much of `room` is open to `route`.
    fn room_for(&self, route: &Route, room: Room) -> usize;
    fn push(&mut self, route: &Route, job: Job) -> Entry;

    fn take(&mut self, pick: Pick, now: Instant) -> Option<(Job, Run)>;
    fn finish(&mut self, run: Run, now: Instant);

    /// May move to `out`, with their serials, up to `most` tasks that pass `test` and must follow `run`
    /// one by one. They still count as waiting, and `run` lasts until the last that starts has ended.
    fn hand_out(&mut self, run: Run, most: usize, test: fn(&Job) -> bool, out: &mut Jobs);
    /// `started` more of those have started, and any in `rest` go back.
    fn hand_back(&mut self, route: usize, started: usize, rest: Option<&mut Jobs>);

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
    fn as_any(&mut self) -> &mut dyn Any;
}

impl Intake {
    /// For code that has a route or an entry in hand, neither of which can come before the source.
    #[inline]
    pub(super) fn source(&mut self) -> &mut dyn Source {
        self.source.as_deref_mut().expect("a route comes from the source")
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
    #[inline]
    pub(super) fn recount(self: &Arc<Self>, intake: &mut Intake) {
        let (old, new) = (intake.backlog, intake.source().backlog());
        intake.backlog = new;
        intake.admitted = intake.admitted + new.ready as u64 - old.ready as u64;
        let was_swamped = self.is_swamped.load(Ordering::Relaxed);
        let most = intake
            .limits
            .capacity
            .map_or(SWAMPED, |length| (length / 2).clamp(LONG_QUEUE, SWAMPED));
        if was_swamped != (new.ready >= if was_swamped { most / 2 } else { most }) {
            self.is_swamped.store(!was_swamped, Ordering::Relaxed);
        }
        if new.ready > old.ready {
            intake.must_grow = true;
            // A worker with tasks in the front wouldn't come to give the source its turn.
            self.recall_front(intake);
        }
        if let Some(due) = intake.source().due() {
            self.tick_at(intake, due);
        }
    }
}
