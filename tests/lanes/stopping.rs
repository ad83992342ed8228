//! What lanes hold when the pool drains, stops, or can start no worker.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::Arc;
use std::time::{Duration, Instant};

use eager_pool::{Admission, LaneLimits, RejectReason, RejectionPolicy, ThreadPool};

use crate::common::*;
use crate::support::*;

#[test]
fn a_drain_finishes_what_lanes_hold_in_order_and_takes_no_more() {
    both_orders(|order| {
        let pool = sized(order, 4, 4, 100).prestart(true).build().unwrap();
        let (lane, log) = (serial(&pool), Log::new());
        let gate = occupy(&lane, 1);
        (0..20).for_each(|n| lane.execute(log.task(n)).unwrap());
        pool.shutdown();
        assert_eq!(refused(lane.execute(|| ())).reason(), RejectReason::ShutDown);
        assert!(!pool.wait_terminated_timeout(MOMENT));
        gate.open();
        drop(pool);
        assert_eq!(log.events(), Vec::from_iter(0..20));
    });
}

#[test]
fn a_drain_takes_a_scopes_task_in_its_turn_whether_or_not_it_must_wait_for_room() {
    both_orders(|order| {
        for capacity in [1, 8] {
            let (pool, log) = (pool_of(order, 4), Log::new());
            let lane = pool.lane(at_most(1).queue_capacity(capacity)).unwrap();
            let gate = occupy(&lane, 1);
            lane.execute(log.task(0)).unwrap();
            let (own, tasks) = (lane.clone(), [1, 2].map(|n| log.task(n)));
            let scope = elsewhere(&pool, move |pool| {
                own.scope(|s| {
                    pool.shutdown();
                    tasks.into_iter().for_each(|task| _ = s.spawn(task));
                });
            });
            eventually("the scope waits", || {
                pool.stats().waiting_submitters == 1 || lane.queued() == 3
            });
            gate.open();
            scope.join().unwrap();
            pool.wait_terminated();
            assert_eq!(log.events(), [0, 1, 2]);
        }
    });
}

#[test]
fn a_scope_that_is_opened_during_a_drain_does_not_prolong_it() {
    both_orders(|order| {
        let pool = pool_of(order, 2);
        let (lane, gate) = (serial(&pool), occupy(&pool, 1));
        pool.shutdown();
        let ran_on = lane.scope(|s| s.spawn(|| std::thread::current().id()).join().unwrap());
        assert_eq!(ran_on, std::thread::current().id());
        gate.open();
    });
}

#[test]
fn a_drain_keeps_to_the_rate() {
    both_orders(|order| {
        let pool = sized(order, 0, 2, 100).keep_alive(Duration::from_millis(1)).build().unwrap();
        let lane = pool.lane(LaneLimits::new().per_second(100.0)).unwrap();
        let (ran, start) = (Latch::new(), Instant::now());
        (0..6).for_each(|_| lane.execute(ran.task()).unwrap());
        drop(pool);
        assert_eq!(ran.count(), 6);
        assert!(start.elapsed() >= Duration::from_millis(50));
    });
}

#[test]
fn a_drain_waits_for_no_rate_debt_and_ends_when_the_last_held_task_is_cancelled() {
    both_orders(|order| {
        let pool = pool_of(order, 2);
        let lane = pool.lane(hourly()).unwrap();
        lane.submit(|| ()).unwrap().join().unwrap();
        let held = lane.submit(|| ()).unwrap();
        pool.shutdown();
        assert!(!pool.wait_terminated_timeout(MOMENT));
        assert!(held.cancel());
        assert!(pool.wait_terminated_timeout(patience()));
    });
}

#[test]
fn a_task_may_add_to_its_lane_during_a_drain() {
    both_orders(|order| {
        let pool = pool_of(order, 2);
        let (ran, gate) = (Latch::new(), Gate::new());
        let (wait, task) = (gate.task(), ran.task());
        inside(&serial(&pool), move |lane| {
            wait();
            lane.execute(task.clone()).unwrap();
            lane.schedule(MOMENT, task).unwrap();
        });
        pool.shutdown();
        gate.open();
        drop(pool);
        assert_eq!(ran.count(), 2);
    });
}

