//! Tiny tasks of lanes, which workers take in batches and finish without telling the scheduler.

use std::sync::Arc;

use eager_pool::{Builder, Lane, LaneLimits, Lanes, RejectionPolicy, Task, ThreadPool};
use loom_tests::Bound::Preemptions;
use loom_tests::{at_rest, check, quiesce, race, saw, Gate, Tally};

use crate::scene::{held, idle, sized, Capture};

/// Serial lanes on idle workers. No time passes, so one task is enough to show that tasks are tiny.
fn brisk<K>(builder: Builder, workers: usize) -> (ThreadPool, Lanes<K>)
where
    K: std::hash::Hash + Eq + Clone + Send + Sync + 'static,
{
    let (pool, serial) = (idle(builder, workers), LaneLimits::new().max_running(1));
    pool.lane(serial).unwrap().execute(|| ()).unwrap();
    quiesce();
    let lanes = pool.lanes(serial).unwrap();
    (pool, lanes)
}

/// Holds every worker, so that what is submitted meanwhile goes out in one batch.
fn hold_workers(pool: &ThreadPool) -> Gate {
    let gate = Gate::new();
    (0..pool.stats().pool_size).for_each(|_| pool.execute(gate.task()).unwrap());
    quiesce();
    gate
}

/// A task that must find that exactly `turn` others have ended and dropped their captures.
fn in_turn(ended: &Tally, turn: usize) -> impl FnOnce() + Send + 'static {
    let capture = Capture(ended.clone());
    move || assert_eq!(capture.0.get(), turn, "a serial lane's tasks overlap or are out of order")
}

fn three_in_turn(lane: &Lane, ended: &Tally) {
    (0..3).for_each(|turn| lane.execute(in_turn(ended, turn)).unwrap());
}

#[test]
fn two_workers_that_share_a_batch_keep_a_lanes_order() {
    check(Preemptions(3), &[], || {
        let ((pool, lanes), ended) = (brisk(sized(2, 2, 16), 2), Tally::new());
        let gate = hold_workers(&pool);
        three_in_turn(&lanes.lane(0), &ended);
        race(|| gate.open());
        assert_eq!((ended.get(), at_rest(&pool).completed), (3, 8));
    });
}

#[test]
fn tasks_that_meet_the_ends_of_their_leaders_run_in_order() {
    check(Preemptions(3), &[], || {
        let ((pool, lanes), ended) = (brisk(sized(1, 1, 16), 1), Tally::new());
        race(|| three_in_turn(&lanes.lane(0), &ended));
        assert_eq!((ended.get(), at_rest(&pool).completed), (3, 5));
    });
}

#[test]
fn a_task_with_a_handle_waits_for_one_that_is_out_and_starts_no_thread() {
    for workers in [1, 2] {
        check(Preemptions(3), &[], move || {
            let ((pool, lanes), ended) = (brisk(sized(1, 2, 16), workers), Tally::new());
            let second = race(|| {
                lanes.lane(0).execute(in_turn(&ended, 0)).unwrap();
                lanes.lane(0).submit(in_turn(&ended, 1)).unwrap()
            });
            second.join().unwrap();
            assert_eq!(at_rest(&pool).largest_pool_size, workers);
        });
    }
}

#[test]
fn whichever_worker_parks_last_lets_go_of_the_keys() {
    check(Preemptions(3), &[], || {
        let ((_pool, lanes), name) = (brisk(sized(2, 2, 16), 2), Arc::new("account"));
        race(|| (0..2).for_each(|n| lanes.lane((name.clone(), n)).execute(|| ()).unwrap()));
        assert_eq!(Arc::strong_count(&name), 1);
    });
}

#[test]
fn a_task_behind_a_stuck_one_in_a_batch_gets_the_other_worker() {
    check(Preemptions(3), &[], || {
        let (_pool, lanes) = brisk(sized(2, 2, 16), 2);
        let (started, stuck) = (Tally::new(), Gate::new());
        race(|| (0..2).for_each(|key| lanes.lane(key).execute(held(&started, &stuck)).unwrap()));
        assert_eq!(started.get(), 2);
        stuck.open();
    });
}

