//! Where a task leaves its result: one allocation, shared by a [`Sender`] and a [`Receiver`].
//!
//! The result is *stored* while the worker is still busy, and *published* once it is free. Of the
//! store and the receiver's *detach*, whichever comes second takes the result. So one that nobody
//! wants is never dropped by a worker that counts as free.
#![allow(unsafe_code)]

use std::any::Any;
use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop};
use std::ops::Deref;
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::ptr::NonNull;
use std::task::Waker;

use super::block::Block;
use super::{current, Ended, Fate, JoinError, Runner};
use crate::sync::Ordering::{AcqRel, Acquire};
use crate::sync::{contain, Arc, AtomicU32, Mutex, UnsafeCell};

/// The outcome has been written. Only the sender sets it.
const STORED: u32 = 1;
/// The outcome may be shown. Set after `STORED`, once the worker is free and the task is counted.
const PUBLISHED: u32 = 1 << 1;
/// The receiver has taken the outcome, or never will.
const DETACHED: u32 = 1 << 2;
/// A waker or an attachment has been left, so whoever publishes must look for it.
const HAS_WAKER: u32 = 1 << 3;
/// It may be a user's, and so take any time to wake.
const HAS_FOREIGN_WAKER: u32 = 1 << 4;
/// The task will never run. Set before the outcome says why.
const CONDEMNED: u32 = 1 << 5;
const ASKED_TO_STOP: u32 = 1 << 6;
/// The bits from here up count the references.
const REFERENCE: u32 = 1 << 7;

pub(crate) type Outcome<T> = Result<T, JoinError>;

/// What has been left on a cell until it is published.
#[derive(Default)]
struct Wakers {
    /// The receiver's, a [`Watcher`]'s, and one that the task itself has left.
    slots: [Option<Waker>; 3],
    attachment: Option<Arc<dyn Any + Send + Sync>>,
}

/// The part of a cell that doesn't depend on the result's type.
pub(crate) struct Header {
    /// Every change is `AcqRel` and every load `Acquire`: who sees a flag sees what came before it.
    state: AtomicU32,
    /// For the cell's maker, to tell its cells apart.
    pub(crate) tag: u64,
    /// Boxed, since most results are ready by the time that they are asked for.
    wakers: Mutex<Option<Block<Wakers>>>,
    vtable: &'static VTable,
}

struct VTable {
    free: unsafe fn(NonNull<Header>),
    discard: unsafe fn(NonNull<Header>) -> Option<JoinError>,
}

#[repr(C)]
struct Cell<T> {
    header: Header,
    /// Never dropped with the cell, which may outlive what the result borrows.
    outcome: UnsafeCell<ManuallyDrop<Option<Outcome<T>>>>,
}

impl<T> Cell<T> {
    /// # Safety
    ///
    /// `cell` is a `Cell<T>` that nothing refers to any more.
    unsafe fn free(cell: NonNull<Header>) {
        // SAFETY: the caller's promise.
        let cell = unsafe { Block::from_raw(cell.cast::<Self>()) };
        // It may have wakers left.
        contain(|| drop(cell));
    }

    /// # Safety
    ///
    /// `cell` is a live `Cell<T>`, and the caller alone has the right to its outcome.
    unsafe fn swap(cell: NonNull<Header>, new: Option<Outcome<T>>) -> Option<Outcome<T>> {
        // SAFETY: the caller's promise.
        unsafe {
            cell.cast::<Self>().as_ref().outcome.with_mut(|old| mem::replace(&mut **old, new))
        }
    }

    /// # Safety
    ///
    /// As for [`swap`](Self::swap).
    unsafe fn discard(cell: NonNull<Header>) -> Option<JoinError> {
        // SAFETY: the caller's promise.
        unsafe { Self::swap(cell, None) }.and_then(panic_in)
    }
}

/// Drops an outcome that nobody wants. Gives the task's panic, or else one from that drop.
pub(crate) fn panic_in<T>(outcome: Outcome<T>) -> Option<JoinError> {
    match outcome {
        Ok(value) => catch_unwind(AssertUnwindSafe(|| drop(value))).err().map(JoinError::panicked),
        Err(error) => error.is_panic().then_some(error),
    }
}

