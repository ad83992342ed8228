//! The tasks and set-up steps that rows share.

use std::{
    hint::black_box,
    sync::{
        atomic::{AtomicU64, AtomicUsize, Ordering},
        Arc, OnceLock,
    },
    thread,
    time::{Duration, Instant},
};

use cpu_time::{ProcessTime, ThreadTime};
use eager_pool::Builder;

use crate::{
    pools::{Eager, Ours, Pool, Shape},
    tally::{self, Batch},
};

/// A task that captures `WORDS` words and does nothing.
pub fn empty_task<const WORDS: usize>(word: u64) -> impl FnOnce() + Send + 'static {
    let captured = [word; WORDS];
    let task = move || {
        black_box(&captured);
        tally::finish();
    };
    assert_eq!(size_of_val(&task), WORDS * 8);
    task
}

/// A fixed amount of arithmetic. A loop that watched the clock would count time spent
/// descheduled as work done.
#[inline(never)]
pub fn compute(steps: u64) {
    let mut state = black_box(1_u64);
    for _ in 0..steps {
        state = (state ^ (state >> 29)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
    black_box(state);
}

/// How many steps of [`compute`] take a microsecond on this machine.
pub fn steps_per_micro() -> u64 {
    const STEPS: u64 = 2_000_000;
    let time_once = |_| {
        let start = ThreadTime::now();
        compute(STEPS);
        start.elapsed()
    };
    let fastest = (0..10).map(time_once).min().unwrap();
    (STEPS as f64 / micros(fastest)).round() as u64
}

pub fn micros(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e6
}

pub fn resident_bytes() -> usize {
    // A reading can grow the heap as it goes, and then counts the heap twice.
    let read = || memory_stats::memory_stats().expect("the OS reports memory").physical_mem;
    read().min(read())
}

pub fn sleep_until(moment: Instant) {
    thread::sleep(moment.saturating_duration_since(Instant::now()));
}

/// For what tasks share without a reference count, until the sample's process ends.
pub fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// Calls `action` `times` times, one `period` apart, without drift.
pub fn paced(times: u32, period: Duration, mut action: impl FnMut()) {
    let start = Instant::now();
    for tick in 1..=times {
        action();
        sleep_until(start + period * tick);
    }
}

/// A pool whose core threads have each run a task and gone idle, whether or not it starts lazily.
pub fn warm<P: Pool>(shape: Shape) -> P {
    warmed(P::new(shape), shape.core)
}

/// As [`warm`], for an eager-pool of a fixed size with settings of the row's own.
pub fn warm_ours(threads: usize, builder: Builder) -> Eager {
    warmed(Ours(builder.threads(threads).build().unwrap()), threads)
}

fn warmed<P: Pool>(pool: P, threads: usize) -> P {
    // threadfin would start extra threads beside core threads that aren't listening yet.
    settle();
    Held::on(&pool, threads).release();
    settle();
    pool
}

/// Waits for the workers to stop spinning and park.
fn settle() {
    const STEP: Duration = Duration::from_millis(5);
    loop {
        let cpu = ProcessTime::now();
        thread::sleep(STEP);
        if cpu.elapsed() < STEP / 10 {
            return;
        }
    }
}

/// Tasks that are all running, and blocked until released.
pub struct Held {
    gate: Arc<Gate>,
    tasks: usize,
    /// When the last of them started.
    pub all_running: Instant,
}

#[derive(Default)]
struct Gate {
    arrived: AtomicUsize,
    full: OnceLock<Instant>,
    open: OnceLock<()>,
}

impl Held {
    pub fn on(pool: &impl Pool, tasks: usize) -> Self {
        let gate = Arc::new(Gate::default());
        for _ in 0..tasks {
            let gate = Arc::clone(&gate);
            pool.execute(move || {
                if gate.arrived.fetch_add(1, Ordering::SeqCst) + 1 == tasks {
                    gate.full.get_or_init(Instant::now);
                }
                gate.open.wait();
                tally::finish();
            });
        }
        let all_running = *gate.full.wait();
        Self { gate, tasks, all_running }
    }

    /// Lets the tasks go, and waits for them.
    pub fn release(self) {
        self.release_with_backlog(0);
    }

    /// Lets the tasks go, and waits for them and for `backlog` more that are queued behind.
    pub fn release_with_backlog(self, backlog: u64) {
        let batch = Batch::open();
        self.gate.open.get_or_init(|| ());
        batch.wait(self.tasks as u64 + backlog);
    }
}

/// The thread time that sleeping tasks take up within a span.
pub struct Busy {
    start: Instant,
    end: Instant,
    nanos: AtomicU64,
}

impl Busy {
    pub fn between(start: Instant, end: Instant) -> Self {
        Self { start, end, nanos: AtomicU64::new(0) }
    }

    /// Stops at the span's end, so that a backlog left then drains at once.
    pub fn sleep(&self, length: Duration) {
        let began = Instant::now();
        sleep_until(self.end.min(began + length));
        let within = Instant::now().min(self.end).saturating_duration_since(began.max(self.start));
        self.nanos.fetch_add(within.as_nanos() as u64, Ordering::SeqCst);
    }

    /// How many threads were busy, on average.
    pub fn threads(&self) -> f64 {
        let busy = Duration::from_nanos(self.nanos.load(Ordering::SeqCst));
        busy.div_duration_f64(self.end - self.start)
    }
}

/// A moment or a span for each task, which the task itself writes down.
#[derive(Clone, Copy)]
pub struct Timings(&'static [OnceLock<Duration>]);

impl Timings {
    /// Leaked, so that a task can hold its slot without a reference count.
    pub fn new(tasks: usize) -> Self {
        Self(vec![OnceLock::new(); tasks].leak())
    }

    pub fn slots(self) -> impl Iterator<Item = &'static OnceLock<Duration>> {
        self.0.iter()
    }

    /// In microseconds, and in the order of the slots.
    pub fn micros(self) -> Vec<f64> {
        let read = |slot: &OnceLock<Duration>| micros(*slot.get().expect("every task has run"));
        self.slots().map(read).collect()
    }
}
