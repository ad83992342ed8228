//! Building a pool: defaults, names, and settings that are refused.

use std::error::Error;
use std::future::Future;
use std::hint::black_box;
use std::time::Duration;
use std::{io, thread};

use eager_pool::{
    Admission, Builder, ConfigError, Handle, JoinError, JoinHandle, RejectReason, Rejected,
    RejectionPolicy, Settings, Task, ThreadPool, MAX_THREADS,
};

use crate::support::*;

fn limits(builder: Builder) -> (usize, usize, Option<usize>) {
    let stats = builder.build().unwrap().stats();
    (stats.core_threads, stats.max_threads, stats.queue_capacity)
}

#[track_caller]
fn error(builder: Builder) -> ConfigError {
    builder.build().map(drop).unwrap_err()
}

fn standard_unbounded() -> Builder {
    ThreadPool::builder().admission(Admission::Standard).unbounded_queue()
}

fn thread_name() -> String {
    thread::current().name().unwrap().to_owned()
}

#[test]
fn the_default_limits_are_the_cpus_256_and_1024() {
    watchdog(|| {
        let cpus = num_cpus::get();
        assert_eq!(limits(ThreadPool::builder()), (cpus, cpus.max(256), Some(1024)));
    });
}

#[test]
fn by_default_a_pool_is_lazy_and_eager_and_refuses_when_full() {
    watchdog(|| {
        let pool = ThreadPool::builder().core_threads(1).max_threads(2).queue_capacity(1);
        let pool = pool.build().unwrap();
        assert_eq!(load(&pool), (0, 0, 0));
        let gate = occupy(&pool, 2);
        pool.execute(|| ()).unwrap();
        assert_eq!(refused(pool.execute(|| ())).reason(), RejectReason::Full);
        gate.open();
        at_rest(&pool);
        pause();
        assert_eq!(pool.stats().pool_size, 2, "the default keep-alive is long");
    });
}

#[test]
fn a_limit_left_out_follows_the_one_given() {
    both_orders(|order| {
        let builder = || ThreadPool::builder().admission(order);
        assert_eq!(limits(builder().max_threads(1)), (1, 1, Some(1024)));
        assert_eq!(limits(builder().core_threads(300)), (300, 300, Some(1024)));
        assert_eq!(limits(builder().core_threads(0)), (0, 256, Some(1024)));
        assert_eq!(limits(builder().threads(7)), (7, 7, Some(1024)));
    });
}

#[test]
fn standard_with_an_unbounded_queue_takes_either_limit_for_both() {
    watchdog(|| {
        assert_eq!(limits(standard_unbounded().core_threads(5)), (5, 5, None));
        assert_eq!(limits(standard_unbounded().max_threads(500)), (500, 500, None));
        assert_eq!(limits(standard_unbounded().core_threads(0)), (0, 1, None));
        let cpus = num_cpus::get();
        assert_eq!(limits(standard_unbounded()), (cpus, cpus, None));
    });
}

#[test]
fn the_last_word_on_the_queue_counts() {
    watchdog(|| {
        let builder = || ThreadPool::builder().threads(1);
        assert_eq!(limits(builder().queue_capacity(3).unbounded_queue()).2, None);
        assert_eq!(limits(builder().unbounded_queue().queue_capacity(3)).2, Some(3));
    });
}

#[test]
fn settings_change_only_what_they_name() {
    both_orders(|order| {
        let settings = Settings::new().max_threads(9);
        assert_eq!(limits(sized(order, 2, 4, 6).settings(settings)), (2, 9, Some(6)));

        let settings = Settings::new().queue_capacity(0).rejection_policy(RejectionPolicy::Discard);
        let pool = sized(order, 1, 1, 6).settings(settings).build().unwrap();
        let _gate = occupy(&pool, 1);
        assert!(failure(pool.submit(|| ()).unwrap()).is_discarded());
    });
}

#[test]
fn the_largest_settings_work() {
    both_orders(|order| {
        let builder = sized(order, MAX_THREADS, MAX_THREADS, usize::MAX).keep_alive(Duration::MAX);
        let pool = builder.build().unwrap();
        assert_eq!(pool.submit(|| 7).unwrap().join().unwrap(), 7);
        assert_eq!(pool.stats().max_threads, 65_535);

        let pool = single(order, usize::MAX, RejectionPolicy::Abort);
        let _gate = occupy(&pool, 1);
        pool.execute(|| ()).unwrap();
        assert_eq!(load(&pool), (1, 1, 1));
    });
}

