//! Submitting a task that has a deadline to start by.
//!
//! The cell itself refuses to run late. The alarms here only make the expiry prompt.

use std::future::{poll_fn, Future};
use std::pin::pin;
use std::time::Instant;

use super::agenda::{Due, Key};
use super::alarms::{self, Alarm};
use crate::pool::{Pool, Request, Verdict};
use crate::sync::Arc;
use crate::task::{Job, Tracked};

/// As [`Pool::submit`], with an alarm if `cell` has a deadline.
#[inline]
pub(crate) fn submit(pool: &Arc<Pool>, cell: Arc<dyn Tracked>, request: Request) -> Verdict {
    if cell.header().deadline().is_none() {
        return pool.submit(Job::Tracked(cell), request);
    }
    if let Err(error) = alarms::start(pool) {
        return Err((Job::Tracked(cell), pool.turn_away(Some(error))));
    }
    let verdict = pool.submit(Job::Tracked(cell.clone()), request);
    watch(pool, &cell, verdict)
}

/// As [`Pool::submit_async`], with alarms if `cell` has a deadline.
pub(crate) async fn submit_async(
    pool: &Arc<Pool>,
    cell: Arc<dyn Tracked>,
    priority: i32,
) -> Verdict {
    let mut sending = pin!(pool.submit_async(Job::Tracked(cell.clone()), priority));
    let Some(at) = cell.header().deadline().map(|deadline| deadline.at) else {
        return sending.await;
    };
    if let Err(error) = alarms::start(pool) {
        return Err((Job::Tracked(cell), pool.turn_away(Some(error))));
    }
    let mut reminder = None;
    let verdict = poll_fn(|cx| {
        let poll = sending.as_mut().poll(cx);
        reminder = poll.is_pending().then(|| Lease::new(pool, at, Alarm::Wake(cx.waker().clone())));
        poll
    });
    watch(pool, &cell, verdict.await)
}

fn watch(pool: &Arc<Pool>, cell: &Arc<dyn Tracked>, verdict: Verdict) -> Verdict {
    if let (Ok(ticket), Some(deadline)) = (&verdict, cell.header().deadline()) {
        let alarm = ticket.map_or_else(|| Alarm::ExpireLoose(cell.clone()), Alarm::Expire);
        deadline.keep(Box::new(Lease::new(pool, deadline.at, alarm)));
    }
    verdict
}

/// An alarm that is taken back when this is dropped.
struct Lease(Arc<Pool>, Key);

impl Lease {
    fn new(pool: &Arc<Pool>, at: Instant, alarm: Alarm) -> Self {
        Self(pool.clone(), alarms::set(pool, Due::At(at), alarm))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        alarms::unset(&self.0, self.1);
    }
}
