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

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    use std::sync::RwLock;
    use std::task::Wake;

    use super::*;
    use crate::observe::Probe;
    use crate::task::{Cell, Origin};
    use crate::{Settings, ThreadPool};

    #[derive(Default)]
    struct Bell(AtomicBool);

    impl Wake for Bell {
        fn wake(self: Arc<Self>) {
            self.0.store(true, SeqCst);
        }
    }

    fn poll(sending: &mut Sending) -> Poll<bool> {
        sending.poll(&Arc::new(Bell::default()).into()).map(|verdict| verdict.is_ok())
    }

    /// Runs `test` on a full hand-off pool of one thread. It is given a way to make submits whose
    /// tasks outlast it, and a way to let the running task finish.
    fn on_a_full_pool(test: impl FnOnce(&ThreadPool, &dyn Fn(Origin) -> Sending, &dyn Fn())) {
        let owner = ThreadPool::builder().threads(1).queue_capacity(0).build().unwrap();
        let (release, held) = std::sync::mpsc::channel::<()>();
        owner.execute(move || _ = held.recv()).unwrap();
        let gate = Arc::new(RwLock::new(()));
        let _closed = gate.write().unwrap();
        let sending = |origin| {
            let gate = gate.clone();
            let cell = Cell::new(move || drop(gate.read()), origin, Probe::new(&owner.pool));
            Sending::new(&owner.pool, Job::Tracked(Arc::new(cell)), 0)
        };
        let finish = || {
            release.send(()).unwrap();
            assert!(owner.wait_idle_timeout(std::time::Duration::from_secs(30)));
        };
        test(&owner, &sending, &finish);
    }

    #[test]
    fn one_that_steps_aside_leaves_the_room_to_the_next() {
        on_a_full_pool(|owner, sending, _| {
            let (mut first, mut second) = (sending(Origin::Pinned), sending(Origin::Pinned));
            let bell = Arc::new(Bell::default());
            assert!(
                poll(&mut first).is_pending() && second.poll(&bell.clone().into()).is_pending()
            );
            first.step_aside();
            owner.reconfigure(Settings::new().queue_capacity(1)).unwrap();
            assert!(bell.0.load(SeqCst));
        });
    }

    #[test]
    fn an_overtaken_task_keeps_its_turn_whoever_comes_meanwhile() {
        on_a_full_pool(|_, sending, finish| {
            let mut overtaker = sending(Origin::Submit);
            let [mut first, mut newcomer] = [Origin::Pinned; 2].map(sending);
            // Enough that some are still in line, however often the finish settles.
            let mut line = [Origin::Pinned; 16].map(sending);
            for waiting in [&mut overtaker, &mut first].into_iter().chain(&mut line) {
                assert!(poll(waiting).is_pending());
            }
            finish();
            assert_eq!(poll(&mut overtaker), Poll::Ready(true));
            assert!(poll(&mut newcomer).is_pending());
            assert_eq!(poll(&mut first), Poll::Ready(true));
        });
    }
}
