//! Every lane that has a task or owes time to its rate, as one source for the pool's workers.
//!
//! Of a lane's waiting tasks, the first are *ready*: as many as its limits would let start now. Only
//! their number is kept, and each change to a lane ends in [`Scheduler::update`], which works it out.

use std::any::Any;
use std::collections::BTreeSet;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use slab::Slab;

use super::lane::Record;
use super::rate::Rate;
use super::shares::{Contenders, Share};
use super::waiting::Waiting;
use super::LaneLimits;
use crate::os::prefetch;
use crate::pool::{
    route_id, Backlog, Entry, Jobs, Pick, Room, Route, Run, Source, Standing, STREAK_TIME,
};
use crate::sync::{self, Arc};
use crate::task::Job;

/// Empty queues kept for the next lanes.
const SPARES: usize = 1_024;
/// Room for this many lanes is never given back. A full queue of the default capacity needs it, and to
/// shrink and grow in turn would fragment the heap.
pub(super) const KEPT: usize = 2_048;
/// More ready tasks than a newcomer could hope to get ahead of.
const CROWD: usize = 64;

pub(super) struct Scheduler {
    lanes: Slab<Active>,
    contenders: Contenders,
    /// Tasks in all the lanes, and those of them that are ready.
    waiting: usize,
    ready: usize,
    serial: u64,
    /// Times are nanoseconds from this. `now` never goes back, whichever thread read the clock.
    epoch: Instant,
    now: u64,
    /// When each rate-limited lane must be looked at again, with its slot.
    alarms: BTreeSet<(u64, usize)>,
    /// Lanes that have left since `lanes` last shrank.
    gone: usize,
    released: Vec<Route>,
    spares: Vec<Waiting>,
}

struct Active {
    route: Route,
    waiting: Waiting,
    /// Tasks that wait ahead of those, in a worker's streak.
    handed_out: usize,
    ready: usize,
    max_running: usize,
    capacity: Option<usize>,
    share: Share,
    /// Whether it counts among the contenders' weights.
    is_busy: bool,
    /// Whether its last run was short enough to be worth a streak.
    is_brisk: bool,
    rate: Option<Rate>,
    alarm: Option<u64>,
}

impl Active {
    /// How many tasks its limits would let start.
    #[inline]
    fn allowance(&self, now: impl FnOnce() -> u64) -> usize {
        let places = self.max_running.saturating_sub(self.share.running);
        self.rate.map_or(places, |rate| places.min(rate.allowance(now() as f64)))
    }

    /// The ready tasks that have a worker coming. The pool only knows how many of all tasks haven't.
    fn promised(&self, room: Room) -> usize {
        self.ready.saturating_sub(room.unpromised)
    }

    fn next_alarm(&self, now: u64) -> Option<u64> {
        let (rate, now) = (self.rate?, now as f64);
        let is_spent = rate.allowance(now) <= self.ready;
        // With no task waiting, a submitter may be: it can get in once the rate allows one.
        let wants_more = self.waiting.len() > self.ready || self.waiting.len() == 0;
        let time = match is_spent && wants_more {
            true => rate.time_of(self.ready + 1),
            false => rate.owes_until(now).filter(|_| !self.is_busy),
        };
        time.map(|time| time.max(now + 1.0).ceil() as u64)
    }
}

impl Default for Scheduler {
    fn default() -> Self {
        let (lanes, contenders, alarms, released, spares) = Default::default();
        let epoch = sync::now();
        Self {
            lanes,
            contenders,
            waiting: 0,
            ready: 0,
            serial: 0,
            epoch,
            now: 0,
            alarms,
            gone: 0,
            released,
            spares,
        }
    }
}

impl Scheduler {
    #[inline]
    fn nanos(&self, time: Instant) -> u64 {
        let time = time.saturating_duration_since(self.epoch);
        time.as_secs() * 1_000_000_000 + u64::from(time.subsec_nanos())
    }

    fn clock(&self) -> u64 {
        self.now.max(self.nanos(sync::now()))
    }

    #[inline]
    fn advance_to(&mut self, now: Instant) {
        self.now = self.now.max(self.nanos(now));
    }

