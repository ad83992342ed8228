//! Where a new task goes: to a new worker, a free one, the queue or the policy.

use std::sync::{Arc, Barrier};
use std::thread;

use eager_pool::{Admission, Handle, RejectReason, RejectionPolicy, Settings};

use crate::support::*;

/// `(pool_size, queued)` after each blocking task, until one is refused.
fn growth(order: Admission, core: usize, max: usize, capacity: usize) -> Vec<(usize, usize)> {
    let pool = sized(order, core, max, capacity).build().unwrap();
    let gate = Gate::new();
    let mut steps = Vec::new();
    for _ in 0..max + capacity {
        pool.execute(gate.task()).unwrap();
        let (size, active, queued) = load(&pool);
        assert_eq!(active, size);
        gate.wait_for(size);
        steps.push((size, queued));
    }
    assert_eq!(refused(pool.execute(|| ())).reason(), RejectReason::Full);
    assert_eq!(gate.arrived(), max);
    gate.open();
    assert_eq!(at_rest(&pool).completed, steps.len() as u64);
    steps
}

/// Has `submitters` threads offer `each` blocking tasks at the same moment, and counts those accepted.
fn race(pool: &Handle, gate: &Gate, submitters: usize, each: usize) -> usize {
    let start = Arc::new(Barrier::new(submitters));
    let threads: Vec<_> = (0..submitters)
        .map(|_| {
            let (start, task) = (start.clone(), gate.task());
            elsewhere(pool, move |pool| {
                start.wait();
                (0..each).filter(|_| pool.execute(task.clone()).is_ok()).count()
            })
        })
        .collect();
    threads.into_iter().map(|thread| thread.join().unwrap()).sum()
}

#[test]
fn standard_fills_core_then_the_queue_then_max() {
    watchdog(|| {
        let steps = growth(Admission::Standard, 2, 4, 2);
        assert_eq!(steps, [(1, 0), (2, 0), (2, 1), (2, 2), (3, 2), (4, 2)]);
    });
}

#[test]
fn eager_fills_max_then_the_queue() {
    watchdog(|| {
        let steps = growth(Admission::Eager, 2, 4, 2);
        assert_eq!(steps, [(1, 0), (2, 0), (3, 0), (4, 0), (4, 1), (4, 2)]);
    });
}

#[test]
fn hand_off_grows_to_max_and_queues_nothing() {
    both_orders(|order| assert_eq!(growth(order, 1, 3, 0), [(1, 0), (2, 0), (3, 0)]));
}

#[test]
fn standard_without_core_threads_starts_one_worker_for_the_queue() {
    watchdog(|| {
        let steps = growth(Admission::Standard, 0, 2, 2);
        assert_eq!(steps, [(1, 0), (1, 1), (1, 2), (2, 2)]);
    });
}

#[test]
fn below_core_a_worker_starts_although_one_is_free() {
    both_orders(|order| {
        let pool = sized(order, 3, 5, 4).build().unwrap();
        for expected in [1, 2, 3, 3, 3] {
            pool.submit(|| ()).unwrap().join().unwrap();
            assert_eq!(pool.stats().pool_size, expected);
        }
    });
}

#[test]
fn free_workers_take_tasks_before_the_pool_queues_or_grows() {
    both_orders(|order| {
        let pool = sized(order, 1, 8, 0).build().unwrap();
        drop(occupy(&pool, 4));
        at_rest(&pool);
        let gate = Gate::new();
        for busy in 1..=4 {
            pool.execute(gate.task()).unwrap();
            assert_eq!(load(&pool), (4, busy, 0));
        }
        gate.wait_for(4);
    });
}

#[test]
fn a_worker_that_is_still_starting_counts_and_its_task_is_not_queued() {
    both_orders(|order| {
        let starting = Gate::new();
        let builder = sized(order, 1, 1, 1).on_thread_start(starting.task());
        let pool = builder.build().unwrap();
        pool.execute(|| ()).unwrap();
        starting.wait_for(1);
        assert_eq!(load(&pool), (1, 1, 0));
        pool.execute(|| ()).unwrap();
        assert_eq!(load(&pool), (1, 1, 1));
        starting.open();
        assert_eq!(at_rest(&pool).completed, 2);
    });
}

#[test]
fn the_task_that_grows_a_standard_pool_does_not_wait_behind_the_queue() {
    watchdog(|| {
        let pool = sized(Admission::Standard, 1, 2, 1).build().unwrap();
        let gate = occupy(&pool, 1);
        pool.execute(gate.task()).unwrap();
        assert_eq!(pool.submit(|| 7).unwrap().join().unwrap(), 7);
    });
}

#[test]
fn queued_tasks_run_in_the_order_that_they_came() {
    both_orders(|order| {
        let pool = single(order, 200, RejectionPolicy::Abort);
        let (gate, log) = (occupy(&pool, 1), Log::new());
        for id in 0..200 {
            pool.execute(log.task(id)).unwrap();
        }
        gate.open();
        at_rest(&pool);
        assert_eq!(log.events(), Vec::from_iter(0..200));
    });
}

#[test]
fn an_unbounded_queue_refuses_nothing() {
    both_orders(|order| {
        let pool = sized(order, 2, 2, 0).unbounded_queue().build().unwrap();
        let gate = occupy(&pool, 2);
        for _ in 0..5_000 {
            pool.execute(|| ()).unwrap();
        }
        assert_eq!(load(&pool), (2, 2, 5_000));
        gate.open();
        assert_eq!(at_rest(&pool).completed, 5_002);
    });
}

