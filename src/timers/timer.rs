//! A timer that is due, on its way into the pool's queue.
//!
//! Whether it runs is decided by who takes its work: a worker, or a cancel. Its stage only says
//! where to tidy up. The pool can't terminate until the timer has a place in it, or never will.

use std::mem;
use std::panic::Location;
use std::task::{Poll, Wake, Waker};

use super::pending::{Options, Pending};
use super::schedule::Schedule;
use crate::os::prefetch;
use crate::pool::role::{self, Role};
use crate::pool::{Place, Pool, Request, Route, Submission, Wait, WhenFull};
use crate::sync::{self, contain, Arc, Mutex, MutexGuard};
use crate::task::cell::{Header, Unpublished};
use crate::task::{Ended, Extras, Fate, Job, JoinError, Kind, Runner, Work};

/// It is kept small, since it is freed on another thread, and glibc takes a lock for that past 120 bytes.
pub(super) struct Timer {
    pool: Arc<Pool>,
    route: Option<Box<Route>>,
    is_periodic: bool,
    /// No lock is taken under it, but for its cell's as it is made.
    state: Mutex<State>,
}

struct State {
    work: Option<Job>,
    stage: Stage,
    want: Option<Box<Want>>,
}

/// A worker's wait for the task.
pub(super) struct Want {
    lender: (u64, bool),
    cell: usize,
    link: Option<Wait>,
}

impl Want {
    /// False if it was known already.
    pub(super) fn note(want: &mut Option<Box<Self>>, lender: (u64, bool), cell: &Header) -> bool {
        match want {
            Some(want) => return mem::replace(&mut want.lender, lender) != lender,
            None => *want = Some(Box::new(Self { lender, cell: cell.id(), link: None })),
        }
        true
    }
}

enum Stage {
    Due(&'static Location<'static>, Option<Box<Extras>>),
    /// One thread has the submit, and must look again if it has been woken meanwhile.
    Submitting {
        is_woken: bool,
    },
    WaitingForRoom(Box<Submission>),
    Accepted(Place),
    Over,
}

impl Stage {
    /// Whoever takes the timer out of one of these must [close](Schedule::close_one) it.
    fn is_open(&self) -> bool {
        matches!(self, Self::Due(..) | Self::WaitingForRoom(_))
    }
}

impl State {
    /// Takes the work and condemns it in one step, so that whoever finds it gone can tell why.
    fn condemn(&mut self) -> Option<Job> {
        self.work.iter().for_each(Job::condemn);
        self.work.take()
    }
}

impl Timer {
    /// Leaves the timer on its task's cell, if anybody could look for it there. This runs no user code.
    pub(super) fn new(pool: &Arc<Pool>, timer: Pending) -> Arc<Self> {
        let Pending { job, options } = timer;
        let Options { is_periodic, route, extras, want } = options.map(|o| *o).unwrap_or_default();
        let stage = Stage::Due(job.label().location, extras.map(Box::new));
        let make = |work| {
            let (route, state) = (route.map(Box::new), Mutex::new(State { work, stage, want }));
            Arc::new(Self { pool: pool.clone(), route, is_periodic, state })
        };
        let Some(cell) = job.header().filter(|cell| is_periodic || cell.is_awaited()) else {
            return make(Some(job));
        };
        let timer = make(None);
        // The cell is reached through the job, so that goes in last.
        let mut state = timer.state.lock();
        cell.attach(timer.clone());
        state.work = Some(job);
        drop(state);
        timer
    }

    /// That of a task which has fallen due, and has yet to end.
    pub(super) fn of(cell: &Header) -> Option<Arc<Self>> {
        cell.attachment()?.downcast().ok()
    }

    pub(super) fn route(&self) -> Option<&Route> {
        self.route.as_deref()
    }

    fn schedule(&self) -> &Arc<Schedule> {
        self.pool.layer().expect("the timer was set in it")
    }

