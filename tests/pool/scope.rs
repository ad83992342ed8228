//! Tasks that borrow from the stack.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{mpsc, Mutex};
use std::{io, mem, panic, thread};

use eager_pool::{cancellation_requested, Handle, RejectionPolicy, Scope, ThreadPool};

use crate::support::*;

/// Counts its drop, slowly, so that a scope that returned too early would see it missing.
struct Slow<'a>(&'a AtomicUsize);

impl Drop for Slow<'_> {
    fn drop(&mut self) {
        pause();
        self.0.fetch_add(1, Relaxed);
    }
}

fn raise(text: &'static str) {
    panic::resume_unwind(Box::new(text));
}

#[test]
fn tasks_borrow_and_are_counted_by_the_time_the_scope_returns() {
    both_orders(|order| {
        let pool = sized(order, 2, 4, 8).build().unwrap();
        for round in rounds(50) {
            let mut cells = [0; 20];
            let value = pool.scope(|s| {
                for (index, cell) in cells.iter_mut().enumerate() {
                    s.spawn(move || *cell = index);
                }
                "done"
            });
            assert_eq!((value, cells), ("done", std::array::from_fn(|index| index)));
            let stats = pool.stats();
            assert_eq!((stats.completed, stats.active), (20 * (round as u64 + 1), 0));
        }
    });
}

#[test]
fn tasks_run_side_by_side_while_the_body_goes_on() {
    both_orders(|order| {
        let pool = sized(order, 3, 3, 0).build().unwrap();
        let text = String::from("borrowed");
        pool.scope(|s| {
            let gate = Gate::new();
            let handles = [0, 1, 2].map(|from| {
                let (wait, text) = (gate.task(), &text);
                s.spawn(move || {
                    wait();
                    &text[from..]
                })
            });
            gate.wait_for(3);
            assert!(!handles[0].is_finished());
            gate.open();
            eventually("it finishes", || handles[0].is_finished());
            assert_eq!(handles.map(|h| h.join().unwrap()), ["borrowed", "orrowed", "rrowed"]);
        });
    });
}

#[test]
fn spawn_waits_for_room_under_every_policy() {
    both_orders(|order| {
        for policy in every_policy() {
            let pool = single(order, 1, policy);
            let gate = occupy(&pool, 1);
            let spawned = Latch::new();
            let bump = spawned.task();
            let scope = elsewhere(&pool, move |pool| {
                let threads = Mutex::new(Vec::new());
                pool.scope(|s| {
                    for _ in 0..20 {
                        s.spawn(|| threads.lock().unwrap().push(thread::current().id()));
                        bump();
                    }
                });
                threads.into_inner().unwrap()
            });
            eventually("the second spawn arrives", || pool.stats().submitted == 3);
            pause();
            assert_eq!((spawned.count(), pool.stats().queued), (1, 1));
            gate.open();
            let caller = scope.thread().id();
            let threads = scope.join().unwrap();
            assert!(threads.len() == 20 && !threads.contains(&caller));
            let stats = at_rest(&pool);
            assert_eq!((stats.submitted, stats.completed), (21, 21));
        }
    });
}

#[test]
fn a_scoped_task_is_never_evicted() {
    both_orders(|order| {
        let pool = single(order, 1, RejectionPolicy::DiscardOldest);
        let gate = occupy(&pool, 1);
        pool.scope(|s| {
            let task = s.spawn(|| thread::current().id());
            assert!(failure(pool.submit(|| ()).unwrap()).is_discarded());
            gate.open();
            assert_ne!(task.join().unwrap(), thread::current().id());
        });
    });
}

fn fibonacci(pool: &Handle, n: u64) -> u64 {
    if n < 2 {
        return n;
    }
    let mut unjoined = 0;
    let joined = pool.scope(|s| {
        s.spawn(|| unjoined = fibonacci(pool, n - 1));
        s.spawn(|| fibonacci(pool, n - 2)).join().unwrap()
    });
    joined + unjoined
}

#[test]
fn scopes_nest_under_every_policy_even_on_one_thread() {
    both_orders(|order| {
        for (threads, capacity) in [(1, 0), (1, 100), (3, 1)] {
            for policy in every_policy() {
                let builder = sized(order, threads, threads, capacity).rejection_policy(policy);
                let pool = builder.build().unwrap();
                assert_eq!(fibonacci(&pool, 10), 55);
                let stats = at_rest(&pool);
                assert_eq!(stats.completed, stats.submitted);
            }
        }
    });
}

