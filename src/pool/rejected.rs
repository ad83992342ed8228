//! A refused task, on its way back to its caller.

use std::collections::HashMap;
use std::error::Error;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{fmt, io};

use super::census::Census;
use super::{Event, Intake, Pool};
use crate::os::coarse_clock::CoarseInstant;
use crate::queue::Load;
use crate::sync::Arc;
use crate::task::{Cause, Fate, JoinError, Label};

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
    /// The pool was shut down, or its [`ThreadPool`](crate::ThreadPool) was dropped, or its
    /// threads were left behind by a fork.
    ShutDown,
    /// The task needed a new thread and none could be started. The error's
    /// [`source`](Error::source) is the cause: the OS's [`io::Error`], or what the
    /// [start hook](crate::Builder::try_on_thread_start) gave.
    SpawnFailed,
}

impl fmt::Display for RejectReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Full => "the pool is full",
            Self::ShutDown => "the pool is shut down",
            Self::SpawnFailed => "the pool could not start a thread",
        })
    }
}

impl Error for RejectReason {}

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
    error: SubmitError,
    /// Never locked. It makes the error `Sync`, as `?` needs, around a closure that isn't.
    task: Mutex<F>,
}

impl<F> Rejected<F> {
    pub(crate) fn new(task: F, error: SubmitError) -> Self {
        Self { error, task: Mutex::new(task) }
    }

    /// Why the task was refused.
    pub fn reason(&self) -> RejectReason {
        self.error.reason()
    }

    /// Gives back what was submitted.
    pub fn into_inner(self) -> F {
        self.task.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    /// Drops what was submitted, and keeps the reason, the message and the source.
    pub fn into_error(self) -> SubmitError {
        self.error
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
        self.error.fmt(f)
    }
}

impl<F> Error for Rejected<F> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.error.source()
    }
}

/// A [`Rejected`] without its task, and so with a type that an application's error can name.
///
/// ```
/// use eager_pool::{Handle, JoinError, RejectReason, Rejected, SubmitError};
///
/// enum AppError {
///     Busy(SubmitError),
///     Failed(JoinError),
/// }
///
/// impl<F> From<Rejected<F>> for AppError {
///     fn from(rejected: Rejected<F>) -> Self {
///         Self::Busy(rejected.into())
///     }
/// }
///
/// fn count_rows(pool: &Handle) -> Result<u32, AppError> {
///     pool.submit(|| 7)?.join().map_err(AppError::Failed)
/// }
///
/// let pool = eager_pool::ThreadPool::builder().build()?;
/// pool.shutdown();
/// assert!(matches!(count_rows(&pool), Err(AppError::Busy(e)) if e.reason() == RejectReason::ShutDown));
/// # Ok::<(), eager_pool::ConfigError>(())
/// ```
// Only facts. They are put into words if someone asks, so that refusing stays cheap under overload.
#[derive(Clone)]
pub struct SubmitError {
    refusal: Refusal,
    pool: Arc<str>,
    pub(crate) load: Load,
    capacity: Option<usize>,
}

#[derive(Clone)]
pub(crate) enum Refusal {
    Full {
        /// The task's route had no room, though the pool had.
        is_route: bool,
        busiest: Option<Arc<Busiest>>,
    },
    ShutDown,
    OwnerDropped,
    Forked,
    SpawnFailed(Cause),
}

impl Refusal {
    /// The same news, for a task that can't go back to its caller.
    pub(crate) fn to_join_error(&self) -> JoinError {
        match self {
            Self::SpawnFailed(cause) => JoinError::no_thread(cause),
            Self::Forked => JoinError::no_thread(&Cause::new(io::Error::other(FORKED))),
            _ => JoinError::never_ran(Fate::Cancelled),
        }
    }
}

const FORKED: &str = "its threads were left behind by a fork, so build a new pool in the child";

impl SubmitError {
    /// Why the task was refused.
    pub fn reason(&self) -> RejectReason {
        match self.refusal {
            Refusal::Full { .. } => RejectReason::Full,
            Refusal::ShutDown | Refusal::OwnerDropped | Refusal::Forked => RejectReason::ShutDown,
            Refusal::SpawnFailed(_) => RejectReason::SpawnFailed,
        }
    }
}

