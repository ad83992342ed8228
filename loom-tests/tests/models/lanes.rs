//! The hand-over from one task of a serial lane to the next, and keys that come and go.

use std::sync::Arc;
use std::time::Duration;

use eager_pool::{Builder, Lane, LaneLimits, RejectionPolicy, ThreadPool};
use loom_tests::Bound::Preemptions;
use loom_tests::{
    advance, allow_one_timer_thread, at_rest, block_on, check, quiesce, race, saw, Gate, Tally,
};

use crate::handles::poll;
use crate::scene::{held, idle, sized, Capture};

const SECOND: Duration = Duration::from_secs(1);

fn serial() -> LaneLimits {
    LaneLimits::new().max_running(1)
}

/// A serial lane whose first task runs until the gate opens, on a pool that could grow.
struct Scene {
    lane: Lane,
    gate: Gate,
    first_dropped: Tally,
    pool: ThreadPool,
}

impl Scene {
    fn new(builder: Builder, limits: LaneLimits) -> Self {
        let (pool, gate, first_dropped) = (builder.build().unwrap(), Gate::new(), Tally::new());
        let lane = pool.lane(limits).unwrap();
        let (capture, wait) = (Capture(first_dropped.clone()), gate.task());
        let first = move || {
            let _capture = capture;
            wait();
        };
        lane.execute(first).unwrap();
        quiesce();
        Self { lane, gate, first_dropped, pool }
    }

    fn roomy() -> Self {
        Self::new(sized(1, 2, 8), serial())
    }

    /// A task that must find the first one gone. It gives its turn among those that share `turns`.
    fn later(&self, turns: &Tally) -> impl FnOnce() -> usize + Send + 'static {
        let (first_dropped, turns) = (self.first_dropped.clone(), turns.clone());
        move || {
            assert_eq!(first_dropped.get(), 1, "two tasks of a serial lane overlap");
            turns.raise()
        }
    }
}

#[test]
fn a_task_that_meets_the_hand_over_runs_next_and_starts_no_thread() {
    check(Preemptions(4), &["held back", "walked in"], || {
        let (scene, turns) = (Scene::roomy(), Tally::new());
        let tasks = race(|| {
            scene.gate.open();
            let second = scene.lane.submit(scene.later(&turns)).unwrap();
            saw(if scene.first_dropped.get() == 0 { "held back" } else { "walked in" });
            [second, scene.lane.submit(scene.later(&turns)).unwrap()]
        });
        assert_eq!(at_rest(&scene.pool).largest_pool_size, 1);
        assert_eq!(tasks.map(|task| task.join().unwrap()), [0, 1]);
    });
}

#[test]
fn a_cancel_during_the_hand_over_lets_the_next_task_go_on() {
    check(Preemptions(4), &["cancelled", "ran"], || {
        let (scene, turns) = (Scene::roomy(), Tally::new());
        let [second, third] = [(); 2].map(|()| scene.lane.submit(scene.later(&turns)).unwrap());
        let cancelled = race(|| {
            scene.gate.open();
            second.cancel()
        });
        assert_eq!(at_rest(&scene.pool).cancelled, u64::from(cancelled));
        assert_eq!(second.join().is_err(), cancelled);
        assert_eq!(third.join().unwrap(), usize::from(!cancelled));
        saw(if cancelled { "cancelled" } else { "ran" });
    });
}

#[test]
fn an_expiry_during_the_hand_over_lets_the_next_task_go_on() {
    check(Preemptions(3), &["expired", "ran"], || {
        let (scene, turns) = (Scene::roomy(), Tally::new());
        let second = scene.lane.task().start_within(SECOND).submit(scene.later(&turns)).unwrap();
        let third = scene.lane.submit(scene.later(&turns)).unwrap();
        quiesce();
        race(|| {
            scene.gate.open();
            advance(SECOND);
        });
        let stats = at_rest(&scene.pool);
        let expired = second.join().is_err_and(|error| error.is_expired());
        assert_eq!((stats.expired, third.join().unwrap()), (expired.into(), (!expired).into()));
        saw(if expired { "expired" } else { "ran" });
    });
}

