//! Tasks that wait for a lane's tasks: those that never could finish, and those that can.

use std::sync::{Arc, Barrier};

use eager_pool::{join_all, Handle, JoinError, LaneLimits};

use crate::common::*;
use crate::support::*;

#[track_caller]
fn assert_says_why(error: JoinError) {
    assert!(error.is_panic(), "{error}");
    assert_mentions(error, &["lane", "never", "max_running"]);
}

/// `wait` is run by a task of a serial lane, and is given that lane.
fn assert_panics_at_once(wait: fn(&Handle)) {
    both_orders(move |order| {
        for threads in [1, 4] {
            let pool = pool_of(order, threads);
            let lane = serial(&pool);
            assert_says_why(inside(&lane, wait).join().unwrap_err());
            lane.submit(|| ()).unwrap().join().unwrap();
            at_rest(&pool);
        }
    });
}

fn join_one(handle: &Handle) {
    handle.submit(|| ()).unwrap().join().unwrap();
}

#[test]
fn joining_a_later_task_of_ones_own_serial_lane_panics() {
    assert_panics_at_once(join_one);
}

#[test]
fn join_all_on_ones_own_serial_lane_panics() {
    assert_panics_at_once(|lane| drop(join_all([lane.submit(|| ()).unwrap()])));
}

#[test]
fn awaiting_ones_own_serial_lane_panics() {
    assert_panics_at_once(|lane| drop(block_on(lane.submit(|| ()).unwrap())));
}

#[test]
fn a_map_on_ones_own_serial_lane_panics() {
    assert_panics_at_once(|lane| lane.map(0..3, |n| n).for_each(drop));
}

#[test]
fn a_scope_on_ones_own_serial_lane_panics() {
    assert_panics_at_once(|lane| lane.scope(|scope| drop(scope.spawn(|| ()))));
}

#[test]
fn joining_a_timer_of_ones_own_serial_lane_panics() {
    assert_panics_at_once(|lane| drop(lane.schedule(MOMENT, || ()).unwrap().join()));
}

#[test]
fn join_timeout_on_ones_own_serial_lane_only_times_out() {
    both_orders(|order| {
        let pool = pool_of(order, 2);
        let parent = inside(&serial(&pool), |lane| lane.submit(|| 7).unwrap().join_timeout(MOMENT));
        assert_eq!(parent.join().unwrap().unwrap_err().join().unwrap(), 7);
    });
}

#[test]
fn a_wait_through_plain_tasks_back_to_ones_own_lane_panics() {
    both_orders(|order| {
        for threads in [1, 4] {
            let pool = pool_of(order, threads);
            let plain = pool.handle().clone();
            let outer = inside(&serial(&pool), move |lane| {
                let lane = lane.clone();
                let back = move |plain: &Handle| inside(plain, move |_| join_one(&lane)).join();
                inside(&plain, back).join().unwrap().unwrap();
            });
            assert_says_why(outer.join().unwrap_err());
        }
    });
}

#[test]
fn a_wait_in_a_plain_scope_back_to_ones_own_lane_panics() {
    both_orders(|order| {
        for threads in [1, 4] {
            let pool = pool_of(order, threads);
            let plain = pool.handle().clone();
            let outer = inside(&serial(&pool), move |lane| {
                plain.scope(|scope| scope.spawn(|| join_one(lane)).join().unwrap());
            });
            assert_says_why(outer.join().unwrap_err());
        }
    });
}

/// A task of a serial lane does `wait` with that lane, its pool and another pool.
fn assert_ends_with_the_reason(wait: fn(Handle, &Handle, &Handle)) {
    both_orders(move |order| {
        for threads in [1, 4] {
            let (pool, other) = (pool_of(order, threads), pool_of(order, threads));
            let (plain, other) = (pool.handle().clone(), other.handle().clone());
            let outer = inside(&serial(&pool), move |lane| wait(lane.clone(), &plain, &other));
            assert_says_why(outer.join().unwrap_err());
        }
    });
}