impl<F> From<Rejected<F>> for SubmitError {
    fn from(rejected: Rejected<F>) -> Self {
        rejected.into_error()
    }
}

impl fmt::Debug for SubmitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SubmitError({:?}: {self})", self.reason())
    }
}

impl fmt::Display for SubmitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { refusal, pool, load, capacity } = self;
        write!(f, "pool {pool:?} ")?;
        match refusal {
            Refusal::Full { is_route: false, .. } => write!(f, "is full"),
            Refusal::Full { .. } => {
                write!(f, "is full for this lane, which may queue no more. The whole pool")
            }
            Refusal::ShutDown => write!(f, "is shut down"),
            Refusal::OwnerDropped => {
                write!(f, "is shut down because its owner, the ThreadPool, was dropped")
            }
            Refusal::Forked => return write!(f, "is shut down: {FORKED}"),
            Refusal::SpawnFailed(cause) => write!(f, "could not start a thread ({cause})"),
        }?;
        let Load { pool_size, max_threads, queued } = load;
        write!(f, ": {pool_size} of {max_threads} threads, {queued} ")?;
        match capacity {
            Some(capacity) => write!(f, "of {capacity} tasks queued"),
            None => write!(f, "tasks queued (unbounded)"),
        }?;
        let Refusal::Full { busiest: Some(busiest), .. } = refusal else { return Ok(()) };
        let Busiest { label, threads, longest } = &**busiest;
        write!(f, "; {label} holds {threads} of the threads, for up to {longest:.1?}")
    }
}

impl Error for SubmitError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match &self.refusal {
            Refusal::SpawnFailed(cause) => Some(&**cause),
            _ => None,
        }
    }
}

/// The tasks that hold the most threads.
pub(crate) struct Busiest {
    label: Label,
    threads: usize,
    longest: Duration,
}

/// The last [`Busiest`], and when it was worked out.
pub(super) type BusiestCache = Option<(CoarseInstant, Arc<Busiest>)>;

impl Pool {
    /// Counts a task that is refused before admission: because a helper thread that it needs can't
    /// be started, or else because the pool is shut down.
    pub(crate) fn turn_away(self: &Arc<Self>, spawn_error: Option<io::Error>) -> SubmitError {
        let mut intake = self.lock();
        intake.counters.submitted += 1;
        let refusal = match spawn_error {
            Some(error) => Refusal::SpawnFailed(Cause::new(error)),
            None => intake.closed_by.clone(),
        };
        let census = self.census(&mut intake);
        let error = self.count_refusal(&mut intake, refusal, census);
        drop(intake);
        self.emit(Event::Refused(&error));
        error
    }

    pub(super) fn count_refusal(
        &self,
        intake: &mut Intake,
        refusal: Refusal,
        census: Census,
    ) -> SubmitError {
        intake.counters.rejected += 1;
        let (pool, capacity) = (self.config.name.clone(), intake.limits.capacity);
        SubmitError { refusal, pool, load: census.load(), capacity }
    }

    /// It is worked out at most once a second, once there is a task to name.
    pub(super) fn busiest(&self, intake: &mut Intake) -> Option<Arc<Busiest>> {
        let is_fresh = |(at, _): &(CoarseInstant, _)| at.elapsed() < Duration::from_secs(1);
        if !intake.busiest.as_ref().is_some_and(is_fresh) {
            let mut groups = HashMap::new();
            for task in self.outlet.lock().tasks() {
                let (threads, oldest) = groups.entry(task.label).or_insert((0, task.at));
                (*threads, *oldest) = (*threads + 1, task.at.min(*oldest));
            }
            let most = groups.into_iter().max_by_key(|&(_, (n, at))| (n, std::cmp::Reverse(at)));
            intake.busiest = most.map(|(label, (threads, oldest))| {
                (
                    CoarseInstant::now(),
                    Arc::new(Busiest { label, threads, longest: oldest.elapsed() }),
                )
            });
        }
        intake.busiest.as_ref().map(|(_, busiest)| busiest.clone())
    }
}
