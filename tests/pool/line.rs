//! Waiting for room is fair, and nobody is stranded behind a future that isn't being polled.

use std::collections::VecDeque;
use std::future::{poll_fn, Future};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use eager_pool::{Admission, Handle, RejectionPolicy};

use crate::support::*;

type Way = fn(&Handle, Box<dyn Fn() + Send + Sync>);

/// Each way for an outsider to wait for room for one task.
const WAYS: [Way; 5] = [
    |pool, task| pool.execute(task).unwrap(),
    |pool, task| drop(block_on(pool.submit_async(task)).unwrap()),
    |pool, task| drop(pool.schedule(Duration::ZERO, task).unwrap()),
    |pool, task| pool.scope(|s| drop(s.spawn(task))),
    |pool, task| pool.map([()], move |()| task()).for_each(Result::unwrap),
];

/// Returns once this many have waited for longer than they may be overtaken.
fn wait_for_seniors(pool: &Handle, count: usize) {
    eventually("they wait", || pool.stats().waiting_submitters == count);
    std::thread::sleep(Duration::from_millis(3));
}

/// Futures that have been polled once, and are now waiting for room.
fn stalled(pool: &Handle, count: usize, ran: &Latch) -> Vec<impl Future + Unpin> {
    let idle = waker(|| ());
    let mut futures: Vec<_> = (0..count).map(|_| Box::pin(pool.submit_async(ran.task()))).collect();
    futures.iter_mut().for_each(|future| assert!(poll_once(future, &idle).is_pending()));
    futures
}

#[test]
fn a_stream_of_submits_whose_loop_body_also_submits_finishes() {
    both_orders(|order| {
        for (threads, capacity, buffered) in [(4, 0, 64), (1, 0, 8), (2, 3, 200)] {
            let pool = sized(order, threads, threads, capacity).build().unwrap();
            let call = |n: usize| {
                let sending = pool.submit_async(move || n);
                Box::pin(async { sending.await.unwrap().await.unwrap() })
            };
            let (mut input, mut buffer) = (rounds(200), VecDeque::new());
            let sum = block_on(async {
                let mut sum = 0;
                loop {
                    // As `buffer_unordered` does, it polls the others only when asked for an item.
                    buffer.extend(input.by_ref().take(buffered - buffer.len()).map(call));
                    if buffer.is_empty() {
                        return sum;
                    }
                    let next = poll_fn(|cx| {
                        for index in 0..buffer.len() {
                            if let Poll::Ready(n) = buffer[index].as_mut().poll(cx) {
                                buffer.remove(index);
                                return Poll::Ready(n);
                            }
                        }
                        Poll::Pending
                    });
                    sum += call(next.await).await;
                }
            });
            assert_eq!((sum, at_rest(&pool).completed), (199 * 100, 400));
        }
    });
}

#[test]
fn any_waiter_gets_past_futures_that_are_woken_and_never_polled() {
    both_orders(|order| {
        // One at a time, 5,000 lapses would take longer than the tests wait.
        for (way, count) in WAYS.into_iter().flat_map(|way| [(way, 1), (way, 5_000)]) {
            rounds(1).for_each(drop);
            let pool = single(order, 0, RejectionPolicy::Block);
            let (gate, ran, never) = (occupy(&pool, 1), Latch::new(), Latch::new());
            let futures = stalled(&pool, count, &never);
            let task = Box::new(ran.task());
            let waiter = elsewhere(&pool, move |pool| way(pool, task));
            wait_for_seniors(&pool, count + 1);
            gate.open();
            ran.wait_for(1);
            waiter.join().unwrap();
            drop(futures);
            let stats = at_rest(&pool);
            assert_eq!((stats.cancelled, stats.waiting_submitters), (count as u64, 0));
            assert_eq!(never.count(), 0);
        }
    });
}

