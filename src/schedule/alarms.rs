//! A pool's alarms, and the timer threads that ring them.
//!
//! Ringing an alarm can reach users' code: the thread factory, a hook, a waker, a `Drop`. So while
//! one thread rings and another alarm is set, a second thread stands by, and steps in if the first
//! is held up for [`GRACE`].
//!
//! The rule, kept under the lock: while an alarm is set, some thread isn't ringing, unless there are
//! [`MOST`], and every sleeping thread wakes by [`State::time_to_ring`].

use std::collections::BTreeMap;
use std::io;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::agenda::{Agenda, Due, Key};
use super::firing::Firing;
use crate::context;
use crate::hooks::contain;
use crate::pool::{Pool, RunState};
use crate::queue::Ticket;
use crate::sync::{self, thread, Arc, Mutex, MutexGuard};
use crate::task::{Fate, Job, Tracked};

/// How long one alarm may hold up the next.
pub(super) const GRACE: Duration = Duration::from_millis(2);
/// Threads beyond these leave when they have nothing to do.
const KEPT: usize = 2;
/// With this many held up, the next alarm waits for one of them.
const MOST: usize = 8;

pub(super) enum Alarm {
    Fire(Arc<Firing>),
    Expire(Ticket),
    /// The task isn't in the queue: a custom policy has it.
    ExpireLoose(Arc<dyn Tracked>),
    Wake(Waker),
}

impl Alarm {
    fn ring(self, pool: &Arc<Pool>) {
        match self {
            Self::Fire(firing) => firing.fire(),
            Self::Expire(ticket) => _ = pool.revoke(ticket, Fate::Expired),
            Self::ExpireLoose(cell) => Job::Tracked(cell).abandon(Fate::Expired),
            Self::Wake(waker) => waker.wake(),
        }
    }
}

/// Until it is first used, it has no thread and no allocation.
#[derive(Default)]
pub(crate) struct Alarms(Mutex<State>);

type ThreadId = u64;

#[derive(Default)]
struct State {
    agenda: Agenda<Alarm>,
    /// Once there is one, there is one until the pool terminates.
    threads: BTreeMap<ThreadId, thread::JoinHandle<()>>,
    last_to_leave: Option<thread::JoinHandle<()>>,
    next_id: ThreadId,
    /// Each with the time at which it will wake by itself.
    sleepers: Vec<(ThreadId, Due, Waker)>,
    ringing: usize,
    /// When the latest ringing will have lasted for [`GRACE`].
    grace_ends: Option<Instant>,
}

impl State {
    /// When a sleeping thread should ring the next alarm. One that is ringing goes first.
    fn time_to_ring(&self) -> Due {
        let grace_ends = self.grace_ends.filter(|_| self.ringing > 0);
        grace_ends.map_or(self.agenda.next_due(), |end| self.agenda.next_due().max(Due::At(end)))
    }

    /// Under the lock, so that no alarm is set on the strength of a spawn that then fails. It is
    /// rare, and runs no users' code.
    fn start_thread(&mut self, pool: &Arc<Pool>) -> io::Result<()> {
        // The owner may have joined the threads already.
        if !pool.ctl().has_reached(RunState::Terminated) {
            let id = self.next_id;
            self.next_id += 1;
            let thread = super::spawn_beside(pool, "timer", move |pool, waker| {
                serve(pool, id, waker);
            })?;
            self.threads.insert(id, thread);
        }
        Ok(())
    }

    fn keep_one_standing_by(&mut self, pool: &Arc<Pool>) {
        let are_all_ringing = self.ringing == self.threads.len();
        if are_all_ringing && self.threads.len() < MOST && self.agenda.next_due() != Due::Never {
            // If it is refused, the alarms wait for a thread that is ringing. None is lost.
            let _ = self.start_thread(pool);
        }
    }
}

/// Makes sure that there is a timer thread. It must succeed before an alarm is set.
pub(super) fn start(pool: &Arc<Pool>) -> io::Result<()> {
    let mut state = pool.alarms.0.lock();
    if state.threads.is_empty() {
        state.start_thread(pool)?;
    }
    Ok(())
}

/// Sets an alarm that outlasts a shutdown.
pub(super) fn set(pool: &Arc<Pool>, due: Due, alarm: Alarm) -> Key {
    add(pool, pool.alarms.0.lock(), due, alarm)
}

/// Sets an alarm for `firing`, unless the pool is shut down.
pub(super) fn set_timer(pool: &Arc<Pool>, due: Due, firing: &Arc<Firing>) -> Option<Key> {
    let state = pool.alarms.0.lock();
    // Asked under the lock, so that `cancel_timers` either sees this alarm or has prevented it.
    (!pool.ctl().is_shut_down()).then(|| add(pool, state, due, Alarm::Fire(firing.clone())))
}

fn add(pool: &Arc<Pool>, mut state: MutexGuard<'_, State>, due: Due, alarm: Alarm) -> Key {
    let key = state.agenda.add(due, alarm);
    state.keep_one_standing_by(pool);
    let time = state.time_to_ring();
    state.sleepers.retain(|(_, until, waker)| {
        if *until > time {
            waker.wake_by_ref();
        }
        *until <= time
    });
    key
}

/// Takes an alarm back, if it hasn't rung.
pub(super) fn unset(pool: &Pool, key: Key) {
    let alarm = pool.alarms.0.lock().agenda.remove(key);
    contain(|| drop(alarm));
}

impl Alarms {
    /// Cancels the timers of a pool that has been shut down. Start deadlines stay.
    pub(crate) fn cancel_timers(&self) {
        let timers = self.0.lock().agenda.remove_all(|alarm| matches!(alarm, Alarm::Fire(_)));
        for alarm in timers {
            if let Alarm::Fire(firing) = alarm {
                firing.cancel();
            }
        }
    }

    /// Waits for the timer threads of a terminated pool to end.
    pub(crate) fn join_threads(&self) {
        let mut state = self.0.lock();
        let threads = std::mem::take(&mut state.threads);
        let last_to_leave = state.last_to_leave.take();
        drop(state);
        for thread in threads.into_values().chain(last_to_leave) {
            let _ = thread.join();
        }
    }
}

/// The body of a timer thread. `waker` unparks it.
fn serve(pool: &Arc<Pool>, id: ThreadId, waker: &Waker) {
    // An alarm may drop the `ThreadPool`, which must not then join this thread.
    context::set_home(pool);
    let lock = || pool.alarms.0.lock();
    let mut state = lock();
    let mut has_just_rung = false;
    while !pool.ctl().has_reached(RunState::Terminated) {
        let now = sync::now();
        let time = if has_just_rung { state.agenda.next_due() } else { state.time_to_ring() };
        has_just_rung = time <= Due::At(now);
        if has_just_rung {
            let alarm = state.agenda.pop().expect("only an alarm can be due");
            state.ringing += 1;
            state.grace_ends = now.checked_add(GRACE);
            state.keep_one_standing_by(pool);
            drop(state);
            contain(|| alarm.ring(pool));
            state = lock();
            state.ringing -= 1;
        } else if state.threads.len() - state.ringing > KEPT {
            // Each joins the one that left before it, so that no handles pile up.
            let this = state.threads.remove(&id);
            let previous = std::mem::replace(&mut state.last_to_leave, this);
            drop(state);
            drop(previous.map(thread::JoinHandle::join));
            return;
        } else {
            state.sleepers.push((id, time, waker.clone()));
            drop(state);
            // A call to `waker` before this is kept as the thread's token.
            sync::park(time.instant());
            state = lock();
            state.sleepers.retain(|sleeper| sleeper.0 != id);
        }
    }
}
