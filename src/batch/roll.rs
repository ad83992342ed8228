//! A scope's tasks, in the cheapest record that will do.
//!
//! Most scopes have a few tasks, all spawned by their own thread. Those are listed here, with no lock
//! and no allocation. Anything more makes the [`Members`], which any thread may use.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::OnceLock;

use super::members::{Member, Members};
use crate::pool::role::{self, Opener};
use crate::pool::{Place, Pool};
use crate::sync::{local, Arc};
use crate::task::cell::Watcher;
use crate::task::JoinError;

const FIRST: usize = 4;

/// Differs between any two live threads.
#[inline]
fn thread_key() -> usize {
    local! {
        static KEY: Cell<u8> = Cell::new(0);
    }
    KEY.with(|key| key.as_ptr() as usize)
}

pub(super) struct Roll {
    thread: usize,
    /// The oldest tasks, and how many of these places are used up.
    first: [Cell<Option<Member>>; FIRST],
    used: Cell<usize>,
    pub(super) opener: Opener,
    /// A task that sets it does so before its end, which the closing thread waits to see.
    members: OnceLock<Arc<Members>>,
}

// SAFETY: the cells are used only on the thread that made it, which outlives it.
unsafe impl Sync for Roll {}

impl Roll {
    /// For a scope that this thread opens.
    #[inline]
    pub(super) fn new() -> Self {
        let (first, used, members) = Default::default();
        Self { thread: thread_key(), first, used, opener: Opener::here(), members }
    }

    #[inline]
    pub(super) fn is_own_thread(&self) -> bool {
        thread_key() == self.thread
    }

    pub(super) fn members(&self) -> &Arc<Members> {
        self.members.get_or_init(|| Arc::new(Members::new(self.opener)))
    }

    /// Records a task that has been submitted. Gives a bound on how many are unfinished.
    #[inline(always)]
    pub(super) fn add(&self, watcher: Watcher, place: Option<Place>) -> usize {
        if self.is_own_thread() && self.members.get().is_none() {
            if let Some(free) = self.first.get(self.used.get()) {
                free.set(Some(Member { watcher, place }));
                self.used.set(self.used.get() + 1);
                return FIRST;
            }
        }
        FIRST + self.members().add(watcher, place)
    }

    /// As [`Members::close`].
    ///
    /// # Safety
    ///
    /// The same, and this is the scope's own thread.
    #[inline]
    pub(super) unsafe fn close(&self, pool: &Arc<Pool>) -> Option<JoinError> {
        let (first, helps) = (&self.first[..self.used.replace(FIRST)], role::holds_worker(pool));
        let mut is_over = true;
        for slot in first {
            // SAFETY: nothing changes it meanwhile, since every place counts as used.
            let Some(member) = (unsafe { &*slot.as_ptr() }) else { continue };
            if helps && self.members.get().is_none() {
                member.help(pool);
            }
            is_over &= member.watcher.is_spent();
        }
        if is_over && self.members.get().is_none() {
            return None;
        }
        // SAFETY: the caller's promise.
        unsafe { self.members().close(pool, first.iter().filter_map(Cell::take)) }
    }
}
