//! Timers on the real clock. Their exact times are tested on a controlled one, in `loom-tests/`.

use std::error::Error;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{mpsc, Arc};
use std::time::{Duration, Instant};
use std::{io, thread};

use eager_pool::{
    cancellation_requested, Handle, RejectReason, RejectionPolicy, ScheduleError, Scheduled,
};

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
fn a_timer_that_a_worker_joins_while_it_waits_for_room_is_counted_once() {
    both_orders(|order| {
        let full = Latch::new();
        let count = full.task();
        let pool = sized(order, 1, 1, 0).on_reject(move |_| count()).build().unwrap();
        let found_full = full.clone();
        let outer = inside(&pool, move |pool| {
            let timer = pool.schedule(NOW, || ()).unwrap();
            found_full.wait_for(1);
            timer.join().unwrap();
        });
        outer.join().unwrap();
        let stats = at_rest(&pool);
        assert_eq!((stats.submitted, stats.completed, full.count()), (2, 2, 1));
    });
}

#[test]
fn timers_and_batches_get_their_turn_on_a_pool_that_never_has_room() {
    fn again(pool: &Handle) {
        let own = pool.clone();
        if !pool.is_shutdown() {
            pool.execute(move || again(&own)).unwrap();
        }
    }

    both_orders(|order| {
        let pool = single(order, 2, RejectionPolicy::Block);
        inside(&pool, |pool| (0..8).for_each(|_| again(pool))).join().unwrap();
        let ticks = Latch::new();
        pool.schedule_at_fixed_rate(NOW, TICK, ticks.task()).unwrap();
        ticks.wait_for(5);
        assert_eq!(pool.scope(|s| s.spawn(|| 42).join().unwrap()), 42);
        assert_eq!(pool.map(0..10, |n| n).flatten().count(), 10);
    });
}

#[test]
fn a_future_that_nobody_polls_holds_up_neither_a_timer_nor_a_map() {
    both_orders(|order| {
        for use_map in [false, true] {
            let pool = sized(order, 2, 2, 0).build().unwrap();
            let (gate, own) = (occupy(&pool, 1), Gate::new());
            let (wait, other) = (own.task(), occupy(&pool, 1));
            // More of them than there will be finishes, each of which wakes one more.
            let mut futures: Vec<_> = (0..32).map(|_| Box::pin(pool.submit_async(|| ()))).collect();
            for future in &mut futures {
                assert!(poll_once(future, &waker(|| ())).is_pending());
            }
            let user = elsewhere(&pool, move |pool| match use_map {
                true => pool.map(0..2, move |_| wait()).for_each(Result::unwrap),
                false => {
                    let timers = [(); 2].map(|()| pool.schedule(NOW, wait.clone()).unwrap());
                    timers.into_iter().for_each(|timer| timer.join().unwrap());
                }
            });
            eventually("it waits", || pool.stats().submitted > 34);
            for (gate, running) in [(gate, 1), (other, 2)] {
                pause();
                gate.open();
                own.wait_for(running);
            }
            own.open();
            user.join().unwrap();
        }
    });
}

#[test]
fn timers_and_batches_wait_for_a_busy_worker_if_no_other_can_start() {
    both_orders(|order| {
        let pool = sized(order, 1, 4, 0).build().unwrap();
        let gate = occupy(&pool, 1);
        pool.set_thread_factory(|_| Err(io::Error::other("no more threads")));
        let timer = pool.schedule(NOW, || ()).unwrap();
        eventually("the timer is refused a thread", || pool.stats().spawn_failures == 1);
        let map = elsewhere(&pool, |pool| pool.map(0..100, |n| n).flatten().count());
        eventually("and the map", || pool.stats().spawn_failures >= 2);
        pause();
        assert_eq!((pool.stats().spawn_failures, timer.is_finished()), (2, false));
        gate.open();
        timer.join().unwrap();
        assert_eq!((map.join().unwrap(), at_rest(&pool).submitted), (100, 102));
    });
}

