//! A pool's timers in order of time, behind one alarm.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::mem;
// A gauge and a hint. Nothing is read on the strength of either, so the models needn't see them.
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::pending::Pending;
use super::timer::Timer;
use crate::pool::{route_id, Alarm, Event, Layer, Pool, RunState, Stats};
use crate::queue::Sorted;
use crate::sync::{self, Arc, AtomicU32, Mutex, Ordering};

/// The most timers that one ring submits, so that the pool's other alarms get their turn.
const STEP: usize = 256;
/// How many timers ahead the cache lines are asked for.
const AHEAD: usize = 4;
/// How soon the next ring may follow, so that timers that fall close together share one wake-up.
const PAUSE: Duration = Duration::from_millis(1);
/// With this many still to submit, a ring that finds the pool full gives the workers a moment. If the
/// tasks are tiny, that saves each timer a wait in line.
const CROWD: usize = 16;
const NAP: Duration = Duration::from_micros(200);

/// The time at which a timer is due, in nanoseconds from the schedule's start, and a number that keeps
/// timers which are due together in the order in which they were made.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key(u64, u64);

/// More than five centuries off.
const NEVER: u64 = u64::MAX;

pub(crate) struct Schedule {
    /// Taken before the pool's locks.
    state: Mutex<State>,
    /// Timers whose submits are to be begun, or gone on with now that they have been woken. It has a
    /// lock of its own, so that a ring holds up those who set timers only once.
    due: Mutex<Due>,
    start: Instant,
    /// Timers that are yet to get a place in the pool, or to be cancelled. They keep it open together.
    open: AtomicU32,
    pending: AtomicUsize,
    has_thread: AtomicBool,
    cancels_at_shutdown: bool,
}

#[derive(Default)]
struct State {
    /// Not a heap, so that a cancel is logarithmic and leaves nothing behind.
    pending: Sorted<Key, Pending>,
    last_number: u64,
    /// The time by which the alarm is sure to ring.
    alarm: Option<Instant>,
}

type Timers = VecDeque<Arc<Timer>>;

#[derive(Default)]
struct Due {
    timers: Timers,
    /// The routes that a thread is submitting on, each with the timers that another has left to it. A
    /// second thread steps in whenever the first is slow, and mustn't overtake it on a route.
    busy: BTreeMap<usize, Timers>,
}

impl Schedule {
    pub(crate) fn new(cancels_at_shutdown: bool) -> Arc<Self> {
        let (state, due, pending, has_thread) = Default::default();
        Arc::new(Self {
            state,
            due,
            start: sync::now(),
            open: AtomicU32::new(0),
            pending,
            has_thread,
            cancels_at_shutdown,
        })
    }

    fn nanos(&self, time: Instant) -> u64 {
        time.saturating_duration_since(self.start).as_nanos().try_into().unwrap_or(NEVER)
    }

    fn due(&self, key: Key) -> Option<Instant> {
        self.start.checked_add(Duration::from_nanos(key.0)).filter(|_| key.0 != NEVER)
    }

    /// For each timer that was added, once it has a place in the pool or never will. It may run users' code.
    pub(super) fn close_one(&self, pool: &Arc<Pool>) {
        if self.open.fetch_sub(1, Ordering::AcqRel) == 1 {
            pool.let_close();
        }
    }

    /// It must succeed before a timer is added.
    pub(super) fn start_thread(&self, pool: &Arc<Pool>) -> io::Result<()> {
        if !self.has_thread.load(Relaxed) {
            pool.start_timer_thread()?;
            self.has_thread.store(true, Relaxed);
        }
        Ok(())
    }

    /// Whether a shutdown has put an end to timers of this kind.
    pub(super) fn is_over(&self, pool: &Pool, is_periodic: bool) -> bool {
        let ctl = pool.ctl();
        ctl.is_shut_down() && (is_periodic || self.cancels_at_shutdown || ctl.is_cancelling())
    }

    /// The timer comes back if the pool takes none such from this thread.
    #[inline]
    pub(super) fn add(
        self: &Arc<Self>,
        pool: &Arc<Pool>,
        due: Option<Instant>,
        timer: Pending,
    ) -> Result<Key, Pending> {
        let nanos = due.map_or(NEVER, |due| self.nanos(due));
        let mut state = self.state.lock();
        // Asked under the lock, so that `on_event` either sees this timer or has prevented it.
        if !pool.is_open_to_caller() || self.is_over(pool, timer.is_periodic()) {
            return Err(timer);
        }
        // The pool can't terminate before `on_event` has had this lock, so this can't be too late.
        if self.open.fetch_add(1, Ordering::AcqRel) == 0 {
            pool.keep_open();
        }
        state.last_number += 1;
        let key = Key(nanos, state.last_number);
        state.pending.insert(key, timer);
        self.pending.store(state.pending.len(), Relaxed);
        match due.filter(|_| nanos != NEVER) {
            Some(due) => self.ring_by(pool, &mut state, due),
            None if pool.ctl().is_shut_down() => {
                drop(state);
                self.cancel_hopeless(pool);
            }
            None => {}
        }
        Ok(key)
    }

