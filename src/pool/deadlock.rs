//! Noticing a wait that can never end.
//!
//! A stand-in gives a waiting task a thread, but can't give it a place on a route whose running tasks
//! are all waiting. So each task that blocks says which task it waits for, and the pool looks for a
//! circle that passes through such a route. While pools wait for each other, it looks through them all.

use std::io;

use super::wait_graph::{Edge, Graph, Node};
use super::{role, Entry, Intake, Locked, Place, Pool, Route};
use crate::sync::Arc;
use crate::task::cell::Header;
use crate::task::{Cause, Job, JoinError};

const WHY: &str = "waited for a task that can never start: \
                   that task's lane has its max_running used up by tasks that are waiting";

/// Keeps a wait on a pool's record until it is dropped, which takes that pool's lock.
pub(crate) struct Wait(Arc<Pool>, Edge);

impl Drop for Wait {
    fn drop(&mut self) {
        if !self.0.is_inherited() {
            self.0.lock().edges.remove(self.1);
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
        let cause = Cause::new(io::Error::other(format!("a task {WHY}")));
        pool.abandon(intake, Vec::from_iter(job), JoinError::no_thread(&cause));
    }
}

impl Pool {
    /// Fails if this thread would wait for ever for any task that it submitted on `route`.
    #[inline]
    pub(crate) fn check_route(self: &Arc<Self>, route: Option<&Route>) -> Result<(), Deadlock> {
        let Some((route, own)) = route.and_then(|route| Some((route, role::sourced(self)?))) else {
            return Ok(());
        };
        let mut intake = self.lock();
        self.gather(&mut intake, route);
        match intake.source().is_blocked_by(route, own) {
            true => Err(Deadlock(self.clone(), None)),
            false => Ok(()),
        }
    }

    /// Fails if this thread would wait for ever for the source's task in `place`.
    pub(super) fn check_wait(self: &Arc<Self>, place: Option<Place>) -> Result<(), Deadlock> {
        self.record(Node::sourced_here(self), Node::of(self, place, None)).map(drop)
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
        let plain = Some(Node::Plain(cell.id()));
        let at_home = others.iter().map(|pool| (pool, Node::here(pool), plain));
        let here = (self, Node::here(self), Node::of(self, place, Some(cell)));
        // The other pools know the task only by its cell.
        let alias = (self, plain.filter(|_| !others.is_empty()), Node::of(self, place, None));
        at_home
            .chain([here, alias])
            .filter_map(|(pool, own, awaited)| pool.record(own, awaited).transpose())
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
        let edge = Edge(Node::here(self)?, Node::of(self, Some(place), job.header())?);
        intake.edges.add(edge);
        Some(Wait(self.clone(), edge))
    }

    /// Says that whoever waits on the cell with this id, which had no place then, waits for `place`.
    pub(crate) fn link(self: &Arc<Self>, cell: usize, place: Place) -> Option<Wait> {
        let edge = Edge(Node::Plain(cell), Node::of(self, Some(place), None)?);
        self.lock().edges.add(edge);
        self.end_deadlocks();
        Some(Wait(self.clone(), edge))
    }

    /// For a change that can make a wait endless as it sleeps, such as a lower limit on a route.
    pub(crate) fn end_deadlocks(self: &Arc<Self>) {
        while let Err(deadlock) = self.check(self.lock(), None) {
            deadlock.give_up_a_task();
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
        intake.edges.add(edge);
        self.check(intake, Some(edge)).map(|()| Some(Wait(self.clone(), edge)))
    }

    /// Unlocks. If there is a `new` wait, only a deadlock that holds it counts, and takes it back. That is
    /// one step, or another thread could find the same deadlock, and both would give up.
    fn check(self: &Arc<Self>, mut intake: Locked<'_>, new: Option<Edge>) -> Result<(), Deadlock> {
        let found = Graph(&[(self.id, &intake)]).find_deadlock(new.map(|edge| edge.0));
        if let Some((_, entry)) = found {
            new.into_iter().for_each(|edge| intake.edges.remove(edge));
            return Err(Deadlock(self.clone(), Some(entry)));
        }
        let is_in_circle = intake.circles.count > 0;
        drop(intake);
        if is_in_circle {
            self.check_across_pools(new)?;
        }
        Ok(())
    }

    /// Nothing else holds two intakes, and this takes them in the order of their ids.
    fn check_across_pools(self: &Arc<Self>, new: Option<Edge>) -> Result<(), Deadlock> {
        let pools = self.reachable();
        let mut intakes: Vec<_> = pools.iter().map(|(&id, (pool, _))| (id, pool.lock())).collect();
        let all: Vec<_> = intakes.iter().map(|(id, intake)| (*id, &**intake)).collect();
        let Some((id, entry)) = Graph(&all).find_deadlock(new.map(|edge| edge.0)) else {
            return Ok(());
        };
        if let Some((edge, own)) = new.zip(intakes.iter_mut().find(|(id, _)| *id == self.id)) {
            own.1.edges.remove(edge);
        }
        Err(Deadlock(pools[&id].0.clone(), Some(entry)))
    }
}
