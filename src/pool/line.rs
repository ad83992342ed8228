//! The one line in which threads, futures and everything else wait for room.
//!
//! As many waiters are woken as there is room, the longest waiting first, and each gets a *permit*.
//! It then submits as a newcomer would. Once a waiter is [`SENIOR`], the room for it is kept from
//! newcomers. Before that they may take it, which saves a busy pool a context switch for each task.
//!
//! A future that has been woken may never be polled. So its permit *lapses*, which takes it out of
//! the line until it is polled, and passes the room on.
//!
//! The pool's own tasks can't wait, and queue past the capacity. While they keep the queue full that
//! way, a waiter is let in past the capacity too for each task that ends, up to the capacity again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::census::Census;
use super::full::LONG_QUEUE;
use super::settle::Plan;
use super::submission::NAP;
use super::{route_id, Intake, Pool, Room, Route, Source};
use crate::queue::Sorted;
use crate::sync::{self, Arc};

/// How long a waiter may be overtaken.
const SENIOR: Duration = Duration::from_millis(2);
/// How long a future has to use its permit: at first, and once others have failed to.
const PATIENCE: Duration = Duration::from_millis(10);
const IMPATIENCE: Duration = Duration::from_millis(2);
const IMPATIENT_FOR: Duration = Duration::from_millis(50);
/// While only lapses follow each other, each wakes this many times more waiters than the last.
const ESCALATION: usize = 16;
/// As good as never, as a number of finishes.
const UNWATCHED: usize = u32::MAX as usize;

/// Waiters on one route are served in order, and wait for no other route's room.
type RouteId = usize;

fn id_of(route: Option<&Route>) -> RouteId {
    route.map_or(0, route_id)
}

/// A waiter's place, which it keeps from its first wait until it gets in.
#[derive(Clone, Copy)]
pub(super) struct Position {
    route: RouteId,
    number: u64,
    since: Instant,
}

pub(super) struct Sleeper {
    pub(super) waker: Waker,
    /// It is polled by users' code, and so perhaps never.
    pub(super) is_foreign: bool,
    /// The room that is worth waking it for. Above 1, it must come back by itself before it is senior.
    pub(super) wants: usize,
    /// False if it has just been refused a thread, so that a thread that could start is no room.
    pub(super) may_grow: bool,
    /// When it must be woken even if there is no room.
    pub(super) deadline: Option<Instant>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Permit {
    is_past_capacity: bool,
    /// [`Overfill::count`] when it was given.
    overfills: u64,
    /// [`Intake::end_of_queue`] when it was given.
    end_of_queue: u64,
    lapses_at: Option<Instant>,
}

/// The waiters on one route, by number, each with the time at which it came.
#[derive(Default)]
struct Group {
    route: Option<Route>,
    asleep: Sorted<u64, (Instant, Sleeper)>,
    woken: Sorted<u64, (Instant, Permit)>,
}

#[derive(Default)]
pub(super) struct Line {
    /// Asleep or woken.
    len: usize,
    woken: usize,
    groups: BTreeMap<RouteId, Group>,
    /// The first sleeper of each group.
    heads: BTreeMap<u64, RouteId>,
    deadlines: BTreeSet<(Instant, u64, RouteId)>,
    last_number: u64,
    /// Sleepers that the next release is to wake, room or no room.
    expelled: Vec<Sleeper>,
    /// When the next release is a tick's, its time.
    ticked: Option<Instant>,
    /// The latest time at which a crowd that is being woken in steps must have another release.
    put_off_until: Option<Instant>,
    /// Set while no finish is watched for: a crowd of futures is woken by whoever finds this much
    /// room, or else by the tick.
    step: Option<usize>,
    /// A thread is getting room by spinning for it. Waking one that naps would only set the two against
    /// each other, so that one is left until its nap is over, or a worker runs out of tasks.
    pub(super) is_outrun: bool,
    lapses: Lapses,
    overfill: Overfill,
}

#[derive(Default)]
struct Lapses {
    next: Option<Instant>,
    last: Option<Instant>,
    /// How many waiters the last one woke beyond the room. A waiter that comes back resets it.
    streak: usize,
    /// The same, until a release has woken them.
    extra: usize,
}

/// Positions are counted in tasks, on the scale of [`Intake::progress`].
#[derive(Default)]
struct Overfill {
    /// How many of the pool's own tasks have queued past the capacity.
    count: u64,
    /// Where the last of the pool's own tasks to pass the capacity will end, and on which route.
    until: u64,
    route: RouteId,
    /// The progress when a waiter was last let in past the capacity, or the line formed.
    last: u64,
    /// Where each of those waiters' tasks will end.
    let_in: VecDeque<u64>,
}

impl Line {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Whether it is up to the caller to settle, for the sake of the sleepers.
    pub(super) fn is_due(&self, room: Room) -> bool {
        self.step.is_some_and(|step| room.total() >= self.woken + step)
    }

