//! `shutdown`, `shutdown_now` and termination.

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use eager_pool::{Handle, QueueOrder, RejectReason, RejectionPolicy, Task};

use crate::support::*;

#[test]
fn shutdown_returns_at_once_and_the_accepted_tasks_finish() {
    both_orders(|order| {
        let pool = single(order, 2, RejectionPolicy::Abort);
        let gate = occupy(&pool, 1);
        pool.execute(|| ()).unwrap();
        let queued = pool.submit(|| 7).unwrap();
        assert!(!pool.is_shutdown() && !pool.is_terminated());

        pool.shutdown();
        assert!(pool.is_shutdown() && !pool.is_terminated());
        assert_eq!(load(&pool), (1, 1, 2));

        gate.open();
        pool.wait_terminated();
        assert!(pool.is_shutdown() && pool.is_terminated() && queued.is_finished());
        assert_eq!((load(&pool), pool.stats().completed), ((0, 0, 0), 3));
    });
}

#[test]
fn after_shutdown_every_policy_gives_the_task_back() {
    both_orders(|order| {
        for policy in every_policy() {
            let builder = sized(order, 1, 1, 0).name("mail").rejection_policy(policy);
            let pool = builder.build().unwrap();
            let gate = occupy(&pool, 1);
            pool.shutdown();
            for _while_draining_then_terminated in 0..2 {
                let reasons = [
                    refused(pool.execute(|| ())).reason(),
                    refused(pool.try_execute(|| ())).reason(),
                    refused(pool.try_submit(|| ())).reason(),
                    refused(block_on(pool.submit_async(|| ()))).reason(),
                ];
                assert_eq!(reasons, [RejectReason::ShutDown; 4]);
                let rejected = refused(pool.submit(|| 7));
                assert_mentions(&rejected, &["mail", "shut down"]);
                assert!(!rejected.to_string().contains("dropped"));
                assert_eq!(rejected.into_inner()(), 7);
                gate.open();
                pool.wait_terminated();
            }
            assert_eq!(at_rest(&pool).rejected, 10);
        }
    });
}

#[test]
fn a_running_task_may_submit_after_shutdown_but_not_after_shutdown_now() {
    both_orders(|order| {
        let pool = single(order, 2, RejectionPolicy::Abort);
        let parent = inside(&pool, |pool| {
            pool.shutdown();
            assert_eq!(pool.submit(|| 7).unwrap().join().unwrap(), 7);
            pool.shutdown_now();
            pool.shutdown();
            refused(pool.execute(|| ())).reason()
        });
        assert_eq!(parent.join().unwrap(), RejectReason::ShutDown);
    });
}

#[test]
fn a_child_submitted_after_shutdown_gets_a_worker_of_its_own() {
    both_orders(|order| {
        let pool = sized(order, 2, 2, 2).prestart(true).build().unwrap();
        let parent = inside(&pool, |pool| {
            pool.shutdown();
            pause();
            let ran = Latch::new();
            pool.execute(ran.task()).unwrap();
            ran.wait_for(1);
        });
        parent.join().unwrap();
        pool.wait_terminated();
        assert_eq!(at_rest(&pool).completed, 2);
    });
}

#[test]
fn a_task_of_another_pool_is_refused_after_shutdown() {
    both_orders(|order| {
        let other = single(order, 0, RejectionPolicy::Abort);
        let pool = single(order, 1, RejectionPolicy::Abort);
        let (_gate, target) = (occupy(&pool, 1), pool.handle().clone());
        pool.shutdown();
        let reason = other.submit(move || refused(target.execute(|| ())).reason());
        assert_eq!(reason.unwrap().join().unwrap(), RejectReason::ShutDown);
    });
}

#[test]
fn a_task_that_resubmits_itself_stops_by_checking_is_shutdown() {
    fn repeat(pool: &Handle, runs: Latch) {
        inside(pool, |pool| {
            runs.bump();
            if !pool.is_shutdown() {
                repeat(pool, runs);
            }
        });
    }

    both_orders(|order| {
        let pool = single(order, 1, RejectionPolicy::Abort);
        let runs = Latch::new();
        repeat(&pool, runs.clone());
        runs.wait_for(10);
        pool.shutdown();
        pool.wait_terminated();
        assert_eq!(at_rest(&pool).completed, runs.count() as u64);
    });
}

