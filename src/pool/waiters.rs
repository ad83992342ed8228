//! Threads and futures that wait for something to become true of the pool.
//!
//! A waiter doesn't test its condition and then sleep. It joins the list and calls
//! [`Pool::settle`], which does the test under both locks and wakes whoever it is true for, the
//! newcomer included. So there is no gap for a wake-up to fall into.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::future::Future;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use super::{Intake, Pool};
use crate::hooks::contain;
use crate::sync::{self, Arc};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Until {
    /// The pool could take another task, or is shut down.
    Room,
    /// The same, in a line of its own for blocked threads. A future that is woken may not be polled
    /// for a long time, perhaps not until the blocked thread is released.
    RoomForThread,
    /// The same, for one who only looks and may not use the room. So all of them are released.
    Vacancy,
    /// The line for pinned tasks: as `Room`, or a [turn is due](Intake::is_turn_due). The crate
    /// polls these itself, and promptly.
    Turn,
    /// As `Turn`, after a refused thread: a thread that the pool could start doesn't count as room.
    /// It also ends when no worker is left to make any.
    TurnWithoutThread,
    Idle,
    /// A task is unfinished, or the pool is terminated.
    Busy,
    /// The pool has a CPU budget, or is terminated.
    Budgeted,
    Terminated,
    /// The factory has answered this many times.
    SpawnsEnded(u64),
}

impl Until {
    /// These sort before all the others.
    fn is_for_room(self) -> bool {
        self <= Self::TurnWithoutThread
    }
}

/// Wakers by what they wait for, and then by how long they have waited.
#[derive(Default)]
pub(super) struct Waiters {
    wakers: BTreeMap<(Until, u64), Waker>,
    next_place: u64,
    /// How many tasks had finished, and how many were admitted, when the wait for a turn began.
    turn_began: (u64, u64),
    /// Each [`Hold`](super::Hold) on termination.
    pub(super) holds: usize,
}

impl Intake {
    /// Called when a line of pinned tasks forms, and whenever one of them gets in.
    pub(super) fn begin_turn(&mut self) {
        self.waiters.turn_began = (self.finished_seen, self.admitted);
    }

    /// Whether a task has finished and another has got in ahead of the line, so that one pinned task
    /// may queue past the capacity. The next turn needs another to get in, and from outside that takes
    /// room. So turns add at most one task to the queue, and can't keep the others out either.
    pub(super) fn is_turn_due(&self) -> bool {
        let (finished, admitted) = self.waiters.turn_began;
        self.finished_seen > finished && self.admitted > admitted
    }
}

impl Waiters {
    pub(super) fn is_empty(&self) -> bool {
        self.wakers.is_empty()
    }

    pub(super) fn any(&self, until: Until) -> bool {
        self.wakers.range((until, 0)..=(until, u64::MAX)).next().is_some()
    }

    pub(super) fn any_for_room(&self) -> bool {
        self.wakers.keys().next().is_some_and(|&(until, _)| until.is_for_room())
    }

    pub(super) fn any_for_turn(&self) -> bool {
        self.any(Until::Turn) || self.any(Until::TurnWithoutThread)
    }

    /// Ends the first `count` waits for anything from `first` to `last`.
    pub(super) fn release(
        &mut self,
        first: Until,
        last: Until,
        count: usize,
        woken: &mut Vec<Waker>,
    ) {
        for _ in 0..count {
            let Some((&key, _)) = self.wakers.range((first, 0)..=(last, u64::MAX)).next() else {
                return;
            };
            woken.extend(self.wakers.remove(&key));
        }
    }
}

/// Resolves once [`Pool::settle`] has seen the condition hold, even if it no longer does.
pub(crate) struct Wait<P: Borrow<Arc<Pool>>> {
    pool: P,
    until: Until,
    place: Option<u64>,
    /// On the list, or released from it without knowing yet.
    listed: bool,
}

impl<P: Borrow<Arc<Pool>>> Wait<P> {
    pub(crate) fn new(pool: P, until: Until) -> Self {
        Self { pool, until, place: None, listed: false }
    }

    /// Prepares for another wait, from the same place in line.
    pub(super) fn again(&mut self, until: Until) -> &mut Self {
        debug_assert!(!self.listed);
        self.until = until;
        self
    }

    pub(super) fn is_for_room(&self) -> bool {
        self.until.is_for_room()
    }

    /// False if `deadline` came first.
    pub(crate) fn block(&mut self, deadline: Option<Instant>) -> bool {
        let released = sync::block_on(deadline, |cx| self.poll_with(cx.waker())).is_some();
        self.leave();
        released
    }

    pub(super) fn poll_with(&mut self, waker: &Waker) -> Poll<()> {
        let pool = self.pool.borrow();
        // Cloning and dropping a waker are users' code, so both are done outside the lock.
        let mut waker = waker.clone();
        let mut intake = pool.lock();
        let waiters = &mut intake.waiters;
        let place = *self.place.get_or_insert_with(|| {
            waiters.next_place += 1;
            waiters.next_place
        });
        if !mem::replace(&mut self.listed, true) {
            waiters.wakers.insert((self.until, place), waker);
            pool.settle(intake);
            self.listed = pool.lock().waiters.wakers.contains_key(&(self.until, place));
        } else if let Some(listed) = waiters.wakers.get_mut(&(self.until, place)) {
            mem::swap(listed, &mut waker);
            drop(intake);
        } else {
            self.listed = false;
            drop(intake);
        }
        if self.listed {
            Poll::Pending
        } else {
            Poll::Ready(())
        }
    }

    pub(super) fn leave(&mut self) {
        let (true, Some(place)) = (mem::take(&mut self.listed), self.place) else {
            return;
        };
        let pool = self.pool.borrow();
        let mut intake = pool.lock();
        let waker = intake.waiters.wakers.remove(&(self.until, place));
        // It may have been released for room that it will not use: `settle` offers that to another.
        pool.settle(intake);
        contain(|| drop(waker));
    }
}

impl<P: Borrow<Arc<Pool>> + Unpin> Future for Wait<P> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.poll_with(cx.waker())
    }
}

impl<P: Borrow<Arc<Pool>>> Drop for Wait<P> {
    fn drop(&mut self) {
        self.leave();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ThreadPool;

    #[test]
    fn a_turn_is_due_only_after_both_a_finish_and_an_admission() {
        let owner = ThreadPool::builder().build().unwrap();
        let due = [(5, 9), (6, 9), (5, 10), (6, 10)].map(|now| {
            let mut intake = owner.pool.lock();
            (intake.finished_seen, intake.admitted) = (5, 9);
            intake.begin_turn();
            (intake.finished_seen, intake.admitted) = now;
            let due = intake.is_turn_due();
            (intake.finished_seen, intake.admitted) = (0, 0);
            due
        });
        assert_eq!(due, [false, false, false, true]);
    }

    #[test]
    fn each_line_is_told_apart() {
        for (until, room_and_turn) in [
            (Until::Room, (true, false)),
            (Until::RoomForThread, (true, false)),
            (Until::Vacancy, (true, false)),
            (Until::Turn, (true, true)),
            (Until::TurnWithoutThread, (true, true)),
            (Until::Idle, (false, false)),
            (Until::SpawnsEnded(1), (false, false)),
        ] {
            let waker = Waker::from(Arc::new(sync::Unparker::current()));
            let waiters = Waiters { wakers: [((until, 1), waker)].into(), ..Waiters::default() };
            assert_eq!((waiters.any_for_room(), waiters.any_for_turn()), room_and_turn);
        }
    }
}
