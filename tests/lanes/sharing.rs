//! Who gets the next free worker. The arithmetic of shares is tested on simulated time, in the library.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::Arc;

use eager_pool::{LaneLimits, RejectionPolicy};

use crate::common::*;
use crate::support::*;

#[test]
fn plain_tasks_and_the_lanes_take_turns() {
    both_orders(|order| {
        let pool = pool_of(order, 1);
        let (lanes, log) = (pool.lanes(LaneLimits::new()).unwrap(), Log::new());
        let gate = occupy(&pool, 1);
        (0..20).for_each(|_| pool.execute(log.task("plain")).unwrap());
        (0..20).for_each(|n| lanes.lane(n % 4).execute(log.task("lane")).unwrap());
        gate.open();
        at_rest(&pool);
        assert_eq!(log.events(), ["lane", "plain"].repeat(20));
    });
}

#[test]
fn a_lanes_task_does_not_wait_behind_a_plain_backlog_that_is_under_way() {
    both_orders(|order| {
        let pool = pool_of(order, 1);
        let (log, first, second) = (Log::new(), occupy(&pool, 1), Gate::new());
        pool.execute(second.task()).unwrap();
        (0..500).for_each(|_| pool.execute(log.task("plain")).unwrap());
        first.open();
        second.wait_for(1);
        serial(&pool).execute(log.task("lane")).unwrap();
        second.open();
        at_rest(&pool);
        assert_eq!(log.events()[0], "lane");
    });
}

#[test]
fn a_quiet_lane_beside_a_flood_is_never_refused_and_gets_the_next_free_worker() {
    both_orders(|order| {
        let pool = single(order, 64, RejectionPolicy::Abort);
        for _ in 0..10 {
            let tenants = pool.lanes(LaneLimits::new()).unwrap();
            let (noisy, quiet) = (tenants.lane("noisy"), tenants.lane("quiet"));
            let gate = occupy(&noisy, 1);
            assert_eq!(fill(&noisy), 32);
            let behind = quiet.submit(move || noisy.queued()).unwrap();
            // So that the flood has had more thread time by any clock.
            pause();
            gate.open();
            assert_eq!(behind.join().unwrap(), 32);
            at_rest(&pool);
        }
    });
}

#[test]
fn the_time_of_a_task_that_still_runs_counts_against_its_lane() {
    both_orders(|order| {
        let pool = pool_of(order, 2);
        let (lanes, log) = (pool.lanes(LaneLimits::new()).unwrap(), Log::new());
        let (plain, _long) = (occupy(&pool, 1), occupy(&lanes.lane("busy"), 1));
        for key in ["busy", "other"] {
            lanes.lane(key).execute(log.task(key)).unwrap();
        }
        pause();
        plain.open();
        eventually("both have run", || log.events().len() == 2);
        assert_eq!(log.events(), ["other", "busy"]);
    });
}

#[test]
fn tiny_tasks_of_a_serial_lane_keep_their_order_and_counts_whatever_interrupts_them() {
    both_orders(|order| {
        let pool =
            sized(order, 2, 2, 256).rejection_policy(RejectionPolicy::Block).build().unwrap();
        let lanes = pool.lanes(at_most(1)).unwrap();
        let turns: Arc<[AtomicUsize; 3]> = Arc::default();
        for n in rounds(30_000) {
            let (lane, turns) = (lanes.lane(n % 3), turns.clone());
            let task = move || assert_eq!(turns[n % 3].fetch_add(1, Relaxed), n / 3);
            match n % 1_000 {
                1 => drop(lane.submit(task).unwrap()),
                2 => lane.task().start_within(HOUR).execute(task).unwrap(),
                _ => lane.execute(task).unwrap(),
            }
            if n % 97 == 0 {
                let stats = pool.stats();
                assert_eq!(stats.completed as usize + stats.active + stats.queued, n + 1);
            } else if n % 499 == 0 {
                assert!(lane.running() <= 1);
            }
        }
        assert_eq!(at_rest(&pool).completed, 30_000);
    });
}
