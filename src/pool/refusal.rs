//! Counting a refused task, and gathering the facts for its message.

use std::io;

use super::{Intake, Pool};
use crate::rejected::{Cause, Refusal};

pub(super) fn closed(intake: &Intake) -> Cause {
    if intake.owner_dropped {
        Cause::OwnerDropped
    } else {
        Cause::ShutDown
    }
}

impl Pool {
    /// Counts a task that is refused before admission: because a thread that it needs besides a
    /// worker can't be started, or else because the pool is shut down.
    pub(crate) fn turn_away(&self, spawn_error: Option<io::Error>) -> Refusal {
        let mut intake = self.lock();
        intake.counters.submitted += 1;
        intake.counters.spawn_failures += u64::from(spawn_error.is_some());
        let cause = spawn_error.map_or_else(|| closed(&intake), Cause::SpawnFailed);
        self.refusal(&mut intake, cause)
    }

    pub(super) fn refusal(&self, intake: &mut Intake, cause: Cause) -> Refusal {
        intake.counters.rejected += 1;
        let census = match cause {
            // The load that the task was refused at.
            Cause::Full if self.ctl().workers() <= intake.limits.max => self.last_census(intake),
            _ => self.census(intake),
        };
        Refusal {
            cause,
            pool: self.name.clone(),
            load: census.load(),
            capacity: intake.limits.capacity,
        }
    }
}