#[test]
fn a_future_that_was_passed_over_gets_in_when_it_is_polled_at_last() {
    both_orders(|order| {
        let (pool, ran) = (single(order, 0, RejectionPolicy::Abort), Latch::new());
        let gate = occupy(&pool, 1);
        let futures = stalled(&pool, 50, &ran);
        wait_for_seniors(&pool, 50);
        gate.open();
        eventually("the room is given up", || pool.try_execute(|| ()).is_ok());
        futures.into_iter().rev().for_each(|future| drop(block_on(future)));
        at_rest(&pool);
        assert_eq!(ran.count(), 50);
    });
}

#[test]
fn futures_get_in_on_an_executor_that_always_polls_them_after_their_turn_has_lapsed() {
    both_orders(|order| {
        let (pool, ran) = (single(order, 0, RejectionPolicy::Abort), Latch::new());
        let (gate, (wake, woken)) = (occupy(&pool, 1), std::sync::mpsc::channel());
        let wake = |index: usize| {
            let wake = wake.clone();
            waker(move || _ = wake.send((index, Instant::now() + Duration::from_millis(15))))
        };
        let submit = |index| {
            let mut future = Box::pin(pool.submit_async(ran.task()));
            poll_once(&mut future, &wake(index)).is_pending().then_some(future)
        };
        let mut clients: Vec<_> = (0..30).map(submit).collect();
        gate.open();
        let gives_up = Instant::now() + patience();
        while ran.count() < 100 {
            assert!(Instant::now() < gives_up, "only {} got in", ran.count());
            let (index, due) = woken.recv_timeout(patience()).unwrap();
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            let is_in = |future: &mut _| poll_once(future, &wake(index)).is_ready();
            if clients[index].as_mut().is_some_and(is_in) {
                clients[index] = (0..100).find_map(|_| submit(index));
            }
        }
    });
}

#[test]
fn threads_timers_and_scopes_get_in_in_the_order_that_they_came() {
    both_orders(|order| {
        let (pool, log) = (single(order, 0, RejectionPolicy::Block), Log::new());
        let gate = occupy(&pool, 1);
        // No future, since one that a busy machine is slow to poll rightly loses its turn.
        let ways = [0, 2, 3, 4, 3, 2, 0, 4].into_iter().enumerate();
        let waiters: Vec<_> = ways
            .map(|(number, way)| {
                let task = Box::new(log.task(number));
                let waiter = elsewhere(&pool, move |pool| WAYS[way](pool, task));
                wait_for_seniors(&pool, number + 1);
                waiter
            })
            .collect();
        gate.open();
        waiters.into_iter().for_each(|waiter| waiter.join().unwrap());
        assert_eq!(at_rest(&pool).waiting_submitters, 0);
        assert_eq!(log.events(), [0, 1, 2, 3, 4, 5, 6, 7]);
    });
}

#[test]
fn a_loop_of_try_execute_does_not_overtake_a_blocked_submitter() {
    both_orders(|order| {
        for capacity in rounds(40).map(|round| round % 2) {
            let (pool, log) = (single(order, capacity, RejectionPolicy::Block), Log::new());
            let gate = occupy(&pool, 1);
            (0..capacity).for_each(|_| pool.execute(|| ()).unwrap());
            let blocked = blocked_submitter(&pool, log.task("blocked"));
            wait_for_seniors(&pool, 1);
            gate.open();
            while !blocked.is_finished() {
                let _ = pool.try_execute(log.task("newcomer"));
            }
            at_rest(&pool);
            let passed = log.events().iter().position(|&who| who == "blocked").unwrap();
            assert!(passed <= 3, "{passed} tasks passed it");
        }
    });
}

#[derive(Clone, Default)]
struct Flood(Arc<AtomicBool>);

impl Flood {
    fn is_on(&self) -> bool {
        !self.0.load(SeqCst)
    }

    fn resubmit(self, pool: &Handle) {
        let own = pool.clone();
        if self.is_on() {
            pool.execute(move || self.resubmit(&own)).unwrap();
        }
    }
}

