//! Why settings were refused.

use std::error::Error;
use std::{fmt, io};

use crate::MAX_THREADS;

/// Settings that a pool can't run with. The message names the setting, its value and the way out.
///
/// ```
/// use eager_pool::ThreadPool;
///
/// let error = ThreadPool::builder().core_threads(8).max_threads(4).build().unwrap_err();
/// assert_eq!(
///     error.to_string(),
///     "core_threads is 8, above max_threads of 4: lower core_threads or raise max_threads",
/// );
/// ```
#[derive(Debug)]
pub struct ConfigError(Problem);

#[derive(Debug)]
pub(crate) enum Problem {
    ZeroMax,
    TooManyThreads {
        setting: &'static str,
        threads: usize,
    },
    CoreAboveMax {
        core: usize,
        max: usize,
    },
    UnreachableMax {
        core: usize,
        max: usize,
    },
    BudgetOutOfRange(f64),
    NoCpuClock(f64),
    BudgetThread {
        share: f64,
        source: io::Error,
    },
    NulInName(String),
    Prestart {
        core: usize,
        source: io::Error,
    },
    #[cfg(feature = "metrics")]
    Metrics(std::time::Duration, crate::ScheduleError),
}

impl From<Problem> for ConfigError {
    fn from(problem: Problem) -> Self {
        Self(problem)
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Problem::ZeroMax => {
                write!(f, "max_threads is 0, so no task could run: set it to at least 1")
            }
            Problem::TooManyThreads { setting, threads } => {
                write!(
                    f,
                    "{setting} is {threads}, above the limit: set it to at most {MAX_THREADS}"
                )
            }
            Problem::CoreAboveMax { core, max } => write!(
                f,
                "core_threads is {core}, above max_threads of {max}: \
                 lower core_threads or raise max_threads"
            ),
            Problem::UnreachableMax { core, max } => write!(
                f,
                "max_threads of {max} can never be reached, since a standard pool grows past \
                 core_threads of {core} only when its queue is full and this queue is unbounded: \
                 set a queue_capacity, use Admission::Eager, or make the two equal"
            ),
            Problem::BudgetOutOfRange(share) => write!(
                f,
                "cpu_budget is {share}, which is no share of the CPUs: \
                 set it above 0 and at most 1, such as 0.4 for 40%"
            ),
            Problem::NoCpuClock(share) => write!(
                f,
                "cpu_budget of {share} needs a thread CPU clock, and this platform has none: \
                 leave it out and set max_threads, which sizing::Workload can work out"
            ),
            Problem::BudgetThread { share, source } => write!(
                f,
                "cpu_budget of {share} needs a thread, which could not start ({source}): \
                 try again when the process has fewer, or leave the budget out"
            ),
            Problem::NulInName(name) => {
                write!(f, "name {name:?} has a NUL character, which no thread name can: remove it")
            }
            Problem::Prestart { core, source } => write!(
                f,
                "prestart could not start core_threads of {core} ({source}): \
                 lower core_threads or stack_size, or turn prestart off"
            ),
            #[cfg(feature = "metrics")]
            Problem::Metrics(period, source) => {
                write!(f, "metrics can't be published every {period:?}: {source}")
            }
        }
    }
}

impl Error for ConfigError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match &self.0 {
            #[cfg(feature = "metrics")]
            Problem::Metrics(_, source) => Some(source),
            Problem::Prestart { source, .. } | Problem::BudgetThread { source, .. } => Some(source),
            _ => None,
        }
    }
}
