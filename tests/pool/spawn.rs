//! Starting a worker: the thread factory, threads that are refused, and workers that fail to start.

use std::error::Error;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::Arc;
use std::{io, thread};

use eager_pool::{Admission, Builder, RejectReason, RejectionPolicy, Settings, WorkerThread};

use crate::support::*;

type Spawned = io::Result<thread::JoinHandle<()>>;

fn spawn(worker: WorkerThread) -> Spawned {
    thread::Builder::new().spawn(|| worker.run())
}

fn refuse(_: WorkerThread) -> Spawned {
    Err(io::Error::new(io::ErrorKind::WouldBlock, "out of threads"))
}

/// True the first time that it is called.
fn first_time() -> impl Fn() -> bool + Send + Sync {
    let first = Arc::new(AtomicBool::new(true));
    move || first.swap(false, SeqCst)
}

/// A pool whose first spawn waits at `gate` and then ends as `outcome` says.
fn slow_first_spawn(
    builder: Builder,
    gate: &Gate,
    outcome: fn(WorkerThread) -> Spawned,
) -> Builder {
    let (first, wait) = (first_time(), gate.task());
    builder.thread_factory(move |worker| {
        if first() {
            wait();
            return outcome(worker);
        }
        spawn(worker)
    })
}

#[test]
fn the_factory_is_told_the_name_and_the_stack_size() {
    both_orders(|order| {
        for stack_size in [None, Some(1 << 20)] {
            let log = Log::new();
            let seen = log.clone();
            let mut builder = sized(order, 2, 2, 0).name("db").thread_factory(move |worker| {
                seen.push((worker.name().to_owned(), worker.stack_size()));
                spawn(worker)
            });
            if let Some(bytes) = stack_size {
                builder = builder.stack_size(bytes);
            }
            drop(occupy(&builder.build().unwrap(), 2));
            assert_eq!(log.events(), [("db-0".into(), stack_size), ("db-1".into(), stack_size)]);
        }
    });
}

#[test]
fn a_new_factory_makes_the_later_threads() {
    both_orders(|order| {
        let pool = sized(order, 2, 2, 0).build().unwrap();
        let _gate = occupy(&pool, 1);
        pool.set_thread_factory(|worker| {
            thread::Builder::new().name("mine".into()).spawn(|| worker.run())
        });
        let thread = pool.submit(thread::current).unwrap().join().unwrap();
        assert_eq!(thread.name(), Some("mine"));
    });
}

#[test]
fn with_no_worker_a_refused_thread_gives_the_task_back_under_every_policy() {
    both_orders(|order| {
        for (core, policy) in every_policy().into_iter().flat_map(|p| [(0, p.clone()), (1, p)]) {
            let builder = sized(order, core, 2, 4).name("db").rejection_policy(policy);
            let pool = builder.thread_factory(refuse).build().unwrap();

            let rejected = refused(pool.submit(|| 7));
            assert_eq!(rejected.reason(), RejectReason::SpawnFailed);
            assert_mentions(&rejected, &["db", "thread"]);
            let source = rejected.source().unwrap().downcast_ref::<io::Error>().unwrap();
            assert_eq!(source.kind(), io::ErrorKind::WouldBlock);
            assert_eq!(rejected.into_inner()(), 7);

            let stats = at_rest(&pool);
            assert_eq!((stats.pool_size, stats.rejected, stats.spawn_failures), (0, 1, 1));
        }
    });
}

#[test]
fn after_a_refused_thread_the_next_submit_works() {
    both_orders(|order| {
        let first = first_time();
        let factory = move |worker| if first() { refuse(worker) } else { spawn(worker) };
        let pool = sized(order, 1, 1, 0).thread_factory(factory).build().unwrap();
        assert_eq!(refused(pool.execute(|| ())).reason(), RejectReason::SpawnFailed);
        assert_eq!(pool.submit(|| 7).unwrap().join().unwrap(), 7);
        let stats = at_rest(&pool);
        assert_eq!((stats.pool_size, stats.spawn_failures), (1, 1));
    });
}

