//! Noticing that pools wait for each other.
//!
//! If a worker of one pool waits for a second, while a worker of the second waits for the first, each
//! may hold the thread that the other needs. So a thread says which pool it is about to wait for. While
//! a pool is in a circle, other pools' workers act as its own: they queue past the capacity, and lend.
//! Without a circle nothing changes, so a small pool still limits the calls that a large one makes.

use std::collections::BTreeMap;
use std::mem;

use super::{before_waiting, role, Pool};
use crate::sync::Arc;

/// The pools that this one's workers are waiting for, by id, each with the number of waits.
pub(super) type Awaited = BTreeMap<u64, (Arc<Pool>, usize)>;

/// A wait for the pool `to`, in which each of the pools `from` lacks a worker.
pub(super) struct Crossing {
    from: Vec<Arc<Pool>>,
    to: Arc<Pool>,
    /// The pools of the circles that it closes.
    circle: Vec<Arc<Pool>>,
}

/// The newest wait of each circle has counted it in every pool on the way.
#[derive(Default)]
pub(super) struct Circles {
    pub(super) count: usize,
    /// Another pool's worker may be in the line with no time limit. In a circle it would get in.
    pub(super) has_waiter: bool,
}

impl Pool {
    /// Says that this thread may wait for this pool's tasks, until the value is dropped.
    #[inline]
    pub(super) fn begin_crossing(self: &Arc<Self>) -> Option<Crossing> {
        before_waiting();
        let mut from = role::other_pools_held_up(Some(self));
        from.retain(|pool| !pool.is_inherited());
        if from.is_empty() || self.is_inherited() {
            return None;
        }
        // Each says so before it looks, so of two that close a circle together at least one sees it.
        for pool in &from {
            pool.lock().awaited.entry(self.id).or_insert_with(|| (self.clone(), 0)).1 += 1;
        }
        let circle = self.on_the_way_to(&from);
        circle.iter().for_each(Pool::enter_circle);
        Some(Crossing { circle, from, to: self.clone() })
    }

    /// By id, this pool and each that a chain of waits leads to, with the pools that it waits for.
    pub(super) fn reachable(self: &Arc<Self>) -> BTreeMap<u64, (Arc<Self>, Vec<Arc<Self>>)> {
        let (mut seen, mut next) = (BTreeMap::new(), vec![self.clone()]);
        while let Some(pool) = next.pop() {
            if !seen.contains_key(&pool.id) && !pool.is_inherited() {
                let awaited: Vec<_> =
                    pool.lock().awaited.values().map(|(to, _)| to.clone()).collect();
                next.extend(awaited.iter().cloned());
                seen.insert(pool.id, (pool, awaited));
            }
        }
        seen
    }

    /// The pools on each chain of waits that leads from this one to any of `ends`.
    fn on_the_way_to(self: &Arc<Self>, ends: &[Arc<Self>]) -> Vec<Arc<Self>> {
        let mut seen = self.reachable();
        let mut found: Vec<_> =
            ends.iter().filter_map(|end| Some(seen.remove(&end.id)?.0)).collect();
        let mut done = 0;
        while let Some(id) = found.get(done).map(|pool| pool.id) {
            seen.retain(|_, (pool, awaited)| {
                let leads_there = awaited.iter().any(|to| to.id == id);
                found.extend(leads_there.then(|| pool.clone()));
                !leads_there
            });
            done += 1;
        }
        found
    }

    /// The wait that closes a circle may be for a task that has started, and is itself waiting for
    /// room or for a thread. So those that are get another look.
    fn enter_circle(self: &Arc<Self>) {
        let mut intake = self.lock();
        intake.circles.count += 1;
        if mem::take(&mut intake.circles.has_waiter) {
            intake.line.expel_all();
        }
        self.settle(intake);
    }
}

impl Drop for Crossing {
    fn drop(&mut self) {
        for pool in self.circle.iter().filter(|pool| !pool.is_inherited()) {
            pool.lock().circles.count -= 1;
        }
        for pool in self.from.iter().filter(|pool| !pool.is_inherited()) {
            let awaited = &mut pool.lock().awaited;
            match awaited.get_mut(&self.to.id) {
                Some((_, waits)) if *waits > 1 => *waits -= 1,
                _ => _ = awaited.remove(&self.to.id),
            }
        }
    }
}
