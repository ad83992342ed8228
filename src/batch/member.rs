//! Typed tasks on top of the ledger, and the one place where a borrow's lifetime is erased.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem;

use super::inbox::Inbox;
use super::ledger::{Id, Ledger};
use super::packet::{Output, Packet, Work};
use crate::sync::Arc;
use crate::task::Fate;
use crate::{Handle, JoinError};

/// A ledger whose tasks may borrow for `'a`.
#[derive(Clone)]
pub(super) struct Batch<'a> {
    ledger: Arc<Ledger>,
    /// Invariant: if `'a` could shrink, a task could borrow what ends before the ledger is closed.
    borrows: PhantomData<&'a mut &'a ()>,
}

impl Batch<'static> {
    /// A batch that nobody has to wait for.
    pub(super) fn detached(pool: &Handle) -> Self {
        Self { ledger: Ledger::new(pool, false), borrows: PhantomData }
    }
}

impl<'a> Batch<'a> {
    /// # Safety
    ///
    /// Whatever lives for `'a` must stay valid until [`Ledger::close`] has returned, and no task
    /// may be added after that.
    pub(super) unsafe fn borrowing(ledger: Arc<Ledger>) -> Self {
        Self { ledger, borrows: PhantomData }
    }

    pub(super) fn ledger(&self) -> &Arc<Ledger> {
        &self.ledger
    }

    /// Adds a task, unsent.
    pub(super) fn add<F, T>(&self, task: F, inbox: Option<Arc<Inbox>>) -> Member<'a, T>
    where
        F: FnOnce() -> T + Send + 'a,
        T: Send + 'a,
    {
        let packet = Arc::new(Packet::new(task));
        // SAFETY: only the lifetime changes. Either `'a` is `'static`, or what the packet borrows
        // is valid until `close` returns. By then the packet is empty and no call on it is under
        // way, so all that can follow is the freeing of its memory.
        let work = unsafe { mem::transmute::<Arc<dyn Work + 'a>, Arc<dyn Work>>(packet.clone()) };
        Member {
            id: self.ledger.enter(work, inbox),
            ledger: self.ledger.clone(),
            packet: Some(packet),
        }
    }
}

/// The right to one task's outcome.
pub(super) struct Member<'a, T> {
    pub(super) ledger: Arc<Ledger>,
    pub(super) id: Id,
    /// `None` once joined.
    packet: Option<Arc<dyn Output<T> + 'a>>,
}

impl<T> Member<'_, T> {
    pub(super) fn join(mut self) -> Result<T, JoinError> {
        let outcome = self.ledger.join(self.id);
        let value = self.packet.take().and_then(|packet| packet.take());
        outcome.and_then(|()| value.ok_or_else(|| JoinError::never_ran(Fate::Discarded)))
    }
}

impl<T> Drop for Member<'_, T> {
    fn drop(&mut self) {
        if let Some(packet) = &self.packet {
            // A panic here goes where it would if the task had ended later and dropped the value.
            self.ledger.drop_for_nobody(|| drop(packet.renounce()));
            self.ledger.release(self.id);
        }
    }
}
