//! How long a pool's tasks wait and run.

use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;

use super::stopwatch::Recorder;
use crate::api::{Builder, Handle};

/// # Timings (feature `timings`)
impl Builder {
    /// Times every task, for [`Handle::timings`]. The default is false, and then no clock is read.
    ///
    /// A timed task costs three clock reads, and up to two more of the thread's CPU clock. It leaves
    /// two words for a closure that is stored inline, and not three.
    pub fn timings(mut self, on: bool) -> Self {
        self.layers.timings = on;
        self
    }
}

/// # Timings (feature `timings`)
impl Handle {
    /// The timings of every task that has run so far, or `None` unless [`Builder::timings`] is on.
    ///
    /// A task is in them before its result can be seen.
    pub fn timings(&self) -> Option<Timings> {
        self.pool().layer::<Recorder>().map(|recorder| recorder.read())
    }
}

/// How long tasks waited, ran and computed. It covers each task that the pool ran to its end or to
/// a panic, on a worker or in place.
///
/// ```
/// use std::{thread, time::Duration};
/// use eager_pool::ThreadPool;
///
/// let pool = ThreadPool::builder().timings(true).build()?;
/// pool.submit(|| thread::sleep(Duration::from_millis(5)))?.join()?;
///
/// let timings = pool.timings().expect("timings are on");
/// assert_eq!(timings.count(), 1);
/// assert!(timings.run_time().total() >= Duration::from_millis(5));
/// println!("{timings}");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Timings {
    queue_wait: Distribution,
    run_time: Distribution,
    cpu_time: Distribution,
}

impl Timings {
    pub(super) fn new() -> Self {
        let empty = Distribution::new;
        Self { queue_wait: empty(), run_time: empty(), cpu_time: empty() }
    }

    /// How many tasks were timed.
    pub fn count(&self) -> u64 {
        self.run_time.count()
    }

    /// From the call that submitted a task to its start, any wait for room or for a thread included.
    pub fn queue_wait(&self) -> &Distribution {
        &self.queue_wait
    }

    /// From a task's start to its end. That leaves out the hooks, and any other task of the pool
    /// that it ran itself, as the owner of a scope or a map may.
    pub fn run_time(&self) -> &Distribution {
        &self.run_time
    }

    /// The part of the run time that a task's thread spent on a CPU. A run of under 5 µs counts in
    /// full. It is empty on a platform with no thread CPU clock.
    pub fn cpu_time(&self) -> &Distribution {
        &self.cpu_time
    }

    /// The timings of only the tasks that ended after `earlier` was taken from the same pool.
    ///
    /// # Panics
    ///
    /// If `earlier` holds a time that `self` doesn't: it is the later one, or another pool's.
    #[must_use]
    #[track_caller]
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            queue_wait: self.queue_wait.since(&earlier.queue_wait),
            run_time: self.run_time.since(&earlier.run_time),
            cpu_time: self.cpu_time.since(&earlier.cpu_time),
        }
    }

    /// In nanoseconds.
    #[inline]
    pub(super) fn record(&mut self, wait: u64, run: u64, cpu: Option<u64>) {
        self.queue_wait.record(wait);
        self.run_time.record(run);
        if let Some(cpu) = cpu {
            self.cpu_time.record(cpu);
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.queue_wait.add(&other.queue_wait);
        self.run_time.add(&other.run_time);
        self.cpu_time.add(&other.cpu_time);
    }
}

impl fmt::Display for Timings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "timed {}, wait ({}), run ({})", self.count(), self.queue_wait, self.run_time)?;
        if self.cpu_time.count() > 0 {
            write!(f, ", CPU {:.1?} in all", self.cpu_time.total())?;
        }
        Ok(())
    }
}

/// One kind of time, over many tasks. The count and the total are exact, and a percentile is at
/// most 1% too high. With no tasks, every figure is zero.
///
/// ```
/// use eager_pool::ThreadPool;
///
/// let pool = ThreadPool::builder().timings(true).build()?;
/// for _ in 0..100 {
///     pool.execute(|| ())?;
/// }
/// pool.wait_idle();
///
/// let timings = pool.timings().expect("timings are on");
/// let wait = timings.queue_wait();
/// assert_eq!(wait.count(), 100);
/// assert!(wait.percentile(50.0) <= wait.percentile(99.0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Distribution {
    nanos: Histogram<u64>,
    total: Duration,
}