fn chain<'scope>(s: &'scope Scope<'scope, '_>, ran: &'scope AtomicUsize, left: usize) {
    if left > 0 {
        s.spawn(move || {
            ran.fetch_add(1, Relaxed);
            chain(s, ran, left - 1);
        });
    }
}

fn run_chain(pool: &Handle) -> usize {
    let ran = AtomicUsize::new(0);
    pool.scope(|s| chain(s, &ran, 20_000));
    ran.into_inner()
}

#[test]
fn a_long_chain_of_tasks_that_spawn_tasks_does_not_overflow_the_stack() {
    both_orders(|order| {
        let pool = sized(order, 1, 1, 0).stack_size(256 << 10).build().unwrap();
        assert_eq!(run_chain(&pool), 20_000);
        assert_eq!(inside(&pool, run_chain).join().unwrap(), 20_000);
        pool.shutdown();
        assert_eq!(run_chain(&pool), 20_000);
    });
}

#[test]
fn a_waiting_worker_runs_a_task_that_is_spawned_later() {
    both_orders(|order| {
        let pool = sized(order, 2, 2, 4).build().unwrap();
        let outer = inside(&pool, |pool| {
            let (started, child_ran) = (Latch::new(), Latch::new());
            pool.scope(|s| {
                s.spawn(|| {
                    started.bump();
                    pause();
                    s.spawn(child_ran.task());
                    child_ran.wait_for(1);
                });
                started.wait_for(1);
            });
        });
        outer.join().unwrap();
    });
}

#[test]
fn a_waiting_worker_runs_no_task_but_its_scopes() {
    both_orders(|order| {
        let pool = single(order, 4, RejectionPolicy::Abort);
        let log = Log::new();
        let events = log.clone();
        inside(&pool, move |pool| {
            pool.execute(events.task("stranger")).unwrap();
            pool.scope(|s| drop(s.spawn(events.task("scoped"))));
            events.push("returned");
        });
        at_rest(&pool);
        assert_eq!(log.events(), ["scoped", "returned", "stranger"]);
    });
}

#[test]
fn a_scope_works_in_a_task_that_runs_on_its_caller() {
    both_orders(|order| {
        let pool = single(order, 0, RejectionPolicy::CallerRuns);
        let gate = occupy(&pool, 1);
        let hosted = inside(&pool, move |pool| {
            let ran = AtomicUsize::new(0);
            pool.scope(|s| {
                s.spawn(|| ran.fetch_add(1, Relaxed));
                gate.open();
            });
            ran.into_inner()
        });
        assert_eq!((hosted.join().unwrap(), pool.stats().ran_on_caller), (1, 1));
    });
}

#[test]
fn a_worker_that_spawns_without_end_keeps_the_queue_short() {
    both_orders(|order| {
        let pool = single(order, 4, RejectionPolicy::Abort);
        let ran = AtomicUsize::new(0);
        pool.scope(|s| {
            s.spawn(|| {
                for _ in 0..5_000 {
                    s.spawn(|| ran.fetch_add(1, Relaxed));
                    assert!(pool.stats().queued <= 1_024);
                }
            });
        });
        assert_eq!(ran.into_inner(), 5_000);
    });
}

#[test]
fn a_joined_panic_goes_to_its_handle_and_the_pools_hook() {
    both_orders(|order| {
        let seen = Latch::new();
        let bump = seen.task();
        let pool = sized(order, 1, 1, 4).on_panic(move |_| bump()).build().unwrap();
        let error = pool.scope(|s| s.spawn(boom).join().unwrap_err());
        assert_eq!(panic_text(&*error.into_panic()), "boom");
        assert_eq!((seen.count(), pool.stats().panicked), (1, 1));
    });
}

#[test]
fn the_first_unjoined_panic_is_raised_after_every_task_has_run() {
    both_orders(|order| {
        let pool = single(order, 4, RejectionPolicy::Abort);
        let drops = AtomicUsize::new(0);
        let text = panic_of(|| {
            pool.scope(|s| {
                let gate = occupy(&pool, 1);
                s.spawn(|| raise("first"));
                s.spawn(|| raise("second"));
                s.spawn(|| Slow(&drops));
                gate.open();
                Slow(&drops)
            })
        });
        assert_eq!((&*text, drops.into_inner()), ("first", 2));
    });
}