/// Each flood goes on until the outsider has got in.
fn check_flood(flood: fn(&Handle, Flood)) {
    both_orders(move |order| {
        for (round, threads) in rounds(3 * WAYS.len()).zip([1, 2, 4].into_iter().cycle()) {
            // The later ways show that they got in only by running, which takes a second worker.
            let way = round % WAYS.len();
            let threads = if way < 2 { threads } else { threads.max(2) };
            println!("way {way}, {threads} threads");
            let builder = sized(order, threads, threads, 16);
            let pool = builder.rejection_policy(RejectionPolicy::Block).build().unwrap();
            let state = Flood::default();
            let own = state.clone();
            let flooding = inside(&pool, move |pool| flood(pool, own));
            eventually("the flood is under way", || pool.stats().completed > 100);
            let end = move || state.0.store(true, SeqCst);
            WAYS[way](&pool, Box::new(end.clone()));
            if way < 2 {
                end();
            }
            flooding.join().unwrap();
            at_rest(&pool);
        }
    });
}

#[test]
fn an_outsider_gets_in_while_tasks_resubmit_themselves() {
    check_flood(|pool, flood| (0..40).for_each(|_| flood.clone().resubmit(pool)));
}

#[test]
fn an_outsider_gets_in_while_a_task_runs_a_long_map() {
    check_flood(|pool, flood| {
        pool.map((0..).take_while(|_| flood.is_on()), |n: u64| n).for_each(drop);
    });
}

#[test]
fn an_outsider_gets_in_while_a_task_runs_a_long_scope() {
    check_flood(|pool, flood| {
        pool.scope(|s| {
            while flood.is_on() {
                s.spawn(|| ());
            }
        });
    });
}

/// The wake-ups that it takes for `count` waiting futures to get in.
fn wake_ups(order: Admission, capacity: usize, count: usize) -> usize {
    let pool = single(order, capacity, RejectionPolicy::Abort);
    let gate = occupy(&pool, 1);
    (0..capacity).for_each(|_| pool.execute(|| ()).unwrap());
    let (wake, woken) = std::sync::mpsc::channel();
    let mut futures: Vec<_> = (0..count)
        .map(|index| {
            let (mut future, wake) = (Box::pin(pool.submit_async(|| ())), wake.clone());
            let waker = waker(move || _ = wake.send(index));
            assert!(poll_once(&mut future, &waker).is_pending());
            Some((future, waker))
        })
        .collect();
    gate.open();
    let mut wakes = 0;
    for _ in rounds(count) {
        loop {
            let slot: &mut Option<_> = &mut futures[woken.recv_timeout(patience()).unwrap()];
            wakes += 1;
            if slot.as_mut().is_some_and(|(future, waker)| poll_once(future, waker).is_ready()) {
                *slot = None;
                break;
            }
        }
    }
    wakes
}

#[test]
fn each_of_thousands_of_futures_is_woken_about_once() {
    both_orders(|order| {
        for capacity in [0, 64] {
            // While a busy machine keeps this thread from polling, the pool rightly wakes the others.
            let mut tries = rounds(20).map(|_| wake_ups(order, capacity, 2_000));
            assert!(tries.any(|wakes| wakes < 2_500), "capacity {capacity}");
        }
    });
}

#[test]
fn a_future_behind_a_napping_thread_hears_of_the_room_that_it_leaves() {
    both_orders(|order| {
        for _ in rounds(100) {
            let pool = single(order, 32, RejectionPolicy::Block);
            let (first, rest, woken) = (occupy(&pool, 1), Gate::new(), Latch::new());
            pool.execute(|| ()).unwrap();
            (1..32).for_each(|_| pool.execute(rest.task()).unwrap());
            std::thread::scope(|threads| {
                threads.spawn(|| pool.execute(rest.task()).unwrap());
                // No sleep, since the thread naps for a millisecond.
                while pool.stats().waiting_submitters == 0 {
                    std::thread::yield_now();
                }
                let mut behind = Box::pin(pool.submit_async(|| ()));
                assert!(poll_once(&mut behind, &woken.waker()).is_pending());
                first.open();
                woken.wait_for(1);
                rest.open();
            });
        }
    });
}
