//! Timers, start deadlines and the monitor.

use std::time::Duration;

use loom_tests::Bound::Preemptions;
use loom_tests::{advance, at_rest, block_on, check, quiesce, race, saw, Tally};

use crate::scene::{beside, both, busy, idle, sized, Capture};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_task_either_expires_or_starts() {
    check(Preemptions(4), &["ran", "expired"], || {
        let ((pool, gate), dropped, ran) = (busy(sized(1, 1, 1), 1), Tally::new(), Tally::new());
        let task = pool.task().start_within(SECOND).submit(Capture::task(&dropped, &ran)).unwrap();
        quiesce();
        race(|| {
            gate.open();
            advance(SECOND);
        });
        let stats = at_rest(&pool);
        assert!(task.is_finished());
        let expired = task.join().is_err_and(|error| error.is_expired());
        assert_eq!((ran.get(), dropped.get()), (usize::from(!expired), 1));
        assert_eq!(stats.expired, u64::from(expired));
        saw(if expired { "expired" } else { "ran" });
    });
}

#[test]
fn a_worker_that_beats_the_timer_thread_does_not_start_a_late_task() {
    check(Preemptions(4), &[], || {
        let ((pool, gate), ran) = (busy(sized(1, 1, 1), 1), Tally::new());
        let task = pool.task().start_within(SECOND).submit(ran.task()).unwrap();
        quiesce();
        race(|| {
            advance(SECOND);
            gate.open();
        });
        assert_eq!((at_rest(&pool).expired, task.is_finished(), ran.get()), (1, true, 0));
    });
}

#[test]
fn a_deadline_that_passes_during_an_async_submit_is_not_missed() {
    check(Preemptions(4), &[], || {
        let (pool, gate) = busy(sized(1, 1, 0), 1);
        pool.schedule(Duration::MAX, || ()).unwrap();
        quiesce();
        let sending = pool.task().start_within(SECOND).submit_async(|| ());
        let ((), task) = both(&pool, || advance(SECOND), |_| block_on(sending).unwrap());
        assert!(task.join().unwrap_err().is_expired());
        gate.open();
    });
}

#[test]
fn a_cancel_is_true_exactly_if_the_timer_never_runs() {
    check(Preemptions(4), &["ran", "cancelled in time", "cancelled after firing"], || {
        let (pool, dropped, ran) = (idle(sized(1, 1, 1), 1), Tally::new(), Tally::new());
        let timer = pool.schedule(SECOND, Capture::task(&dropped, &ran)).unwrap();
        quiesce();
        let cancelled = race(|| {
            advance(SECOND);
            let cancelled = timer.cancel();
            assert!(!cancelled || dropped.get() == 1 && timer.is_finished());
            cancelled
        });
        let stats = at_rest(&pool);
        assert_eq!((ran.get(), timer.is_finished()), (usize::from(!cancelled), true));
        assert_eq!(stats.completed, 1 + u64::from(!cancelled));
        saw(match (cancelled, stats.cancelled) {
            (false, _) => "ran",
            (true, 0) => "cancelled in time",
            (true, _) => "cancelled after firing",
        });
    });
}

#[test]
fn a_cancel_during_the_firing_leaves_nothing_in_the_queue() {
    check(Preemptions(5), &["unfired", "fired"], || {
        let (pool, gate) = busy(sized(1, 1, 1), 1);
        let timer = pool.schedule(SECOND, || ()).unwrap();
        quiesce();
        race(|| {
            advance(SECOND);
            assert!(timer.cancel());
        });
        let stats = pool.stats();
        assert_eq!((stats.queued, stats.cancelled), (0, stats.submitted - 1));
        saw(if stats.cancelled == 0 { "unfired" } else { "fired" });
        gate.open();
    });
}

#[test]
fn a_timer_set_during_a_shutdown_is_refused_or_cancelled() {
    check(Preemptions(4), &["refused", "cancelled"], || {
        let pool = sized(1, 1, 1).build().unwrap();
        match both(&pool, || pool.schedule(SECOND, || ()), |pool| pool.shutdown()).0 {
            Ok(timer) => {
                assert!(timer.is_finished() && timer.join().unwrap_err().is_cancelled());
                saw("cancelled");
            }
            Err(_) => saw("refused"),
        }
        assert!(pool.is_terminated());
    });
}

#[test]
fn a_timer_that_finds_no_room_during_a_shutdown_is_cancelled() {
    check(Preemptions(4), &[], || {
        let (pool, gate) = busy(sized(1, 1, 0), 1);
        let timer = pool.schedule(SECOND, || ()).unwrap();
        quiesce();
        race(|| {
            advance(SECOND);
            pool.shutdown();
        });
        assert!(timer.is_finished() && timer.join().unwrap_err().is_cancelled());
        gate.open();
        quiesce();
        at_rest(&pool);
    });
}

#[test]
fn a_timer_that_fires_as_room_is_made_gets_it() {
    check(Preemptions(3), &[], || {
        let ((pool, gate), ran) = (busy(sized(1, 1, 0), 1), Tally::new());
        pool.schedule(SECOND, ran.task()).unwrap();
        quiesce();
        race(|| {
            advance(SECOND);
            gate.open();
        });
        assert_eq!((ran.get(), at_rest(&pool).completed), (1, 2));
    });
}

#[test]
fn an_earlier_timer_wakes_a_thread_that_is_going_to_sleep() {
    check(Preemptions(4), &[], || {
        let (pool, gate) = busy(sized(1, 1, 2), 1);
        race(|| {
            pool.schedule(100 * SECOND, || ()).unwrap();
            pool.schedule(SECOND, || ()).unwrap();
            advance(SECOND);
        });
        assert_eq!(pool.stats().queued, 1);
        gate.open();
    });
}

#[test]
fn a_periodic_task_cancelled_as_a_run_ends_does_not_run_again() {
    check(Preemptions(5), &[], || {
        let ((pool, gate), dropped, ran) = (busy(sized(1, 1, 1), 0), Tally::new(), Tally::new());
        let (capture, raise, wait) = (Capture(dropped.clone()), ran.task(), gate.task());
        let task = move || {
            let _capture = &capture;
            raise();
            wait();
        };
        let periodic = pool.schedule_at_fixed_rate(Duration::ZERO, SECOND, task).unwrap();
        quiesce();
        race(|| {
            gate.open();
            assert!(periodic.cancel());
        });
        assert_eq!(dropped.get(), 1);
        advance(SECOND);
        quiesce();
        assert_eq!((ran.get(), at_rest(&pool).submitted), (1, 1));
    });
}

#[test]
fn no_report_follows_the_drop_of_a_monitor() {
    check(Preemptions(5), &["reported", "silent"], || {
        let (pool, reports) = (sized(1, 1, 1).build().unwrap(), Tally::new());
        let report = reports.task();
        let dropper = race(|| {
            let monitor = pool.monitor(SECOND, move |_| report()).unwrap();
            advance(SECOND);
            let reports = reports.clone();
            beside(&pool, move |_| {
                drop(monitor);
                reports.get()
            })
        });
        assert_eq!(dropper.join().unwrap(), reports.get());
        saw(if reports.get() == 1 { "reported" } else { "silent" });
    });
}
