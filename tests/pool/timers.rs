//! Timers on the real clock. Their exact times are tested on a controlled one, in `loom-tests/`.

use std::error::Error;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{mpsc, Arc};
use std::time::{Duration, Instant};
use std::{io, thread};

use eager_pool::{cancellation_requested, RejectReason, RejectionPolicy, ScheduleError};

use crate::support::*;

const NOW: Duration = Duration::ZERO;
const TICK: Duration = Duration::from_millis(1);
const FAR: Duration = Duration::from_secs(3600);

#[test]
fn a_timer_runs_on_a_worker_after_its_delay_and_gives_its_result() {
    both_orders(|order| {
        let pool = sized(order, 1, 1, 1).name("t").build().unwrap();
        let start = Instant::now();
        let task = move || (start.elapsed(), thread::current().name().unwrap().to_owned());
        let (waited, thread) = pool.schedule(MOMENT, task).unwrap().join().unwrap();
        assert!(waited >= MOMENT);
        assert_eq!(thread, "t-0");
        assert_eq!(block_on(pool.schedule(TICK, || 7).unwrap()).unwrap(), 7);
        assert!(pool.schedule(NOW, boom).unwrap().join().unwrap_err().is_panic());
        let stats = at_rest(&pool);
        assert_eq!((stats.completed, stats.panicked), (2, 1));
    });
}

#[test]
fn dropping_a_handle_cancels_nothing() {
    both_orders(|order| {
        let pool = sized(order, 1, 1, 1).build().unwrap();
        let latches = [Latch::new(), Latch::new(), Latch::new()];
        drop(pool.schedule(TICK, latches[0].task()).unwrap());
        drop(pool.schedule_at_fixed_rate(TICK, TICK, latches[1].task()).unwrap());
        drop(pool.schedule_with_fixed_delay(TICK, TICK, latches[2].task()).unwrap());
        latches.iter().zip([1, 3, 3]).for_each(|(latch, runs)| latch.wait_for(runs));
    });
}

#[test]
fn a_cancel_frees_the_closure_and_the_slot_at_every_stage() {
    both_orders(|order| {
        // Pending, waiting for room, and queued.
        for (delay, capacity, fired) in [(Duration::MAX, 1, 0), (NOW, 0, 1), (NOW, 1, 1)] {
            let pool = single(order, capacity, RejectionPolicy::Abort);
            let (gate, drops) = (occupy(&pool, 1), Latch::new());
            let timer = pool.schedule(delay, holding(drops.on_drop())).unwrap();
            eventually("it fires", || pool.stats().submitted == 1 + fired);
            let timer = timer.join_timeout(MOMENT).unwrap_err();
            assert!(timer.cancel() && timer.cancel());
            assert_eq!((drops.count(), timer.is_finished()), (1, true));
            assert!(timer.join().unwrap_err().is_cancelled());
            eventually("it is counted", || pool.stats().cancelled == fired);
            assert_eq!(pool.stats().queued, 0);
            gate.open();
            assert_eq!(at_rest(&pool).completed, 1);
        }
    });
}

#[test]
fn a_running_timer_sees_its_cancel() {
    both_orders(|order| {
        let pool = sized(order, 2, 2, 0).build().unwrap();
        let (gate, saw) = (Gate::new(), Log::new());
        let (wait, log) = (gate.task(), saw.clone());
        let task = move || {
            wait();
            log.push(cancellation_requested());
        };
        let once = pool.schedule(NOW, task.clone()).unwrap();
        let periodic = pool.schedule_at_fixed_rate(NOW, TICK, task).unwrap();
        gate.wait_for(2);
        assert!(!once.cancel() && periodic.cancel());
        gate.open();
        pause();
        assert_eq!((at_rest(&pool).completed, saw.events()), (2, vec![true, true]));
    });
}

