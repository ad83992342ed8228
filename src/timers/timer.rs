//! One timer, from its place in the schedule into the pool's queue.
//!
//! Whether it runs is decided by who takes its work: a worker, or a cancel. Its stage only says
//! where to tidy up. The pool can't terminate until the timer has a place in it, or never will.

use std::io;
use std::mem;
use std::panic::Location;
use std::task::{Poll, Wake, Waker};
use std::time::Instant;

use super::schedule::{Key, Schedule};
use crate::api::Handle;
use crate::os::prefetch;
use crate::pool::role::{self, Role};
use crate::pool::{route_id, Place, Pool, Request, Route, Submission, Wait, WhenFull};
use crate::sync::{self, contain, Arc, Mutex, MutexGuard};
use crate::task::cell::{Header, Unpublished};
use crate::task::{Ended, Extras, Fate, Job, JoinError, Kind, Runner, Work};

/// A timer, whatever its work.
pub(super) trait AnyTimer: Send + Sync {
    fn is_periodic(&self) -> bool;
    /// Tells its route from every other, if it has one.
    fn route_id(&self) -> Option<usize>;
    /// Takes the submit as far as it goes without waiting. True if it has just found the pool full.
    fn submit(self: Arc<Self>) -> bool;
    /// True if this call is what keeps the task from running.
    fn cancel(&self, is_shutdown: bool) -> bool;
    /// Says that the calling thread waits on the task's cell. A worker mustn't wait for room or a thread.
    fn want(self: Arc<Self>, cell: &Header);
}

/// A timer's work.
pub(super) trait Timed: Work + 'static {
    const IS_PERIODIC: bool;
}

/// It is kept small, since it is freed on another thread, and glibc takes a lock for that past 120 bytes.
pub(super) struct Timer<W> {
    pool: Arc<Pool>,
    route: Option<Box<Route>>,
    key: Key,
    location: &'static Location<'static>,
    /// No lock is taken under `work`, and only `work` under `state`.
    work: Mutex<Option<W>>,
    state: Mutex<State>,
}

struct State {
    stage: Stage,
    want: Option<Box<Want>>,
}

/// A worker's wait for the task.
struct Want {
    lender: (u64, bool),
    cell: usize,
    link: Option<Wait>,
}

enum Stage {
    Pending(Option<Box<Extras>>),
    /// One thread has the submit, and must look again if it has been woken meanwhile.
    Submitting {
        is_woken: bool,
    },
    WaitingForRoom(Box<Submission>),
    Accepted(Place),
    Over,
}

/// Sets a timer for `work`, which comes back if the timer thread can't start or the pool is shut down.
pub(super) fn set<W: Timed>(
    handle: &Handle,
    due: Option<Instant>,
    location: &'static Location<'static>,
    work: W,
) -> Result<Arc<Timer<W>>, (W, Option<io::Error>)> {
    let pool = handle.pool();
    let Some(schedule) = pool.layer::<Schedule>() else { return Err((work, None)) };
    if let Err(error) = schedule.start_thread(pool) {
        return Err((work, Some(error)));
    }
    let stage = Stage::Pending(pool.config.hooks.task.extras(None, None, None).map(Box::new));
    let timer = Arc::new(Timer {
        pool: pool.clone(),
        route: handle.route.clone().map(Box::new),
        key: schedule.key(due),
        location,
        work: Mutex::new(Some(work)),
        state: Mutex::new(State { stage, want: None }),
    });
    if schedule.add(pool, timer.key, timer.clone()) {
        return Ok(timer);
    }
    Err((timer.take_work().expect("nobody else has seen it"), None))
}

impl<W: Timed> Timer<W> {
    fn schedule(&self) -> &Arc<Schedule> {
        self.pool.layer().expect("the timer was set in it")
    }

    fn take_work(&self) -> Option<W> {
        self.work.lock().take()
    }

    /// Takes the work and condemns it in one step, so that whoever finds it gone can tell why.
    fn condemn(&self) -> Option<W> {
        let mut work = self.work.lock();
        if let Some(header) = work.as_ref().and_then(W::header) {
            header.condemn();
        }
        work.take()
    }

    fn begin(self: &Arc<Self>, extras: Option<Box<Extras>>) -> Job {
        // The wait that timings report begins now.
        let restamp = |e: Box<Extras>| Extras { submitted: e.submitted.map(|_| sync::now()), ..*e };
        Job::new(Fired(self.clone()), extras.map(restamp), self.location)
    }

