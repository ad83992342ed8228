//! One item of a map as the pool sees it, and what all the items of a map share.
#![allow(unsafe_code)]

use std::mem;
use std::ops::Deref;
use std::ptr::NonNull;
use std::task::Waker;

use super::feed::Feed;
use super::members::Members;
use crate::os::prefetch;
use crate::sync::{contain, Arc, AtomicBool, AtomicU64, Mutex, Ordering};
use crate::task::cell::{Header, Sender, Unpublished};
use crate::task::{Ended, Fate, JoinError, Kind, Runner, TaskHooks, Work};

/// The order is kept: each item writes the countdown, and what is only read has another cache line.
#[repr(C)]
pub(super) struct Shared<F, T> {
    /// An `i64`: how many more items must end before the consumer is woken. The consumer adds to it,
    /// so it can also tell how many have ended. `AcqRel` pairs each end with the consumer's next
    /// look, and with the last end.
    ///
    /// While it is above 0 it owns a reference to all this. Whoever takes it down to 0 gets that.
    countdown: AtomicU64,
    gap: [u8; 64],
    /// [`Inbox::closed_from`] is set. Relaxed, as are the next two: nothing is read on their strength
    /// that a lock or a cell doesn't order.
    pub(super) is_closed: AtomicBool,
    /// The consumer wants to know which items have ended.
    pub(super) is_unordered: AtomicBool,
    /// The scope is not to raise the panics that are left.
    pub(super) is_excused: AtomicBool,
    /// Says which values close the map. If it is set, so does a panic.
    pub(super) is_failure: Option<fn(&T) -> bool>,
    pub(super) scope: Option<Arc<Members>>,
    f: F,
    inbox: Mutex<Inbox>,
}

#[derive(Default)]
struct Inbox {
    consumer: Option<Waker>,
    ended: Vec<u64>,
    /// No item is to start from this number on. Earlier ones still run, so a failure leaves no gap
    /// before it.
    closed_from: Option<u64>,
    feed: Option<Arc<dyn Feed>>,
}

impl<F, T> Shared<F, T> {
    pub(super) fn new(f: F, scope: Option<Arc<Members>>) -> Self {
        let [is_closed, is_unordered, is_excused] = [false; 3].map(AtomicBool::new);
        let (countdown, inbox) = (AtomicU64::new(0), Mutex::default());
        let (gap, is_failure) = ([0; 64], None);
        Self { countdown, gap, is_closed, is_unordered, is_excused, is_failure, scope, f, inbox }
    }

    /// Has a failure stop `feed` too.
    pub(super) fn set_feed(&self, feed: Arc<dyn Feed>) {
        let _earlier = self.inbox.lock().feed.replace(feed);
    }

    #[cold]
    pub(super) fn close_from(&self, number: u64) {
        let mut inbox = self.inbox.lock();
        inbox.closed_from = inbox.closed_from.into_iter().chain([number]).min();
        self.is_closed.store(true, Ordering::Relaxed);
        let feed = inbox.feed.clone();
        drop(inbox);
        feed.into_iter().for_each(|feed| feed.close());
    }

    #[cold]
    pub(super) fn closed_from(&self) -> u64 {
        self.inbox.lock().closed_from.unwrap_or(u64::MAX)
    }

    #[inline]
    pub(super) fn is_closed_to(&self, number: u64) -> bool {
        self.is_closed.load(Ordering::Relaxed) && number >= self.closed_from()
    }

    /// It must come before the countdown is read.
    pub(super) fn leave_waker(&self, waker: &Waker) {
        self.inbox.lock().consumer = Some(waker.clone());
    }

    /// The numbers of the items that have ended since the last call, if the map is unordered.
    pub(super) fn take_ended(&self) -> Vec<u64> {
        mem::take(&mut self.inbox.lock().ended)
    }

    /// For a panic that the iterator will never give out.
    pub(super) fn lose(&self, hooks: &TaskHooks, panic: JoinError) {
        match &self.scope {
            Some(scope) if !self.is_excused.load(Ordering::Relaxed) => scope.keep_panic(panic),
            _ => hooks.lose(panic),
        }
    }

    #[inline]
    pub(super) fn countdown(&self) -> i64 {
        self.countdown.load(Ordering::Acquire) as i64
    }

    pub(super) fn add_to_countdown(self: &Arc<Self>, ends: i64) {
        // Made first, since an item may want it at once.
        let reference = self.clone();
        let before = self.countdown.fetch_add(ends as u64, Ordering::AcqRel) as i64;
        match (before > 0, before + ends > 0) {
            (false, true) => mem::forget(reference),
            // SAFETY: the countdown owned a reference, and no item took it to 0.
            (true, false) => unsafe { Arc::decrement_strong_count(Arc::as_ptr(self)) },
            _ => {}
        }
    }
}

