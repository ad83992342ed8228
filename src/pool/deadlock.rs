//! Noticing a wait that can never end.
//!
//! A stand-in gives a waiting task a thread, but can't give it a place on a route whose running tasks
//! are all waiting. So each task that blocks says which task it waits for, and the pool looks for a
//! circle that passes through such a route.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::{role, Entry, Intake, Place, Pool, Route, Standing};
use crate::sync::Arc;
use crate::task::cell::Header;
use crate::task::{current, Cause, Job, JoinError};

const WHY: &str = "waited for a later task of its own lane, which can never start: \
                   the lane's max_running is used up by tasks that are waiting";

/// A task, and a task that it can't end before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Edge(Node, Node);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Node {
    Sourced(Entry),
    /// Any other task, of any pool, by the [id](Header::id) of its cell.
    Plain(usize),
}

impl Node {
    fn here(pool: &Pool) -> Option<Self> {
        role::sourced(pool).map(Self::Sourced).or_else(|| current::cell_id().map(Self::Plain))
    }

    fn of(place: Option<Place>, cell: Option<&Header>) -> Option<Self> {
        match place {
            Some(Place::Source(entry)) => Some(Self::Sourced(entry)),
            _ => cell.map(|cell| Self::Plain(cell.id())),
        }
    }

    fn entry(self) -> Option<Entry> {
        match self {
            Self::Sourced(entry) => Some(entry),
            Self::Plain(_) => None,
        }
    }
}

/// Each with the number of threads in it: a task's scope may wait on several.
pub(super) type Edges = BTreeMap<Edge, usize>;

/// Keeps a wait on a pool's record until it is dropped, which takes that pool's lock.
pub(crate) struct Wait(Arc<Pool>, Edge);

impl Drop for Wait {
    fn drop(&mut self) {
        if !self.0.is_inherited() {
            self.0.lock().remove_edge(self.1);
        }
    }
}

impl Intake {
    fn add_edge(&mut self, edge: Edge) {
        *self.edges.entry(edge).or_default() += 1;
    }

    fn remove_edge(&mut self, edge: Edge) {
        match self.edges.get_mut(&edge) {
            Some(threads) if *threads > 1 => *threads -= 1,
            _ => _ = self.edges.remove(&edge),
        }
    }
}

/// Holds one of the tasks that can never start.
pub(crate) struct Deadlock(Arc<Pool>, Option<Entry>);

impl Deadlock {
    #[track_caller]
    pub(crate) fn raise(self) -> ! {
        panic!("a task of pool {:?} {WHY}", self.0.config.name)
    }

    /// For a waiter that can't panic. A scope then runs that task itself, and a handle is told why.
    pub(crate) fn give_up_a_task(self) {
        let Self(pool, entry) = self;
        let mut intake = pool.lock();
        let job = entry.and_then(|entry| pool.withdraw(&mut intake, Place::Source(entry)));
        let cause: Cause = Arc::new(io::Error::other(format!("a task {WHY}")));
        pool.abandon(intake, Vec::from_iter(job), JoinError::no_thread(&cause));
    }
}

impl Pool {
    /// Fails if this thread would wait for ever for any task that it submitted on `route`.
    #[inline]
    pub(crate) fn check_route(self: &Arc<Self>, route: Option<&Route>) -> Result<(), Deadlock> {
        match route.and_then(|route| Some((route, role::sourced(self)?))) {
            Some((route, own)) if self.lock().source().is_blocked_by(route, own) => {
                Err(Deadlock(self.clone(), None))
            }
            _ => Ok(()),
        }
    }

    /// Fails if this thread would wait for ever for the source's task in `place`.
    pub(super) fn check_wait(self: &Arc<Self>, place: Option<Place>) -> Result<(), Deadlock> {
        self.record(role::sourced(self).map(Node::Sourced), Node::of(place, None)).map(drop)
    }

