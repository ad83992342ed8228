//! How a map hears which of its tasks have ended, without being woken for each.

use std::mem;
use std::task::{Poll, Waker};

use super::ledger::Id;
use crate::sync::Mutex;

#[derive(Default)]
pub(super) struct Inbox(Mutex<Mail>);

#[derive(Default)]
struct Mail {
    ended: Vec<Id>,
    /// The reader, and the length of `ended` that is worth waking it for.
    reader: Option<(Waker, usize)>,
}

impl Inbox {
    pub(super) fn post(&self, id: Id) {
        let mut mail = self.0.lock();
        mail.ended.push(id);
        let due = mail.reader.as_ref().is_some_and(|(_, count)| mail.ended.len() >= *count);
        let reader = if due { mail.reader.take() } else { None };
        drop(mail);
        if let Some((waker, _)) = reader {
            waker.wake();
        }
    }

    /// Ready once `count` tasks have ended since the last [`read`](Self::read).
    pub(super) fn poll(&self, count: usize, waker: &Waker) -> Poll<()> {
        let mut mail = self.0.lock();
        if mail.ended.len() >= count {
            return Poll::Ready(());
        }
        mail.reader = Some((waker.clone(), count));
        Poll::Pending
    }

    /// Takes the tasks that have ended, in that order.
    pub(super) fn read(&self) -> Vec<Id> {
        let mut mail = self.0.lock();
        mail.reader = None;
        mem::take(&mut mail.ended)
    }
}
