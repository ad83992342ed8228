//! Submitters against each other, and against workers that are becoming free.

use eager_pool::{Admission, QueueOrder, RejectReason, RejectionPolicy, ThreadPool};
use loom_tests::Bound::{Preemptions, Unbounded};
use loom_tests::{at_rest, check, quiesce, race, saw, Gate, Tally};

use crate::scene::{both, busy, held, idle, sized};

const EITHER: &[&str] = &["first", "second"];

/// Races two tasks that keep their workers. Gives which were accepted, and which started.
fn submit_two(pool: &ThreadPool, gate: &Gate) -> ([bool; 2], [usize; 2]) {
    let started = [Tally::new(), Tally::new()];
    let (first, second) = (held(&started[0], gate), held(&started[1], gate));
    let (first, second) = both(
        pool,
        || pool.execute(first).map_err(|refusal| refusal.reason()),
        |pool| pool.execute(second).map_err(|refusal| refusal.reason()),
    );
    assert!([first, second].iter().all(|sent| matches!(sent, Ok(()) | Err(RejectReason::Full))));
    ([first.is_ok(), second.is_ok()], started.map(|started| started.get()))
}

fn one_of<T: Default + PartialEq>([first, second]: [T; 2]) {
    assert!((first == T::default()) != (second == T::default()), "not exactly one of the two");
    saw(if second == T::default() { "first" } else { "second" });
}

fn finish(pool: &ThreadPool, gate: &Gate) -> u64 {
    gate.open();
    quiesce();
    at_rest(pool).completed
}

#[test]
fn the_loser_of_the_last_thread_queues() {
    check(Preemptions(4), EITHER, || {
        let (pool, gate) = busy(sized(1, 2, 1), 1);
        let (accepted, started) = submit_two(&pool, &gate);
        assert_eq!(accepted, [true, true]);
        one_of(started);
        let stats = pool.stats();
        assert_eq!((stats.largest_pool_size, stats.queued), (2, 1));
        assert_eq!(finish(&pool, &gate), 3);
    });
}

#[test]
fn the_loser_of_the_last_thread_meets_the_policy_once_if_the_queue_is_full() {
    check(Preemptions(4), EITHER, || {
        let reports = Tally::new();
        let report = reports.task();
        let builder = sized(1, 2, 1).admission(Admission::Standard).on_reject(move |stats| {
            assert_eq!((stats.active, stats.queued), (2, 1));
            report();
        });
        let (pool, gate) = busy(builder, 1);
        pool.execute(|| ()).unwrap();
        let (accepted, started) = submit_two(&pool, &gate);
        one_of(accepted);
        assert_eq!((started, reports.get()), (accepted.map(usize::from), 1));
        assert_eq!(finish(&pool, &gate), 3);
    });
}

#[test]
fn the_loser_of_the_only_thread_queues_behind_its_spawn() {
    check(Preemptions(4), EITHER, || {
        let (pool, gate) = busy(sized(0, 1, 1), 0);
        let (accepted, started) = submit_two(&pool, &gate);
        assert_eq!((accepted, pool.stats().largest_pool_size), ([true, true], 1));
        one_of(started);
        assert_eq!(finish(&pool, &gate), 2);
    });
}

#[test]
fn one_free_worker_is_promised_to_one_task_and_an_eager_pool_grows_for_the_other() {
    check(Preemptions(3), &[], || {
        let (pool, gate) = (idle(sized(1, 3, 8), 1), Gate::new());
        assert_eq!(submit_two(&pool, &gate), ([true, true], [1, 1]));
        let stats = pool.stats();
        assert_eq!((stats.largest_pool_size, stats.queued), (2, 0));
        assert_eq!(finish(&pool, &gate), 3);
    });
}

#[test]
fn one_free_worker_is_promised_to_one_task_and_a_standard_pool_queues_the_other() {
    check(Unbounded, EITHER, || {
        let builder = sized(1, 3, 1).admission(Admission::Standard);
        let (pool, gate) = (idle(builder.queue_order(QueueOrder::Priority), 1), Gate::new());
        let (accepted, started) = submit_two(&pool, &gate);
        one_of(started);
        let stats = pool.stats();
        assert_eq!((accepted, stats.largest_pool_size, stats.queued), ([true, true], 1, 1));
        assert_eq!(finish(&pool, &gate), 3);
    });
}

#[test]
fn the_last_queue_slot_goes_to_one_submitter() {
    check(Unbounded, EITHER, || {
        let (pool, gate) = busy(sized(1, 1, 1), 1);
        one_of(submit_two(&pool, &gate).0);
        let stats = pool.stats();
        assert_eq!((stats.queued, stats.rejected), (1, 1));
        assert_eq!(finish(&pool, &gate), 2);
    });
}