    pub(super) fn has_woken(&self) -> bool {
        self.woken > 0
    }

    pub(super) fn has_sleepers(&self) -> bool {
        !self.heads.is_empty()
    }

    /// Whether a permit holds even on a full pool: it was given so, or one of the pool's own tasks may
    /// have taken its room.
    pub(super) fn is_good_past_capacity(&self, permit: Permit) -> bool {
        permit.is_past_capacity || permit.overfills != self.overfill.count
    }

    /// Whether a waiter that came before `at` must still go first. Once futures have been woken in order,
    /// it is their executor that says which is polled first, and one may never be.
    pub(super) fn has_earlier(
        &self,
        route: Option<&Route>,
        at: Option<Position>,
        permit: Option<Permit>,
    ) -> bool {
        let Some(group) = self.groups.get(&id_of(route)) else { return false };
        let asleep = group.asleep.first().map(|first| first.0);
        let woken = group.woken.first().filter(|(_, (_, first))| {
            permit.map_or(true, |own| own.lapses_at.or(first.lapses_at).is_none())
        });
        let mut earliest = asleep.into_iter().chain(woken.map(|first| first.0));
        earliest.any(|number| at.map_or(true, |at| number < at.number))
    }

    pub(super) fn new_position(&mut self, route: Option<&Route>, now: Instant) -> Position {
        self.last_number += 1;
        Position { route: id_of(route), number: self.last_number, since: now }
    }

    /// Changes a group, and keeps the counts and `heads` in step.
    fn change<T>(&mut self, route: RouteId, change: impl FnOnce(&mut Group) -> T) -> T {
        let group = self.groups.entry(route).or_default();
        let figures =
            |g: &Group| (g.asleep.first().map(|first| first.0), g.asleep.len(), g.woken.len());
        let before = figures(group);
        let value = change(group);
        let after = figures(group);
        self.len = self.len + after.1 + after.2 - before.1 - before.2;
        self.woken = self.woken + after.2 - before.2;
        if before.0 != after.0 {
            before.0.and_then(|head| self.heads.remove(&head));
            self.heads.extend(after.0.map(|head| (head, route)));
        }
        // The route isn't the last of its references: each waiter has one.
        if route != 0 && after.1 + after.2 == 0 {
            self.groups.remove(&route);
        }
        value
    }

    fn take_sleeper(&mut self, route: RouteId, number: u64) -> Option<(Instant, Sleeper)> {
        let (since, sleeper) = self.change(route, |group| group.asleep.remove(number))?;
        if let Some(deadline) = sleeper.deadline {
            self.deadlines.remove(&(deadline, number, route));
        }
        Some((since, sleeper))
    }

    /// Gives its permit if it has one, and otherwise its waker, to be dropped after the lock. A
    /// caller that doesn't use the permit must settle.
    pub(super) fn leave(&mut self, at: Position) -> (Option<Permit>, Option<Waker>) {
        if let Some((_, permit)) = self.change(at.route, |group| group.woken.remove(at.number)) {
            self.lapses.streak = 0;
            return (Some(permit), None);
        }
        let waker = self.take_sleeper(at.route, at.number).map(|(_, sleeper)| sleeper.waker);
        if waker.is_none() {
            // It is late, and not lost. Waking a crowd would only make its executor later.
            self.lapses.streak = 0;
        }
        (None, waker)
    }

    /// Has every sleeper woken to look again, because the pool may now refuse it.
    pub(super) fn expel_all(&mut self) {
        while let Some((&number, &route)) = self.heads.first_key_value() {
            let permit = Permit {
                overfills: self.overfill.count,
                end_of_queue: u64::MAX,
                ..Permit::default()
            };
            self.change(route, |group| match group.asleep.first() {
                // On a route, one that is sure to come back keeps its turn meanwhile.
                Some((_, (since, sleeper))) if route != 0 && !sleeper.is_foreign => {
                    group.woken.insert(number, (*since, permit));
                }
                _ => {}
            });
            let sleeper = self.take_sleeper(route, number);
            self.expelled.extend(sleeper.map(|(_, sleeper)| sleeper));
        }
    }