#[test]
fn cancel_on_drop_calls_a_timer_off_and_outlasts_a_timeout() {
    both_orders(|order| {
        let (pool, drops) = (sized(order, 1, 1, 1).build().unwrap(), Latch::new());
        let timer = pool.schedule(FAR, holding(drops.on_drop())).unwrap().cancel_on_drop();
        let timer = timer.join_timeout(NOW).unwrap_err();
        assert_eq!(drops.count(), 0);
        drop(timer);
        assert_eq!(drops.count(), 1);
        assert_eq!(pool.schedule(TICK, || 7).unwrap().cancel_on_drop().join().unwrap(), 7);
    });
}

#[test]
fn timers_that_will_not_run_are_dropped_before_the_pool_terminates() {
    both_orders(|order| {
        for way in 0..3 {
            let log = Log::new();
            let builder = sized(order, 1, 1, 1).cancel_timers_at_shutdown(way != 1);
            let pool = builder.on_terminated(log.task("end")).build().unwrap();
            let [once, periodic] = [(); 2].map(|()| OnDrop::new(log.task("drop")));
            pool.schedule(FAR, holding(once)).unwrap();
            pool.schedule_at_fixed_rate(FAR, FAR, move || _ = &periodic).unwrap();
            match way {
                0 => pool.shutdown(),
                1 => drop(pool.shutdown_now()),
                _ => drop(pool),
            }
            assert_eq!(log.events(), ["drop", "drop", "end"]);
        }
    });
}

#[test]
fn a_shutdown_can_cancel_a_timer_that_owns_the_pool() {
    both_orders(|order| {
        let owner = sized(order, 1, 1, 1).build().unwrap();
        let pool = owner.handle().clone();
        pool.schedule(Duration::MAX, holding(owner)).unwrap();
        pool.shutdown();
        assert!(pool.is_terminated());
    });
}

#[test]
fn at_most_256_timer_threads_get_stuck() {
    watchdog(|| {
        let pool = eager_pool::ThreadPool::builder().threads(1).build().unwrap();
        let (busy, stuck) = (occupy(&pool, 1), Gate::new());
        let drops = Latch::new();
        for _ in 0..300 {
            let (wait, count) = (stuck.task(), drops.task());
            let task = holding(OnDrop::new(move || {
                // A slow submit drops the task itself.
                if thread::current().name() == Some("eager-pool-timer") {
                    wait();
                }
                count();
            }));
            pool.task().start_within(10 * MOMENT).execute(task).unwrap();
        }
        stuck.wait_for(256);
        (0..10).for_each(|_| pause());
        assert_eq!(stuck.arrived(), 256);
        stuck.open();
        drops.wait_for(300);
        busy.open();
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
        assert_mentions(panic_of(|| pool.monitor(NOW, |_| ())), &["period is zero"]);
        let errors = [
            pool.schedule_at_fixed_rate(NOW, NOW, || ()).unwrap_err(),
            pool.schedule_with_fixed_delay(NOW, NOW, || ()).unwrap_err(),
        ];
        for error in errors {
            assert_mentions(error, &["period is zero"]);
        }
        assert_eq!(at_rest(&pool).submitted, 0);
    });
}

#[test]
fn a_shutdown_that_cancels_pending_timers_counts_them_and_refuses_new_ones() {
    both_orders(|order| {
        for way in 0..3 {
            let owner = sized(order, 1, 1, 1).cancel_timers_at_shutdown(way != 1).build().unwrap();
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
            assert_eq!(at_rest(&pool).cancelled, 1);
        }
    });
}

#[test]
fn cancel_timers_at_shutdown_spares_a_queued_timer_but_not_one_that_waits_for_room() {
    both_orders(|order| {
        let pool = sized(order, 1, 1, 1).cancel_timers_at_shutdown(true).build().unwrap();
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
        assert_eq!((stats.discarded, stats.spawn_failures), (1, 1));
    });
}

