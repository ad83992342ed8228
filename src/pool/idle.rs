//! Idle workers, and how one is called to a task.
//!
//! The rule, kept under the intake lock: while a task is untaken and a worker is parked, some worker
//! is *looking*, which means spinning or called. A submitter calls one only if none is looking, and a
//! worker that takes a task does the same for the tasks behind it. So a busy pool makes no system call.

use std::collections::VecDeque;
use std::time::Instant;

use super::{Intake, Locked, Pool};
use crate::sync::{self, Arc, AtomicBool, Ordering, Spinner, Unparker, Yielder};

const LOOKS_PER_YIELD: u32 = 32;

/// Where one worker sleeps.
pub(super) struct Seat {
    /// Changed only under the intake lock, so Relaxed is enough: the sleeper reads it without the
    /// lock just to see whether the lock is worth taking.
    called: AtomicBool,
    unparker: Unparker,
}

impl Seat {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self { called: AtomicBool::new(false), unparker: Unparker::current() })
    }

    fn is_called(&self) -> bool {
        self.called.load(Ordering::Relaxed)
    }
}

#[derive(Default)]
pub(super) struct Idlers {
    /// The most recently idle is last, and is called first, so that the others can expire.
    parked: VecDeque<Arc<Seat>>,
    /// Workers that have been called and are not back at the intake yet.
    called: usize,
    /// Two at most.
    spinners: u8,
    /// The doorbell has been rung since the last of them began.
    is_rung: bool,
    deadlines_outdated: bool,
}

/// A wake-up that was decided under the lock, to be delivered after it.
#[must_use]
pub(super) enum Call {
    Ring,
    Unpark(Arc<Seat>),
}

impl Idlers {
    /// Sees to it that a worker is looking, if any is idle.
    #[inline(always)]
    pub(super) fn call_one(&mut self) -> Option<Call> {
        match (self.spinners, self.called) {
            (0, 0) => self.call_parked(),
            (0, _) => None,
            _ => (!std::mem::replace(&mut self.is_rung, true)).then_some(Call::Ring),
        }
    }

    /// Has the next `settle` call every parked worker, to work out again how long it may stay.
    /// False if there is none.
    pub(super) fn outdate_deadlines(&mut self) -> bool {
        self.deadlines_outdated = !self.parked.is_empty();
        self.deadlines_outdated
    }

    /// Calls every parked worker if some must retire, or if their deadlines are out of date.
    pub(super) fn call_all_if(&mut self, some_must_retire: bool) -> Vec<Call> {
        if std::mem::take(&mut self.deadlines_outdated) || some_must_retire {
            std::iter::from_fn(|| self.call_parked()).collect()
        } else {
            Vec::new()
        }
    }

    #[inline]
    pub(super) fn call_parked(&mut self) -> Option<Call> {
        let seat = self.parked.pop_back()?;
        seat.called.store(true, Ordering::Relaxed);
        self.called += 1;
        Some(Call::Unpark(seat))
    }

    pub(super) fn parked(&self) -> usize {
        self.parked.len()
    }

    pub(super) fn spinners(&self) -> u8 {
        self.spinners
    }
}

impl Pool {
    /// Unlocks, having made sure that a worker will come for the tasks in the queue.
    #[inline(always)]
    pub(super) fn call_worker(self: &Arc<Self>, mut intake: Locked<'_>) {
        if intake.has_untimed_streak {
            intake.end_untimed_streaks(&mut self.outlet.lock());
        }
        let call = intake.idlers.call_one();
        if call.is_none() && intake.slow_wakes.any() {
            // The worker that the task was promised may be held up.
            self.watch_wakes(&mut intake);
        }
        drop(intake);
        if let Some(call) = call {
            self.deliver(call);
        }
    }

    /// For a sleep that the pool's tasks end before they have run out, so that this thread can add more.
    /// If they do run out, it is waiting for a CPU, and the workers give way to it and stay awake.
    pub(crate) fn sleep_as_feeder<T>(&self, sleep: impl FnOnce() -> T) -> T {
        self.feeders.fetch_add(1, Ordering::Relaxed);
        let value = sleep();
        self.feeders.fetch_sub(1, Ordering::Relaxed);
        value
    }

    /// Whether a submitter is likely to be on its way back from a sleep.
    pub(super) fn expects_submitter(&self, intake: &Intake) -> bool {
        intake.line.has_woken() || self.feeders.load(Ordering::Relaxed) > 0
    }

    pub(super) fn deliver(&self, call: Call) {
        match call {
            // Relaxed: the spinner reads the queue under the lock, whatever it sees here.
            Call::Ring => self.doorbell.store(true, Ordering::Relaxed),
            Call::Unpark(seat) => seat.unparker.unpark(),
        }
    }

    /// Spins, unlocked, until the doorbell rings or `spinner` gives up.
    pub(super) fn spin<'p>(
        &'p self,
        mut intake: Locked<'p>,
        spinner: &mut Spinner,
        yielder: &mut Yielder,
    ) -> Locked<'p> {
        let before = intake.counters.submitted;
        intake.idlers.spinners += 1;
        intake.idlers.is_rung = false;
        self.doorbell.store(false, Ordering::Relaxed);
        drop(intake);
        yielder.give_way();
        let mut looks = 0;
        spinner.spin(|| {
            looks += 1;
            if looks % LOOKS_PER_YIELD == 0 {
                yielder.give_way();
            }
            self.doorbell.load(Ordering::Relaxed)
        });
        let mut intake = self.lock();
        intake.idlers.spinners -= 1;
        yielder.judge(intake.counters.submitted - before);
        intake
    }

    /// Sleeps among `idlers`, unlocked, until `seat` is called or `deadline` passes.
    pub(super) fn park<'p>(
        &'p self,
        mut intake: Locked<'p>,
        idlers: fn(&mut Intake) -> &mut Idlers,
        seat: &Arc<Seat>,
        deadline: Option<Instant>,
    ) -> Locked<'p> {
        seat.called.store(false, Ordering::Relaxed);
        idlers(&mut intake).parked.push_back(seat.clone());
        drop(intake);
        loop {
            sync::park(deadline);
            if seat.is_called() || deadline.is_some_and(|deadline| sync::now() >= deadline) {
                break;
            }
        }
        let mut intake = self.lock();
        let idlers = idlers(&mut intake);
        // Asked again under the lock, since a call may have come just as the time ran out.
        if seat.is_called() {
            idlers.called -= 1;
        } else if let Some(index) = idlers.parked.iter().position(|other| Arc::ptr_eq(other, seat))
        {
            idlers.parked.remove(index);
        }
        intake
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_parked() -> (Idlers, [Arc<Seat>; 2]) {
        let seats = [Seat::new(), Seat::new()];
        (Idlers { parked: seats.clone().into(), ..Idlers::default() }, seats)
    }

    #[test]
    fn the_newest_sleeper_is_called_and_no_other_while_it_is_on_its_way() {
        let (mut idlers, [older, newer]) = two_parked();
        assert!(matches!(idlers.call_one(), Some(Call::Unpark(_))));
        assert!(idlers.call_one().is_none());
        assert!(newer.is_called() && !older.is_called());
    }

    #[test]
    fn spinners_are_rung_once_in_place_of_any_sleeper() {
        let (mut idlers, seats) = two_parked();
        idlers.spinners = 2;
        assert!(matches!(idlers.call_one(), Some(Call::Ring)));
        assert!(idlers.call_one().is_none());
        assert!(!seats.iter().any(|seat| seat.is_called()));
    }
}
