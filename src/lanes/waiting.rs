//! The tasks that wait in one lane, oldest first.

use std::collections::VecDeque;

use crate::os::prefetch;
use crate::pool::Jobs;
use crate::task::{Job, Kind};

/// How many slots ahead the cache lines are asked for.
const AHEAD: usize = 16;

#[inline]
fn ahead_of<T>(slot: *const T) -> *const T {
    slot.wrapping_add(AHEAD)
}

/// A task that is taken from the middle leaves a gap, until there are more gaps than tasks.
#[derive(Default)]
pub(super) struct Waiting {
    /// With their serials, which rise. The first is no gap.
    slots: VecDeque<(u64, Option<Job>)>,
    len: usize,
    /// The serial of the last task that wasn't anonymous.
    last_named: u64,
    /// No task before this serial may be evicted, so none is passed over twice.
    evictable_from: u64,
}

impl Waiting {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Whether it is worth keeping, once it is empty, for another lane.
    pub(super) fn is_small(&self) -> bool {
        self.slots.capacity() <= 4
    }

    #[inline(always)]
    pub(super) fn push(&mut self, serial: u64, job: Job) {
        if self.slots.capacity() == 0 {
            // Of many keys, most never have a second task waiting.
            self.slots.reserve_exact(1);
        }
        if !job.is_anonymous() {
            self.last_named = serial;
        }
        self.slots.push_back((serial, Some(job)));
        if self.slots.capacity() > 2 * AHEAD {
            // A worker read it last.
            self.slots.back().into_iter().for_each(|last| prefetch::for_write(ahead_of(last)));
        }
        self.len += 1;
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<(u64, Job)> {
        let (serial, job) = self.slots.pop_front()?;
        self.len -= 1;
        self.close_gaps();
        Some((serial, job?))
    }

    /// Moves the first tasks to `out`, which is empty, for as long as they are anonymous.
    #[inline]
    pub(super) fn hand_out(&mut self, most: usize, Jobs(out): &mut Jobs) {
        let is_all = self.len <= most && self.len == self.slots.len();
        if is_all && self.slots.front().is_some_and(|first| first.0 > self.last_named) {
            std::mem::swap(&mut self.slots, out);
        } else {
            let first =
                self.slots.iter().take(most).inspect(|&slot| prefetch::for_read(ahead_of(slot)));
            let count =
                first.take_while(|(_, job)| job.as_ref().is_some_and(Job::is_anonymous)).count();
            out.extend(self.slots.drain(..count));
        }
        self.len -= out.len();
        self.close_gaps();
    }

    #[inline]
    pub(super) fn prefetch(&self) {
        self.slots.front().into_iter().for_each(|first| prefetch::all_for_write(first));
    }

    /// Takes back what is left of those.
    pub(super) fn hand_back(&mut self, Jobs(rest): &mut Jobs) {
        self.len += rest.len();
        rest.drain(..).rev().for_each(|slot| self.slots.push_front(slot));
    }

    #[inline]
    fn close_gaps(&mut self) {
        while let Some((_, None)) = self.slots.front() {
            self.slots.pop_front();
        }
        if self.slots.len() > 2 * self.len + 8 {
            self.slots.retain(|(_, job)| job.is_some());
        }
        if self.slots.capacity() > 4 * self.slots.len() + 1_024 {
            self.slots.shrink_to(2 * self.slots.len());
        }
    }

    /// The task's index among the slots, so 0 if it is the next.
    pub(super) fn find(&self, serial: u64) -> Option<usize> {
        let index = self.slots.binary_search_by_key(&serial, |slot| slot.0).ok()?;
        self.slots[index].1.is_some().then_some(index)
    }

    pub(super) fn remove(&mut self, serial: u64) -> Option<Job> {
        let index = self.find(serial)?;
        let job = self.slots[index].1.take();
        self.len -= 1;
        self.close_gaps();
        job
    }

    pub(super) fn extract(&mut self, test: &mut dyn FnMut(&Job) -> bool, out: &mut Vec<Job>) {
        let before = out.len();
        let chosen = self.slots.iter_mut().filter(|(_, job)| job.as_ref().is_some_and(&mut *test));
        out.extend(chosen.filter_map(|(_, job)| job.take()));
        self.len -= out.len() - before;
        self.close_gaps();
    }

    /// From this serial on.
    pub(super) fn iter_from(&self, serial: u64) -> impl Iterator<Item = (u64, &Job)> {
        let first = self.slots.partition_point(|slot| slot.0 < serial);
        self.slots.range(first..).filter_map(|(serial, job)| Some((*serial, job.as_ref()?)))
    }

    /// The oldest that may be evicted, apart from the first `promised`.
    pub(super) fn victim(&mut self, promised: usize) -> Option<u64> {
        let from = self.iter_from(0).nth(promised)?.0.max(self.evictable_from);
        let victim = self.iter_from(from).find(|(_, job)| job.kind() != Kind::Part);
        let victim = victim.map(|(serial, _)| serial);
        self.evictable_from = victim.or(self.slots.back().map(|slot| slot.0))?;
        victim
    }
}
