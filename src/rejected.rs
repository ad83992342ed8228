//! A refused task, on its way back to its caller.

use std::error::Error;
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, io};

use crate::queue::Load;

/// Why a pool refused a task.
///
/// ```
/// use eager_pool::{RejectReason, ThreadPool};
///
/// let pool = ThreadPool::builder().build()?;
/// pool.shutdown();
/// assert_eq!(pool.execute(|| ()).unwrap_err().reason(), RejectReason::ShutDown);
/// # Ok::<(), eager_pool::ConfigError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RejectReason {
    /// Max threads were busy and the queue was full.
    Full,
    /// The pool was shut down, or its [`ThreadPool`](crate::ThreadPool) was dropped.
    ShutDown,
    /// The task needed a new thread and none could be started. The error's
    /// [`source`](Error::source) is the [`io::Error`].
    SpawnFailed,
}

/// A task that the pool refused. It hasn't run, and [`into_inner`](Self::into_inner) gives it back.
///
/// ```
/// use eager_pool::ThreadPool;
///
/// let pool = ThreadPool::builder().name("mail").build()?;
/// pool.shutdown();
/// let rejected = pool.submit(|| 6 * 7).unwrap_err();
/// assert!(rejected.to_string().starts_with(r#"pool "mail" is shut down"#));
/// assert_eq!(rejected.into_inner()(), 42);
/// # Ok::<(), eager_pool::ConfigError>(())
/// ```
pub struct Rejected<F> {
    refusal: Refusal,
    /// Never locked. It makes the error `Sync`, as `?` needs, around a closure that isn't.
    task: Mutex<F>,
}

impl<F> Rejected<F> {
    pub(crate) fn new(task: F, refusal: Refusal) -> Self {
        Self { refusal, task: Mutex::new(task) }
    }

    /// Why the task was refused.
    pub fn reason(&self) -> RejectReason {
        match self.refusal.cause {
            Cause::Full => RejectReason::Full,
            Cause::ShutDown | Cause::OwnerDropped => RejectReason::ShutDown,
            Cause::SpawnFailed(_) => RejectReason::SpawnFailed,
        }
    }

    /// Gives back what was submitted.
    pub fn into_inner(self) -> F {
        self.task.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Shows the message too, since `unwrap` and a `main` that returns an error print this form.
impl<F> fmt::Debug for Rejected<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rejected({:?}: {self})", self.reason())
    }
}

impl<F> fmt::Display for Rejected<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Refusal { cause, pool, load, capacity } = &self.refusal;
        let what = match cause {
            Cause::Full => "is full",
            Cause::ShutDown => "is shut down",
            Cause::OwnerDropped => "is shut down because its owner, the ThreadPool, was dropped",
            Cause::SpawnFailed(_) => "could not start a thread",
        };
        let Load { pool_size, max_threads, queued } = load;
        write!(f, "pool {pool:?} {what}: {pool_size} of {max_threads} threads, {queued} ")?;
        match capacity {
            Some(capacity) => write!(f, "of {capacity} tasks queued"),
            None => write!(f, "tasks queued (unbounded)"),
        }
    }
}

impl<F> Error for Rejected<F> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match &self.refusal.cause {
            Cause::SpawnFailed(error) => Some(error),
            _ => None,
        }
    }
}

/// The facts for the message. They are put into words only if someone asks, so that refusing stays
/// cheap under overload.
pub(crate) struct Refusal {
    pub(crate) cause: Cause,
    pub(crate) pool: Arc<str>,
    pub(crate) load: Load,
    pub(crate) capacity: Option<usize>,
}

pub(crate) enum Cause {
    Full,
    ShutDown,
    OwnerDropped,
    SpawnFailed(io::Error),
}
