//! Which tasks wait for which, and which of those waits can never end.

use std::collections::{BTreeMap, BTreeSet};

use super::{role, Entry, Intake, Place, Pool, Source, Standing};
use crate::task::cell::Header;
use crate::task::current;

/// A task, and a task that it can't end before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Edge(pub(super) Node, pub(super) Node);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Node {
    /// With the id of its pool.
    Sourced(u64, Entry),
    /// Any other task, of any pool, by the [id](Header::id) of its cell.
    Plain(usize),
}

impl Node {
    pub(super) fn sourced_here(pool: &Pool) -> Option<Self> {
        role::sourced(pool).map(|entry| Self::Sourced(pool.id, entry))
    }

    pub(super) fn here(pool: &Pool) -> Option<Self> {
        Self::sourced_here(pool).or_else(|| current::cell_id().map(Self::Plain))
    }

    pub(super) fn of(pool: &Pool, place: Option<Place>, cell: Option<&Header>) -> Option<Self> {
        match place {
            Some(Place::Source(entry)) => Some(Self::Sourced(pool.id, entry)),
            _ => cell.map(|cell| Self::Plain(cell.id())),
        }
    }

    pub(super) fn entry(self) -> Option<(u64, Entry)> {
        match self {
            Self::Sourced(pool, entry) => Some((pool, entry)),
            Self::Plain(_) => None,
        }
    }
}

/// Each with the number of threads in it: a task's scope may wait on several.
#[derive(Default)]
pub(super) struct Edges(BTreeMap<Edge, usize>);

impl Edges {
    pub(super) fn add(&mut self, edge: Edge) {
        *self.0.entry(edge).or_default() += 1;
    }

    pub(super) fn remove(&mut self, edge: Edge) {
        match self.0.get_mut(&edge) {
            Some(threads) if *threads > 1 => *threads -= 1,
            _ => _ = self.0.remove(&edge),
        }
    }
}

/// The waits that these pools, by id, have on record.
pub(super) struct Graph<'a>(pub(super) &'a [(u64, &'a Intake)]);

impl Graph<'_> {
    /// Gives a task that can never start. With `own`, only a deadlock that holds that task counts.
    ///
    /// It takes every waiting task to be stuck, and then lets off those that needn't be, until none can be.
    pub(super) fn find_deadlock(&self, own: Option<Node>) -> Option<(u64, Entry)> {
        self.0.iter().find(|(_, intake)| intake.source.is_some())?;
        let edges = self.0.iter().flat_map(|(_, intake)| intake.edges.0.keys());
        let mut stuck: BTreeSet<_> = edges.clone().map(|wait| wait.0).collect();
        while own.map_or(true, |own| stuck.contains(&own)) {
            let mut on_route = BTreeMap::new();
            for (pool, task) in stuck.iter().filter_map(|task| task.entry()) {
                let route = self.source(pool).map_or(task.route, |source| source.route_of(task));
                *on_route.entry((pool, route)).or_insert(0) += 1;
            }
            let is_shut_out = |task: Node| {
                let Some((pool, task)) = task.entry() else { return false };
                let running = on_route.get(&(pool, task.route)).copied().unwrap_or(0);
                let standing = self.source(pool).map(|source| source.standing(task));
                matches!(standing, Some(Standing::Held { most_running }) if running >= most_running)
            };
            let endless =
                edges.clone().filter(|wait| stuck.contains(&wait.1) || is_shut_out(wait.1));
            // This thread's own, if it has one. With none there is no deadlock, and later passes find fewer.
            let held = endless.clone().filter(|wait| is_shut_out(wait.1));
            let held = held.max_by_key(|wait| Some(wait.0) == own)?.1;
            let still: BTreeSet<_> = endless.map(|wait| wait.0).collect();
            if still.len() == stuck.len() {
                return held.entry();
            }
            stuck = still;
        }
        None
    }

    fn source(&self, pool: u64) -> Option<&dyn Source> {
        self.0.iter().find(|(id, _)| *id == pool)?.1.source.as_deref()
    }
}
