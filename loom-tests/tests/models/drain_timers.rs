//! Timers against a shutdown that waits for them.

use std::time::Duration;

use loom_tests::Bound::Preemptions;
use loom_tests::{advance, at_rest, check, quiesce, race, saw, Tally};

use crate::scene::{both, busy, idle, sized, Capture};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_timer_set_during_a_shutdown_is_refused_or_runs_at_its_time() {
    check(Preemptions(3), &["refused", "ran"], || {
        let (pool, ran) = (sized(1, 1, 1).build().unwrap(), Tally::new());
        let set = || pool.schedule(SECOND, ran.task()).is_ok();
        let (is_set, ()) = both(&pool, set, |pool| pool.shutdown());
        assert_eq!((ran.get(), pool.is_terminated()), (0, !is_set));
        advance(SECOND);
        quiesce();
        assert_eq!((ran.get(), pool.is_terminated()), (is_set.into(), true));
        saw(if is_set { "ran" } else { "refused" });
    });
}

#[test]
fn a_timer_that_fires_during_a_shutdown_runs_before_termination() {
    check(Preemptions(3), &[], || {
        let ran = Tally::new();
        let runs = ran.clone();
        let pool = idle(sized(1, 1, 1).on_terminated(move || assert_eq!(runs.get(), 1)), 1);
        pool.schedule(SECOND, ran.task()).unwrap();
        quiesce();
        race(|| {
            advance(SECOND);
            pool.shutdown();
        });
        assert_eq!((at_rest(&pool).completed, pool.is_terminated()), (2, true));
    });
}

#[test]
fn a_timer_that_waits_for_room_outlasts_a_shutdown() {
    check(Preemptions(2), &[], || {
        let ((pool, gate), ran) = (busy(sized(1, 1, 0), 1), Tally::new());
        pool.schedule(Duration::ZERO, ran.task()).unwrap();
        quiesce();
        race(|| {
            gate.open();
            pool.shutdown();
        });
        assert_eq!((ran.get(), at_rest(&pool).completed, pool.is_terminated()), (1, 2, true));
    });
}

#[test]
fn a_task_may_set_a_timer_during_a_drain() {
    check(Preemptions(3), &[], || {
        let ((pool, gate), ran) = (busy(sized(1, 1, 1), 1), Tally::new());
        let (inner, task) = (pool.handle().clone(), ran.task());
        pool.execute(move || drop(inner.schedule(SECOND, task).unwrap())).unwrap();
        race(|| {
            gate.open();
            pool.shutdown();
        });
        assert_eq!((ran.get(), pool.stats().pending_timers, pool.is_terminated()), (0, 1, false));
        advance(SECOND);
        quiesce();
        assert_eq!((ran.get(), at_rest(&pool).completed, pool.is_terminated()), (1, 3, true));
    });
}

#[test]
fn a_drain_ends_whether_its_last_timer_fires_or_is_cancelled() {
    check(Preemptions(3), &["ran", "cancelled"], || {
        let (dropped, ran) = (Tally::new(), Tally::new());
        let drops = dropped.clone();
        let pool = idle(sized(1, 1, 1).on_terminated(move || assert_eq!(drops.get(), 1)), 1);
        let timer = pool.schedule(SECOND, Capture::task(&dropped, &ran)).unwrap();
        pool.shutdown();
        quiesce();
        let cancelled = race(|| {
            advance(SECOND);
            timer.cancel()
        });
        at_rest(&pool);
        assert_eq!((ran.get(), pool.is_terminated()), (usize::from(!cancelled), true));
        saw(if cancelled { "cancelled" } else { "ran" });
    });
}

#[test]
fn a_timer_that_meets_shutdown_now_is_counted_once() {
    check(Preemptions(3), &["ran", "cancelled"], || {
        let (pool, ran) = (idle(sized(1, 1, 1), 1), Tally::new());
        let timer = pool.schedule(SECOND, ran.task()).unwrap();
        quiesce();
        race(|| {
            advance(SECOND);
            assert!(pool.shutdown_now().is_empty());
        });
        assert!(timer.is_finished() && pool.is_terminated());
        let cancelled = timer.join().is_err_and(|error| error.is_cancelled());
        let stats = at_rest(&pool);
        assert_eq!(ran.get(), usize::from(!cancelled));
        assert_eq!((stats.submitted, stats.cancelled), (2, cancelled.into()));
        saw(if cancelled { "cancelled" } else { "ran" });
    });
}

#[test]
fn a_cancel_is_true_for_a_timer_that_shutdown_now_is_dropping() {
    check(Preemptions(3), &["by the handle", "by the shutdown"], || {
        let pool = sized(1, 1, 1).build().unwrap();
        let timer = pool.schedule(SECOND, || ()).unwrap();
        quiesce();
        assert!(both(&pool, || timer.cancel(), |pool| drop(pool.shutdown_now())).0);
        assert!(timer.is_finished() && pool.is_terminated());
        saw(if at_rest(&pool).cancelled == 0 { "by the handle" } else { "by the shutdown" });
    });
}

#[test]
fn no_periodic_run_starts_after_a_shutdown() {
    check(Preemptions(3), &[], || {
        let ((pool, gate), ran) = (busy(sized(1, 1, 1), 1), Tally::new());
        pool.schedule_at_fixed_rate(SECOND, SECOND, ran.task()).unwrap();
        quiesce();
        race(|| {
            advance(SECOND);
            pool.shutdown();
            gate.open();
        });
        assert_eq!((ran.get(), at_rest(&pool).completed, pool.is_terminated()), (0, 1, true));
    });
}
