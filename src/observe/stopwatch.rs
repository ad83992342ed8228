//! Timing tasks as they run. Times are in nanoseconds.

use std::cell::Cell;

use super::Timings;
use crate::os::cpu_clock;
use crate::pool::Layer;
use crate::sync::{self, local, Arc, CachePadded, Moment, Mutex};
use crate::task::Stopwatch;

/// A thread's CPU clock takes a system call to read, which is many times the cost of a tiny task. A
/// stretch this short is too short to have been off the CPU for much of it, and is taken to be on it.
const BRIEF: u64 = 5_000;
/// The same goes for a run of brief tasks with next to no time between them, up to this long.
const LONGEST_RUN: u64 = 50_000;

/// A pool's timings, in shards, so that threads which run at once seldom write to the same one.
pub(super) struct Recorder {
    /// A power of two of them.
    shards: Box<[CachePadded<Mutex<Option<Timings>>>]>,
    /// Relaxed: any number will do.
    next_shard: std::sync::atomic::AtomicUsize,
}

impl Layer for Recorder {}

local! {
    static SHARD: Cell<Option<usize>> = Cell::new(None);
    /// The innermost task that this thread is timing.
    static CURRENT: Cell<Option<Frame>> = Cell::new(None);
    /// The last reading of this thread's CPU clock, and when it was taken.
    static LAST_CPU: Cell<Option<(Moment, u64)>> = Cell::new(None);
    /// The end of this thread's last task. It has been on the CPU from that reading until then.
    static BUSY_UNTIL: Cell<Option<Moment>> = Cell::new(None);
}

/// The time that a task has spent running other tasks of its pool, as a scope's. Each of those is
/// timed itself, so this is taken off, or the totals would count it twice.
#[derive(Clone, Copy)]
struct Frame {
    /// Only ever compared.
    recorder: *const Recorder,
    nested_run: u64,
    nested_cpu: u64,
}

fn read_cpu(now: Moment) -> Option<u64> {
    let cpu = cpu_clock::now()?.as_nanos() as u64;
    LAST_CPU.with(|last| last.set(Some((now, cpu))));
    Some(cpu)
}

fn estimate_cpu(now: Moment) -> Option<u64> {
    let last = LAST_CPU.with(Cell::get).map(|(then, cpu)| (now.since(then), cpu));
    let follows_on = BUSY_UNTIL.with(Cell::get).is_some_and(|end| now.since(end) < BRIEF / 5);
    let last = last.filter(|&(age, _)| age < if follows_on { LONGEST_RUN } else { BRIEF });
    last.map(|(age, cpu)| cpu + age).or_else(|| read_cpu(now))
}

impl Recorder {
    pub(super) fn new() -> Arc<Self> {
        let shards =
            (0..(2 * num_cpus::get()).min(64).next_power_of_two()).map(|_| Mutex::new(None).into());
        Arc::new(Self { shards: shards.collect(), next_shard: 0.into() })
    }

    fn record(&self, queue_wait: u64, run_time: u64, cpu_time: Option<u64>) {
        let shard = SHARD.with(|shard| {
            let number = shard
                .get()
                .unwrap_or_else(|| self.next_shard.fetch_add(1, sync::Ordering::Relaxed));
            shard.set(Some(number));
            number & (self.shards.len() - 1)
        });
        let mut timings = self.shards[shard].lock();
        timings.get_or_insert_with(Timings::new).record(queue_wait, run_time, cpu_time);
    }

    pub(super) fn read(&self) -> Timings {
        let mut all = Timings::new();
        for shard in self.shards.iter() {
            if let Some(timings) = &*shard.lock() {
                all.add(timings);
            }
        }
        all
    }
}

impl Stopwatch for Recorder {
    fn time(&self, submitted: Moment, task: &mut dyn FnMut()) {
        let frame = Frame { recorder: self, nested_run: 0, nested_cpu: 0 };
        let mut outer = CURRENT.with(|current| current.replace(Some(frame)));
        let started = Moment::now();
        let cpu_before = estimate_cpu(started);
        task();
        let ended = Moment::now();
        BUSY_UNTIL.with(|until| until.set(Some(ended)));
        let run = ended.since(started);
        let cpu = cpu_before.and_then(|before| {
            Some(if run < BRIEF { run } else { read_cpu(ended)?.saturating_sub(before) })
        });

        if let Some(outer) = outer.as_mut().filter(|outer| outer.recorder == frame.recorder) {
            outer.nested_run += run;
            outer.nested_cpu += cpu.unwrap_or_default();
        }
        let frame = CURRENT.with(|current| current.replace(outer)).unwrap_or(frame);
        self.record(
            started.since(submitted),
            run.saturating_sub(frame.nested_run),
            cpu.map(|cpu| cpu.saturating_sub(frame.nested_cpu)),
        );
    }
}
