//! Working out how many threads and machines a load needs.
//!
//! Describe a typical task as a [`Workload`]. With nothing measured yet, start from a rule of thumb:
//! [`cpu_bound_threads`] or [`threads_by_blocking_factor`]. To have a pool find its own size, give it
//! a [CPU budget](crate::Builder::cpu_budget).
//!
//! ```
//! use std::time::Duration;
//! use eager_pool::sizing::{self, Workload};
//!
//! // The machine should stay under 60%, and other programs use 2%, 5% and 13%.
//! let share = sizing::cpu_share_left(0.60, [0.02, 0.05, 0.13]);
//! let coupons = Workload::new(Duration::from_millis(45), Duration::from_millis(5));
//! assert_eq!(coupons.threads(8, share), 32);
//! ```
//!
//! Nonsense panics with a message that names it. To get that message as an error, check numbers from
//! outside the program with [`Workload::try_new`] and [`check_cpu_share`] first.

use std::error::Error;
use std::fmt;
use std::time::Duration;

/// How far a result may be off through the rounding of a few `f64` operations, as a fraction.
const ROUNDING: f64 = 16.0 * f64::EPSILON;

/// A typical task: how long it waits, and how long it computes.
///
/// The figures assume that what tasks wait for keeps up, however many wait at once.
///
/// ```
/// use std::time::Duration;
/// use eager_pool::sizing::Workload;
///
/// let task = Workload::new(Duration::from_millis(45), Duration::from_millis(5));
/// assert_eq!(task.threads(8, 1.0), 80);
/// assert_eq!(task.throughput(80, 8), 1_600.0);
/// assert_eq!(task.time_for(1_000_000, 80, 8), Duration::from_secs(625));
/// assert_eq!(task.machines(30_000.0, 8, 0.7), 27);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Workload {
    io: Duration,
    compute: Duration,
}

impl Workload {
    /// A task that waits for `io` and uses a CPU for `compute`.
    ///
    /// # Panics
    ///
    /// If `compute` is zero.
    #[track_caller]
    pub fn new(io: Duration, compute: Duration) -> Self {
        or_panic(Self::try_new(io, compute))
    }

    /// As [`new`](Self::new), for times that come from outside the program.
    ///
    /// # Errors
    ///
    /// If `compute` is zero.
    pub fn try_new(io: Duration, compute: Duration) -> Result<Self, SizingError> {
        require(!compute.is_zero(), Problem::ZeroCompute)?;
        Ok(Self { io, compute })
    }

    /// The mean task of a running pool. It needs the `timings` feature.
    ///
    /// All of a task's run time off a CPU counts as `io`, and that includes waiting *for* a CPU. So
    /// take the timings while the machine has CPU to spare, or the thread counts come out too high.
    ///
    /// # Errors
    ///
    /// If the timings hold no task, or no CPU time.
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    /// use eager_pool::{sizing::Workload, ThreadPool};
    ///
    /// let pool = ThreadPool::builder().timings(true).build()?;
    /// pool.execute(|| {
    ///     std::thread::sleep(Duration::from_millis(90));
    ///     let start = Instant::now();
    ///     while start.elapsed() < Duration::from_millis(40) {}
    /// })?;
    /// pool.wait_idle();
    ///
    /// let task = Workload::from_timings(&pool.timings().expect("timings are on"))?;
    /// assert!(task.io() > task.compute());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[cfg(feature = "timings")]
    pub fn from_timings(timings: &crate::Timings) -> Result<Self, SizingError> {
        let (tasks, compute) = (timings.count(), timings.cpu_time().mean());
        require(!compute.is_zero(), Problem::NothingTimed { tasks })?;
        Ok(Self { io: timings.run_time().mean().saturating_sub(compute), compute })
    }

    /// How long the task waits.
    pub fn io(&self) -> Duration {
        self.io
    }

    /// How long the task uses a CPU.
    pub fn compute(&self) -> Duration {
        self.compute
    }

    /// The threads that keep `cpu_share` of `cpus` busy: CPUs × (wait ÷ compute + 1) × share,
    /// rounded to the nearest and at least 1.
    ///
    /// For tasks that hardly compute, this can be more than a pool
    /// [may have](crate::MAX_THREADS), or than whatever they wait for could bear.
    ///
    /// # Panics
    ///
    /// If `cpus` is 0, if `cpu_share` is not above 0 and at most 1, or if the answer is too large
    /// for a `usize`.
    #[track_caller]
    pub fn threads(&self, cpus: usize, cpu_share: f64) -> usize {
        let cpus = positive("cpus", cpus) * or_panic(check_cpu_share(cpu_share));
        nearest_threads(cpus * self.length_nanos() / self.compute_nanos())
    }