#[test]
fn shutdown_now_returns_the_plain_tasks_in_order_and_cancels_the_rest() {
    both_orders(|order| {
        for (queue_order, expected) in
            [(QueueOrder::Fifo, [1, 3, 2]), (QueueOrder::Priority, [3, 2, 1])]
        {
            let pool = sized(order, 1, 1, 8).queue_order(queue_order).build().unwrap();
            let (gate, log, dropped) = (occupy(&pool, 1), Log::new(), Latch::new());
            let handle = pool.submit(holding(dropped.on_drop())).unwrap();
            for id in [1, 3, 2] {
                pool.task().priority(id).execute(log.task(id)).unwrap();
            }
            pool.submit(|| ()).unwrap().cancel();

            let tasks = pool.shutdown_now();
            assert!(pool.is_shutdown() && !pool.is_terminated());
            assert_eq!((dropped.count(), load(&pool)), (1, (1, 1, 0)));
            assert!(failure(handle).is_cancelled());
            assert!(pool.shutdown_now().is_empty());
            gate.open();
            pool.wait_terminated();
            assert!(log.events().is_empty());

            tasks.into_iter().for_each(Task::run);
            assert_eq!(log.events(), expected);
            let stats = at_rest(&pool);
            assert_eq!((stats.completed, stats.cancelled), (1, 5));
        }
    });
}

#[test]
fn shutdown_now_takes_a_task_that_was_promised_but_has_not_started() {
    both_orders(|order| {
        let starting = Gate::new();
        let pool = sized(order, 1, 1, 0).on_thread_start(starting.task()).build().unwrap();
        pool.execute(|| ()).unwrap();
        assert_eq!(pool.shutdown_now().len(), 1);
        starting.open();
        pool.wait_terminated();
        assert_eq!(at_rest(&pool).cancelled, 1);
    });
}

#[test]
fn shutdown_now_cuts_a_drain_short_and_wakes_a_joiner() {
    both_orders(|order| {
        let pool = single(order, 1, RejectionPolicy::Abort);
        let _gate = occupy(&pool, 1);
        let queued = pool.submit(|| ()).unwrap();
        let joiner = thread::spawn(|| queued.join());
        pool.shutdown();
        pause();
        assert!(pool.shutdown_now().is_empty());
        assert!(joiner.join().unwrap().unwrap_err().is_cancelled());
    });
}

#[test]
fn on_terminated_runs_once_whatever_the_pool_was_doing() {
    both_orders(|order| {
        for (workers, busy) in [(0, 0), (3, 0), (3, 2)] {
            let terminated = Latch::new();
            let builder = sized(order, workers, 3, 0).on_terminated(terminated.task());
            let pool = builder.prestart(true).build().unwrap();
            let gate = occupy(&pool, busy);
            let stoppers = [(); 2].map(|()| elsewhere(&pool, Handle::shutdown));
            pool.shutdown_now();
            stoppers.into_iter().for_each(|thread| thread.join().unwrap());
            if busy > 0 {
                assert_eq!(terminated.count(), 0);
            }
            gate.open();
            pool.wait_terminated();
            assert_eq!((terminated.count(), load(&pool)), (1, (0, 0, 0)));

            pool.shutdown();
            pool.shutdown_now();
            assert!(pool.is_terminated());
            drop(pool);
            assert_eq!(terminated.count(), 1);
        }
    });
}

#[test]
fn an_idle_pool_is_not_terminated() {
    both_orders(|order| {
        let pool = single(order, 0, RejectionPolicy::Abort);
        let start = Instant::now();
        assert!(!pool.wait_terminated_timeout(MOMENT));
        assert!(start.elapsed() >= MOMENT);
        assert!(!pool.is_shutdown());
    });
}

