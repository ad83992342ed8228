//! How a thread and a future each see a [`Submission`] through: a spin for room, and then a sleep.

use std::mem;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::{Pool, Request, Submission, Verdict};
use crate::sync::{self, Arc, Ordering, Spinner};
use crate::task::Job;

/// The worker that would make room may be waiting for the spinner's CPU.
const LOOKS_PER_YIELD: u32 = 64;
/// How long a thread that finds a long queue full sleeps for half of it to empty, so that it is
/// woken once for many tasks. After that, any room will do.
pub(super) const NAP: Duration = Duration::from_millis(1);

impl Pool {
    #[inline(never)]
    pub(super) fn submit_slowly(
        self: &Arc<Self>,
        job: Job,
        request: Request<'_>,
        was_accepted: bool,
    ) -> Verdict {
        let keeps_open = was_accepted && self.keep_open();
        let mut submission = Submission::new(job, request);
        (submission.naps, submission.was_accepted) = (true, keeps_open);
        let verdict = self.block_on_submit(submission);
        if keeps_open {
            self.let_close();
        }
        verdict
    }

    fn block_on_submit(self: &Arc<Self>, mut submission: Submission) -> Verdict {
        if let Poll::Ready(verdict) = submission.poll(self, None) {
            return verdict;
        }
        if Spinner::spin_on_this_thread(submission.look_for_room(self)) {
            if let Poll::Ready(verdict) = submission.poll_after_spin(self, None) {
                return verdict;
            }
        }
        let parker = sync::Parker::new();
        let waker = Waker::from(parker.clone());
        loop {
            if let Poll::Ready(verdict) = submission.poll(self, Some(&waker)) {
                return verdict;
            }
            parker.park(submission.next_look());
        }
    }
}

impl Submission {
    /// As [`poll`](Self::poll), for a future.
    pub(crate) fn poll_as_future(&mut self, pool: &Arc<Pool>, waker: &Waker) -> Poll<Verdict> {
        let poll = self.poll(pool, Some(waker));
        if !mem::take(&mut self.expects_room) {
            return poll;
        }
        let (mut has_room, gives_up) = (self.look_for_room(pool), sync::now() + NAP);
        Spinner::default().spin(|| has_room() || sync::now() >= gives_up);
        self.poll_after_spin(pool, Some(waker))
    }

    /// Each call says whether as much room has come as it wants.
    fn look_for_room<'p>(&self, pool: &'p Pool) -> impl FnMut() -> bool + 'p {
        let (enough, mut looks) = (self.finished_seen + self.wants as u64, 0);
        move || {
            looks += 1;
            if looks % LOOKS_PER_YIELD == 0 {
                std::thread::yield_now();
            }
            // Relaxed: a hint to try again, which is done under the lock.
            pool.outlet.finished.load(Ordering::Relaxed) >= enough
        }
    }

    fn poll_after_spin(&mut self, pool: &Arc<Pool>, waker: Option<&Waker>) -> Poll<Verdict> {
        self.has_spun = true;
        let poll = self.poll(pool, waker);
        self.has_spun = false;
        poll
    }

    fn next_look(&self) -> Option<Instant> {
        let blocked = self.blocked.filter(|_| self.spawn_wait.is_none())?;
        let nap = (self.wants > 1).then(|| blocked.since + NAP);
        [blocked.gives_up, nap, self.job.as_ref().and_then(Job::deadline)]
            .into_iter()
            .flatten()
            .min()
    }
}
