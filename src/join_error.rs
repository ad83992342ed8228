//! Why a task gave no value.

use std::any::Any;
use std::error::Error;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use crate::task::Fate;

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
    /// The lock makes the error `Sync` around a payload that isn't. The box keeps results small.
    payload: Option<Box<Mutex<Box<dyn Any + Send>>>>,
}

impl JoinError {
    pub(crate) fn panicked(payload: Box<dyn Any + Send>) -> Self {
        Self { fate: Fate::Panicked, payload: Some(Box::new(Mutex::new(payload))) }
    }

    pub(crate) fn never_ran(fate: Fate) -> Self {
        Self { fate, payload: None }
    }

    /// Whether the task ran and panicked.
    pub fn is_panic(&self) -> bool {
        self.fate == Fate::Panicked
    }

    /// Whether the task was called off, by its handle or by a shutdown.
    pub fn is_cancelled(&self) -> bool {
        self.fate == Fate::Cancelled
    }

    /// Whether the task was dropped by the rejection policy, or because no worker could start.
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
        match self.payload {
            Some(payload) => payload.into_inner().unwrap_or_else(PoisonError::into_inner),
            None => panic!("`into_panic` was called, but {self}"),
        }
    }

    fn panic_message(&self) -> Option<String> {
        let payload = self.payload.as_ref()?.lock().ok()?;
        let literal = payload.downcast_ref::<&str>().map(|text| text.to_string());
        literal.or_else(|| payload.downcast_ref::<String>().cloned())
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
        match self.panic_message() {
            Some(message) => write!(f, ": {message}"),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "JoinError({self})")
    }
}

impl Error for JoinError {}
