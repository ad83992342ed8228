//! Waking the waiters in the line: which of them, and when to look again.
//!
//! A future that another thread wakes goes to the back of its executor's queue, and holds its room
//! meanwhile. If all the room is held so, every future ahead of it there has to wait too. So while tasks
//! are tiny, other threads wake only a few, and leave the rest to the futures that come and go, or
//! else to the tick.

use std::mem;
use std::time::{Duration, Instant};

use super::{id_of, room_for, Backing, Line, Permit, RouteId};
use crate::pool::census::Census;
use crate::pool::full::LONG_QUEUE;
use crate::pool::patience::NAP;
use crate::pool::settle::Plan;
use crate::pool::{Intake, Pool, Room};
use crate::sync::{self, Arc};

/// How long a future has to use its permit: at first, and once others have failed to.
const PATIENCE: Duration = Duration::from_millis(10);
const IMPATIENCE: Duration = Duration::from_millis(2);
const IMPATIENT_FOR: Duration = Duration::from_millis(50);
/// For one that has been late before, unless permits have lapsed since any waiter came back.
const LENIENCE: Duration = Duration::from_millis(30);
/// As good as never, as a number of finishes.
const UNWATCHED: usize = u32::MAX as usize;

impl Line {
    /// When the next tick is wanted, if this one can leave futures to go on waking each other.
    fn may_put_off(&self, now: Instant) -> Option<Instant> {
        let has_news = !self.expelled.is_empty() || self.lapses.last == Some(now);
        let until = self.put_off_until.filter(|&until| now < until && !has_news)?;
        self.next_time().into_iter().chain([until]).min()
    }
}

/// How many permits a thread that is no executor lets be out before it stops waking futures.
fn enough_woken(room: Room) -> usize {
    room.workers.max(1)
}

impl Pool {
    /// As [`Line::is_due`], by a new census.
    pub(in crate::pool) fn is_line_due(&self, intake: &mut Intake) -> bool {
        intake.line.step.is_some() && {
            let room = self.census(intake).room(intake.limits.capacity);
            let line = &mut intake.line;
            line.is_outrun = false;
            let is_cut_short = line.step == Some(1) && line.woken >= enough_woken(room);
            line.is_due(room) && !is_cut_short
        }
    }

    /// Wakes the waiters for whom there is room. Gives how many tasks must finish before that is
    /// worth doing again.
    pub(in crate::pool) fn release_line(
        self: &Arc<Self>,
        intake: &mut Intake,
        census: Census,
        plan: &mut Plan,
    ) -> Option<u64> {
        let ticked = intake.line.ticked.take();
        let is_on_executor = mem::take(&mut intake.line.is_on_executor);
        if let Some(at) = ticked.and_then(|now| intake.line.may_put_off(now)) {
            self.tick_at(intake, at);
            return Some(UNWATCHED as u64);
        }
        intake.line.step = None;
        let put_off_until = intake.line.put_off_until.take();
        if intake.line.len == 0 && intake.line.expelled.is_empty() {
            return None;
        }
        if intake.outage.total(census.pool_size).is_some() {
            intake.line.expel_all();
        }
        for sleeper in mem::take(&mut intake.line.expelled) {
            plan.has_foreign_waker |= sleeper.is_foreign;
            plan.wakers.push(sleeper.waker);
        }

        let capacity = intake.limits.capacity;
        let fixed = census.without_growth().room(capacity);
        let room = if intake.outage.is_on() { fixed } else { census.room(capacity) };
        let mut extra = mem::take(&mut intake.line.lapses.extra);
        let (mut from, mut finishes, mut now) = (0, 1, None);
        let may_leave_some =
            intake.alarms.has_thread() && intake.line.heads.values().eq(&[id_of(None)]);
        let (mut most_woken, mut ahead) = (usize::MAX, 0);
        if may_leave_some && intake.line.pace.has_only_futures() {
            let ended = intake.progress();
            let pace = &mut intake.line.pace;
            if is_on_executor {
                ahead = pace.ahead();
            } else if ticked.is_none() && pace.is_brisk(*now.insert(sync::now()), ended) {
                most_woken = enough_woken(room);
            }
        }
        let mut is_cut_short = false;
        while let Some((&number, &route)) = intake.line.heads.range(from..).next() {
            let (line, source) = (&intake.line, &intake.source);
            let spare = room.total().saturating_add(ahead).saturating_sub(line.woken);
            if spare == 0 && extra == 0 {
                break;
            }
            let group = &line.groups[&route];
            let (_, (_, sleeper)) = group.asleep.first().expect("it has a head");
            // With no worker, nothing would ever make room, so it must try for a thread again.
            let may_grow = sleeper.may_grow || census.pool_size == 0;
            let open = room_for(source, group.route.as_ref(), if may_grow { room } else { fixed });
            let usable = spare.min(open.saturating_add(ahead).saturating_sub(group.woken.len()));
            from = number + 1;
            if line.is_outrun && sleeper.wants > 1 && line.heads.len() == 1 {
                (finishes, intake.line.step) = (UNWATCHED, Some(sleeper.wants));
            } else if usable >= sleeper.wants && line.woken >= most_woken {
                is_cut_short = true;
            } else if usable >= sleeper.wants {
                let backing = if usable > ahead { Backing::Room } else { Backing::Ahead };
                self.grant(intake, (route, number), backing, &mut now, plan);
            } else if open > 0 && extra > 0 {
                // It gets no permit. If it is alive it will come back, and if not it is out of the way.
                extra -= 1;
                plan.has_foreign_waker = true;
                plan.wakers.extend(
                    intake.line.take_sleeper(route, number).map(|(_, sleeper)| sleeper.waker),
                );
            } else if line.heads.len() == 1 {
                finishes = sleeper.wants - usable;
            }
        }
        if let Some(head) = overfill_turn(intake) {
            self.grant(intake, head, Backing::PastCapacity, &mut now, plan);
        }

        // A crowd is woken half a queue at a time, for as long as that takes less than a nap.
        let half =
            capacity.filter(|&length| length >= LONG_QUEUE).map_or(usize::MAX, |length| length / 2);
        let is_crowd = may_leave_some && intake.line.len - intake.line.woken >= half;
        if ticked.is_none() && (is_cut_short || is_crowd) {
            let kept = put_off_until.filter(|_| is_cut_short);
            let until = kept.unwrap_or_else(|| *now.get_or_insert_with(sync::now) + NAP);
            let step = if is_cut_short { 1 } else { half };
            let head = intake.line.groups[&id_of(None)].asleep.first();
            if head.is_some_and(|(_, head)| head.1.is_foreign) {
                (intake.line.step, intake.line.put_off_until) = (Some(step), Some(until));
            }
            finishes = finishes.max(if intake.line.step.is_some() { UNWATCHED } else { step });
            self.tick_at(intake, until);
        }

        if let Some(at) = intake.line.next_time() {
            self.tick_at(intake, at);
        }
        if intake.line.lapses.next.is_some() && !intake.alarms.has_thread() {
            // No permit can lapse, so nobody may be left asleep behind one.
            intake.line.lapses.next = None;
            intake.line.expel_all();
            plan.wakers.extend(intake.line.expelled.drain(..).map(|sleeper| sleeper.waker));
        }
        (!intake.line.heads.is_empty()).then_some(finishes as u64)
    }

