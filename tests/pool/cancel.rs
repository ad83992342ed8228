//! Cancelling a task before it starts, and telling one that has.

use eager_pool::{cancellation_requested, QueueOrder, RejectionPolicy};

use crate::support::*;

/// A task that waits at `gate`, then reports whether it was asked to stop.
fn asked_to_stop(gate: &Gate) -> impl FnOnce() -> bool + Send + 'static {
    let wait = gate.task();
    move || {
        wait();
        cancellation_requested()
    }
}

#[test]
fn cancel_frees_the_slot_and_the_captures_at_once() {
    both_orders(|order| {
        let pool = single(order, 1, RejectionPolicy::Abort);
        let (gate, dropped) = (occupy(&pool, 1), Latch::new());
        let handle = pool.submit(holding(dropped.on_drop())).unwrap();
        assert!(handle.cancel());
        assert_eq!((dropped.count(), load(&pool)), (1, (1, 1, 0)));
        assert!(failure(handle).is_cancelled());
        pool.execute(|| ()).unwrap();
        gate.open();
        let stats = at_rest(&pool);
        assert_eq!((stats.completed, stats.cancelled), (2, 1));
    });
}

#[test]
fn the_tasks_around_cancelled_ones_keep_their_order() {
    both_orders(|order| {
        for queue_order in [QueueOrder::Fifo, QueueOrder::Priority] {
            let pool = sized(order, 1, 1, 300).queue_order(queue_order).build().unwrap();
            let (gate, log) = (occupy(&pool, 1), Log::new());
            let handles = Vec::from_iter((0..300).map(|id| pool.submit(log.task(id)).unwrap()));
            let survives = |id: &usize| id % 7 == 3;
            for id in (0..300).filter(|id| !survives(id)) {
                assert!(handles[id].cancel());
            }
            assert_eq!(pool.stats().queued, 43);
            gate.open();
            assert_eq!(at_rest(&pool).cancelled, 257);
            assert_eq!(log.events(), Vec::from_iter((0..300).filter(survives)));
        }
    });
}

#[test]
fn cancel_is_true_for_a_task_that_was_already_never_going_to_run() {
    both_orders(|order| {
        let pool = single(order, 1, RejectionPolicy::Discard);
        let gate = occupy(&pool, 1);
        let [queued, discarded] = [(); 2].map(|()| pool.submit(|| ()).unwrap());
        assert!(queued.cancel() && queued.cancel());
        assert!(discarded.cancel());
        assert!(failure(discarded).is_discarded());
        gate.open();
        let stats = at_rest(&pool);
        assert_eq!((stats.cancelled, stats.discarded), (1, 1));
    });
}

#[test]
fn cancelling_a_promised_task_frees_its_worker() {
    both_orders(|order| {
        let starting = Gate::new();
        let pool = sized(order, 1, 1, 0).on_thread_start(starting.task()).build().unwrap();
        assert!(pool.submit(|| ()).unwrap().cancel());
        assert_eq!(load(&pool), (1, 0, 0));
        let next = pool.submit(|| 7).unwrap();
        starting.open();
        assert_eq!(next.join().unwrap(), 7);
    });
}

#[test]
fn cancel_wakes_whoever_awaits_the_handle() {
    both_orders(|order| {
        let pool = single(order, 1, RejectionPolicy::Abort);
        let (_gate, wakes) = (occupy(&pool, 1), Latch::new());
        let mut handle = pool.submit(|| ()).unwrap();
        assert!(poll_once(&mut handle, &wakes.waker()).is_pending());
        handle.cancel();
        wakes.wait_for(1);
        assert!(block_on(handle).unwrap_err().is_cancelled());
    });
}

#[test]
fn a_finished_task_keeps_its_result() {
    both_orders(|order| {
        let pool = single(order, 1, RejectionPolicy::Abort);
        let (completed, panicked) = (pool.submit(|| 7).unwrap(), pool.submit(boom).unwrap());
        pool.wait_idle();
        assert!(!completed.cancel() && !panicked.cancel());
        assert_eq!(completed.join().unwrap(), 7);
        assert!(failure(panicked).is_panic());
        assert_eq!(at_rest(&pool).cancelled, 0);
    });
}

