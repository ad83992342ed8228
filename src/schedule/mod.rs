//! Timers and start deadlines. They use the pool from outside, as any submitter does.
//!
//! ```text
//! periodic -> firing -> alarms -> agenda
//!     once ---^           ^
//!   expiry ---------------'
//! ```
//!
//! `docs/timers.md` has the protocols.

mod agenda;
mod alarms;
mod cadence;
mod error;
pub(crate) mod expiry;
mod firing;
mod once;
mod periodic;

pub(crate) use self::agenda::Due;
pub(crate) use self::alarms::Alarms;
pub(crate) use self::cadence::Cadence;
pub use self::error::ScheduleError;
pub use self::once::Scheduled;
pub use self::periodic::Periodic;

use std::io;
use std::task::{Context, Poll, Waker};

use crate::pool::{Pool, Until, Wait};
use crate::sync::{self, thread, Arc};

/// Starts a thread that serves `pool` without being one of its workers. `body` is given a waker
/// that unparks the thread, and which is woken when the pool terminates.
pub(crate) fn spawn_beside(
    pool: &Arc<Pool>,
    job: &str,
    body: impl FnOnce(&Arc<Pool>, &Waker) + Send + 'static,
) -> io::Result<thread::JoinHandle<()>> {
    use std::{future::Future, pin::pin};

    let mut builder = thread::Builder::new().name(format!("{}-{job}", pool.name));
    if let Some(size) = pool.stack_size {
        builder = builder.stack_size(size);
    }
    let pool = pool.clone();
    builder.spawn(move || {
        let waker = Waker::from(Arc::new(sync::Unparker::current()));
        let mut terminated = pin!(Wait::new(&pool, Until::Terminated));
        if terminated.as_mut().poll(&mut Context::from_waker(&waker)) == Poll::Pending {
            body(&pool, &waker);
        }
    })
}
