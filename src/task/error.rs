//! Why a task gave no value.

use std::any::Any;
use std::error::Error;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Mutex, PoisonError};
use std::{fmt, io};

use super::{Cause, Fate};
use crate::sync::{panic_message, Payload};

/// Why a task gave no value: it panicked, or it never ran.
///
/// ```
/// use eager_pool::ThreadPool;
///
/// let pool = ThreadPool::builder().build()?;
/// let error = pool.submit(|| panic!("no such row"))?.join().unwrap_err();
/// assert!(error.is_panic());
/// assert_eq!(error.to_string(), "the task panicked: no such row");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct JoinError {
    fate: Fate,
    /// Boxed, to keep results small.
    detail: Option<Box<Detail>>,
}

enum Detail {
    /// The lock makes the error `Sync` around a payload that isn't.
    Panic(Mutex<Box<Payload>>),
    NoThread(Cause),
}

impl JoinError {
    pub(crate) fn panicked(payload: Box<Payload>) -> Self {
        Self { fate: Fate::Panicked, detail: Some(Box::new(Detail::Panic(Mutex::new(payload)))) }
    }

    pub(crate) fn never_ran(fate: Fate) -> Self {
        Self { fate, detail: None }
    }

    pub(crate) fn no_thread(cause: &Cause) -> Self {
        Self { fate: Fate::Discarded, detail: Some(Box::new(Detail::NoThread(cause.clone()))) }
    }

    pub(crate) fn fate(&self) -> Fate {
        self.fate
    }

    /// The same reason for another task that never ran.
    pub(crate) fn again(&self) -> Self {
        match self.detail.as_deref() {
            Some(Detail::NoThread(cause)) => Self::no_thread(cause),
            _ => Self::never_ran(self.fate),
        }
    }

    /// Whether the task ran and panicked.
    pub fn is_panic(&self) -> bool {
        self.fate == Fate::Panicked
    }

    /// Whether the task was called off, by its handle or by a shutdown.
    pub fn is_cancelled(&self) -> bool {
        self.fate == Fate::Cancelled
    }

    /// Whether the task was dropped by the rejection policy, or because no thread could start to
    /// run it. In that case the error's [`source`](Error::source) says why.
    pub fn is_discarded(&self) -> bool {
        self.fate == Fate::Discarded
    }

    /// Whether the task did not start in the time that it was given.
    pub fn is_expired(&self) -> bool {
        self.fate == Fate::Expired
    }

    /// The panic's payload, as for [`std::panic::resume_unwind`].
    ///
    /// # Panics
    ///
    /// If the task did not [panic](Self::is_panic).
    #[track_caller]
    pub fn into_panic(self) -> Box<dyn Any + Send> {
        match self.try_into_panic() {
            Ok(payload) => payload,
            Err(error) => panic!("`into_panic` was called, but {error}"),
        }
    }

    /// The panic's payload.
    ///
    /// # Errors
    ///
    /// Gives the error back if the task did not [panic](Self::is_panic).
    pub fn try_into_panic(self) -> Result<Box<dyn Any + Send>, Self> {
        match self.detail.map(|detail| *detail) {
            Some(Detail::Panic(payload)) => {
                Ok(payload.into_inner().unwrap_or_else(PoisonError::into_inner))
            }
            detail => Err(Self { fate: self.fate, detail: detail.map(Box::new) }),
        }
    }
}

impl fmt::Display for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.fate {
            Fate::Cancelled => "the task was cancelled",
            Fate::Discarded => "the task was discarded",
            Fate::Expired => "the task expired before it could start",
            Fate::Panicked | Fate::Completed => "the task panicked",
        })?;
        match self.detail.as_deref() {
            Some(Detail::Panic(payload)) => {
                let payload = payload.lock().unwrap_or_else(PoisonError::into_inner);
                panic_message(&**payload).map_or(Ok(()), |message| write!(f, ": {message}"))
            }
            Some(Detail::NoThread(cause)) => write!(f, ", with no thread to run it: {cause}"),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "JoinError({self})")
    }
}

impl Error for JoinError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self.detail.as_deref() {
            Some(Detail::NoThread(cause)) => Some(&**cause),
            _ => None,
        }
    }
}

/// The kind is `TimedOut` for a task that expired, and otherwise `Other`.
impl From<JoinError> for io::Error {
    fn from(error: JoinError) -> Self {
        let kind = if error.is_expired() { io::ErrorKind::TimedOut } else { io::ErrorKind::Other };
        Self::new(kind, error)
    }
}

// Nothing can change a cause once it has been made.
impl UnwindSafe for JoinError {}
impl RefUnwindSafe for JoinError {}
