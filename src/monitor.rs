//! Reporting a pool's stats at a steady rate.

use std::cell::Cell;
use std::error::Error;
use std::fmt;
use std::task::Waker;
use std::time::Duration;

use crate::hooks::contain;
use crate::pool::{Pool, RunState};
use crate::schedule::{spawn_beside, Cadence, Due};
use crate::sync::{self, thread, thread_local, Arc, Mutex};
use crate::{Handle, ScheduleError, Stats};

/// # Monitoring
impl Handle {
    /// Shows `report` the pool's stats once every `period`, until the guard is dropped or the pool
    /// terminates. The first report comes after one period.
    ///
    /// It has a thread of its own. So it reports while every worker is busy, a panic in it is
    /// contained, and a slow one delays nothing but its own next report.
    ///
    /// Dropping the [`ThreadPool`](crate::ThreadPool) doesn't wait for a report that is under way,
    /// but dropping the guard does.
    ///
    /// # Panics
    ///
    /// If `period` is zero, or the thread can't be started.
    #[track_caller]
    pub fn monitor<F>(&self, period: Duration, report: F) -> Monitor
    where
        F: FnMut(&Stats) + Send + 'static,
    {
        match self.try_monitor(period, report) {
            Ok(monitor) => monitor,
            Err(error) => {
                let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
                panic!("can't monitor pool {:?}: {error}{cause}", self.pool.name)
            }
        }
    }

    pub(crate) fn try_monitor<F>(
        &self,
        period: Duration,
        report: F,
    ) -> Result<Monitor, ScheduleError>
    where
        F: FnMut(&Stats) + Send + 'static,
    {
        if period.is_zero() {
            return Err(ScheduleError::ZeroPeriod);
        }
        let first = Due::after(sync::now(), period);
        let switch = Arc::new(Switch::default());
        let own = switch.clone();
        let thread = spawn_beside(&self.pool, "monitor", move |pool, waker| {
            own.serve(pool, waker, first, Cadence::Rate(period), report);
        });
        Ok(Monitor { switch, thread: Some(thread.map_err(ScheduleError::SpawnFailed)?) })
    }
}

/// Keeps the reports of [`Handle::monitor`] coming.
///
/// Dropping it stops them, and waits for one that is under way, unless that is what drops it.
///
/// ```
/// use std::{sync::mpsc, time::Duration};
///
/// let pool = eager_pool::ThreadPool::builder().build()?;
/// let (log, lines) = mpsc::channel();
/// let monitor = pool.monitor(Duration::from_millis(5), move |stats| _ = log.send(stats.queued));
/// assert_eq!(lines.recv()?, 0);
/// drop(monitor);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "dropping it stops the reports"]
pub struct Monitor {
    switch: Arc<Switch>,
    thread: Option<thread::JoinHandle<()>>,
}

#[derive(Default)]
struct Switch(Mutex<Position>);

#[derive(Default)]
struct Position {
    off: bool,
    sleeper: Option<Waker>,
}

thread_local! {
    /// The switch of the monitor that this thread serves. Only ever compared.
    static SERVING: Cell<Option<*const Switch>> = Cell::default();
}

impl Switch {
    fn serve(
        &self,
        pool: &Pool,
        waker: &Waker,
        mut due: Due,
        cadence: Cadence,
        mut report: impl FnMut(&Stats),
    ) {
        SERVING.with(|serving| serving.set(Some(self)));
        self.0.lock().sleeper = Some(waker.clone());
        while !self.0.lock().off && !pool.ctl().has_reached(RunState::Terminated) {
            let now = sync::now();
            match due {
                Due::At(tick) if tick <= now => {
                    let stats = pool.stats();
                    contain(|| report(&stats));
                    due = cadence.next(tick, now, now);
                }
                _ => sync::park(due.instant()),
            }
        }
        contain(|| drop(report));
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        let off = Position { off: true, sleeper: None };
        let Position { sleeper, .. } = std::mem::replace(&mut *self.switch.0.lock(), off);
        if let Some(sleeper) = sleeper {
            sleeper.wake();
        }
        let own = Some(Arc::as_ptr(&self.switch));
        if SERVING.try_with(Cell::get).ok().flatten() != own {
            drop(self.thread.take().map(thread::JoinHandle::join));
        }
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitor").finish_non_exhaustive()
    }
}
