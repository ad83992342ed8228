//! Idle workers expire, and no task is left behind when they do.

use std::thread;
use std::time::{Duration, Instant};

use eager_pool::{Admission, Handle};

use crate::support::*;

const BRIEF: Duration = Duration::from_micros(50);

/// Submits one task at a time, after a gap that sweeps across the moment when a worker expires.
fn submit_as_a_worker_expires(pool: &Handle) {
    for round in rounds(300) {
        assert_eq!(pool.submit(move || round).unwrap().join().unwrap(), round);
        let (start, gap) = (Instant::now(), Duration::from_micros(round as u64));
        while start.elapsed() < gap {
            std::hint::spin_loop();
        }
    }
}

#[test]
fn workers_that_expire_together_stop_at_core() {
    both_orders(|order| {
        for keep_alive in [Duration::ZERO, BRIEF] {
            let stopped = Latch::new();
            let builder = sized(order, 3, 12, 0).keep_alive(keep_alive);
            let pool = builder.on_thread_stop(stopped.task()).build().unwrap();
            drop(occupy(&pool, 12));
            stopped.wait_for(9);
            pause();
            assert_eq!((at_rest(&pool).pool_size, stopped.count()), (3, 9));
        }
    });
}

#[test]
fn a_worker_stays_for_the_whole_keep_alive() {
    both_orders(|order| {
        let keep_alive = Duration::from_millis(20);
        let pool = sized(order, 0, 1, 0).keep_alive(keep_alive).build().unwrap();
        let gate = occupy(&pool, 1);
        // Time spent on a task doesn't count.
        thread::sleep(keep_alive / 2);
        let idle_since = Instant::now();
        gate.open();
        eventually("the worker expires", || pool.stats().pool_size == 0);
        assert!(idle_since.elapsed() >= keep_alive);
    });
}

#[test]
fn core_threads_expire_when_allowed_to_and_come_back() {
    both_orders(|order| {
        let builder = sized(order, 3, 3, 1).keep_alive(BRIEF).core_threads_time_out(true);
        let pool = builder.prestart(true).build().unwrap();
        for _ in 0..2 {
            eventually("every worker expires", || pool.stats().pool_size == 0);
            drop(occupy(&pool, 3));
        }
    });
}

#[test]
fn the_longest_keep_alive_keeps_every_worker() {
    both_orders(|order| {
        let pool = sized(order, 0, 2, 0).keep_alive(Duration::MAX).build().unwrap();
        drop(occupy(&pool, 2));
        at_rest(&pool);
        pause();
        assert_eq!(load(&pool), (2, 0, 0));
        drop(occupy(&pool, 2));
    });
}

#[test]
#[cfg(target_os = "linux")]
fn an_idle_worker_sleeps_whatever_the_keep_alive() {
    use std::fs;

    both_orders(|order| {
        for (core, keep_alive) in [(1, Duration::ZERO), (1, BRIEF), (0, Duration::MAX)] {
            let pool = sized(order, core, 1, 0).keep_alive(keep_alive).build().unwrap();
            let worker = pool.submit(|| fs::canonicalize("/proc/thread-self").unwrap());
            let status = worker.unwrap().join().unwrap().join("status");
            let activity = || -> String {
                let status = fs::read_to_string(&status).unwrap();
                let wanted =
                    |line: &&str| line.starts_with("State") || line.contains("ctxt_switches");
                status.lines().filter(wanted).collect()
            };
            eventually("the worker sleeps without waking", || {
                let before = activity();
                pause();
                before.contains("sleeping") && activity() == before
            });
        }
    });
}

#[test]
fn a_task_that_arrives_as_the_only_worker_expires_still_runs() {
    both_orders(|order| {
        for (keep_alive, capacity) in [(Duration::ZERO, 4), (BRIEF, 4), (BRIEF, 0)] {
            let pool = sized(order, 0, 1, capacity).keep_alive(keep_alive).build().unwrap();
            submit_as_a_worker_expires(&pool);
            assert_eq!(at_rest(&pool).largest_pool_size, 1);
        }
    });
}

#[test]
fn a_task_that_arrives_as_the_only_free_worker_expires_does_not_wait_for_the_busy_ones() {
    watchdog(|| {
        let pool = sized(Admission::Eager, 0, 4, 4).keep_alive(BRIEF).build().unwrap();
        let _gate = occupy(&pool, 3);
        submit_as_a_worker_expires(&pool);
        assert_eq!(pool.stats().active, 3);
    });
}

#[test]
fn the_last_worker_stays_while_tasks_wait() {
    both_orders(|order| {
        let started = Latch::new();
        let builder = sized(order, 0, 1, 50).keep_alive(Duration::ZERO);
        let pool = builder.on_thread_start(started.task()).build().unwrap();
        let gate = occupy(&pool, 1);
        for _ in 0..50 {
            pool.execute(|| ()).unwrap();
        }
        gate.open();
        assert_eq!((at_rest(&pool).completed, started.count()), (51, 1));
    });
}

#[test]
fn a_retiring_worker_makes_way_before_its_stop_hook_runs() {
    both_orders(|order| {
        let stopping = Gate::new();
        let builder = sized(order, 0, 1, 0).keep_alive(Duration::ZERO);
        let pool = builder.on_thread_stop(stopping.task()).build().unwrap();
        pool.execute(|| ()).unwrap();
        stopping.wait_for(1);
        assert_eq!(load(&pool), (0, 0, 0));
        assert_eq!(pool.submit(|| 7).unwrap().join().unwrap(), 7);
        stopping.open();
    });
}

#[test]
fn a_trickle_after_a_spike_lets_the_pool_shrink_to_core() {
    both_orders(|order| {
        // If workers took turns, this trickle would keep five of them alive for ever.
        let (keep_alive, gap) = (Duration::from_millis(100), Duration::from_millis(20));
        let pool = sized(order, 1, 16, 0).keep_alive(keep_alive).build().unwrap();
        drop(occupy(&pool, 16));
        at_rest(&pool);
        eventually("the pool is back at core", || {
            pool.submit(|| ()).unwrap().join().unwrap();
            thread::sleep(gap);
            pool.stats().pool_size == 1
        });
    });
}

#[test]
fn a_worker_that_parked_while_another_was_starting_can_still_expire() {
    both_orders(|order| {
        let (starting, starts) = (Gate::new(), Latch::new());
        let (hold, count) = (starting.task(), starts.clone());
        let pool = sized(order, 1, 2, 0)
            .keep_alive(MOMENT)
            .on_thread_start(move || {
                count.bump();
                if count.count() == 2 {
                    hold();
                }
            })
            .build()
            .unwrap();
        let first = occupy(&pool, 1);
        pool.execute(|| ()).unwrap();
        starting.wait_for(1);
        first.open();
        at_rest(&pool);
        pause();

        // Both tasks are done. The newcomer is made busy, so only the first worker can expire.
        starting.open();
        pause();
        let _busy = occupy(&pool, 1);
        eventually("the pool is back at core", || pool.stats().pool_size == 1);
    });
}