#[test]
fn a_wait_through_a_plain_map_back_to_ones_own_lane_panics() {
    assert_ends_with_the_reason(|lane, plain, _| {
        plain.map(0..3, move |_| join_one(&lane)).for_each(Result::unwrap);
    });
}

#[test]
fn a_wait_through_a_plain_tasks_scope_back_to_ones_own_lane_panics() {
    assert_ends_with_the_reason(|lane, plain, _| {
        let scoped = move |plain: &Handle| plain.scope(|s| s.spawn(|| join_one(&lane)).join());
        inside(plain, scoped).join().unwrap().unwrap();
    });
}

#[test]
fn a_wait_through_another_pool_back_to_ones_own_lane_panics() {
    assert_ends_with_the_reason(|lane, _, other| {
        inside(other, move |_| join_one(&lane)).join().unwrap();
    });
}

#[test]
fn when_every_running_task_joins_a_timer_of_its_lane_one_is_told_why() {
    both_orders(|order| {
        let pool = pool_of(order, 4);
        let (lane, all) = (pool.lane(at_most(2)).unwrap(), Arc::new(Barrier::new(2)));
        let parents = [all.clone(), all].map(|all| {
            inside(&lane, move |lane| {
                all.wait();
                lane.schedule(MOMENT, || ()).unwrap().join().unwrap();
            })
        });
        let errors = join_all(parents).into_iter().filter_map(Result::err);
        let [error] = Vec::from_iter(errors).try_into().unwrap();
        assert_says_why(error);
    });
}

#[test]
fn when_every_running_task_waits_for_its_lane_one_panics_and_the_rest_finish() {
    both_orders(|order| {
        for running in [2, 3] {
            let pool = pool_of(order, 4);
            let (lane, all) =
                (pool.lane(at_most(running)).unwrap(), Arc::new(Barrier::new(running)));
            let parents = (0..running).map(|_| {
                let all = all.clone();
                inside(&lane, move |lane| {
                    all.wait();
                    join_one(lane);
                })
            });
            let errors = join_all(Vec::from_iter(parents)).into_iter().filter_map(Result::err);
            let [error] = Vec::from_iter(errors).try_into().unwrap();
            assert_says_why(error);
        }
    });
}

fn nest(lane: &Handle, depth: usize) -> usize {
    match depth {
        0 => 0,
        _ => 1 + inside(lane, move |lane| nest(lane, depth - 1)).join().unwrap(),
    }
}

#[test]
fn joins_nest_as_deep_as_max_running_and_no_deeper() {
    both_orders(|order| {
        for threads in [1, 2, 8] {
            let pool = pool_of(order, threads);
            let lane = pool.lane(at_most(4)).unwrap();
            assert_eq!(nest(&lane, 4), 4);
            assert_mentions(panic_of(|| nest(&lane, 5)), &["max_running"]);
        }
    });
}

#[test]
fn scopes_that_nest_deeper_than_max_running_panic() {
    fn nest(lane: &Handle, depth: usize) {
        if depth > 0 {
            lane.scope(|scope| scope.spawn(|| nest(lane, depth - 1)).join().unwrap());
        }
    }
    both_orders(|order| {
        for threads in [1, 8] {
            let pool = pool_of(order, threads);
            let lane = pool.lane(at_most(3)).unwrap();
            nest(&lane, 3);
            assert_mentions(panic_of(|| nest(&lane, 4)), &["max_running"]);
        }
    });
}

#[test]
fn of_two_serial_lanes_that_wait_for_each_other_one_panics() {
    both_orders(|order| {
        let pool = pool_of(order, 4);
        let (a, b, both) = (serial(&pool), serial(&pool), Arc::new(Barrier::new(2)));
        let parents = [(&a, b.clone()), (&b, a.clone())].map(|(own, other)| {
            let both = both.clone();
            inside(own, move |_| {
                both.wait();
                join_one(&other);
            })
        });
        let errors = join_all(parents).into_iter().filter_map(Result::err);
        let [error] = Vec::from_iter(errors).try_into().unwrap();
        assert_says_why(error);
    });
}

