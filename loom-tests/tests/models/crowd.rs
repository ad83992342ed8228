//! Futures that are left to wake each other, and one that spins before it waits.

use std::future::Future;
use std::time::Duration;

use eager_pool::{Handle, ThreadPool};
use loom_tests::Bound::Preemptions;
use loom_tests::{
    advance, allow_one_timer_thread, at_rest, block_on, check, quiesce, race, saw, script, Gate,
    Tally,
};

use crate::handles::poll;
use crate::line::NAP;
use crate::scene::blocking;

/// Nine futures that wait for a full queue of 16, with no finish watched for.
fn crowd(pool: &Handle, wakes: &Tally) -> Vec<impl Future + Unpin> {
    allow_one_timer_thread();
    // Only a pool that has a timer thread leaves a crowd unwatched.
    pool.schedule(Duration::from_secs(1), || ()).unwrap().cancel();
    let mut futures: Vec<_> = (0..9).map(|_| Box::pin(pool.submit_async(|| ()))).collect();
    futures.iter_mut().for_each(|future| assert!(poll(future, wakes).is_pending()));
    // This settles, and so finds the crowd.
    pool.reconfigure(Default::default()).unwrap();
    futures
}

#[test]
fn the_first_of_a_crowd_is_woken_before_the_worker_sleeps() {
    check(Preemptions(2), &[], || {
        let ((pool, gate), last, wakes) = (blocking(16), Gate::new(), Tally::new());
        (0..15).for_each(|_| pool.execute(|| ()).unwrap());
        pool.execute(last.task()).unwrap();
        let _futures = crowd(&pool, &wakes);
        gate.open();
        quiesce();
        assert_eq!(wakes.get(), 0, "the finishes were watched");
        race(|| {
            last.open();
            pool.stats();
        });
        assert_eq!(wakes.get(), 1);
    });
}

#[test]
fn a_crowd_of_futures_is_woken_by_the_tick_if_the_worker_is_stuck() {
    check(Preemptions(2), &[], || {
        let ((pool, gate), stuck, wakes) = (blocking(16), Gate::new(), Tally::new());
        (0..16).for_each(|_| pool.execute(stuck.task()).unwrap());
        let _futures = crowd(&pool, &wakes);
        quiesce();
        race(|| {
            gate.open();
            advance(NAP);
        });
        assert_eq!(wakes.get(), 1);
        stuck.open();
    });
}

#[test]
fn a_tick_that_leaves_a_crowd_alone_is_followed_by_one_that_wakes_it() {
    check(Preemptions(2), &[], || {
        let ((pool, gate), stuck, wakes) = (blocking(16), Gate::new(), Tally::new());
        (0..16).for_each(|_| pool.execute(stuck.task()).unwrap());
        let _futures = crowd(&pool, &wakes);
        // A second release, so that the first one's tick comes too soon after it.
        advance(NAP / 2);
        pool.reconfigure(Default::default()).unwrap();
        quiesce();
        race(|| {
            gate.open();
            advance(NAP / 2);
        });
        assert_eq!(wakes.get(), 0);
        advance(NAP / 2);
        quiesce();
        assert_eq!(wakes.get(), 1);
        stuck.open();
    });
}

/// An idle pool, and a crowd of which only the first has been woken.
fn one_woken(wakes: &Tally) -> (ThreadPool, Vec<impl Future + Unpin>) {
    let (pool, gate) = blocking(16);
    (0..16).for_each(|_| pool.execute(|| ()).unwrap());
    let futures = crowd(&pool, wakes);
    gate.open();
    quiesce();
    assert_eq!((wakes.get(), pool.stats().completed), (1, 17));
    (pool, futures)
}

#[test]
fn a_future_that_gets_in_wakes_the_rest() {
    check(Preemptions(2), &[], || {
        let wakes = Tally::new();
        let (_pool, mut futures) = one_woken(&wakes);
        race(|| {
            advance(NAP);
            assert!(poll(&mut futures[0], &wakes).is_ready());
        });
        assert_eq!(wakes.get(), 9);
    });
}

#[test]
fn a_future_that_needs_no_wait_wakes_those_that_were_left() {
    check(Preemptions(2), &[], || {
        let wakes = Tally::new();
        let (pool, _futures) = one_woken(&wakes);
        race(|| assert!(poll(&mut Box::pin(pool.submit_async(|| ())), &wakes).is_ready()));
        assert_eq!(wakes.get(), 9);
    });
}

#[test]
fn a_woken_future_that_is_dropped_passes_its_turn_on() {
    check(Preemptions(2), &["by the drop", "by the tick too"], || {
        let wakes = Tally::new();
        let (_pool, mut futures) = one_woken(&wakes);
        race(|| {
            advance(NAP);
            drop(futures.remove(0));
        });
        saw(["by the drop", "by the tick too"][wakes.get() - 2]);
    });
}

#[test]
fn if_no_future_comes_each_tick_doubles_the_woken_however_often_others_settle() {
    script(|| {
        let wakes = Tally::new();
        let (pool, _futures) = one_woken(&wakes);
        for woken in [2, 4, 8, 9] {
            for _ in 0..2 {
                pool.reconfigure(Default::default()).unwrap();
                advance(NAP / 2);
                quiesce();
            }
            assert_eq!(wakes.get(), woken);
        }
    });
}

#[test]
fn a_future_that_spins_for_room_gets_it_or_is_woken() {
    check(Preemptions(3), &["at once", "woken"], || {
        let ((pool, first), second, wakes) = (blocking(0), Gate::new(), Tally::new());
        // A wait, and then a finish in no time, so that the next future expects room.
        let mut earlier = Box::pin(pool.submit_async(second.task()));
        assert!(poll(&mut earlier, &Tally::new()).is_pending());
        first.open();
        block_on(earlier).unwrap();
        quiesce();
        let mut future = Box::pin(pool.submit_async(|| ()));
        let is_ready = race(|| {
            second.open();
            poll(&mut future, &wakes).is_ready()
        });
        saw(if is_ready { "at once" } else { "woken" });
        assert_eq!(wakes.get(), usize::from(!is_ready));
        assert!(is_ready || poll(&mut future, &wakes).is_ready());
        quiesce();
        let stats = at_rest(&pool);
        assert_eq!((stats.completed, stats.waiting_submitters), (3, 0));
    });
}
