//! Seeded trees of tasks that wait for their children, through the pools and lanes of up to three pools.
//!
//! A task waits only for limited lanes that come after every one that it is inside. So no tree has a true
//! deadlock, and each must finish with no panic, however few threads there are.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use eager_pool::{join_all, Admission, Handle, LaneLimits, RejectionPolicy, ThreadPool};
use fastrand::Rng;

use crate::common::*;
use crate::support::*;

type Children = Vec<Box<dyn FnOnce() + Send>>;
type Wait = fn(&Handle, Children);

const WAITS: [Wait; 9] = [
    |on, tasks| tasks.into_iter().for_each(|task| on.submit(task).unwrap().join().unwrap()),
    |on, tasks| {
        let handles = Vec::from_iter(tasks.into_iter().map(|task| on.submit(task).unwrap()));
        join_all(handles.into_iter().rev()).into_iter().for_each(Result::unwrap);
    },
    |on, tasks| {
        for task in tasks {
            block_on(async { on.submit_async(task).await.unwrap().await }).unwrap();
        }
    },
    |on, tasks| on.scope(|s| tasks.into_iter().for_each(|task| _ = s.spawn(task))),
    |on, tasks| {
        on.scope(|s| {
            let handles = Vec::from_iter(tasks.into_iter().map(|task| s.spawn(task)));
            handles.into_iter().rev().for_each(|handle| handle.join().unwrap());
        });
    },
    |on, tasks| on.map(tasks, |task| task()).for_each(Result::unwrap),
    |on, tasks| on.map(tasks, |task| task()).unordered().max_running(2).for_each(Result::unwrap),
    |on, tasks| on.map(tasks, |task| task()).feed_in_background().for_each(Result::unwrap),
    |on, tasks| {
        let set = |task| on.schedule(Duration::ZERO, task).unwrap();
        let timers = Vec::from_iter(tasks.into_iter().map(set));
        timers.into_iter().rev().for_each(|timer| timer.join().unwrap());
    },
];

struct Target {
    handle: Handle,
    max_running: Option<usize>,
    running: AtomicUsize,
}

struct Forest {
    targets: Vec<Target>,
    waits: [Wait; 2],
    unfinished: AtomicUsize,
}

/// The limited lanes before the index `first` are out of bounds.
fn grow(forest: &Arc<Forest>, mut rng: Rng, depth: usize, first: usize) {
    let Some(depth) = depth.checked_sub(1) else { return };
    let is_allowed = |&index: &usize| index >= first || forest.targets[index].max_running.is_none();
    let index = rng.choice(Vec::from_iter((0..forest.targets.len()).filter(is_allowed))).unwrap();
    let first = forest.targets[index].max_running.map_or(first, |_| index + 1);
    let children = (0..rng.usize(1..5)).map(|_| {
        let (forest, rng) = (forest.clone(), rng.fork());
        forest.unfinished.fetch_add(1, SeqCst);
        Box::new(move || {
            let Target { max_running, running, .. } = &forest.targets[index];
            assert!(running.fetch_add(1, SeqCst) < max_running.unwrap_or(usize::MAX));
            grow(&forest, rng, depth, first);
            running.fetch_sub(1, SeqCst);
            forest.unfinished.fetch_sub(1, SeqCst);
        }) as _
    });
    let children = children.collect();
    forest.waits[rng.usize(..2)](&forest.targets[index].handle, children);
}

fn small_pool(order: Admission, rng: &mut Rng) -> ThreadPool {
    let (max, capacity) = (rng.usize(1..4), rng.choice([0, 2, 1_024]).unwrap());
    let builder = sized(order, rng.usize(0..=max), max, capacity);
    builder.rejection_policy(RejectionPolicy::Block).build().unwrap()
}

#[test]
fn every_tree_finishes_within_its_lanes_limits() {
    both_orders(|order| {
        for seed in rounds(150) {
            println!("seed {seed}");
            let mut rng = Rng::with_seed(seed as u64);
            let pools = Vec::from_iter((0..rng.usize(1..4)).map(|_| small_pool(order, &mut rng)));
            let mut targets = Vec::new();
            for pool in &pools {
                let lane = |limits| Handle::clone(&pool.lane(limits).unwrap());
                let limit = rng.usize(1..3);
                targets.push((pool.handle().clone(), None));
                targets.push((lane(LaneLimits::new()), None));
                targets.push((lane(at_most(limit)), Some(limit)));
            }
            let target = |(handle, max_running)| Target { handle, max_running, running: 0.into() };
            let forest = Arc::new(Forest {
                targets: targets.into_iter().map(target).collect(),
                waits: [(); 2].map(|()| rng.choice(WAITS).unwrap()),
                unfinished: 0.into(),
            });
            thread::scope(|threads| {
                for (forest, rng) in (0..3).map(|_| (&forest, rng.fork())) {
                    threads.spawn(move || grow(forest, rng, 3, 0));
                }
            });
            assert_eq!(forest.unfinished.load(SeqCst), 0);
            pools.iter().for_each(|pool| _ = at_rest(pool));
        }
    });
}
