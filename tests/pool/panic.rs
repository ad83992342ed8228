//! A task panics.

use std::{panic, thread};

use eager_pool::RejectionPolicy;

use crate::support::*;

#[test]
fn the_worker_outlives_a_panic() {
    both_orders(|order| {
        let pool = single(order, 4, RejectionPolicy::Abort);
        let worker = || pool.submit(|| thread::current().id()).unwrap().join().unwrap();
        let before = worker();
        pool.execute(boom).unwrap();
        pool.submit(boom).unwrap();
        assert_eq!(worker(), before);
        let stats = at_rest(&pool);
        assert_eq!((stats.panicked, stats.completed), (2, 2));
    });
}

#[test]
fn the_handle_carries_the_payload() {
    both_orders(|order| {
        let pool = single(order, 0, RejectionPolicy::Abort);
        let coupon = 7;
        let task = move || assert!(coupon == 0, "coupon {coupon} is void");
        let error = pool.submit(task).unwrap().join().unwrap_err();
        assert_mentions(&error, &["coupon 7 is void"]);
        assert_eq!(panic_text(&*error.into_panic()), "coupon 7 is void");

        let task = || -> u8 { panic::resume_unwind(Box::new(42_u32)) };
        let error = block_on(pool.submit(task).unwrap()).unwrap_err();
        assert_mentions(&error, &["panicked"]);
        assert_eq!(error.into_panic().downcast_ref(), Some(&42_u32));
    });
}

#[test]
fn asking_for_the_payload_of_another_error_says_what_happened() {
    both_orders(|order| {
        let pool = single(order, 0, RejectionPolicy::Discard);
        let _gate = occupy(&pool, 1);
        let error = failure(pool.submit(|| ()).unwrap());
        assert_mentions(panic_of(|| error.into_panic()), &["into_panic"]);
    });
}

#[test]
fn a_panicking_task_drops_its_captures_once() {
    both_orders(|order| {
        let pool = single(order, 1, RejectionPolicy::Abort);
        let dropped = Latch::new();
        let task = || {
            let capture = dropped.on_drop();
            move || {
                let _capture = capture;
                boom();
            }
        };
        pool.execute(task()).unwrap();
        let _handle = pool.submit(task()).unwrap();
        at_rest(&pool);
        assert_eq!(dropped.count(), 2);
    });
}

#[test]
fn the_worker_outlives_an_unclaimed_result_or_payload_that_panics_when_dropped() {
    fn throw_a_bomb() {
        panic::resume_unwind(Box::new(OnDrop::new(boom)));
    }

    both_orders(|order| {
        let pool = single(order, 8, RejectionPolicy::Abort);
        let gate = occupy(&pool, 1);
        pool.submit(|| OnDrop::new(boom)).unwrap();
        pool.submit(|| OnDrop::new(throw_a_bomb)).unwrap();
        pool.submit(throw_a_bomb).unwrap();
        pool.execute(throw_a_bomb).unwrap();
        let last = pool.submit(thread::current).unwrap();
        gate.open();
        assert_eq!(last.join().unwrap().name(), Some("eager-pool-0"));
        assert_eq!(at_rest(&pool).pool_size, 1);
    });
}
