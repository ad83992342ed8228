//! The tasks that are kept as [express](crate::pool::Entry::is_express), oldest first.
//!
//! In a flood of tiny tasks over many keys, most lanes are never more than an entry or two here. One that
//! anything else happens to is enrolled in the scheduler, as if it had been there all along.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::record::Record;
use super::shares::Key;
use super::waiting::Waiting;
use crate::pool::{Batch, Route};
use crate::queue::Sorted;
use crate::task::Job;

/// The most express tasks that a lane has at once. Each may go before its lane's turn.
pub(super) const DEPTH: usize = 4;
/// The fewest that go out together, if as many are next.
const FEWEST: usize = 4;

/// The serials of a lane's last express tasks, newest first.
pub(super) type Serials = [AtomicU64; DEPTH];

#[derive(Default)]
pub(super) struct Express {
    /// Each task's, by its serial: first the spent, then those that are out, and then those that wait.
    routes: Sorted<u64, Route>,
    pub(super) waiting: Waiting,
    /// Those that wait, each with its leader.
    followers: Sorted<u64, u64>,
    out: usize,
    followers_out: usize,
    /// How many more than the fewest may go out next, so that few more come back than were run.
    trust: usize,
    /// The serials of the last that is known to have ended, and of the last that was handed out.
    spent_to: u64,
    out_to: u64,
}

impl Express {
    #[inline]
    pub(super) fn any_out(&self) -> bool {
        self.out > 0
    }

    pub(super) fn has_out(&self, record: &Record) -> bool {
        self.serials(record).any(|serial| serial <= self.out_to)
    }

    #[inline]
    pub(super) fn spent(&self) -> usize {
        self.routes.len() - self.waiting.len() - self.out
    }

    #[inline]
    pub(super) fn followers(&self) -> usize {
        self.followers.len() + self.followers_out
    }

    /// Those of the lane's tasks that aren't known to have ended, newest first.
    #[inline]
    pub(super) fn serials<'r>(&self, record: &'r Record) -> impl Iterator<Item = u64> + 'r {
        let spent_to = self.spent_to;
        record
            .express
            .iter()
            .map(|serial| serial.load(Relaxed))
            .take_while(move |&serial| serial > spent_to)
    }

    /// Its place in the order of all lanes.
    pub(super) fn key(&self, serial: u64) -> Key {
        (Record::of(self.route(serial)).used.load(Relaxed), serial)
    }

    pub(super) fn route(&self, serial: u64) -> &Route {
        self.routes.get(serial).expect("an express task has its route")
    }

    /// The serial of the first that waits.
    pub(super) fn first(&self) -> Option<u64> {
        self.waiting.iter_from(0).next().map(|(serial, _)| serial)
    }

    pub(super) fn first_follower(&self) -> Option<u64> {
        self.followers.first().map(|(serial, _)| serial)
    }

    #[inline(always)]
    pub(super) fn push(&mut self, route: &Route, (usage, serial): Key, job: Job) {
        self.routes.insert(serial, route.clone());
        let record = Record::of(route);
        match self.serials(record).next() {
            Some(leader) => self.followers.insert(serial, leader),
            None => record.used.store(usage, Relaxed),
        }
        record.express.iter().fold(serial, |newer, slot| {
            let older = slot.load(Relaxed);
            slot.store(newer, Relaxed);
            older
        });
        self.waiting.push(serial, job);
    }

    /// Moves the lane's tasks that wait to `to`. It must have none out, and the caller a reference.
    pub(super) fn remove(&mut self, record: &Record, to: &mut Waiting) {
        for slot in record.express.iter().rev() {
            let serial = slot.load(Relaxed);
            slot.store(0, Relaxed);
            if let Some(job) =
                (serial > self.spent_to).then(|| self.waiting.remove(serial)).flatten()
            {
                self.routes.remove(serial);
                self.followers.remove(serial);
                to.push(serial, job);
            }
        }
    }

    /// Only those that are ahead of `other`. None may be out already.
    pub(super) fn hand_out(&mut self, most: usize, other: Option<Key>, out: &mut Batch) {
        let mut most = most.min(FEWEST + self.trust);
        if let Some(other) = other {
            let first = self.waiting.iter_from(0).take(most);
            most = first.take_while(|&(serial, _)| self.key(serial) < other).count();
        }
        self.waiting.hand_out(most, &mut out.waiting);
        self.out_to = out.waiting.back().map_or(self.spent_to, |last| last.0);
        out.followers
            .extend(std::iter::from_fn(|| self.followers.pop_if(|serial| serial <= self.out_to)));
        (self.out, self.followers_out) = (out.waiting.len(), out.followers.len());
    }

    /// Takes back those that wait. It gives how many had started. Those count as ended, so the
    /// running must be enrolled.
    pub(super) fn hand_back(&mut self, Batch { waiting, followers, .. }: &mut Batch) -> usize {
        let started = self.out - waiting.len();
        self.trust = if waiting.is_empty() { self.trust.max(2 * started) } else { started };
        self.spent_to = waiting.front().map_or(self.out_to, |first| first.0 - 1);
        (self.out, self.followers_out, self.out_to) = (0, 0, self.spent_to);
        self.waiting.hand_back(waiting);
        for (serial, leader) in followers.drain(..).filter(|&(serial, _)| serial > self.spent_to) {
            self.followers.insert(serial, leader);
        }
        started
    }

    pub(super) fn take_spent(&mut self) -> Vec<Route> {
        let mut routes = Vec::with_capacity(self.spent());
        while let Some((_, route)) = self.routes.pop_if(|serial| serial <= self.spent_to) {
            routes.push(route);
        }
        routes
    }
}
