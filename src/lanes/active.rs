//! A lane that has a task or owes time to its rate.

use super::rate::Rate;
use super::shares::Share;
use super::waiting::Waiting;
use crate::pool::{Room, Route};

pub(super) struct Active {
    pub(super) route: Route,
    pub(super) waiting: Waiting,
    /// Tasks that wait ahead of those, in a worker's streak.
    pub(super) handed_out: usize,
    pub(super) ready: usize,
    pub(super) max_running: usize,
    pub(super) capacity: Option<usize>,
    pub(super) share: Share,
    /// Whether it counts among the contenders' weights.
    pub(super) is_busy: bool,
    /// Whether its last run was short enough to be worth a streak.
    pub(super) is_brisk: bool,
    pub(super) rate: Option<Rate>,
    pub(super) alarm: Option<u64>,
}

impl Active {
    /// How many tasks its limits would let start.
    #[inline]
    pub(super) fn allowance(&self, now: impl FnOnce() -> u64) -> usize {
        let places = self.max_running.saturating_sub(self.share.running);
        self.rate.map_or(places, |rate| places.min(rate.allowance(now() as f64)))
    }

    /// The ready tasks that have a worker coming. The pool only knows how many of all tasks haven't.
    pub(super) fn promised(&self, room: Room) -> usize {
        self.ready.saturating_sub(room.unpromised)
    }

    pub(super) fn next_alarm(&self, now: u64) -> Option<u64> {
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
