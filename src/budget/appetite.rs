//! How much of a CPU one busy thread uses.

use super::round::Span;

/// Old rounds fade once the estimate covers this many seconds and is at least this precise.
const MEMORY: f64 = 1.0;
const PRECISION: f64 = 0.04;
/// A change of load is at least this fraction, and at least this many times the noise.
const LEAST_CHANGE: f64 = 0.1;
const SIGMAS: f64 = 3.3;

/// An average that is long while the load holds, so that the limit doesn't follow noise, and starts
/// again when the load changes, so that the limit follows that at once.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Appetite {
    older: Span,
    /// The latest rounds, for as long as they have been off `older` by much the same. A change too
    /// small to show in one round shows in these together.
    streak: Span,
}

impl Appetite {
    pub(super) fn evidence(self) -> Span {
        self.older + self.streak
    }

    /// Adds a round. True if it shows that the load has changed.
    pub(super) fn add(&mut self, round: Span) -> bool {
        if self.older.time == 0.0 {
            self.older = round;
            return false;
        }
        let goes_on = (0.5..3.0).contains(&(self.shift(round) / self.shift(self.streak)));
        if self.streak.time > 0.0 && !goes_on {
            *self = Self { older: self.evidence(), streak: Span::default() };
        }
        self.streak = self.streak + round;

        let noise = self.streak.noise().hypot(self.older.noise());
        if self.shift(self.streak).abs() > LEAST_CHANGE.max(SIGMAS * noise) {
            // These rounds go too: the change may have come in the middle of one, or be a fluke.
            *self = Self::default();
            return true;
        }
        let evidence = self.evidence();
        if evidence.time > MEMORY && evidence.noise() < PRECISION {
            *self = Self { older: evidence.halved(), streak: Span::default() };
        }
        false
    }

    fn shift(self, span: Span) -> f64 {
        (span.cpus_per_thread() / self.older.cpus_per_thread()).ln()
    }
}
