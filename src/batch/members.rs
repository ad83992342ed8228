//! The record of a scope's tasks, by which it knows when all are over.
//!
//! A task is over once its cell is published. By then its frames are gone, its closure is dropped,
//! its worker is free and the pool has counted it. No user code runs under the lock here.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::task::Waker;

use crate::os::coarse_clock::CoarseInstant;
use crate::os::stack;
use crate::pool::role::{self, Role};
use crate::pool::{Place, Pool};
use crate::sync::{self, contain, Arc, Mutex, Spinner};
use crate::task::cell::{Header, Watcher};
use crate::task::current::{self, Started};
use crate::task::{Fallback, Job, JoinError, Runner, TaskHooks};

pub(super) struct Members {
    state: Mutex<State>,
    pub(super) opener: role::Opener,
}

impl Members {
    pub(super) fn new(opener: role::Opener) -> Self {
        Self { state: Mutex::default(), opener }
    }
}

#[derive(Default)]
struct State {
    /// Those that the thread which closes the scope hasn't seen yet.
    new: List,
    /// No fewer than those that it has seen and that are unfinished.
    seen: usize,
    /// Tasks that the pool won't run, and that must run all the same, by the ids of their cells.
    orphans: BTreeMap<usize, (u64, Job)>,
    /// The same, oldest first.
    orphan_order: BTreeMap<u64, usize>,
    /// The closing thread, and whether it wants to hear of new tasks as well as of orphans.
    closer: Option<(Waker, bool)>,
    joiners: BTreeMap<usize, Waker>,
    /// The first panic that no handle took.
    panic: Option<JoinError>,
}

pub(super) struct Member {
    pub(super) watcher: Watcher,
    /// `None` if the pool never accepted it.
    pub(super) place: Option<Place>,
}

impl Member {
    /// A worker can't just sleep: there may be no other to run this task.
    #[inline]
    pub(super) fn help(&self, pool: &Arc<Pool>) {
        if let Some(place) = self.place.filter(|_| !self.watcher.header().is_published()) {
            pool.help(place, false);
        }
    }
}

/// Forgets members that have ended and lost their handles, so that a long scope stays small.
#[derive(Default)]
struct List {
    members: VecDeque<Member>,
    /// The length after the last sweep.
    swept: usize,
}

impl List {
    #[inline]
    fn push(&mut self, member: Member) {
        if self.members.len() >= 2 * self.swept + 64 {
            self.members.retain(|member| !member.watcher.is_spent());
            self.swept = self.members.len();
        }
        self.members.push_back(member);
    }
}

impl Fallback for Members {
    fn adopt(&self, job: Job) {
        let (id, number) = (job.header().map_or(0, Header::id), sync::unique_id());
        let mut state = self.state.lock();
        state.orphans.insert(id, (number, job));
        state.orphan_order.insert(number, id);
        let wakers = [state.joiners.remove(&id), state.closer.take().map(|(waker, _)| waker)];
        drop(state);
        wakers.into_iter().flatten().for_each(Waker::wake);
    }
}

impl State {
    fn take_orphan(&mut self, id: usize) -> Option<Job> {
        let (number, job) = self.orphans.remove(&id)?;
        self.orphan_order.remove(&number);
        Some(job)
    }
}

impl Members {
    /// Records a task that has been submitted. Gives a bound on how many are unfinished.
    #[inline]
    pub(super) fn add(&self, watcher: Watcher, place: Option<Place>) -> usize {
        let mut state = self.state.lock();
        state.new.push(Member { watcher, place });
        let count = state.new.members.len() + state.seen;
        if let Some((_, true)) = state.closer {
            let closer = state.closer.take();
            drop(state);
            closer.into_iter().for_each(|(waker, _)| waker.wake());
        }
        count
    }

    /// Keeps the first panic that nobody joins, and drops the others.
    pub(super) fn keep_panic(&self, panic: JoinError) {
        let mut state = self.state.lock();
        let unwanted = if state.panic.is_none() { state.panic.replace(panic) } else { Some(panic) };
        drop(state);
        contain(|| drop(unwanted));
    }

    /// Runs the task of the cell with this id, if the pool has left it to the scope.
    pub(super) fn run_if_orphan(&self, pool: &Arc<Pool>, header: &Header) -> bool {
        let orphan = self.state.lock().take_orphan(header.id());
        orphan.map(|job| run_orphan(pool, job)).is_some()
    }

    /// Waits for one task, and runs it if nobody else may. `poll` is that of its cell.
    pub(super) fn join(&self, pool: &Arc<Pool>, header: &Header, poll: impl Fn(&Waker) -> bool) {
        if Spinner::spin_on_this_thread(|| header.is_published()) {
            return;
        }
        let id = header.id();
        while !header.is_published() && !self.run_if_orphan(pool, header) && !pool.is_inherited() {
            sync::block_until(None, |waker| {
                let mut state = self.state.lock();
                state.joiners.insert(id, waker.clone());
                let is_orphan = state.orphans.contains_key(&id);
                drop(state);
                is_orphan || poll(waker)
            });
            self.state.lock().joiners.remove(&id);
        }
    }

