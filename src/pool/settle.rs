//! The one place that works out who must be woken or started after a change.
//!
//! It looks at the state and not at what changed, so a change can't forget one of its consequences.
//! Only the two commonest changes skip it: accepting a task, and finishing one that nobody watches.

use std::mem;
use std::task::Waker;

use super::census::Census;
use super::idle::Call;
use super::outlet::has_tasks;
use super::role::{self, Entered, Role};
use super::spawn::Reservation;
use super::{Event, Intake, Locked, Pool, Route, RunState};
use crate::sync::{contain, Arc};
use crate::task::{fire, Job, JoinError};

/// What was decided under the lock, to be done after it.
#[derive(Default)]
#[must_use]
pub(super) struct Plan {
    worker: Option<Call>,
    pub(super) calls: Vec<Call>,
    pub(super) wakers: Vec<Waker>,
    pub(super) has_foreign_waker: bool,
    pub(super) threads: Vec<Reservation>,
    /// Tasks for which no stand-in may be started. Together they are one detour.
    pub(super) lost: Vec<Job>,
    routes: Vec<Route>,
    trash: Vec<Box<dyn Send>>,
    pub(super) has_tasks: bool,
    terminates: bool,
}

impl Plan {
    pub(super) fn runs_user_code(&self) -> bool {
        self.has_foreign_waker || !self.threads.is_empty()
    }
}

impl Intake {
    /// By the last census.
    pub(super) fn is_idle(&self) -> bool {
        self.admitted == self.finished_seen && self.backlog.held == 0 && self.detours == 0
    }

    /// How many workers may be started for tasks that have been accepted already.
    pub(super) fn workers_wanted(&self, census: Census) -> usize {
        let limits = &self.limits;
        let target = if limits.grows_for_backlog { limits.max } else { limits.core.max(1) };
        target.saturating_sub(census.pool_size).min(census.unpromised())
    }
}

impl Pool {
    /// Unlocks, and wakes or starts every thread and waiter that the present state calls for.
    pub(super) fn settle(self: &Arc<Self>, mut intake: Locked<'_>) {
        let plan = self.plan(&mut intake);
        drop(intake);
        self.carry_out(plan);
    }

    /// As [`settle`](Self::settle), after a task has come out of the pool or ended a detour. That is
    /// often of interest to nobody.
    #[inline]
    pub(super) fn settle_if_awaited(self: &Arc<Self>, intake: Locked<'_>) {
        if intake.line.len() > 0
            || intake.detours == 0 && !intake.waiters.is_empty()
            || intake.stand_ins.any_wanted()
            || intake.source.is_some()
            || !intake.trash.is_empty()
            || self.ctl().is_shut_down()
        {
            self.settle(intake);
        }
    }

    /// Whether a worker that finds no task may take it that none will come.
    pub(super) fn is_drained(&self, intake: &Intake) -> bool {
        self.ctl().is_shut_down() && intake.backlog.held == 0 && intake.kept_open == 0
    }

    pub(super) fn plan(self: &Arc<Self>, intake: &mut Intake) -> Plan {
        let mut plan = Plan::default();
        self.recall_express(intake);
        self.plan_workers(intake, &mut plan);
        self.plan_stand_ins(intake, &mut plan);

        let mut outlet = self.outlet.lock();
        // Under the outlet lock, so that no worker takes a task on the strength of the old max.
        self.ctl.set_over_max(intake.threads.ready > intake.limits.max);
        outlet.max = intake.limits.max;
        // The test and the watch are one step, so a finish is either seen here or sees the watch.
        let census = self.held_census(intake, &mut outlet);
        let some_must_retire = self.is_drained(intake) || self.ctl().is_over_max();
        plan.calls.extend(intake.idlers.call_all_if(some_must_retire));
        plan.has_tasks = has_tasks(intake, &outlet);
        if plan.has_tasks && intake.has_untimed_streak {
            intake.end_untimed_streaks(&mut outlet);
        }
        plan.worker = if plan.has_tasks { intake.idlers.call_one() } else { None };
        let finishes = self.release_line(intake, census, &mut plan);
        outlet.watch = finishes.map_or(u64::MAX, |finishes| outlet.finished + finishes);
        drop(outlet);

        if plan.has_tasks && intake.slow_wakes.any() {
            self.watch_wakes(intake);
        }
        self.release_waiters(intake, &mut plan);
        plan.terminates = intake.is_idle()
            && intake.kept_open == 0
            && intake.threads.leaving == 0
            && intake.stand_ins.count() == 0
            && self.ctl.begin_tidying();
        if let Some(source) = &mut intake.source {
            source.release_routes(&mut plan.routes);
        }
        plan.trash = mem::take(&mut intake.trash);
        plan.trash.extend(intake.take_spent(1));
        plan
    }

    /// They are reserved in the step that made them wanted, so that an eager pool is never seen to
    /// queue below its max.
    fn plan_workers(&self, intake: &mut Intake, plan: &mut Plan) {
        let (must_grow, stuck) =
            (mem::take(&mut intake.must_grow), mem::take(&mut intake.slow_wakes.stuck));
        let mut wanted = usize::from(intake.outage.take_retry());
        if (must_grow || stuck > 0) && !intake.outage.is_on() {
            let census = self.census(intake);
            // Tasks that were promised to workers which can't come.
            let promised = (census.active() + stuck).saturating_sub(census.pool_size);
            let spare = intake.limits.max.saturating_sub(census.pool_size);
            wanted = intake.workers_wanted(census).max(promised.min(spare));
        }
        plan.threads.extend((0..wanted).map(|_| self.reserve(intake, false)));
    }

    pub(super) fn carry_out(self: &Arc<Self>, plan: Plan) {
        for call in plan.calls.into_iter().chain(plan.worker) {
            self.deliver(call);
        }
        // The pool waits for this thread from here on, so a waker mustn't wait for the pool.
        let is_owed = plan.terminates || !plan.threads.is_empty() || !plan.lost.is_empty();
        let owed = if plan.threads.is_empty() { Role::Hook } else { Role::Spawner };
        let role = is_owed.then(|| role::enter(self, owed));
        for waker in plan.wakers {
            contain(|| waker.wake());
        }
        plan.routes.into_iter().for_each(|route| contain(|| drop(route)));
        plan.trash.into_iter().for_each(|trash| contain(|| drop(trash)));
        if !plan.threads.is_empty() {
            self.spawn_all(plan.threads);
        }
        if !plan.lost.is_empty() {
            let mut intake = self.lock();
            intake.detours -= 1;
            self.abandon(intake, plan.lost, JoinError::no_thread(&super::stand_in::too_many()));
        }
        if let Some(role) = role.filter(|_| plan.terminates) {
            self.terminate(role);
        }
    }

    #[cold]
    fn terminate(self: &Arc<Self>, role: Entered) {
        fire(&self.config.hooks.on_terminated);
        self.emit(Event::Terminating);
        drop(role);
        let mut intake = self.lock();
        self.ctl.advance(RunState::Terminated);
        let alarms = Box::new(intake.alarms.close());
        intake.trash.push(alarms);
        intake.source.iter_mut().for_each(|source| source.close());
        self.settle(intake);
    }
}
