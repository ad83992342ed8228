//! A submitting thread waits for room.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::Arc;
use std::time::{Duration, Instant};

use eager_pool::{Handle, RejectReason, RejectionPolicy};

use crate::support::*;

#[test]
fn a_blocked_submitter_goes_on_when_a_task_ends() {
    both_orders(|order| {
        let policies = [RejectionPolicy::Block, RejectionPolicy::BlockFor(Duration::MAX)];
        for (capacity, policy) in policies.into_iter().flat_map(|p| [(0, p.clone()), (1, p)]) {
            let pool = single(order, capacity, policy);
            let (first, rest) = (occupy(&pool, 1), Gate::new());
            for _ in 0..capacity {
                pool.execute(rest.task()).unwrap();
            }
            let submitter = blocked_submitter(&pool, rest.task());
            assert_eq!(load(&pool), (1, 1, capacity));
            first.open();
            submitter.join().unwrap().unwrap();
            assert_eq!(load(&pool), (1, 1, capacity));
            rest.open();
            assert_eq!(at_rest(&pool).completed, 2 + capacity as u64);
        }
    });
}

#[test]
fn one_free_slot_admits_one_blocked_submitter() {
    both_orders(|order| {
        let pool = single(order, 1, RejectionPolicy::Block);
        let gate = occupy(&pool, 1);
        let queued = pool.submit(|| ()).unwrap();
        let submitters = [(); 3].map(|()| blocked_submitter(&pool, || ()));
        let admitted = || submitters.iter().filter(|thread| thread.is_finished()).count();

        assert!(queued.cancel());
        eventually("a submitter gets the slot", || admitted() > 0);
        pause();
        assert_eq!((admitted(), load(&pool)), (1, (1, 1, 1)));

        gate.open();
        for submitter in submitters {
            submitter.join().unwrap().unwrap();
        }
        assert_eq!(at_rest(&pool).completed, 4);
    });
}

#[test]
fn block_for_gives_the_task_back_once_its_time_is_up() {
    both_orders(|order| {
        for limit in [Duration::ZERO, MOMENT] {
            let pool = single(order, 0, RejectionPolicy::BlockFor(limit));
            let gate = occupy(&pool, 1);
            let start = Instant::now();
            let rejected = refused(pool.submit(|| 7));
            assert!(start.elapsed() >= limit);
            assert_eq!(rejected.reason(), RejectReason::Full);
            assert_eq!(rejected.into_inner()(), 7);
            gate.open();
            let stats = at_rest(&pool);
            assert_eq!((stats.submitted, stats.rejected), (2, 1));
        }
    });
}

#[test]
fn block_for_times_out_in_the_pools_own_task_too() {
    both_orders(|order| {
        let pool = single(order, 0, RejectionPolicy::BlockFor(MOMENT));
        let reason = inside(&pool, |pool| refused(pool.execute(|| ())).reason());
        assert_eq!(reason.join().unwrap(), RejectReason::Full);
    });
}

#[test]
fn either_shutdown_wakes_every_blocked_submitter_with_its_task() {
    both_orders(|order| {
        let stops: [fn(&Handle); 2] = [Handle::shutdown, |pool| drop(pool.shutdown_now())];
        let policies = [RejectionPolicy::Block, RejectionPolicy::BlockFor(Duration::MAX)];
        for (stop, policy) in policies.into_iter().flat_map(|p| stops.map(|stop| (stop, p.clone())))
        {
            let pool = single(order, 0, policy);
            let (gate, ran) = (occupy(&pool, 1), Latch::new());
            let submitters = [(); 2].map(|()| blocked_submitter(&pool, ran.task()));
            stop(&pool);
            for submitter in submitters {
                let rejected = refused(submitter.join().unwrap());
                assert_eq!(rejected.reason(), RejectReason::ShutDown);
                rejected.into_inner()();
            }
            gate.open();
            assert_eq!((at_rest(&pool).rejected, ran.count()), (2, 2));
        }
    });
}

#[test]
fn a_long_stream_of_tiny_tasks_never_freezes() {
    both_orders(|order| {
        for (max, capacity) in [(100, 5), (1, 0), (2, 1)] {
            let builder = sized(order, 1, max, capacity).rejection_policy(RejectionPolicy::Block);
            let pool = builder.build().unwrap();
            let ran = Arc::new(AtomicUsize::new(0));
            for _ in rounds(5) {
                let submitters = [(); 3].map(|()| {
                    let ran = ran.clone();
                    elsewhere(&pool, move |pool| {
                        for _ in 0..200 {
                            let ran = ran.clone();
                            pool.execute(move || _ = ran.fetch_add(1, SeqCst)).unwrap();
                        }
                    })
                });
                submitters.into_iter().for_each(|thread| thread.join().unwrap());
            }
            assert_eq!((at_rest(&pool).completed, ran.load(SeqCst)), (3_000, 3_000));
        }
    });
}

#[test]
fn the_pools_own_tasks_queue_past_the_capacity() {
    both_orders(|order| {
        for capacity in [0, 2] {
            let pool = single(order, capacity, RejectionPolicy::Block);
            let parent = inside(&pool, |pool| {
                for _ in 0..10 {
                    pool.execute(|| ()).unwrap();
                }
                assert_eq!(refused(pool.try_execute(|| ())).reason(), RejectReason::Full);
                load(pool)
            });
            assert_eq!(parent.join().unwrap(), (1, 1, 10));
            let stats = at_rest(&pool);
            assert_eq!((stats.completed, stats.ran_on_caller), (11, 0));
        }
    });
}

#[test]
fn a_task_of_another_pool_waits_like_any_outsider() {
    both_orders(|order| {
        let other = single(order, 0, RejectionPolicy::Abort);
        let pool = single(order, 0, RejectionPolicy::Block);
        let (gate, target) = (occupy(&pool, 1), pool.handle().clone());
        let submitter = other.submit(move || target.execute(|| ()).is_ok()).unwrap();
        eventually("the submitter arrives", || pool.stats().submitted == 2);
        pause();
        assert!(!submitter.is_finished());
        gate.open();
        assert!(submitter.join().unwrap());
    });
}

#[test]
fn a_crawler_visits_every_page_although_the_pool_is_dropped_at_once() {
    const PAGES: usize = 4_000;

    fn visit(pool: &Handle, page: usize, links: fn(usize) -> Vec<usize>, visited: Log<usize>) {
        let own = pool.clone();
        let task = move || {
            visited.push(page);
            for next in links(page).into_iter().filter(|&next| next < PAGES) {
                visit(&own, next, links, visited.clone());
            }
        };
        pool.execute(task).unwrap();
    }

    both_orders(|order| {
        let tree = |page: usize| vec![3 * page + 1, 3 * page + 2, 3 * page + 3];
        // Running a link inside its parent would overflow these stacks on the chain.
        let chain = |page| vec![page + 1];
        for (links, max, capacity) in [(tree as fn(_) -> _, 4, 2), (chain, 1, 0)] {
            let builder = sized(order, 1, max, capacity).stack_size(128 << 10);
            let pool = builder.rejection_policy(RejectionPolicy::Block).build().unwrap();
            let visited = Log::new();
            visit(&pool, 0, links, visited.clone());
            drop(pool);
            let mut pages = visited.events();
            pages.sort_unstable();
            assert!(pages.into_iter().eq(0..PAGES));
        }
    });
}
