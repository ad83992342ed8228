//! How a task comes to be express, and how its lane comes to be enrolled.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::{may_queue, room_in_new, Scheduler, BRISK};
use crate::lanes::express::DEPTH;
use crate::lanes::record::Record;
use crate::lanes::shares::Key;
use crate::pool::{Entry, Run, Terms};

impl Scheduler {
    /// For a lane that has no slot. If it weighs 1 and owes no time, all such lanes rank by age alone.
    #[inline]
    pub(super) fn may_be_express(&self, record: &Record, terms: Terms) -> bool {
        let limits = record.limits();
        let has_room = match self.express.serials(record).count() {
            0 => room_in_new(&limits, terms.room) > 0,
            tasks => {
                self.is_brisk
                    && tasks < DEPTH
                    && may_queue(limits.queue_capacity, tasks, terms.room.queue) > 0
            }
        };
        // Behind a crowd, an old reading of the clock puts a newcomer in much the same place.
        let skips_clock = self.express.waiting.len() % 32 != 0;
        has_room
            && !terms.must_be_held
            && (limits.weight, limits.per_second) == (1, None)
            && f64::from_bits(record.used.load(Relaxed)) <= self.contenders.floor()
            && (skips_clock || !self.is_out_of_date())
    }

    /// For so many more that wait as express.
    pub(super) fn count_express(&mut self, tasks: isize) {
        self.waiting = self.waiting.wrapping_add_signed(tasks);
        self.ready = self.ready.wrapping_add_signed(tasks);
        self.contenders.add_express(tasks, self.now);
    }

    /// Whether tasks are out that may have run for long enough to change a newcomer's place.
    #[inline]
    fn is_out_of_date(&self) -> bool {
        self.express.any_out() && self.clock() - self.out_at >= BRISK
    }

    /// Whether the lane can't be given a slot until the tasks that are out have come back.
    pub(super) fn needs_recall(&self, record: &Record) -> bool {
        self.express.has_out(record) || self.is_out_of_date()
    }

    /// The place in the order of the next lane that has a slot.
    pub(super) fn least_key(&self) -> Option<Key> {
        self.contenders.least_key(self.now, |slot| &self.lanes[slot].share)
    }

    #[inline]
    pub(super) fn enrol_first_if_next(&mut self) {
        let is_next =
            |&serial: &u64| self.least_key().map_or(true, |other| self.express.key(serial) < other);
        if let Some(serial) = self.express.first().filter(is_next) {
            self.enrol_waiting(serial);
        }
    }

    /// For the oldest task of a lane that has none out.
    pub(super) fn enrol_waiting(&mut self, serial: u64) {
        let slot = self.give_slot(serial);
        self.contenders.enrol_waiting(slot, &mut self.lanes[slot].share, serial);
        self.update(slot);
    }

    pub(super) fn enrol_running(&mut self, serial: u64, started: Instant) {
        let (slot, started) = (self.give_slot(serial), self.nanos(started).min(self.now));
        self.contenders.enrol_running(&mut self.lanes[slot].share, started, self.now);
        self.enrolled.insert(serial, Run { entry: Entry { route: slot, serial }, started });
        self.update(slot);
    }

    /// Gives one to the lane of this task, and moves in those of its tasks that wait, all as ready.
    fn give_slot(&mut self, serial: u64) -> usize {
        let slot = self.activate(self.express.route(serial).clone());
        let lane = &mut self.lanes[slot];
        self.express.remove(Record::of(&lane.route), &mut lane.waiting);
        (lane.is_busy, lane.ready) = (true, lane.waiting.len());
        self.contenders.add_express(1 - lane.ready as isize, self.now);
        slot
    }
}
