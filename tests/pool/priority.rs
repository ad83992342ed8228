//! Tasks with priorities.

use std::cmp::Reverse;

use eager_pool::{Admission, QueueOrder, RejectReason, RejectionPolicy, ThreadPool};

use crate::support::*;

fn by_priority(order: Admission, capacity: usize, policy: RejectionPolicy) -> ThreadPool {
    let builder = sized(order, 1, 1, capacity).queue_order(QueueOrder::Priority);
    builder.rejection_policy(policy).build().unwrap()
}

#[test]
fn higher_goes_first_and_equals_keep_their_order_however_they_were_submitted() {
    both_orders(|order| {
        let pool = by_priority(order, 100, RejectionPolicy::Abort);
        let (gate, log) = (occupy(&pool, 1), Log::new());
        let priorities = [0, i32::MAX, -1, 5, i32::MIN, 5, 1];
        let mut tasks = Vec::from_iter((0..84).map(|id| (priorities[id % 7], id)));
        for &(priority, id) in &tasks {
            let (options, task) = (pool.task().priority(priority), log.task((priority, id)));
            match id % 6 {
                0 => options.execute(task).unwrap(),
                1 => drop(options.submit(task).unwrap()),
                2 => options.try_execute(task).unwrap(),
                3 => drop(options.try_submit(task).unwrap()),
                4 => options.try_execute_with(task, |task| task()).unwrap(),
                _ => drop(block_on(options.submit_async(task)).unwrap()),
            }
        }
        gate.open();
        at_rest(&pool);
        tasks.sort_by_key(|&(priority, _)| Reverse(priority));
        assert_eq!(log.events(), tasks);
    });
}

#[test]
fn a_plain_task_has_priority_zero() {
    both_orders(|order| {
        let pool = by_priority(order, 5, RejectionPolicy::Abort);
        let (gate, log) = (occupy(&pool, 1), Log::new());
        pool.task().priority(-1).execute(log.task(5)).unwrap();
        pool.execute(log.task(2)).unwrap();
        pool.task().priority(0).execute(log.task(3)).unwrap();
        pool.task().execute(log.task(4)).unwrap();
        pool.task().priority(1).execute(log.task(1)).unwrap();
        gate.open();
        at_rest(&pool);
        assert_eq!(log.events(), [1, 2, 3, 4, 5]);
    });
}

#[test]
fn a_fifo_pool_ignores_priorities_when_it_runs_and_when_it_evicts() {
    both_orders(|order| {
        let pool = single(order, 3, RejectionPolicy::DiscardOldest);
        let (gate, log) = (occupy(&pool, 1), Log::new());
        for priority in [9, 2, 3, 1] {
            pool.task().priority(priority).execute(log.task(priority)).unwrap();
        }
        gate.open();
        at_rest(&pool);
        assert_eq!(log.events(), [2, 3, 1]);
    });
}

#[test]
fn urgency_does_not_make_room_in_a_full_queue() {
    both_orders(|order| {
        let pool = by_priority(order, 1, RejectionPolicy::Abort);
        let _gate = occupy(&pool, 1);
        pool.execute(|| ()).unwrap();
        let rejected = refused(pool.task().priority(i32::MAX).execute(|| ()));
        assert_eq!(rejected.reason(), RejectReason::Full);
    });
}

#[test]
fn discard_oldest_evicts_the_oldest_of_the_least_urgent() {
    both_orders(|order| {
        let pool = by_priority(order, 3, RejectionPolicy::DiscardOldest);
        let (gate, log) = (occupy(&pool, 1), Log::new());
        let submit =
            |priority, name| pool.task().priority(priority).submit(log.task(name)).unwrap();
        submit(5, "middling");
        let (older, newer) = (submit(1, "older"), submit(1, "newer"));

        submit(9, "urgent");
        assert!(failure(older).is_discarded());
        assert!(failure(submit(0, "lower than all")).is_discarded());
        assert!(!newer.is_finished());
        submit(1, "equal");
        assert!(failure(newer).is_discarded());

        gate.open();
        assert_eq!(at_rest(&pool).discarded, 3);
        assert_eq!(log.events(), ["urgent", "middling", "equal"]);
    });
}

#[test]
fn a_task_keeps_its_priority_while_it_waits_for_room() {
    both_orders(|order| {
        let pool = by_priority(order, 2, RejectionPolicy::Block);
        let (gate, log) = (occupy(&pool, 1), Log::new());
        pool.execute(log.task("plain")).unwrap();
        let filler = pool.submit(|| ()).unwrap();
        let task = log.task("urgent");
        let submitter = elsewhere(&pool, |pool| pool.task().priority(1).execute(task).unwrap());
        eventually("the submitter arrives", || pool.stats().submitted == 4);
        filler.cancel();
        submitter.join().unwrap();
        gate.open();
        at_rest(&pool);
        assert_eq!(log.events(), ["urgent", "plain"]);
    });
}
