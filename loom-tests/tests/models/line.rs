//! The line of waiters: who is let in, in what order, and past whom.

use std::time::Duration;

use eager_pool::Handle;
use loom_tests::Bound::Preemptions;
use loom_tests::{advance, at_rest, block_on, check, quiesce, race, saw, script, Gate, Tally};

use crate::handles::poll;
use crate::scene::{beside, blocking, held};

/// How long a waiter may be overtaken.
const SENIOR: Duration = Duration::from_millis(2);
/// How long a thread waits for half of a long queue to empty.
pub const NAP: Duration = Duration::from_millis(1);
/// How long a future that has been woken may keep its room.
const PATIENCE: Duration = Duration::from_millis(10);

/// Has another thread wait to submit `task`. The tally rises when it has got in.
fn waiter(pool: &Handle, task: impl FnOnce() + Send + 'static) -> Tally {
    let (before, got_in) = (pool.stats().waiting_submitters, Tally::new());
    let note = got_in.task();
    beside(pool, move |pool| {
        pool.execute(task).unwrap();
        note();
    });
    quiesce();
    assert_eq!(pool.stats().waiting_submitters, before + 1);
    got_in
}

#[test]
fn a_newcomer_never_overtakes_a_senior_waiter() {
    check(Preemptions(4), &[], || {
        let ((pool, gate), stuck) = (blocking(0), Gate::new());
        let got_in = waiter(&pool, stuck.task());
        advance(SENIOR);
        race(|| {
            gate.open();
            assert!(pool.try_execute(|| ()).is_err());
        });
        assert_eq!((got_in.get(), pool.stats().waiting_submitters), (1, 0));
        stuck.open();
    });
}

#[test]
fn one_finish_lets_in_the_waiter_that_came_first() {
    check(Preemptions(3), &[], || {
        let ((pool, gate), stuck) = (blocking(0), Gate::new());
        let waiters = [(); 2].map(|()| waiter(&pool, stuck.task()));
        advance(SENIOR);
        race(|| {
            gate.open();
            // This settles, and so could offer the same room again.
            pool.reconfigure(Default::default()).unwrap();
        });
        assert_eq!(waiters.each_ref().map(Tally::get), [1, 0]);
        stuck.open();
        quiesce();
        assert_eq!(at_rest(&pool).completed, 3);
    });
}

#[test]
fn a_permit_that_is_never_used_lapses() {
    check(Preemptions(3), &["lapsed at once", "lapsed later"], || {
        let (pool, gate) = blocking(0);
        let mut future = Box::pin(pool.submit_async(|| ()));
        assert!(poll(&mut future, &Tally::new()).is_pending());
        let got_in = waiter(&pool, || ());
        race(|| {
            gate.open();
            advance(PATIENCE);
        });
        saw(["lapsed later", "lapsed at once"][got_in.get()]);
        advance(PATIENCE);
        quiesce();
        assert_eq!((got_in.get(), pool.stats().completed), (1, 2));
    });
}

#[test]
fn a_future_that_is_polled_as_its_permit_lapses_still_gets_in() {
    check(Preemptions(2), &["in time", "passed over"], || {
        let ((pool, gate), order) = (blocking(0), Tally::new());
        let turn = order.clone();
        let mut future = Box::pin(pool.submit_async(move || turn.raise()));
        assert!(poll(&mut future, &Tally::new()).is_pending());
        waiter(&pool, order.task());
        gate.open();
        quiesce();
        let task = race(|| {
            advance(PATIENCE);
            block_on(future).unwrap()
        });
        let stats = at_rest(&pool);
        assert_eq!((stats.completed, stats.waiting_submitters), (3, 0));
        saw(["in time", "passed over"][task.join().unwrap()]);
    });
}

#[test]
fn a_crowd_of_stalled_futures_idles_a_worker_for_under_twenty_milliseconds() {
    script(|| {
        let (pool, gate) = blocking(0);
        let mut futures: Vec<_> = (0..100).map(|_| Box::pin(pool.submit_async(|| ()))).collect();
        let wakes = Tally::new();
        futures.iter_mut().for_each(|future| assert!(poll(future, &wakes).is_pending()));
        let got_in = waiter(&pool, || ());
        gate.open();
        for _ in 0..20 {
            quiesce();
            advance(Duration::from_millis(1));
        }
        assert_eq!(got_in.get(), 1);
    });
}

#[test]
fn a_late_future_takes_the_room_that_has_passed_to_the_next() {
    script(|| {
        let ((pool, gate), wakes) = (blocking(0), Tally::new());
        let mut futures = [(); 2].map(|()| Box::pin(pool.submit_async(|| ())));
        futures.iter_mut().for_each(|future| assert!(poll(future, &wakes).is_pending()));
        gate.open();
        quiesce();
        advance(PATIENCE);
        quiesce();
        assert_eq!(wakes.get(), 2);
        assert!(poll(&mut futures[0], &wakes).is_ready());
    });
}

