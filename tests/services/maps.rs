//! Stopping a map cleanly, limiting it, and feeding it from an input that blocks.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread;

use eager_pool::{Handle, LaneLimits, RejectionPolicy, TryMapError};

use crate::common::*;
use crate::support::*;

/// Runs `check` on a pool, in a task of one, and on a lane.
fn everywhere(count: usize, check: fn(&Handle)) {
    watchdog(move || {
        let pool = threads(count).build().unwrap();
        check(&pool);
        at_rest(&pool);
        inside(&pool, check).join().unwrap();
        at_rest(&pool);
        check(&pool.lane(LaneLimits::new().max_running(3)).unwrap());
        at_rest(&pool);
    });
}

fn sorted(mut items: Vec<usize>) -> Vec<usize> {
    items.sort_unstable();
    items
}

#[test]
fn a_closed_map_reads_no_more_and_gives_exactly_the_items_that_started() {
    everywhere(4, |pool| {
        for (taken, is_unordered) in (0..40).flat_map(|n| [(n * n, false), (n, true)]) {
            let (read, started) = (Latch::new(), Log::new());
            let own = started.clone();
            let mut map = pool.map((0..).inspect(|_| read.bump()), move |n| {
                own.push(n);
                n
            });
            if is_unordered {
                map = map.unordered();
            }
            let mut given = Vec::from_iter(map.by_ref().take(taken).map(Result::unwrap));
            map.close();
            let read_by_then = read.count();
            given.extend(map.by_ref().map(Result::unwrap));
            map.close();
            assert!(map.next().is_none());
            let given = if is_unordered { sorted(given) } else { given };
            assert_eq!((given, read.count()), (sorted(started.events()), read_by_then));
        }
    });
}

#[test]
fn close_returns_while_items_run_and_starts_none_of_those_that_wait() {
    watchdog(|| {
        let pool = threads(2).build().unwrap();
        let gate = Gate::new();
        let wait = gate.task();
        let mut map = pool.map(0..100, move |n| {
            (n > 0).then(&wait);
            n
        });
        assert_eq!(map.next().unwrap().unwrap(), 0);
        let running = pool.stats().submitted.min(3) as usize - 1;
        gate.wait_for(running);
        map.close();
        gate.open();
        assert!(map.map(Result::unwrap).eq(1..=running));
        assert_eq!(at_rest(&pool).completed, 1 + running as u64);
    });
}

#[test]
fn try_map_gives_every_value_if_nothing_fails() {
    everywhere(2, |pool| assert!(pool.try_map(0..500, Ok::<_, ()>).map(Result::unwrap).eq(0..500)));
}

#[test]
fn try_map_gives_one_outcome_for_each_item_that_started() {
    everywhere(4, |pool| {
        for first_bad in (0..40).map(|n| n * n) {
            let started = Log::new();
            let own = started.clone();
            let outcomes = pool.try_map(0.., move |n| {
                own.push(n);
                if n < first_bad {
                    Ok(n)
                } else {
                    Err(n)
                }
            });
            let given = Vec::from_iter(outcomes.map(|outcome| match outcome {
                Ok(n) | Err(TryMapError::Failed(n)) => n,
                Err(error) => panic!("{error:?}"),
            }));
            assert_eq!(given, sorted(started.events()));
            let failures = given.iter().filter(|&&n| n >= first_bad).count();
            assert!((1..=4).contains(&failures), "{failures} items failed on 4 threads");
        }
    });
}

#[test]
fn an_error_or_a_panic_closes_the_map_before_the_consumer_reaches_it() {
    watchdog(|| {
        for panics in [false, true] {
            let pool = threads(2).build().unwrap();
            let (slow, started) = (Gate::new(), Latch::new());
            let (wait, own) = (slow.task(), started.clone());
            let item = move |n: usize| {
                own.bump();
                match n {
                    0 => wait(),
                    5 if panics => boom(),
                    5 => return Err("bounced"),
                    _ => {}
                }
                Ok(n)
            };
            let consumer = elsewhere(&pool, |pool| Vec::from_iter(pool.try_map(0.., item)));
            started.wait_for(6);
            eventually("only the slow item is left", || load(&pool) == (2, 1, 0));
            slow.open();
            let mut outcomes = consumer.join().unwrap();
            assert_eq!((started.count(), outcomes.len()), (6, 6));
            let error = outcomes.pop().unwrap().unwrap_err();
            assert_eq!(matches!(error, TryMapError::Join(_)), panics);
            assert_mentions(error, &[if panics { "boom" } else { "bounced" }]);
        }
    });
}

#[test]
fn try_map_on_a_pool_that_is_shut_down_does_not_look_like_a_success() {
    watchdog(|| {
        let pool = threads(2).build().unwrap();
        pool.shutdown();
        let all: Result<Vec<_>, _> = pool.try_map(0..9, Ok::<_, ()>).collect();
        assert!(matches!(all, Err(TryMapError::Join(_))), "{all:?}");
    });
}

#[test]
fn max_running_is_never_passed() {
    everywhere(6, |pool| {
        for limit in [1, 2] {
            let running = AtomicUsize::new(0);
            let item = |n| {
                assert!(running.fetch_add(1, SeqCst) < limit);
                thread::yield_now();
                running.fetch_sub(1, SeqCst);
                n
            };
            pool.scope(|scope| {
                assert!(scope.map(0..500, item).max_running(limit).map(Result::unwrap).eq(0..500));
            });
        }
    });
}

#[test]
fn max_running_is_reached_and_takes_no_more_threads() {
    watchdog(|| {
        let pool = threads(8).core_threads(0).build().unwrap();
        let gate = Gate::new();
        let wait = gate.task();
        let consumer =
            elsewhere(&pool, |pool| pool.map(0..50, move |_| wait()).max_running(3).count());
        gate.wait_for(3);
        pause();
        assert_eq!((gate.arrived(), pool.stats().pool_size), (3, 3));
        gate.open();
        assert_eq!(consumer.join().unwrap(), 50);
    });
}

