//! A scope's completion, and a map's wake-ups.

use std::mem;
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::time::Duration;

use eager_pool::{Handle, ScopedJoinHandle, ThreadPool};
use loom::cell::UnsafeCell;
use loom_tests::Bound::Preemptions;
use loom_tests::{
    advance, at_rest, blow_up, check, quiesce, race, saw, script, spawn, Gate, Tally,
};

use crate::scene::Capture;

/// Stack data for tasks to borrow. Loom fails if a write isn't ordered before the next use.
#[derive(Default)]
struct Borrowed(UnsafeCell<()>, Tally);

// SAFETY: the cell holds nothing, and is there only for loom to watch.
unsafe impl Sync for Borrowed {}

impl Borrowed {
    fn write(&self) {
        self.0.with_mut(|_| self.1.raise());
    }

    fn writes(&self) -> usize {
        self.0.with(|_| self.1.get())
    }
}

struct WriteOnDrop<'a>(&'a Borrowed);

impl Drop for WriteOnDrop<'_> {
    fn drop(&mut self) {
        self.0.write();
    }
}

fn parked(threads: usize, capacity: usize) -> ThreadPool {
    let builder = ThreadPool::builder().threads(threads).queue_capacity(capacity);
    let pool = builder.prestart(true).build().unwrap();
    quiesce();
    pool
}

/// Runs `body` as a task, and fails if it is stuck when the race ends.
fn race_on_a_worker(pool: &Handle, body: impl FnOnce(&Handle) + Send + 'static) {
    let (own, start) = (pool.clone(), Gate::new());
    let wait = start.task();
    let task = move || {
        wait();
        body(&own);
    };
    pool.execute(task).unwrap();
    quiesce();
    race(|| start.open());
    assert_eq!(at_rest(pool).panicked, 0);
}

#[test]
fn a_scope_returns_after_its_task_and_the_unclaimed_result_are_gone() {
    check(Preemptions(3), &["unfinished", "finished"], || {
        let pool = parked(1, 1);
        let (run, result) = (Borrowed::default(), Borrowed::default());
        race(|| {
            pool.scope(|s| {
                let handle = s.spawn(|| {
                    run.write();
                    WriteOnDrop(&result)
                });
                saw(if handle.is_finished() { "finished" } else { "unfinished" });
            });
            assert_eq!((run.writes(), result.writes(), pool.stats().completed), (1, 1, 1));
        });
    });
}

#[test]
fn a_scope_drops_the_result_of_a_forgotten_handle_once() {
    check(Preemptions(4), &[], || {
        let (pool, result) = (parked(1, 1), Borrowed::default());
        race(|| {
            pool.scope(|s| mem::forget(s.spawn(|| WriteOnDrop(&result))));
            assert_eq!(result.writes(), 1);
        });
    });
}

#[test]
fn a_task_that_ends_wakes_both_its_joiner_and_its_scope() {
    script(|| {
        let (pool, result) = (parked(2, 1), Borrowed::default());
        let (handle, [gate, started, handed]) =
            (pool.handle().clone(), [(); 3].map(|()| Gate::new()));
        let wait = gate.task();
        let closer = spawn(move || {
            handle.scope(|s| {
                let (send, receive) = std::sync::mpsc::channel::<ScopedJoinHandle<_>>();
                let has_handle = handed.task();
                s.spawn(move || {
                    has_handle();
                    drop(receive.try_recv().unwrap().join().unwrap());
                });
                // The scope waits for its newest task first.
                let newest = s.spawn(|| {
                    started.open();
                    wait();
                    WriteOnDrop(&result)
                });
                // Or the joiner would run it, and not wait.
                started.wait();
                send.send(newest).unwrap();
                handed.open();
            });
            result.writes()
        });
        quiesce();
        gate.open();
        quiesce();
        assert_eq!((at_rest(&pool).completed, closer.join().unwrap()), (2, 1));
    });
}

#[test]
fn a_scope_waits_for_a_task_that_a_task_spawned_and_raises_its_panic() {
    check(Preemptions(2), &[], || {
        let pool = parked(2, 1);
        let child = Borrowed::default();
        race(|| {
            let scope = || {
                pool.scope(|s| {
                    s.spawn(|| {
                        mem::forget(s.spawn(|| {
                            child.write();
                            blow_up();
                        }));
                    });
                })
            };
            assert!(catch_unwind(AssertUnwindSafe(scope)).is_err());
            assert_eq!(child.writes(), 1);
        });
        at_rest(&pool);
    });
}

#[test]
fn a_scoped_task_runs_once_wherever_shutdown_now_falls() {
    for joins in [false, true] {
        check(Preemptions(2), &["ran on the pool", "refused", "taken back"], move || {
            let pool = parked(1, 1);
            let (run, handle) = (Borrowed::default(), pool.handle().clone());
            let mut ran_in_spawn = false;
            race(|| {
                spawn(move || assert!(handle.shutdown_now().is_empty()));
                pool.scope(|s| {
                    let task = s.spawn(|| run.write());
                    ran_in_spawn = run.1.get() == 1;
                    if joins {
                        task.join().unwrap();
                        assert_eq!(run.writes(), 1);
                    }
                });
                assert_eq!(run.writes(), 1);
            });
            saw(match (at_rest(&pool).cancelled, ran_in_spawn) {
                (0, _) => "ran on the pool",
                (_, true) => "refused",
                (_, false) => "taken back",
            });
        });
    }
}