    fn request(&self) -> Request<'_> {
        Request { priority: 0, when_full: WhenFull::Wait, route: self.route() }
    }

    /// Takes the submit as far as it goes without waiting. True if it has just found the pool full.
    pub(super) fn submit(self: Arc<Self>) -> bool {
        let mut state = self.state.lock();
        if !state.stage.is_open() {
            return false;
        }
        let is_first_try = matches!(state.stage, Stage::Due(..));
        let stage = mem::replace(&mut state.stage, Stage::Submitting { is_woken: false });
        let is_wanted = state.want.is_some();
        drop(state);

        let next = self.advance(stage, is_wanted);
        let is_waiting = next.is_open();
        let mut state = self.state.lock();
        let Stage::Submitting { is_woken } = state.stage else {
            drop(state);
            self.tidy(next);
            self.schedule().close_one(&self.pool);
            return false;
        };
        state.stage = next;
        self.pass_on_want(state);
        if !is_waiting {
            self.schedule().close_one(&self.pool);
        } else if is_woken {
            self.wake();
        }
        is_first_try && is_waiting
    }

    /// Gives the stage that the submit has reached.
    fn advance(self: &Arc<Self>, stage: Stage, is_wanted: bool) -> Stage {
        let pool = &self.pool;
        let mut submission = match stage {
            Stage::Due(location, extras) => {
                // The wait that timings report begins now.
                let extras = extras
                    .map(|e| Extras { submitted: e.submitted.map(|_| sync::Moment::now()), ..*e });
                let job = Job::new(Fired(self.clone()), extras, location);
                match pool.submit_quickly(job, self.request()) {
                    Ok(place) => return Stage::Accepted(place),
                    Err(job) => Box::new(Submission::new(job, self.request())),
                }
            }
            Stage::WaitingForRoom(submission) => submission,
            other => return other,
        };
        submission.was_accepted = !self.schedule().is_over(pool, self.is_periodic);
        if is_wanted {
            submission.when_full = WhenFull::Overfill;
        }
        match submission.poll(pool, Some(&Waker::from(self.clone()))) {
            // A shutdown that came just before it joined the line has not woken it.
            Poll::Pending
                if submission.was_accepted && self.schedule().is_over(pool, self.is_periodic) =>
            {
                self.advance(Stage::WaitingForRoom(submission), is_wanted)
            }
            Poll::Pending => Stage::WaitingForRoom(submission),
            Poll::Ready(Ok(Some(place))) => Stage::Accepted(place),
            Poll::Ready(_) => Stage::Over,
        }
    }

    /// See [`pending::want`](super::pending::want).
    pub(super) fn want(self: Arc<Self>, lender: (u64, bool), cell: &Header) {
        let mut state = self.state.lock();
        if !Want::note(&mut state.want, lender, cell) {
            return;
        }
        if let Stage::Submitting { .. } | Stage::WaitingForRoom(_) = state.stage {
            drop(state);
            self.wake();
        } else {
            self.pass_on_want(state);
        }
    }

    /// Unlocks, and tells the pool if the task has a place and a worker that waits for it.
    #[inline]
    fn pass_on_want(&self, state: MutexGuard<'_, State>) {
        let (&Stage::Accepted(place), Some(want)) = (&state.stage, &state.want) else { return };
        let (lender, cell) = (want.lender, want.cell);
        drop(state);
        self.pool.lend(lender, place);
        let mut link = self.pool.link(cell, place);
        if let Some(want) = &mut self.state.lock().want {
            mem::swap(&mut want.link, &mut link);
        };
    }

    /// True if this call is what keeps the task from running.
    pub(super) fn cancel(&self) -> bool {
        let pool = &self.pool;
        // The pool must be held before the work is taken, or a worker could run what is left and
        // terminate it before the work is dropped.
        let keeps_open = pool.keep_open();
        let mut state = self.state.lock();
        let taken = state.condemn().map(|work| (work, mem::replace(&mut state.stage, Stage::Over)));
        drop(state);
        let is_taken = taken.is_some();
        if let Some((work, stage)) = taken {
            // Termination waits for this, so a `Drop` or a waker mustn't wait for termination.
            let (is_open, role) = (stage.is_open(), role::enter(pool, Role::Hook));
            self.tidy(stage);
            work.abandon(JoinError::never_ran(Fate::Cancelled));
            drop(role);
            if is_open {
                self.schedule().close_one(pool);
            }
        }
        if keeps_open {
            pool.let_close();
        }
        is_taken
    }

    /// Takes a timer whose work has gone out of wherever it was.
    fn tidy(&self, stage: Stage) {
        match stage {
            Stage::Due(_, extras) => contain(|| drop(extras)),
            Stage::WaitingForRoom(mut submission) => submission.cancel(&self.pool),
            Stage::Accepted(place) => _ = self.pool.cancel(place),
            // Whoever has the submit will find that it is over.
            Stage::Submitting { .. } | Stage::Over => {}
        }
    }
}

impl Wake for Timer {
    fn wake(self: Arc<Self>) {
        let mut state = self.state.lock();
        match &mut state.stage {
            Stage::Submitting { is_woken } => *is_woken = true,
            Stage::WaitingForRoom(_) => {
                drop(state);
                self.schedule().resume(&self.pool, self.clone());
            }
            _ => {}
        }
    }
}

/// What the pool is given when a timer is due.
struct Fired(Arc<Timer>);

impl Work for Fired {
    const KIND: Kind = Kind::Part;

    fn run(self, runner: Runner<'_>) -> Ended {
        let work = self.0.state.lock().work.take();
        // If a cancel took it, that tells the handle.
        work.map_or(Ended { fate: Fate::Cancelled, cell: None }, |work| work.run(&runner))
    }

    fn abandon(self, why: JoinError) -> Option<Unpublished> {
        let work = self.0.state.lock().condemn();
        work?.drop_unrun(why)
    }

    fn prefetch(&self) {
        prefetch::all_for_write(&self.0.state);
        // The reference count.
        prefetch::for_write(Arc::as_ptr(&self.0).cast::<usize>().wrapping_sub(1));
    }

    fn is_awaited(&self) -> bool {
        self.0.state.lock().work.as_ref().is_some_and(Job::is_awaited)
    }
}
