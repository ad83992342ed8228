//! A task meets a full pool.

use std::cell::Cell;
use std::error::Error;
use std::sync::mpsc;
use std::thread;

use eager_pool::{Handle, RejectReason, RejectionPolicy, Task};

use crate::support::*;

#[test]
fn abort_gives_the_task_back_unrun() {
    both_orders(|order| {
        let pool = single(order, 0, RejectionPolicy::Abort);
        let (gate, ran) = (occupy(&pool, 1), Latch::new());

        let rejected = refused(pool.execute(ran.task()));
        assert_eq!(rejected.reason(), RejectReason::Full);
        assert!(rejected.source().is_none());
        assert_eq!(ran.count(), 0);
        rejected.into_inner()();
        assert_eq!(ran.count(), 1);

        let text = String::from("mine");
        let task = refused(pool.submit(move || text)).into_inner();
        gate.open();
        assert_eq!(at_rest(&pool).rejected, 2);
        assert_eq!(pool.submit(task).unwrap().join().unwrap(), "mine");
    });
}

#[test]
fn the_refusal_names_the_pool_its_limits_and_its_load() {
    both_orders(|order| {
        let pool = sized(order, 3, 3, 17).name("mail").build().unwrap();
        let _gate = occupy(&pool, 3);
        for _ in 0..17 {
            pool.execute(|| ()).unwrap();
        }
        let rejected = refused(pool.execute(|| ()));
        assert_mentions(&rejected, &["mail", "full", "3", "17"]);
        assert_mentions(format!("{rejected:?}"), &["Full"]);
    });
}

#[test]
fn a_refusal_converts_with_the_question_mark_even_if_the_closure_is_not_sync() {
    fn not_sync() -> impl FnOnce() + Send {
        holding(Cell::new(0))
    }
    fn boxed(pool: &Handle) -> Result<(), Box<dyn Error + Send + Sync>> {
        Ok(pool.execute(not_sync())?)
    }
    fn with_anyhow(pool: &Handle) -> anyhow::Result<()> {
        Ok(pool.submit(not_sync())?.join()?)
    }

    both_orders(|order| {
        let pool = single(order, 0, RejectionPolicy::Abort);
        let _gate = occupy(&pool, 1);
        assert_mentions(boxed(&pool).unwrap_err(), &["full"]);
        assert_mentions(with_anyhow(&pool).unwrap_err(), &["full"]);
    });
}

#[test]
fn the_try_methods_skip_every_policy() {
    both_orders(|order| {
        for policy in every_policy() {
            let pool = single(order, 1, policy);
            let (gate, ran) = (occupy(&pool, 1), Latch::new());
            let queued = pool.try_submit(|| 7).unwrap();

            assert_eq!(refused(pool.try_execute(ran.task())).reason(), RejectReason::Full);
            assert_eq!(refused(pool.try_submit(ran.task())).reason(), RejectReason::Full);
            assert_eq!(refused(pool.task().try_execute(ran.task())).reason(), RejectReason::Full);
            assert_eq!(refused(pool.task().try_submit(ran.task())).reason(), RejectReason::Full);
            let rejected = refused(pool.try_execute_with(ran.clone(), |ran| ran.bump()));
            assert_eq!(rejected.reason(), RejectReason::Full);

            gate.open();
            assert_eq!(queued.join().unwrap(), 7);
            assert_eq!((at_rest(&pool).rejected, ran.count()), (5, 0));
        }
    });
}

#[test]
fn try_execute_with_passes_the_value_on_or_gives_it_back() {
    both_orders(|order| {
        let pool = single(order, 1, RejectionPolicy::Abort);
        let (gate, log) = (occupy(&pool, 1), Log::new());
        let serve = |name: &str| {
            let log = log.clone();
            pool.try_execute_with(name.to_owned(), move |name| log.push(name))
        };
        serve("first").unwrap();
        assert_eq!(refused(serve("second")).into_inner(), "second");
        pool.shutdown();
        let rejected = refused(serve("third"));
        assert_eq!(rejected.reason(), RejectReason::ShutDown);
        assert_eq!(rejected.into_inner(), "third");
        gate.open();
        at_rest(&pool);
        assert_eq!(log.events(), ["first"]);
    });
}