#[test]
fn beside_a_live_worker_a_refused_thread_queues_the_task_while_there_is_room() {
    both_orders(|order| {
        let pool = sized(order, 2, 4, 2).build().unwrap();
        let (gate, calls) = (occupy(&pool, 1), Latch::new());
        let count = calls.task();
        pool.set_thread_factory(move |worker| {
            count();
            refuse(worker)
        });
        for queued in 1..=2 {
            pool.execute(|| ()).unwrap();
            assert_eq!(load(&pool), (1, 1, queued));
        }
        assert_eq!(refused(pool.execute(|| ())).reason(), RejectReason::SpawnFailed);

        gate.open();
        let stats = at_rest(&pool);
        assert_eq!((stats.completed, stats.rejected, stats.spawn_failures), (3, 1, 3));
        pause();
        assert_eq!(calls.count(), 3, "one attempt for each submit, and no retry");

        pool.set_thread_factory(spawn);
        let _gate = occupy(&pool, 2);
        assert_eq!(load(&pool), (2, 2, 0));
    });
}

#[test]
fn a_free_worker_takes_the_task_whose_thread_was_refused() {
    both_orders(|order| {
        let pool = sized(order, 2, 2, 0).build().unwrap();
        pool.submit(|| ()).unwrap().join().unwrap();
        pool.set_thread_factory(refuse);
        assert_eq!(pool.submit(|| 7).unwrap().join().unwrap(), 7);
        assert_eq!(at_rest(&pool).pool_size, 1);
    });
}

#[test]
fn a_thread_that_the_os_itself_refuses_is_an_error() {
    both_orders(|order| {
        let pool = sized(order, 1, 1, 1).stack_size(IMPOSSIBLE_STACK).build().unwrap();
        assert_eq!(refused(pool.execute(|| ())).reason(), RejectReason::SpawnFailed);
        assert_eq!(at_rest(&pool).pool_size, 0);
    });
}

#[test]
fn a_factory_that_panics_counts_as_a_refused_thread() {
    both_orders(|order| {
        let pool = sized(order, 1, 1, 1).build().unwrap();
        pool.set_thread_factory(|worker| {
            boom();
            spawn(worker)
        });
        assert_eq!(refused(pool.execute(|| ())).reason(), RejectReason::SpawnFailed);
        let stats = at_rest(&pool);
        assert_eq!((stats.pool_size, stats.spawn_failures), (0, 1));
    });
}

#[test]
fn a_submitter_waits_for_the_only_worker_to_be_spawned_and_then_queues() {
    both_orders(|order| {
        let spawning = Gate::new();
        let pool = slow_first_spawn(sized(order, 1, 1, 4), &spawning, spawn).build().unwrap();
        let first = elsewhere(&pool, |pool| pool.execute(|| ()).is_ok());
        spawning.wait_for(1);
        let second = elsewhere(&pool, |pool| pool.execute(|| ()).is_ok());
        pause();
        assert!(!second.is_finished());
        spawning.open();
        assert!(first.join().unwrap() && second.join().unwrap());
        assert_eq!(at_rest(&pool).completed, 2);
    });
}

#[test]
fn no_task_is_stranded_behind_a_spawn_that_fails() {
    both_orders(|order| {
        let spawning = Gate::new();
        let pool = slow_first_spawn(sized(order, 1, 1, 4), &spawning, refuse).build().unwrap();
        let first = elsewhere(&pool, |pool| pool.submit(|| 6));
        spawning.wait_for(1);
        let second = elsewhere(&pool, |pool| pool.submit(|| 7).unwrap().join().unwrap());
        pause();
        spawning.open();
        match first.join().unwrap() {
            // The second submitter's worker came in time for the first to queue behind it.
            Ok(handle) => assert_eq!(handle.join().unwrap(), 6),
            Err(rejected) => assert_eq!(rejected.reason(), RejectReason::SpawnFailed),
        }
        assert_eq!(second.join().unwrap(), 7);
        assert_eq!(at_rest(&pool).spawn_failures, 1);
    });
}

#[test]
fn shutdown_during_a_spawn_loses_no_task_and_terminates() {
    both_orders(|order| {
        for outcome in [spawn, refuse] {
            let (spawning, ran) = (Gate::new(), Latch::new());
            let pool = slow_first_spawn(sized(order, 1, 1, 4), &spawning, outcome).build().unwrap();
            let task = ran.task();
            let submitter = elsewhere(&pool, |pool| pool.execute(task).is_ok());
            spawning.wait_for(1);
            pool.shutdown();
            spawning.open();
            let accepted = submitter.join().unwrap();
            pool.wait_terminated();
            assert_eq!(ran.count(), usize::from(accepted));
            assert_eq!(at_rest(&pool).pool_size, 0);
        }
    });
}