#[test]
fn a_shutdown_during_the_hand_over_finishes_the_lane() {
    check(Preemptions(4), &[], || {
        let (scene, turns) = (Scene::roomy(), Tally::new());
        let tasks = [(); 2].map(|()| scene.lane.submit(scene.later(&turns)).unwrap());
        race(|| {
            scene.gate.open();
            scene.pool.shutdown();
        });
        assert_eq!((at_rest(&scene.pool).completed, scene.pool.is_terminated()), (3, true));
        assert_eq!(tasks.map(|task| task.join().unwrap()), [0, 1]);
    });
}

#[test]
fn shutdown_now_during_the_hand_over_gives_back_whatever_has_not_started() {
    check(Preemptions(4), &["none ran", "one ran", "both ran"], || {
        let (scene, ran) = (Scene::roomy(), Tally::new());
        (0..2).for_each(|_| scene.lane.execute(ran.task()).unwrap());
        let left = race(|| {
            scene.gate.open();
            scene.pool.shutdown_now()
        });
        assert_eq!(at_rest(&scene.pool).cancelled, left.len() as u64);
        assert_eq!((ran.get() + left.len(), scene.pool.is_terminated()), (2, true));
        saw(["none ran", "one ran", "both ran"][ran.get()]);
    });
}

#[test]
fn a_drain_waits_for_a_task_that_a_rate_holds_back() {
    check(Preemptions(3), &[], || {
        let (scene, ran) = (Scene::new(sized(1, 1, 8), serial().per_second(1.0)), Tally::new());
        scene.lane.execute(ran.task()).unwrap();
        quiesce();
        race(|| {
            scene.gate.open();
            scene.pool.shutdown();
        });
        assert_eq!((ran.get(), scene.pool.is_terminated()), (0, false));
        assert!(!scene.pool.wait_idle_timeout(Duration::ZERO));
        advance(2 * SECOND);
        quiesce();
        assert_eq!((ran.get(), scene.pool.is_terminated()), (1, true));
    });
}

#[test]
fn a_submitter_gets_the_room_that_the_hand_over_makes_in_a_full_lane() {
    // With plain tasks waiting too, the room comes only as the lane's next task starts.
    for plain in [0, 2] {
        check(Preemptions(4), &[], move || {
            let builder = sized(1, 1, 8).rejection_policy(RejectionPolicy::Block);
            let (scene, stuck) = (Scene::new(builder, serial().queue_capacity(1)), Gate::new());
            scene.lane.execute(stuck.task()).unwrap();
            (0..plain).for_each(|_| scene.pool.execute(|| ()).unwrap());
            race(|| {
                scene.gate.open();
                scene.lane.execute(|| ()).unwrap();
            });
            assert_eq!((scene.lane.running(), scene.lane.queued()), (1, 1));
            stuck.open();
        });
    }
}

/// A serial lane on one worker, which is held in the first task of a streak. The others are numbered
/// from 0, and each checks that it is in order.
fn in_a_streak(builder: Builder, limits: LaneLimits, tasks: usize) -> (Scene, Tally) {
    let (mut scene, gate, ran) = (Scene::new(builder, limits), Gate::new(), Tally::new());
    scene.lane.execute(gate.task()).unwrap();
    for turn in 0..tasks {
        let ran = ran.clone();
        scene.lane.execute(move || assert_eq!(ran.raise(), turn)).unwrap();
    }
    // No time passes, so the first task counts as tiny.
    std::mem::replace(&mut scene.gate, gate).open();
    quiesce();
    (scene, ran)
}