#[test]
fn a_timer_waits_for_room_and_is_never_evicted_whatever_the_policy() {
    both_orders(|order| {
        for policy in every_policy() {
            let evicts = matches!(policy, RejectionPolicy::DiscardOldest);
            let pool = single(order, 1, policy);
            let gate = occupy(&pool, 1);
            let timers = [1, 2, 3].map(|n| pool.schedule(NOW, move || n).unwrap());
            eventually("all fire", || pool.stats().submitted == 4);
            assert_eq!(load(&pool), (1, 1, 1));
            if evicts {
                assert!(failure(pool.submit(|| ()).unwrap()).is_discarded());
            }
            gate.open();
            assert_eq!(timers.map(|timer| timer.join().unwrap()), [1, 2, 3]);
            assert_eq!(at_rest(&pool).ran_on_caller, 0);
        }
    });
}

#[test]
fn a_task_can_join_a_timer_on_a_pool_of_one_thread() {
    both_orders(|order| {
        for capacity in [0, 1] {
            let pool = single(order, capacity, RejectionPolicy::Abort);
            let outer = inside(&pool, |pool| pool.schedule(TICK, || 21).unwrap().join());
            assert_eq!(outer.join().unwrap().unwrap(), 21);
        }
    });
}

#[test]
fn a_periodic_task_that_panics_on_its_second_run_is_reported_and_goes_on() {
    both_orders(|order| {
        let (panics, runs) = (Log::new(), Latch::new());
        let log = panics.clone();
        let pool = sized(order, 1, 1, 1).on_panic(move |panic| log.push(panic_text(panic)));
        let (pool, own) = (pool.build().unwrap(), runs.clone());
        let task = move || {
            own.bump();
            if own.count() == 2 {
                boom();
            }
        };
        pool.schedule_at_fixed_rate(NOW, TICK, task).unwrap();
        runs.wait_for(4);
        assert_eq!((panics.events(), pool.stats().panicked), (vec!["boom".to_owned()], 1));
    });
}

#[test]
fn a_zero_period_is_an_error() {
    both_orders(|order| {
        let pool = sized(order, 1, 1, 1).build().unwrap();
        let errors = [
            pool.schedule_at_fixed_rate(NOW, NOW, || ()).unwrap_err(),
            pool.schedule_with_fixed_delay(NOW, NOW, || ()).unwrap_err(),
            pool.monitor(NOW, |_| ()).unwrap_err(),
        ];
        for error in errors {
            assert_mentions(error, &["period is zero"]);
        }
        assert_eq!(at_rest(&pool).submitted, 0);
    });
}

#[test]
fn every_shutdown_cancels_pending_timers_and_refuses_new_ones() {
    both_orders(|order| {
        for way in 0..3 {
            let owner = sized(order, 1, 1, 1).build().unwrap();
            let (pool, drops) = (owner.handle().clone(), Latch::new());
            let once = pool.schedule(FAR, holding(drops.on_drop())).unwrap();
            let capture = drops.on_drop();
            let periodic = pool.schedule_at_fixed_rate(FAR, FAR, move || _ = &capture).unwrap();
            match way {
                0 => pool.shutdown(),
                1 => assert!(pool.shutdown_now().is_empty()),
                _ => drop(owner),
            }
            pool.wait_terminated();
            assert_eq!((drops.count(), once.is_finished(), periodic.cancel()), (2, true, false));
            assert!(once.join().unwrap_err().is_cancelled());

            let rejected = refused(pool.schedule(NOW, || 7));
            assert_eq!((rejected.reason(), rejected.into_inner()()), (RejectReason::ShutDown, 7));
            let error = pool.schedule_with_fixed_delay(NOW, TICK, || ()).unwrap_err();
            assert!(matches!(error, ScheduleError::ShutDown));
            at_rest(&pool);
        }
    });
}

#[test]
fn a_shutdown_finishes_an_accepted_timer_and_cancels_one_that_waits_for_room() {
    both_orders(|order| {
        let pool = single(order, 1, RejectionPolicy::Abort);
        let gate = occupy(&pool, 1);
        let [accepted, waiting] = [2, 3].map(|submitted| {
            let timer = pool.schedule(NOW, || ()).unwrap();
            eventually("it fires", || pool.stats().submitted == submitted);
            timer
        });
        pool.shutdown();
        assert!(waiting.join().unwrap_err().is_cancelled());
        gate.open();
        accepted.join().unwrap();
    });
}