    /// The tasks a second that `threads` finish on `cpus`. Past the threads that keep every CPU
    /// busy, more do no more.
    ///
    /// # Panics
    ///
    /// If `threads` or `cpus` is 0.
    #[track_caller]
    pub fn throughput(&self, threads: usize, cpus: usize) -> f64 {
        let by_threads = positive("threads", threads) * 1e9 / self.length_nanos();
        by_threads.min(positive("cpus", cpus) * 1e9 / self.compute_nanos())
    }

    /// How long `tasks` take at that [throughput](Self::throughput). It is meant for many more tasks
    /// than threads, but is never less than one task's own time unless there are none.
    ///
    /// # Panics
    ///
    /// If `threads` or `cpus` is 0, or if the answer is too long for a `Duration`.
    #[track_caller]
    pub fn time_for(&self, tasks: u64, threads: usize, cpus: usize) -> Duration {
        positive("threads", threads);
        positive("cpus", cpus);
        // In whole nanoseconds, so that a round answer comes out round.
        let shared_by = |each: u128, ways: u64| {
            let nanos = each.checked_mul(tasks.into())?.div_ceil(ways.into());
            let seconds = u64::try_from(nanos / 1_000_000_000).ok()?;
            Some(Duration::new(seconds, (nanos % 1_000_000_000) as u32))
        };
        let compute = self.compute.as_nanos();
        let by_threads = shared_by(self.io.as_nanos() + compute, tasks.clamp(1, threads as u64));
        let time = by_threads.zip(shared_by(compute, cpus as u64)).map(|(a, b)| a.max(b));
        or_panic(time.ok_or(SizingError(Problem::TooLarge("the time for these tasks"))))
    }

    /// The machines of `cpus` each that finish `per_second` tasks a second, each using no more than
    /// `cpu_share` of its CPUs. It is rounded up, and has no spare.
    ///
    /// # Panics
    ///
    /// If `per_second` is negative or not finite, if `cpus` is 0, if `cpu_share` is not above 0 and
    /// at most 1, or if the answer is too large for a `usize`.
    #[track_caller]
    pub fn machines(&self, per_second: f64, cpus: usize, cpu_share: f64) -> usize {
        or_panic(require(per_second >= 0.0 && per_second.is_finite(), Problem::Rate(per_second)));
        let cpus = positive("cpus", cpus) * or_panic(check_cpu_share(cpu_share));
        let machines = per_second * self.compute_nanos() / 1e9 / cpus;
        // A load that fits exactly must not get another machine for a rounding error.
        count("the number of machines", (machines * (1.0 - ROUNDING)).ceil())
    }

    fn length_nanos(&self) -> f64 {
        (self.io.as_nanos() + self.compute.as_nanos()) as f64
    }

    fn compute_nanos(&self) -> f64 {
        self.compute.as_nanos() as f64
    }
}

/// The rule of thumb for tasks that only compute: CPUs + 1. The extra thread fills in when another
/// is held up, as by a page fault.
///
/// # Panics
///
/// If `cpus` is 0 or `usize::MAX`.
///
/// ```
/// assert_eq!(eager_pool::sizing::cpu_bound_threads(8), 9);
/// ```
#[track_caller]
pub fn cpu_bound_threads(cpus: usize) -> usize {
    positive("cpus", cpus);
    or_panic(cpus.checked_add(1).ok_or(SizingError(Problem::TooLarge("the number of threads"))))
}

/// The rule of thumb for tasks that wait for a fraction `factor` of their time:
/// CPUs ÷ (1 − factor), rounded to the nearest.
///
/// # Panics
///
/// If `cpus` is 0, if `factor` is not at least 0 and below 1, or if the answer is too large for a
/// `usize`.
///
/// ```
/// assert_eq!(eager_pool::sizing::threads_by_blocking_factor(8, 0.9), 80);
/// ```
#[track_caller]
pub fn threads_by_blocking_factor(cpus: usize, factor: f64) -> usize {
    or_panic(require((0.0..1.0).contains(&factor), Problem::BlockingFactor(factor)));
    nearest_threads(positive("cpus", cpus) / (1.0 - factor))
}