    /// Returns once every task is over and every result is gone, with a panic that nobody took.
    /// `first` are older than any that were added.
    ///
    /// # Safety
    ///
    /// What the results borrow must be valid until then.
    pub(super) unsafe fn close(
        &self,
        pool: &Arc<Pool>,
        first: impl DoubleEndedIterator<Item = Member>,
    ) -> Option<JoinError> {
        let mut state = self.state.lock();
        first.rev().for_each(|member| state.new.members.push_front(member));
        drop(state);
        let helps = role::holds_worker(pool);
        let lends = role::holds_any_worker();
        let (mut running, mut ended) = (List::default(), List::default());
        loop {
            let mut state = self.state.lock();
            state.closer = None;
            let oldest = state.orphan_order.values().next().copied();
            if let Some(job) = oldest.and_then(|id| state.take_orphan(id)) {
                drop(state);
                run_orphan(pool, job);
                continue;
            }
            let new = mem::take(&mut state.new).members;
            state.seen = running.members.len() + new.len();
            if new.is_empty() && running.members.is_empty() && ended.members.is_empty() {
                return state.panic.take();
            }
            drop(state);

            let has_new = !new.is_empty();
            for member in new {
                if helps {
                    member.help(pool);
                }
                if !member.watcher.is_spent() {
                    running.push(member);
                }
            }
            // The newest first, since by its end most of the others have ended too. But a stand-in
            // runs one at a time, and a lender must wait for the oldest, or none might be coming for it.
            while let Some(last) = running.members.len().checked_sub(1) {
                let index = if lends { 0 } else { last };
                let member = &running.members[index];
                let is_lost = pool.is_inherited() && member.place.is_some();
                if !member.watcher.header().is_published() && !is_lost {
                    if !(has_new && helps) {
                        self.await_news(pool, member, helps);
                    }
                    break;
                }
                if let Some(member) =
                    running.members.remove(index).filter(|m| !m.watcher.is_spent())
                {
                    ended.push(member);
                }
            }
            // With no task left, a handle that still has its result was forgotten. One at a time,
            // since a `Drop` may spawn more tasks.
            if running.members.is_empty() && !has_new && self.state.lock().new.members.is_empty() {
                // SAFETY: the caller's promise.
                let panic =
                    ended.members.pop_back().and_then(|member| unsafe { member.watcher.discard() });
                panic.into_iter().for_each(|panic| self.keep_panic(panic));
            }
        }
    }

    /// Waits until the task is over, or there is something else for the closing thread to do.
    fn await_news(&self, pool: &Arc<Pool>, Member { watcher, place }: &Member, helps: bool) {
        if Spinner::spin_on_this_thread(|| watcher.header().is_published()) {
            return;
        }
        let _sleep = match pool.sleep_for_part(*place, watcher.header()) {
            Ok(sleep) => sleep,
            Err(deadlock) => return deadlock.give_up_a_task(),
        };
        sync::block_until(None, |waker| {
            let mut state = self.state.lock();
            state.closer = Some((waker.clone(), helps));
            let has_work = !state.orphans.is_empty() || helps && !state.new.members.is_empty();
            drop(state);
            has_work || watcher.poll(waker)
        });
    }
}

/// Runs a task without the pool's hooks or counters.
fn run_orphan(pool: &Arc<Pool>, job: Job) {
    // The task that this thread is running can't end before this one.
    let _wait = job.header().map(|cell| pool.begin_wait(None, cell));
    let mut job = Some(job);
    let mut run = || {
        let Some(job) = job.take() else { return };
        // The role is what lets the task see `cancellation_requested`, as it would on a worker.
        let _role = pool.ctl().is_cancelling().then(|| role::enter(pool, Role::Caller));
        let task = Started { label: job.label(), at: CoarseInstant::now() };
        let hooks = TaskHooks { isolate: pool.config.hooks.task.isolate, ..TaskHooks::default() };
        let ended = current::nest(task, || job.run(&Runner::new(&hooks, true)));
        ended.cell.into_iter().for_each(|cell| cell.publish_and_wake());
    };
    // The pool has no stand-in to give, so a deep nest moves to a plain thread if it can.
    if !stack::has_room() {
        let (ancestry, run) = (role::ancestry(None, role::Opener::here()), &mut run);
        let body = move || match ancestry {
            Some(ancestry) => ancestry.run(run),
            None => run(),
        };
        std::thread::scope(|threads| drop(std::thread::Builder::new().spawn_scoped(threads, body)));
    }
    run();
}
