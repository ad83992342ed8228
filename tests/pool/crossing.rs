//! Pools whose workers wait for each other.

use std::sync::{mpsc, Arc, Barrier};
use std::time::Duration;

use eager_pool::{Handle, JoinHandle, RejectionPolicy};

use crate::support::*;

/// The only worker of each of `pools` in a ring does `wait` on the next, all at once.
fn in_a_ring(capacity: usize, wait: fn(&Handle) -> u32) {
    both_orders(move |order| {
        for size in [2, 3] {
            let pools: Vec<_> =
                (0..size).map(|_| single(order, capacity, RejectionPolicy::Abort)).collect();
            let all_busy = Arc::new(Barrier::new(size));
            let start = |n: usize| {
                let (next, all_busy) = (pools[(n + 1) % size].handle().clone(), all_busy.clone());
                let task = move || {
                    all_busy.wait();
                    wait(&next)
                };
                pools[n].submit(task).unwrap()
            };
            for task in (0..size).map(start).collect::<Vec<_>>() {
                assert_eq!(task.join().unwrap(), 6);
            }
        }
    });
}

#[test]
fn workers_may_open_scopes_on_each_others_pools() {
    for capacity in [0, 8] {
        in_a_ring(capacity, |pool| pool.scope(|s| s.spawn(|| 6).join().unwrap()));
    }
}

#[test]
fn workers_may_map_on_each_others_pools() {
    for capacity in [0, 8] {
        in_a_ring(capacity, |pool| pool.map(1..=3, |n| n).map(Result::unwrap).sum());
    }
}

#[test]
fn workers_may_join_tasks_of_each_others_pools() {
    in_a_ring(8, |pool| pool.submit(|| 6).unwrap().join().unwrap());
}

/// The only worker of one pool is in a task that came from outside, and does `wait` on another pool.
/// Only then does the only worker of that one do `close` on the first, or on its task.
fn closed_last(capacity: usize, wait: fn(&Handle), close: fn(&Handle, JoinHandle<()>)) {
    both_orders(move |order| {
        let [first, second] = [(); 2].map(|()| single(order, capacity, RejectionPolicy::Block));
        let (give, given) = mpsc::channel();
        let (to_first, to_second) = (first.clone(), second.clone());
        let closer = second.submit(move || close(&to_first, given.recv().unwrap())).unwrap();
        let waiter = first.submit(move || wait(&to_second)).unwrap();
        eventually("the first waits", || {
            let stats = second.stats();
            stats.queued + stats.waiting_submitters > 0
        });
        pause();
        assert_eq!(second.stats().stand_ins, 0);
        give.send(waiter).unwrap();
        closer.join().unwrap();
    });
}

const WAITS: [fn(&Handle); 6] = [
    |pool| pool.submit(|| ()).unwrap().join().unwrap(),
    |pool| block_on(pool.submit(|| ()).unwrap()).unwrap(),
    |pool| pool.scope(|s| (0..3).for_each(|_| _ = s.spawn(|| ()))),
    |pool| pool.scope(|s| s.spawn(|| ()).join().unwrap()),
    |pool| assert_eq!(pool.map(0..3, |n| n).unordered().flatten().count(), 3),
    |pool| pool.schedule(Duration::ZERO, || ()).unwrap().join().unwrap(),
];

#[test]
fn a_circle_may_be_closed_by_a_wait_for_a_task_that_is_already_waiting() {
    for (wait, capacity) in WAITS.into_iter().flat_map(|wait| [(wait, 0), (wait, 8)]) {
        closed_last(capacity, wait, |_, task| task.join().unwrap());
    }
}

#[test]
fn a_circle_may_be_closed_by_a_wait_for_a_whole_pool() {
    closed_last(8, WAITS[0], |pool, _| pool.wait_idle());
    closed_last(8, WAITS[2], |pool, _| {
        pool.shutdown();
        pool.wait_terminated();
    });
}

/// The only worker of one pool joins a task of another, which does `wait` on the first.
fn called_back(capacity: usize, policy: RejectionPolicy, wait: fn(&Handle)) {
    both_orders(move |order| {
        let [first, second] = [(); 2].map(|()| single(order, capacity, policy.clone()));
        let (to_first, to_second) = (first.clone(), second.clone());
        let call = move || to_second.submit(move || wait(&to_first)).unwrap().join().unwrap();
        first.submit(call).unwrap().join().unwrap();
    });
}

#[test]
fn a_scope_in_a_circle_runs_its_tasks_oldest_first() {
    for capacity in [0, 8] {
        called_back(capacity, RejectionPolicy::Abort, |pool| {
            let log = Log::new();
            pool.scope(|s| {
                s.spawn(|| (log.push(0), s.spawn(log.task(3))).0);
                s.spawn(log.task(1));
                s.spawn(log.task(2));
            });
            assert_eq!(log.events(), [0, 1, 2, 3]);
        });
    }
}

#[test]
fn a_map_in_a_circle_gives_every_result_of_a_full_window() {
    called_back(1_024, RejectionPolicy::Abort, |pool| {
        assert!(pool.map(0..1_000, |n| n).map(Result::unwrap).eq(0..1_000));
    });
}

#[test]
fn a_submitter_with_a_time_limit_sleeps_in_a_circle_and_wakes_nobody() {
    called_back(0, RejectionPolicy::BlockFor(10 * MOMENT), |pool| {
        let (woken, to_pool) = (Latch::new(), pool.clone());
        let waker = woken.waker();
        let wait_for_room = move || {
            let mut other = Box::pin(async move { to_pool.submit_async(|| ()).await.is_ok() });
            assert!(poll_once(&mut other, &waker).is_pending());
            other
        };
        let _other = std::thread::spawn(wait_for_room).join().unwrap();
        for _ in 0..2 {
            assert!(pool.execute(|| ()).is_err());
        }
        assert_eq!(woken.count(), 0);
    });
}

#[test]
fn a_time_limit_too_long_to_represent_is_no_limit_in_a_circle() {
    called_back(0, RejectionPolicy::BlockFor(Duration::MAX), |pool| pool.execute(|| ()).unwrap());
}

#[test]
fn a_chain_of_pools_with_no_circle_keeps_each_pools_max() {
    both_orders(|order| {
        let [first, second, third] = [(); 3].map(|()| single(order, 0, RejectionPolicy::Abort));
        let (gate, to_second, to_third) = (Gate::new(), second.clone(), third.clone());
        let stuck = gate.task();
        second.execute(move || to_third.scope(|s| _ = s.spawn(stuck))).unwrap();
        gate.wait_for(1);
        first.execute(move || to_second.scope(|s| _ = s.spawn(|| ()))).unwrap();
        eventually("the scope waits for room", || second.stats().waiting_submitters == 1);
        assert_eq!(second.stats().stand_ins, 0);
        gate.open();
    });
}
