//! The process forks. Each test runs in a process of its own, so that no other's threads hold locks.

// Elsewhere, the standard library's own threads aren't fit for use after a fork.
#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

#[path = "pool/process.rs"]
mod process;
#[path = "pool/support.rs"]
mod support;

use std::panic::{catch_unwind, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use eager_pool::{
    global, Admission, Handle, LaneLimits, RejectReason, RejectionPolicy, Settings, ThreadPool,
};
use process::*;
use support::*;

/// Runs `body` in a forked child, which must then get through `exit`.
#[track_caller]
fn in_a_fork(body: impl FnOnce()) {
    // SAFETY: these take integers and a valid pointer. The child never returns to its caller.
    unsafe {
        let child = libc::fork();
        assert!(child >= 0);
        if child == 0 {
            libc::alarm(patience().as_secs().max(1) as u32);
            libc::exit(catch_unwind(AssertUnwindSafe(body)).is_err().into());
        }
        let mut status = 0;
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
        assert_ne!(status, libc::SIGALRM, "the child hung");
        assert_eq!(status, 0, "the child failed");
    }
}

fn assert_refuses(pool: &Handle) {
    let errors = [
        refused(pool.execute(|| ())).into_error(),
        refused(pool.try_submit(|| ())).into_error(),
        refused(block_on(pool.submit_async(|| ()))).into_error(),
        refused(pool.schedule(MOMENT, || ())).into_error(),
        refused(pool.task().start_within(MOMENT).execute(|| ())).into_error(),
    ];
    for error in errors {
        assert_eq!(error.reason(), RejectReason::ShutDown);
        assert_mentions(error, &["fork"]);
    }
}

fn assert_works(pool: &Handle) {
    assert_eq!(pool.submit(|| 7).unwrap().join().unwrap(), 7);
    assert_eq!(pool.map(0..100, |n| n).flatten().count(), 100);
}

#[test]
fn an_inherited_pool_refuses_tasks_names_the_fork_and_waits_for_nothing() {
    in_a_new_process(|| {
        for policy in every_policy() {
            let mut owner = Some(single(Admission::Eager, 1, policy));
            let pool = owner.as_ref().unwrap().handle().clone();
            let gate = occupy(&pool, 1);
            in_a_fork(|| {
                assert_refuses(&pool);
                assert_mentions(pool.map([()], drop).next().unwrap().unwrap_err(), &["fork"]);
                assert_eq!(pool.scope(|s| s.spawn(|| 7).join().unwrap()), 7);
                pool.schedule_at_fixed_rate(MOMENT, MOMENT, || ()).unwrap_err();
                pool.reconfigure(Settings::new().max_threads(2)).unwrap_err();
                drop(pool.monitor(MOMENT, |_| ()));
                pool.wait_idle();
                assert!(pool.shutdown_now().is_empty());
                pool.wait_terminated();
                drop(owner.take());
            });
            gate.open();
            assert_works(&pool);
        }
    });
}

#[test]
fn an_inherited_lane_refuses_tasks_whatever_it_had_at_the_fork() {
    in_a_new_process(|| {
        let pool = single(Admission::Eager, 16, RejectionPolicy::Abort);
        let serial = LaneLimits::new().max_running(1);
        let lanes = pool.lanes(serial).unwrap();
        let [used, running, waiting] = [0, 1, 2].map(|key| lanes.lane(key));
        for _ in 0..3 {
            used.execute(|| ()).unwrap();
            at_rest(&pool);
        }
        let gate = occupy(&running, 1);
        waiting.execute(|| ()).unwrap();
        in_a_fork(|| {
            for lane in [&used, &running, &waiting, &lanes.lane(3), &pool.lane(serial).unwrap()] {
                assert_refuses(lane);
                assert_mentions(lane.map([()], drop).next().unwrap().unwrap_err(), &["fork"]);
                assert_eq!(lane.scope(|s| s.spawn(|| 7).join().unwrap()), 7);
                lane.set_limits(serial).unwrap();
                assert_eq!((lane.running(), lane.queued()), (0, 0));
            }
        });
        gate.open();
        assert_works(&waiting);
    });
}

#[test]
fn what_was_pending_at_the_fork_resolves_in_the_child_and_runs_in_the_parent() {
    in_a_new_process(|| {
        let pool = single(Admission::Eager, 2, RejectionPolicy::Abort);
        let gate = occupy(&pool, 1);
        let tasks = [(); 2].map(|()| pool.submit(|| ()).unwrap());
        let timer = pool.schedule(MOMENT, || ()).unwrap();
        let periodic = pool.schedule_at_fixed_rate(MOMENT, MOMENT, || ()).unwrap().cancel_on_drop();
        let mut sending = Box::pin(pool.submit_async(|| ()));
        assert!(poll_once(&mut sending, &waker(|| ())).is_pending());
        let mut pending = Some((tasks, timer, sending, periodic, pool.monitor(MOMENT, |_| ())));
        in_a_fork(|| {
            let ([joined, awaited], timer, sending, _periodic, _monitor) = pending.take().unwrap();
            for outcome in [joined.join(), block_on(awaited), timer.join()] {
                assert_mentions(outcome.unwrap_err(), &["fork"]);
            }
            assert_mentions(refused(block_on(sending)), &["fork"]);
        });
        gate.open();
        let ([joined, awaited], timer, sending, ..) = pending.unwrap();
        let sent = block_on(sending).unwrap();
        [joined.join(), awaited.join(), timer.join(), sent.join()]
            .into_iter()
            .for_each(Result::unwrap);
    });
}

#[test]
fn a_pool_that_had_no_thread_works_in_the_child() {
    in_a_new_process(|| {
        let pool = ThreadPool::builder().build().unwrap();
        in_a_fork(|| {
            assert_works(&pool);
            in_a_fork(|| assert_refuses(&pool));
        });
    });
}

#[test]
fn the_shared_pool_is_made_afresh_and_the_childs_exit_waits_only_for_that() {
    let Some(output) = in_a_new_process(|| {
        let (old, _gate) = (global(), occupy(&global(), 1));
        in_a_fork(|| {
            assert_refuses(&old);
            assert_eq!(global().stats().submitted, 0);
            assert_works(&global());
            in_a_fork(|| assert_works(&global()));
            global().schedule(10 * MOMENT, || println!("<done>")).unwrap();
        });
        in_a_fork(|| ());
    }) else {
        return;
    };
    assert!(output.contains("<done>") && !output.contains("unfinished"), "{output}");
}

#[test]
fn a_task_may_fork() {
    in_a_new_process(|| {
        let task = inside(&global(), |pool| {
            let queued = pool.schedule(Duration::MAX, || ()).unwrap();
            in_a_fork(|| {
                assert_refuses(pool);
                assert_works(&global());
                assert_mentions(queued.join().unwrap_err(), &["fork"]);
            });
        });
        task.join().unwrap();
    });
}

#[test]
fn nothing_hangs_in_a_child_that_was_forked_during_a_flood() {
    in_a_new_process(|| {
        let builder = sized(Admission::Eager, 4, 4, 8).rejection_policy(RejectionPolicy::Block);
        let mut owner = Some(builder.build().unwrap());
        let (pool, is_over) = (owner.as_ref().unwrap().handle().clone(), AtomicBool::new(false));
        // Once these have threads, none starts or ends during a fork with a lock of the runtime's.
        eager_pool::init_global(ThreadPool::builder().threads(2).prestart(true)).unwrap();
        let floods: [fn(&Handle); 4] = [
            |pool| pool.execute(|| ()).unwrap(),
            |pool| pool.submit(move || [0_u8; 100]).unwrap().join().map(drop).unwrap(),
            |pool| pool.map(0..50, |n| n).for_each(drop),
            |_| drop(global().try_execute(|| ())),
        ];
        drop(occupy(&pool, 4));
        thread::scope(|s| {
            let (pool, is_over) = (&pool, &is_over);
            let started = Latch::new();
            for flood in floods {
                let started = started.clone();
                s.spawn(move || {
                    started.bump();
                    while !is_over.load(Relaxed) {
                        flood(pool);
                    }
                });
            }
            started.wait_for(floods.len());
            let forks = catch_unwind(AssertUnwindSafe(|| {
                for _ in rounds(100) {
                    in_a_fork(|| {
                        assert_refuses(pool);
                        pool.stats();
                        drop(owner.take());
                        assert_works(&global());
                    });
                }
            }));
            is_over.store(true, Relaxed);
            forks.unwrap();
        });
    });
}