#[test]
fn a_worker_that_waits_for_its_scope_hears_of_a_later_task() {
    check(Preemptions(2), &[], || {
        race_on_a_worker(&parked(2, 1), |pool| {
            let (child, started, child_ran) = (Borrowed::default(), Gate::new(), Gate::new());
            pool.scope(|s| {
                s.spawn(|| {
                    started.open();
                    s.spawn(|| {
                        child.write();
                        child_ran.open();
                    });
                    // Only the scope's own worker is left to run it.
                    child_ran.wait();
                });
                started.wait();
            });
            assert_eq!(child.writes(), 1);
        });
    });
}

#[test]
fn a_worker_that_has_run_its_scopes_first_task_waits_for_one_that_another_spawned() {
    check(Preemptions(3), &[], || {
        race_on_a_worker(&parked(2, 4), |pool| {
            let data = Borrowed::default();
            pool.scope(|s| {
                s.spawn(|| drop(s.spawn(|| data.write())));
                s.spawn(|| ());
            });
            assert_eq!(data.writes(), 1);
        });
    });
}

#[test]
fn a_worker_that_helps_and_a_free_worker_run_a_task_once() {
    check(Preemptions(3), &["helped", "waited"], || {
        race_on_a_worker(&parked(2, 1), |pool| {
            let (run, home) = (Borrowed::default(), loom::thread::current().id());
            pool.scope(|s| {
                s.spawn(|| {
                    run.write();
                    saw(if loom::thread::current().id() == home { "helped" } else { "waited" });
                });
            });
            assert_eq!(run.writes(), 1);
        });
    });
}

#[test]
fn a_scope_outlasts_the_items_of_a_map_that_is_dropped_as_they_start() {
    check(Preemptions(2), &["ran", "cancelled"], || {
        let pool = parked(1, 1);
        let items = [Borrowed::default(), Borrowed::default()];
        race(|| {
            pool.scope(|s| drop(s.map(items.iter().map(WriteOnDrop), |item| item).next()));
            assert_eq!([items[0].writes(), items[1].writes()], [1, 1]);
        });
        saw(if at_rest(&pool).cancelled == 1 { "cancelled" } else { "ran" });
    });
}

#[test]
fn a_map_that_is_dropped_as_its_items_end_drops_its_function_once_after_them() {
    check(Preemptions(2), &[], || {
        let (pool, gate, dropped) = (parked(2, 4), Gate::new(), Tally::new());
        let captured = Capture(dropped.clone());
        let (held, drops) = (gate.clone(), dropped.clone());
        let mut map = pool.map(0..3, move |n| {
            let (_captured, drops) = (&captured, drops.clone());
            if n > 0 {
                held.wait();
            }
            assert_eq!(drops.get(), 0);
        });
        map.next().unwrap().unwrap();
        quiesce();
        assert_eq!(pool.stats().active, 2);
        race(|| {
            gate.open();
            drop(map);
        });
        assert_eq!((at_rest(&pool).panicked, dropped.get()), (0, 1));
    });
}

#[test]
fn a_map_that_waits_for_room_and_for_results_misses_neither() {
    check(Preemptions(2), &[], || {
        let pool = parked(1, 0);
        race(|| assert!(pool.map(0..2, |n| n).map(Result::unwrap).eq(0..2)));
        assert_eq!(at_rest(&pool).submitted, 2);
    });
}

#[test]
fn an_unordered_map_gives_each_result_once() {
    check(Preemptions(2), &["in order", "overtaken"], || {
        let pool = parked(2, 0);
        let results: Vec<_> = race(|| pool.map(0..2, |n| n).unordered().flatten().collect());
        assert!(results == [0, 1] || results == [1, 0]);
        saw(if results[0] == 0 { "in order" } else { "overtaken" });
    });
}

#[test]
fn a_map_gives_one_result_for_each_item_wherever_shutdown_now_falls() {
    check(Preemptions(2), &["done", "cancelled"], || {
        let pool = parked(1, 1);
        let handle = pool.handle().clone();
        let results: Vec<_> = race(|| {
            spawn(move || assert!(handle.shutdown_now().is_empty()));
            pool.map(0..1, |n| n).collect()
        });
        match &results[..] {
            [Ok(0)] => saw("done"),
            [Err(error)] if error.is_cancelled() => saw("cancelled"),
            other => panic!("{other:?}"),
        }
        at_rest(&pool);
    });
}

/// The consumer of five items on one worker waits for three to end. `ready` of them may.
fn first_of_five(ready: usize, wait: Duration) {
    check(Preemptions(3), &[], move || {
        let pool = parked(1, 8);
        let (early, late, given) = (Gate::new(), Gate::new(), Tally::new());
        let (handle, gates, give) =
            (pool.handle().clone(), [early.clone(), late.clone()], given.task());
        spawn(move || {
            for result in handle.map(0..5, move |n| gates[usize::from(n >= ready)].wait()) {
                result.unwrap();
                give();
            }
        });
        quiesce();
        race(|| {
            early.open();
            advance(wait);
        });
        assert_eq!(given.get(), ready);
        late.open();
        quiesce();
        assert_eq!(given.get(), 5);
    });
}

#[test]
fn enough_results_wake_a_map_with_no_timer() {
    first_of_five(3, Duration::ZERO);
}

#[test]
fn a_lone_result_is_given_out_whether_it_comes_before_or_after_the_timer() {
    first_of_five(1, Duration::from_secs(1));
}
