//! The record of a batch's tasks: where each one is, and when all are over.
//!
//! The ledger learns of a task's end from its [`JoinHandle`]. By then the task's frames are gone,
//! its worker is free and the pool has counted it. No user code runs under the ledger's lock.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::future::Future;
use std::mem;
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::pin::Pin;
use std::task::{Context, Poll, Wake, Waker};

use super::inbox::Inbox;
use super::packet::Work;
use crate::context::{self, Role};
use crate::hooks::contain;
use crate::observe::Probe;
use crate::pool::{Sending, WhenFull};
use crate::sync::{self, thread_local, Arc, Mutex, MutexGuard};
use crate::task::{self, Fate, Job, Joinable, Origin};
use crate::{Handle, JoinError, JoinHandle, RejectReason, Rejected};

/// Rises with each task of a ledger.
pub(super) type Id = u64;
type Outcome = Result<(), JoinError>;

pub(super) struct Ledger {
    pub(super) pool: Handle,
    /// The thread that will [`close`](Self::close) the ledger is one of the pool's workers, so it
    /// must run tasks while it waits: there may be no other worker.
    closer_works: bool,
    book: Mutex<Book>,
}

#[derive(Default)]
struct Book {
    /// A task leaves once it has ended and its handle is gone, so a long batch stays small.
    entries: BTreeMap<Id, Entry>,
    next_id: Id,
    /// Entries that are neither `Unsent` nor `Ended`.
    open: usize,
    /// Tasks that the closer should run if they haven't started.
    chores: BTreeSet<Id>,
    closer: Option<Waker>,
    /// The first panic that no handle took.
    panic: Option<JoinError>,
}

struct Entry {
    work: Arc<dyn Work>,
    stage: Stage,
    /// A map's task reports here, and fails if the pool drops it. Any other must run.
    inbox: Option<Arc<Inbox>>,
    joiner: Option<Waker>,
    has_handle: bool,
    /// Its panic is dropped and not kept, if no handle takes it.
    is_excused: bool,
}

/// A submit that a map has begun, and will go on with.
pub(super) struct Parcel {
    sending: Sending,
    cell: Arc<dyn Joinable<()>>,
}

enum Stage {
    Unsent,
    /// One thread is sending, running or cancelling it, and will record what comes of that.
    InHand,
    /// In the pool. The handle holds an [`Alarm`].
    Sent(JoinHandle<()>),
    /// The pool refused or dropped it, and it must run all the same.
    Orphan,
    Ended(Outcome),
}

type Locked<'a> = MutexGuard<'a, Book>;

impl Book {
    fn open_entry(&mut self, id: Id) -> &mut Entry {
        self.entries.get_mut(&id).expect("an entry stays while it is open")
    }

    /// Keeps the first panic. What it gives back is to be dropped after the lock.
    fn keep_panic(&mut self, outcome: Outcome) -> Option<JoinError> {
        let panic = outcome.err().filter(JoinError::is_panic)?;
        match self.panic {
            None => self.panic.replace(panic),
            Some(_) => Some(panic),
        }
    }
}

/// # Sending
impl Ledger {
    pub(super) fn new(pool: &Handle, closer_works: bool) -> Arc<Self> {
        Arc::new(Self { pool: pool.clone(), closer_works, book: Mutex::new(Book::default()) })
    }

    pub(super) fn enter(&self, work: Arc<dyn Work>, inbox: Option<Arc<Inbox>>) -> Id {
        let entry = Entry {
            work,
            stage: Stage::Unsent,
            inbox,
            joiner: None,
            has_handle: true,
            is_excused: false,
        };
        let mut book = self.book.lock();
        let id = book.next_id;
        book.next_id += 1;
        book.entries.insert(id, entry);
        id
    }

    /// The number of tasks that were sent and haven't ended.
    pub(super) fn open(&self) -> usize {
        self.book.lock().open
    }

    /// Gives an unsent task to the pool, waiting for room. After an error it is unsent again.
    pub(super) fn send(self: &Arc<Self>, id: Id) -> Result<(), RejectReason> {
        let work = self.open_up(id).ok_or(RejectReason::ShutDown)?;
        let job = move || work.run(false);
        let verdict = self.pool.task().send_tracked(job, Origin::Pinned, WhenFull::Wait);
        self.record(id, verdict.map_err(|rejected| rejected.reason()))
    }