    #[inline]
    fn slot_of(&self, route: &Route) -> Option<usize> {
        let slot = Record::of(route).slot.load(Relaxed);
        let is_same = |lane: &Active| route_id(&lane.route) == route_id(route);
        self.lanes.get(slot).is_some_and(is_same).then_some(slot)
    }

    #[inline]
    fn get(&self, route: &Route) -> Option<&Active> {
        self.slot_of(route).map(|slot| &self.lanes[slot])
    }

    fn activate(&mut self, route: &Route) -> usize {
        let record = Record::of(route);
        let limits = record.limits();
        if limits.per_second.is_some() {
            // A rate that began at an old reading would have time to catch up on.
            self.now = self.clock();
        }
        let slot = self.lanes.insert(Active {
            route: route.clone(),
            waiting: self.spares.pop().unwrap_or_default(),
            handed_out: 0,
            ready: 0,
            max_running: limits.max_running.unwrap_or(usize::MAX),
            capacity: limits.queue_capacity,
            share: Share::new(limits.weight, f64::from_bits(record.used.load(Relaxed))),
            is_busy: false,
            is_brisk: false,
            rate: Rate::new(&limits, self.now as f64),
            alarm: None,
        });
        record.slot.store(slot, Relaxed);
        slot
    }

    #[inline]
    fn add(&mut self, slot: usize, job: Job) -> Entry {
        self.serial += 1;
        self.waiting += 1;
        self.lanes[slot].waiting.push(self.serial, job);
        Entry { route: slot, serial: self.serial }
    }

    /// Works out everything that follows from a lane's tasks and limits.
    #[inline]
    fn update(&mut self, slot: usize) {
        let (lane, now) = (&mut self.lanes[slot], self.now);
        let ready = lane.waiting.len().min(lane.allowance(|| now));
        self.ready = self.ready + ready - mem::replace(&mut lane.ready, ready);
        self.contenders.update(slot, &mut lane.share, ready > 0, now);
        if lane.is_busy && lane.waiting.len() + lane.share.running == 0 {
            lane.is_busy = false;
            self.contenders.depart(&lane.share, now);
        }

        let alarm = lane.next_alarm(now);
        if alarm != lane.alarm {
            mem::replace(&mut lane.alarm, alarm).map(|old| self.alarms.remove(&(old, slot)));
            self.alarms.extend(alarm.map(|time| (time, slot)));
        }
        if !lane.is_busy && alarm.is_none() {
            self.deactivate(slot);
        }
    }

    /// Asks for the cache lines of lanes that will soon be picked, and then for what they point to.
    #[inline]
    fn prefetch(&self) {
        if let Some(lane) = self.contenders.upcoming(6).and_then(|slot| self.lanes.get(slot)) {
            prefetch::all_for_write(lane);
        }
        if let Some(lane) = self.contenders.upcoming(3).and_then(|slot| self.lanes.get(slot)) {
            lane.waiting.prefetch();
            prefetch::all_for_write(Arc::as_ptr(&lane.route).cast::<Record>());
        }
    }

    fn deactivate(&mut self, slot: usize) {
        let Active { route, waiting, share, .. } = self.lanes.remove(slot);
        Record::of(&route).used.store(share.used.to_bits(), Relaxed);
        self.released.push(route);
        if self.spares.len() < SPARES && waiting.is_small() {
            self.spares.push(waiting);
        }
        // Shrinking looks at every slot, so it waits until as many lanes have gone.
        self.gone += 1;
        if self.lanes.capacity() > KEPT
            && (self.lanes.is_empty() || self.gone >= self.lanes.capacity())
        {
            self.gone = 0;
            self.lanes.shrink_to_fit();
        }
    }

    pub(super) fn set_limits(&mut self, route: &Route, limits: LaneLimits) {
        Record::of(route).set_limits(limits);
        let Some(slot) = self.slot_of(route) else { return };
        self.now = self.clock();
        let (lane, now) = (&mut self.lanes[slot], self.now as f64);
        lane.max_running = limits.max_running.unwrap_or(usize::MAX);
        lane.capacity = limits.queue_capacity;
        lane.rate = Rate::new(&limits, now)
            .map(|new| lane.rate.map_or(new, |old| new.succeeding(old, now)));
        self.contenders.reweigh(&mut lane.share, limits.weight, lane.is_busy, self.now);
        self.update(slot);
    }

