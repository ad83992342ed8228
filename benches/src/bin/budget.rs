//! Shows a pool sizing itself to a CPU budget, on real threads.

use std::{
    hint::black_box,
    sync::{
        atomic::{AtomicBool, AtomicU64, Ordering},
        Mutex,
    },
    thread,
    time::{Duration, Instant},
};

use clap::{Parser, ValueEnum};
use cpu_time::{ProcessTime, ThreadTime};
use eager_pool::{Admission, Handle, ThreadPool};

const SAMPLE: Duration = Duration::from_millis(50);
/// The share must hold over every run of this many samples for the pool to count as settled.
const WINDOW: usize = 20;

/// Shows a pool sizing itself to a CPU budget, in both admission orders.
#[derive(Parser)]
struct Options {
    /// The loads to run.
    #[arg(default_values = ["mix", "lock", "hog"])]
    loads: Vec<Load>,
    /// The share of the CPUs.
    #[arg(long, default_value_t = 0.4)]
    budget: f64,
    /// The pool's max_threads.
    #[arg(long, default_value_t = 256)]
    max: usize,
    /// The length of each phase of a load. Figures are taken over its second half.
    #[arg(long, default_value_t = 6, value_parser = clap::value_parser!(u32).range(2..))]
    seconds: u32,
}

#[derive(Clone, Copy, ValueEnum)]
enum Load {
    /// Tasks wait 45 ms and compute 5 ms, then 10 and 5, then 45 and 5 again.
    Mix,
    /// Tasks wait 39 ms, hold one lock for 10 ms and compute 1 ms, so 5 threads are enough.
    Lock,
    /// Tasks wait 45 ms and compute 5 ms, beside a spinning thread for each CPU.
    Hog,
}

/// Milliseconds of waiting, of holding the lock, and of computing.
#[derive(Clone, Copy)]
struct Task([u64; 3]);

impl Load {
    fn phases(self) -> &'static [(&'static str, Task)] {
        match self {
            Self::Mix => &[
                ("45/5 ms", Task([45, 0, 5])),
                ("then 10/5 ms", Task([10, 0, 5])),
                ("then 45/5 ms", Task([45, 0, 5])),
            ],
            Self::Lock => &[("behind a lock", Task([39, 10, 1]))],
            Self::Hog => &[("45/5 ms beside hogs", Task([45, 0, 5]))],
        }
    }
}

/// What tasks do. They read it as they start, so a change doesn't wait for the queue to turn over.
static CURRENT: Mutex<Task> = Mutex::new(Task([0; 3]));
static HOG_NANOS: AtomicU64 = AtomicU64::new(0);

fn run_task() {
    static DOWNSTREAM: Mutex<()> = Mutex::new(());
    let [wait, locked, work] = CURRENT.lock().unwrap().0.map(Duration::from_millis);
    thread::sleep(wait);
    if !locked.is_zero() {
        let _held = DOWNSTREAM.lock().unwrap();
        thread::sleep(locked);
    }
    compute(work);
}

/// Uses at least `time` of CPU, however long that takes, and gives what it used.
fn compute(time: Duration) -> Duration {
    let start = ThreadTime::now();
    while start.elapsed() < time {
        (0..10_000).for_each(|step| _ = black_box(step));
    }
    start.elapsed()
}

fn hog(stop: &AtomicBool) {
    while !stop.load(Ordering::Relaxed) {
        let used = compute(Duration::from_millis(1));
        HOG_NANOS.fetch_add(used.as_nanos() as u64, Ordering::Relaxed);
    }
}

struct Sample {
    at: Duration,
    /// The process's clock less the hogs', so that the pool's own measuring isn't taken on trust.
    cpu: Duration,
    completed: u64,
    limit: usize,
}

/// Keeps the pool under a backlog of `task`, and samples it.
fn watch(pool: &Handle, task: Task, length: Duration) -> Vec<Sample> {
    *CURRENT.lock().unwrap() = task;
    let start = Instant::now();
    let mut samples = Vec::new();
    loop {
        // Never to the brim, which standard order would take as its cue to grow.
        let stats = pool.stats();
        for _ in stats.queued..4_000 {
            pool.execute(run_task).expect("the queue has room");
        }
        let hogs = Duration::from_nanos(HOG_NANOS.load(Ordering::Relaxed));
        let (at, cpu) = (start.elapsed(), ProcessTime::now().as_duration() - hogs);
        samples.push(Sample { at, cpu, completed: stats.completed, limit: stats.working_limit });
        if at >= length {
            return samples;
        }
        thread::sleep(SAMPLE);
    }
}

fn share(samples: &[Sample], cpus: usize) -> f64 {
    let (first, last) = (&samples[0], &samples[samples.len() - 1]);
    last.cpu.saturating_sub(first.cpu).div_duration_f64(last.at - first.at) / cpus as f64
}

/// From when on every window was within 5 points of the budget, or within one thread's share.
fn settled(samples: &[Sample], task: Task, budget: f64, cpus: usize) -> Option<Duration> {
    let one_thread = task.0[2] as f64 / task.0.iter().sum::<u64>() as f64 / cpus as f64;
    let is_near = |window: &&[Sample]| (share(window, cpus) - budget).abs() <= one_thread.max(0.05);
    samples.windows(WINDOW + 1).rev().take_while(is_near).last().map(|window| window[0].at)
}

fn report(samples: &[Sample], task: Task, budget: f64, cpus: usize) -> String {
    let late = &samples[samples.len() / 2..];
    let (first, last) = (&late[0], &late[late.len() - 1]);
    let rate = (last.completed - first.completed) as f64 / (last.at - first.at).as_secs_f64();
    let settled = settled(samples, task, budget, cpus)
        .map_or("no".to_owned(), |at| format!("{:.1} s", at.as_secs_f64()));
    let limits: Vec<_> = samples
        .chunk_by(|a, b| a.limit == b.limit)
        .map(|run| format!("{} ({:.1})", run[0].limit, run[0].at.as_secs_f64()))
        .collect();
    format!("{:.1}% | {rate:.0} | {settled} | {}", share(late, cpus) * 100.0, limits.join(", "))
}

fn main() -> anyhow::Result<()> {
    let Options { loads, budget, max, seconds } = Options::parse();
    let cpus = num_cpus::get();
    println!("A budget of {budget} of {cpus} CPUs, and max {max}.\n");
    println!("| Load | Order | Share | Tasks/s | On budget from | Working limit (from second) |");
    println!("|---|---|---|---|---|---|");
    for load in loads {
        for order in [Admission::Eager, Admission::Standard] {
            let builder = ThreadPool::builder().admission(order).queue_capacity(8_000);
            let pool = builder.cpu_budget(budget).max_threads(max).build()?;
            let stop = AtomicBool::new(false);
            thread::scope(|scope| {
                for _ in 0..if matches!(load, Load::Hog) { cpus } else { 0 } {
                    scope.spawn(|| hog(&stop));
                }
                for &(name, task) in load.phases() {
                    let samples = watch(&pool, task, Duration::from_secs(seconds.into()));
                    println!("| {name} | {order:?} | {} |", report(&samples, task, budget, cpus));
                }
                stop.store(true, Ordering::Relaxed);
            });
            pool.shutdown_now();
        }
    }
    Ok(())
}