    /// As [`send`](Self::send), but gives `Full` if it has to wait and `other_work` is ready. The
    /// submit is then left in `kept` for the next call, so that the pool counts the task once.
    pub(super) fn send_until(
        self: &Arc<Self>,
        id: Id,
        kept: &mut Option<Parcel>,
        other_work: impl Fn(&Waker) -> Poll<()>,
    ) -> Result<(), RejectReason> {
        let (pool, parcel) = (&self.pool.pool, kept.take());
        let work = self.open_up(id).ok_or(RejectReason::ShutDown)?;
        let mut parcel = parcel.unwrap_or_else(|| {
            let job = move || work.run(false);
            let cell = Arc::new(task::Cell::new(job, Origin::Pinned, Probe::new(pool)));
            Parcel { sending: Sending::new(pool, Job::Tracked(cell.clone()), 0), cell }
        });
        let verdict = sync::block_on(None, |cx| match parcel.sending.poll(cx.waker()) {
            Poll::Pending => other_work(cx.waker()).map(|()| None),
            verdict => verdict.map(Some),
        });
        let verdict = match verdict.flatten() {
            Some(Ok(ticket)) => Ok(JoinHandle::new(pool.clone(), ticket, parcel.cell)),
            Some(Err((_, refusal))) => Err(Rejected::new((), refusal).reason()),
            None => {
                kept.insert(parcel).sending.step_aside();
                Err(RejectReason::Full)
            }
        };
        self.record(id, verdict)
    }

    fn record(
        self: &Arc<Self>,
        id: Id,
        verdict: Result<JoinHandle<()>, RejectReason>,
    ) -> Result<(), RejectReason> {
        let mut book = self.book.lock();
        if verdict.is_err() {
            // The closer needn't be told. Whoever sends is its thread, or a task that is still open.
            book.open_entry(id).stage = Stage::Unsent;
            book.open -= 1;
        }
        verdict.map(|handle| self.watch(book, id, handle))
    }

    /// Treats an unsent task as one that the pool has dropped. False if it has left the ledger.
    pub(super) fn give_up(&self, id: Id, why: Fate) -> bool {
        let is_here = self.open_up(id).is_some();
        if is_here {
            self.conclude(self.book.lock(), id, Err(JoinError::never_ran(why)));
        }
        is_here
    }

    fn open_up(&self, id: Id) -> Option<Arc<dyn Work>> {
        let mut book = self.book.lock();
        let entry = book.entries.get_mut(&id)?;
        entry.stage = Stage::InHand;
        let work = entry.work.clone();
        book.open += 1;
        Some(work)
    }

    /// Polled and filed under one lock, so an alarm that rings finds the handle here.
    fn watch(self: &Arc<Self>, mut book: Locked<'_>, id: Id, mut handle: JoinHandle<()>) {
        if handle.is_finished() {
            return self.conclude(book, id, handle.join());
        }
        let alarm = Waker::from(Arc::new(Alarm { ledger: self.clone(), id }));
        if let Poll::Ready(outcome) = Pin::new(&mut handle).poll(&mut Context::from_waker(&alarm)) {
            return self.conclude(book, id, outcome);
        }
        book.open_entry(id).stage = Stage::Sent(handle);
        if self.closer_works {
            book.chores.insert(id);
            let closer = book.closer.take();
            drop(book);
            wake([closer]);
        }
    }
}

/// Rings when the pool is done with a task, on whichever thread that happens.
struct Alarm {
    ledger: Arc<Ledger>,
    id: Id,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        let mut book = self.ledger.book.lock();
        // Otherwise another thread has the handle in hand, and gets the outcome from it.
        if let Some(handle) = book.entries.get_mut(&self.id).and_then(Entry::take_handle) {
            self.ledger.watch(book, self.id, handle);
        }
    }
}

