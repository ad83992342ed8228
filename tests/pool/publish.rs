//! A pool publishes its metrics, and a real exporter renders them.
//!
//! The recorder is global, so each test has a pool name of its own.

use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use eager_pool::{Admission, Builder, RejectionPolicy, Settings};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

use crate::support::*;

/// A period that never ends within a test.
const NEVER: Duration = Duration::MAX;

fn exporter() -> &'static PrometheusHandle {
    static EXPORTER: OnceLock<PrometheusHandle> = OnceLock::new();
    EXPORTER.get_or_init(|| {
        PrometheusBuilder::new().set_buckets(&[0.019]).unwrap().install_recorder().unwrap()
    })
}

fn published(name: &str, period: Duration) -> Builder {
    exporter();
    sized(Admission::Eager, 1, 2, 3).name(name).metrics(period)
}

/// The value of `eager_pool_{metric}`, whose labels, as rendered, start with `pool` and go on with `more`.
fn find(pool: &str, metric: &str, more: &str) -> Option<f64> {
    let series = format!("eager_pool_{metric}{{pool=\"{pool}\"{more}}} ");
    let page = exporter().render();
    page.lines().find_map(|line| Some(line.strip_prefix(&series)?.parse().unwrap()))
}

#[track_caller]
fn value(pool: &str, metric: &str) -> f64 {
    find(pool, metric, "").expect(metric)
}

#[track_caller]
fn ended(pool: &str, outcome: &str) -> f64 {
    find(pool, "tasks_ended_total", &format!(",outcome=\"{outcome}\"")).expect(outcome)
}

#[test]
fn the_series_exist_once_the_pool_is_built() {
    watchdog(|| {
        let _pool = published("new", NEVER).unbounded_queue().prestart(true).build().unwrap();
        let metrics = ["idle_threads", "tasks_submitted_total", "queue_capacity_tasks"];
        assert_eq!(metrics.map(|metric| value("new", metric)), [1.0, 0.0, f64::INFINITY]);
        assert_eq!(find("new", "task_run_seconds_count", ""), None);
    });
}

#[test]
fn the_gauges_follow_a_saturated_pool() {
    watchdog(|| {
        let pool = published("full", MOMENT).max_threads(4).build().unwrap();
        let _gate = occupy(&pool, 4);
        (0..3).for_each(|_| pool.execute(|| ()).unwrap());
        pool.reconfigure(Settings::new().max_threads(2).queue_capacity(7)).unwrap();
        let gauges = [
            ("threads", 4.0),
            ("active_threads", 4.0),
            ("idle_threads", 0.0),
            ("core_threads", 1.0),
            ("max_threads", 2.0),
            ("working_limit_threads", 2.0),
            ("peak_threads", 4.0),
            ("queued_tasks", 3.0),
            ("queue_capacity_tasks", 7.0),
        ];
        eventually("the gauges are published", || {
            gauges.iter().all(|&(metric, level)| value("full", metric) == level)
        });
    });
}

#[test]
fn the_last_values_are_out_when_the_pool_has_terminated() {
    watchdog(|| {
        let pool = published("last", NEVER).threads(1).queue_capacity(1).build().unwrap();
        let gate = occupy(&pool, 1);
        (0..2).for_each(|_| assert!(pool.submit(|| ()).unwrap().cancel()));
        pool.execute(|| ()).unwrap();
        for (policy, times) in [
            (RejectionPolicy::Abort, 3),
            (RejectionPolicy::Discard, 4),
            (RejectionPolicy::custom(drop), 5),
            (RejectionPolicy::CallerRuns, 6),
        ] {
            pool.reconfigure(Settings::new().rejection_policy(policy)).unwrap();
            (0..times).for_each(|_| _ = pool.execute(boom));
        }
        pool.set_thread_factory(|_| Err(std::io::ErrorKind::OutOfMemory.into()));
        pool.reconfigure(Settings::new().max_threads(2)).unwrap();
        pool.shutdown();
        gate.open();
        pool.wait_terminated();

        let outcomes =
            ["expired", "completed", "cancelled", "rejected", "discarded", "forwarded", "panicked"];
        assert_eq!(outcomes.map(|it| ended("last", it)), [0.0, 2.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
        let others = [
            "tasks_submitted_total",
            "tasks_ran_on_caller_total",
            "spawn_failures_total",
            "threads",
            "queued_tasks",
        ];
        assert_eq!(others.map(|metric| value("last", metric)), [22.0, 6.0, 1.0, 0.0, 0.0]);
    });
}

#[test]
fn counters_rise_and_count_each_task_once_across_pools_of_one_name() {
    watchdog(|| {
        let mut seen = 0.0;
        for generation in rounds(20).map(|round| round as f64 + 1.0) {
            let builder = published("rebuilt", Duration::from_micros(100)).timings(true);
            let pool = builder.rejection_policy(RejectionPolicy::Block).build().unwrap();
            for _ in 0..5 {
                let now = ended("rebuilt", "completed");
                assert!(now >= seen, "fell from {seen} to {now}");
                seen = now;
                (0..10).for_each(|_| pool.execute(|| ()).unwrap());
            }
            drop(pool);
            assert_eq!(ended("rebuilt", "completed"), 50.0 * generation);
            assert_eq!(value("rebuilt", "threads"), 0.0);
        }
        // Another test's render may be holding samples that it has drained and not yet added.
        eventually("each task is timed once", || {
            value("rebuilt", "task_wait_seconds_count") == 1_000.0
        });
    });
}

#[test]
fn timings_go_out_as_histograms_in_seconds() {
    watchdog(|| {
        let pool = published("timed", NEVER).timings(true).build().unwrap();
        (0..4).for_each(|_| pool.execute(|| thread::sleep(Duration::from_millis(20))).unwrap());
        pool.wait_idle();
        let timings = pool.timings().unwrap();
        drop(pool);
        for (name, times) in [
            ("wait", timings.queue_wait()),
            ("run", timings.run_time()),
            ("cpu", timings.cpu_time()),
        ] {
            eventually(name, || value("timed", &format!("task_{name}_seconds_count")) == 4.0);
            let sum = value("timed", &format!("task_{name}_seconds_sum"));
            let exact = times.total().as_secs_f64();
            assert!((sum - exact).abs() <= exact / 100.0, "{name}: {sum} for {exact}");
        }
        assert_eq!(find("timed", "task_run_seconds_bucket", ",le=\"0.019\""), Some(0.0));
    });
}

#[test]
fn a_pool_name_stays_text() {
    watchdog(|| {
        drop(published("C:\\new \"é\",evil=\"1\"} 1\nnext", NEVER).build().unwrap());
        assert_eq!(value(r#"C:\\new \"é\",evil=\"1\"} 1\nnext"#, "max_threads"), 2.0);
    });
}

#[test]
fn a_zero_period_fails_the_build_and_publishes_nothing() {
    watchdog(|| {
        let error = published("zero", Duration::ZERO).build().unwrap_err();
        assert_mentions(error, &["metrics", "0ns", "period"]);
        assert_eq!(find("zero", "threads", ""), None);
    });
}