#[test]
fn a_running_task_sees_its_own_cancel_and_no_other_task_does() {
    both_orders(|order| {
        let pool = sized(order, 2, 2, 2).build().unwrap();
        let (gate, neighbours_gate) = (Gate::new(), Gate::new());
        let target = pool.submit(asked_to_stop(&gate)).unwrap();
        let neighbour = pool.submit(asked_to_stop(&neighbours_gate)).unwrap();
        gate.wait_for(1);
        neighbours_gate.wait_for(1);
        let later = Log::new();
        let seen = later.clone();
        pool.execute(move || seen.push(cancellation_requested())).unwrap();
        let successor = pool.submit(cancellation_requested).unwrap();

        assert!(!target.cancel());
        assert!(!target.is_finished() && !cancellation_requested());
        gate.open();
        assert!(target.join().unwrap());
        assert!(!successor.join().unwrap());
        neighbours_gate.open();
        assert!(!neighbour.join().unwrap());
        assert_eq!((at_rest(&pool).cancelled, later.events()), (0, vec![false]));
    });
}

#[test]
fn a_child_run_by_its_cancelled_parent_has_a_flag_of_its_own() {
    both_orders(|order| {
        let pool = single(order, 1, RejectionPolicy::Abort);
        let gate = Gate::new();
        let wait = gate.task();
        let parent = inside(&pool, move |pool| {
            wait();
            let child = pool.submit(cancellation_requested).unwrap().join().unwrap();
            (child, cancellation_requested())
        });
        gate.wait_for(1);
        parent.cancel();
        gate.open();
        assert_eq!(parent.join().unwrap(), (false, true));
    });
}

#[test]
fn running_tasks_see_shutdown_now_but_not_shutdown() {
    both_orders(|order| {
        for now in [false, true] {
            let pool = sized(order, 2, 2, 0).rejection_policy(RejectionPolicy::CallerRuns);
            let pool = pool.build().unwrap();
            let (gate, log) = (Gate::new(), Log::new());
            let submitted = pool.submit(asked_to_stop(&gate)).unwrap();
            let (task, seen) = (asked_to_stop(&gate), log.clone());
            pool.execute(move || seen.push(task())).unwrap();
            let task = asked_to_stop(&gate);
            let on_caller = elsewhere(&pool, |pool| pool.submit(task).unwrap().join().unwrap());
            gate.wait_for(3);

            match now {
                true => drop(pool.shutdown_now()),
                false => pool.shutdown(),
            }
            gate.open();
            assert_eq!((submitted.join().unwrap(), on_caller.join().unwrap()), (now, now));
            pool.wait_terminated();
            assert_eq!(log.events(), [now]);
        }
    });
}

#[test]
fn cancel_on_drop_cancels_a_waiting_task_and_tells_a_running_one() {
    both_orders(|order| {
        let pool = single(order, 1, RejectionPolicy::Abort);
        let (gate, log) = (Gate::new(), Log::new());
        let (task, seen) = (asked_to_stop(&gate), log.clone());
        let running = pool.submit(move || seen.push(task())).unwrap().cancel_on_drop();
        gate.wait_for(1);
        let waiting = pool.submit(log.task(false)).unwrap().cancel_on_drop();
        assert_eq!(load(&pool), (1, 1, 1));
        drop((running, waiting));
        assert_eq!(load(&pool), (1, 1, 0));
        gate.open();
        assert_eq!((at_rest(&pool).cancelled, log.events()), (1, vec![true]));
    });
}

#[test]
fn cancel_on_drop_does_not_get_in_the_way_of_joining() {
    both_orders(|order| {
        let pool = single(order, 1, RejectionPolicy::Abort);
        let gate = occupy(&pool, 1);
        let handle = pool.submit(|| 7).unwrap().cancel_on_drop();
        let handle = handle.join_timeout(MOMENT).unwrap_err();
        gate.open();
        assert_eq!(handle.join().unwrap(), 7);
    });
}

#[test]
fn a_cancel_that_races_the_start_tells_the_truth() {
    both_orders(|order| {
        let pool = sized(order, 2, 2, 0).build().unwrap();
        let (ran, mut cancelled) = (Latch::new(), 0);
        for round in rounds(2_000) {
            let handle = pool.submit(ran.task()).unwrap();
            (0..round % 100).for_each(|_| std::hint::spin_loop());
            let stopped = handle.cancel();
            assert_eq!(handle.join().is_err(), stopped);
            cancelled += usize::from(stopped);
        }
        assert_eq!(at_rest(&pool).cancelled, cancelled as u64);
        assert_eq!(ran.count(), 2_000 - cancelled);
    });
}
