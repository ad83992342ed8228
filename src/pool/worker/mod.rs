//! A worker's life, once it has started: busy and idle by turns, until it retires.

mod sourced;

use std::time::{Duration, Instant};

use super::express::SPENT_FOR_WORKER;
use super::idle::Seat;
use super::outlet::{Behind, Taken};
use super::role::{self, Role};
use super::{Intake, Locked, Pool, Route, Until};
use crate::os::coarse_clock::CoarseInstant;
use crate::queue::QueueOrder;
use crate::sync::{self, contain, Arc, Linger, Spinner, Yielder};
use crate::task::{current, Job, Runner};

pub(super) fn run(pool: &Arc<Pool>) {
    let _role = role::enter(pool, Role::Worker);
    let mut worker = Worker {
        pool,
        runner: Runner::new(&pool.config.hooks.task, false),
        slot: pool.outlet.lock().add_slot(None),
        seat: Seat::new(),
        spinner: Spinner::default(),
        yielder: Yielder::default(),
        has_woken_future: false,
        now: None,
        behind: Behind::default(),
        routes: Vec::new(),
        spent: None,
    };
    worker.runner.next_lock = std::ptr::addr_of!(pool.outlet).cast();
    let mut intake = pool.lock();
    intake.threads.ready += 1;
    // Workers that parked while this one was starting were not spare then, and set no deadline.
    let is_first_spare = intake.threads.ready == intake.limits.core + 1;
    let outdates = is_first_spare && intake.idlers.outdate_deadlines();
    if intake.end_outage() || outdates || intake.waiters.any(Until::Started) {
        pool.settle(intake);
        intake = pool.lock();
    }
    while let Some(taken) = worker.find_job(intake) {
        let Some(again) = worker.work(taken) else { return };
        intake = again;
    }
}

struct Worker<'p> {
    pool: &'p Arc<Pool>,
    runner: Runner<'p>,
    slot: usize,
    seat: Arc<Seat>,
    spinner: Spinner,
    yielder: Yielder,
    /// Since it last left the intake with a task.
    has_woken_future: bool,
    /// The time, if it has been read since the last task or wait.
    now: Option<Instant>,
    behind: Behind,
    /// Those that the source has finished with, to be dropped under no lock.
    routes: Vec<Route>,
    spent: Option<Box<dyn Send>>,
}