#[test]
fn max_running_lets_the_others_go_on_behind_a_slow_item() {
    everywhere(4, |pool| {
        let done = Latch::new();
        let map = pool.map(0..200, move |n| if n == 0 { done.wait_for(199) } else { done.bump() });
        assert_eq!(map.max_running(2).map(Result::unwrap).count(), 200);
    });
}

#[test]
fn a_max_running_of_zero_panics() {
    watchdog(|| {
        let pool = threads(1).build().unwrap();
        assert_mentions(panic_of(|| pool.map(0..1, drop).max_running(0)), &["max_running is 0"]);
    });
}

#[test]
fn a_fed_map_gives_results_while_its_input_is_quiet() {
    for count in [1, 3] {
        everywhere(count, |pool| {
            let (requests, input) = mpsc::channel();
            let mut answers = pool.map(input, |n: usize| n + 1).feed_in_background();
            for burst in [1, 1, 200, 3] {
                (0..burst).for_each(|n| requests.send(n).unwrap());
                assert!(answers.by_ref().take(burst).map(Result::unwrap).eq(1..=burst));
            }
            drop(requests);
            assert!(answers.next().is_none());
        });
    }
}

#[test]
fn a_fed_map_can_be_closed_or_dropped_while_its_input_is_quiet() {
    watchdog(|| {
        for closes in [false, true] {
            let (pool, (requests, input)) = (threads(2).build().unwrap(), mpsc::channel());
            let mut answers = pool.map(input, |()| ()).feed_in_background();
            requests.send(()).unwrap();
            answers.next().unwrap().unwrap();
            if closes {
                answers.close();
                assert!(answers.next().is_none());
            }
            drop(answers);
            drop(pool);
            eventually("the input is dropped", || requests.send(()).is_err());
        }
    });
}

#[test]
fn a_failure_ends_a_fed_map_while_its_input_is_quiet() {
    everywhere(2, |pool| {
        let (requests, input) = mpsc::channel();
        requests.send(7).unwrap();
        let outcomes = Vec::from_iter(pool.try_map(input, Err::<(), u8>).feed_in_background());
        assert!(matches!(outcomes[..], [Err(TryMapError::Failed(7))]));
    });
}

#[test]
fn a_fed_input_may_wait_for_the_pool_that_its_consumer_holds() {
    everywhere(1, |pool| {
        let sum = |input: Box<dyn Iterator<Item = u32> + Send>| {
            pool.map(input, |n| n).feed_in_background().map(Result::unwrap).sum::<u32>()
        };
        assert_eq!(sum(Box::new(pool.map(0..10, |n| n).flatten())), 45);
        let own = pool.clone();
        assert_eq!(
            sum(Box::new((0..10).map(move |n| own.submit(move || n).unwrap().join().unwrap()))),
            45
        );
    });
}

#[test]
fn a_fed_input_goes_with_its_map_into_a_task_and_queues_past_the_capacity_there() {
    watchdog(|| {
        let pool =
            threads(1).queue_capacity(0).rejection_policy(RejectionPolicy::Block).build().unwrap();
        let own = pool.handle().clone();
        let input = (0..10).map(move |n| own.submit(move || n).unwrap().join().unwrap());
        let mut map = pool.map(input, |n: u32| n).max_in_flight(1).feed_in_background();
        assert_eq!(map.next().unwrap().unwrap(), 0);
        let rest = pool.submit(move || map.map(Result::unwrap).sum::<u32>()).unwrap();
        assert_eq!(rest.join().unwrap(), 45);
    });
}

#[test]
fn a_map_that_is_fed_twice_over_gives_every_result() {
    everywhere(2, |pool| {
        for begun in [0, 1, 100] {
            let mut map = pool.map(0..2_000, |n| n).feed_in_background();
            assert!(map.by_ref().take(begun).map(Result::unwrap).eq(0..begun));
            assert!(map.feed_in_background().map(Result::unwrap).eq(begun..2_000));
        }
    });
}

#[test]
fn a_fed_map_reads_no_further_than_max_in_flight() {
    everywhere(2, |pool| {
        let read = Latch::new();
        let own = read.clone();
        let input = (0..300).inspect(move |_| own.bump());
        for (given, _) in (1..).zip(pool.map(input, drop).max_in_flight(3).feed_in_background()) {
            assert!(read.count() <= given + 3, "{} read and {given} given", read.count());
        }
        assert_eq!(read.count(), 300);
    });
}

#[test]
fn a_panic_in_a_fed_input_reaches_the_consumer() {
    everywhere(2, |pool| {
        let input = (0..9).inspect(|&n| _ = (n == 5).then(boom));
        assert_eq!(panic_of(|| pool.map(input, drop).feed_in_background().count()), "boom");
    });
}

#[test]
fn try_map_ends_at_a_shutdown_however_long_its_input() {
    watchdog(|| {
        let pool = eager_pool::ThreadPool::builder().threads(1).build().unwrap();
        pool.shutdown();
        let outcomes: Vec<_> = pool.try_map(0.., Ok::<u64, ()>).take(2).collect();
        assert!(matches!(&outcomes[..], [Err(TryMapError::Join(error))] if error.is_cancelled()));
    });
}

#[test]
fn try_map_leaves_no_gap_before_its_failure() {
    everywhere(8, |handle| {
        for _ in rounds(100) {
            let outcomes = handle.try_map(0.., |n: usize| if n == 200 { Err(n) } else { Ok(n) });
            assert!(outcomes.map_while(Result::ok).eq(0..200));
        }
    });
}
