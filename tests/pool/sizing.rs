//! Working out sizes.

use std::time::Duration;

use eager_pool::sizing::{self, Workload};

use crate::support::*;

fn millis(io: u64, compute: u64) -> Workload {
    Workload::new(Duration::from_millis(io), Duration::from_millis(compute))
}

#[test]
fn threads_are_rounded_to_the_nearest_and_at_least_one() {
    assert_eq!([1.0, 0.4, 0.001].map(|share| millis(45, 5).threads(8, share)), [80, 32, 1]);
    assert_eq!([0.4, 0.45].map(|share| millis(10, 5).threads(2, share)), [2, 3]);
    assert_eq!(millis(0, 5).threads(8, 1.0), 8);
}

#[test]
fn threads_and_machines_agree_with_exact_arithmetic() {
    for (io, compute) in [(45, 5), (10, 5), (0, 1), (7, 3), (999, 1), (100, 70)] {
        let task = millis(io, compute);
        for (cpus, percent) in (1..=24).flat_map(|cpus| (1..=100).map(move |p| (cpus, p))) {
            let (share, what) = (percent as f64 / 100.0, (io, compute, cpus, percent));
            let doubled = 2 * cpus * (io + compute) * percent / (100 * compute);
            let threads = task.threads(cpus as usize, share);
            assert_eq!(threads as u64, doubled.div_ceil(2).max(1), "{what:?}");

            for rate in [0, 1, 30_000, 270 * cpus * percent, 270 * cpus * percent + 1] {
                let machines = task.machines(rate as f64, cpus as usize, share);
                let exact = (rate * compute).div_ceil(10 * cpus * percent);
                assert_eq!(machines as u64, exact, "{rate} a second, {what:?}");
            }
        }
    }
}

#[test]
fn threads_past_the_cpus_do_no_more() {
    let task = millis(45, 5);
    let rates = [1, 32, 80, 800].map(|threads| task.throughput(threads, 8));
    assert_eq!(rates, [20.0, 640.0, 1_600.0, 1_600.0]);
    let times = [40, 80, usize::MAX].map(|threads| task.time_for(1_000_000, threads, 8));
    assert_eq!(times, [1_250, 625, 625].map(Duration::from_secs));
}

#[test]
fn a_few_tasks_take_as_long_as_one() {
    let times = [0, 1, 80].map(|tasks| millis(45, 5).time_for(tasks, 80, 8));
    assert_eq!(times, [0, 50, 50].map(Duration::from_millis));
}

#[test]
fn the_rules_of_thumb_and_the_share_come_out_round() {
    assert_eq!(sizing::cpu_bound_threads(1), 2);
    let threads = [0.0, 0.8, 0.9].map(|factor| sizing::threads_by_blocking_factor(8, factor));
    assert_eq!(threads, [8, 40, 80]);
    assert_eq!(sizing::cpu_share_left(0.6, [0.02, 0.05, 0.0, 0.13]), 0.4);
    assert_eq!(sizing::cpu_share_left(1.0, []), 1.0);
}

#[test]
fn nonsense_is_named() {
    let task = millis(45, 5);
    assert_mentions(panic_of(|| millis(45, 0)), &["compute is zero"]);
    assert!(Workload::try_new(Duration::ZERO, Duration::ZERO).is_err());
    for share in [0.0, -0.4, 1.01, 40.0, f64::NAN, f64::INFINITY] {
        let named = format!("cpu_share is {share}");
        assert_mentions(panic_of(|| task.threads(8, share)), &[&named]);
        assert_mentions(panic_of(|| task.machines(1.0, 8, share)), &[&named]);
        assert_mentions(sizing::check_cpu_share(share).unwrap_err(), &[&named]);
        assert_mentions(panic_of(|| sizing::cpu_share_left(share, [])), &["ceiling is"]);
    }
    for bad in [-1.0, f64::NAN, f64::INFINITY] {
        assert_mentions(panic_of(|| task.machines(bad, 8, 0.7)), &["per_second is"]);
        assert_mentions(panic_of(|| sizing::cpu_share_left(0.6, [bad])), &["another's share is"]);
    }
    for factor in [-0.1, 1.0, f64::NAN] {
        assert_mentions(panic_of(|| sizing::threads_by_blocking_factor(8, factor)), &["factor is"]);
    }
    assert_mentions(panic_of(|| sizing::cpu_share_left(0.8, [0.7, 0.1])), &["take 0.8", "nothing"]);
    assert_mentions(panic_of(|| task.threads(0, 1.0)), &["cpus is 0"]);
    assert_mentions(panic_of(|| task.throughput(0, 8)), &["threads is 0"]);
    assert_mentions(panic_of(|| task.time_for(1, 8, 0)), &["cpus is 0"]);
    assert_mentions(panic_of(|| sizing::cpu_bound_threads(0)), &["cpus is 0"]);
}

#[test]
fn an_answer_that_does_not_fit_is_no_answer() {
    let endless = Workload::new(Duration::MAX, Duration::from_nanos(1));
    assert_mentions(panic_of(|| endless.threads(8, 1.0)), &["threads is too large"]);
    for tasks in [2, u64::MAX] {
        assert_mentions(panic_of(|| endless.time_for(tasks, 1, 1)), &["too large"]);
    }
    assert_mentions(panic_of(|| millis(1, 1).machines(f64::MAX, 1, 0.1)), &["too large"]);
    assert_eq!(Workload::new(Duration::MAX, Duration::MAX).threads(8, 1.0), 16);
}

#[cfg(feature = "timings")]
#[test]
fn a_pool_s_timings_give_its_workload() {
    const EACH: Duration = Duration::from_millis(20);
    watchdog(|| {
        let pool = eager_pool::ThreadPool::builder().timings(true).build().unwrap();
        let workload = || Workload::from_timings(&pool.timings().unwrap());
        assert_mentions(workload().unwrap_err(), &["0 tasks"]);
        for _ in 0..4 {
            let task = || {
                std::thread::sleep(3 * EACH);
                let start = cpu_time::ThreadTime::now();
                while start.elapsed() < EACH {}
            };
            pool.execute(task).unwrap();
        }
        pool.wait_idle();
        let task = workload().unwrap();
        assert!((EACH..2 * EACH).contains(&task.compute()) && task.io() > 2 * EACH, "{task:?}");
    });
}
