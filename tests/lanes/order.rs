//! Within a lane, tasks start in the order submitted.

use std::thread;

use eager_pool::{LaneLimits, QueueOrder};

use crate::common::*;
use crate::support::*;

#[test]
fn tasks_start_as_submitted_whatever_the_pools_queue_order() {
    both_orders(|order| {
        for queue in [QueueOrder::Fifo, QueueOrder::Priority, QueueOrder::Adaptive] {
            let pool = sized(order, 1, 1, 1_000).queue_order(queue).start_within(HOUR);
            let pool = pool.build().unwrap();
            let (lane, log) = (pool.lane(LaneLimits::new()).unwrap(), Log::new());
            let gate = occupy(&pool, 1);
            (0..100).for_each(|n| lane.task().priority(n).execute(log.task(n)).unwrap());
            pause();
            gate.open();
            at_rest(&pool);
            assert_eq!(log.events(), Vec::from_iter(0..100), "{queue:?}");
        }
    });
}

#[test]
fn each_key_keeps_its_order_under_many_submitters() {
    both_orders(|order| {
        let pool = sized(order, 2, 8, 16).rejection_policy(eager_pool::RejectionPolicy::Block);
        let pool = pool.build().unwrap();
        let (lanes, log) = (pool.lanes(at_most(1)).unwrap(), Log::new());
        thread::scope(|threads| {
            for submitter in 0..4 {
                let (lanes, log) = (&lanes, &log);
                threads.spawn(move || {
                    for n in 0..2_000 {
                        lanes.lane(n % 5).execute(log.task((submitter, n))).unwrap();
                    }
                });
            }
        });
        assert_eq!(at_rest(&pool).completed, 8_000);
        let mut next = [[0, 1, 2, 3, 4]; 4];
        for (submitter, n) in log.events() {
            assert_eq!(std::mem::replace(&mut next[submitter][n % 5], n + 5), n);
        }
    });
}

#[test]
fn a_serial_task_has_dropped_its_captures_before_the_next_starts() {
    both_orders(|order| {
        let pool = pool_of(order, 4);
        let (lane, next, dropping) = (serial(&pool), Latch::new(), Gate::new());
        let capture = OnDrop::new(dropping.task());
        lane.execute(move || _ = &capture).unwrap();
        lane.execute(next.task()).unwrap();
        dropping.wait_for(1);
        pause();
        assert_eq!((next.count(), lane_load(&lane)), (0, (1, 1)));
        dropping.open();
        next.wait_for(1);
    });
}

#[test]
fn a_panic_a_cancel_and_an_expiry_each_let_the_next_go_on() {
    both_orders(|order| {
        let pool = pool_of(order, 4);
        let (lane, log) = (serial(&pool), Log::new());
        let gate = occupy(&lane, 1);
        let cancelled = lane.submit(log.task("cancelled")).unwrap();
        let expired = lane.task().start_within(MOMENT).submit(log.task("expired")).unwrap();
        lane.execute(log.task("first")).unwrap();
        lane.execute(boom).unwrap();
        lane.execute(log.task("second")).unwrap();
        assert!(cancelled.cancel());
        assert!(expired.join().unwrap_err().is_expired());
        assert_eq!(lane_load(&lane), (1, 3));
        gate.open();
        let stats = at_rest(&pool);
        assert_eq!(log.events(), ["first", "second"]);
        assert_eq!((stats.cancelled, stats.expired, stats.panicked), (1, 1, 1));
    });
}

#[test]
fn cancelling_most_of_a_long_lane_keeps_the_order_of_the_rest() {
    both_orders(|order| {
        let pool = pool_of(order, 2);
        let (lane, log) = (serial(&pool), Log::new());
        let gate = occupy(&lane, 1);
        let handles = Vec::from_iter((0..3_000).map(|n| lane.submit(log.task(n)).unwrap()));
        for (_, handle) in handles.iter().enumerate().rev().filter(|(n, _)| n % 7 != 0) {
            assert!(handle.cancel());
        }
        gate.open();
        at_rest(&pool);
        assert_eq!(log.events(), Vec::from_iter((0..3_000).step_by(7)));
    });
}

#[test]
fn a_worker_that_joins_a_later_task_does_not_move_it_ahead() {
    both_orders(|order| {
        let pool = pool_of(order, 1);
        let (lane, log) = (serial(&pool), Log::new());
        let seen = inside(&pool, move |_| {
            (0..5).for_each(|n| lane.execute(log.task(n)).unwrap());
            lane.submit(move || log.events()).unwrap().join().unwrap()
        });
        assert_eq!(seen.join().unwrap(), [0, 1, 2, 3, 4]);
    });
}

#[test]
fn a_serial_lanes_map_and_scope_run_in_order_among_its_other_tasks() {
    both_orders(|order| {
        for threads in [1, 4] {
            let pool = pool_of(order, threads);
            let (lane, log) = (serial(&pool), Log::new());
            let events = inside(&pool, move |_| {
                lane.execute(log.task(0)).unwrap();
                lane.scope(|scope| {
                    (1..50).for_each(|n| drop(scope.spawn(log.task(n))));
                    scope.map(50..100, |n| log.push(n)).for_each(Result::unwrap);
                });
                log.events()
            });
            assert_eq!(events.join().unwrap(), Vec::from_iter(0..100));
        }
    });
}

#[test]
fn timers_keep_their_order_as_they_wait_for_a_full_lane() {
    both_orders(|order| {
        for capacity in [1, 8, 200] {
            let (pool, log) = (pool_of(order, 2), Log::new());
            let lane = pool.lane(at_most(1).queue_capacity(capacity)).unwrap();
            (0..2_000).for_each(|n| _ = lane.schedule(MOMENT, log.task(n)).unwrap());
            // Each shutdown has every waiter look again.
            for ran in [1, 2, 4, 8, 16, 32, 64, 128, 256, 512] {
                eventually("more have run", || pool.stats().completed >= ran);
                pool.shutdown();
            }
            drop(pool);
            assert!(log.events().into_iter().eq(0..2_000), "{:?}", log.events());
        }
    });
}
