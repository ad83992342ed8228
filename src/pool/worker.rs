//! A worker's life: start, then busy and idle by turns, then exit.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::crew::{self, WorkerId};
use super::idle::Seat;
use super::{Intake, Locked, Pool, Until};
use crate::context::{self, Role};
use crate::hooks::{attempt, fire};
use crate::observe;
use crate::queue::CHUNK;
use crate::sync::{self, Arc, Spinner};
use crate::task::Job;

/// A run of this many tasks suggests a stream that the worker is outrunning. Each visit to the intake
/// stalls the submitter, so the worker lingers for a few microseconds and fetches more at once.
const THIN_BATCH: Range<u64> = 8..CHUNK as u64;
const LINGER_BEATS: u32 = 128;

/// The body of a worker whose spawn has succeeded.
pub(super) fn run(pool: &Arc<Pool>, id: WorkerId) {
    context::set_home(pool);
    let helper = context::enter(pool, Role::Helper);
    let started = match &pool.hooks.on_thread_start {
        Some(hook) => attempt(&**hook).is_some(),
        None => true,
    };
    let mut intake = pool.lock();
    if started {
        intake.crew.ready += 1;
        // Workers that parked while this one was starting were not spare then, and set no deadline.
        if intake.crew.ready == intake.limits.core + 1 && intake.idlers.outdate_deadlines() {
            pool.settle(intake);
            intake = pool.lock();
        }
        Worker { pool, seat: Seat::new(), spinner: Spinner::default() }.work(intake);
        fire(&pool.hooks.on_thread_stop);
    } else {
        intake.crew.leaving += 1;
        pool.count_failed_start(&mut intake);
        pool.settle_crew(intake);
        observe::failed_start(pool, "on_thread_start panicked");
    }
    drop(helper);
    exit(pool, id);
}

/// Leaves this thread's handle for the owner to join. So that handles don't pile up as workers come
/// and go, one leaving thread at a time joins the others. The rest wait for nobody, so a slow
/// thread-local destructor holds up one more thread at most.
fn exit(pool: &Arc<Pool>, id: WorkerId) {
    let mut intake = pool.lock();
    intake.crew.leaving -= 1;
    let mut others = intake.crew.depart(id);
    pool.settle(intake);
    while !others.is_empty() {
        crew::join(others);
        others = pool.lock().crew.reap(id);
    }
}

struct Worker<'p> {
    pool: &'p Arc<Pool>,
    seat: Arc<Seat>,
    spinner: Spinner,
}

impl<'p> Worker<'p> {
    fn work(&mut self, mut intake: Locked<'p>) {
        let _role = context::enter(self.pool, Role::Worker);
        while let Some(mut job) = self.find_job(intake) {
            let mut streak = 1u64;
            while let Some(next) = self.pool.run_and_take_next(job) {
                job = next;
                streak += 1;
            }
            if THIN_BATCH.contains(&streak) {
                sync::pause(LINGER_BEATS);
            }
            intake = self.pool.lock();
        }
    }

    /// Idles until there is a task. `None` means that this worker has retired.
    ///
    /// Finding the queue empty and then parking or retiring are one step under the intake lock, so
    /// no submitter can count on this worker in between.
    fn find_job(&mut self, mut intake: Locked<'p>) -> Option<Job> {
        let pool = self.pool;
        let mut idle_since = None;
        let mut has_waited = false;
        while intake.crew.ready <= intake.limits.max {
            if let Some((job, more)) = pool.take(&mut intake) {
                // Accepting a task skips `settle`, so the worker that takes it ends this wait.
                if !intake.waiters.is_empty() && intake.waiters.any(Until::Busy) {
                    pool.settle(intake);
                } else if more {
                    pool.call_worker(intake);
                }
                return Some(job);
            }
            if pool.ctl().is_shut_down() {
                break;
            }
            if !has_waited && intake.idlers.may_spin() && self.spinner.is_due() {
                intake = pool.spin(intake, &mut self.spinner);
            } else {
                let mut deadline = None;
                if let Some(keep_alive) = keep_alive(&intake) {
                    let now = sync::now();
                    let since: &mut Instant = idle_since.get_or_insert(now);
                    deadline = since.checked_add(keep_alive);
                    if deadline.is_some_and(|deadline| now >= deadline) {
                        break;
                    }
                }
                intake = pool.park(intake, &self.seat, deadline);
            }
            has_waited = true;
        }
        intake.crew.ready -= 1;
        intake.crew.leaving += 1;
        pool.ctl.remove_worker();
        // This worker may be the one that was called for a task: `settle` calls another.
        pool.settle(intake);
        None
    }
}

/// How long a worker may now stay idle, if not for ever.
///
/// Workers that are still starting don't count: one may yet fail, and leave the pool below core.
fn keep_alive(intake: &Intake) -> Option<Duration> {
    let limits = &intake.limits;
    let spare = limits.core_threads_time_out || intake.crew.ready > limits.core;
    (spare && limits.keep_alive != Duration::MAX).then_some(limits.keep_alive)
}
