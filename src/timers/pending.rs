//! A timer until it is due: an entry in the schedule, which most often has no allocation of its own.
//!
//! Whoever takes it out of the schedule owns it. A ring makes it a [`Timer`] before it lets go of the
//! schedule's lock, so a handle that doesn't find it there finds that on the task's cell.

use std::io;
use std::panic::Location;
use std::time::Instant;

use super::schedule::{Key, Schedule};
use super::timer::{Timer, Want};
use crate::api::Handle;
use crate::pool::role::{self, Role};
use crate::pool::{Pool, Route};
use crate::sync::{contain, Arc};
use crate::task::cell::Header;
use crate::task::{Extras, Fate, Job, JoinError, Work};

/// A timer's work. It has a cell.
pub(super) trait Timed: Work + 'static {
    const IS_PERIODIC: bool;
}

pub(super) struct Pending {
    pub(super) job: Job,
    pub(super) options: Option<Box<Options>>,
}

/// What only some timers have.
#[derive(Default)]
pub(super) struct Options {
    pub(super) is_periodic: bool,
    pub(super) route: Option<Route>,
    pub(super) extras: Option<Extras>,
    pub(super) want: Option<Box<Want>>,
}

/// Sets a timer for `work`, which comes back if the timer thread can't start or the pool is shut down.
#[inline]
pub(super) fn set<W: Timed>(
    handle: &Handle,
    due: Option<Instant>,
    location: &'static Location<'static>,
    work: W,
) -> Result<Key, (W, Option<io::Error>)> {
    let pool = handle.pool();
    let Some(schedule) = pool.layer::<Schedule>() else { return Err((work, None)) };
    if let Err(error) = schedule.start_thread(pool) {
        return Err((work, Some(error)));
    }
    let (route, extras) =
        (handle.route().cloned(), pool.config.hooks.task.extras(None, None, None));
    let options = (W::IS_PERIODIC || route.is_some() || extras.is_some())
        .then(|| Box::new(Options { is_periodic: W::IS_PERIODIC, route, extras, want: None }));
    let timer = Pending { job: Job::new(work, None, location), options };
    schedule.add(pool, due, timer).map_err(|Pending { job, options }| {
        contain(|| drop(options));
        (job.into_work(), None)
    })
}

/// True if this call is what keeps the task of `key` and `cell` from running.
pub(super) fn cancel(pool: &Arc<Pool>, key: Key, cell: &Header) -> bool {
    let Some(schedule) = schedule_of(pool).filter(|_| !cell.is_published()) else { return false };
    let Some(timer) = schedule.withdraw(key) else {
        return Timer::of(cell).is_some_and(|timer| timer.cancel());
    };
    timer.abandon(pool, schedule);
    true
}

/// Says that the calling thread waits on the task's cell. A worker mustn't wait for room or a thread.
pub(super) fn want(pool: &Arc<Pool>, key: Key, cell: &Header) {
    let Some(schedule) = schedule_of(pool).filter(|_| role::holds_any_worker()) else { return };
    let route = schedule.with_pending(key, |timer| timer.options.as_ref()?.route.clone());
    let route = route.unwrap_or_else(|| Timer::of(cell)?.route().cloned());
    if let Err(deadlock) = pool.check_route(route.as_ref()) {
        deadlock.raise();
    }
    let lender = pool.lender_here();
    let noted = schedule.with_pending(key, |timer| {
        Want::note(&mut timer.options.get_or_insert_with(Box::default).want, lender, cell)
    });
    if let Some(timer) = noted.map_or_else(|| Timer::of(cell), |_| None) {
        timer.want(lender, cell);
    }
}

fn schedule_of(pool: &Pool) -> Option<&Arc<Schedule>> {
    pool.layer().filter(|_| !pool.is_inherited())
}

impl Pending {
    #[inline]
    pub(super) fn is_periodic(&self) -> bool {
        self.options.as_ref().is_some_and(|options| options.is_periodic)
    }

    /// For one that has been taken out of `schedule`, and [condemned](Header::condemn) in that step.
    pub(super) fn abandon(self, pool: &Arc<Pool>, schedule: &Schedule) {
        // Termination waits for this, so a `Drop` or a waker mustn't wait for termination.
        let role = role::enter(pool, Role::Hook);
        self.options.into_iter().for_each(|options| contain(|| drop(options)));
        self.job.abandon(JoinError::never_ran(Fate::Cancelled));
        drop(role);
        schedule.close_one(pool);
    }
}
