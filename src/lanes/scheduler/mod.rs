//! Every lane that has a task or owes time to its rate, as one source for the pool's workers.
//!
//! Of a lane's waiting tasks, the first are *ready*: as many as its limits would let start now. Only
//! their number is kept, and each change to a lane ends in [`Scheduler::update`], which works it out.

mod enrol;
mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use slab::Slab;

use super::active::Active;
use super::express::Express;
use super::rate::Rate;
use super::record::Record;
use super::shares::{Contenders, Share};
use super::waiting::Waiting;
use super::LaneLimits;
use crate::os::prefetch;
use crate::pool::{Entry, Room, Route, Run, Source, STREAK_TIME};
use crate::sync::{self, Arc};
use crate::task::Job;

/// Empty queues kept for the next lanes.
const SPARES: usize = 1_024;
/// Room for this many lanes is never given back. A full queue of the default capacity needs it, and to
/// shrink and grow in turn would fragment the heap.
pub(super) const KEPT: usize = 2_048;
/// The nanoseconds within which a run is short.
const BRISK: u64 = 4 * STREAK_TIME.as_nanos() as u64;
/// More ready tasks than a newcomer could hope to get ahead of.
const CROWD: usize = 64;

pub(super) struct Scheduler {
    lanes: Slab<Active>,
    express: Express,
    /// When express tasks were last handed out.
    out_at: u64,
    /// Express tasks that were enrolled as they ran, by their serials.
    enrolled: BTreeMap<u64, Run>,
    /// Whether the last run on any lane was short.
    is_brisk: bool,
    contenders: Contenders,
    /// Tasks in all the lanes, and those of them that are ready.
    waiting: usize,
    ready: usize,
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

/// How many more tasks a lane that has `queued` may queue, if the pool's queue has `room`.
#[inline]
fn may_queue(capacity: Option<usize>, queued: usize, room: usize) -> usize {
    match capacity {
        Some(capacity) => capacity.saturating_sub(queued).min(room),
        // Each task adds one to those that wait, and takes one from the room that is left.
        None => room.saturating_sub(queued).div_ceil(2),
    }
}

/// How much of `room` is open to a lane that has no task and owes no time.
#[inline]
fn room_in_new(limits: &LaneLimits, room: Room) -> usize {
    let burst = limits.per_second.map_or(usize::MAX, |_| limits.burst as usize);
    let may_start = limits.max_running.unwrap_or(usize::MAX).min(burst);
    may_start.min(room.workers).saturating_add(may_queue(limits.queue_capacity, 0, room.queue))
}

impl Default for Scheduler {
    fn default() -> Self {
        let (lanes, express, enrolled, contenders, alarms, released, spares) = Default::default();
        let epoch = sync::now();
        Self {
            lanes,
            express,
            out_at: 0,
            enrolled,
            is_brisk: false,
            contenders,
            waiting: 0,
            ready: 0,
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

    fn slot_of(&self, route: &Route) -> Option<usize> {
        debug_assert_eq!(
            self.express.serials(Record::of(route)).count(),
            0,
            "it hasn't been gathered"
        );
        route.slot()
    }

    fn slots(&self) -> Vec<usize> {
        self.lanes.iter().map(|(slot, _)| slot).collect()
    }

    fn get(&self, route: &Route) -> Option<&Active> {
        self.slot_of(route).map(|slot| &self.lanes[slot])
    }

    /// For a lane that had no task and is to have one: the usage of the lane that is next, if any.
    #[inline(always)]
    fn least_usage(&mut self) -> Option<f64> {
        // Behind a crowd, the last reading of the clock puts a newcomer in much the same place.
        if self.contenders.any_running() && self.ready < CROWD {
            self.now = self.clock();
        }
        // That of an express task would change nothing by itself, since it is no more than the floor.
        let (_, least) = self.contenders.least(self.now, |slot| &self.lanes[slot].share)?;
        let express = self.express.first().map(|serial| f64::from_bits(self.express.key(serial).0));
        Some(express.map_or(least, |express| least.min(express)))
    }

    #[inline(always)]
    fn add(&mut self, slot: usize, job: Job) -> Entry {
        let serial = self.contenders.next_serial();
        self.waiting += 1;
        self.lanes[slot].waiting.push(serial, job);
        Entry { route: slot, serial }
    }

    fn activate(&mut self, route: Route) -> usize {
        let record = Record::of(&route);
        let limits = record.limits();
        if limits.per_second.is_some() {
            // A rate that began at an old reading would have time to catch up on.
            self.now = self.clock();
        }
        route.slot.store(self.lanes.vacant_key(), Relaxed);
        self.lanes.insert(Active {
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
            route,
        })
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
            prefetch::all_for_write(Arc::as_ptr(&lane.route));
        }
    }

    fn deactivate(&mut self, slot: usize) {
        let Active { route, waiting, share, .. } = self.lanes.remove(slot);
        Record::of(&route).used.store(share.used.to_bits(), Relaxed);
        route.slot.store(Entry::EXPRESS, Relaxed);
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
        self.enrol(route);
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
    pub(super) fn load(&mut self, route: &Route, room: Room) -> (usize, usize) {
        self.enrol(route);
        self.get(route).map_or((0, 0), |lane| {
            (lane.share.running + lane.promised(room), lane.waiting.len() - lane.promised(room))
        })
    }
}