#[test]
fn caller_runs_on_the_submitting_thread_beyond_max_and_without_the_thread_hooks() {
    both_orders(|order| {
        let log = Log::new();
        let pool = sized(order, 1, 1, 0)
            .rejection_policy(RejectionPolicy::CallerRuns)
            .on_thread_start(log.task("start"))
            .on_thread_stop(log.task("stop"))
            .build()
            .unwrap();
        let gate = occupy(&pool, 1);
        pool.execute(log.task("task")).unwrap();
        assert_eq!(log.events(), ["start", "task"]);

        let handle = pool.submit(|| thread::current().id()).unwrap();
        assert!(handle.is_finished());
        assert_eq!(handle.join().unwrap(), thread::current().id());
        gate.open();
        let stats = at_rest(&pool);
        assert_eq!((stats.ran_on_caller, stats.completed, stats.largest_pool_size), (2, 3, 1));
    });
}

#[test]
fn a_panic_on_the_caller_is_handled_as_on_a_worker() {
    both_orders(|order| {
        let panics = Log::new();
        let seen = panics.clone();
        let pool = sized(order, 1, 1, 0)
            .rejection_policy(RejectionPolicy::CallerRuns)
            .on_panic(move |payload| seen.push(panic_text(payload)))
            .build()
            .unwrap();
        let gate = occupy(&pool, 1);
        pool.execute(boom).unwrap();
        assert!(failure(pool.submit(boom).unwrap()).is_panic());
        assert_eq!(panics.events(), ["boom", "boom"]);
        gate.open();
        let stats = at_rest(&pool);
        assert_eq!((stats.panicked, stats.ran_on_caller), (2, 2));
    });
}

#[test]
fn workers_keep_draining_while_a_task_on_the_caller_waits_for_a_queued_one() {
    both_orders(|order| {
        let pool = single(order, 1, RejectionPolicy::CallerRuns);
        let gate = occupy(&pool, 1);
        let queued = pool.submit(|| 7).unwrap();
        let on_caller = pool.submit(move || {
            gate.open();
            queued.join().unwrap()
        });
        assert_eq!(on_caller.unwrap().join().unwrap(), 7);
        assert_eq!(at_rest(&pool).ran_on_caller, 1);
    });
}

#[test]
fn discard_drops_the_new_task_and_tells_its_handle() {
    both_orders(|order| {
        let pool = single(order, 1, RejectionPolicy::Discard);
        let (gate, dropped) = (occupy(&pool, 1), Latch::new());
        let queued = pool.submit(|| 7).unwrap();

        pool.execute(holding(dropped.on_drop())).unwrap();
        let loser = pool.submit(holding(dropped.on_drop())).unwrap();
        assert_eq!(dropped.count(), 2);
        assert!(failure(loser).is_discarded());

        gate.open();
        assert_eq!(queued.join().unwrap(), 7);
        let stats = at_rest(&pool);
        assert_eq!((stats.completed, stats.discarded), (2, 2));
    });
}

#[test]
fn discard_oldest_drops_the_task_that_has_waited_longest() {
    both_orders(|order| {
        let pool = single(order, 2, RejectionPolicy::DiscardOldest);
        let (gate, log, dropped) = (occupy(&pool, 1), Log::new(), Latch::new());
        let oldest = pool.submit(log.task(1)).unwrap();
        pool.execute(holding(dropped.on_drop())).unwrap();

        pool.execute(log.task(3)).unwrap();
        assert!(failure(oldest).is_discarded());
        assert_eq!(dropped.count(), 0);
        pool.submit(log.task(4)).unwrap();
        assert_eq!((dropped.count(), load(&pool)), (1, (1, 1, 2)));

        gate.open();
        assert_eq!(at_rest(&pool).discarded, 2);
        assert_eq!(log.events(), [3, 4]);
    });
}

#[test]
fn discard_oldest_with_nothing_waiting_drops_the_new_task() {
    both_orders(|order| {
        let pool = single(order, 0, RejectionPolicy::DiscardOldest);
        let gate = occupy(&pool, 1);
        assert!(failure(pool.submit(|| ()).unwrap()).is_discarded());
        gate.open();
        assert_eq!(at_rest(&pool).discarded, 1);
    });
}

#[test]
fn discard_oldest_spares_a_task_that_was_promised_to_a_worker() {
    both_orders(|order| {
        for capacity in [0, 1] {
            let starting = Gate::new();
            let pool = sized(order, 1, 1, capacity)
                .rejection_policy(RejectionPolicy::DiscardOldest)
                .on_thread_start(starting.task())
                .build()
                .unwrap();
            let promised = pool.submit(|| 7).unwrap();
            let loser = pool.submit(|| ()).unwrap();
            pool.execute(|| ()).unwrap();
            starting.open();
            assert_eq!(promised.join().unwrap(), 7);
            assert!(failure(loser).is_discarded());
        }
    });
}