#[test]
fn a_refused_worker_is_reported_and_the_next_timer_runs() {
    both_orders(|order| {
        let calls = AtomicUsize::new(0);
        let pool =
            sized(order, 1, 1, 1).thread_factory(move |worker| match calls.fetch_add(1, Relaxed) {
                0 => Err(io::ErrorKind::WouldBlock.into()),
                _ => Ok(thread::spawn(|| worker.run())),
            });
        let pool = pool.build().unwrap();
        assert!(pool.schedule(NOW, || ()).unwrap().join().unwrap_err().is_discarded());
        pool.schedule(NOW, || ()).unwrap().join().unwrap();
        let stats = at_rest(&pool);
        assert_eq!((stats.rejected, stats.spawn_failures), (1, 1));
    });
}

#[test]
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
fn a_refused_timer_thread_is_an_error_at_once() {
    both_orders(|order| {
        let pool = sized(order, 1, 1, 1).stack_size(1 << 60);
        let pool =
            pool.thread_factory(|worker| Ok(thread::spawn(|| worker.run()))).build().unwrap();
        let task = pool.task().start_within(FAR);
        let reasons = [
            refused(pool.schedule(NOW, || ())).reason(),
            refused(task.execute(|| ())).reason(),
            refused(task.submit(|| ())).reason(),
            refused(block_on(task.submit_async(|| ()))).reason(),
        ];
        assert_eq!(reasons, [RejectReason::SpawnFailed; 4]);
        assert!(pool.schedule_at_fixed_rate(NOW, TICK, || ()).unwrap_err().source().is_some());
        assert!(pool.monitor(TICK, |_| ()).unwrap_err().source().is_some());
        pool.submit(|| ()).unwrap().join().unwrap();
        assert_eq!(at_rest(&pool).rejected, 4);
    });
}

#[test]
fn a_stuck_factory_or_hook_does_not_stall_other_deadlines() {
    both_orders(|order| {
        let stuck = Gate::new();
        let hook = stuck.task();
        let pool = sized(order, 1, 2, 0).on_reject(move |_| hook()).build().unwrap();
        let (stuck, busy) = (stuck, occupy(&pool, 1));
        let wait = stuck.task();
        pool.set_thread_factory(move |worker| {
            wait();
            Ok(thread::spawn(|| worker.run()))
        });
        // The first is held in the factory, and each of the others in the hook.
        let timers: Vec<_> = (0..4).map(|_| pool.schedule(TICK, || ()).unwrap()).collect();
        stuck.wait_for(4);
        stuck.open();
        busy.open();
        timers.into_iter().for_each(|timer| timer.join().unwrap());
    });
}

#[test]
fn a_timer_may_own_the_pool() {
    both_orders(|order| {
        let owner = Arc::new(sized(order, 1, 1, 1).build().unwrap());
        let pool = owner.handle().clone();
        let (release, held) = mpsc::channel::<()>();
        let timer = pool.schedule(NOW, move || drop((held.recv(), owner))).unwrap();
        drop(release);
        timer.join().unwrap();
        pool.wait_terminated();
    });
}

#[test]
fn of_a_hundred_thousand_timers_exactly_the_uncancelled_run() {
    watchdog(|| {
        let pool = eager_pool::ThreadPool::builder().threads(2).queue_capacity(16).build().unwrap();
        let ran = Latch::new();
        let far = |n: usize| FAR + TICK * (n * 7_919 % 100_003) as u32;
        let pending: Vec<_> =
            rounds(100_000).map(|n| pool.schedule(far(n), ran.task()).unwrap()).collect();
        for n in rounds(2_000) {
            pool.schedule(TICK * (n % 20) as u32, ran.task()).unwrap();
        }
        ran.wait_for(2_000);
        assert!(pending.iter().all(|timer| timer.cancel()));
        assert_eq!((at_rest(&pool).submitted, ran.count()), (2_000, 2_000));
    });
}