#[inline]
pub(crate) fn channel<T: Send>() -> (Sender<T>, Receiver<T>) {
    let cell = allocate::<T>(0, 2);
    (Sender(Reference(cell), PhantomData), Receiver(Reference(cell), PhantomData))
}

/// As [`channel`], with a [tag](Header::tag), and a watcher if one is wanted.
#[inline]
pub(crate) fn watched_channel<T: Send>(
    tag: u64,
    is_watched: bool,
) -> (Sender<T>, Receiver<T>, Option<Watcher>) {
    let cell = allocate::<T>(tag, 2 + u32::from(is_watched));
    let watcher = is_watched.then(|| Watcher(Reference(cell)));
    (Sender(Reference(cell), PhantomData), Receiver(Reference(cell), PhantomData), watcher)
}

#[inline]
fn allocate<T>(tag: u64, references: u32) -> NonNull<Header> {
    let header = Header {
        state: AtomicU32::new(references * REFERENCE),
        tag,
        wakers: Mutex::new(None),
        vtable: &VTable { free: Cell::<T>::free, discard: Cell::<T>::discard },
    };
    let outcome = UnsafeCell::new(ManuallyDrop::new(None));
    Block::new(Cell::<T> { header, outcome }).into_raw().cast()
}

impl Header {
    /// Differs between any two live cells.
    pub(crate) fn id(&self) -> usize {
        self as *const Self as usize
    }

    #[inline]
    pub(crate) fn is_published(&self) -> bool {
        self.has(PUBLISHED)
    }

    pub(crate) fn is_awaited(&self) -> bool {
        !self.has(DETACHED)
    }

    pub(crate) fn is_condemned(&self) -> bool {
        self.has(CONDEMNED)
    }

    pub(super) fn is_asked_to_stop(&self) -> bool {
        self.has(ASKED_TO_STOP)
    }

    pub(crate) fn ask_to_stop(&self) {
        self.state.fetch_or(ASKED_TO_STOP, AcqRel);
    }

    /// Says that the task will never run.
    ///
    /// Whoever takes a task out of the pool does this under the pool's lock, so that a `cancel` that
    /// comes second can tell a removed task from a started one.
    pub(crate) fn condemn(&self) {
        if !self.is_condemned() {
            self.state.fetch_or(CONDEMNED, AcqRel);
        }
    }

    #[inline]
    fn has(&self, flags: u32) -> bool {
        self.state.load(Acquire) & flags == flags
    }

    /// True if the cell is published. If not, `waker` will be woken when it is.
    fn poll(&self, slot: usize, waker: &Waker, flags: u32) -> bool {
        if self.is_published() {
            return true;
        }
        let waker = waker.clone();
        let old = self.with_wakers(|wakers| wakers.slots[slot].replace(waker));
        // After the waker is in place: the publisher sees this flag, or this sees `PUBLISHED`.
        let is_published = self.state.fetch_or(flags, AcqRel) & PUBLISHED != 0;
        drop(old);
        is_published
    }

    #[inline]
    fn with_wakers<R>(&self, change: impl FnOnce(&mut Wakers) -> R) -> R {
        change(self.wakers.lock().get_or_insert_with(|| Block::new(Wakers::default())))
    }

    /// Keeps `value` until the cell is published, and then drops it under no lock. It is for the
    /// holder of the sender to call, once.
    pub(crate) fn attach(&self, value: Arc<dyn Any + Send + Sync>) {
        self.state.fetch_or(HAS_WAKER, AcqRel);
        self.with_wakers(|wakers| wakers.attachment = Some(value));
    }

    pub(crate) fn attachment(&self) -> Option<Arc<dyn Any + Send + Sync>> {
        self.wakers.lock().as_ref()?.attachment.clone()
    }

