//! Tasks are timed. Each bound here holds however slow the machine is.

use std::thread;
use std::time::{Duration, Instant};

use cpu_time::ThreadTime;
use eager_pool::{Admission, Builder, RejectionPolicy};

use crate::support::*;

const SPELL: Duration = Duration::from_millis(20);

fn timed(order: Admission, threads: usize, capacity: usize) -> Builder {
    sized(order, threads, threads, capacity).timings(true)
}

/// Computes for a `SPELL` of this thread's CPU time.
fn compute() {
    let start = ThreadTime::now();
    while start.elapsed() < SPELL {}
}

#[test]
fn timings_are_off_unless_asked_for() {
    watchdog(|| {
        let pool = sized(Admission::Eager, 1, 1, 1).build().unwrap();
        pool.submit(|| ()).unwrap().join().unwrap();
        assert!(pool.timings().is_none());
    });
}

#[test]
fn waiting_running_and_computing_are_told_apart() {
    both_orders(|order| {
        let pool = timed(order, 1, 1).build().unwrap();
        let gate = occupy(&pool, 1);
        let start = Instant::now();
        let task = pool.submit(|| (compute(), thread::sleep(SPELL), Instant::now()).2).unwrap();
        thread::sleep(3 * SPELL);
        let opened = Instant::now();
        gate.open();
        let ended = task.join().unwrap();

        let timings = pool.timings().unwrap();
        let (wait, run, cpu) = (timings.queue_wait(), timings.run_time(), timings.cpu_time());
        assert_eq!([wait.count(), run.count(), cpu.count()], [2; 3]);
        let longest_wait = wait.percentile(100.0);
        assert!(longest_wait >= 3 * SPELL, "{timings:?}");
        assert!(wait.percentile(0.0) <= (ended - start - 2 * SPELL).mul_f64(1.01), "{timings:?}");
        assert!(run.total() >= opened - start + 2 * SPELL, "{timings:?}");
        assert!((SPELL..run.total() - 3 * SPELL).contains(&cpu.total()), "{timings:?}");
    });
}

#[test]
fn every_task_that_ran_is_timed_and_no_other() {
    both_orders(|order| {
        let pool =
            timed(order, 1, 1).rejection_policy(RejectionPolicy::CallerRuns).build().unwrap();
        let gate = occupy(&pool, 1);
        assert!(pool.submit(|| ()).unwrap().cancel());
        pool.execute(|| ()).unwrap();
        assert_eq!(refused(pool.try_execute_with(7, drop)).into_inner(), 7);
        pool.execute(boom).unwrap();
        pool.submit(|| ()).unwrap();
        assert_eq!(pool.timings().unwrap().count(), 2);

        pool.shutdown_now().pop().unwrap().run();
        gate.open();
        let stats = at_rest(&pool);
        assert_eq!((stats.completed + stats.panicked, pool.timings().unwrap().count()), (3, 3));
    });
}

#[test]
fn a_joined_task_counts_in_its_parents_run_time_but_not_in_its_cpu_time() {
    both_orders(|order| {
        let pool = timed(order, 1, 1).build().unwrap();
        let start = Instant::now();
        // An emulator charges a task for translating its code, so the parents' own CPU time is measured.
        let outer = inside(&pool, |pool| {
            let start = ThreadTime::now();
            let inner = inside(pool, |pool| {
                let start = ThreadTime::now();
                pool.submit(compute).unwrap().join().unwrap();
                start.elapsed()
            });
            inner.join().unwrap() + start.elapsed()
        });
        let parents = outer.join().unwrap();
        let (timings, elapsed) = (pool.timings().unwrap(), start.elapsed());
        assert_eq!(timings.count(), 3);
        assert!((3 * SPELL..=3 * elapsed).contains(&timings.run_time().total()), "{timings:?}");
        assert!((SPELL..2 * SPELL + parents).contains(&timings.cpu_time().total()), "{timings:?}");
    });
}

#[test]
fn the_delay_of_a_timer_is_no_queue_wait() {
    both_orders(|order| {
        let pool = timed(order, 1, 1).build().unwrap();
        let due = Instant::now() + SPELL;
        let late = pool.schedule(SPELL, move || due.elapsed()).unwrap().join().unwrap();
        let timings = pool.timings().unwrap();
        assert!(timings.count() == 1 && timings.queue_wait().total() <= late, "{timings:?}");
    });
}

#[test]
fn a_forwarded_task_is_timed_by_the_pool_that_runs_it() {
    both_orders(|order| {
        let overflow = timed(order, 1, 1).build().unwrap();
        let spill = overflow.handle().clone();
        let policy = RejectionPolicy::custom(move |task| spill.execute(|| task.run()).unwrap());
        let pool = timed(order, 1, 0).rejection_policy(policy).build().unwrap();
        let _gate = occupy(&pool, 1);
        pool.execute(compute).unwrap();
        at_rest(&overflow);
        let timings = overflow.timings().unwrap();
        assert_eq!((pool.timings().unwrap().count(), timings.count()), (0, 1));
        assert!(timings.cpu_time().total() >= SPELL, "{timings:?}");
    });
}

#[test]
fn windows_read_under_load_add_up_to_every_task() {
    both_orders(|order| {
        let pool = timed(order, 8, 64).rejection_policy(RejectionPolicy::Block).build().unwrap();
        let mut earlier = pool.timings().unwrap();
        let (mut count, mut total) = (0, Duration::ZERO);
        for round in rounds(50) {
            (0..100).for_each(|_| pool.execute(|| ()).unwrap());
            if round == 49 {
                at_rest(&pool);
            }
            let now = pool.timings().unwrap();
            let window = now.since(&earlier);
            count += window.count();
            total += window.run_time().total();
            earlier = now;
        }
        assert_eq!((count, total), (5_000, earlier.run_time().total()));
    });
}

#[test]
fn a_nonsense_question_panics_with_the_cause() {
    watchdog(|| {
        let pool = timed(Admission::Eager, 1, 1).build().unwrap();
        let before = pool.timings().unwrap();
        pool.submit(|| ()).unwrap().join().unwrap();
        let after = pool.timings().unwrap();
        assert_mentions(panic_of(|| before.since(&after)), &["earlier"]);
        for percent in [-1.0, 101.0, f64::NAN] {
            let message = panic_of(|| after.run_time().percentile(percent));
            assert_mentions(message, &["0 to 100", &percent.to_string()]);
        }
    });
}