#[test]
fn shutdown_now_cancels_handles_and_hands_back_the_rest_in_order() {
    both_orders(|order| {
        let pool = pool_of(order, 2);
        let (lane, log) = (serial(&pool), Log::new());
        let gate = occupy(&lane, 1);
        let handle = lane.submit(|| ()).unwrap();
        (0..3).for_each(|n| lane.execute(log.task(n)).unwrap());
        let tasks = pool.shutdown_now();
        assert!(failure(handle).is_cancelled());
        assert_eq!(lane_load(&lane), (1, 0));
        gate.open();
        assert!(pool.wait_terminated_timeout(patience()));
        tasks.into_iter().for_each(|task| task.run());
        assert_eq!((log.events(), at_rest(&pool).cancelled), (vec![0, 1, 2], 4));
    });
}

#[test]
fn a_shutdown_gives_the_task_back_to_a_submitter_that_waits_for_its_lane() {
    both_orders(|order| {
        let pool = single(order, 0, RejectionPolicy::Block);
        let lane = serial(&pool);
        let _gate = occupy(&lane, 1);
        let submitter = blocked_submitter(&lane, || ());
        pool.shutdown();
        assert_eq!(refused(submitter.join().unwrap()).reason(), RejectReason::ShutDown);
    });
}

#[test]
fn a_lane_that_outlives_its_pool_refuses_tasks() {
    both_orders(|order| {
        let pool = pool_of(order, 1);
        let (lane, lanes) = (serial(&pool), pool.lanes(hourly()).unwrap());
        drop(pool);
        lane.set_limits(at_most(2)).unwrap();
        for lane in [lane, lanes.lane(1)] {
            assert_eq!(refused(lane.submit(|| ())).reason(), RejectReason::ShutDown);
            assert_eq!(lane_load(&lane), (0, 0));
        }
    });
}

/// The start hook waits at the gate, and then fails for as long as the flag is set.
fn pool_in_trouble(order: Admission) -> (ThreadPool, Gate, Arc<AtomicBool>) {
    let (gate, is_down) = (Gate::new(), Arc::new(AtomicBool::new(true)));
    let (wait, flag) = (gate.task(), is_down.clone());
    let pool = sized(order, 2, 2, 100).try_on_thread_start(move || {
        wait();
        if flag.load(SeqCst) {
            return Err("the database is down");
        }
        Ok(())
    });
    (pool.build().unwrap(), gate, is_down)
}

#[test]
fn an_outage_tells_handles_and_keeps_the_other_tasks_in_order() {
    both_orders(|order| {
        let (pool, gate, is_down) = pool_in_trouble(order);
        let (lane, log) = (serial(&pool), Log::new());
        (0..3).for_each(|n| lane.execute(log.task(n)).unwrap());
        let handle = lane.submit(log.task(99)).unwrap();
        (3..6).for_each(|n| lane.execute(log.task(n)).unwrap());
        gate.open();
        assert_mentions(handle.join().unwrap_err(), &["the database is down"]);
        assert_eq!(lane.running() + lane.queued(), 6);
        is_down.store(false, SeqCst);
        at_rest(&pool);
        assert_eq!(log.events(), Vec::from_iter(0..6));
    });
}

#[test]
fn a_drain_in_an_outage_ends_and_counts_what_lanes_held() {
    both_orders(|order| {
        for limits in [at_most(1), hourly()] {
            let (pool, gate, _) = pool_in_trouble(order);
            let lane = pool.lane(limits).unwrap();
            (0..5).for_each(|_| lane.execute(|| ()).unwrap());
            gate.open();
            drop(pool);
            assert_eq!(at_rest(&lane).discarded, 5);
        }
    });
}
