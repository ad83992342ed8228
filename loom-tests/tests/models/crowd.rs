//! Futures on a pool of tiny tasks: they wake each other, ahead of the room too, and spin before they wait.

use std::future::Future;
use std::time::Duration;

use eager_pool::{Handle, ThreadPool};
use loom_tests::Bound::Preemptions;
use loom_tests::{
    advance, allow_one_timer_thread, at_rest, check, quiesce, race, saw, script, Gate, Tally,
};

use crate::handles::poll;
use crate::line::NAP;
use crate::scene::{beside, blocking, both};

/// Nine futures that wait for a full queue of 16, with no finish watched for.
fn crowd(pool: &Handle, wakes: &Tally) -> Vec<impl Future + Unpin> {
    let open = Gate::new();
    open.open();
    crowd_of(9, pool, wakes, &open)
}

/// Their tasks last until the gate opens.
fn crowd_of(count: usize, pool: &Handle, wakes: &Tally, gate: &Gate) -> Vec<impl Future + Unpin> {
    allow_one_timer_thread();
    // Only a pool that has a timer thread leaves a crowd unwatched.
    pool.schedule(Duration::from_secs(1), || ()).unwrap().cancel();
    let mut futures: Vec<_> =
        (0..count).map(|_| Box::pin(pool.submit_async(gate.task()))).collect();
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
fn one_woken(count: usize, wakes: &Tally, held: &Gate) -> (ThreadPool, Vec<impl Future + Unpin>) {
    let (pool, gate) = blocking(16);
    (0..16).for_each(|_| pool.execute(|| ()).unwrap());
    let futures = crowd_of(count, &pool, wakes, held);
    gate.open();
    quiesce();
    assert_eq!((wakes.get(), pool.stats().completed), (1, 17));
    (pool, futures)
}

#[test]
fn a_future_that_gets_in_wakes_the_rest() {
    check(Preemptions(2), &[], || {
        let (wakes, held) = (Tally::new(), Gate::new());
        let (pool, mut futures) = one_woken(9, &wakes, &held);
        let settle = |pool: Handle| pool.reconfigure(Default::default()).unwrap();
        both(&pool, || assert!(poll(&mut futures[0], &wakes).is_ready()), settle);
        assert_eq!(wakes.get(), 9);
        held.open();
    });
}

#[test]
fn a_future_that_needs_no_wait_wakes_those_that_were_left() {
    check(Preemptions(2), &[], || {
        let wakes = Tally::new();
        let (pool, _futures) = one_woken(9, &wakes, &Gate::new());
        let submit = || assert!(poll(&mut Box::pin(pool.submit_async(|| ())), &wakes).is_ready());
        both(&pool, submit, |pool| pool.stats());
        assert_eq!(wakes.get(), 9);
    });
}

#[test]
fn a_woken_future_that_is_dropped_as_the_tick_comes_leaves_none_asleep() {
    check(Preemptions(2), &[], || {
        let wakes = Tally::new();
        let (_pool, mut futures) = one_woken(9, &wakes, &Gate::new());
        race(|| {
            advance(NAP);
            drop(futures.remove(0));
        });
        assert_eq!(wakes.get(), 9);
    });
}

#[test]
fn if_no_future_comes_the_tick_wakes_the_rest_however_often_others_settle() {
    script(|| {
        let wakes = Tally::new();
        let (pool, _futures) = one_woken(9, &wakes, &Gate::new());
        advance(NAP / 10);
        pool.reconfigure(Default::default()).unwrap();
        assert_eq!(wakes.get(), 1);
        advance(NAP - NAP / 10);
        quiesce();
        assert_eq!(wakes.get(), 9);
    });
}

/// What a pool of one worker and a queue of 16 holds.
const ROOM: usize = 17;

/// Polls the first futures, which fill the pool. Gives how many more have been woken by then.
fn fill(futures: &mut [impl Future + Unpin], wakes: &Tally) -> usize {
    futures[..ROOM].iter_mut().for_each(|future| assert!(poll(future, wakes).is_ready()));
    wakes.get() - ROOM
}

#[test]
fn futures_that_are_woken_ahead_and_find_no_room_sleep_until_there_is() {
    script(|| {
        let (wakes, held) = (Tally::new(), Gate::new());
        let (pool, mut futures) = one_woken(60, &wakes, &held);
        let ahead = fill(&mut futures, &wakes);
        assert!(ahead > 0);
        let early = &mut futures[ROOM..][..ahead];
        early.iter_mut().for_each(|future| assert!(poll(future, &wakes).is_pending()));
        assert_eq!((wakes.get(), pool.stats().queued), (ROOM + ahead, 16));
        held.open();
        quiesce();
        assert!(wakes.get() > ROOM + ahead);
        assert!(poll(&mut futures[ROOM], &wakes).is_ready());
    });
}

#[test]
fn a_future_that_was_woken_ahead_gets_the_room_that_is_coming_or_is_woken_again() {
    check(Preemptions(2), &["in", "woken again"], || {
        let ((pool, gate), held, wakes) = (blocking(16), Gate::new(), Tally::new());
        (0..16).for_each(|_| pool.execute(|| ()).unwrap());
        let mut futures = crowd_of(ROOM + 1, &pool, &wakes, &held);
        gate.open();
        quiesce();
        assert_eq!(fill(&mut futures, &wakes), 1);
        quiesce();
        let is_in = race(|| {
            held.open();
            poll(&mut futures[ROOM], &wakes).is_ready()
        });
        saw(if is_in { "in" } else { "woken again" });
        assert_eq!(wakes.get(), ROOM + 2 - usize::from(is_in));
    });
}

#[test]
fn futures_that_are_woken_ahead_do_not_pass_the_capacity() {
    script(|| {
        let ((pool, gate), held, wakes) = (blocking(16), Gate::new(), Tally::new());
        (0..16).for_each(|_| pool.execute(|| ()).unwrap());
        let (inner, go) = (pool.handle().clone(), Gate::new());
        let (wait, stay) = (go.task(), held.task());
        let mut parent = Box::pin(pool.submit_async(move || {
            wait();
            inner.execute(|| ()).unwrap();
            stay();
        }));
        assert!(poll(&mut parent, &wakes).is_pending());
        let mut futures = crowd_of(ROOM + 3, &pool, &wakes, &held);
        gate.open();
        quiesce();
        assert!(poll(&mut parent, &wakes).is_ready());
        let (first, early) = futures.split_at_mut(ROOM - 1);
        first.iter_mut().for_each(|future| assert!(poll(future, &wakes).is_ready()));
        assert_eq!(wakes.get(), ROOM + early.len());
        go.open();
        quiesce();
        early.iter_mut().for_each(|future| assert!(poll(future, &wakes).is_pending()));
        assert_eq!(pool.stats().queued, 17);
        held.open();
    });
}

#[test]
fn no_waiter_is_woken_ahead_in_a_line_that_has_a_thread() {
    script(|| {
        let ((pool, gate), held, wakes) = (blocking(16), Gate::new(), Tally::new());
        (0..16).for_each(|_| pool.execute(|| ()).unwrap());
        let mut futures = crowd_of(ROOM + 4, &pool, &wakes, &held);
        let thread = beside(&pool, |pool| pool.execute(|| ()).unwrap());
        quiesce();
        gate.open();
        quiesce();
        assert_eq!(fill(&mut futures, &wakes), 0);
        drop(futures);
        held.open();
        quiesce();
        advance(NAP);
        thread.join().unwrap();
    });
}

#[test]
fn a_future_that_spins_for_room_gets_it_or_is_woken() {
    check(Preemptions(3), &["at once", "woken"], || {
        let ((pool, first), second, wakes) = (blocking(0), Gate::new(), Tally::new());
        // A wait, and then enough finishes in no time that the next future expects room.
        let mut earlier = Box::pin(pool.submit_async(|| ()));
        assert!(poll(&mut earlier, &Tally::new()).is_pending());
        first.open();
        drop(earlier);
        (0..8).for_each(|_| pool.execute(|| ()).unwrap());
        pool.execute(second.task()).unwrap();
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
        assert_eq!((stats.completed, stats.waiting_submitters), (11, 0));
    });
}