    /// Of the next deadline or lapse.
    fn next_time(&self) -> Option<Instant> {
        self.deadlines.first().map(|first| first.0).into_iter().chain(self.lapses.next).min()
    }

    /// When the next tick is wanted, if this one can leave a crowd to go on waking itself. A future
    /// that another thread wakes goes to the back of its executor's queue, and holds its room meanwhile.
    fn may_put_off(&self, now: Instant) -> Option<Instant> {
        let has_news = !self.expelled.is_empty() || self.lapses.last == Some(now);
        let until = self.put_off_until.filter(|&until| now < until && !has_news)?;
        self.next_time().into_iter().chain([until]).min()
    }

    /// Sees to deadlines and lapses. The caller then settles.
    pub(super) fn check_time(&mut self, now: Instant, has_idle_worker: bool) {
        self.ticked = Some(now);
        while let Some(&(_, number, route)) = self.deadlines.first().filter(|first| first.0 <= now)
        {
            let sleeper = self.take_sleeper(route, number);
            self.expelled.extend(sleeper.map(|(_, sleeper)| sleeper));
        }
        if !self.lapses.next.is_some_and(|next| next <= now) {
            return;
        }
        let (before, mut next) = (self.woken, None);
        for route in self.groups.keys().copied().collect::<Vec<_>>() {
            self.change(route, |group| {
                group.woken.extract(|_, (_, permit)| {
                    let later = permit.lapses_at.filter(|&at| at > now);
                    next = later.into_iter().chain(next).min();
                    later != permit.lapses_at
                });
            });
        }
        let lapses = &mut self.lapses;
        lapses.next = next;
        if self.woken < before {
            // However many futures have stalled, a few steps get past them all.
            lapses.extra = if has_idle_worker { lapses.streak } else { 0 };
            lapses.streak = lapses.extra.max(1).saturating_mul(ESCALATION);
            lapses.last = Some(now);
        }
    }
}

fn room_for(source: &Option<Box<dyn Source>>, route: Option<&Route>, room: Room) -> usize {
    match (route, source) {
        (Some(route), Some(source)) => source.room_for(route, room),
        _ => room.total(),
    }
}

impl Intake {
    /// How many tasks have ended on a worker or been taken back out, by the last census.
    fn progress(&self) -> u64 {
        self.finished_seen + self.withdrawn
    }

    /// The progress at which the newest task will have ended, if tasks end in order.
    fn end_of_queue(&self) -> u64 {
        self.admitted + self.withdrawn + self.backlog.held as u64
    }

    /// True if it is the first sleeper on its route, and then the caller must settle.
    pub(super) fn join_line(
        &mut self,
        at: Position,
        route: Option<&Route>,
        sleeper: Sleeper,
    ) -> bool {
        self.line.is_outrun = false;
        if self.line.len == 0 {
            self.line.overfill.last = self.progress();
        }
        self.line.deadlines.extend(sleeper.deadline.map(|time| (time, at.number, at.route)));
        self.line.change(at.route, |group| {
            group.route = group.route.take().or_else(|| route.cloned());
            group.asleep.insert(at.number, (at.since, sleeper));
            group.asleep.first().is_some_and(|first| first.0 == at.number)
        })
    }

    /// One of the pool's own tasks has just queued past the capacity.
    pub(super) fn note_overfill(&mut self, route: Option<&Route>) {
        self.line.overfill.count += 1;
        (self.line.overfill.until, self.line.overfill.route) = (self.end_of_queue(), id_of(route));
    }

    /// The capacity has changed, so a queue that is past it need not be the pool's own doing.
    pub(super) fn forget_overfill(&mut self) {
        self.line.overfill.until = 0;
    }

    /// Whether a senior thread that has been woken, and has yet to get a CPU, has been passed by as
    /// many tasks as the pool holds. Tiny ones could go through the spare room without end.
    pub(super) fn is_lapped(&self, route: Option<&Route>) -> bool {
        let size = self.limits.capacity.unwrap_or(usize::MAX).saturating_add(self.limits.max);
        let group = self.line.groups.get(&id_of(route));
        group.and_then(|group| group.woken.first()).is_some_and(|(_, &(since, permit))| {
            permit.lapses_at.is_none()
                && self.end_of_queue().saturating_sub(permit.end_of_queue) >= size as u64
                && sync::now() >= since + SENIOR
        })
    }