    /// True if that gives the caller the right to the outcome.
    #[inline]
    fn detach(&self) -> bool {
        let state = self.state.load(Acquire);
        if state & DETACHED != 0 {
            return false;
        }
        self.state.fetch_or(DETACHED, AcqRel) & (STORED | DETACHED) == STORED
    }
}

/// Keeps a cell's memory alive.
struct Reference(NonNull<Header>);

// SAFETY: the header is made to be shared. The outcome is `Send`, and is reached only by the one
// thread that the flags give it to.
unsafe impl Send for Reference {}
// SAFETY: a shared reference reaches only the header.
unsafe impl Sync for Reference {}

impl Deref for Reference {
    type Target = Header;

    #[inline]
    fn deref(&self) -> &Header {
        // SAFETY: this reference is counted.
        unsafe { self.0.as_ref() }
    }
}

impl Reference {
    /// References are never cloned, so the last one stays the last.
    #[inline]
    fn is_last(&self) -> bool {
        self.state.load(Acquire) < 2 * REFERENCE
    }
}

impl Drop for Reference {
    #[inline]
    fn drop(&mut self) {
        if self.is_last() || self.state.fetch_sub(REFERENCE, AcqRel) < 2 * REFERENCE {
            // SAFETY: this was the last reference, and the table is the cell's own.
            unsafe { (self.vtable.free)(self.0) }
        }
    }
}

/// The task's end of a cell.
pub(crate) struct Sender<T>(Reference, PhantomData<fn(T) -> T>);

impl<T> Sender<T> {
    pub(crate) fn header(&self) -> &Header {
        &self.0
    }

    /// Runs `task` and stores what comes of it. A panic that nobody will join goes to `unjoined`.
    #[inline(always)]
    pub(crate) fn run(
        self,
        runner: Runner<'_>,
        task: impl FnOnce() -> T,
        unjoined: impl FnOnce(JoinError),
    ) -> Ended {
        // SAFETY: it is a local, which is dropped here.
        let in_cell = unsafe { current::InCell::enter(&self.0) };
        let outcome = runner.call(task);
        drop(in_cell);
        let fate = Fate::of(&outcome);
        let (cell, unwanted) = self.store(outcome.map_err(JoinError::panicked));
        if let Some(panic) = unwanted.and_then(panic_in) {
            unjoined(panic);
        }
        Ended { fate, cell: Some(cell) }
    }

    /// Drops `task` and stores `why`.
    pub(crate) fn abandon<U>(self, task: U, why: JoinError) -> Unpublished {
        self.0.condemn();
        contain(|| drop(task));
        let (cell, unwanted) = self.store(Err(why));
        contain(|| drop(unwanted));
        cell
    }

    #[inline]
    fn store(self, outcome: Outcome<T>) -> (Unpublished, Option<Outcome<T>>) {
        let cell = self.0;
        // SAFETY: nobody else reaches the outcome until `STORED` is set.
        mem::forget(unsafe { Cell::swap(cell.0, Some(outcome)) });
        let is_unwanted = cell.state.fetch_add(STORED, AcqRel) & DETACHED != 0;
        // SAFETY: the detach came first, and so left the outcome alone.
        let unwanted = is_unwanted.then(|| unsafe { Cell::swap(cell.0, None) }).flatten();
        (Unpublished(cell), unwanted)
    }
}

/// A cell whose outcome is stored, and which must now be published.
#[must_use]
pub(crate) struct Unpublished(Reference);

impl Unpublished {
    #[inline]
    pub(crate) fn tag(&self) -> u64 {
        self.0.tag
    }

    /// Has `waker`, which is the crate's own, woken once the outcome can be seen.
    pub(crate) fn wake_on_publish(&self, waker: &Waker) {
        self.0.poll(2, waker, HAS_WAKER);
    }