impl Entry {
    fn take_handle(&mut self) -> Option<JoinHandle<()>> {
        match mem::replace(&mut self.stage, Stage::InHand) {
            Stage::Sent(handle) => Some(handle),
            other => {
                self.stage = other;
                None
            }
        }
    }
}

/// # Ending
impl Ledger {
    /// Records what came of a task that the caller has in hand.
    fn conclude<'a>(&'a self, mut book: Locked<'a>, id: Id, outcome: Outcome) {
        if outcome.as_ref().is_err_and(|error| !error.is_panic()) {
            let entry = book.open_entry(id);
            if entry.inbox.is_none() {
                entry.stage = Stage::Orphan;
                let joiner = entry.joiner.take();
                book.chores.insert(id);
                let closer = book.closer.take();
                drop(book);
                return wake([joiner, closer]);
            }
            // Dropped while the task still counts as open, since the closure may borrow.
            let work = entry.work.clone();
            drop(book);
            self.drop_for_nobody(|| work.clear());
            book = self.book.lock();
        }

        let entry = book.open_entry(id);
        let (joiner, inbox) = (entry.joiner.take(), entry.inbox.take());
        if entry.has_handle {
            entry.stage = Stage::Ended(outcome);
        } else {
            let is_excused = entry.is_excused;
            book.entries.remove(&id);
            let unwanted = if is_excused { outcome.err() } else { book.keep_panic(outcome) };
            if let Some(unwanted) = unwanted {
                drop(book);
                contain(|| drop(unwanted));
                book = self.book.lock();
            }
        }
        book.chores.remove(&id);
        book.open -= 1;
        let closer = if book.open == 0 { book.closer.take() } else { None };
        drop(book);

        if let Some(inbox) = inbox {
            inbox.post(id);
        }
        wake([joiner, closer]);
    }

    /// Runs a `Drop` whose panic counts as one that nobody joined.
    pub(super) fn drop_for_nobody(&self, code: impl FnOnce()) {
        if let Err(payload) = catch_unwind(AssertUnwindSafe(code)) {
            let unwanted = self.book.lock().keep_panic(Err(JoinError::panicked(payload)));
            contain(|| drop(unwanted));
        }
    }

    /// Calls off a map's task if it hasn't started, and otherwise asks it to stop.
    pub(super) fn cancel(self: &Arc<Self>, id: Id) {
        let handle = self.book.lock().entries.get_mut(&id).and_then(Entry::take_handle);
        if let Some(handle) = handle {
            handle.cancel();
            self.watch(self.book.lock(), id, handle);
        }
    }

    /// Says that the scope is not to raise this task's panic.
    pub(super) fn excuse(&self, id: Id) {
        if let Some(entry) = self.book.lock().entries.get_mut(&id) {
            entry.is_excused = true;
        }
    }

    /// Says that the task's handle is gone, and has given up its value.
    pub(super) fn release(&self, id: Id) {
        let mut book = self.book.lock();
        let Some(entry) = book.entries.get_mut(&id) else { return };
        entry.has_handle = false;
        if matches!(entry.stage, Stage::Unsent | Stage::Ended(_)) {
            self.discard(book, id);
        }
    }

    /// Removes an entry that isn't open, and drops what it holds.
    fn discard(&self, mut book: Locked<'_>, id: Id) {
        let Some(Entry { work, stage, is_excused, .. }) = book.entries.remove(&id) else { return };
        let unwanted = match stage {
            Stage::Ended(outcome) if is_excused => outcome.err(),
            Stage::Ended(outcome) => book.keep_panic(outcome),
            _ => None,
        };
        drop(book);
        contain(|| drop(unwanted));
        self.drop_for_nobody(|| work.clear());
    }
}

/// # Waiting
impl Ledger {
    pub(super) fn has_ended(&self, id: Id) -> bool {
        let book = self.book.lock();
        book.entries.get(&id).map_or(true, |entry| matches!(entry.stage, Stage::Ended(_)))
    }