/// The share of the CPUs that is left for a pool: the `ceiling` for the whole machine, less the
/// share of each of the `others` that run there. All are fractions, so 0.6 is 60%. The answer is
/// rounded to 12 decimal places.
///
/// # Panics
///
/// If `ceiling` is not above 0 and at most 1, if one of the `others` is not from 0 to 1, or if they
/// leave nothing.
///
/// ```
/// assert_eq!(eager_pool::sizing::cpu_share_left(0.60, [0.02, 0.05, 0.13]), 0.40);
/// ```
#[track_caller]
pub fn cpu_share_left(ceiling: f64, others: impl IntoIterator<Item = f64>) -> f64 {
    or_panic(check_share("ceiling", ceiling));
    let mut taken = 0.0;
    for other in others {
        taken += if other == 0.0 { 0.0 } else { or_panic(check_share("another's share", other)) };
    }
    let rounded = |share: f64| (share * 1e12).round() / 1e12;
    let left = rounded(ceiling - taken);
    or_panic(require(left > 0.0, Problem::NothingLeft { ceiling, taken: rounded(taken) }));
    left
}

/// Gives `share` back if [`Workload`]'s methods would accept it.
///
/// # Errors
///
/// If it is not above 0 and at most 1.
pub fn check_cpu_share(share: f64) -> Result<f64, SizingError> {
    check_share("cpu_share", share)
}

fn check_share(name: &'static str, share: f64) -> Result<f64, SizingError> {
    require(share > 0.0 && share <= 1.0, Problem::Share(name, share)).map(|()| share)
}

#[track_caller]
fn positive(name: &'static str, number: usize) -> f64 {
    or_panic(require(number > 0, Problem::Zero(name)));
    number as f64
}

#[track_caller]
fn nearest_threads(threads: f64) -> usize {
    // An exact half goes up, even if it was computed as a hair less.
    count("the number of threads", (threads * (1.0 + ROUNDING)).round()).max(1)
}

/// A plain `as` would turn a number that doesn't fit into `usize::MAX`.
#[track_caller]
fn count(what: &'static str, whole: f64) -> usize {
    or_panic(require(whole < usize::MAX as f64, Problem::TooLarge(what)));
    whole as usize
}

fn require(holds: bool, otherwise: Problem) -> Result<(), SizingError> {
    holds.then_some(()).ok_or(SizingError(otherwise))
}

#[track_caller]
fn or_panic<T>(result: Result<T, SizingError>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

/// A number that no size can be worked out from. The message names it and the way out.
///
/// ```
/// let error = eager_pool::sizing::check_cpu_share(40.0).unwrap_err();
/// assert_eq!(
///     error.to_string(),
///     "cpu_share is 40, which is no share of the CPUs: \
///      give one above 0 and at most 1, such as 0.4 for 40%",
/// );
/// ```
#[derive(Clone, Debug)]
pub struct SizingError(Problem);

#[derive(Clone, Debug)]
enum Problem {
    ZeroCompute,
    Zero(&'static str),
    Share(&'static str, f64),
    Rate(f64),
    BlockingFactor(f64),
    NothingLeft {
        ceiling: f64,
        taken: f64,
    },
    TooLarge(&'static str),
    #[cfg(feature = "timings")]
    NothingTimed {
        tasks: u64,
    },
}

impl fmt::Display for SizingError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Problem::ZeroCompute => write!(
                f,
                "compute is zero, so no number of threads could keep a CPU busy: \
                 give the CPU time of one task, however small"
            ),
            Problem::Zero(name) => write!(f, "{name} is 0, so no task could run: give at least 1"),
            Problem::Share(name, share) => write!(
                f,
                "{name} is {share}, which is no share of the CPUs: \
                 give one above 0 and at most 1, such as 0.4 for 40%"
            ),
            Problem::Rate(rate) => {
                write!(f, "per_second is {rate}: give a finite number of tasks, 0 or more")
            }
            Problem::BlockingFactor(factor) => write!(
                f,
                "the blocking factor is {factor}: give the fraction of its time that a task waits, \
                 at least 0 and below 1"
            ),
            Problem::NothingLeft { ceiling, taken } => write!(
                f,
                "the others take {taken} of the CPUs, which leaves nothing under a ceiling of \
                 {ceiling}: raise the ceiling or move something away"
            ),
            Problem::TooLarge(what) => {
                write!(f, "{what} is too large to represent: check the units of what was given")
            }
            #[cfg(feature = "timings")]
            Problem::NothingTimed { tasks } => write!(
                f,
                "the timings hold {tasks} tasks and no CPU time: \
                 let more tasks finish, on a platform with a thread CPU clock"
            ),
        }
    }
}

impl Error for SizingError {}