#[test]
fn a_wait_that_comes_back_through_a_second_lane_panics() {
    both_orders(|order| {
        for threads in [1, 4] {
            let pool = pool_of(order, threads);
            let second = pool.lane(LaneLimits::new()).unwrap();
            let outer = inside(&serial(&pool), move |first| {
                let first = first.clone();
                inside(&second, move |_| join_one(&first)).join().unwrap();
            });
            assert_says_why(outer.join().unwrap_err());
        }
    });
}

#[test]
fn a_wait_that_a_lower_limit_makes_endless_ends_with_the_reason() {
    both_orders(|order| {
        let pool = pool_of(order, 4);
        let lane = pool.lane(at_most(2)).unwrap();
        let other = occupy(&lane, 1);
        let parent = inside(&lane, join_one);
        eventually("the child waits", || lane_load(&lane) == (2, 1));
        pause();
        lane.set_limits(at_most(1)).unwrap();
        other.open();
        assert_mentions(parent.join().unwrap_err(), &["lane", "never", "max_running"]);
    });
}

#[test]
fn a_task_may_wait_for_its_own_lane_while_another_will_make_way() {
    both_orders(|order| {
        for threads in [2, 4] {
            let pool = pool_of(order, threads);
            let lane = pool.lane(at_most(2)).unwrap();
            let other = occupy(&lane, 1);
            let parent = inside(&lane, join_one).join_timeout(MOMENT).unwrap_err();
            other.open();
            parent.join().unwrap();
        }
    });
}

#[test]
fn a_plain_task_that_nobody_waits_for_may_wait_for_its_submitters_lane() {
    both_orders(|order| {
        let pool = pool_of(order, 4);
        let (plain, lane) = (pool.handle().clone(), serial(&pool));
        let own = lane.clone();
        let outer = inside(&lane, move |_| {
            let lane = own.clone();
            let detached = inside(&plain, move |_| join_one(&lane));
            eventually("it waits", || own.queued() == 1);
            plain.submit(pause).unwrap().join().unwrap();
            detached
        });
        outer.join().unwrap().join().unwrap();
    });
}

#[test]
fn the_only_worker_can_wait_for_a_lane_in_every_way() {
    both_orders(|order| {
        let paced = LaneLimits::new().per_second(500.0);
        for limits in [LaneLimits::new(), at_most(1), paced, paced.max_running(1)] {
            for from_a_lane in [false, true] {
                let pool = pool_of(order, 1);
                let (lane, own) = (pool.lane(limits).unwrap(), serial(&pool));
                let parent = inside(if from_a_lane { &own } else { &pool }, move |_| {
                    let three = || [1, 2, 3].map(|n| lane.submit(move || n).unwrap());
                    let [_, _, last] = three();
                    assert_eq!(last.join().unwrap(), 3);
                    let [_, _, last] = three();
                    assert_eq!(block_on(last).unwrap(), 3);
                    assert_eq!(join_all(three()).into_iter().flatten().sum::<i32>(), 6);
                    assert_eq!(lane.map(1..=3, |n| n).flatten().sum::<i32>(), 6);
                    lane.scope(|scope| (0..3).for_each(|_| drop(scope.spawn(|| ()))));
                    assert_eq!(lane.schedule(MOMENT, || 7).unwrap().join().unwrap(), 7);
                });
                parent.join().unwrap();
                assert_eq!(at_rest(&pool).completed, 17, "{limits:?}");
            }
        }
    });
}

#[test]
fn a_task_may_wait_for_its_own_lanes_rate() {
    both_orders(|order| {
        let pool = pool_of(order, 1);
        assert_eq!(nest(&pool.lane(LaneLimits::new().per_second(200.0)).unwrap(), 4), 4);
    });
}

#[test]
fn a_worker_may_wait_behind_a_lanes_running_task() {
    both_orders(|order| {
        let pool = pool_of(order, 2);
        let lane = serial(&pool);
        let gate = occupy(&lane, 1);
        let parent = inside(&pool, move |_| join_one(&lane)).join_timeout(MOMENT).unwrap_err();
        gate.open();
        parent.join().unwrap();
    });
}