#[test]
fn a_refused_thread_during_a_resize_leaves_the_backlog_to_the_live_worker() {
    both_orders(|order| {
        let pool = single(order, 4, RejectionPolicy::Abort);
        let gate = occupy(&pool, 1);
        for _ in 0..3 {
            pool.execute(|| ()).unwrap();
        }
        pool.set_thread_factory(refuse);
        pool.reconfigure(Settings::new().core_threads(4).max_threads(4)).unwrap();
        assert_eq!(load(&pool), (1, 1, 3));
        gate.open();
        let stats = at_rest(&pool);
        assert_eq!((stats.completed, stats.spawn_failures), (4, 1));
    });
}

/// The only worker fails to start once `starting` opens, with three tasks waiting for it.
fn check_last_worker_fails(builder: Builder, starting: Gate) {
    let pool = builder.build().unwrap();
    let (starting, ran) = (starting, Latch::new());
    let handles = [(); 2].map(|()| pool.submit(ran.task()).unwrap());
    pool.execute(ran.task()).unwrap();
    starting.open();
    for handle in handles {
        assert!(handle.join().unwrap_err().is_discarded());
    }
    let stats = at_rest(&pool);
    assert_eq!((stats.pool_size, stats.discarded, stats.spawn_failures), (1, 2, 1));
    assert_eq!(ran.count(), 1);
    assert_eq!(pool.submit(|| 7).unwrap().join().unwrap(), 7);
}

#[test]
fn handles_are_told_and_other_tasks_kept_when_the_only_start_hook_panics() {
    both_orders(|order| {
        let starting = Gate::new();
        let (first, wait) = (first_time(), starting.task());
        let builder = sized(order, 1, 1, 4).on_thread_start(move || {
            if first() {
                wait();
                boom();
            }
        });
        check_last_worker_fails(builder, starting);
    });
}

#[test]
fn handles_are_told_and_other_tasks_kept_when_the_only_worker_is_dropped_unrun() {
    both_orders(|order| {
        let starting = Gate::new();
        let (first, wait) = (first_time(), starting.task());
        let builder = sized(order, 1, 1, 4).thread_factory(move |worker| {
            if !first() {
                return spawn(worker);
            }
            let wait = wait.clone();
            thread::Builder::new().spawn(move || {
                wait();
                drop(worker);
            })
        });
        check_last_worker_fails(builder, starting);
    });
}

#[test]
fn a_factory_that_drops_its_worker_and_claims_success_counts_as_a_refused_thread() {
    both_orders(|order| {
        let factory = |_| thread::Builder::new().spawn(|| ());
        let pool = sized(order, 1, 1, 4).thread_factory(factory).build().unwrap();
        assert_eq!(refused(pool.submit(|| ())).reason(), RejectReason::SpawnFailed);
        let stats = at_rest(&pool);
        assert_eq!((stats.pool_size, stats.spawn_failures), (0, 1));
    });
}

#[test]
fn the_task_of_a_worker_that_fails_to_start_goes_to_a_live_one() {
    both_orders(|order| {
        for live_worker_is_busy in [false, true] {
            let first = first_time();
            let hook = move || {
                if !first() {
                    boom();
                }
            };
            let pool = sized(order, 2, 2, 4).on_thread_start(hook).build().unwrap();
            let gate = occupy(&pool, 1);
            if !live_worker_is_busy {
                gate.open();
                at_rest(&pool);
            }
            let handle = pool.submit(thread::current).unwrap();
            eventually("the start fails", || {
                let stats = pool.stats();
                stats.spawn_failures >= 1 && stats.pool_size == 1
            });
            gate.open();
            assert_eq!(handle.join().unwrap().name(), Some("eager-pool-0"));
            assert_eq!(at_rest(&pool).completed, 2);
        }
    });
}