    /// Shows the outcome to the receiver. This runs no user code, and so may be done under a lock.
    #[inline]
    pub(crate) fn publish(self) -> Option<Wakeup> {
        let cell = ManuallyDrop::new(self.0);
        // With no waker to see to, the same step lets go of the cell.
        let change =
            |state| Some(state + PUBLISHED - u32::from(state & HAS_WAKER == 0) * REFERENCE);
        let (Ok(before) | Err(before)) = cell.state.fetch_update(AcqRel, Acquire, change);
        if before & HAS_WAKER != 0 {
            let is_foreign = before & HAS_FOREIGN_WAKER != 0;
            return Some(Wakeup { cell: ManuallyDrop::into_inner(cell), is_foreign });
        }
        if before < 2 * REFERENCE {
            // SAFETY: that was the last reference, and the table is the cell's own.
            unsafe { (cell.vtable.free)(cell.0) }
        }
        None
    }

    pub(crate) fn publish_and_wake(self) {
        if let Some(wakeup) = self.publish() {
            wakeup.wake();
        }
    }
}

/// A published cell that somebody is waiting on.
#[must_use]
pub(crate) struct Wakeup {
    cell: Reference,
    /// Whether waking runs users' code.
    pub(crate) is_foreign: bool,
}

impl Wakeup {
    pub(crate) fn wake(self) {
        let wakers = self.cell.wakers.lock().as_deref_mut().map(mem::take);
        let Wakers { slots, attachment } = wakers.unwrap_or_default();
        for waker in slots.into_iter().flatten() {
            contain(|| waker.wake());
        }
        attachment.into_iter().for_each(|value| contain(|| drop(value)));
    }
}

/// The handle's end of a cell. Dropping it without a [`take`](Self::take) leaks the outcome.
pub(crate) struct Receiver<T>(Reference, PhantomData<fn(T) -> T>);

impl<T> Receiver<T> {
    #[inline]
    pub(crate) fn header(&self) -> &Header {
        &self.0
    }

    /// True if the outcome is published. If not, `waker` will be woken when it is.
    pub(crate) fn poll(&self, waker: &Waker, is_foreign: bool) -> bool {
        self.0.poll(0, waker, HAS_WAKER | if is_foreign { HAS_FOREIGN_WAKER } else { 0 })
    }

    /// Takes the outcome if it has been stored, and otherwise leaves it for the task to drop.
    #[inline]
    pub(crate) fn take(self) -> Option<Outcome<T>> {
        let cell = self.0;
        if !cell.is_last() {
            if cell.has(HAS_FOREIGN_WAKER) {
                let waker =
                    cell.wakers.lock().as_deref_mut().and_then(|wakers| wakers.slots[0].take());
                contain(|| drop(waker));
            }
            // While the sender has yet to store, and has its reference, one step lets go of the cell too.
            let leave = |state| {
                let is_early = state & (STORED | DETACHED) == 0 && state >= 2 * REFERENCE;
                is_early.then(|| state + DETACHED - REFERENCE)
            };
            if cell.state.fetch_update(AcqRel, Acquire, leave).is_ok() {
                mem::forget(cell);
                return None;
            } else if !cell.detach() {
                return None;
            }
        }
        // SAFETY: the detach came after the store, or nobody else is left.
        unsafe { Cell::swap(cell.0, None) }
    }
}

/// A third party's view of a cell: it can wait for the task, and see that the outcome is dropped.
pub(crate) struct Watcher(Reference);

impl Watcher {
    pub(crate) fn header(&self) -> &Header {
        &self.0
    }

    /// As [`Receiver::poll`], with a waker of the crate's own.
    pub(crate) fn poll(&self, waker: &Waker) -> bool {
        self.0.poll(1, waker, HAS_WAKER)
    }

    /// Whether the task is over and its outcome is gone.
    #[inline]
    pub(crate) fn is_spent(&self) -> bool {
        self.0.has(PUBLISHED | DETACHED)
    }

    /// Detaches for a receiver that has been forgotten, and gives what [`panic_in`] would.
    ///
    /// # Safety
    ///
    /// What the outcome borrows must still be valid.
    pub(crate) unsafe fn discard(self) -> Option<JoinError> {
        // SAFETY: the detach came after the store, and the table is the cell's own.
        self.0.detach().then(|| unsafe { (self.0.vtable.discard)(self.0 .0) })?
    }
}