#[test]
fn shutdown_now_during_a_streak_gives_back_whatever_has_not_started() {
    check(Preemptions(4), &["none ran", "one ran", "both ran"], || {
        let (scene, ran) = in_a_streak(sized(1, 1, 8), serial(), 2);
        let left = race(|| {
            scene.gate.open();
            scene.pool.shutdown_now()
        });
        assert_eq!(
            (ran.get() + left.len(), at_rest(&scene.pool).cancelled),
            (2, left.len() as u64)
        );
        saw(["none ran", "one ran", "both ran"][ran.get()]);
        left.into_iter().for_each(eager_pool::Task::run);
    });
}

#[test]
fn a_streak_is_counted_exactly_while_it_goes_on() {
    check(Preemptions(4), &["none begun", "one begun", "both begun"], || {
        let (scene, ran) = in_a_streak(sized(1, 1, 8), serial(), 2);
        let (before, stats) = race(|| {
            scene.gate.open();
            (ran.get(), scene.pool.stats())
        });
        assert!(stats.queued <= 2 - before, "{stats}");
        assert_eq!(stats.completed as usize + stats.active + stats.queued, 4, "{stats}");
        assert_eq!(at_rest(&scene.pool).completed, 4);
        saw(["both begun", "one begun", "none begun"][stats.queued]);
    });
}

#[test]
fn a_newcomer_ends_a_streak_that_began_while_nothing_else_waited() {
    check(Preemptions(4), &["none ran", "one ran", "both ran"], || {
        let (scene, ran) = in_a_streak(sized(1, 1, 8), serial(), 2);
        let own = ran.clone();
        let (newcomer, before) = race(|| {
            scene.gate.open();
            (scene.pool.submit(move || own.get()).unwrap(), ran.get())
        });
        let turn = newcomer.join().unwrap();
        assert!(turn <= before + 1, "it waited for more than the task that was running");
        saw(["none ran", "one ran", "both ran"][turn]);
    });
}

#[test]
fn a_task_that_its_rate_lets_go_ends_such_a_streak_too() {
    check(Preemptions(2), &[], || {
        allow_one_timer_thread();
        let (scene, gate, ran) = (Scene::new(sized(1, 1, 8), serial()), Gate::new(), Tally::new());
        let slow = scene.pool.lane(LaneLimits::new().per_second(1.0)).unwrap();
        let own = ran.clone();
        slow.execute(|| ()).unwrap();
        let newcomer = slow.submit(move || own.get()).unwrap();
        scene.lane.execute(gate.task()).unwrap();
        (0..2).for_each(|_| scene.lane.execute(ran.task()).unwrap());
        scene.gate.open();
        quiesce();
        advance(2 * SECOND);
        quiesce();
        race(|| (gate.open(), scene.pool.stats()));
        assert_eq!((newcomer.join().unwrap(), ran.get()), (0, 2));
    });
}

#[test]
fn a_submitter_gets_the_room_that_a_streak_makes() {
    check(Preemptions(4), &[], || {
        let builder = sized(1, 1, 8).rejection_policy(RejectionPolicy::Block);
        let limits = serial().queue_capacity(2);
        let (scene, gate, stuck) = (Scene::new(builder, limits), Gate::new(), Gate::new());
        [gate.task(), stuck.task()].into_iter().for_each(|task| scene.lane.execute(task).unwrap());
        scene.gate.open();
        quiesce();
        scene.lane.execute(|| ()).unwrap();
        race(|| {
            gate.open();
            scene.lane.execute(|| ()).unwrap();
        });
        assert_eq!((scene.lane.running(), scene.lane.queued()), (1, 2));
        stuck.open();
    });
}

#[test]
fn a_higher_limit_during_a_streak_lets_its_tasks_go_to_another_worker() {
    check(Preemptions(3), &[], || {
        let (scene, gate, stuck) = (Scene::roomy(), Gate::new(), Gate::new());
        let started = Tally::new();
        scene.lane.execute(gate.task()).unwrap();
        (0..2).for_each(|_| scene.lane.execute(held(&started, &stuck)).unwrap());
        scene.gate.open();
        quiesce();
        race(|| {
            gate.open();
            scene.lane.set_limits(LaneLimits::new()).unwrap();
        });
        assert_eq!((started.get(), scene.pool.stats().active), (2, 2));
        stuck.open();
    });
}

