//! Tasks that run later, once or again and again.
//!
//! ```text
//! once, periodic -> pending, in the schedule -> the pool's alarm -> timer -> a submission
//! ```

mod cadence;
mod error;
mod once;
mod pending;
mod periodic;
mod schedule;
mod timer;

pub(crate) use self::cadence::Cadence;
pub use self::error::ScheduleError;
pub use self::once::Scheduled;
pub use self::periodic::Periodic;
pub(crate) use self::schedule::Schedule;
