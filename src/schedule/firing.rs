//! One run of a timer, from its alarm into the pool's queue.
//!
//! Whether it runs is decided in its cell, by who takes the closure: a worker, or a cancel. What is
//! kept here is where to tidy up.

use std::future::Future;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, Wake, Waker};

use super::agenda::{Due, Key};
use super::alarms;
use crate::pool::{Pool, Verdict};
use crate::queue::Ticket;
use crate::rejected::Cause;
use crate::sync::{Arc, Mutex, MutexGuard};
use crate::task::{Fate, Job, Tracked};

/// A submit that waits for room without holding a thread.
type Sending = Pin<Box<dyn Future<Output = Verdict> + Send>>;

pub(super) struct Firing {
    pub(super) pool: Arc<Pool>,
    pub(super) cell: Arc<dyn Tracked>,
    pub(super) due: Due,
    /// Taken before the alarms' lock, and never held with the pool's.
    stage: Mutex<Stage>,
}

enum Stage {
    /// An alarm is set: to begin the submit, or to go on with it.
    Set(Key, Option<Sending>),
    /// A timer thread has the submit.
    Polling {
        woken: bool,
    },
    WaitingForRoom(Sending),
    Accepted(Ticket),
    Over,
}

impl Firing {
    /// Has `cell` submitted when it is `due`. `None` if the pool is shut down.
    pub(super) fn set(pool: &Arc<Pool>, cell: Arc<dyn Tracked>, due: Due) -> Option<Arc<Self>> {
        let this = Arc::new(Self { pool: pool.clone(), cell, due, stage: Mutex::new(Stage::Over) });
        // Held from before the alarm is set, since that may ring at once.
        let mut stage = this.stage.lock();
        *stage = Stage::Set(alarms::set_timer(pool, due, &this)?, None);
        drop(stage);
        Some(this)
    }

    /// Takes the submit as far as it goes without waiting.
    pub(super) fn fire(self: Arc<Self>) {
        let mut stage = self.stage.lock();
        let Stage::Set(_, sending) = &mut *stage else {
            return;
        };
        let sending = sending.take();
        *stage = Stage::Polling { woken: false };
        drop(stage);

        let mut sending = sending.unwrap_or_else(|| {
            #[cfg(feature = "timings")]
            self.cell.restamp();
            let (pool, job) = (self.pool.clone(), Job::Tracked(self.cell.clone()));
            Box::pin(async move { pool.submit_async(job, 0).await })
        });
        let next = match sending.as_mut().poll(&mut Context::from_waker(&Waker::from(self.clone())))
        {
            Poll::Pending => Stage::WaitingForRoom(sending),
            Poll::Ready(Ok(ticket)) => ticket.map_or(Stage::Over, Stage::Accepted),
            Poll::Ready(Err((job, refusal))) => {
                let no_thread = matches!(refusal.cause, Cause::SpawnFailed(_));
                job.abandon(if no_thread { Fate::Discarded } else { Fate::Cancelled });
                Stage::Over
            }
        };

        let mut stage = self.stage.lock();
        if let Stage::Polling { woken } = *stage {
            *stage = next;
            if woken {
                self.resume(stage);
            }
        } else {
            // Recalled meanwhile, by someone who couldn't know of this ticket.
            drop(stage);
            if let (Stage::Accepted(ticket), true) = (next, self.cell.header().is_condemned()) {
                self.pool.revoke(ticket, Fate::Cancelled);
            }
        }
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
            Stage::Polling { .. } => *stage = Stage::Polling { woken: true },
            other => *stage = other,
        }
    }

    /// Stops the alarm or the wait for room. Gives the ticket if the task is known to be accepted.
    pub(super) fn recall(&self) -> Option<Ticket> {
        let stage = mem::replace(&mut *self.stage.lock(), Stage::Over);
        match stage {
            Stage::Set(key, _) => alarms::unset(&self.pool, key),
            Stage::Accepted(ticket) => return Some(ticket),
            Stage::Polling { .. } | Stage::WaitingForRoom(_) | Stage::Over => {}
        }
        None
    }

    /// As [`JoinHandle::cancel`](crate::JoinHandle::cancel).
    pub(super) fn cancel(&self) -> bool {
        // Before the recall, so that a timer thread which sees that also sees the task condemned.
        if self.cell.abandon(Fate::Cancelled) {
            if let Some(ticket) = self.recall() {
                self.pool.revoke(ticket, Fate::Cancelled);
            }
            self.cell.publish();
        }
        self.cell.header().ask_to_stop();
        self.cell.header().is_condemned()
    }
}

impl Wake for Firing {
    fn wake(self: Arc<Self>) {
        self.resume(self.stage.lock());
    }
}