    /// Sees a task through on this thread, if it is an orphan, or if it hasn't started and
    /// `from_pool` allows that. False if it is neither.
    pub(super) fn run_here(&self, id: Id, from_pool: bool) -> bool {
        let mut book = self.book.lock();
        let Some(entry) = book.entries.get_mut(&id) else { return false };
        let outcome = if matches!(entry.stage, Stage::Orphan) {
            entry.stage = Stage::InHand;
            let work = entry.work.clone();
            drop(book);
            in_place(|| self.run_orphan(&*work))
        } else if from_pool && !entry.work.has_started() {
            let Some(handle) = entry.take_handle() else { return false };
            drop(book);
            // If a worker gets there first this only waits, and no longer than running it would take.
            in_place(|| handle.join())
        } else {
            return false;
        };
        self.conclude(self.book.lock(), id, outcome);
        true
    }

    fn run_orphan(&self, work: &dyn Work) -> Outcome {
        // The role is what lets the task see `cancellation_requested`, as it would on a worker.
        let pool = &self.pool.pool;
        let _role = pool.ctl().is_cancelling().then(|| context::enter(pool, Role::Host));
        catch_unwind(AssertUnwindSafe(|| work.run(true))).map_err(JoinError::panicked)
    }

    /// Waits for a task that was sent, running it here if nobody else may, and takes its outcome.
    pub(super) fn join(&self, id: Id) -> Outcome {
        loop {
            let mut book = self.book.lock();
            match book.entries.get_mut(&id).map(|entry| &mut entry.stage) {
                // Its handle outlived it, inside the result of a task whose handle was forgotten.
                None => return Err(JoinError::never_ran(Fate::Discarded)),
                Some(Stage::Ended(outcome)) => {
                    let outcome = mem::replace(outcome, Ok(()));
                    book.entries.remove(&id);
                    return outcome;
                }
                Some(_) => drop(book),
            }
            if !self.run_here(id, is_worker(&self.pool)) {
                sync::block_on(None, |cx| match self.book.lock().entries.get_mut(&id) {
                    Some(Entry { stage: Stage::Sent(_) | Stage::InHand, joiner, .. }) => {
                        *joiner = Some(cx.waker().clone());
                        Poll::Pending
                    }
                    _ => Poll::Ready(()),
                });
            }
        }
    }

    /// Returns once every task has ended and every packet is empty, with a panic that nobody took.
    pub(super) fn close(&self) -> Option<JoinError> {
        loop {
            let mut book = self.book.lock();
            if let Some(id) = book.chores.pop_first() {
                drop(book);
                self.run_here(id, self.closer_works);
            } else if book.open > 0 {
                drop(book);
                sync::block_on(None, |cx| {
                    let mut book = self.book.lock();
                    if book.open == 0 || !book.chores.is_empty() {
                        return Poll::Ready(());
                    }
                    book.closer = Some(cx.waker().clone());
                    Poll::Pending
                });
            } else if let Some((&id, _)) = book.entries.first_key_value() {
                // Its handle was forgotten. One at a time, since a `Drop` may spawn more tasks.
                self.discard(book, id);
            } else {
                return book.panic.take();
            }
        }
    }
}

impl Drop for Book {
    fn drop(&mut self) {
        // Nobody closes the ledger of a pool's map, so a panic may be left.
        contain(|| drop(self.panic.take()));
    }
}

fn wake<const N: usize>(wakers: [Option<Waker>; N]) {
    wakers.into_iter().flatten().for_each(Waker::wake);
}

pub(super) fn is_worker(pool: &Handle) -> bool {
    context::has_role(&pool.pool, |role| role == Role::Worker)
}

thread_local! {
    static DEPTH: Cell<usize> = Cell::default();
}

/// How many tasks [`Ledger::run_here`] has on this thread's stack.
pub(super) fn depth() -> usize {
    DEPTH.with(Cell::get)
}

/// Differs between any two live threads.
pub(super) fn thread_key() -> usize {
    DEPTH.with(|depth| depth as *const Cell<usize> as usize)
}

/// `code` doesn't unwind: a task's panic is in its outcome.
fn in_place(code: impl FnOnce() -> Outcome) -> Outcome {
    let outer = DEPTH.with(|depth| depth.replace(depth.get() + 1));
    let outcome = code();
    DEPTH.with(|depth| depth.set(outer));
    outcome
}
