//! How many tasks may wait in a lane, and what becomes of the next.

use eager_pool::{Admission, Lane, LaneLimits, RejectReason, RejectionPolicy, Task, ThreadPool};

use crate::common::*;
use crate::support::*;

#[test]
fn each_lane_fills_half_of_the_room_that_is_left() {
    both_orders(|order| {
        let pool = single(order, 100, RejectionPolicy::Abort);
        let lanes = pool.lanes(LaneLimits::new()).unwrap();
        let _gate = occupy(&pool, 1);
        let taken = Vec::from_iter((0..8).map(|key| fill(&lanes.lane(key))));
        assert_eq!(taken, [50, 25, 13, 6, 3, 2, 1, 0]);
        assert_eq!((pool.stats().queued, fill(&pool)), (100, 0));
    });
}

#[test]
fn held_tasks_count_against_the_pools_capacity() {
    both_orders(|order| {
        let pool = single(order, 10, RejectionPolicy::Abort);
        let lane = serial(&pool);
        let _gate = occupy(&lane, 1);
        assert_eq!((fill(&lane), fill(&pool), pool.stats().queued), (5, 5, 10));
    });
}

#[test]
fn a_capacity_of_its_own_replaces_the_half_but_not_the_pools() {
    both_orders(|order| {
        for (own, taken) in [(0, 0), (3, 3), (8, 8), (50, 10)] {
            let pool = single(order, 10, RejectionPolicy::Abort);
            let lane = pool.lane(at_most(1).queue_capacity(own)).unwrap();
            let _gate = occupy(&lane, 1);
            assert_eq!(fill(&lane), taken);
        }
    });
}

#[test]
fn an_unbounded_pool_bounds_a_lane_only_by_its_own_capacity() {
    both_orders(|order| {
        let pool = sized(order, 1, 1, 0).unbounded_queue().build().unwrap();
        let _gate = occupy(&pool, 1);
        assert_eq!(fill(&pool.lane(LaneLimits::new().queue_capacity(7)).unwrap()), 7);
        assert_eq!(fill(&serial(&pool)), 100_000);
    });
}

/// A serial lane with one task running and two waiting, which is all that it takes. The pool has
/// threads and room to spare.
struct Full {
    gate: Gate,
    lane: Lane,
    log: Log<u32>,
    pool: ThreadPool,
}

impl Full {
    fn new(order: Admission, policy: RejectionPolicy) -> Self {
        let pool = sized(order, 4, 4, 100).rejection_policy(policy).build().unwrap();
        let (lane, log) = (pool.lane(at_most(1).queue_capacity(2)).unwrap(), Log::new());
        let gate = occupy(&lane, 1);
        (1..=2).for_each(|n| lane.execute(log.task(n)).unwrap());
        Self { gate, lane, log, pool }
    }

    fn finish(&self) -> Vec<u32> {
        assert_eq!(self.log.events(), [0; 0], "a task got around its lane");
        self.gate.open();
        at_rest(&self.pool);
        self.log.events()
    }
}

#[test]
fn abort_and_a_wait_that_runs_out_give_the_task_back_and_blame_the_lane() {
    both_orders(|order| {
        for policy in [RejectionPolicy::Abort, RejectionPolicy::BlockFor(MOMENT)] {
            let full = Full::new(order, policy);
            let rejected = refused(full.lane.execute(full.log.task(3)));
            assert_eq!(rejected.reason(), RejectReason::Full);
            assert_mentions(rejected, &["full for this lane"]);
            assert_eq!((full.finish(), full.pool.stats().rejected), (vec![1, 2], 1));
        }
    });
}

#[test]
fn discard_drops_the_new_task() {
    both_orders(|order| {
        let full = Full::new(order, RejectionPolicy::Discard);
        assert!(failure(full.lane.submit(full.log.task(3)).unwrap()).is_discarded());
        assert_eq!(full.finish(), [1, 2]);
    });
}

#[test]
fn discard_oldest_evicts_from_the_same_lane() {
    both_orders(|order| {
        let pool = single(order, 6, RejectionPolicy::DiscardOldest);
        let (lanes, log) = (pool.lanes(at_most(1).queue_capacity(2)).unwrap(), Log::new());
        let gate = occupy(&pool, 1);
        (0..2).for_each(|n| lanes.lane('a').execute(log.task(('a', n))).unwrap());
        (0..5).for_each(|n| lanes.lane('b').execute(log.task(('b', n))).unwrap());
        (0..4).for_each(|n| pool.execute(log.task(('p', n))).unwrap());
        // The pool is full, and this lane has nothing of its own to give up.
        lanes.lane('c').execute(log.task(('c', 0))).unwrap();
        gate.open();
        assert_eq!(at_rest(&pool).discarded, 6);
        let mut ran = log.events();
        ran.sort_unstable();
        assert_eq!(ran, [('a', 0), ('a', 1), ('b', 3), ('b', 4), ('p', 2), ('p', 3)]);
    });
}