#[test]
fn a_key_that_is_reused_as_it_is_removed_has_one_lane_and_is_then_forgotten() {
    check(Preemptions(4), &[], || {
        let (pool, key) = (idle(sized(2, 2, 8), 2), Arc::new("account"));
        let (first, stuck, started) = (Gate::new(), Gate::new(), Tally::new());
        let lanes = pool.lanes(serial()).unwrap();
        lanes.lane(key.clone()).execute(first.task()).unwrap();
        quiesce();
        race(|| {
            first.open();
            // Loom doesn't see reference counts. This lock makes it try the worker's side first.
            pool.stats();
            lanes.lane(key.clone()).execute(held(&started, &stuck)).unwrap();
        });
        lanes.lane(key.clone()).execute(held(&started, &stuck)).unwrap();
        quiesce();
        assert_eq!(started.get(), 1, "the key has two lanes");
        stuck.open();
        quiesce();
        assert_eq!((at_rest(&pool).completed, Arc::strong_count(&key)), (5, 1));
    });
}

#[test]
fn a_stand_in_that_gets_stuck_in_an_earlier_task_is_replaced_whichever_wait_comes_last() {
    check(Preemptions(2), &[], || {
        let (pool, gate) = (sized(1, 1, 16).build().unwrap(), Gate::new());
        let [ledger, tenant] =
            [serial(), LaneLimits::new()].map(|limits| pool.lane(limits).unwrap());
        let join_one = |lane: &Lane| lane.submit(|| ()).unwrap().join().unwrap();
        let (start, to_tenant) = (gate.task(), tenant.clone());
        ledger.execute(move || (start(), join_one(&to_tenant)).1).unwrap();
        quiesce();
        tenant.execute(move || join_one(&ledger)).unwrap();
        race(|| gate.open());
        assert_eq!(at_rest(&pool).completed, 4);
    });
}

#[test]
fn a_drain_takes_a_scopes_task_behind_the_one_that_is_running() {
    check(Preemptions(3), &["in the lane", "after the end"], || {
        let (scene, turns) = (Scene::new(sized(1, 1, 8), serial()), Tally::new());
        race(|| {
            scene.lane.scope(|scope| {
                scene.pool.shutdown();
                scene.gate.open();
                scope.spawn(scene.later(&turns));
            });
        });
        scene.pool.wait_terminated();
        assert_eq!(turns.get(), 1);
        saw(["in the lane", "after the end"][scene.pool.stats().cancelled as usize]);
    });
}

#[test]
fn a_future_that_has_been_woken_for_a_lane_is_not_overtaken_by_a_newer_one() {
    check(Preemptions(2), &[], || {
        allow_one_timer_thread();
        let scene = Scene::new(sized(1, 1, 8), serial().queue_capacity(0));
        let mut futures = [(); 2].map(|()| Box::pin(scene.lane.submit_async(|| ())));
        let woken = Tally::new();
        assert!(poll(&mut futures[0], &woken).is_pending());
        race(|| {
            scene.gate.open();
            assert!(poll(&mut futures[1], &woken).is_pending());
        });
        futures.into_iter().for_each(|future| block_on(future).unwrap().join().unwrap());
    });
}

#[test]
fn a_timer_that_a_shutdown_wakes_keeps_its_turn_for_the_lane() {
    check(Preemptions(2), &[], || {
        allow_one_timer_thread();
        let (scene, turns) = (Scene::new(sized(1, 1, 8), serial().queue_capacity(0)), Tally::new());
        let timers = [1, 2].map(|n| scene.lane.schedule(n * SECOND, scene.later(&turns)).unwrap());
        advance(SECOND);
        quiesce();
        race(|| {
            advance(SECOND);
            scene.gate.open();
            scene.pool.shutdown();
        });
        assert_eq!(timers.map(|timer| timer.join().unwrap()), [0, 1]);
    });
}
