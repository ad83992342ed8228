//! One run of a timer, from its alarm into the pool's queue.
//!
//! Whether it runs is decided in its cell, by who takes the closure: a worker, or a cancel. What is
//! kept here is where to tidy up.

use std::mem;
use std::task::{Poll, Wake, Waker};

use super::agenda::{Due, Key};
use super::alarms;
use crate::context::{self, Role};
use crate::pool::{Hold, Pool, Sending, Verdict};
use crate::queue::Ticket;
use crate::rejected::Cause;
use crate::sync::{self, Arc, Mutex, MutexGuard};
use crate::task::{Fate, Job, Tracked};

pub(super) struct Firing {
    pub(super) pool: Arc<Pool>,
    pub(super) cell: Arc<dyn Tracked>,
    pub(super) due: Due,
    /// Taken before the alarms' lock, and never held with the pool's.
    stage: Mutex<Stage>,
    /// Kept until the pool has accepted the task, or its handle has been told why not.
    hold: Mutex<Option<Hold>>,
}

enum Stage {
    /// An alarm is set: to begin the submit, or to go on with it.
    Set(Key, Option<Box<Sending>>),
    /// A timer thread has the submit.
    Polling {
        woken: bool,
        /// A worker that waits to take it over.
        joiner: Option<Waker>,
    },
    WaitingForRoom(Box<Sending>),
    Accepted(Ticket),
    Over,
}

impl Firing {
    /// It must be made, and dropped if it is never set, under no lock.
    pub(super) fn new(pool: &Arc<Pool>, cell: Arc<dyn Tracked>, due: Due) -> Arc<Self> {
        let (stage, hold) = (Mutex::new(Stage::Over), Mutex::new(Some(Hold::new(pool))));
        Arc::new(Self { pool: pool.clone(), cell, due, stage, hold })
    }

    /// Has the task submitted when it is due. False if the pool is shut down.
    pub(super) fn set(self: &Arc<Self>) -> bool {
        // Held from before the alarm is set, since that may ring at once.
        let mut stage = self.stage.lock();
        let key = alarms::set_timer(&self.pool, self.due, self);
        key.map(|key| *stage = Stage::Set(key, None)).is_some()
    }

    /// Takes the submit as far as it goes without waiting.
    pub(super) fn fire(self: Arc<Self>) {
        let mut stage = self.stage.lock();
        let Stage::Set(_, sending) = &mut *stage else {
            return;
        };
        let sending = sending.take();
        *stage = Stage::Polling { woken: false, joiner: None };
        drop(stage);

        let mut sending = sending.unwrap_or_else(|| self.begin());
        let next = match sending.poll(&Waker::from(self.clone())) {
            Poll::Pending => Stage::WaitingForRoom(sending),
            Poll::Ready(verdict) => self.conclude(verdict).map_or(Stage::Over, Stage::Accepted),
        };

        let mut stage = self.stage.lock();
        if let Stage::Polling { woken, joiner } = &mut *stage {
            let (woken, joiner) = (*woken, joiner.take());
            *stage = next;
            joiner.into_iter().for_each(Waker::wake);
            if woken {
                self.resume(stage);
            }
        } else {
            // Recalled meanwhile, by someone who couldn't know of this ticket.
            drop(stage);
            if let Stage::Accepted(ticket) = next {
                self.pool.revoke(ticket, Fate::Cancelled);
            }
        }
    }

    /// Ends the submit on one of the pool's workers, which doesn't wait for room. Gives the ticket if
    /// the task is accepted.
    pub(super) fn take_over(&self) -> Option<Ticket> {
        let stage = sync::block_on(None, |cx| match &mut *self.stage.lock() {
            Stage::Polling { joiner, .. } => {
                *joiner = Some(cx.waker().clone());
                Poll::Pending
            }
            stage => Poll::Ready(mem::replace(stage, Stage::Over)),
        })?;
        let mut sending = match stage {
            Stage::Set(key, sending) => {
                alarms::unset(&self.pool, key);
                sending.unwrap_or_else(|| self.begin())
            }
            Stage::WaitingForRoom(sending) => sending,
            Stage::Accepted(ticket) => return Some(ticket),
            Stage::Polling { .. } | Stage::Over => return None,
        };
        self.conclude(sync::block_on(None, |cx| sending.poll(cx.waker()))?)
    }

    fn begin(&self) -> Box<Sending> {
        #[cfg(feature = "timings")]
        self.cell.restamp();
        Box::new(Sending::new(&self.pool, Job::Tracked(self.cell.clone()), 0))
    }

    fn conclude(&self, verdict: Verdict) -> Option<Ticket> {
        match verdict {
            Ok(ticket) => {
                self.let_go();
                ticket
            }
            Err((_, refusal)) => {
                let no_thread = matches!(refusal.cause, Cause::SpawnFailed(_));
                self.abandon(if no_thread { Fate::Discarded } else { Fate::Cancelled }, || ());
                None
            }
        }
    }

    /// If nobody has taken the closure: drops it, calls `tidy`, and tells the handle why.
    fn abandon(&self, why: Fate, tidy: impl FnOnce()) {
        // Termination waits for this, so a `Drop` or a waker mustn't wait for termination.
        let role = context::enter(&self.pool, Role::Helper);
        if self.cell.abandon(why) {
            tidy();
            self.cell.publish();
            drop(role);
            self.let_go();
        }
    }

    fn let_go(&self) {
        let hold = self.hold.lock().take();
        drop(hold);
    }

    /// Has a timer thread go on with a submit that was waiting. Going on with it here could put the
    /// thread factory on a worker that counts as free.
    fn resume(self: &Arc<Self>, mut stage: MutexGuard<'_, Stage>) {
        match mem::replace(&mut *stage, Stage::Over) {
            Stage::WaitingForRoom(sending) => match alarms::set_timer(&self.pool, self.due, self) {
                Some(key) => *stage = Stage::Set(key, Some(sending)),
                None => {
                    drop(stage);
                    drop(sending);
                    self.cancel();
                }
            },
            Stage::Polling { joiner, .. } => *stage = Stage::Polling { woken: true, joiner },
            other => *stage = other,
        }
    }

    /// Stops the alarm or the wait for room. Gives the ticket if the task is known to be accepted.
    fn recall(&self) -> Option<Ticket> {
        let stage = mem::replace(&mut *self.stage.lock(), Stage::Over);
        match stage {
            Stage::Set(key, _) => alarms::unset(&self.pool, key),
            Stage::Accepted(ticket) => return Some(ticket),
            Stage::Polling { joiner, .. } => joiner.into_iter().for_each(Waker::wake),
            Stage::WaitingForRoom(_) | Stage::Over => {}
        }
        None
    }

    /// As [`JoinHandle::cancel`](crate::JoinHandle::cancel).
    pub(super) fn cancel(&self) -> bool {
        self.abandon(Fate::Cancelled, || {
            if let Some(ticket) = self.recall() {
                self.pool.revoke(ticket, Fate::Cancelled);
            }
        });
        self.cell.header().ask_to_stop();
        self.cell.header().is_condemned()
    }
}

impl Wake for Firing {
    fn wake(self: Arc<Self>) {
        self.resume(self.stage.lock());
    }
}
