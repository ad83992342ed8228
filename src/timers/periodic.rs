//! A task that runs again and again. Each run sets the timer for the next, so none can overlap.

use std::fmt;
use std::panic::{catch_unwind, resume_unwind, AssertUnwindSafe, Location};
use std::time::{Duration, Instant};

use super::pending::{self, Timed};
use super::schedule::Key;
use super::{Cadence, ScheduleError};
use crate::api::Handle;
use crate::sync::{self, contain, Arc, Mutex};
use crate::task::cell::{self, Header, Sender, Unpublished, Watcher};
use crate::task::{Ended, Fate, JoinError, Kind, Runner, Work};

/// # Periodic tasks
///
/// Each run is a [timer](Self::schedule). Runs never overlap. One that panics is counted and shown
/// to [`on_panic`](crate::Builder::on_panic), and the next goes ahead. None starts after a
/// shutdown.
impl Handle {
    /// Runs `task` at `first` from now, and then at every multiple of `period` after that moment.
    ///
    /// A late or long run doesn't move the later ones. However many ticks it misses, they are made
    /// up by a single run.
    ///
    /// # Errors
    ///
    /// If `period` is zero, the pool is shut down, or the timer thread can't be started.
    #[track_caller]
    pub fn schedule_at_fixed_rate<F>(
        &self,
        first: Duration,
        period: Duration,
        task: F,
    ) -> Result<Periodic, ScheduleError>
    where
        F: FnMut() + Send + 'static,
    {
        Periodic::start(self, first, Cadence::Rate(period), Box::new(task))
    }

    /// Runs `task` at `first` from now, and then `delay` after the end of each run.
    ///
    /// # Errors
    ///
    /// If `delay` is zero, the pool is shut down, or the timer thread can't be started.
    #[track_caller]
    pub fn schedule_with_fixed_delay<F>(
        &self,
        first: Duration,
        delay: Duration,
        task: F,
    ) -> Result<Periodic, ScheduleError>
    where
        F: FnMut() + Send + 'static,
    {
        Periodic::start(self, first, Cadence::Delay(delay), Box::new(task))
    }
}

/// A task that repeats until it is [cancelled](Self::cancel) or its pool shuts down.
///
/// Dropping this doesn't stop it, unless [`cancel_on_drop`](Self::cancel_on_drop) was asked for. Clones refer to the same task.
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
pub struct Periodic {
    series: Arc<Series>,
    cancels_on_drop: bool,
}

type Task = Box<dyn FnMut() + Send>;

struct Series {
    handle: Handle,
    cadence: Cadence,
    location: &'static Location<'static>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_stopped: bool,
    /// The run that is going on, if any, and the next. Each has its number in its cell's tag.
    runs: [Option<(Key, Watcher)>; 2],
}

impl Periodic {
    #[track_caller]
    fn start(
        handle: &Handle,
        first: Duration,
        cadence: Cadence,
        task: Task,
    ) -> Result<Self, ScheduleError> {
        if let Cadence::Rate(Duration::ZERO) | Cadence::Delay(Duration::ZERO) = cadence {
            return Err(ScheduleError::ZeroPeriod);
        }
        let (handle, location) = (handle.clone(), Location::caller());
        let series = Arc::new(Series { handle, cadence, location, state: Mutex::default() });
        series.set(0, sync::deadline_after(first), task)?;
        Ok(Self { series, cancels_on_drop: false })
    }

    /// Sees to it that no further run starts. False if an earlier cancel or a shutdown already has.
    ///
    /// A run that has started goes on, and sees
    /// [`cancellation_requested`](crate::cancellation_requested). The closure is dropped when that
    /// run ends, or at once if there is none.
    pub fn cancel(&self) -> bool {
        !self.series.handle.is_shutdown() & self.series.stop()
    }

    /// Makes dropping this handle [`cancel`](Self::cancel) the task. Its clones don't.
    #[must_use = "dropping the handle now cancels the task"]
    pub fn cancel_on_drop(mut self) -> Self {
        self.cancels_on_drop = true;
        self
    }
}

impl Clone for Periodic {
    fn clone(&self) -> Self {
        Self { series: self.series.clone(), cancels_on_drop: false }
    }
}

impl Drop for Periodic {
    fn drop(&mut self) {
        if self.cancels_on_drop {
            self.cancel();
        }
    }
}

impl Series {
    /// Sets the timer for one run. If the series is over, it drops `task`.
    fn set(
        self: &Arc<Self>,
        number: u64,
        due: Option<Instant>,
        task: Task,
    ) -> Result<(), ScheduleError> {
        let (sender, receiver, watcher) = cell::watched_channel(number, true);
        receiver.take();
        let run = Run { sender, series: self.clone(), due, task };
        let key = pending::set(&self.handle, due, self.location, run).map_err(|(_, error)| {
            error.map_or(ScheduleError::ShutDown, ScheduleError::SpawnFailed)
        })?;
        let mut run = watcher.map(|watcher| (key, watcher));
        let mut state = self.state.lock();
        // Later runs may have come and gone already.
        let slot = &mut state.runs[(number % 2) as usize];
        if slot.as_ref().map_or(true, |(_, other)| other.header().tag < number) {
            std::mem::swap(slot, &mut run);
        }
        let is_stopped = state.is_stopped;
        drop(state);
        if is_stopped {
            self.stop();
        }
        Ok(())
    }

    /// False if it was stopped already.
    fn stop(&self) -> bool {
        let mut state = self.state.lock();
        let was_stopped = std::mem::replace(&mut state.is_stopped, true);
        let runs = std::mem::take(&mut state.runs);
        drop(state);
        for (key, watcher) in runs.into_iter().flatten() {
            pending::cancel(self.handle.pool(), key, watcher.header());
            watcher.header().ask_to_stop();
        }
        !was_stopped
    }

    fn is_over(&self) -> bool {
        self.handle.is_shutdown() || self.state.lock().is_stopped
    }
}

/// Owns the closure from the end of one run to the end of the next.
struct Run {
    sender: Sender<()>,
    series: Arc<Series>,
    due: Option<Instant>,
    task: Task,
}

impl Timed for Run {
    const IS_PERIODIC: bool = true;
}

impl Work for Run {
    const KIND: Kind = Kind::Part;

    fn run(self, runner: Runner<'_>) -> Ended {
        if self.series.is_over() {
            return Ended::unrun(self, Fate::Cancelled);
        }
        let Self { sender, series, due, mut task } = self;
        let number = sender.header().tag + 1;
        let run = move || {
            let start = sync::now();
            let outcome = catch_unwind(AssertUnwindSafe(&mut task));
            // Still inside the task's context, which the next run then inherits.
            contain(|| {
                if !series.is_over() {
                    let due = due.and_then(|due| series.cadence.next(due, start, sync::now()));
                    let _shut_down = series.set(number, due, task);
                }
            });
            outcome.unwrap_or_else(|payload| resume_unwind(payload));
        };
        sender.run(runner, run, |panic| runner.hooks.lose(panic))
    }

    fn abandon(self, why: JoinError) -> Option<Unpublished> {
        Some(self.sender.abandon((self.task, self.series), why))
    }

    fn header(&self) -> Option<&Header> {
        Some(self.sender.header())
    }
}

impl fmt::Debug for Periodic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Periodic").field("stopped", &self.series.is_over()).finish_non_exhaustive()
    }
}