impl Distribution {
    fn new() -> Self {
        let nanos = Histogram::new(2).expect("two significant figures are within the limit");
        Self { nanos, total: Duration::ZERO }
    }

    /// How many tasks it covers.
    pub fn count(&self) -> u64 {
        self.nanos.len()
    }

    /// The sum over all of them.
    pub fn total(&self) -> Duration {
        self.total
    }

    /// The total divided by the count.
    pub fn mean(&self) -> Duration {
        self.total.div_f64(self.count().max(1) as f64)
    }

    /// The time that `percent` of the tasks stayed within: 50.0 gives the median, and 100.0 the
    /// longest.
    ///
    /// # Panics
    ///
    /// If `percent` is not from 0 to 100.
    #[track_caller]
    pub fn percentile(&self, percent: f64) -> Duration {
        assert!((0.0..=100.0).contains(&percent), "a percentile is from 0 to 100, not {percent}");
        Duration::from_nanos(self.nanos.value_at_percentile(percent))
    }

    /// Each group of times that are too close to tell apart: its middle, and how many it holds.
    #[cfg(feature = "metrics")]
    pub(super) fn groups(&self) -> impl Iterator<Item = (Duration, u64)> + '_ {
        self.nanos.iter_recorded().map(|group| {
            let middle = self.nanos.median_equivalent(group.value_iterated_to());
            (Duration::from_nanos(middle), group.count_at_value())
        })
    }

    #[inline]
    fn record(&mut self, nanos: u64) {
        self.nanos.record(nanos).expect("the histogram grows to fit");
        self.total += Duration::from_nanos(nanos);
    }

    fn add(&mut self, other: &Self) {
        self.nanos.add(&other.nanos).expect("the histogram grows to fit");
        self.total += other.total;
    }

    #[track_caller]
    fn since(&self, earlier: &Self) -> Self {
        let mut nanos = self.nanos.clone();
        match (nanos.subtract(&earlier.nanos), self.total.checked_sub(earlier.total)) {
            (Ok(()), Some(total)) => Self { nanos, total },
            _ => panic!("`since` needs timings that were taken earlier from the same pool"),
        }
    }
}

impl fmt::Display for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, p99, max] = [50.0, 99.0, 100.0].map(|percent| self.percentile(percent));
        write!(f, "p50 {median:.1?}, p99 {p99:.1?}, max {max:.1?}")
    }
}

impl fmt::Debug for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Distribution(count {}, total {:?}, {self})", self.count(), self.total)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(millis: impl IntoIterator<Item = u64>) -> Distribution {
        let mut all = Distribution::new();
        for time in millis {
            // Merged one by one, as shards of different ranges are.
            let mut one = Distribution::new();
            one.record(time * 1_000_000);
            all.add(&one);
        }
        all
    }

    #[test]
    fn a_percentile_is_at_most_one_percent_too_high() {
        let times = of(1..=1_000);
        for (percent, exact) in [(0.1, 1), (50.0, 500), (99.0, 990), (100.0, 1_000)] {
            let exact = Duration::from_millis(exact);
            assert!((exact..=exact.mul_f64(1.01)).contains(&times.percentile(percent)));
        }
        assert_eq!(times.total(), Duration::from_millis(500_500));
        assert_eq!(times.mean(), Duration::from_micros(500_500));
    }

    #[test]
    fn a_window_forgets_the_extremes_before_it() {
        let year = 365 * 24 * 3_600_000;
        let window = of([0, year, 7]).since(&of([0, year]));
        assert_eq!((window.count(), window.total()), (1, Duration::from_millis(7)));
        assert_eq!(window.percentile(100.0).as_millis(), 7);
    }

    #[test]
    fn with_no_tasks_every_figure_is_zero() {
        for none in [of([]), of([5]).since(&of([5]))] {
            let figures = [none.total(), none.mean(), none.percentile(0.0), none.percentile(100.0)];
            assert_eq!(figures, [Duration::ZERO; 4]);
        }
    }
}