    fn request(&self) -> Request<'_> {
        Request { priority: 0, when_full: WhenFull::Wait, route: self.route.as_deref() }
    }

    /// Gives the stage that the submit has reached.
    fn advance(self: &Arc<Self>, stage: Stage, is_wanted: bool) -> Stage {
        let pool = &self.pool;
        let mut submission = match stage {
            Stage::Pending(extras) => match pool.submit_quickly(self.begin(extras), self.request())
            {
                Ok(place) => return Stage::Accepted(place),
                Err(job) => Box::new(Submission::new(job, self.request())),
            },
            Stage::WaitingForRoom(submission) => submission,
            other => return other,
        };
        submission.was_accepted = !self.schedule().is_over(pool, W::IS_PERIODIC);
        if is_wanted {
            submission.when_full = WhenFull::Overfill;
        }
        match submission.poll(pool, Some(&Waker::from(self.clone()))) {
            // A shutdown that came just before it joined the line has not woken it.
            Poll::Pending
                if submission.was_accepted && self.schedule().is_over(pool, W::IS_PERIODIC) =>
            {
                self.advance(Stage::WaitingForRoom(submission), is_wanted)
            }
            Poll::Pending => Stage::WaitingForRoom(submission),
            Poll::Ready(Ok(Some(place))) => Stage::Accepted(place),
            Poll::Ready(_) => Stage::Over,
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

    /// Takes a timer whose work has gone out of wherever it was.
    fn tidy(&self, stage: Stage) {
        match stage {
            Stage::Pending(extras) => {
                self.schedule().remove(self.key);
                contain(|| drop(extras));
            }
            Stage::WaitingForRoom(mut submission) => submission.cancel(&self.pool),
            Stage::Accepted(place) => _ = self.pool.cancel(place),
            // Whoever has the submit will find that it is over.
            Stage::Submitting { .. } | Stage::Over => {}
        }
    }
}

impl Stage {
    /// Whoever takes the timer out of one of these must [close](Schedule::close_one) it.
    fn is_open(&self) -> bool {
        matches!(self, Self::Pending(_) | Self::WaitingForRoom(_))
    }
}

impl<W: Timed> AnyTimer for Timer<W> {
    fn is_periodic(&self) -> bool {
        W::IS_PERIODIC
    }

    fn route_id(&self) -> Option<usize> {
        self.route.as_deref().map(route_id)
    }

    fn submit(self: Arc<Self>) -> bool {
        let mut state = self.state.lock();
        if !state.stage.is_open() {
            return false;
        }
        let is_first_try = matches!(state.stage, Stage::Pending(_));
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

    fn cancel(&self, is_shutdown: bool) -> bool {
        let pool = &self.pool;
        if pool.is_inherited() || self.work.lock().is_none() {
            return false;
        }
        // The pool must be held before the work is taken, or a worker could run what is left and
        // terminate it before the work is dropped. An open stage keeps the pool open already.
        let (mut state, mut keeps_open) = (self.state.lock(), false);
        if !state.stage.is_open() {
            drop(state);
            keeps_open = pool.keep_open();
            state = self.state.lock();
        }
        let taken = self.condemn().map(|work| (work, mem::replace(&mut state.stage, Stage::Over)));
        drop(state);
        let Some((work, stage)) = taken else {
            if keeps_open {
                pool.let_close();
            }
            return false;
        };
        // Termination waits for this, so a `Drop` or a waker mustn't wait for termination.
        let (is_open, role) = (stage.is_open(), role::enter(pool, Role::Hook));
        if is_shutdown && !W::IS_PERIODIC && matches!(stage, Stage::Pending(_)) {
            pool.count_cancelled();
        }
        self.tidy(stage);
        if let Some(cell) = work.abandon(JoinError::never_ran(Fate::Cancelled)) {
            cell.publish_and_wake();
        }
        drop(role);
        if is_open {
            self.schedule().close_one(pool);
        }
        if keeps_open {
            pool.let_close();
        }
        true
    }

    fn want(self: Arc<Self>, cell: &Header) {
        if self.pool.is_inherited() || !role::holds_any_worker() {
            return;
        }
        if let Err(deadlock) = self.pool.check_route(self.route.as_deref()) {
            deadlock.raise();
        }
        let lender = self.pool.lender_here();
        let mut state = self.state.lock();
        match &mut state.want {
            Some(want) if want.lender == lender => return,
            Some(want) => want.lender = lender,
            None => state.want = Some(Box::new(Want { lender, cell: cell.id(), link: None })),
        }
        if let Stage::Submitting { .. } | Stage::WaitingForRoom(_) = state.stage {
            drop(state);
            self.wake();
        } else {
            self.pass_on_want(state);
        }
    }
}

impl<W: Timed> Wake for Timer<W> {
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
struct Fired<W>(Arc<Timer<W>>);

impl<W: Timed> Work for Fired<W> {
    const KIND: Kind = Kind::Part;

    fn run(self, runner: Runner<'_>) -> Ended {
        match self.0.take_work() {
            Some(work) => work.run(runner),
            // A cancel took it, and tells the handle.
            None => Ended { fate: Fate::Cancelled, cell: None },
        }
    }

    fn abandon(self, why: JoinError) -> Option<Unpublished> {
        self.0.condemn()?.abandon(why)
    }

    fn prefetch(&self) {
        prefetch::for_write(&self.0.work);
        // The reference count.
        prefetch::for_write(Arc::as_ptr(&self.0).cast::<usize>().wrapping_sub(1));
    }

    fn is_awaited(&self) -> bool {
        self.0.work.lock().as_ref().is_some_and(W::is_awaited)
    }
}