#[test]
fn futures_that_are_always_polled_late_all_get_in() {
    script(|| {
        let (pool, gate) = blocking(0);
        let mut waiting: Vec<_> =
            (0..12).map(|_| (Box::pin(pool.submit_async(|| ())), Tally::new(), 0)).collect();
        waiting.iter_mut().for_each(|(future, wakes, _)| assert!(poll(future, wakes).is_pending()));
        gate.open();
        for _ in 0..40 {
            quiesce();
            advance(Duration::from_millis(1));
            // Each is polled 11 ms after it was woken.
            waiting.retain_mut(|(future, wakes, late)| {
                quiesce();
                *late += wakes.get();
                if *late < 11 {
                    return true;
                }
                (*wakes, *late) = (Tally::new(), 0);
                poll(future, wakes).is_pending()
            });
        }
        assert_eq!(waiting.len(), 0);
    });
}

#[test]
fn a_future_that_was_late_and_lost_its_room_has_the_next_kept_for_longer() {
    script(|| {
        let ((pool, gate), rival, wakes) = (blocking(0), Gate::new(), Tally::new());
        let mut future = Box::pin(pool.submit_async(|| ()));
        assert!(poll(&mut future, &wakes).is_pending());
        let late = |gate: &Gate| {
            gate.open();
            quiesce();
            advance(2 * PATIENCE);
            quiesce();
            pool.try_execute(rival.task()).is_ok()
        };
        assert!(late(&gate) && poll(&mut future, &wakes).is_pending());
        assert!(!late(&rival) && poll(&mut future, &wakes).is_ready());
    });
}

#[test]
fn a_queue_that_the_pools_own_tasks_keep_full_lets_in_a_waiter_for_each_finish() {
    check(Preemptions(3), &[], || {
        let ((pool, first), gate, stuck) = (blocking(0), Gate::new(), Gate::new());
        first.open();
        quiesce();
        let (inner, wait, next) = (pool.handle().clone(), gate.task(), stuck.task());
        let resubmit = move || {
            wait();
            inner.execute(next).unwrap();
        };
        pool.execute(resubmit).unwrap();
        let waiters = [(); 2].map(|()| waiter(&pool, || ()));
        race(|| {
            gate.open();
            pool.reconfigure(Default::default()).unwrap();
        });
        assert_eq!((waiters.each_ref().map(Tally::get), pool.stats().queued), ([1, 0], 1));
        stuck.open();
        quiesce();
        assert_eq!(at_rest(&pool).completed, 5);
    });
}

#[test]
fn a_senior_waiter_gets_in_even_if_one_of_the_pools_own_tasks_takes_its_room() {
    check(Preemptions(4), &[], || {
        let ((pool, gate), stuck, started) = (blocking(1), Gate::new(), Tally::new());
        let (inner, stay) = (pool.handle().clone(), held(&started, &stuck));
        let parent = move || {
            inner.execute(|| ()).unwrap();
            stay();
        };
        pool.execute(parent).unwrap();
        let got_in = waiter(&pool, || ());
        advance(SENIOR);
        race(|| gate.open());
        assert_eq!((started.get(), got_in.get(), pool.stats().queued), (1, 1, 2));
        stuck.open();
    });
}

#[test]
fn a_senior_waiter_that_gets_no_cpu_is_passed_by_no_more_tasks_than_the_pool_holds() {
    check(Preemptions(2), &["first", "passed once", "lapped"], || {
        let ((pool, gate), order, turn) = (blocking(1), Tally::new(), Tally::new());
        pool.execute(|| ()).unwrap();
        let (newcomers, passed) = (order.clone(), turn.clone());
        waiter(&pool, move || (0..newcomers.get()).for_each(|_| _ = passed.raise()));
        advance(SENIOR);
        race(|| {
            gate.open();
            for _ in 0..3 {
                let Ok(newcomer) = pool.try_submit(order.task()) else { break };
                newcomer.join().unwrap();
            }
        });
        saw(["first", "passed once", "lapped"][turn.get()]);
    });
}

#[test]
fn a_thread_that_ends_its_nap_with_no_permit_passes_the_other_room_on() {
    check(Preemptions(3), &[], || {
        let ((pool, gate), stuck, wakes) = (blocking(16), Gate::new(), Tally::new());
        pool.execute(|| ()).unwrap();
        (0..15).for_each(|_| pool.execute(stuck.task()).unwrap());
        let got_in = waiter(&pool, || ());
        let mut future = Box::pin(pool.submit_async(|| ()));
        assert!(poll(&mut future, &wakes).is_pending());
        race(|| {
            gate.open();
            advance(NAP);
        });
        assert_eq!((got_in.get(), wakes.get()), (1, 1));
        stuck.open();
    });
}