#[test]
fn a_refused_timer_thread_is_an_error_at_once() {
    both_orders(|order| {
        let pool = sized(order, 1, 1, 1).stack_size(IMPOSSIBLE_STACK);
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

#[test]
fn cancel_on_drop_stops_a_periodic_task_but_a_clone_of_its_handle_does_not() {
    both_orders(|order| {
        let (pool, runs, drops) =
            (sized(order, 1, 1, 1).build().unwrap(), Latch::new(), Latch::new());
        let (run, capture) = (runs.task(), drops.on_drop());
        let task = move || (run(), _ = &capture).0;
        let periodic = pool.schedule_at_fixed_rate(NOW, TICK, task).unwrap().cancel_on_drop();
        drop(periodic.clone());
        runs.wait_for(runs.count() + 3);
        drop(periodic);
        drops.wait_for(1);
    });
}

#[test]
fn a_deadline_resolves_before_a_crowd_of_due_timers_has_been_submitted() {
    const CROWD: usize = 40_000;
    watchdog(|| {
        let pool = eager_pool::ThreadPool::builder().threads(1);
        let pool = pool.queue_capacity(1_024).build().unwrap();
        let _busy = occupy(&pool, 1);
        // The crowd falls due together, and the deadline just after. A machine that is too slow to
        // set them all by then tries again with more time.
        let mut lead = Duration::from_secs(1);
        let (due, _timers) = loop {
            let due = Instant::now() + lead;
            let set = |_| pool.schedule(due.checked_duration_since(Instant::now())?, || ()).ok();
            let timers = rounds(CROWD).map_while(set).map(Scheduled::cancel_on_drop);
            let timers: Vec<_> = timers.collect();
            if timers.len() == CROWD && Instant::now() + 20 * MOMENT < due {
                break (due, timers);
            }
            lead *= 2;
        };
        let (report, left) = mpsc::channel();
        let own = pool.handle().clone();
        let on_expiry = OnDrop::new(move || _ = report.send(own.stats().pending_timers));
        let limit = due.saturating_duration_since(Instant::now()) + TICK;
        pool.task().start_within(limit).execute(holding(on_expiry)).unwrap();
        // A long lead isn't a hang.
        rounds(usize::MAX).take_while(|_| Instant::now() < due).for_each(|_| pause());
        assert!(left.recv_timeout(patience()).unwrap() > 0, "it waited for every timer");
    });
}

#[test]
fn a_timer_can_be_cancelled_and_joined_while_a_shutdown_drops_an_earlier_one() {
    both_orders(|order| {
        let (pool, dropped) = (sized(order, 1, 1, 1).build().unwrap(), Latch::new());
        let later = pool.schedule(2 * FAR, holding(dropped.on_drop())).unwrap();
        let (later, log) = (std::sync::Mutex::new(Some(later)), Log::new());
        let seen = log.clone();
        let guard = OnDrop::new(move || {
            let later = later.lock().unwrap().take().unwrap();
            seen.push((later.cancel(), dropped.count(), later.join().is_err()));
        });
        pool.schedule(FAR, holding(guard)).unwrap();
        pool.shutdown_now();
        assert_eq!(log.events(), [(true, 1, true)]);
    });
}

#[test]
fn cancel_on_drop_outlasts_a_join_that_times_out_and_reaches_a_queued_timer() {
    both_orders(|order| {
        let (pool, dropped) = (sized(order, 1, 1, 1).build().unwrap(), Latch::new());
        let _gate = occupy(&pool, 1);
        let timer = pool.schedule(NOW, holding(dropped.on_drop())).unwrap().cancel_on_drop();
        eventually("the timer is queued", || pool.stats().queued == 1);
        let timer = timer.join_timeout(TICK).unwrap_err();
        assert_eq!(dropped.count(), 0);
        drop(timer);
        assert_eq!(dropped.count(), 1);
        eventually("its place is free", || pool.stats().queued == 0);
    });
}