#[test]
fn termination_wakes_every_thread_and_future_that_waits_for_it() {
    both_orders(|order| {
        let pool = single(order, 0, RejectionPolicy::Abort);
        let gate = occupy(&pool, 1);
        let waits: [fn(&Handle); 3] = [
            Handle::wait_terminated,
            |pool| assert!(pool.wait_terminated_timeout(Duration::MAX)),
            |pool| block_on(pool.terminated()),
        ];
        let waiters = waits.map(|wait| elsewhere(&pool, wait));
        let (stale, latest) = (Latch::new(), Latch::new());
        let mut future = Box::pin(pool.terminated());
        assert!(poll_once(&mut future, &stale.waker()).is_pending());
        assert!(poll_once(&mut future, &latest.waker()).is_pending());
        let mut abandoned = Box::pin(pool.terminated());
        assert!(poll_once(&mut abandoned, &stale.waker()).is_pending());
        drop(abandoned);

        pool.shutdown();
        assert!(!pool.wait_terminated_timeout(MOMENT));
        assert!(!waiters.iter().any(|thread| thread.is_finished()));
        gate.open();
        waiters.into_iter().for_each(|thread| thread.join().unwrap());
        latest.wait_for(1);
        assert!(poll_once(&mut future, &latest.waker()).is_ready());
        assert_eq!(stale.count(), 0);

        assert!(pool.wait_terminated_timeout(Duration::ZERO));
        block_on(pool.terminated());
    });
}

#[test]
fn every_task_that_races_a_shutdown_meets_one_fate() {
    both_orders(|order| {
        for round in rounds(30) {
            let builder = sized(order, 1, 3, 4).rejection_policy(RejectionPolicy::Block);
            let pool = builder.build().unwrap();
            let ran = Latch::new();
            let submitters = [(); 2].map(|()| {
                let task = ran.task();
                elsewhere(&pool, move |pool| {
                    (0..200).take_while(|_| pool.execute(task.clone()).is_ok()).count()
                })
            });
            ran.wait_for(round);
            let mut returned = 0;
            match round % 2 {
                0 => pool.shutdown(),
                _ => returned = pool.shutdown_now().len(),
            }
            pool.wait_terminated();
            let ran_by_termination = ran.count();
            let accepted: usize = submitters.map(|thread| thread.join().unwrap()).iter().sum();
            assert_eq!(accepted, ran_by_termination + returned);
            assert_eq!(at_rest(&pool).cancelled, returned as u64);
        }
    });
}

#[test]
fn a_hook_may_not_submit_during_a_drain() {
    both_orders(|order| {
        let (slot, reasons) = (Arc::new(OnceLock::<Handle>::new()), Log::new());
        let (own, log) = (slot.clone(), reasons.clone());
        let pool = sized(order, 1, 1, 1)
            .on_thread_stop(move || {
                log.push(own.get().unwrap().execute(|| ()).map_err(|refusal| refusal.reason()));
            })
            .prestart(true)
            .build()
            .unwrap();
        slot.set(pool.handle().clone()).unwrap();
        drop(pool);
        assert_eq!(reasons.events(), [Err(RejectReason::ShutDown)]);
    });
}

#[test]
fn cancel_is_true_for_a_task_that_shutdown_now_has_yet_to_drop() {
    both_orders(|order| {
        let pool = single(order, 2, RejectionPolicy::Abort);
        let (_gate, dropping) = (occupy(&pool, 1), Gate::new());
        let _first = pool.submit(holding(OnDrop::new(dropping.task()))).unwrap();
        let second = pool.submit(|| ()).unwrap();
        let closer = elsewhere(&pool, Handle::shutdown_now);
        dropping.wait_for(1);
        assert!(second.cancel() && !second.is_finished());
        dropping.open();
        closer.join().unwrap();
    });
}

#[test]
fn a_task_whose_worker_is_being_spawned_comes_back_after_shutdown_now() {
    both_orders(|order| {
        let answering = Gate::new();
        let hold = answering.task();
        let pool = sized(order, 1, 1, 1)
            .thread_factory(move |worker| {
                hold();
                thread::Builder::new().spawn(|| worker.run())
            })
            .build()
            .unwrap();
        let submitter = elsewhere(&pool, |pool| refused(pool.execute(|| ())).reason());
        answering.wait_for(1);
        assert!(pool.shutdown_now().is_empty());
        answering.open();
        assert_eq!(submitter.join().unwrap(), RejectReason::ShutDown);
        assert_eq!(at_rest(&pool).rejected, 1);
    });
}
