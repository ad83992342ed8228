//! Threads and futures that wait for something to become true of the pool. Those that wait for room
//! are in the [`line`](super::line).
//!
//! A waiter tests its condition and joins the list in one hold of the lock, and every
//! [`Pool::settle`] tests it again. So there is no gap for a wake-up to fall into.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::mem;
use std::task::{Poll, Waker};
use std::time::Instant;

use super::settle::Plan;
use super::threads::{Thread, ThreadId};
use super::{Intake, Pool, RunState};
use crate::sync::{self, contain, Arc};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Until {
    Idle,
    Terminated,
    /// Every helper that the owner waits for has exited.
    HelpersExited,
    /// No worker is still starting, or one has failed to.
    Started,
    /// The factory has answered for this thread.
    Answered(ThreadId),
    /// It has answered for some worker, since `Threads::spawns_ended` was this.
    SpawnEnded(u64),
    /// No stand-in is wanted by this lender, or is at work for it.
    Repaid(u64),
}

/// What a waiter waits for, and its number.
pub(super) type Key = (Until, u64);

#[derive(Default)]
pub(super) struct Waiters {
    wakers: BTreeMap<Key, Waker>,
    last_number: u64,
}

impl Waiters {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.wakers.is_empty()
    }

    #[inline]
    pub(super) fn any(&self, until: Until) -> bool {
        !self.is_empty() && self.wakers.range((until, 0)..=(until, u64::MAX)).next().is_some()
    }

    pub(super) fn add(&mut self, until: Until, waker: Waker) -> Key {
        self.last_number += 1;
        self.wakers.insert((until, self.last_number), waker);
        (until, self.last_number)
    }

    /// Gives the waker, to be dropped after the lock, unless it has been woken.
    pub(super) fn remove(&mut self, key: Key) -> Option<Waker> {
        self.wakers.remove(&key)
    }
}

impl Pool {
    fn holds(&self, intake: &Intake, until: Until) -> bool {
        let threads = &intake.threads;
        match until {
            Until::Idle => intake.is_idle(),
            Until::Terminated => self.ctl().has_reached(RunState::Terminated),
            Until::HelpersExited => threads.helpers == threads.detached,
            Until::Started => {
                threads.ready == self.ctl().workers() || intake.outage.cause.is_some()
            }
            Until::Answered(id) => !matches!(threads.live.get(&id), Some(Thread::Spawning)),
            Until::SpawnEnded(before) => threads.spawns_ended > before,
            Until::Repaid(lender) => intake.stand_ins.is_repaid(lender),
        }
    }

    /// Wakes those whose condition holds, by the last census.
    pub(super) fn release_waiters(&self, intake: &mut Intake, plan: &mut Plan) {
        let mut from = (Until::Idle, 0);
        while let Some((&key, _)) = intake.waiters.wakers.range(from..).next() {
            if self.holds(intake, key.0) {
                plan.wakers.extend(intake.waiters.remove(key));
            } else {
                from = (key.0, u64::MAX);
            }
        }
    }

    /// Blocks until the condition has been seen to hold. False if `deadline` came first.
    pub(crate) fn wait(self: &Arc<Self>, until: Until, deadline: Option<Instant>) -> bool {
        let waits_for_tasks = matches!(until, Until::Idle | Until::Terminated | Until::Repaid(_));
        let _crossing = waits_for_tasks.then(|| self.begin_crossing());
        let mut wait = Waiter { pool: self, until, key: None };
        sync::block_on(deadline, |cx| wait.poll(cx.waker())).is_some()
    }

    pub(crate) async fn wait_async(self: &Arc<Self>, until: Until) {
        let (mut wait, mut crossing) = (Waiter { pool: self, until, key: None }, None);
        poll_fn(|cx| {
            drop(mem::replace(&mut crossing, self.begin_crossing()));
            wait.poll(cx.waker())
        })
        .await;
    }
}

struct Waiter<'p> {
    pool: &'p Pool,
    until: Until,
    /// Set while it is on the list, or has been woken without knowing yet.
    key: Option<Key>,
}

impl Waiter<'_> {
    fn poll(&mut self, waker: &Waker) -> Poll<()> {
        // Nothing more can happen to it in this process.
        if self.pool.is_inherited() {
            self.key = None;
            return Poll::Ready(());
        }
        // Cloning and dropping a waker are users' code, so both are done outside the lock.
        let mut waker = waker.clone();
        let mut intake = self.pool.lock();
        if let Some(key) = self.key {
            let Some(listed) = intake.waiters.wakers.get_mut(&key) else {
                self.key = None;
                return Poll::Ready(());
            };
            mem::swap(listed, &mut waker);
            return Poll::Pending;
        }
        // Under both locks, since a task's handle is finished in the hold that counts the task.
        self.pool.held_census(&mut intake, &mut self.pool.outlet.lock());
        if self.pool.holds(&intake, self.until) {
            return Poll::Ready(());
        }
        self.key = Some(intake.waiters.add(self.until, waker));
        Poll::Pending
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let waker = self
            .key
            .filter(|_| !self.pool.is_inherited())
            .and_then(|key| self.pool.lock().waiters.remove(key));
        contain(|| drop(waker));
    }
}
