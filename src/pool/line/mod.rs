//! The one line in which threads, futures and everything else wait for room.
//!
//! As many waiters are woken as there is room, the longest waiting first, and each gets a *permit*.
//! It then submits as a newcomer would. Once a waiter is [`SENIOR`], the room for it is kept from
//! newcomers. Before that they may take it, which saves a busy pool a context switch for each task.
//!
//! A future that has been woken may never be polled. So its permit *lapses*, which takes it out of
//! the line and passes the room on. When it is polled at last, it may take any room that there is.
//!
//! The pool's own tasks can't wait, and queue past the capacity. While they keep the queue full that
//! way, a waiter is let in past the capacity too for each task that ends, up to the capacity again.

mod pace;
mod release;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::task::Waker;
use std::time::{Duration, Instant};

use self::pace::Pace;
use super::full::LONG_QUEUE;
use super::patience::NAP;
use super::{route_id, Intake, Room, Route, Source};
use crate::queue::Sorted;
use crate::sync;

/// How long a waiter may be overtaken.
const SENIOR: Duration = Duration::from_millis(2);
/// While only lapses follow each other, each wakes this many times more waiters than the last.
const ESCALATION: usize = 16;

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
    /// It has just come back after its permit had gone, so it is alive, and needs longer.
    pub(super) was_late: bool,
    /// The room that is worth waking it for. Above 1, it must come back by itself before it is senior.
    pub(super) wants: usize,
    /// False if it has just been refused a thread, so that a thread that could start is no room.
    pub(super) may_grow: bool,
    /// When it must be woken even if there is no room.
    pub(super) deadline: Option<Instant>,
}

/// What a permit is for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Backing {
    #[default]
    Room,
    PastCapacity,
    /// Room that is expected by the time that it is polled. See [`pace`].
    Ahead,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Permit {
    backing: Backing,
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
    /// The latest time at which futures that are left to wake each other must have another release.
    put_off_until: Option<Instant>,
    /// Set while no finish is watched for: the sleepers are woken by whoever finds this much room, or
    /// else by the tick.
    step: Option<usize>,
    /// A thread is getting room by spinning for it. Waking one that naps would only set the two against
    /// each other, so that one is left until its nap is over, or a worker runs out of tasks.
    pub(super) is_outrun: bool,
    /// The next release is made by a future, and so on an executor's thread.
    pub(super) is_on_executor: bool,
    pace: Pace,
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
        self.step
            .is_some_and(|step| room.total().saturating_add(self.pace.ahead()) >= self.woken + step)
    }

    /// As [`is_due`](Self::is_due), if the sleepers are futures.
    #[inline]
    pub(super) fn is_left_to_futures(&self, room: Room) -> bool {
        self.put_off_until.is_some() && self.is_due(room)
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
        match permit.backing {
            Backing::Room => permit.overfills != self.overfill.count,
            Backing::PastCapacity => true,
            Backing::Ahead => false,
        }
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
                let lapsed = group.woken.keys_where(|_, (_, permit)| {
                    let later = permit.lapses_at.filter(|&at| at > now);
                    next = later.into_iter().chain(next).min();
                    later != permit.lapses_at
                });
                lapsed.into_iter().for_each(|number| _ = group.woken.remove(number));
            });
        }
        let lapses = &mut self.lapses;
        // Each look is through all the permits, and there may be thousands.
        lapses.next = next.map(|next: Instant| next.max(now + NAP));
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
        self.line.pace.note_joined(sleeper.is_foreign && route.is_none(), self.line.len);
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

    /// Whether a future that has found the pool full is to spin before it joins the line.
    pub(super) fn may_spin(&mut self, now: Instant) -> bool {
        self.line.pace.may_spin(now, self.progress())
    }

    /// A future whose turn had come has got in, with so many tasks queued, or else has found no room.
    pub(super) fn note_turn(&mut self, queued: Option<usize>) {
        let long_queue = self.limits.capacity.filter(|&length| length >= LONG_QUEUE);
        match queued.zip(long_queue) {
            None => self.line.pace.wake_fewer(self.line.woken),
            Some((queued, length)) if queued <= length / 4 && self.line.has_sleepers() => {
                self.line.pace.wake_more(sync::now(), self.progress());
            }
            Some(_) => {}
        }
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