    /// A lane's tasks that are running or promised, and those that are queued.
    pub(super) fn load(&self, route: &Route, room: Room) -> (usize, usize) {
        self.get(route).map_or((0, 0), |lane| {
            (lane.share.running + lane.promised(room), lane.waiting.len() - lane.promised(room))
        })
    }
}

impl Source for Scheduler {
    #[inline]
    fn backlog(&self) -> Backlog {
        Backlog { ready: self.ready, held: self.waiting - self.ready }
    }

    fn due(&self) -> Option<Instant> {
        self.epoch.checked_add(Duration::from_nanos(self.alarms.first()?.0))
    }

    fn refresh(&mut self, now: Instant) {
        self.advance_to(now);
        // In steps, so that a million lanes that fall due together don't hold the lock for long.
        for _ in 0..1_024 {
            let Some(&(_, slot)) = self.alarms.first().filter(|first| first.0 <= self.now) else {
                break;
            };
            self.update(slot);
        }
    }

    fn would_hold(&self, route: &Route) -> bool {
        self.get(route).is_some_and(|lane| lane.allowance(|| self.clock()) <= lane.waiting.len())
    }

    fn is_blocked_by(&self, route: &Route, running: Entry) -> bool {
        self.slot_of(route) == Some(running.route) && self.lanes[running.route].max_running == 1
    }

    fn room_for(&self, route: &Route, room: Room) -> usize {
        let (may_start, queued, capacity) = match self.get(route) {
            Some(lane) => {
                let waiting = lane.waiting.len() + lane.handed_out;
                let may_start = lane.allowance(|| self.clock()).saturating_sub(waiting);
                (may_start, waiting - lane.promised(room), lane.capacity)
            }
            None => {
                let limits = Record::of(route).limits();
                let burst = limits.per_second.map_or(usize::MAX, |_| limits.burst as usize);
                (limits.max_running.unwrap_or(usize::MAX).min(burst), 0, limits.queue_capacity)
            }
        };
        let may_queue = match capacity {
            Some(capacity) => capacity.saturating_sub(queued).min(room.queue),
            // Each task adds one to those that wait, and takes one from the room that is left.
            None => room.queue.saturating_sub(queued).div_ceil(2),
        };
        may_start.min(room.workers).saturating_add(may_queue)
    }

    fn push(&mut self, route: &Route, job: Job) -> Entry {
        let slot = self.slot_of(route).unwrap_or_else(|| self.activate(route));
        let lane = &self.lanes[slot];
        if lane.rate.is_none() && lane.share.running >= lane.max_running {
            // It is held back, and nothing else about the lane changes.
            return self.add(slot, job);
        }
        // Behind a crowd, the last reading of the clock puts a newcomer in much the same place.
        let needs_time = !lane.is_busy && self.contenders.any_running() && self.ready < CROWD;
        if lane.rate.is_some() || needs_time {
            self.now = self.clock();
        }
        if !self.lanes[slot].is_busy {
            let least = self.contenders.least(self.now, |slot| &self.lanes[slot].share);
            let lane = &mut self.lanes[slot];
            lane.is_busy = true;
            self.contenders.arrive(&mut lane.share, least.map(|(_, usage)| usage), self.now);
        }
        let lane = &mut self.lanes[slot];
        if let Some(rate) = lane.rate.as_mut().filter(|_| lane.waiting.len() == 0) {
            rate.resume(self.now as f64);
        }
        let entry = self.add(slot, job);
        self.update(slot);
        entry
    }

