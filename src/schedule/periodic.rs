//! A task that runs again and again. Each run sets the timer for the next, so none can overlap.

use std::fmt;
use std::panic::{catch_unwind, resume_unwind, AssertUnwindSafe};
use std::time::{Duration, Instant};

use super::firing::Firing;
use super::{alarms, Cadence, Due, ScheduleError};
use crate::hooks::contain;
use crate::observe::Probe;
use crate::pool::Pool;
use crate::sync::{self, Arc, Mutex};
use crate::task::{Cell, Joinable, Origin};
use crate::Handle;

/// # Periodic tasks
///
/// Each run is a [timer](Self::schedule). Runs never overlap. One that panics is counted and shown
/// to [`on_panic`](crate::Builder::on_panic), one that finds no worker and can start none is counted as rejected, and
/// either way the next goes ahead.
impl Handle {
    /// Runs `task` at `first` from now, and then at every multiple of `period` after that moment.
    ///
    /// A late or long run doesn't move the later ones. However many ticks it misses, they are made
    /// up by a single run.
    ///
    /// # Errors
    ///
    /// If `period` is zero, the pool is shut down, or the timer thread can't be started.
    pub fn schedule_at_fixed_rate<F>(
        &self,
        first: Duration,
        period: Duration,
        task: F,
    ) -> Result<Periodic, ScheduleError>
    where
        F: FnMut() + Send + 'static,
    {
        Periodic::start(&self.pool, first, Cadence::Rate(period), Box::new(task))
    }

    /// Runs `task` at `first` from now, and then `delay` after the end of each run.
    ///
    /// # Errors
    ///
    /// If `delay` is zero, the pool is shut down, or the timer thread can't be started.
    pub fn schedule_with_fixed_delay<F>(
        &self,
        first: Duration,
        delay: Duration,
        task: F,
    ) -> Result<Periodic, ScheduleError>
    where
        F: FnMut() + Send + 'static,
    {
        Periodic::start(&self.pool, first, Cadence::Delay(delay), Box::new(task))
    }
}

/// A task that repeats until it is [cancelled](Self::cancel) or its pool shuts down.
///
/// Dropping this doesn't stop it. Clones refer to the same task.
///
/// ```
/// use std::{sync::mpsc, time::Duration};
///
/// let pool = eager_pool::ThreadPool::builder().build()?;
/// let (beat, beats) = mpsc::channel();
/// let period = Duration::from_millis(5);
/// let heart = pool.schedule_at_fixed_rate(period, period, move || _ = beat.send(()))?;
/// assert_eq!(beats.iter().take(3).count(), 3);
/// assert!(heart.cancel());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Periodic(Arc<Series>);

type Work = Box<dyn FnMut() + Send>;

struct Series {
    pool: Arc<Pool>,
    cadence: Cadence,
    /// Taken before the locks of a firing and of the alarms.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    stopped: bool,
    latest: Option<Arc<Firing>>,
}

impl Periodic {
    fn start(
        pool: &Arc<Pool>,
        first: Duration,
        cadence: Cadence,
        work: Work,
    ) -> Result<Self, ScheduleError> {
        if let Cadence::Rate(Duration::ZERO) | Cadence::Delay(Duration::ZERO) = cadence {
            return Err(ScheduleError::ZeroPeriod);
        }
        let due = Due::after(sync::now(), first);
        alarms::start(pool).map_err(ScheduleError::SpawnFailed)?;
        let series = Arc::new(Series { pool: pool.clone(), cadence, state: Mutex::default() });
        series.set(due, work).then_some(Self(series)).ok_or(ScheduleError::ShutDown)
    }

    /// Sees to it that no further run starts. False if an earlier cancel or a shutdown already has.
    ///
    /// A run that has started goes on, and sees
    /// [`cancellation_requested`](crate::cancellation_requested). The closure is dropped when that
    /// run ends, or at once if there is none.
    pub fn cancel(&self) -> bool {
        let mut state = self.0.state.lock();
        let was_stopped = std::mem::replace(&mut state.stopped, true);
        let latest = state.latest.clone();
        drop(state);
        if let Some(firing) = latest {
            firing.cancel();
        }
        !was_stopped
    }
}

impl Series {
    /// Sets the timer for one run. If the series is over, drops `work` and gives false.
    fn set(self: &Arc<Self>, due: Due, work: Work) -> bool {
        let run = Run { series: self.clone(), due, work: Some(work) };
        let cell = Arc::new(Cell::new(move || run.run(), Origin::Pinned, Probe::new(&self.pool)));
        cell.detach();
        let firing = Firing::new(&self.pool, cell, due);
        // One step with the test of `stopped`, so that a cancel finds the firing or prevents it.
        let mut state = self.state.lock();
        if !state.stopped {
            state.latest = firing.set().then(|| firing.clone());
            state.stopped = state.latest.is_none();
        }
        let is_set = !state.stopped;
        drop(state);
        if !is_set {
            firing.cancel();
        }
        is_set
    }
}

/// Owns the closure from the end of one run to the end of the next.
struct Run {
    series: Arc<Series>,
    due: Due,
    work: Option<Work>,
}

impl Run {
    fn run(mut self) {
        let start = sync::now();
        let outcome = catch_unwind(AssertUnwindSafe(|| self.work.as_mut().map(|work| work())));
        self.set_next(start);
        if let Err(payload) = outcome {
            resume_unwind(payload);
        }
    }

    fn set_next(&mut self, start: Instant) {
        let next = |due| self.series.cadence.next(due, start, sync::now());
        let due = self.due.instant().map_or(Due::Never, next);
        if let Some(work) = self.work.take() {
            contain(|| _ = self.series.set(due, work));
        }
    }
}

/// A run that is lost for want of a thread doesn't end the series.
impl Drop for Run {
    fn drop(&mut self) {
        if self.work.is_some() && !self.series.state.lock().stopped {
            self.set_next(sync::now());
        }
    }
}

impl fmt::Debug for Periodic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stopped = self.0.state.lock().stopped;
        f.debug_struct("Periodic").field("stopped", &stopped).finish_non_exhaustive()
    }
}