    /// Whether all the room that a newcomer on `route` could use is being kept for others.
    pub(super) fn is_room_kept(&self, route: Option<&Route>, room: Room) -> bool {
        if self.is_lapped(route) {
            return true;
        }
        let (now, own) = (sync::now(), id_of(route));
        let mut kept = 0;
        self.line.groups.iter().any(|(&id, group)| {
            let first = group.asleep.first().map(|(_, waiter)| waiter.0).into_iter();
            let first = first.chain(group.woken.first().map(|(_, waiter)| waiter.0)).min();
            if !first.is_some_and(|since| now >= since + SENIOR) {
                return false;
            }
            // Sleepers count too, since the settle that will wake them may not have come yet.
            let (open, waiters) = (
                room_for(&self.source, group.route.as_ref(), room),
                group.asleep.len() + group.woken.len(),
            );
            kept += waiters.min(open);
            kept >= room.total() || id == own && waiters >= open
        })
    }
}

impl Pool {
    /// As [`Line::is_due`], by a new census.
    pub(super) fn is_line_due(&self, intake: &mut Intake) -> bool {
        intake.line.step.is_some() && {
            let room = self.census(intake).room(intake.limits.capacity);
            intake.line.is_outrun = false;
            intake.line.is_due(room)
        }
    }

    /// Wakes the waiters for whom there is room. Gives how many tasks must finish before that is
    /// worth doing again.
    pub(super) fn release_line(
        self: &Arc<Self>,
        intake: &mut Intake,
        census: Census,
        plan: &mut Plan,
    ) -> Option<u64> {
        let ticked = intake.line.ticked.take();
        if let Some(at) = ticked.and_then(|now| intake.line.may_put_off(now)) {
            self.tick_at(intake, at);
            return Some(UNWATCHED as u64);
        }
        (intake.line.step, intake.line.put_off_until) = (None, None);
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
        while let Some((&number, &route)) = intake.line.heads.range(from..).next() {
            let (line, source) = (&intake.line, &intake.source);
            let spare = room.total().saturating_sub(line.woken);
            if spare == 0 && extra == 0 {
                break;
            }
            let group = &line.groups[&route];
            let (_, (_, sleeper)) = group.asleep.first().expect("it has a head");
            // With no worker, nothing would ever make room, so it must try for a thread again.
            let may_grow = sleeper.may_grow || census.pool_size == 0;
            let open = room_for(source, group.route.as_ref(), if may_grow { room } else { fixed });
            let usable = spare.min(open.saturating_sub(group.woken.len()));
            from = number + 1;
            if line.is_outrun && sleeper.wants > 1 && line.heads.len() == 1 {
                (finishes, intake.line.step) = (UNWATCHED, Some(sleeper.wants));
            } else if usable >= sleeper.wants {
                self.grant(intake, (route, number), false, &mut now, plan);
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
            self.grant(intake, head, true, &mut now, plan);
        }

        // A crowd is woken half a queue at a time, for as long as that takes less than a nap.
        let half =
            capacity.filter(|&length| length >= LONG_QUEUE).map_or(usize::MAX, |length| length / 2);
        let is_crowd = intake.line.len - intake.line.woken >= half
            && intake.line.heads.values().eq(&[id_of(None)]);
        if ticked.is_none() && is_crowd && intake.alarms.has_thread() {
            let until = *now.get_or_insert_with(sync::now) + NAP;
            // Futures that come and go wake the rest on their own thread, which is far cheaper.
            let head = intake.line.groups[&id_of(None)].asleep.first();
            if head.is_some_and(|(_, head)| head.1.is_foreign) {
                (intake.line.step, intake.line.put_off_until) = (Some(half), Some(until));
            }
            finishes = finishes.max(if intake.line.step.is_some() { UNWATCHED } else { half });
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
        is_past_capacity: bool,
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
            now + if is_recent { IMPATIENCE } else { PATIENCE }
        });
        lapses.next = lapses.next.into_iter().chain(lapses_at).min();
        let woken = (
            *since,
            Permit { is_past_capacity, overfills: line.overfill.count, end_of_queue, lapses_at },
        );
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
