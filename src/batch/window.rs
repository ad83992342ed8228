//! The items that a map has taken from its input and not yet given out, and how many there may be.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, VecDeque};
use std::marker::PhantomData;
use std::panic::Location;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::feed::Feed;
use super::item::{Item, Shared, Stake};
use super::members::Members;
use super::slots::{Slot, Slots};
use crate::api::Handle;
use crate::pool::{before_waiting, role, Help, Place, Pool, Refusal, Submission, WhenFull};
use crate::sync::{self, abort_on_unwind, contain, Arc, Ordering, Spinner};
use crate::task::cell::{self, Outcome, Watcher};
use crate::task::{Fate, Job, JoinError};

/// How long a result may be kept waiting, so that the consumer is woken once for many.
const LINGER: Duration = Duration::from_millis(2);
/// The same while the items are brisk. An OS sets a timer more cheaply if its own tick comes first.
const BRISK_LINGER: Duration = Duration::from_millis(5);
/// So many items ending within a linger are brisk.
const BRISK: usize = 256;
/// The longest queue that a map fills to make a standard pool grow.
const LONGEST_FILL: usize = 16_384;
/// A map that has taken no more items than this keeps to the settings that it began with.
const SHORT: u64 = 64;
const FEW: usize = 24;

pub(super) struct Window<'a, F, T> {
    handle: Handle,
    /// The pool that the items went to, even if this is a child process that can't use it.
    pool: Arc<Pool>,
    location: &'static Location<'static>,
    pub(super) shared: Arc<Shared<F, T>>,
    pub(super) max_in_flight: Option<usize>,
    pub(super) max_running: Option<usize>,
    /// The most items that may be unfinished, and the most that may be here. Set on first use.
    bounds: Option<(usize, usize)>,
    slots: Slots<T>,
    /// The newest item's submit, while it waits for room.
    unsent: Option<Box<(Submission, Option<Watcher>)>>,
    /// Items are numbered from 0. These count those taken, those known to have ended, and the ends
    /// at which the countdown reaches 0.
    taken: u64,
    ended: u64,
    target: u64,
    /// A worker has offered its help to the items before these: as it waited, and as it read on.
    helped: u64,
    checked: u64,
    left_to_worker: Option<u64>,
    /// The last sleep was another pool's worker's, in a circle. No item would start while it lingered.
    was_lending: bool,
    /// The last linger was cut short by many items ending.
    is_brisk: bool,
    has_given_panic: bool,
    knows_of_close: bool,
    /// Invariant: if `'a` could shrink, an item could borrow what ends before its scope does.
    borrows: PhantomData<&'a mut &'a ()>,
}

/// # Taking items in
impl<'a, F, T> Window<'a, F, T> {
    /// # Safety
    ///
    /// `'a` is `'static`, or what lives for it stays valid until `scope` has been closed.
    #[track_caller]
    pub(super) unsafe fn new(handle: &Handle, scope: Option<&Arc<Members>>, f: F) -> Self {
        Self {
            handle: handle.clone(),
            pool: handle.pool().clone(),
            location: Location::caller(),
            shared: Arc::new(Shared::new(f, scope.cloned())),
            max_in_flight: None,
            max_running: None,
            bounds: None,
            slots: Slots::Ordered(VecDeque::new()),
            unsent: None,
            taken: 0,
            ended: 0,
            target: 0,
            helped: 0,
            checked: 0,
            left_to_worker: None,
            was_lending: false,
            is_brisk: false,
            has_given_panic: false,
            knows_of_close: false,
            borrows: PhantomData,
        }
    }

    pub(super) fn pool(&self) -> &Arc<Pool> {
        self.handle.pool()
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        self.shared.is_closed.load(Ordering::Relaxed)
    }

    /// True once, after an item has closed the map.
    #[inline]
    pub(super) fn has_just_closed(&mut self) -> bool {
        self.is_closed() && !std::mem::replace(&mut self.knows_of_close, true)
    }

    pub(super) fn make_unordered(&mut self) {
        self.shared.is_unordered.store(true, Ordering::Relaxed);
        // Those that are here already may have ended unannounced, so they keep their order.
        let slots: BTreeMap<_, _> =
            self.slots.drain().into_iter().map(|s| (s.number(), s)).collect();
        let turns = slots.keys().copied().collect();
        self.slots = Slots::Unordered(slots, turns);
    }

    /// Has the bounds worked out again, from the options and the pool's settings.
    pub(super) fn outdate_bounds(&mut self) {
        self.bounds = None;
    }

