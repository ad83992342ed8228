//! Submitters that wait for room, and threads that wait for the pool to go idle.

use std::time::Duration;

use eager_pool::{Handle, RejectReason, RejectionPolicy, Settings};
use loom_tests::Bound::{self, Preemptions, Unbounded};
use loom_tests::{advance, at_rest, block_on, check, quiesce, race, saw, Gate, Tally};

use crate::handles::poll;
use crate::scene::{beside, blocking, both, busy, sized, Capture};

type Submitter = fn(Handle) -> Result<(), RejectReason>;

/// Checks `model` with a submitter that blocks, and with one that awaits.
fn check_both_kinds(bound: Bound, outcomes: &[&'static str], model: fn(Submitter)) {
    let blocking: Submitter = |pool| pool.execute(|| ()).map_err(|refusal| refusal.reason());
    let awaiting: Submitter =
        |pool| block_on(pool.submit_async(|| ())).map(drop).map_err(|refusal| refusal.reason());
    for submit in [blocking, awaiting] {
        check(bound, outcomes, move || model(submit));
    }
}

#[test]
fn a_submitter_gets_the_room_that_a_finished_task_leaves_and_is_reported_once() {
    check_both_kinds(Preemptions(3), &["waited", "walked in"], |submit| {
        let reports = Tally::new();
        let report = reports.task();
        let builder = sized(1, 1, 0).rejection_policy(RejectionPolicy::Block);
        let (pool, gate) = busy(builder.on_reject(move |_| report()), 1);
        race(|| {
            gate.open();
            submit(pool.handle().clone()).unwrap();
        });
        assert_eq!(at_rest(&pool).completed, 2);
        saw(["walked in", "waited"][reports.get()]);
    });
}

#[test]
fn a_submitter_gets_the_room_that_a_cancel_leaves() {
    check_both_kinds(Unbounded, &[], |submit| {
        let (pool, gate) = blocking(1);
        let task = pool.submit(|| ()).unwrap();
        assert_eq!(both(&pool, || task.cancel(), submit), (true, Ok(())));
        assert_eq!(pool.stats().queued, 1);
        gate.open();
    });
}

#[test]
fn a_submitter_gets_the_room_that_new_settings_make() {
    check_both_kinds(Unbounded, &[], |submit| {
        let (pool, gate) = blocking(0);
        let widen = || pool.reconfigure(Settings::new().queue_capacity(1)).unwrap();
        assert_eq!(both(&pool, widen, submit).1, Ok(()));
        assert_eq!(pool.stats().queued, 1);
        gate.open();
    });
}

#[test]
fn a_submitter_that_waits_for_room_is_refused_at_shutdown() {
    check_both_kinds(Unbounded, &[], |submit| {
        let (pool, gate) = blocking(0);
        assert_eq!(both(&pool, || pool.shutdown(), submit).1, Err(RejectReason::ShutDown));
        gate.open();
    });
}

#[test]
fn a_submitter_that_meets_both_room_and_shutdown_has_one_fate() {
    check_both_kinds(Preemptions(2), &["ran", "refused"], |submit| {
        let (pool, gate) = blocking(0);
        let submitter = beside(&pool, submit);
        quiesce();
        race(|| {
            gate.open();
            pool.shutdown();
        });
        match (submitter.join().unwrap(), at_rest(&pool).completed, pool.is_terminated()) {
            (Ok(()), 2, true) => saw("ran"),
            (Err(RejectReason::ShutDown), 1, true) => saw("refused"),
            other => panic!("{other:?}"),
        }
    });
}

#[test]
fn a_submitter_whose_room_is_taken_by_a_newcomer_gets_the_next() {
    check_both_kinds(Preemptions(2), &["taken", "not taken"], |submit| {
        let (pool, gate) = blocking(0);
        let submitter = beside(&pool, submit);
        quiesce();
        let taken = race(|| {
            gate.open();
            pool.try_execute(|| ()).is_ok()
        });
        assert_eq!(at_rest(&pool).completed, 2 + u64::from(taken));
        submitter.join().unwrap().unwrap();
        saw(if taken { "taken" } else { "not taken" });
    });
}

#[test]
fn two_waiting_submitters_both_get_in_through_one_slot() {
    check_both_kinds(Preemptions(2), &[], |submit| {
        let (pool, gate) = blocking(0);
        let submitters = [beside(&pool, submit), beside(&pool, submit)];
        quiesce();
        race(|| gate.open());
        assert_eq!(at_rest(&pool).completed, 3);
        submitters.into_iter().for_each(|submitter| submitter.join().unwrap().unwrap());
    });
}

#[test]
fn a_dropped_future_passes_its_room_to_the_next_submitter() {
    check_both_kinds(Preemptions(2), &["woken first", "dropped first"], |submit| {
        let ((pool, gate), wakes, dropped) = (blocking(0), Tally::new(), Tally::new());
        let mut future = Box::pin(pool.submit_async(Capture::task(&dropped, &Tally::new())));
        assert!(poll(&mut future, &wakes).is_pending());
        let next = beside(&pool, submit);
        quiesce();
        race(|| {
            gate.open();
            drop(future);
        });
        let stats = at_rest(&pool);
        assert_eq!((stats.completed, stats.cancelled, dropped.get()), (2, 1, 1));
        next.join().unwrap().unwrap();
        saw(["dropped first", "woken first"][wakes.get()]);
    });
}

#[test]
fn a_submitter_that_times_out_passes_its_room_to_the_next() {
    const LIMIT: Duration = Duration::from_secs(1);
    check(Preemptions(3), &["in time", "timed out"], || {
        let builder = sized(1, 1, 0).rejection_policy(RejectionPolicy::BlockFor(LIMIT));
        let (pool, gate) = busy(builder, 1);
        let hasty = beside(&pool, |pool| pool.execute(|| ()).map_err(|refusal| refusal.reason()));
        quiesce();
        pool.reconfigure(Settings::new().rejection_policy(RejectionPolicy::Block)).unwrap();
        let patient = beside(&pool, |pool| pool.execute(|| ()).is_ok());
        quiesce();
        race(|| {
            gate.open();
            advance(LIMIT);
        });
        match (at_rest(&pool).completed, hasty.join().unwrap(), patient.join().unwrap()) {
            (3, Ok(()), true) => saw("in time"),
            (2, Err(RejectReason::Full), true) => saw("timed out"),
            other => panic!("{other:?}"),
        }
    });
}

#[test]
fn wait_idle_returns_once_the_last_task_is_dropped_counted_and_published() {
    check(Unbounded, &[], || {
        let ((pool, gate), dropped) = (busy(sized(1, 1, 1), 1), Tally::new());
        let task = pool.submit(Capture::task(&dropped, &Tally::new())).unwrap();
        race(|| {
            gate.open();
            pool.wait_idle();
            assert!(dropped.get() == 1 && task.is_finished());
            assert_eq!(at_rest(&pool).completed, 2);
        });
    });
}

#[test]
fn wait_idle_hears_of_whichever_worker_finishes_last() {
    check(Preemptions(3), &[], || {
        let ((pool, gate), ended) = (busy(sized(2, 2, 0), 0), Tally::new());
        let tasks = [(); 2].map(|()| pool.submit(gate.task()).unwrap());
        let end = ended.task();
        beside(&pool, move |pool| {
            pool.wait_idle();
            assert!(tasks.iter().all(|task| task.is_finished()));
            end();
        });
        quiesce();
        race(|| gate.open());
        assert_eq!(ended.get(), 1);
    });
}

#[test]
fn wait_idle_returns_only_after_a_cancelled_task_is_dropped() {
    check(Preemptions(3), &["cancelled", "ran"], || {
        let ((pool, gate), dropped) = (busy(sized(1, 1, 1), 1), Tally::new());
        let task = pool.submit(Capture::task(&dropped, &Tally::new())).unwrap();
        let waiter = beside(&pool, move |pool| {
            pool.wait_idle();
            assert_eq!(dropped.get(), 1);
        });
        quiesce();
        let cancelled = race(|| {
            gate.open();
            task.cancel()
        });
        waiter.join().unwrap();
        saw(if cancelled { "cancelled" } else { "ran" });
    });
}

#[test]
fn futures_that_nobody_polls_hold_up_neither_a_blocked_submitter_nor_wait_idle() {
    let blocked: fn(Handle) = |pool| pool.execute(|| ()).unwrap();
    for wait in [blocked, |pool| pool.wait_idle()] {
        check(Preemptions(3), &[], move || {
            let pool = sized(1, 1, 0).rejection_policy(RejectionPolicy::Block).build().unwrap();
            let (gate, woken) = (Gate::new(), Tally::new());
            let _handle = pool.submit(gate.task()).unwrap();
            quiesce();
            let mut futures = [(); 3].map(|()| Box::pin(pool.submit_async(|| ())));
            for future in &mut futures {
                assert!(poll(future, &woken).is_pending());
            }
            let done = Tally::new();
            let finish = done.task();
            race(|| {
                beside(&pool, move |pool| (wait(pool), finish()));
                gate.open();
            });
            // Time enough for their permits to lapse.
            for _ in 0..3 {
                advance(Duration::from_millis(10));
                quiesce();
            }
            assert_eq!(done.get(), 1);
        });
    }
}

#[test]
fn a_wake_up_outlasts_users_code_that_parks_during_the_poll() {
    check(Unbounded, &[], || {
        let (outer, inner) = (Gate::new(), Gate::new());
        // This makes the thread's token, which loom must see made before another thread uses it.
        block_on(async {});
        let (opens_outer, opens_inner) = (outer.clone(), inner.clone());
        race(|| {
            let opener = loom_tests::spawn(move || (opens_outer.open(), opens_inner.open()));
            block_on(std::future::poll_fn(|cx| {
                let poll = outer.poll(cx);
                inner.wait();
                poll
            }));
            opener.join().unwrap();
        });
    });
}