#[test]
fn caller_runs_and_the_blocking_policies_wait_for_room_in_the_lane() {
    both_orders(|order| {
        use RejectionPolicy::{Block, BlockFor, CallerRuns};
        for policy in [CallerRuns, Block, BlockFor(HOUR)] {
            let full = Full::new(order, policy);
            let submitter = blocked_submitter(&full.lane, full.log.task(3));
            assert_eq!(full.log.events(), [0; 0]);
            full.gate.open();
            submitter.join().unwrap().unwrap();
            assert_eq!(at_rest(&full.pool).ran_on_caller, 0);
            assert_eq!(full.log.events(), [1, 2, 3]);
        }
    });
}

#[test]
fn a_custom_policy_is_handed_the_task() {
    both_orders(|order| {
        let (handed, tasks) = std::sync::mpsc::channel::<Task>();
        let full =
            Full::new(order, RejectionPolicy::custom(move |task| handed.send(task).unwrap()));
        let handle = full.lane.submit(full.log.task(3)).unwrap();
        drop(tasks.try_recv().unwrap());
        assert!(failure(handle).is_discarded());
        assert_eq!((full.finish(), full.pool.stats().forwarded), (vec![1, 2], 1));
    });
}

#[test]
fn the_calls_that_skip_the_policy_are_refused_under_each() {
    both_orders(|order| {
        for policy in every_policy() {
            let full = Full::new(order, policy);
            assert_eq!(refused(full.lane.try_submit(|| ())).reason(), RejectReason::Full);
            assert_eq!(full.finish(), [1, 2]);
        }
    });
}

#[test]
fn a_full_lane_holds_up_no_submitter_of_another() {
    both_orders(|order| {
        let full = Full::new(order, RejectionPolicy::Block);
        let stuck = blocked_submitter(&full.lane, full.log.task(3));
        full.pool.try_submit(|| ()).unwrap().join().unwrap();
        let other = full.pool.lane(at_most(1).queue_capacity(0)).unwrap();
        let gate = occupy(&other, 1);
        let later = blocked_submitter(&other, || ());
        gate.open();
        later.join().unwrap().unwrap();
        assert!(!stuck.is_finished());
        full.gate.open();
        stuck.join().unwrap().unwrap();
    });
}

#[test]
fn a_future_waits_for_room_in_its_lane_and_a_higher_capacity_lets_it_in() {
    both_orders(|order| {
        let full = Full::new(order, RejectionPolicy::Abort);
        let (mut future, wakes) =
            (Box::pin(full.lane.submit_async(full.log.task(3))), Latch::new());
        assert!(poll_once(&mut future, &wakes.waker()).is_pending());
        full.lane.set_limits(at_most(1).queue_capacity(3)).unwrap();
        wakes.wait_for(1);
        block_on(future).unwrap();
        assert_eq!(full.finish(), [1, 2, 3]);
    });
}

#[test]
fn a_lanes_own_task_queues_past_the_capacity_and_keeps_the_order() {
    both_orders(|order| {
        for policy in [RejectionPolicy::Block, RejectionPolicy::CallerRuns] {
            let pool = sized(order, 4, 4, 2).rejection_policy(policy).build().unwrap();
            let log = Log::new();
            let own = log.clone();
            let parent = inside(&serial(&pool), move |lane| {
                (1..10).for_each(|n| lane.execute(own.task(n)).unwrap());
                own.push(0);
            });
            parent.join().unwrap();
            at_rest(&pool);
            assert_eq!(log.events(), Vec::from_iter(0..10));
        }
    });
}

#[test]
fn a_thread_that_is_started_for_a_full_lane_serves_that_lane() {
    watchdog(|| {
        let pool = sized(eager_pool::Admission::Standard, 1, 2, 8).build().unwrap();
        let (gate, other) = (occupy(&pool, 1), serial(&pool));
        other.execute(gate.task()).unwrap();
        let lane = pool.lane(LaneLimits::new().queue_capacity(0)).unwrap();
        lane.execute(gate.task()).unwrap();
        gate.wait_for(2);
        assert_eq!((lane_load(&lane), lane_load(&other)), ((1, 0), (0, 1)));
        gate.open();
    });
}
