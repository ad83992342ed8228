//! Waiting for the pool to run out of work, and waits that could never end.

use std::time::{Duration, Instant};

use eager_pool::{Handle, RejectionPolicy};

use crate::support::*;

#[test]
fn a_new_pool_is_idle() {
    both_orders(|order| {
        let pool = single(order, 0, RejectionPolicy::Abort);
        pool.wait_idle();
        assert!(pool.wait_idle_timeout(Duration::ZERO));
    });
}

#[test]
fn every_waiter_wakes_after_the_last_task_and_the_pool_stays_open() {
    both_orders(|order| {
        let pool = single(order, 1, RejectionPolicy::Abort);
        let (first, last) = (occupy(&pool, 1), Gate::new());
        pool.execute(last.task()).unwrap();
        let waits: [fn(&Handle); 2] =
            [Handle::wait_idle, |pool| assert!(pool.wait_idle_timeout(Duration::MAX))];
        let waiters = waits.map(|wait| elsewhere(&pool, wait));

        first.open();
        let start = Instant::now();
        assert!(!pool.wait_idle_timeout(MOMENT));
        assert!(start.elapsed() >= MOMENT);
        assert!(!waiters.iter().any(|thread| thread.is_finished()));

        last.open();
        waiters.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(pool.submit(|| 7).unwrap().join().unwrap(), 7);
    });
}

#[test]
fn when_idle_captures_are_dropped_handles_finished_and_counters_final() {
    both_orders(|order| {
        let pool = sized(order, 2, 2, 4).build().unwrap();
        let dropped = Latch::new();
        for round in rounds(500).map(|round| round + 1) {
            pool.execute(holding(dropped.on_drop())).unwrap();
            let completes = pool.submit(holding(dropped.on_drop())).unwrap();
            let panics = pool.submit(boom).unwrap();
            pool.wait_idle();
            assert!(completes.is_finished() && panics.is_finished());
            let stats = pool.stats();
            assert_eq!(dropped.count(), 2 * round);
            assert_eq!((stats.completed, stats.panicked), (2 * round as u64, round as u64));
        }
    });
}

#[test]
fn the_pool_is_not_idle_while_after_task_runs() {
    both_orders(|order| {
        let in_hook = Gate::new();
        let pool = sized(order, 1, 1, 0).after_task(in_hook.task()).build().unwrap();
        pool.execute(|| ()).unwrap();
        in_hook.wait_for(1);
        let idle = pool.wait_idle_timeout(MOMENT);
        in_hook.open();
        assert!(!idle);
    });
}

#[test]
fn the_pool_is_not_idle_while_an_unclaimed_result_is_being_dropped() {
    both_orders(|order| {
        let pool = single(order, 1, RejectionPolicy::Abort);
        let (gate, in_drop) = (occupy(&pool, 1), Gate::new());
        let result = OnDrop::new(in_drop.task());
        drop(pool.submit(|| result).unwrap());
        gate.open();
        in_drop.wait_for(1);
        assert!(!pool.wait_idle_timeout(MOMENT));
        in_drop.open();
        at_rest(&pool);
    });
}

#[test]
fn the_pool_is_not_idle_while_a_cancelled_task_is_being_dropped() {
    both_orders(|order| {
        let pool = single(order, 1, RejectionPolicy::Abort);
        let (gate, in_drop) = (occupy(&pool, 1), Gate::new());
        let handle = pool.submit(holding(OnDrop::new(in_drop.task()))).unwrap();
        let canceller = std::thread::spawn(move || handle.cancel());
        in_drop.wait_for(1);
        gate.open();
        assert!(!pool.wait_idle_timeout(MOMENT));
        in_drop.open();
        assert_eq!(at_rest(&pool).cancelled, 1);
        assert!(canceller.join().unwrap());
    });
}

#[test]
fn the_pool_is_not_idle_while_a_task_runs_on_the_caller() {
    both_orders(|order| {
        let pool = single(order, 0, RejectionPolicy::CallerRuns);
        let (on_worker, on_caller) = (occupy(&pool, 1), Gate::new());
        let task = on_caller.task();
        let caller = elsewhere(&pool, |pool| pool.execute(task).unwrap());
        on_caller.wait_for(1);
        on_worker.open();
        assert!(!pool.wait_idle_timeout(MOMENT));
        on_caller.open();
        assert_eq!(at_rest(&pool).completed, 2);
        caller.join().unwrap();
    });
}

#[test]
fn a_task_that_waits_for_its_own_pool_panics_and_says_why() {
    both_orders(|order| {
        let waits: [(fn(&Handle), _); 3] = [
            (Handle::wait_idle, "go idle"),
            (Handle::wait_terminated, "terminate"),
            (|pool| block_on(pool.terminated()), "terminate"),
        ];
        for (wait, goal) in waits {
            let pool = single(order, 0, RejectionPolicy::CallerRuns);
            let on_worker = inside(&pool, wait).join().unwrap_err();
            assert_mentions(on_worker, &["its own pool", goal]);
            let _gate = occupy(&pool, 1);
            assert_mentions(failure(inside(&pool, wait)), &["its own pool", goal]);
        }
    });
}

#[test]
fn a_timed_wait_for_the_tasks_own_pool_times_out() {
    both_orders(|order| {
        let pool = single(order, 0, RejectionPolicy::Abort);
        let waits = inside(&pool, |pool| {
            pool.shutdown();
            (pool.wait_idle_timeout(MOMENT), pool.wait_terminated_timeout(MOMENT))
        });
        assert_eq!(waits.join().unwrap(), (false, false));
    });
}

#[test]
fn a_task_may_wait_for_another_pool() {
    both_orders(|order| {
        let outer = single(order, 0, RejectionPolicy::Abort);
        let task = outer.submit(move || {
            let inner = single(order, 0, RejectionPolicy::Abort);
            inner.execute(pause).unwrap();
            inner.wait_idle();
            inner.shutdown();
            inner.wait_terminated();
            inner.stats().completed
        });
        assert_eq!(task.unwrap().join().unwrap(), 1);
    });
}

#[test]
fn futures_waiting_for_room_do_not_hide_that_the_pool_went_idle() {
    both_orders(|order| {
        let pool = single(order, 0, RejectionPolicy::Abort);
        let (running, publishing) = (Gate::new(), Gate::new());
        let mut handle = pool.submit(running.task()).unwrap();
        assert!(poll_once(&mut handle, &waker(publishing.task())).is_pending());
        let mut futures = [(); 4].map(|()| Box::pin(pool.submit_async(|| ())));
        for future in &mut futures {
            assert!(poll_once(future, &Latch::new().waker()).is_pending());
        }
        running.open();
        publishing.wait_for(1);
        let waiter = elsewhere(&pool, Handle::wait_idle);
        pause();
        publishing.open();
        waiter.join().unwrap();
    });
}

#[test]
fn the_panic_of_a_wait_on_oneself_can_be_caught_without_ceremony() {
    both_orders(|order| {
        let pool = single(order, 0, RejectionPolicy::Abort);
        let caught = inside(&pool, |pool| std::panic::catch_unwind(|| pool.wait_idle()).is_err());
        assert!(caught.join().unwrap());
    });
}