#[test]
fn closures_of_any_size_and_alignment_arrive_intact() {
    #[repr(align(64))]
    struct Aligned(u8);

    both_orders(|order| {
        let pool = single(order, 8, RejectionPolicy::Abort);
        let (gate, log) = (occupy(&pool, 1), Log::new());
        fn send<const N: usize>(pool: &Handle, log: &Log<usize>) {
            let (log, words) = (log.clone(), [1; N]);
            pool.execute(move || log.push(words.iter().sum())).unwrap();
        }
        send::<0>(&pool, &log);
        send::<2>(&pool, &log);
        send::<3>(&pool, &log);
        send::<500>(&pool, &log);
        let (value, sink) = (Aligned(9), log.clone());
        pool.execute(move || {
            let value = &value;
            sink.push(value as *const Aligned as usize % 64 + usize::from(value.0));
        })
        .unwrap();
        gate.open();
        at_rest(&pool);
        assert_eq!(log.events(), [0, 2, 3, 500, 9]);
    });
}

#[test]
fn a_burst_beside_idle_workers_leaves_no_task_waiting() {
    watchdog(|| {
        for _ in rounds(10) {
            let builder = sized(Admission::Eager, 4, 32, 100).prestart(true);
            let pool = builder.build().unwrap();
            let gate = Gate::new();
            assert_eq!(race(&pool, &gate, 4, 8), 32);
            assert_eq!(load(&pool), (32, 32, 0));
            gate.wait_for(32);
        }
    });
}

#[test]
fn tasks_that_meet_at_a_barrier_get_all_the_threads_they_need() {
    watchdog(|| {
        for _ in rounds(20) {
            let builder = sized(Admission::Eager, 1, 4, 100).prestart(true);
            let pool = builder.build().unwrap();
            let barrier = Arc::new(Barrier::new(4));
            for _ in 0..12 {
                let barrier = barrier.clone();
                pool.execute(move || {
                    barrier.wait();
                })
                .unwrap();
            }
            let stats = at_rest(&pool);
            assert_eq!((stats.largest_pool_size, stats.completed), (4, 12));
        }
    });
}

#[test]
fn eager_starts_just_the_threads_needed_even_after_panics_discards_and_cancels() {
    watchdog(|| {
        let builder = sized(Admission::Eager, 20, 50, 2);
        let pool = builder.rejection_policy(RejectionPolicy::DiscardOldest).build().unwrap();
        let gate = occupy(&pool, 30);
        assert_eq!(load(&pool), (30, 30, 0));

        pool.reconfigure(Settings::new().max_threads(30)).unwrap();
        for _ in 0..5 {
            pool.execute(boom).unwrap();
        }
        assert!(pool.submit(|| ()).unwrap().cancel());
        gate.open();
        let stats = at_rest(&pool);
        assert_eq!((stats.panicked, stats.discarded, stats.cancelled), (1, 4, 1));

        pool.reconfigure(Settings::new().max_threads(50)).unwrap();
        let gate = occupy(&pool, 30);
        assert_eq!(load(&pool), (30, 30, 0));
        gate.open();
        assert_eq!(at_rest(&pool).largest_pool_size, 30);
    });
}

#[test]
fn racing_submitters_are_refused_only_once_threads_and_queue_are_used_up() {
    both_orders(|order| {
        for _ in rounds(20) {
            let full = Log::new();
            let seen = full.clone();
            let pool = sized(order, 1, 3, 4)
                .on_reject(move |stats| seen.push((stats.active, stats.queued)))
                .build()
                .unwrap();
            let gate = Gate::new();
            assert_eq!(race(&pool, &gate, 4, 3), 7);
            assert_eq!(load(&pool), (3, 3, 4));
            assert_eq!(full.events(), [(3, 4); 5]);
            gate.open();
            let stats = at_rest(&pool);
            assert_eq!((stats.completed, stats.rejected, stats.largest_pool_size), (7, 5, 3));
        }
    });
}

#[test]
fn the_losers_of_the_race_for_the_last_thread_queue() {
    watchdog(|| {
        for _ in rounds(30) {
            let pool = sized(Admission::Eager, 1, 2, 3).build().unwrap();
            let gate = occupy(&pool, 1);
            assert_eq!(race(&pool, &gate, 4, 1), 4);
            assert_eq!(load(&pool), (2, 2, 3));
        }
    });
}

#[test]
fn a_lone_submit_and_join_loop_is_never_refused() {
    both_orders(|order| {
        let pool = single(order, 0, RejectionPolicy::Abort);
        for round in rounds(100_000) {
            assert_eq!(pool.submit(move || round).unwrap().join().unwrap(), round);
        }
    });
}

#[test]
fn a_worker_is_free_before_its_result_shows_in_any_way() {
    both_orders(|order| {
        let pool = sized(order, 0, 8, 0).build().unwrap();
        for round in rounds(900) {
            let handle = pool.submit(move || (round % 2 == 0).then(boom)).unwrap();
            match round % 3 {
                0 => drop(handle.join()),
                1 => drop(block_on(handle)),
                _ => {
                    while !handle.is_finished() {
                        thread::yield_now();
                    }
                }
            }
            assert_eq!(load(&pool), (1, 0, 0));
        }
    });
}