#[test]
fn discard_oldest_passes_over_a_cancelled_task() {
    both_orders(|order| {
        let pool = single(order, 2, RejectionPolicy::DiscardOldest);
        let (gate, log) = (occupy(&pool, 1), Log::new());
        let cancelled = pool.submit(log.task(1)).unwrap();
        pool.execute(log.task(2)).unwrap();
        assert!(cancelled.cancel());
        pool.execute(log.task(3)).unwrap();
        pool.execute(log.task(4)).unwrap();
        assert_eq!(load(&pool), (1, 1, 2));
        gate.open();
        assert_eq!(at_rest(&pool).discarded, 1);
        assert_eq!(log.events(), [3, 4]);
        assert!(failure(cancelled).is_cancelled());
    });
}

#[test]
fn a_custom_policy_may_run_the_task() {
    both_orders(|order| {
        let pool = single(order, 0, RejectionPolicy::custom(Task::run));
        let (gate, ran) = (occupy(&pool, 1), Latch::new());
        pool.execute(ran.task()).unwrap();
        assert_eq!(ran.count(), 1);
        assert_eq!(pool.submit(|| 7).unwrap().join().unwrap(), 7);
        assert!(failure(pool.submit(boom).unwrap()).is_panic());
        gate.open();
        let stats = at_rest(&pool);
        assert_eq!((stats.forwarded, stats.completed), (3, 1));
    });
}

#[test]
fn a_custom_policy_may_forward_the_task_to_another_pool() {
    both_orders(|order| {
        let spare = sized(order, 1, 1, 1).name("spare").build().unwrap();
        let overflow = spare.handle().clone();
        let forward = move |task: Task| overflow.execute(|| task.run()).unwrap();
        let pool = single(order, 0, RejectionPolicy::custom(forward));
        let gate = occupy(&pool, 1);
        let thread = pool.submit(thread::current).unwrap().join().unwrap();
        assert_eq!(thread.name(), Some("spare-0"));
        gate.open();
        assert_eq!((at_rest(&pool).forwarded, at_rest(&spare).completed), (1, 1));
    });
}

#[test]
fn a_task_that_a_custom_policy_drops_resolves_as_discarded() {
    both_orders(|order| {
        let pool = single(order, 0, RejectionPolicy::custom(drop));
        let (gate, dropped) = (occupy(&pool, 1), Latch::new());
        assert!(failure(pool.submit(holding(dropped.on_drop())).unwrap()).is_discarded());
        assert_eq!(dropped.count(), 1);
        gate.open();
        let stats = at_rest(&pool);
        assert_eq!((stats.forwarded, stats.discarded), (1, 0));
    });
}

#[test]
fn a_task_that_a_custom_policy_keeps_can_be_cancelled() {
    both_orders(|order| {
        let (keep, kept) = mpsc::channel();
        let pool = single(order, 0, RejectionPolicy::custom(move |task| keep.send(task).unwrap()));
        let (gate, ran) = (occupy(&pool, 1), Latch::new());
        let handle = pool.submit(ran.task()).unwrap();
        assert!(!handle.is_finished());
        assert!(handle.cancel());
        kept.recv().unwrap().run();
        assert!(failure(handle).is_cancelled());
        assert_eq!((ran.count(), load(&pool)), (0, (1, 1, 0)));
        gate.open();
        assert_eq!(at_rest(&pool).forwarded, 1);
    });
}

#[test]
fn a_panic_in_a_custom_policy_reaches_the_submitter() {
    both_orders(|order| {
        let pool = single(order, 0, RejectionPolicy::custom(|_| boom()));
        let gate = occupy(&pool, 1);
        assert_eq!(panic_of(|| pool.execute(|| ())), "boom");
        gate.open();
        assert_eq!(at_rest(&pool).forwarded, 1);
    });
}

#[test]
fn workers_above_a_lowered_max_are_not_reported_as_queued_tasks() {
    both_orders(|order| {
        let pool = sized(order, 3, 3, 0).build().unwrap();
        let _gate = occupy(&pool, 3);
        pool.reconfigure(eager_pool::Settings::new().core_threads(1).max_threads(1)).unwrap();
        assert_mentions(refused(pool.execute(|| ())), &["3 of 1 threads, 0 of 0 tasks queued"]);
    });
}

#[test]
fn a_refused_value_comes_back_even_if_its_closure_panics_when_dropped() {
    both_orders(|order| {
        let pool = single(order, 0, RejectionPolicy::Abort);
        let (_gate, bomb) = (occupy(&pool, 1), OnDrop::new(boom));
        assert_eq!(refused(pool.try_execute_with(7, move |_| drop(bomb))).into_inner(), 7);
    });
}