impl<'p> Worker<'p> {
    /// Runs tasks until the worker has to go to the intake. `None` if one of them has forked, and
    /// this is the child.
    fn work(&mut self, Taken { job, run }: Taken) -> Option<Locked<'p>> {
        let pool = self.pool;
        self.drop_routes();
        self.has_woken_future = false;
        let is_timed = pool.config.queue_order == QueueOrder::Adaptive;
        let began = self.now.take();
        let started = is_timed.then(|| began.unwrap_or_else(sync::now));
        let mut intake = match run {
            None => self.run_front(job)?,
            Some(run) if run.entry.is_express() => {
                self.run_express(job, run, began.unwrap_or_else(sync::now))?
            }
            Some(run) => self.run_sourced(job, run, began)?,
        };
        if let Some(started) = started {
            let now = self.now.get_or_insert_with(sync::now);
            intake.turns.record(now.saturating_duration_since(started));
        }
        Some(intake)
    }

    /// Runs `job`, and then tasks from the front, which takes only the outlet lock.
    #[inline]
    fn run_front(&mut self, mut job: Job) -> Option<Locked<'p>> {
        let (pool, mut linger) = (self.pool, Linger::default());
        loop {
            let ended = job.run(&self.runner);
            if pool.is_inherited() {
                return None;
            }
            let now = CoarseInstant::now();
            let mut outlet = linger.lock(&pool.outlet.outlet);
            let mut wakeup = pool.finish(&mut outlet, self.slot, ended);
            // At max, no other thread could be started for a task that a slow waker held up.
            if let Some(wakeup) = take_if(&mut wakeup, |wakeup| {
                !wakeup.is_foreign || pool.ctl().workers() >= outlet.max
            }) {
                drop(outlet);
                self.has_woken_future |= wakeup.is_foreign;
                wakeup.wake();
                outlet = pool.outlet.lock();
            }
            if wakeup.is_some() || outlet.finished >= outlet.watch {
                drop(outlet);
                return Some(pool.settle_while_free(pool.lock(), wakeup));
            }
            linger.give_way_if_crowded(&mut outlet);
            let next = if pool.ctl().is_over_max() { None } else { outlet.front.pop() };
            let Some(next) = next else {
                let room = outlet.worth_awaiting;
                drop(outlet);
                if !pool.has_one_cpu {
                    linger.linger(room, self.has_woken_future);
                }
                break;
            };
            outlet.front.upcoming().into_iter().for_each(Job::prefetch);
            outlet.start(self.slot, &next, now);
            job = next;
        }
        // In the other orders, a worker may be back for every task.
        Some(match pool.config.queue_order {
            QueueOrder::Fifo => pool.lock(),
            _ => pool.lock_patiently(),
        })
    }

    fn drop_routes(&mut self) {
        self.spent = None;
        while let Some(route) = self.routes.pop() {
            contain(|| drop(route));
        }
    }

    /// `spins` is how many there have been since the last task.
    fn is_spin_due(&mut self, intake: &Intake, has_waited: bool, spins: u32) -> bool {
        // The executor needs that CPU, and would take it at every wake-up from a thread that yields.
        if self.has_woken_future && self.pool.has_one_cpu {
            return false;
        }
        let is_expecting = self.pool.expects_submitter(intake) && self.yielder.expect_task(spins);
        (is_expecting || !has_waited)
            && match intake.idlers.spinners() {
                0 => is_expecting || self.yielder.is_due() || self.spinner.is_due(),
                // The two may share a CPU, where it is far cheaper to yield than to be woken.
                1 => self.yielder.is_due(),
                _ => false,
            }
    }

    /// Idles until there is a task. `None` means that this worker has retired.
    ///
    /// Finding the queue empty and then parking or retiring are one step under the intake lock, so
    /// no submitter can count on this worker in between.
    fn find_job(&mut self, mut intake: Locked<'p>) -> Option<Taken> {
        let pool = self.pool;
        let mut idle_since = None;
        let (mut has_waited, mut has_settled, mut spins) = (false, false, 0);
        while intake.threads.ready <= intake.limits.max {
            if let Some((taken, behind)) = pool.take(&mut intake, self.slot, &mut self.now) {
                self.behind = behind;
                let is_express = taken.run.is_some_and(|run| run.entry.is_express());
                self.spent = intake.take_spent(if is_express { SPENT_FOR_WORKER } else { 1 });
                // Accepting a task skips `settle`, so the worker that takes it sees to these.
                pool.note_busy(&mut intake);
                let frees_route = taken.run.is_some() && intake.line.has_sleepers();
                if frees_route || intake.stand_ins.any_wanted() || intake.must_grow {
                    pool.settle(intake);
                } else if behind.has_tasks {
                    pool.call_worker(intake);
                }
                return Some(taken);
            }
            current::set(None);
            self.now = None;
            if !self.routes.is_empty() || self.spent.is_some() {
                drop(intake);
                self.drop_routes();
                intake = pool.lock();
                continue;
            }
            if pool.is_drained(&intake) {
                break;
            }
            // Finishing a task skips `settle` too, and the worker that finishes the last comes here.
            if intake.is_idle() && intake.waiters.any(Until::Idle) {
                intake = pool.settle_while_free(intake, None);
                continue;
            }
            if self.is_spin_due(&intake, has_waited, spins) {
                spins += 1;
                intake = pool.spin(intake, &mut self.spinner, &mut self.yielder);
            } else if intake.backlog.spent > 0 && intake.idlers.spinners() == 0 {
                self.spent = intake.take_spent(1);
            } else if !has_settled && pool.is_line_due(&mut intake) {
                has_settled = true;
                intake = pool.settle_while_free(intake, None);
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
                pool.serve_alarms(&mut intake);
                let park = || pool.park(intake, |intake| &mut intake.idlers, &self.seat, deadline);
                intake = self.yielder.time_sleep(park);
            }
            has_waited = true;
        }
        current::set(None);
        intake.threads.ready -= 1;
        intake.threads.leaving += 1;
        pool.ctl.remove_worker();
        pool.outlet.lock().slots.remove(self.slot);
        // This worker may be the one that was called for a task: `settle` calls another.
        pool.settle(intake);
        self.drop_routes();
        None
    }
}

fn take_if<T>(option: &mut Option<T>, test: impl FnOnce(&T) -> bool) -> Option<T> {
    option.as_ref().is_some_and(test).then(|| option.take())?
}

/// How long a worker may now stay idle, if not for ever.
///
/// Workers that are still starting don't count: one may yet fail, and leave the pool below core.
fn keep_alive(intake: &Intake) -> Option<Duration> {
    let limits = &intake.limits;
    let spare = limits.core_threads_time_out || intake.threads.ready > limits.core;
    (spare && limits.keep_alive != Duration::MAX).then_some(limits.keep_alive)
}