    #[inline(never)]
    fn work_out_bounds(&mut self) -> (usize, usize) {
        let pool = self.handle.pool();
        if let Err(deadlock) = pool.check_route(self.handle.route()) {
            deadlock.raise();
        }
        let limits = pool.limits();
        // Such a pool grows past core only once its queue is full.
        let grows_when_full =
            !limits.grows_for_backlog && limits.core.max(pool.ctl().workers()) < limits.max;
        let fill = limits
            .capacity
            .filter(|&length| grows_when_full && length <= LONGEST_FILL)
            .unwrap_or(0);
        // Part of the queue, so that tiny items go in long runs and others still get in.
        let quarters = if self.is_brisk { 3 } else { 2 };
        let share = limits.capacity.unwrap_or(usize::MAX).min(1_024) * quarters / 4;
        let unfinished = (2 * limits.ceiling + 64).max(share) + fill;
        let ahead = 16 * limits.ceiling + 1_024 + fill;
        let unfinished = self.max_running.or(self.max_in_flight).unwrap_or(unfinished);
        *self.bounds.insert((unfinished, self.max_in_flight.unwrap_or(ahead.max(unfinished))))
    }

    fn count_ended(&mut self) {
        self.ended = (self.target as i64 - self.shared.countdown()) as u64;
    }

    /// How many more items may be taken now.
    #[inline]
    pub(super) fn allowance(&mut self) -> usize {
        if self.unsent.is_some() && !self.send_on(None) {
            return 0;
        }
        let (most_unfinished, most) = self.bounds.unwrap_or_else(|| self.work_out_bounds());
        let unfinished = |this: &Self| this.len().min((this.taken - this.ended) as usize);
        // The count is on a line that the workers write, so it is read only when it matters.
        if unfinished(self) >= most_unfinished && (self.max_running.is_some() || !self.has_result())
        {
            self.count_ended();
        }
        most_unfinished.saturating_sub(unfinished(self)).min(most.saturating_sub(self.len()))
    }

    /// On a worker, runs the oldest unfinished item if nobody else will. The input may be waiting for it.
    #[inline]
    pub(super) fn prepare_to_read(&mut self) {
        if self.checked < self.taken && role::holds_worker(&self.pool) {
            self.help_oldest();
        }
    }

    #[inline(never)]
    fn help_oldest(&mut self) {
        // While that one is going on on another worker, that worker will come for the next.
        let left = self
            .left_to_worker
            .and_then(|number| self.slots.from(number).filter(|slot| slot.number() == number));
        if left.is_some_and(|slot| !slot.is_over()) {
            return;
        }
        while let Some(slot) = self.slots.from(self.checked) {
            self.checked = slot.number() + 1;
            let place = slot.place.filter(|_| !slot.is_over());
            if place.is_some_and(|place| self.pool.help(place, true) == Help::Left) {
                self.left_to_worker = Some(slot.number());
                return;
            }
        }
    }

    #[inline]
    pub(super) fn send<I>(&mut self, input: I)
    where
        I: Send + 'a,
        F: Fn(I) -> T + Send + Sync + 'a,
        T: Send + 'a,
    {
        let pool = self.handle.pool();
        let opener = self.shared.scope.as_ref().map(|scope| scope.opener).unwrap_or_default();
        let extras = pool.config.hooks.task.extras(None, None, role::ancestry(Some(pool), opener));
        let (sender, receiver, watcher) =
            cell::watched_channel(self.taken, self.shared.scope.is_some());
        let number = self.taken;
        self.taken += 1;
        // SAFETY: `drop` counts down from all that have been taken.
        let shared = unsafe { Stake::new(&self.shared) };
        // SAFETY: if `'a` isn't `'static`, the item is a member of the scope before control returns to
        // users' code with the item in the pool, and the scope waits for it. An unsent item is in no
        // line, and so can't get into the pool, except during a call on this window.
        let job = unsafe { Job::borrowing(Item { sender, shared, input }, extras, self.location) };
        let request = self.handle.task().request(WhenFull::Wait);
        match pool.submit_quickly(job, request) {
            // On its own, so that the commonest place stays in registers.
            Ok(Place::Queue(ticket)) if watcher.is_none() => {
                self.slots.push(number, receiver, Some(Place::Queue(ticket)));
            }
            Ok(place) => {
                self.slots.push(number, receiver, Some(place));
                self.enrol(watcher, Some(place));
            }
            Err(job) => {
                self.slots.push(number, receiver, None);
                self.unsent = Some(Box::new((Submission::new(job, request), watcher)));
                self.send_on(None);
            }
        }
    }

