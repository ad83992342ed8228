//! A lower and a higher max.

use eager_pool::{Admission, Settings};
use loom_tests::Bound::{Preemptions, Unbounded};
use loom_tests::{at_rest, check, quiesce, race, saw, Gate, Tally};

use crate::scene::{both, busy, held, idle, sized};

fn max(threads: usize) -> Settings {
    Settings::new().max_threads(threads)
}

#[test]
fn a_worker_that_retires_for_a_lower_max_passes_its_task_on() {
    check(Preemptions(3), &[], || {
        let (pool, ran) = (idle(sized(1, 2, 1), 2), Tally::new());
        both(&pool, || pool.execute(ran.task()).unwrap(), |pool| pool.reconfigure(max(1)).unwrap());
        assert_eq!((ran.get(), at_rest(&pool).pool_size), (1, 1));
    });
}

#[test]
fn a_worker_started_as_max_is_lowered_leaves_the_pool_at_max() {
    check(Preemptions(3), &["grew", "queued"], || {
        let ((pool, gate), ran) = (busy(sized(1, 2, 1), 1), Tally::new());
        both(&pool, || pool.execute(ran.task()).unwrap(), |pool| pool.reconfigure(max(1)).unwrap());
        assert_eq!(pool.stats().pool_size, 1);
        gate.open();
        quiesce();
        let stats = at_rest(&pool);
        assert_eq!((ran.get(), stats.pool_size), (1, 1));
        saw(if stats.largest_pool_size == 2 { "grew" } else { "queued" });
    });
}

#[test]
fn a_lower_max_takes_effect_between_tasks_under_a_backlog() {
    check(Preemptions(4), &[], || {
        let ((pool, first), gate, started) = (busy(sized(1, 2, 4), 2), Gate::new(), Tally::new());
        // Fetching these puts the backlog in the batch, which workers take from without the intake.
        let second = Gate::new();
        (0..2).for_each(|_| pool.execute(second.task()).unwrap());
        (0..2).for_each(|_| pool.execute(held(&started, &gate)).unwrap());
        first.open();
        quiesce();
        pool.reconfigure(max(1)).unwrap();
        race(|| second.open());
        let stats = pool.stats();
        assert_eq!((started.get(), stats.pool_size, stats.queued), (1, 1, 1));
        gate.open();
        quiesce();
        assert_eq!(at_rest(&pool).completed, 6);
    });
}

#[test]
fn a_task_that_meets_a_higher_max_gets_a_worker() {
    for admission in [Admission::Eager, Admission::Standard] {
        check(Unbounded, &[], move || {
            let ((pool, gate), started) =
                (busy(sized(1, 1, 1).admission(admission), 1), Tally::new());
            let raised = max(3).core_threads(if admission == Admission::Eager { 1 } else { 3 });
            let task = held(&started, &gate);
            both(&pool, || pool.execute(task).unwrap(), |pool| pool.reconfigure(raised).unwrap());
            let stats = pool.stats();
            assert_eq!((started.get(), stats.pool_size, stats.queued), (1, 2, 0));
            gate.open();
        });
    }
}

#[test]
fn a_max_that_is_lowered_and_raised_again_strands_no_backlog() {
    check(Unbounded, &["kept", "replaced"], || {
        let (workers, started, gate) = (Tally::new(), Tally::new(), Gate::new());
        let pool = idle(sized(1, 2, 1).on_thread_start(workers.task()), 2);
        pool.execute(gate.task()).unwrap();
        quiesce();
        race(|| {
            pool.reconfigure(max(1)).unwrap();
            pool.execute(held(&started, &gate)).unwrap();
            pool.reconfigure(max(2)).unwrap();
        });
        assert_eq!((started.get(), pool.stats().pool_size), (1, 2));
        saw(if workers.get() == 2 { "kept" } else { "replaced" });
        gate.open();
    });
}
