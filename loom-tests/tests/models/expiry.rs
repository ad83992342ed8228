//! Keep-alive expiry.

use std::time::Duration;

use eager_pool::Settings;
use loom_tests::Bound::{Preemptions, Unbounded};
use loom_tests::{advance, at_rest, check, quiesce, race, saw, Gate, Tally};

use crate::scene::{both, busy, held, idle, sized};

const KEEP_ALIVE: Duration = Duration::from_secs(60);

#[test]
fn the_last_worker_expiring_strands_no_task() {
    check(Unbounded, &["reused", "replaced"], || {
        let (started, ran) = (Tally::new(), Tally::new());
        let pool = idle(sized(0, 1, 1).keep_alive(KEEP_ALIVE).on_thread_start(started.task()), 1);
        race(|| {
            advance(KEEP_ALIVE);
            pool.execute(ran.task()).unwrap();
        });
        assert_eq!((ran.get(), at_rest(&pool).pool_size), (1, 1));
        saw(if started.get() == 1 { "reused" } else { "replaced" });
    });
}

#[test]
fn a_keep_alive_of_zero_strands_no_task() {
    check(Unbounded, &["reused", "replaced"], || {
        let (started, ran) = (Tally::new(), Tally::new());
        let builder = sized(0, 1, 1).keep_alive(Duration::ZERO).on_thread_start(started.task());
        let (pool, gate) = busy(builder, 1);
        race(|| {
            gate.open();
            pool.execute(ran.task()).unwrap();
        });
        assert_eq!((ran.get(), at_rest(&pool).pool_size), (1, 0));
        saw(if started.get() == 1 { "reused" } else { "replaced" });
    });
}

#[test]
fn a_worker_called_as_its_time_runs_out_can_be_called_again() {
    check(Preemptions(5), &["reused", "replaced"], || {
        let (started, ran, gate) = (Tally::new(), Tally::new(), Gate::new());
        let builder = sized(1, 1, 1).keep_alive(KEEP_ALIVE).core_threads_time_out(true);
        let pool = idle(builder.on_thread_start(started.task()), 1);
        both(&pool, || pool.execute(held(&ran, &gate)).unwrap(), |_| advance(KEEP_ALIVE));
        assert_eq!(ran.get(), 1);
        gate.open();
        quiesce();
        pool.execute(ran.task()).unwrap();
        quiesce();
        assert_eq!((ran.get(), at_rest(&pool).pool_size), (2, 1));
        saw(if started.get() == 1 { "reused" } else { "replaced" });
    });
}

#[test]
fn two_workers_expiring_together_stop_at_core() {
    check(Unbounded, &[], || {
        let stopped = Tally::new();
        let pool = idle(sized(1, 2, 0).keep_alive(KEEP_ALIVE).on_thread_stop(stopped.task()), 2);
        race(|| advance(KEEP_ALIVE));
        assert_eq!((at_rest(&pool).pool_size, stopped.get()), (1, 1));
    });
}

#[test]
fn a_task_that_meets_two_expiring_workers_runs_and_core_remains() {
    check(Preemptions(3), &[], || {
        let (pool, ran) = (idle(sized(1, 2, 0).keep_alive(KEEP_ALIVE), 2), Tally::new());
        race(|| {
            advance(KEEP_ALIVE);
            pool.execute(ran.task()).unwrap();
        });
        assert_eq!((ran.get(), at_rest(&pool).pool_size), (1, 1));
    });
}

#[test]
fn a_task_promised_to_an_expiring_worker_does_not_wait_for_a_busy_one() {
    check(Unbounded, &["reused", "replaced"], || {
        let (started, ran) = (Tally::new(), Tally::new());
        let builder = sized(1, 2, 8).keep_alive(KEEP_ALIVE).on_thread_start(started.task());
        let (pool, gate) = busy(builder, 1);
        pool.execute(|| ()).unwrap();
        quiesce();
        race(|| {
            advance(KEEP_ALIVE);
            pool.execute(held(&ran, &gate)).unwrap();
        });
        assert_eq!((ran.get(), pool.stats().pool_size), (1, 2));
        saw(if started.get() == 2 { "reused" } else { "replaced" });
        gate.open();
    });
}

#[test]
fn a_new_keep_alive_reaches_a_worker_on_its_way_to_park() {
    check(Unbounded, &[], || {
        let (pool, gate) = busy(sized(0, 1, 1).keep_alive(Duration::MAX), 1);
        race(|| {
            gate.open();
            pool.reconfigure(Settings::new().keep_alive(KEEP_ALIVE)).unwrap();
        });
        assert_eq!(at_rest(&pool).pool_size, 1);
        advance(KEEP_ALIVE);
        quiesce();
        assert_eq!(at_rest(&pool).pool_size, 0);
    });
}

#[test]
fn a_worker_that_parks_while_another_starts_can_still_expire() {
    check(Preemptions(2), &[], || {
        let (pool, first) = busy(sized(1, 2, 0).keep_alive(KEEP_ALIVE), 1);
        race(|| {
            pool.execute(|| ()).unwrap();
            first.open();
        });
        let second = Gate::new();
        pool.execute(second.task()).unwrap();
        quiesce();
        advance(KEEP_ALIVE);
        quiesce();
        assert_eq!(pool.stats().pool_size, 1);
        second.open();
    });
}