    /// Takes out a timer that isn't due yet, and condemns it in one step, so that whoever finds it
    /// gone can tell why.
    #[inline]
    pub(super) fn withdraw(&self, key: Key) -> Option<Pending> {
        let mut state = self.state.lock();
        let timer = state.pending.remove(key)?;
        // Timers are mostly cancelled in the order in which they were set.
        state.pending.upcoming(AHEAD).into_iter().for_each(|later| later.job.prefetch());
        timer.job.condemn();
        self.pending.store(state.pending.len(), Relaxed);
        Some(timer)
    }

    /// `None` if the timer has left the schedule.
    pub(super) fn with_pending<T>(
        &self,
        key: Key,
        visit: impl FnOnce(&mut Pending) -> T,
    ) -> Option<T> {
        self.state.lock().pending.get_mut(key).map(visit)
    }

    /// Has a timer thread go on with a submit that was waiting. Going on with it in the waker could
    /// put the thread factory on a worker that counts as free.
    pub(super) fn resume(self: &Arc<Self>, pool: &Arc<Pool>, timer: Arc<Timer>) {
        let mut due = self.due.lock();
        due.timers.push_back(timer);
        let is_first = due.timers.len() == 1;
        drop(due);
        if pool.ctl().has_reached(RunState::Tidying) {
            self.forget_due();
        } else if is_first {
            self.ring_by(pool, &mut self.state.lock(), sync::now());
        }
    }

    /// A timer that was cancelled while it was due refers to the pool, and no ring may follow.
    fn forget_due(&self) {
        let _dropped_after_the_lock = mem::take(&mut self.due.lock().timers);
    }

    /// For a thread that has made `route` busy.
    fn submit_followers(&self, route: usize) {
        loop {
            let mut due = self.due.lock();
            let Some(timer) = due.busy.get_mut(&route).and_then(Timers::pop_front) else {
                due.busy.remove(&route);
                return;
            };
            drop(due);
            timer.submit();
        }
    }

    fn ring_by(self: &Arc<Self>, pool: &Arc<Pool>, state: &mut State, at: Instant) {
        if state.alarm.map_or(true, |alarm| at < alarm) {
            state.alarm = Some(at);
            pool.set_alarm(self, at);
        }
    }

    /// Cancels the timers that a pool which is shut down will never run.
    fn cancel_hopeless(&self, pool: &Arc<Pool>) {
        let is_hopeless =
            |key: Key, timer: &Pending| key.0 == NEVER || self.is_over(pool, timer.is_periodic());
        let hopeless = self.state.lock().pending.keys_where(is_hopeless);
        // One at a time, so that the rest can still be cancelled while one is being dropped.
        for timer in hopeless.into_iter().filter_map(|key| self.withdraw(key)) {
            if !timer.is_periodic() {
                pool.count_cancelled();
            }
            timer.abandon(pool, self);
        }
    }
}

impl Alarm for Schedule {
    fn ring(self: Arc<Self>, pool: &Arc<Pool>) {
        let now = sync::now();
        let (nanos, mut state, mut due) = (self.nanos(now), self.state.lock(), self.due.lock());
        let timers = &mut due.timers;
        let first = std::iter::from_fn(|| state.pending.pop_if(|key| key.0 <= nanos));
        // Their cells were made long ago, on another thread.
        let first = first.map(|(_, timer)| timer).inspect(|timer| timer.job.prefetch());
        let first: Vec<_> = first.take(STEP.saturating_sub(timers.len())).collect();
        timers.extend(first.into_iter().map(|timer| Timer::new(pool, timer)));
        self.pending.store(state.pending.len(), Relaxed);
        let count = timers.len();
        drop(due);
        // The alarm is set again first, since a submit can be stuck in users' code.
        let next = state.pending.first().and_then(|(key, _)| self.due(key));
        let next = if count > 1 { Some(now) } else { next.map(|at| at.max(now + PAUSE)) };
        state.alarm = None;
        next.into_iter().for_each(|at| self.ring_by(pool, &mut state, at));
        drop(state);

        let mut has_napped = false;
        for _ in 0..STEP {
            let mut due = self.due.lock();
            let Some(timer) = due.timers.pop_front() else { return due.timers.shrink_to(STEP) };
            let (is_crowd, route) = (due.timers.len() >= CROWD, timer.route().map(route_id));
            if let Some(followers) = route.and_then(|route| due.busy.get_mut(&route)) {
                followers.push_back(timer);
                continue;
            }
            due.busy.extend(route.map(|route| (route, Timers::new())));
            drop(due);
            let is_full = timer.submit();
            route.into_iter().for_each(|route| self.submit_followers(route));
            if is_full && is_crowd && !mem::replace(&mut has_napped, true) {
                sync::park(sync::deadline_after(NAP));
            }
        }
        self.ring_by(pool, &mut self.state.lock(), now);
    }
}

impl Layer for Schedule {
    fn on_event(self: Arc<Self>, pool: &Arc<Pool>, event: Event<'_>) {
        match event {
            Event::ShutDown => self.cancel_hopeless(pool),
            Event::Terminating => self.forget_due(),
            _ => {}
        }
    }

    fn report(&self, stats: &mut Stats) {
        stats.pending_timers = self.pending.load(Relaxed);
    }
}