    fn grant(
        &self,
        intake: &mut Intake,
        (route, number): (RouteId, u64),
        backing: Backing,
        now: &mut Option<Instant>,
        plan: &mut Plan,
    ) {
        let end_of_queue = intake.end_of_queue();
        let line = &mut intake.line;
        let lapses = &mut line.lapses;
        let sleeper = line.groups.get(&route).and_then(|group| group.asleep.first());
        let Some((_, (since, sleeper))) = sleeper else { return };
        let lapses_at = sleeper.is_foreign.then(|| {
            let now = *now.get_or_insert_with(sync::now);
            let is_recent = lapses.last.is_some_and(|last| now < last + IMPATIENT_FOR);
            let patience = if is_recent { IMPATIENCE } else { PATIENCE };
            now + if sleeper.was_late && lapses.streak == 0 { LENIENCE } else { patience }
        });
        lapses.next = lapses.next.into_iter().chain(lapses_at).min();
        let woken =
            (*since, Permit { backing, overfills: line.overfill.count, end_of_queue, lapses_at });
        line.change(route, |group| group.woken.insert(number, woken));
        plan.has_foreign_waker |= lapses_at.is_some();
        plan.wakers.extend(line.take_sleeper(route, number).map(|(_, sleeper)| sleeper.waker));
    }
}

/// The sleeper that is now to be let in past the capacity, if any.
fn overfill_turn(intake: &mut Intake) -> Option<(RouteId, u64)> {
    let (progress, end) = (intake.progress(), intake.end_of_queue());
    let Intake { line, source, limits, .. } = intake;
    let Line { overfill, heads, groups, woken, .. } = line;
    while overfill.let_in.front().is_some_and(|&end| end <= progress) {
        overfill.let_in.pop_front();
    }
    let most = limits.capacity.unwrap_or(usize::MAX).max(1);
    if progress >= overfill.until
        || progress <= overfill.last
        || overfill.let_in.len() >= most
        || *woken > 0
    {
        return None;
    }
    // A waiter whose own route is full for some other reason stays where it is.
    let emptied = Room { workers: 1, queue: most, unpromised: usize::MAX };
    let (&number, &route) = heads.iter().find(|&(_, route)| {
        *route == overfill.route || room_for(source, groups[route].route.as_ref(), emptied) > 0
    })?;
    overfill.last = progress;
    overfill.let_in.push_back(end);
    Some((route, number))
}
