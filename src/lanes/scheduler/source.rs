//! What the pool asks of the scheduler.

use std::any::Any;
use std::time::{Duration, Instant};

use super::{may_queue, room_in_new, Scheduler, BRISK};
use crate::lanes::record::{Record, Spent};
use crate::pool::{
    Backlog, Batch, Entry, Jobs, Pick, Room, Route, Run, Source, Standing, Terms, STREAK_TIME,
};
use crate::task::Job;

impl Source for Scheduler {
    #[inline]
    fn count(&self, backlog: &mut Backlog) {
        *backlog = Backlog {
            ready: self.ready,
            held: self.waiting - self.ready,
            express: if self.is_brisk { self.express.waiting.len() } else { 0 },
            followers: self.express.followers(),
            spent: self.express.spent(),
            alarms: self.alarms.len(),
        }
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

    fn fits_as_held(&self, route: &Route, queue: usize) -> bool {
        route.slot().map(|slot| &self.lanes[slot]).is_some_and(|lane| {
            lane.rate.is_none()
                && lane.share.running + lane.ready >= lane.max_running
                && may_queue(lane.capacity, lane.waiting.len() + lane.handed_out, queue) > 0
        })
    }

    fn push_held(&mut self, route: &Route, job: Job) -> Entry {
        self.add(route.slot().expect("it fits as held"), job)
    }

    fn fits_as_express(&self, route: &Route, terms: Terms) -> bool {
        route.slot().is_none() && self.may_be_express(Record::of(route), terms)
    }

    fn push_express(&mut self, route: &Route, job: Job) -> Entry {
        let least = self.least_usage();
        let key = self.contenders.arrive_express(least, self.now);
        (self.waiting, self.ready) = (self.waiting + 1, self.ready + 1);
        self.express.push(route, key, job);
        Entry { route: Entry::EXPRESS, serial: key.1 }
    }

    fn try_enrol(&mut self, route: &Route) -> bool {
        let is_possible = route.slot().is_some() || !self.needs_recall(Record::of(route));
        is_possible.then(|| self.enrol(route)).is_some()
    }

    fn fits(&self, route: &Route, terms: Terms) -> bool {
        (!terms.must_be_held || self.would_hold(route)) && self.room_for(route, terms.room) > 0
    }

    fn would_hold(&self, route: &Route) -> bool {
        self.get(route).is_some_and(|lane| lane.allowance(|| self.clock()) <= lane.waiting.len())
    }

    fn is_blocked_by(&self, route: &Route, running: Entry) -> bool {
        let slot = self.route_of(running);
        self.slot_of(route) == Some(slot) && self.lanes[slot].max_running == 1
    }

    fn room_for(&self, route: &Route, room: Room) -> usize {
        let Some(lane) = self.get(route) else {
            return room_in_new(&Record::of(route).limits(), room);
        };
        let waiting = lane.waiting.len() + lane.handed_out;
        let may_start = lane.allowance(|| self.clock()).saturating_sub(waiting);
        let may_queue = may_queue(lane.capacity, waiting - lane.promised(room), room.queue);
        may_start.min(room.workers).saturating_add(may_queue)
    }

    fn push(&mut self, route: &Route, job: Job) -> Entry {
        let slot = self.slot_of(route).unwrap_or_else(|| self.activate(route.clone()));
        if self.lanes[slot].rate.is_some() {
            self.now = self.clock();
        }
        if !self.lanes[slot].is_busy {
            let least = self.least_usage();
            let lane = &mut self.lanes[slot];
            lane.is_busy = true;
            self.contenders.arrive(&mut lane.share, least, self.now);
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
                self.enrol_first_if_next();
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
        let enrolled = run.entry.is_express().then(|| self.enrolled.remove(&run.entry.serial));
        let run = enrolled.flatten().unwrap_or(run);
        let lane = &mut self.lanes[run.entry.route];
        lane.is_brisk = self.now - run.started < BRISK;
        self.is_brisk = lane.is_brisk;
        self.contenders.finish(&mut lane.share, run.started, self.now);
        self.update(run.entry.route);
    }

    fn hand_out(&mut self, run: Run, most: usize, out: &mut Jobs) {
        let lane = &mut self.lanes[run.entry.route];
        if lane.is_brisk && lane.max_running == 1 && lane.rate.is_none() {
            lane.waiting.hand_out(most, out);
            lane.handed_out = out.len();
        }
    }

    fn hand_back(&mut self, route: usize, started: usize, rest: Option<&mut Jobs>) {
        let lane = &mut self.lanes[route];
        self.waiting -= started;
        lane.handed_out -= started;
        if let Some(rest) = rest {
            lane.handed_out -= rest.len();
            lane.waiting.hand_back(rest);
        }
    }

    fn hand_out_express(&mut self, most: usize, now: Instant, out: &mut Batch) {
        if self.is_brisk {
            self.advance_to(now);
            self.out_at = self.now;
            self.express.hand_out(most, self.least_key(), out);
            self.count_express(-(out.waiting.len() as isize));
        }
    }

    fn hand_back_express(&mut self, batch: &mut Batch) {
        self.count_express(batch.waiting.len() as isize);
        let ended = self.express.hand_back(batch) - batch.running.len();
        // No more is known of their time than that it has gone by, and that each was tiny.
        self.now = self.clock();
        let time = (self.now - self.out_at).min(ended as u64 * STREAK_TIME.as_nanos() as u64);
        self.contenders.count_ended(ended, time);
        for (serial, started) in batch.running.drain(..) {
            self.enrol_running(serial, started);
        }
    }

    fn enrol(&mut self, route: &Route) {
        if let Some(first) = self.express.serials(Record::of(route)).last() {
            self.enrol_waiting(first);
        }
    }

    fn enrol_followers(&mut self) {
        while let Some(follower) = self.express.first_follower() {
            self.enrol(&self.express.route(follower).clone());
        }
    }

    fn route_of(&self, running: Entry) -> usize {
        let enrolled = running.is_express().then(|| self.enrolled.get(&running.serial)).flatten();
        enrolled.map_or(running.route, |run| run.entry.route)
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
        while let Some(serial) = self.express.first() {
            self.enrol_waiting(serial);
        }
        for slot in self.slots() {
            let before = out.len();
            self.lanes[slot].waiting.extract(test, out);
            self.waiting -= out.len() - before;
            self.update(slot);
        }
    }

    fn visit(&self, from: Entry, visit: &mut dyn FnMut(&Job)) -> Option<Entry> {
        const STEP: usize = 4_096;
        let mut steps = 0;
        for route in (from.route..self.lanes.capacity()).chain([Entry::EXPRESS]) {
            let first = if route == from.route { from.serial } else { 0 };
            let express = (route == Entry::EXPRESS).then_some(&self.express.waiting);
            let waiting = express.or_else(|| Some(&self.lanes.get(route)?.waiting));
            for (serial, job) in waiting.iter().flat_map(|waiting| waiting.iter_from(first)) {
                if steps >= STEP {
                    return Some(Entry { route, serial });
                }
                visit(job);
                steps += 1;
            }
            steps += 1;
            if steps >= STEP {
                return Some(Entry { route: route.checked_add(1)?, serial: 0 });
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

    fn take_spent(&mut self) -> Box<dyn Send> {
        Box::new(Spent(self.express.take_spent()))
    }

    fn close(&mut self) {
        self.alarms.clear();
        for slot in self.slots() {
            self.deactivate(slot);
        }
    }

    fn as_any(&mut self) -> &mut dyn Any {
        self
    }
}
