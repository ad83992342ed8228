//! Tasks a second, from the first submit until the last task has finished.

use std::{
    thread,
    time::{Duration, Instant},
};

use super::{Goal::Times, Metric, Row, Scale, AHEAD};
use crate::{
    load::{compute, empty_task, micros, warm},
    pools::{on_each_pool, Pool, PoolId, Queue, Shape},
    tally::{self, Batch},
};

pub fn rows() -> Vec<Row> {
    let rate = || Metric::higher("M tasks/s");
    let target = |must, aim| [rate().must(Times(must)).aim(Times(aim))];
    let ahead = [rate().must(AHEAD)];
    let slow = [Metric::higher("k tasks/s").must(AHEAD)];
    vec![
        Row::new(
            "tiny-1x2",
            "Tiny tasks, 1 submitter, 2 workers",
            &target(2.0, 4.0),
            on_each_pool!(empty::<1>(1, Shape::fixed(2))),
        ),
        Row::new(
            "tiny-4x4",
            "Tiny tasks, 4 submitters, 4 workers",
            &target(1.7, 3.0),
            on_each_pool!(empty::<1>(4, Shape::fixed(4))),
        ),
        Row::new(
            "tiny-1x64",
            "Tiny tasks, 1 submitter, 64 workers",
            &target(2.0, 4.0),
            on_each_pool!(empty::<1>(1, Shape::fixed(64))),
        ),
        Row::new(
            "tiny-4x64",
            "Tiny tasks, 4 submitters, 64 workers",
            &target(2.0, 4.0),
            on_each_pool!(empty::<1>(4, Shape::fixed(64))),
        ),
        Row::new(
            "closure-0",
            "Closures that capture nothing, which no pool has to box",
            &ahead,
            on_each_pool!(empty::<0>(1, Shape::fixed(2))),
        ),
        Row::new(
            "closure-64",
            "Closures of 64 bytes",
            &ahead,
            on_each_pool!(empty::<8>(1, Shape::fixed(2))),
        ),
        Row::new(
            "closure-256",
            "Closures of 256 bytes",
            &ahead,
            on_each_pool!(empty::<32>(1, Shape::fixed(2))),
        ),
        Row::new(
            "collect",
            "Submit 10,000 tasks, then collect their results",
            &ahead,
            on_each_pool!(collect()),
        ),
        Row::new("work-1us", "Tasks of 1 µs", &slow, on_each_pool!(work(1))),
        Row::new("work-10us", "Tasks of 10 µs", &slow, on_each_pool!(work(10))),
        Row::new("work-100us", "Tasks of 100 µs", &slow, on_each_pool!(work(100))),
        Row::new("priority", "Tiny tasks of 8 priorities", &[rate()], on_each_pool!(priority()))
            .on(PoolId::is_ours),
        Row::new(
            "block-default",
            "Tiny tasks, the default capacity under Block; peers unbounded",
            &ahead,
            on_each_pool!(empty::<1>(1, Shape::fixed(2).queue(Queue::DefaultBlock))),
        ),
        Row::new(
            "block-16",
            "Tiny tasks, a queue of 16 that blocks when full",
            &ahead,
            on_each_pool!(empty::<1>(1, Shape::fixed(2).queue(Queue::Block(16)))),
        )
        .on(|pool| pool.is_ours() || pool == PoolId::Threadfin),
    ]
}

fn empty<P: Pool, const WORDS: usize>(scale: Scale, submitters: usize, shape: Shape) -> Vec<f64> {
    let pool: P = warm(shape);
    let submit = |index| pool.execute(empty_task::<WORDS>(index));
    after_warm_up(scale, |window| stream(window, submitters, submit))
}

fn priority<P: Pool>(scale: Scale) -> Vec<f64> {
    let pool: P = warm(Shape::fixed(2).queue(Queue::Priority));
    let submit = |index| pool.execute_with_priority((index * 5 % 8) as i32, empty_task::<1>(index));
    after_warm_up(scale, |window| stream(window, 1, submit))
}

fn collect<P: Pool>(scale: Scale) -> Vec<f64> {
    const TASKS: u64 = 10_000;
    let pool: P = warm(Shape::fixed(2));
    after_warm_up(scale, |window| {
        let start = Instant::now();
        let mut collected = 0;
        while start.elapsed() < window {
            let results = pool.collect((0..TASKS).map(|index| move || index));
            assert_eq!(results.iter().sum::<u64>(), TASKS * (TASKS - 1) / 2);
            collected += TASKS;
        }
        collected as f64 / micros(start.elapsed())
    })
}

fn work<P: Pool>(scale: Scale, task_micros: u64) -> Vec<f64> {
    const WORKERS: usize = 2;
    let pool: P = warm(Shape::fixed(WORKERS));
    let steps = task_micros * scale.steps_per_micro;
    after_warm_up(scale, |window| {
        // A count and not a deadline, because the submitter far outruns the workers.
        let tasks = WORKERS as u64 * window.as_micros() as u64 / task_micros;
        let batch = Batch::open();
        for _ in 0..tasks {
            pool.execute(move || {
                compute(steps);
                tally::finish();
            });
        }
        tasks as f64 / batch.wait(tasks).as_secs_f64() / 1e3
    })
}

/// Runs `measure` briefly to warm the caches and the allocator, then for the whole window.
pub fn after_warm_up(scale: Scale, measure: impl Fn(Duration) -> f64) -> Vec<f64> {
    measure(scale.window / 10);
    vec![measure(scale.window)]
}

/// Submits from several threads for `window`, waits for the backlog, and gives tasks a microsecond.
fn stream(window: Duration, submitters: usize, submit: impl Fn(u64) + Sync) -> f64 {
    let batch = Batch::open();
    let deadline = Instant::now() + window;
    let tasks: u64 = thread::scope(|scope| {
        let threads: Vec<_> =
            (0..submitters).map(|_| scope.spawn(|| submit_until(deadline, &submit))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    tasks as f64 / micros(batch.wait(tasks))
}

/// Returns how many were submitted. A deadline and not a count, because the pools' rates differ
/// a hundredfold.
pub fn submit_until(deadline: Instant, submit: impl Fn(u64)) -> u64 {
    const BETWEEN_CLOCK_READS: u64 = 256;
    let mut submitted = 0;
    loop {
        (submitted..submitted + BETWEEN_CLOCK_READS).for_each(&submit);
        submitted += BETWEEN_CLOCK_READS;
        if Instant::now() >= deadline {
            return submitted;
        }
    }
}