#[test]
fn a_task_whose_leader_has_ended_unheard_of_gets_the_other_worker() {
    check(Preemptions(3), &[], || {
        let ((pool, lanes), ended) = (brisk(sized(2, 2, 16), 2), Tally::new());
        let (gates, stuck) = ([Gate::new(), Gate::new()], Gate::new());
        gates.iter().for_each(|gate| pool.execute(gate.task()).unwrap());
        quiesce();
        lanes.lane(0).execute(in_turn(&ended, 0)).unwrap();
        lanes.lane(1).execute(stuck.task()).unwrap();
        gates[0].open();
        quiesce();
        race(|| {
            gates[1].open();
            lanes.lane(0).execute(in_turn(&ended, 1)).unwrap();
        });
        assert_eq!(ended.get(), 2);
        stuck.open();
    });
}

#[test]
fn a_follower_counts_as_queued_though_a_worker_is_free() {
    check(Preemptions(3), &[], || {
        let (pool, lanes) = brisk(sized(2, 2, 16), 2);
        let (started, stuck) = (Tally::new(), Gate::new());
        let stats = race(|| {
            (0..2).for_each(|_| lanes.lane(0).execute(held(&started, &stuck)).unwrap());
            pool.stats()
        });
        assert_eq!((started.get(), stats.active, stats.queued), (1, 1, 1));
        stuck.open();
    });
}

#[test]
fn a_follower_takes_up_room_in_the_queue_though_a_worker_is_free() {
    check(Preemptions(3), &[], || {
        let ((pool, _), stuck) = (brisk::<()>(sized(2, 2, 1), 2), Gate::new());
        let lane = pool.lane(LaneLimits::new().max_running(1).queue_capacity(8)).unwrap();
        let accepted = race(|| (0..3).filter(|_| lane.try_execute(stuck.task()).is_ok()).count());
        assert_eq!((accepted, pool.stats().queued), (2, 1));
        stuck.open();
    });
}

#[test]
fn shutdown_now_during_a_batch_gives_back_whatever_has_not_started() {
    check(Preemptions(4), &["none ran", "one ran", "both ran"], || {
        let ((pool, lanes), ran) = (brisk(sized(1, 1, 16), 1), Tally::new());
        let gate = hold_workers(&pool);
        (0..2).for_each(|key| lanes.lane(key).execute(ran.task()).unwrap());
        let left = race(|| {
            gate.open();
            pool.shutdown_now()
        });
        assert_eq!((ran.get() + left.len(), at_rest(&pool).cancelled), (2, left.len() as u64));
        assert!(pool.is_terminated());
        saw(["none ran", "one ran", "both ran"][ran.get()]);
        left.into_iter().for_each(Task::run);
    });
}

#[test]
fn a_submitter_gets_the_room_that_a_batch_makes() {
    check(Preemptions(3), &[], || {
        let (pool, lanes) = brisk(sized(1, 1, 2).rejection_policy(RejectionPolicy::Block), 1);
        let (gate, stuck) = (hold_workers(&pool), Gate::new());
        lanes.lane(0).execute(|| ()).unwrap();
        lanes.lane(1).execute(stuck.task()).unwrap();
        race(|| {
            gate.open();
            (2..4).for_each(|key| lanes.lane(key).execute(|| ()).unwrap());
        });
        assert_eq!(pool.stats().queued, 2);
        stuck.open();
    });
}

#[test]
fn a_record_that_goes_to_another_key_leaves_each_key_one_lane_and_then_none() {
    check(Preemptions(3), &[], || {
        let (_pool, lanes) = brisk(sized(2, 2, 16), 2);
        let (keys, first) = ([Arc::new("old"), Arc::new("new")], Gate::new());
        let (started, stuck) = (Tally::new(), Gate::new());
        let submit = |key: &Arc<&'static str>| {
            lanes.lane(key.clone()).execute(held(&started, &stuck)).unwrap()
        };
        lanes.lane(keys[0].clone()).execute(first.task()).unwrap();
        quiesce();
        let held_lanes = race(|| {
            first.open();
            keys.clone().map(|key| lanes.lane(key))
        });
        for lane in held_lanes {
            lane.execute(held(&started, &stuck)).unwrap();
        }
        keys.iter().for_each(submit);
        quiesce();
        let load = |lane: Lane| (lane.running(), lane.queued());
        let loads = keys.clone().map(|key| load(lanes.lane(key)));
        assert_eq!((started.get(), loads), (2, [(1, 1); 2]));
        stuck.open();
        quiesce();
        assert!(keys.iter().all(|key| Arc::strong_count(key) == 1));
    });
}