#[test]
fn a_blocked_submitter_is_released_when_the_only_worker_fails_to_start() {
    watchdog(|| {
        let (starting, ran) = (Gate::new(), Latch::new());
        let (first, wait) = (first_time(), starting.task());
        let pool = sized(Admission::Eager, 1, 1, 0)
            .rejection_policy(RejectionPolicy::Block)
            .on_thread_start(move || {
                if first() {
                    wait();
                    boom();
                }
            })
            .build()
            .unwrap();
        pool.execute(ran.task()).unwrap();
        let submitter = blocked_submitter(&pool, ran.task());
        starting.open();
        // It is refused, unless the retry has succeeded by the time that it looks.
        let outcome = submitter.join().unwrap().map_err(|rejected| rejected.reason());
        assert!(matches!(outcome, Ok(()) | Err(RejectReason::SpawnFailed)), "{outcome:?}");
        assert_eq!(at_rest(&pool).discarded, 0);
        assert_eq!(ran.count(), 1 + usize::from(outcome.is_ok()));
    });
}

#[test]
fn a_factory_that_runs_the_worker_itself_counts_as_a_refused_thread() {
    both_orders(|order| {
        let inline = |worker: WorkerThread| {
            worker.run();
            Ok(thread::spawn(|| ()))
        };
        let pool = sized(order, 1, 1, 1).thread_factory(inline).build().unwrap();
        assert_eq!(refused(pool.execute(|| ())).reason(), RejectReason::SpawnFailed);
        assert_eq!((at_rest(&pool).spawn_failures, pool.stats().pool_size), (1, 0));
    });
}

#[test]
fn the_factorys_error_is_dropped_outside_the_lock() {
    #[derive(Debug)]
    struct Returned(#[allow(dead_code)] WorkerThread);
    impl Error for Returned {}
    impl std::fmt::Display for Returned {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("no thread for this worker")
        }
    }

    watchdog(|| {
        let pool = sized(Admission::Eager, 1, 2, 1).build().unwrap();
        let _gate = occupy(&pool, 1);
        pool.set_thread_factory(|worker| Err(io::Error::other(Returned(worker))));
        pool.execute(|| ()).unwrap();
        assert_eq!((load(&pool), pool.stats().spawn_failures), ((1, 1, 1), 1));
    });
}

#[test]
fn a_pool_whose_only_worker_may_yet_be_refused_is_not_full() {
    both_orders(|order| {
        let answering = Gate::new();
        let hold = answering.task();
        let pool = sized(order, 1, 1, 0)
            .thread_factory(move |_| {
                hold();
                Err(io::ErrorKind::WouldBlock.into())
            })
            .build()
            .unwrap();
        let first = elsewhere(&pool, |pool| refused(pool.execute(|| ())).reason());
        answering.wait_for(1);
        pool.set_thread_factory(|worker| thread::Builder::new().spawn(|| worker.run()));
        // Held, or the first task could rightly go to the second one's worker.
        let running = Gate::new();
        let second = blocked_submitter(&pool, running.task());
        answering.open();
        assert_eq!(first.join().unwrap(), RejectReason::SpawnFailed);
        second.join().unwrap().unwrap();
    });
}

#[test]
fn a_timer_thread_that_is_refused_gives_the_task_back_and_is_counted() {
    both_orders(|order| {
        let pool = sized(order, 1, 1, 1).stack_size(IMPOSSIBLE_STACK).build().unwrap();
        let rejected = refused(pool.schedule(MOMENT, || ()));
        assert_eq!(rejected.reason(), RejectReason::SpawnFailed);
        let stats = at_rest(&pool);
        assert_eq!((stats.rejected, stats.spawn_failures), (1, 1));
    });
}

#[test]
fn an_error_that_panics_as_it_is_dropped_unwinds_through_nobody() {
    #[derive(Debug)]
    struct Bomb;
    impl std::fmt::Display for Bomb {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("no thread")
        }
    }
    impl Error for Bomb {}
    impl Drop for Bomb {
        fn drop(&mut self) {
            boom();
        }
    }

    both_orders(|order| {
        let pool =
            sized(order, 1, 1, 0).thread_factory(|_| Err(io::Error::other(Bomb))).build().unwrap();
        let earlier = refused(pool.execute(|| ()));
        let mut ran = false;
        pool.scope(|s| _ = s.spawn(|| ran = true));
        assert!(ran);
        // The pool has a newer cause by now, so this is the last owner.
        drop(earlier);
    });
}
