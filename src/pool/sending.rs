//! A submit that waits without holding a thread, and that can be put down and taken up again.

use std::future::poll_fn;
use std::io;
use std::task::{ready, Poll, Waker};
use std::time::Instant;

use super::submission::{Progress, Submission};
use super::{Pool, Request, Until, Verdict, Wait, WhenFull};
use crate::sync::Arc;
use crate::task::{Fate, Job};
use crate::{context, observe};

/// It is counted at its first poll, and as cancelled if it is then dropped without a verdict.
pub(crate) struct Sending {
    pool: Arc<Pool>,
    priority: i32,
    job: Option<Job>,
    /// `None` until it has had to wait.
    wait: Option<Wait<Arc<Pool>>>,
    // What a `Submission` keeps between waits.
    blocked: Option<Option<Instant>>,
    spawn_error: Option<io::Error>,
}

impl Pool {
    /// A job with a deadline expires at the first poll after it. The caller sees that one comes.
    pub(crate) async fn submit_async(self: &Arc<Self>, job: Job, priority: i32) -> Verdict {
        let mut sending = Sending::new(self, job, priority);
        poll_fn(|cx| sending.poll(cx.waker())).await
    }
}

impl Sending {
    pub(crate) fn new(pool: &Arc<Pool>, job: Job, priority: i32) -> Self {
        let (pool, job) = (pool.clone(), Some(job));
        Self { pool, priority, job, wait: None, blocked: None, spawn_error: None }
    }

    pub(crate) fn poll(&mut self, waker: &Waker) -> Poll<Verdict> {
        let pool = &self.pool;
        loop {
            if let (Some(wait), Some(job)) = (&mut self.wait, &self.job) {
                // It may have passed to one of the pool's own threads, which never wait for room.
                let is_excused = job.is_late() || wait.is_for_room() && context::is_inside(pool);
                if !is_excused {
                    ready!(wait.poll_with(waker));
                }
                wait.leave();
            }
            let job = self.job.take().expect("a submit isn't polled after its verdict");
            let mut submission = Submission {
                pool,
                request: Request { priority: self.priority, when_full: WhenFull::Wait },
                blocked: self.blocked,
                spawn_error: self.spawn_error.take(),
            };
            let mut intake = pool.lock();
            intake.counters.submitted += u64::from(self.wait.is_none());
            match submission.advance(intake, job) {
                Progress::Done(verdict) => return Poll::Ready(observe::judged(pool, verdict)),
                Progress::Wait(job, until) => {
                    self.job = Some(job);
                    (self.blocked, self.spawn_error) = (submission.blocked, submission.spawn_error);
                    let new = || Wait::new(pool.clone(), Until::Room);
                    self.wait.get_or_insert_with(new).again(until);
                }
            }
        }
    }

    /// Leaves the line until the next poll, which goes back to the same place. Otherwise it could be
    /// offered room while nobody polls it, and those behind it would sleep on.
    pub(crate) fn step_aside(&mut self) {
        if let Some(wait) = &mut self.wait {
            wait.leave();
        }
    }
}

impl Drop for Sending {
    fn drop(&mut self) {
        if self.wait.is_some() && self.job.is_some() {
            self.pool.lock().counters.fates.record(Fate::Cancelled);
        }
    }
}