    /// Says that this thread blocks on `cell`, whose task got `place` and may have started.
    ///
    /// The pools that the thread works for hear of it too, since a circle may leave one and come back.
    pub(crate) fn begin_wait(
        self: &Arc<Self>,
        place: Option<Place>,
        cell: &Header,
    ) -> Result<Vec<Wait>, Deadlock> {
        if !role::has_any() {
            return Ok(Vec::new());
        }
        let others = role::other_pools_held_up(Some(self));
        let pools = others.iter().map(|pool| (pool, None)).chain([(self, place)]);
        pools
            .map(|(pool, place)| pool.record(Node::here(pool), Node::of(place, Some(cell))))
            .filter_map(Result::transpose)
            .collect()
    }

    /// For a task that this thread is about to run inside its own.
    #[inline]
    pub(super) fn wait_inside(
        self: &Arc<Self>,
        intake: &mut Intake,
        place: Place,
        job: &Job,
    ) -> Option<Wait> {
        intake.source.as_ref()?;
        let edge = Edge(Node::here(self)?, Node::of(Some(place), job.header())?);
        intake.add_edge(edge);
        Some(Wait(self.clone(), edge))
    }

    /// Says that whoever waits on the cell with this id, which had no place then, waits for `place`.
    pub(crate) fn link(self: &Arc<Self>, cell: usize, place: Place) -> Option<Wait> {
        let edge = Edge(Node::Plain(cell), Node::of(Some(place), None)?);
        self.lock().add_edge(edge);
        self.end_deadlocks();
        Some(Wait(self.clone(), edge))
    }

    /// For a change that can make a wait endless as it sleeps, such as a lower limit on a route.
    pub(crate) fn end_deadlocks(self: &Arc<Self>) {
        loop {
            let Some(entry) = find_deadlock(&self.lock(), None) else { return };
            Deadlock(self.clone(), Some(entry)).give_up_a_task();
        }
    }

    fn record(
        self: &Arc<Self>,
        own: Option<Node>,
        awaited: Option<Node>,
    ) -> Result<Option<Wait>, Deadlock> {
        let Some((own, awaited)) = own.zip(awaited).filter(|_| !self.is_inherited()) else {
            return Ok(None);
        };
        let (edge, mut intake) = (Edge(own, awaited), self.lock());
        intake.add_edge(edge);
        let Some(entry) = find_deadlock(&intake, Some(own)) else {
            return Ok(Some(Wait(self.clone(), edge)));
        };
        // In the same step, or another thread could find the same deadlock, and both would give up.
        intake.remove_edge(edge);
        Err(Deadlock(self.clone(), Some(entry)))
    }
}

/// Takes every waiting task to be stuck, and then lets off those that needn't be, until none can be.
/// With `own`, only a deadlock that holds that task counts.
fn find_deadlock(intake: &Intake, own: Option<Node>) -> Option<Entry> {
    let source = intake.source.as_ref()?;
    let mut stuck: BTreeSet<_> = intake.edges.keys().map(|wait| wait.0).collect();
    while own.map_or(true, |own| stuck.contains(&own)) {
        let mut on_route = BTreeMap::new();
        for task in stuck.iter().filter_map(|task| task.entry()) {
            *on_route.entry(task.route).or_insert(0) += 1;
        }
        let is_shut_out = |task: Node| {
            let Some(task) = task.entry() else { return false };
            let stuck = on_route.get(&task.route).copied().unwrap_or(0);
            matches!(source.standing(task), Standing::Held { most_running } if stuck >= most_running)
        };
        let endless =
            intake.edges.keys().filter(|wait| stuck.contains(&wait.1) || is_shut_out(wait.1));
        // This thread's own, if it has one. With none there is no deadlock, and later passes find fewer.
        let held = endless.clone().filter(|wait| is_shut_out(wait.1));
        let held = held.max_by_key(|wait| Some(wait.0) == own)?;
        let still: BTreeSet<_> = endless.map(|wait| wait.0).collect();
        if still.len() == stuck.len() {
            return held.1.entry();
        }
        stuck = still;
    }
    None
}