    #[inline]
    fn enrol(&self, watcher: Option<Watcher>, place: Option<Place>) {
        if let Some((watcher, scope)) = watcher.zip(self.shared.scope.as_ref()) {
            scope.add(watcher, place);
        }
    }

    /// Goes on with the unsent item. True if that is over.
    #[inline(never)]
    fn send_on(&mut self, waker: Option<&Waker>) -> bool {
        let Some(unsent) = &mut self.unsent else { return false };
        let poll = abort_on_unwind(|| unsent.0.poll(self.handle.pool(), waker));
        let Poll::Ready(verdict) = poll else { return false };
        let (place, watcher) = (verdict.ok().flatten(), unsent.1.take());
        self.enrol(watcher, place);
        self.unsent = None;
        if let Some(slot) = self.slots.newest() {
            slot.place = place;
        }
        true
    }
}

/// # Giving results out
impl<F, T> Window<'_, F, T> {
    #[inline]
    fn has_result(&self) -> bool {
        self.slots.head().is_some_and(Slot::is_over)
    }

    /// Takes out the next item if it is over, and gives its outcome if that is to be given out.
    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<Option<Outcome<T>>> {
        if let Slots::Unordered(slots, turns) = &mut self.slots {
            while !turns.front().is_some_and(|number| slots.contains_key(number)) {
                if turns.pop_front().is_none() {
                    turns.extend(self.shared.take_ended());
                    turns.front()?;
                }
            }
        }
        let slot = self.has_result().then(|| self.slots.pop_head())??;
        let number = slot.number();
        match slot.receiver.take() {
            Some(Ok(value)) => Some(Some(Ok(value))),
            failure => Some(self.note_failure(number, failure.and_then(Result::err)).map(Err)),
        }
    }

    /// `None` if the item never started because the map was closed.
    #[cold]
    fn note_failure(&mut self, number: u64, error: Option<JoinError>) -> Option<JoinError> {
        let error = error.unwrap_or_else(|| JoinError::never_ran(Fate::Discarded));
        if !error.is_panic() && self.shared.is_closed_to(number) {
            return None;
        }
        self.has_given_panic |= error.is_panic();
        if self.shared.is_failure.is_some() {
            self.shared.close_from(number);
        }
        Some(error)
    }

    /// The outcome of an item that a fork has left in another process.
    pub(super) fn pop_lost(&mut self) -> Option<Outcome<T>> {
        if !self.pool.is_inherited() {
            return None;
        }
        if let Slots::Unordered(slots, turns) = &mut self.slots {
            turns.push_front(*slots.keys().next()?);
        }
        let outcome = self.slots.pop_head()?.receiver.take();
        Some(outcome.unwrap_or_else(|| Err(Refusal::Forked.to_join_error())))
    }

    /// Sets the countdown to reach 0 when this many items have ended in all.
    fn count_down_to(&mut self, target: u64) {
        self.shared.add_to_countdown(target as i64 - self.target as i64);
        self.target = target;
    }

    /// Returns once something may have changed. `wants_more` says that the input has more to give.
    #[inline(never)]
    pub(super) fn wait(&mut self, wants_more: bool, feed: Option<&dyn Feed>) {
        if role::holds_worker(&self.pool) && self.help() {
            return;
        }
        // `allowance` and `pop` have dealt with the ends that are known of, and no others.
        let (known, was_waiting) = (self.ended, self.unsent.is_some());
        self.count_ended();
        let feed = feed.filter(|_| wants_more && self.allowance() > 0);
        if self.ended > known || self.has_result() || was_waiting && self.unsent.is_none() {
            return;
        }
        let has_input = |waker: &Waker| feed.is_some_and(|feed| feed.poll(waker));
        // Most of the items that have no worker yet can end with no worker running short.
        let unfinished = (self.taken - self.ended) as usize;
        let many = unfinished.saturating_sub(self.pool.ctl().workers()) * 7 / 8;
        let has_counted_down = |this: &Self| this.shared.countdown() <= 0;
        if many > 1 && self.unsent.is_none() && !self.was_lending {
            // With no more to send, nothing is gained by being woken before the last. A few are
            // worth spinning for, in steps that a spin can outlast.
            let ends = if wants_more || unfinished <= FEW { many } else { unfinished };
            self.count_down_to(self.ended + ends as u64);
            if Spinner::spin_on_this_thread(|| has_counted_down(self))
                || self.linger(wants_more && ends >= BRISK, has_input)
            {
                return;
            }
        }
        // The settings may change meanwhile.
        if wants_more && self.taken > SHORT {
            self.outdate_bounds();
        }
        let wants_any_end = wants_more || self.slots.head().is_none();
        self.count_down_to(self.ended + 1);
        let has_news = |this: &Self| this.has_result() || wants_any_end && has_counted_down(this);
        if Spinner::spin_on_this_thread(|| has_news(self)) {
            return;
        }
        before_waiting();
        // In any order, the iterator can't end before its oldest item has.
        let sleep = self.slots.from(0).map(|oldest| {
            let sleep = self.pool.sleep_for_part(oldest.place, oldest.receiver.header());
            sleep.unwrap_or_else(|deadlock| deadlock.raise())
        });
        self.was_lending = sleep.as_ref().is_some_and(|sleep| sleep.is_lending);
        sync::block_until(None, |waker| {
            if wants_any_end {
                self.shared.leave_waker(waker);
            }
            self.slots.head().is_some_and(|head| head.receiver.poll(waker, false))
                || has_news(self)
                || has_input(waker)
                || self.send_on(Some(waker))
        });
        drop(sleep);
        // Or room could be kept for it while nobody calls `next`.
        self.send_on(None);
    }

    /// Sleeps until the countdown is over or there is input. False if that takes too long.
    fn linger(&mut self, is_long_run: bool, has_input: impl Fn(&Waker) -> bool) -> bool {
        let deadline = sync::deadline_after(if self.is_brisk { BRISK_LINGER } else { LINGER });
        let has_news = self.pool.sleep_as_feeder(|| {
            sync::block_until(deadline, |waker| {
                self.shared.leave_waker(waker);
                self.shared.countdown() <= 0 || has_input(waker)
            })
        });
        let is_brisk = is_long_run && self.shared.countdown() <= 0;
        if std::mem::replace(&mut self.is_brisk, is_brisk) != is_brisk {
            self.outdate_bounds();
        }
        has_news
    }

    /// Offers to run each item in turn. True if one has run.
    fn help(&mut self) -> bool {
        // An unsent item has no place yet, and gets its offer once it has.
        let sent = self.taken - u64::from(self.unsent.is_some());
        while let Some(slot) = self.slots.from(self.helped).filter(|slot| slot.number() < sent) {
            self.helped = slot.number() + 1;
            let Some(place) = slot.place.filter(|_| !slot.is_over()) else { continue };
            // While this thread ran a slow item, nobody would fill the limit's other places.
            let must_refill = self.max_running.is_some_and(|limit| limit > 1);
            match self.pool.help(place, must_refill) {
                Help::Ran => return true,
                // Another task may yet take the worker that is coming.
                Help::Left if must_refill => self.pool.lend(self.pool.lender_here(), place),
                _ => {}
            }
        }
        false
    }

    /// Cancels the items from this number on that haven't started, and forgets them.
    pub(super) fn cancel_unstarted(&mut self, from: u64) {
        if let Some(mut unsent) = self.unsent.take() {
            unsent.0.cancel(&self.pool);
        }
        let mut slots = self.slots.drain();
        // Newest first, or an item that ends would make way for one that waits.
        let later = slots.iter().rev().take_while(|slot| slot.number() >= from);
        for slot in later.filter(|slot| !slot.is_over() && !self.pool.is_inherited()) {
            slot.place.map(|place| self.pool.cancel(place));
        }
        for slot in slots.drain(..) {
            if slot.number() >= from && slot.receiver.header().is_condemned() {
                contain(|| drop(slot.receiver.take()));
            } else {
                self.slots.push(slot.number(), slot.receiver, slot.place);
            }
        }
    }
}

impl<F, T> Drop for Window<'_, F, T> {
    fn drop(&mut self) {
        // From here on, it is the countdown that keeps the shared part for the unfinished items.
        self.count_down_to(self.taken);
        if self.len() == 0 {
            return;
        }
        // A consumer that stops at a panic knows of the failure, and can't know what else had started.
        self.shared.is_excused.store(self.has_given_panic, Ordering::Relaxed);
        self.shared.close_from(0);
        self.cancel_unstarted(0);
        let slots = self.slots.drain();
        slots.iter().for_each(|slot| slot.receiver.header().ask_to_stop());
        for slot in slots {
            if let Some(panic) = slot.receiver.take().and_then(cell::panic_in) {
                self.shared.lose(&self.pool.config.hooks.task, panic);
            }
        }
    }
}