#[test]
fn a_worker_on_its_way_to_park_misses_no_task() {
    check(Unbounded, &["still busy", "done"], || {
        let (ended, ran) = (Tally::new(), Tally::new());
        let (pool, gate) = busy(sized(1, 1, 1).after_task(ended.task()), 1);
        race(|| {
            gate.open();
            pool.execute(ran.task()).unwrap();
            saw(if ended.get() == 0 { "still busy" } else { "done" });
        });
        assert_eq!((ran.get(), at_rest(&pool).completed), (1, 2));
    });
}

#[test]
fn a_burst_wakes_as_many_parked_workers_as_it_has_tasks() {
    check(Unbounded, &[], || {
        let (pool, gate, started) = (idle(sized(2, 2, 0), 2), Gate::new(), Tally::new());
        race(|| (0..2).for_each(|_| pool.execute(held(&started, &gate)).unwrap()));
        assert_eq!(started.get(), 2);
        assert_eq!(finish(&pool, &gate), 4);
    });
}

#[test]
fn a_burst_reaches_two_workers_on_their_way_to_park() {
    check(Preemptions(3), &[], || {
        let ((pool, first), gate, started) = (busy(sized(2, 2, 2), 2), Gate::new(), Tally::new());
        race(|| {
            first.open();
            (0..2).for_each(|_| pool.execute(held(&started, &gate)).unwrap());
        });
        assert_eq!(started.get(), 2);
        assert_eq!(finish(&pool, &gate), 4);
    });
}

#[test]
fn a_task_that_meets_a_finishing_worker_takes_it_or_starts_another() {
    check(Preemptions(3), &["took it", "grew"], || {
        let (pool, gate) = busy(sized(1, 2, 0), 1);
        race(|| {
            gate.open();
            pool.execute(|| ()).unwrap();
        });
        let stats = at_rest(&pool);
        assert_eq!(stats.completed, 2);
        saw(if stats.pool_size == 1 { "took it" } else { "grew" });
    });
}

#[test]
fn a_submit_and_join_loop_is_never_refused_and_never_grows_the_pool() {
    for max in [1, 2] {
        check(Preemptions(2), &[], move || {
            let pool = idle(sized(1, max, 0), 1);
            race(|| {
                (0..2).for_each(|n| assert_eq!(pool.submit(move || n).unwrap().join().unwrap(), n))
            });
            assert_eq!(at_rest(&pool).largest_pool_size, 1);
        });
    }
}

#[test]
fn a_task_runs_once_on_its_caller_or_on_a_finishing_worker() {
    check(Unbounded, &["caller", "worker"], || {
        let (pool, gate) = busy(sized(1, 1, 0).rejection_policy(RejectionPolicy::CallerRuns), 1);
        let ran = Tally::new();
        let task = race(|| {
            gate.open();
            pool.submit(ran.task()).unwrap()
        });
        task.join().unwrap();
        let stats = at_rest(&pool);
        assert_eq!((ran.get(), stats.completed), (1, 2));
        saw(if stats.ran_on_caller == 1 { "caller" } else { "worker" });
    });
}

#[test]
fn a_task_goes_to_a_custom_policy_or_to_a_finishing_worker() {
    check(Unbounded, &["policy", "worker"], || {
        let asked = Tally::new();
        let ask = asked.task();
        let policy = RejectionPolicy::custom(move |_dropped| ask());
        let (pool, gate) = busy(sized(1, 1, 0).rejection_policy(policy), 1);
        let task = race(|| {
            gate.open();
            pool.submit(|| ()).unwrap()
        });
        let discarded = task.join().is_err_and(|error| error.is_discarded());
        assert_eq!((asked.get(), at_rest(&pool).forwarded), (discarded.into(), discarded.into()));
        saw(if discarded { "policy" } else { "worker" });
    });
}

#[test]
fn two_workers_that_spin_at_once_both_come_for_tasks() {
    check(Preemptions(3), &[], || {
        let (pool, first) = busy(sized(2, 2, 2), 2);
        let (started, second) = (Tally::new(), Gate::new());
        race(|| {
            first.open();
            (0..2).for_each(|_| pool.execute(held(&started, &second)).unwrap());
        });
        assert_eq!(started.get(), 2);
        second.open();
    });
}

#[test]
fn a_submit_on_credit_is_not_left_by_a_worker_that_parks() {
    check(Preemptions(4), &[], || {
        let (pool, ran) = (idle(sized(1, 1, 8), 1), Tally::new());
        race(|| (0..3).for_each(|_| pool.execute(ran.task()).unwrap()));
        assert_eq!((ran.get(), at_rest(&pool).completed), (3, 4));
    });
}

#[test]
fn credit_ends_at_the_last_free_worker_of_a_pool_that_can_grow() {
    check(Preemptions(2), &[], || {
        let (pool, started, gate) = (idle(sized(0, 3, 8), 2), Tally::new(), Gate::new());
        race(|| (0..3).for_each(|_| pool.execute(held(&started, &gate)).unwrap()));
        assert_eq!((started.get(), pool.stats().queued), (3, 0));
        gate.open();
    });
}
