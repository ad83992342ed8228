//! Tiny tasks on many keys, which workers take in batches.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{mpsc, Arc};
use std::thread;

use eager_pool::{Admission, Handle, LaneLimits, Lanes, RejectionPolicy, Settings, ThreadPool};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::common::*;
use crate::support::*;

/// Leaves the pool idle, and expecting its lanes' tasks to be tiny.
fn warm_up(pool: &Handle) {
    (0..3).for_each(|_| {
        serial(pool).execute(|| ()).unwrap();
        at_rest(pool);
    });
}

/// Each task finds that exactly those before it on its key have ended.
fn flood(pool: &Handle, lanes: &Lanes<(u64, usize)>, seed: u64, keys: usize) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (ended, mut sent) =
        (Arc::new(Vec::from_iter((0..keys).map(|_| AtomicUsize::new(0)))), vec![0; keys]);
    for _ in rounds(5_000) {
        let (key, odds, ended) = (random.usize(..keys), random.u32(..2_000), ended.clone());
        let (lane, turn) = (lanes.lane((seed, key)), sent[key]);
        sent[key] += 1;
        let task = move || {
            assert_eq!(ended[key].load(SeqCst), turn);
            (odds % 400 == 0).then(thread::yield_now);
            ended[key].store(turn + 1, SeqCst);
        };
        match odds {
            0..=2 => drop(lane.submit(task).unwrap()),
            3..=4 => lane.task().start_within(HOUR).execute(task).unwrap(),
            _ => lane.execute(task).unwrap(),
        }
        match odds {
            5 => pool.execute(|| ()).unwrap(),
            6 => assert!(lane.running() <= 1),
            7 => drop(pool.report()),
            8 => pool.reconfigure(Settings::new().max_threads(random.usize(1..5))).unwrap(),
            9 | 10 => {
                let s = pool.stats();
                let known = s.completed + s.panicked + (s.active + s.queued) as u64;
                assert!(known <= s.submitted && s.submitted <= known + 1, "{s:?}");
            }
            _ => {}
        }
    }
    eventually("every task has run", || {
        ended.iter().map(|count| count.load(SeqCst)).eq(sent.clone())
    });
}

#[test]
fn floods_keep_each_keys_order_and_every_count() {
    both_orders(|order| {
        for (keys, capacity) in [(3, 1 << 20), (200, 1 << 20), (200, 300), (20_000, 1 << 20)] {
            let pool = sized(order, 1, 4, capacity).rejection_policy(RejectionPolicy::Block);
            let pool = pool.build().unwrap();
            let lanes = pool.lanes(at_most(1)).unwrap();
            thread::scope(|threads| {
                threads.spawn(|| flood(&pool, &lanes, 1, keys));
                flood(&pool, &lanes, 2, keys);
            });
            assert_eq!(at_rest(&pool).panicked, 0);
        }
    });
}

#[test]
fn every_key_of_a_flood_is_dropped_once_the_pool_is_idle() {
    both_orders(|order| {
        let (pool, name) = (sized(order, 2, 2, 1 << 20).build().unwrap(), Arc::new("account"));
        let lanes = pool.lanes(at_most(1)).unwrap();
        rounds(30_000).for_each(|n| lanes.lane((name.clone(), n / 2)).execute(|| ()).unwrap());
        eventually("they are forgotten", || Arc::strong_count(&name) == 1);
    });
}

#[test]
fn a_stuck_task_holds_up_only_its_own_key() {
    both_orders(|order| {
        let pool = pool_of(order, 2);
        let (lanes, ran, stuck) = (pool.lanes(at_most(1)).unwrap(), Latch::new(), Gate::new());
        warm_up(&pool);
        let gate = occupy(&pool, 2);
        lanes.lane(7).execute(stuck.task()).unwrap();
        (0..3_000).for_each(|n| lanes.lane(n % 1_000).execute(ran.task()).unwrap());
        gate.open();
        ran.wait_for(2_997);
        assert_eq!((lane_load(&lanes.lane(7)), ran.count()), ((1, 3), 2_997));
    });
}

#[test]
fn a_task_in_a_batch_that_waits_for_its_own_serial_lane_panics() {
    let waits: [fn(&Handle); 2] =
        [|lane| drop(lane.submit(|| ()).unwrap().join()), |lane| _ = lane.map([1], |n| n).count()];
    both_orders(move |order| {
        for wait in waits {
            let (pool, (tell, told)) = (pool_of(order, 2), mpsc::channel());
            warm_up(&pool);
            let lane = serial(&pool);
            let own = lane.clone();
            lane.execute(move || tell.send(panic_of(|| wait(&own))).unwrap()).unwrap();
            assert_mentions(told.recv().unwrap(), &["lane", "never", "max_running"]);
        }
    });
}

#[test]
fn a_lane_that_owes_time_to_its_rate_does_not_keep_a_terminated_pool() {
    both_orders(|order| {
        let dropped = Latch::new();
        let token = dropped.on_drop();
        let pool = sized(order, 1, 1, 8).on_terminated(move || _ = &token).build().unwrap();
        pool.lane(hourly()).unwrap().execute(|| ()).unwrap();
        drop(pool);
        dropped.wait_for(1);
    });
}

/// Which of these tasks, on a key or on none, get into a pool in which none ends, and the load then.
/// If `is_busy` no worker is free. If not, there is one to be had for each key.
fn verdicts(
    pool: ThreadPool,
    limits: LaneLimits,
    (is_busy, tasks): (bool, &[Option<u8>]),
    has_handles: bool,
) -> impl PartialEq + std::fmt::Debug {
    let (lanes, stuck) = (pool.lanes(limits).unwrap(), Gate::new());
    warm_up(&pool);
    let _gate = is_busy.then(|| {
        pool.reconfigure(Settings::new().core_threads(1).max_threads(1)).unwrap();
        eventually("the others have retired", || pool.stats().pool_size == 1);
        occupy(&pool, 1)
    });
    let accepted = tasks.iter().filter(|key| is_busy || key.is_some()).map(|key| {
        let to = key.map_or(pool.handle().clone(), |key| Handle::clone(&lanes.lane(key)));
        match has_handles {
            true => to.try_submit(stuck.task()).is_ok(),
            false => to.try_execute(stuck.task()).is_ok(),
        }
    });
    (accepted.collect::<Vec<_>>(), load(&pool), [0, 1, 2].map(|key| lane_load(&lanes.lane(key))))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// One with a handle is never in a batch, and the sequences check those against a model.
    #[test]
    fn a_task_without_a_handle_is_admitted_as_one_with(
        (core, capacity) in (0..7usize, 0..12usize),
        (most_running, most_queued) in (1..3usize, prop::option::of(0..5usize)),
        is_busy: bool,
        tasks in prop::collection::vec(prop::option::weighted(0.9, 0..3u8), 0..20),
    ) {
        watchdog(move || {
            let limits = most_queued.map_or(at_most(most_running), |most| at_most(most_running).queue_capacity(most));
            let [with, without] = [true, false].map(|has_handles| {
                let pool = sized(Admission::Eager, core, 6, capacity).prestart(true).build().unwrap();
                verdicts(pool, limits, (is_busy, &tasks), has_handles)
            });
            assert_eq!(with, without);
        });
    }
}