#[test]
fn a_task_spawned_on_an_outer_scope_may_wait_for_its_spawners_lane() {
    both_orders(|order| {
        let pool = pool_of(order, 3);
        let (lane, ran) = (serial(&pool), Latch::new());
        pool.scope(|outer| {
            lane.scope(|inner| {
                inner.spawn(|| {
                    outer.spawn(|| lane.submit(ran.task()).unwrap().join().unwrap());
                    eventually("the later task waits", || lane.queued() == 1);
                    pause();
                });
            });
        });
        assert_eq!(ran.count(), 1);
    });
}

#[test]
fn a_task_that_only_polled_a_handle_is_not_taken_to_wait_for_it() {
    both_orders(|order| {
        let pool = pool_of(order, 3);
        let (left, right, polled) = (serial(&pool), serial(&pool), Latch::new());
        let (back, has_polled) = (left.clone(), polled.clone());
        let mut other = right
            .submit(move || {
                has_polled.wait_for(1);
                back.submit(|| 7).unwrap().join().unwrap()
            })
            .unwrap();
        let own = left.clone();
        let poller = left.submit(move || {
            assert!(poll_once(&mut other, &waker(|| ())).is_pending());
            polled.bump();
            eventually("the other lane's task waits", || own.queued() == 1);
            pause();
            other
        });
        assert_eq!(poller.unwrap().join().unwrap().join().unwrap(), 7);
    });
}

#[test]
fn a_stand_in_that_is_stuck_in_an_earlier_task_of_the_lane_is_replaced() {
    let waits: [fn(&Handle); 5] = [
        join_one,
        |lane| block_on(lane.submit(|| ()).unwrap()).unwrap(),
        |lane| {
            let own = lane.clone();
            let input = (0..2).map(move |_| join_one(&own));
            lane.map(input, drop).feed_in_background().for_each(Result::unwrap);
        },
        |lane| lane.scope(|scope| (0..3).for_each(|_| _ = scope.spawn(|| ()))),
        |lane| lane.map(0..3, drop).for_each(Result::unwrap),
    ];
    both_orders(move |order| {
        for (wait, back) in waits.into_iter().flat_map(|wait| waits.map(|back| (wait, back))) {
            let (pool, gate) = (pool_of(order, 1), Gate::new());
            let (ledger, tenant) = (serial(&pool), pool.lane(LaneLimits::new()).unwrap());
            let (start, to_tenant) = (gate.task(), tenant.clone());
            let posting = ledger.submit(move || (start(), wait(&to_tenant)).1).unwrap();
            gate.wait_for(1);
            let requests = [(); 3].map(|()| {
                let ledger = ledger.clone();
                tenant.submit(move || back(&ledger)).unwrap()
            });
            gate.open();
            join_all([posting].into_iter().chain(requests)).into_iter().for_each(Result::unwrap);
            at_rest(&pool);
        }
    });
}

#[test]
fn when_serial_lanes_of_several_pools_wait_in_a_ring_one_gives_up_and_the_rest_finish() {
    let waits: [fn(&Handle); 3] = [
        join_one,
        |lane| lane.scope(|scope| scope.spawn(|| ()).join().unwrap()),
        |lane| lane.map(0..3, drop).for_each(Result::unwrap),
    ];
    both_orders(move |order| {
        for (wait, size) in waits.into_iter().flat_map(|wait| [(wait, 2), (wait, 3)]) {
            let pools = Vec::from_iter((0..size).map(|_| pool_of(order, 2)));
            let lanes = Vec::from_iter(pools.iter().map(|pool| serial(pool)));
            let all = Arc::new(Barrier::new(size));
            let parents = (0..size).map(|n| {
                let (all, next) = (all.clone(), lanes[(n + 1) % size].clone());
                lanes[n].submit(move || (all.wait(), wait(&next)).1).unwrap()
            });
            let errors = join_all(Vec::from_iter(parents)).into_iter().filter_map(Result::err);
            let [error] = Vec::from_iter(errors).try_into().unwrap();
            assert_says_why(error);
        }
    });
}