#[test]
fn prestart_starts_the_core_threads_and_no_more() {
    both_orders(|order| {
        let started = Latch::new();
        let builder = sized(order, 3, 6, 1).on_thread_start(started.task());
        let pool = builder.prestart(true).build().unwrap();
        assert_eq!(load(&pool), (3, 0, 0));
        started.wait_for(3);
        drop(occupy(&pool, 3));
        drop(pool);
        assert_eq!(started.count(), 3);
    });
}

#[test]
fn threads_are_numbered_after_the_pool() {
    watchdog(|| {
        let pool = ThreadPool::builder().build().unwrap();
        assert_eq!(pool.submit(thread_name).unwrap().join().unwrap(), "eager-pool-0");

        let pool = ThreadPool::builder().name("优惠券 {}").threads(2).build().unwrap();
        let _gate = occupy(&pool, 1);
        assert_eq!(pool.submit(thread_name).unwrap().join().unwrap(), "优惠券 {}-1");
    });
}

#[test]
fn a_worker_gets_the_stack_that_was_asked_for() {
    watchdog(|| {
        let pool = ThreadPool::builder().stack_size(32 << 20).build().unwrap();
        // Twice std's default stack.
        let task = || black_box(&[black_box(1u8); 4 << 20]).len();
        assert_eq!(pool.submit(task).unwrap().join().unwrap(), 4 << 20);
    });
}

#[test]
fn no_threads_at_all_is_an_error() {
    both_orders(|order| {
        let builder = || ThreadPool::builder().admission(order);
        assert_mentions(error(builder().max_threads(0)), &["max_threads", "0", "at least 1"]);
        assert_mentions(error(builder().threads(0)), &["max_threads", "0"]);
    });
}

#[test]
fn core_above_max_is_an_error() {
    both_orders(|order| {
        let parts = ["core_threads", "9", "max_threads", "8"];
        assert_mentions(error(sized(order, 9, 8, 1)), &parts);
    });
}

#[test]
fn more_threads_than_the_stated_limit_is_an_error() {
    both_orders(|order| {
        let parts = ["max_threads", "65536", "65535"];
        assert_mentions(error(sized(order, 1, MAX_THREADS + 1, 1)), &parts);
        let builder = ThreadPool::builder().admission(order).core_threads(usize::MAX);
        assert_mentions(error(builder), &["core_threads", &usize::MAX.to_string(), "65535"]);
    });
}

#[test]
fn a_name_that_no_thread_can_have_is_an_error() {
    watchdog(|| {
        assert_mentions(error(ThreadPool::builder().name("a\0b")), &["name", r"a\0b", "NUL"]);
    });
}

#[test]
fn a_max_that_can_never_be_reached_is_an_error() {
    watchdog(|| {
        let unreachable = error(standard_unbounded().core_threads(3).max_threads(4));
        assert_mentions(unreachable, &["max_threads", "4", "3", "reached", "unbounded", "Eager"]);
        error(standard_unbounded().core_threads(0).max_threads(2));

        assert_eq!(limits(standard_unbounded().core_threads(0).max_threads(1)), (0, 1, None));
        let eager = ThreadPool::builder().unbounded_queue().core_threads(3).max_threads(4);
        assert_eq!(limits(eager), (3, 4, None));
    });
}

#[test]
fn a_failed_prestart_is_an_error_and_leaves_no_thread() {
    both_orders(|order| {
        let (calls, ended) = (Latch::new(), Latch::new());
        let on_end = ended.task();
        let builder = sized(order, 4, 4, 1).prestart(true).thread_factory(move |worker| {
            calls.bump();
            if calls.count() > 2 {
                return Err(io::Error::other("out of threads"));
            }
            let on_end = on_end.clone();
            thread::Builder::new().spawn(move || {
                worker.run();
                on_end();
            })
        });
        let error = error(builder);
        assert_mentions(&error, &["prestart", "4"]);
        assert_mentions(error.source().unwrap(), &["out of threads"]);
        assert_eq!(ended.count(), 2);
    });
}

/// Checked by the compiler.
const _: fn() = || {
    fn error<T: Error + Send + Sync + 'static>() {}
    fn shared<T: Clone + Send + Sync>() {}
    fn sendable<T: Send>() {}
    fn future<T: Future + Unpin + Send>() {}

    error::<ConfigError>();
    error::<JoinError>();
    error::<Rejected<Box<dyn FnOnce() + Send>>>();
    shared::<Handle>();
    shared::<RejectionPolicy>();
    shared::<Settings>();
    sendable::<ThreadPool>();
    sendable::<Task>();
    future::<JoinHandle<std::marker::PhantomPinned>>();
};
