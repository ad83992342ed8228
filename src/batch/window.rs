//! The items that a map has taken from its input and not yet given out, and how many there may be.

use std::collections::BTreeMap;
use std::future::Future;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use super::inbox::Inbox;
use super::ledger::{self, Id, Parcel};
use super::member::{Batch, Member};
use crate::pool::{Until, Wait};
use crate::sync::{self, Arc};
use crate::task::Fate;
use crate::{context, Handle, JoinError, RejectReason, Stats};

/// How long a result may be kept waiting, so that the consumer is woken once for many.
pub(super) const LINGER: Duration = Duration::from_millis(2);
/// The longest queue that a map fills to make a standard pool grow.
const LONGEST_FILL: usize = 16_384;

pub(super) struct Window<'a, T> {
    batch: Batch<'a>,
    inbox: Arc<Inbox>,
    pub(super) limit: Option<usize>,
    pub(super) ordered: bool,
    /// The newest item, if the pool couldn't take it.
    unsent: Option<Member<'a, T>>,
    /// Its submit, if that has begun.
    parcel: Option<Parcel>,
    running: BTreeMap<Id, Member<'a, T>>,
    /// In the order in which to give them out: by arrival, which is 0 if ordered, and then by id.
    ended: BTreeMap<(u64, Id), Member<'a, T>>,
    arrivals: u64,
    has_given_panic: bool,
}

/// Why a map starts no more items for now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stall {
    /// Only the end of one of its own tasks can change that.
    OwnTasks,
    PoolFull,
}

impl<'a, T> Window<'a, T> {
    pub(super) fn new(batch: Batch<'a>) -> Self {
        Self {
            batch,
            inbox: Arc::default(),
            limit: None,
            ordered: true,
            unsent: None,
            parcel: None,
            running: BTreeMap::new(),
            ended: BTreeMap::new(),
            arrivals: 0,
            has_given_panic: false,
        }
    }

    fn pool(&self) -> &Handle {
        &self.batch.ledger().pool
    }

    pub(super) fn len(&self) -> usize {
        self.sent() + usize::from(self.has_unsent())
    }

    fn sent(&self) -> usize {
        self.running.len() + self.ended.len()
    }

    pub(super) fn has_unsent(&self) -> bool {
        self.unsent.is_some()
    }

    /// How many items to send now, which is at least 1.
    ///
    /// It stays within the pool's room, since a consumer that waited inside a submit would hold
    /// back the results that came meanwhile.
    pub(super) fn allowance(&self) -> Result<usize, Stall> {
        let pool = self.pool();
        let stats = pool.stats();
        let (running, sent) = self.limit.map_or_else(|| default_limits(&stats), |n| (n, n));
        let wanted =
            running.saturating_sub(self.running.len()).min(sent.saturating_sub(self.sent()));
        if wanted == 0 {
            return Err(Stall::OwnTasks);
        }
        if pool.is_shutdown() || context::is_inside(&pool.pool) {
            return Ok(wanted);
        }
        let in_queue = stats.queue_capacity.unwrap_or(usize::MAX).saturating_sub(stats.queued);
        match in_queue.saturating_add(stats.working_limit.saturating_sub(stats.active)) {
            0 if self.sent() > 0 => Err(Stall::PoolFull),
            room => Ok(wanted.min(room.max(1))),
        }
    }

    pub(super) fn add(&mut self, task: impl FnOnce() -> T + Send + 'a)
    where
        T: Send + 'a,
    {
        self.unsent = Some(self.batch.add(task, Some(self.inbox.clone())));
    }

    /// Sends the unsent item, or keeps it for another try if there are results to see to first.
    pub(super) fn send(&mut self) -> Result<(), Stall> {
        let Some(member) = self.unsent.take() else { return Ok(()) };
        let (ledger, is_alone) = (self.batch.ledger(), self.sent() == 0);
        let (has_result, inbox) = (self.has_result(), &self.inbox);
        let results = |waker: &_| if has_result { Poll::Ready(()) } else { inbox.poll(1, waker) };
        let stall = match ledger.send_until(member.id, &mut self.parcel, results) {
            Err(RejectReason::Full) => Stall::PoolFull,
            Err(RejectReason::SpawnFailed) if !is_alone => Stall::OwnTasks,
            verdict => {
                let why = verdict.err().map(|reason| match reason {
                    RejectReason::SpawnFailed => Fate::Discarded,
                    _ => Fate::Cancelled,
                });
                if why.is_some_and(|why| !ledger.give_up(member.id, why)) {
                    self.inbox.post(member.id);
                }
                self.running.insert(member.id, member);
                return Ok(());
            }
        };
        self.unsent = Some(member);
        Err(stall)
    }

    /// Takes note of the tasks that have ended. False if none has.
    pub(super) fn collect(&mut self) -> bool {
        let news = self.inbox.read();
        for &id in &news {
            self.arrivals += u64::from(!self.ordered);
            let member = self.running.remove(&id).expect("a task ends once, after it was sent");
            self.ended.insert((self.arrivals, id), member);
        }
        !news.is_empty()
    }

    /// Whether the result whose turn it is has been collected.
    fn has_result(&self) -> bool {
        self.ended.first_key_value().is_some_and(|((_, next), _)| {
            !(self.ordered && self.running.first_key_value().is_some_and(|(id, _)| id < next))
        })
    }

    pub(super) fn pop(&mut self) -> Option<Result<T, JoinError>> {
        let result = self.has_result().then(|| self.ended.pop_first())??.1.join();
        self.has_given_panic |= result.as_ref().is_err_and(JoinError::is_panic);
        Some(result)
    }

    /// Returns once something may have changed. At least one task must be running.
    pub(super) fn wait(&self, stall: Stall) {
        let (ledger, pool) = (self.batch.ledger(), self.pool());
        // A worker can't just sleep: there may be no other to run these tasks.
        if ledger::is_worker(pool) && self.running.keys().any(|&id| ledger.run_here(id, true)) {
            return;
        }
        // Half of the tasks that have no worker yet can end with no worker running short.
        let many = self.running.len().saturating_sub(pool.stats().pool_size) / 2;
        if many > 1 {
            sync::block_on(sync::deadline_after(LINGER), |cx| self.inbox.poll(many, cx.waker()));
        }
        let mut room = (stall == Stall::PoolFull).then(|| Wait::new(&pool.pool, Until::Vacancy));
        sync::block_on(None, |cx| match (self.inbox.poll(1, cx.waker()), &mut room) {
            (Poll::Pending, Some(room)) => Pin::new(room).poll(cx),
            (mail, _) => mail,
        });
    }
}

/// The most items that may be unfinished, and the most that may be unfinished or waiting their turn.
fn default_limits(stats: &Stats) -> (usize, usize) {
    // Tasks are queued below max only on a pool that grows when its queue is full.
    let grows_when_full = stats.queued > 0 && stats.pool_size < stats.working_limit;
    let fill = stats.queue_capacity.filter(|&length| grows_when_full && length <= LONGEST_FILL);
    let fill = fill.unwrap_or(0);
    (2 * stats.max_threads + 64 + fill, 16 * stats.max_threads + 1_024 + fill)
}

impl<T> Drop for Window<'_, T> {
    fn drop(&mut self) {
        // A consumer that stops at a panic knows of the failure, and can't know what else had started.
        if self.has_given_panic {
            for member in self.running.values().chain(self.ended.values()) {
                self.batch.ledger().excuse(member.id);
            }
        }
        // Newest first, or a running task that is asked to stop would make way for one that waits.
        for &id in self.running.keys().rev() {
            self.batch.ledger().cancel(id);
        }
    }
}