    fn take(&mut self, pick: Pick, now: Instant) -> Option<(Job, Run)> {
        self.advance_to(now);
        let slot = match pick {
            Pick::NextOn(entry) | Pick::Exactly(entry) => entry.route,
            Pick::Any => {
                let (slot, usage) =
                    self.contenders.least(self.now, |slot| &self.lanes[slot].share)?;
                self.contenders.note_pick(usage);
                self.prefetch();
                slot
            }
        };
        let lane = self.lanes.get_mut(slot).filter(|lane| lane.ready > 0)?;
        let (serial, job) = match pick {
            Pick::Exactly(entry) => (entry.serial, lane.waiting.remove(entry.serial)?),
            _ => lane.waiting.pop()?,
        };
        self.waiting -= 1;
        self.contenders.start(&mut lane.share, self.now);
        if let Some(rate) = &mut lane.rate {
            rate.start(self.now as f64);
        }
        self.update(slot);
        Some((job, Run { entry: Entry { route: slot, serial }, started: self.now }))
    }

    fn finish(&mut self, run: Run, now: Instant) {
        self.advance_to(now);
        let lane = &mut self.lanes[run.entry.route];
        lane.is_brisk = self.now - run.started < 4 * STREAK_TIME.as_nanos() as u64;
        self.contenders.finish(&mut lane.share, run.started, self.now);
        self.update(run.entry.route);
    }

    fn hand_out(&mut self, run: Run, most: usize, test: fn(&Job) -> bool, out: &mut Jobs) {
        let lane = &mut self.lanes[run.entry.route];
        if lane.is_brisk && lane.max_running == 1 && lane.rate.is_none() {
            lane.waiting.pop_while(most, test, out);
            lane.handed_out = out.len();
        }
    }

    fn hand_back(&mut self, route: usize, started: usize, rest: Option<&mut Jobs>) {
        let lane = &mut self.lanes[route];
        self.waiting -= started;
        lane.handed_out -= started;
        for (serial, job) in rest.into_iter().flat_map(|rest| rest.drain(..).rev()) {
            lane.handed_out -= 1;
            lane.waiting.put_back(serial, job);
        }
    }

    fn standing(&self, entry: Entry) -> Standing {
        let lane = self.lanes.get(entry.route);
        match lane.and_then(|lane| Some((lane, lane.waiting.find(entry.serial)?))) {
            None => Standing::Gone,
            Some((lane, _)) if lane.ready == 0 => Standing::Held { most_running: lane.max_running },
            Some((_, index)) => Standing::Ready { is_next: index == 0 },
        }
    }

    fn victim(&mut self, route: &Route, room: Room) -> Option<Entry> {
        let slot = self.slot_of(route)?;
        let lane = &mut self.lanes[slot];
        Some(Entry { route: slot, serial: lane.waiting.victim(lane.promised(room))? })
    }

    fn remove(&mut self, entry: Entry) -> Option<Job> {
        let job = self.lanes.get_mut(entry.route)?.waiting.remove(entry.serial)?;
        self.waiting -= 1;
        self.update(entry.route);
        Some(job)
    }

    fn extract(&mut self, test: &mut dyn FnMut(&Job) -> bool, out: &mut Vec<Job>) {
        for slot in self.lanes.iter().map(|(slot, _)| slot).collect::<Vec<_>>() {
            let before = out.len();
            self.lanes[slot].waiting.extract(test, out);
            self.waiting -= out.len() - before;
            self.update(slot);
        }
    }

    fn visit(&self, from: Entry, visit: &mut dyn FnMut(&Job)) -> Option<Entry> {
        const STEP: usize = 4_096;
        let mut steps = 0;
        for route in from.route..self.lanes.capacity() {
            let first = if route == from.route { from.serial } else { 0 };
            for (serial, job) in
                self.lanes.get(route).iter().flat_map(|lane| lane.waiting.iter_from(first))
            {
                if steps >= STEP {
                    return Some(Entry { route, serial });
                }
                visit(job);
                steps += 1;
            }
            steps += 1;
            if steps >= STEP {
                return Some(Entry { route: route + 1, serial: 0 });
            }
        }
        None
    }

    #[inline]
    fn release_routes(&mut self, out: &mut Vec<Route>) {
        if !self.released.is_empty() {
            out.append(&mut self.released);
            self.released.shrink_to(1_024);
        }
    }

    fn as_any(&mut self) -> &mut dyn Any {
        self
    }
}