#[test]
fn a_panic_is_raised_whenever_its_handle_is_let_go() {
    both_orders(|order| {
        let pool = single(order, 4, RejectionPolicy::Abort);
        for forget in [false, true] {
            let text = panic_of(|| {
                pool.scope(|s| {
                    let handle = s.spawn(boom);
                    eventually("it ends", || handle.is_finished());
                    if forget {
                        mem::forget(handle);
                    }
                })
            });
            assert_eq!(text, "boom");
        }
    });
}

#[test]
fn a_panic_in_the_body_waits_for_the_tasks_and_comes_first() {
    both_orders(|order| {
        let pool = single(order, 4, RejectionPolicy::Abort);
        let check = |pool: &Handle| {
            let drops = AtomicUsize::new(0);
            let text = panic_of(|| {
                pool.scope(|s| {
                    s.spawn(boom);
                    let _held = s.spawn(|| Slow(&drops));
                    raise("body");
                })
            });
            assert_eq!((&*text, drops.into_inner()), ("body", 1));
        };
        check(&pool);
        inside(&pool, check).join().unwrap();
    });
}

#[test]
fn closures_and_unclaimed_results_are_dropped_before_the_scope_returns() {
    both_orders(|order| {
        let pool = sized(order, 4, 4, 4).build().unwrap();
        for _shut_down in [false, true] {
            let drops = AtomicUsize::new(0);
            pool.scope(|s| {
                let capture = Slow(&drops);
                s.spawn(move || _ = &capture);
                s.spawn(|| Slow(&drops));
                mem::forget(s.spawn(|| Slow(&drops)));
                // A result that holds another task's handle.
                mem::forget(s.spawn(|| s.spawn(|| Slow(&drops))));
            });
            assert_eq!(drops.into_inner(), 4);
            pool.shutdown();
        }
    });
}

#[test]
fn a_panic_in_a_drop_is_raised_like_any_other() {
    type Way = for<'scope> fn(&'scope Scope<'scope, '_>);
    let ways: [Way; 4] = [
        |s| {
            let capture = OnDrop::new(boom);
            s.spawn(move || _ = &capture);
        },
        |s| drop(s.spawn(|| OnDrop::new(boom))),
        |s| mem::forget(s.spawn(|| OnDrop::new(boom))),
        |s| {
            let handle = s.spawn(|| OnDrop::new(boom));
            eventually("it ends", || handle.is_finished());
        },
    ];
    both_orders(move |order| {
        let pool = single(order, 4, RejectionPolicy::Abort);
        for way in ways {
            let drops = AtomicUsize::new(0);
            let text = panic_of(|| {
                pool.scope(|s| {
                    way(s);
                    way(s);
                    mem::forget(s.spawn(|| Slow(&drops)));
                })
            });
            assert_eq!((&*text, drops.into_inner()), ("boom", 1));
        }
    });
}

#[test]
fn payloads_and_values_that_panic_as_they_lose_to_another_panic_are_contained() {
    both_orders(|order| {
        let pool = single(order, 4, RejectionPolicy::Abort);
        let bad_payload = || panic::resume_unwind(Box::new(OnDrop::new(boom)));
        let text = panic_of(|| {
            pool.scope(|s| {
                s.spawn(bad_payload);
                s.spawn(bad_payload);
                raise("body");
            })
        });
        assert_eq!(text, "body");
        let text = panic_of(|| {
            pool.scope(|s| {
                s.spawn(|| raise("task"));
                OnDrop::new(boom)
            })
        });
        assert_eq!(text, "task");
    });
}

#[test]
fn a_task_spawned_by_the_drop_of_a_forgotten_result_is_waited_for() {
    struct Spawns<'scope, 'env>(&'scope Scope<'scope, 'env>, &'scope AtomicUsize);

    impl Drop for Spawns<'_, '_> {
        fn drop(&mut self) {
            let drops = self.1;
            self.0.spawn(move || Slow(drops));
        }
    }

    both_orders(|order| {
        let pool = single(order, 4, RejectionPolicy::Abort);
        let drops = AtomicUsize::new(0);
        pool.scope(|s| mem::forget(s.spawn(|| Spawns(s, &drops))));
        assert_eq!(drops.into_inner(), 1);
    });
}