/// An item's way to the shared part. It is no reference of its own, so an end is one atomic step.
pub(super) struct Stake<F, T>(NonNull<Shared<F, T>>);

// SAFETY: it is used as an `Arc` would be.
unsafe impl<F, T> Send for Stake<F, T> where Arc<Shared<F, T>>: Send {}

impl<F, T> Stake<F, T> {
    /// # Safety
    ///
    /// Before `shared` is dropped, the countdown must be set to reach 0 as the last stake ends.
    #[inline]
    pub(super) unsafe fn new(shared: &Arc<Shared<F, T>>) -> Self {
        // SAFETY: an `Arc` is never null.
        Self(unsafe { NonNull::new_unchecked(Arc::as_ptr(shared).cast_mut()) })
    }

    /// The outcome is stored by now, and is published a moment later.
    #[inline(always)]
    fn end(self, cell: &Unpublished) {
        if self.is_unordered.load(Ordering::Relaxed) {
            self.inbox.lock().ended.push(cell.tag());
        }
        if self.countdown.fetch_sub(1, Ordering::AcqRel) == 1 {
            // SAFETY: this step got the countdown's reference.
            wake_consumer(unsafe { Arc::from_raw(self.0.as_ptr()) }, cell);
        }
    }
}

#[inline(never)]
fn wake_consumer<F, T>(shared: Arc<Shared<F, T>>, cell: &Unpublished) {
    // Woken now, it could take this thread's CPU and find that it has to sleep again.
    let consumer = shared.inbox.lock().consumer.take();
    consumer.into_iter().for_each(|waker| cell.wake_on_publish(&waker));
    // This may be the last of the function, which a scope must see dropped.
    contain(|| drop(shared));
}

impl<F, T> Deref for Stake<F, T> {
    type Target = Shared<F, T>;

    #[inline]
    fn deref(&self) -> &Shared<F, T> {
        // SAFETY: until the stake ends, its maker or the countdown has a reference.
        unsafe { self.0.as_ref() }
    }
}

pub(super) struct Item<I, F, T> {
    /// Its tag is the item's number.
    pub(super) sender: Sender<T>,
    pub(super) shared: Stake<F, T>,
    pub(super) input: I,
}

/// Closes the map from this item on, unless it is forgotten.
struct CloseOnDrop<'a, F, T>(&'a Shared<F, T>, u64);

impl<F, T> Drop for CloseOnDrop<'_, F, T> {
    fn drop(&mut self) {
        self.0.close_from(self.1);
    }
}

impl<I: Send, F: Fn(I) -> T + Send + Sync, T: Send> Work for Item<I, F, T> {
    const KIND: Kind = Kind::Part;

    #[inline(always)]
    fn run(self, runner: Runner<'_>) -> Ended {
        // The number is read only if it matters, since its cache line has yet to come.
        let number = |is_needed: bool| is_needed.then(|| self.sender.header().tag);
        let is_closed = self.shared.is_closed.load(Ordering::Relaxed);
        let failure_at = number(self.shared.is_failure.is_some());
        if number(is_closed).is_some_and(|number| self.shared.is_closed_to(number)) {
            return Ended::unrun(self, Fate::Cancelled);
        }
        let Self { sender, shared, input } = self;
        // Each of these lines was last written by another thread, so they are asked for early.
        prefetch::for_write(sender.header());
        let call = || {
            let closer = failure_at.map(|number| CloseOnDrop(&shared, number));
            let value = (shared.f)(input);
            prefetch::for_write(&shared.countdown);
            prefetch::for_write(runner.next_lock);
            if !shared.is_failure.is_some_and(|is_failure| is_failure(&value)) {
                mem::forget(closer);
            }
            value
        };
        let ended = sender.run(runner, call, |panic| shared.lose(runner.hooks, panic));
        shared.end(ended.cell.as_ref().expect("a sender gives its cell"));
        ended
    }

    fn abandon(self, why: JoinError) -> Option<Unpublished> {
        let cell = self.sender.abandon(self.input, why);
        self.shared.end(&cell);
        Some(cell)
    }

    fn header(&self) -> Option<&Header> {
        Some(self.sender.header())
    }

    /// A scope may be waiting for it, even if the map has been dropped.
    fn is_awaited(&self) -> bool {
        true
    }
}
