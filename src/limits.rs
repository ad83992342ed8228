//! Settings with their defaults filled in, checked against each other.

use std::time::Duration;

use crate::config_error::Problem;
use crate::{Admission, ConfigError, Settings, MAX_THREADS};

const DEFAULT_MAX: usize = 256;
const DEFAULT_CAPACITY: usize = 1_024;
const DEFAULT_KEEP_ALIVE: Duration = Duration::from_secs(60);

/// Always valid: `1 <= max <= MAX_THREADS`, `core <= max`, and max can be reached.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) admission: Admission,
    pub(crate) core: usize,
    pub(crate) max: usize,
    pub(crate) keep_alive: Duration,
    pub(crate) core_threads_time_out: bool,
    pub(crate) capacity: Option<usize>,
    /// Whether the user chose the value. One that they didn't gives way to one that they did, so
    /// that no error ever hangs on the machine's CPU count.
    core_is_chosen: bool,
    max_is_chosen: bool,
}

impl Limits {
    pub(crate) fn new(
        admission: Admission,
        settings: &Settings,
        cpus: usize,
    ) -> Result<Self, ConfigError> {
        let defaults = Self {
            admission,
            core: cpus.min(MAX_THREADS),
            max: DEFAULT_MAX,
            keep_alive: DEFAULT_KEEP_ALIVE,
            core_threads_time_out: false,
            capacity: Some(DEFAULT_CAPACITY),
            core_is_chosen: false,
            max_is_chosen: false,
        };
        defaults.changed_by(settings)
    }

    pub(crate) fn changed_by(&self, settings: &Settings) -> Result<Self, ConfigError> {
        let mut new = Self {
            admission: self.admission,
            core: settings.core_threads.unwrap_or(self.core),
            max: settings.max_threads.unwrap_or(self.max),
            keep_alive: settings.keep_alive.unwrap_or(self.keep_alive),
            core_threads_time_out: settings
                .core_threads_time_out
                .unwrap_or(self.core_threads_time_out),
            capacity: settings.queue_capacity.unwrap_or(self.capacity),
            core_is_chosen: self.core_is_chosen || settings.core_threads.is_some(),
            max_is_chosen: self.max_is_chosen || settings.max_threads.is_some(),
        };
        match (new.core_is_chosen, new.max_is_chosen, new.stays_at_core()) {
            (_, false, true) => new.max = new.core.max(1),
            (_, false, false) => new.max = new.max.max(new.core),
            (false, true, true) => new.core = new.max,
            (false, true, false) => new.core = new.core.min(new.max),
            (true, true, _) => {}
        }
        new.check()?;
        Ok(new)
    }

    /// A standard pool grows past core only when its queue is full, and this one never is.
    fn stays_at_core(&self) -> bool {
        self.admission == Admission::Standard && self.capacity.is_none()
    }

    fn check(&self) -> Result<(), Problem> {
        let Self { core, max, .. } = *self;
        if max == 0 {
            Err(Problem::ZeroMax)
        } else if max > MAX_THREADS {
            let setting = if self.max_is_chosen { "max_threads" } else { "core_threads" };
            Err(Problem::TooManyThreads { setting, threads: max })
        } else if core > max {
            Err(Problem::CoreAboveMax { core, max })
        } else if self.stays_at_core() && max > core.max(1) {
            Err(Problem::UnreachableMax { core, max })
        } else {
            Ok(())
        }
    }

    /// Whether an idle worker would expire at the same moment under both.
    pub(crate) fn expires_like(&self, other: &Self) -> bool {
        (self.core, self.keep_alive, self.core_threads_time_out)
            == (other.core, other.keep_alive, other.core_threads_time_out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn threads(admission: Admission, settings: Settings, cpus: usize) -> (usize, usize) {
        let limits = Limits::new(admission, &settings, cpus).unwrap();
        (limits.core, limits.max)
    }

    #[test]
    fn a_default_gives_way_to_a_chosen_value() {
        let eager = |settings, cpus| threads(Admission::Eager, settings, cpus);
        assert_eq!(eager(Settings::new(), 8), (8, 256));
        assert_eq!(eager(Settings::new(), 512), (512, 512));
        assert_eq!(eager(Settings::new().max_threads(4), 8), (4, 4));
        assert_eq!(eager(Settings::new().core_threads(300), 8), (300, 300));
    }

    #[test]
    fn with_an_unbounded_standard_queue_one_count_gives_the_other() {
        let fixed =
            |settings: Settings| threads(Admission::Standard, settings.unbounded_queue(), 8);
        assert_eq!(fixed(Settings::new()), (8, 8));
        assert_eq!(fixed(Settings::new().max_threads(20)), (20, 20));
        assert_eq!(fixed(Settings::new().core_threads(3)), (3, 3));
        assert_eq!(fixed(Settings::new().core_threads(0)), (0, 1));
    }

    #[test]
    fn no_run_of_changes_is_valid_on_one_machine_and_not_on_another() {
        let counts = [0, 1, 4, 300];
        let changes: Vec<_> = counts
            .iter()
            .flat_map(|&n| [Settings::new().core_threads(n), Settings::new().max_threads(n)])
            .chain([
                Settings::new(),
                Settings::new().unbounded_queue(),
                Settings::new().queue_capacity(1),
            ])
            .collect();
        for admission in [Admission::Standard, Admission::Eager] {
            for [a, b, c] in (0..changes.len().pow(3)).map(|i| {
                [0, 1, 2].map(|digit| &changes[i / changes.len().pow(digit) % changes.len()])
            }) {
                let valid = |cpus| Limits::new(admission, a, cpus)?.changed_by(b)?.changed_by(c);
                for cpus in [2, 64, 1_000] {
                    assert_eq!(valid(1).is_ok(), valid(cpus).is_ok(), "{a:?}, {b:?}, {c:?}");
                }
            }
        }
    }
}
