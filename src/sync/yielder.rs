//! Giving way to a submitter or a worker that shares this thread's CPU.

use std::time::{Duration, Instant};

/// A sleep that ends this soon cost more than it saved.
const SHORT: Duration = Duration::from_micros(80);
const SHORT_SLEEPS_IN_A_ROW: u8 = 4;
const SPINS_PER_WAKE: u32 = 4;
/// A yield that lasts this long, and longer than this for each task that it brings, gave the CPU to
/// somebody else.
const LONG: Duration = Duration::from_micros(500);
const LONG_PER_TASK: Duration = Duration::from_micros(20);
/// So none follows for this many times as long.
const REST: u32 = 100;

/// The OS may wake a worker on the submitter's own CPU. It then runs one task, spins in vain, sleeps and
/// is woken for the next. If it yields instead, the submitter gets on, and an idle CPU can take it.
#[derive(Default)]
pub(crate) struct Yielder {
    short_sleeps: u8,
    rests_until: Option<Instant>,
    /// How long the yields of the last spin took, until they have been judged.
    took: Option<Duration>,
}

impl Yielder {
    pub(crate) fn time_sleep<T>(&mut self, sleep: impl FnOnce() -> T) -> T {
        let (start, value) = (Instant::now(), sleep());
        let now = Instant::now();
        let counts = now - start < SHORT && self.is_rested(now);
        self.short_sleeps = if counts { self.short_sleeps.saturating_add(1) } else { 0 };
        value
    }

    /// Says that a submitter has been woken, and so is worth giving way to. False once that has been
    /// tried for as many `spins` as a wake-up should take.
    pub(crate) fn expect_task(&mut self, spins: u32) -> bool {
        let is_worth_it = spins < SPINS_PER_WAKE;
        if is_worth_it && self.is_rested(Instant::now()) {
            self.short_sleeps = SHORT_SLEEPS_IN_A_ROW;
        }
        is_worth_it
    }

    fn is_rested(&self, now: Instant) -> bool {
        self.rests_until.map_or(true, |until| now > until)
    }

    pub(crate) fn is_due(&self) -> bool {
        self.short_sleeps >= SHORT_SLEEPS_IN_A_ROW
    }

    /// Yields, if that is due.
    pub(crate) fn give_way(&mut self) {
        if self.is_due() {
            let start = Instant::now();
            std::thread::yield_now();
            *self.took.get_or_insert(Duration::ZERO) += start.elapsed();
        }
    }

    /// `tasks` came since that spin began.
    pub(crate) fn judge(&mut self, tasks: u64) {
        let Some(took) = self.took.take() else { return };
        let was_wasted =
            took > LONG && took.as_nanos() > LONG_PER_TASK.as_nanos() * u128::from(tasks);
        if was_wasted {
            self.rests_until = Instant::now().checked_add(took * REST);
        }
        if was_wasted || tasks == 0 {
            self.short_sleeps = 0;
        }
    }
}