#[test]
fn after_shutdown_the_scopes_own_thread_runs_the_tasks() {
    both_orders(|order| {
        for policy in every_policy() {
            let pool = single(order, 4, policy);
            pool.shutdown();
            let (sender, threads) = mpsc::channel();
            pool.scope(|s| {
                s.spawn(|| sender.send(thread::current().id()));
                assert_eq!(threads.try_recv(), Ok(thread::current().id()));
                assert!(s.spawn(boom).join().unwrap_err().is_panic());
            });
            assert_eq!(panic_of(|| pool.scope(|s| drop(s.spawn(boom)))), "boom");
        }
    });
}

#[test]
fn shutdown_now_leaves_queued_and_blocked_tasks_to_the_scopes_own_thread() {
    both_orders(|order| {
        for spawns in [2, 3] {
            let pool = single(order, 2, RejectionPolicy::Abort);
            let _gate = occupy(&pool, 1);
            let scope = elsewhere(&pool, move |pool| {
                let seen = Mutex::new(Vec::new());
                let look = || (thread::current().id(), cancellation_requested());
                pool.scope(|s| {
                    for _ in 0..spawns {
                        s.spawn(|| seen.lock().unwrap().push(look()));
                    }
                });
                assert!(!cancellation_requested());
                seen.into_inner().unwrap()
            });
            eventually("the spawns arrive", || pool.stats().submitted == 1 + spawns as u64);
            assert!(pool.shutdown_now().is_empty());
            let expected = vec![(scope.thread().id(), true); spawns];
            assert_eq!(scope.join().unwrap(), expected);
        }
    });
}

#[test]
fn shutdown_now_wakes_a_join_which_then_runs_the_task() {
    both_orders(|order| {
        let pool = single(order, 2, RejectionPolicy::Abort);
        let _gate = occupy(&pool, 1);
        let scope = elsewhere(&pool, |pool| pool.scope(|s| s.spawn(|| 42).join().unwrap()));
        eventually("it is queued", || pool.stats().queued == 1);
        pause();
        pool.shutdown_now();
        assert_eq!(scope.join().unwrap(), 42);
    });
}

#[test]
fn a_task_that_spawns_after_shutdown_now_loses_nothing() {
    both_orders(|order| {
        let pool = single(order, 2, RejectionPolicy::Abort);
        let mut unjoined = None;
        let joined = pool.scope(|s| {
            let parent = s.spawn(|| {
                pool.shutdown_now();
                s.spawn(|| unjoined = Some(thread::current().id()));
                s.spawn(|| 42).join().unwrap()
            });
            parent.join().unwrap()
        });
        assert_eq!((joined, unjoined), (42, Some(thread::current().id())));
    });
}

#[test]
fn tasks_run_even_if_no_worker_can_start() {
    watchdog(|| {
        let refused = ThreadPool::builder().thread_factory(|_| Err(io::Error::other("no threads")));
        for builder in [refused, ThreadPool::builder().on_thread_start(boom)] {
            assert_eq!(fibonacci(&builder.build().unwrap(), 6), 8);
        }
    });
}

#[test]
fn every_task_runs_once_wherever_a_shutdown_falls() {
    both_orders(|order| {
        for round in rounds(100) {
            let pool = sized(order, 1, 3, round % 3).build().unwrap();
            let ran = AtomicUsize::new(0);
            let count = || {
                if ran.fetch_add(1, Relaxed) == round / 2 {
                    match round % 2 {
                        0 => pool.shutdown(),
                        _ => assert!(pool.shutdown_now().is_empty()),
                    }
                }
            };
            pool.scope(|outer| {
                for _ in 0..20 {
                    outer.spawn(|| {
                        outer.spawn(count);
                        pool.scope(|inner| {
                            inner.spawn(count);
                            inner.spawn(count).join().unwrap();
                        });
                    });
                }
            });
            assert_eq!(ran.load(Relaxed), 60);
            at_rest(&pool);
        }
    });
}

#[test]
fn a_scope_that_waits_after_a_refused_thread_is_released_by_shutdown() {
    both_orders(|order| {
        let pool = sized(order, 1, 2, 0).build().unwrap();
        let _gate = occupy(&pool, 1);
        pool.set_thread_factory(|_| Err(std::io::Error::other("no more threads")));
        let scope = elsewhere(&pool, |pool| pool.scope(|s| s.spawn(|| 7).join().unwrap()));
        eventually("its thread is refused", || pool.stats().spawn_failures == 1);
        pause();
        pool.shutdown();
        assert_eq!(scope.join().unwrap(), 7);
    });
}
