//! The one place that works out who must be woken after a change.
//!
//! It looks at the state and not at what changed, so a change can't forget one of its consequences.
//! Only the two commonest changes skip it: accepting a task, and finishing one that nobody watches.

use std::task::Waker;

use super::outlet::{has_tasks, Outlet};
use super::{Intake, Locked, Pool, RunState, Until};
use crate::context::{self, Entered, Role};
use crate::hooks::{contain, fire};
use crate::observe;
use crate::sync::Arc;

impl Pool {
    /// Unlocks, and wakes every worker and waiter that the present state calls for.
    pub(super) fn settle(self: &Arc<Self>, mut intake: Locked<'_>) {
        let mut outlet = self.outlet.lock();
        // Under the outlet lock, so that no worker takes a task on the strength of the old max.
        self.ctl.set_over_max(intake.crew.ready > intake.limits.max);
        let ctl = self.ctl();
        let all = intake.idlers.call_all_if(ctl.is_shut_down() || ctl.is_over_max());
        let one = if has_tasks(&intake, &outlet) { intake.idlers.call_one() } else { None };
        let woken = self.release_waiters(&mut intake, &mut outlet);
        drop(outlet);
        let is_last = intake.errands == 0
            && intake.crew.leaving == 0
            && intake.waiters.holds == 0
            && self.ctl.begin_tidying();
        drop(intake);

        for call in all.into_iter().chain(one) {
            self.deliver(call);
        }
        // Termination waits for this thread from here on, so a waker mustn't wait for termination.
        let tidying = is_last.then(|| context::enter(self, Role::Helper));
        for waker in woken {
            contain(|| waker.wake());
        }
        if let Some(role) = tidying {
            self.terminate(role);
        }
    }

    fn release_waiters(&self, intake: &mut Intake, outlet: &mut Outlet) -> Vec<Waker> {
        let mut woken = Vec::new();
        outlet.watch = None;
        if intake.waiters.is_empty() {
            return woken;
        }
        let ctl = self.ctl();
        let census = self.held_census(intake, outlet);
        let all_if = |holds: bool| if holds { usize::MAX } else { 0 };
        let room = census.room(intake.limits.capacity).max(all_if(ctl.is_shut_down()));
        let turn = usize::from(intake.is_turn_due());
        let fixed = census.without_growth();
        let is_hopeless = ctl.is_shut_down() || census.pool_size == 0;
        let places = fixed.room(intake.limits.capacity).max(turn).max(all_if(is_hopeless));
        let idle = census.unfinished == 0 && outlet.publishing == 0 && intake.errands == 0;
        let terminated = ctl.has_reached(RunState::Terminated);
        let busy = census.unfinished > 0 || terminated;
        let budgeted = intake.limits.cpu_budget.is_some() || terminated;

        let waiters = &mut intake.waiters;
        let spawns_ended = Until::SpawnsEnded(intake.crew.spawns_ended);
        waiters.release(Until::SpawnsEnded(0), spawns_ended, usize::MAX, &mut woken);
        waiters.release(Until::Room, Until::Room, room, &mut woken);
        waiters.release(Until::RoomForThread, Until::RoomForThread, room, &mut woken);
        waiters.release(Until::Vacancy, Until::Vacancy, all_if(room > 0), &mut woken);
        waiters.release(Until::Turn, Until::Turn, room.max(turn), &mut woken);
        waiters.release(Until::TurnWithoutThread, Until::TurnWithoutThread, places, &mut woken);
        waiters.release(Until::Idle, Until::Idle, all_if(idle), &mut woken);
        waiters.release(Until::Busy, Until::Busy, all_if(busy), &mut woken);
        waiters.release(Until::Budgeted, Until::Budgeted, all_if(budgeted), &mut woken);
        waiters.release(Until::Terminated, Until::Terminated, all_if(terminated), &mut woken);

        let for_room = waiters.any_for_room().then_some(outlet.finished + 1);
        // The sooner of the two when the last task has finished and is yet to be published.
        let for_idle = waiters.any(Until::Idle).then_some(intake.admitted);
        outlet.watch = for_room.into_iter().chain(for_idle).min();
        woken
    }

    #[cold]
    fn terminate(self: &Arc<Self>, role: Entered) {
        fire(&self.hooks.on_terminated);
        observe::terminating(self);
        drop(role);
        let intake = self.lock();
        self.ctl.advance(RunState::Terminated);
        self.settle(intake);
    }
}
