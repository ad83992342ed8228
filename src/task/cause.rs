//! Why a thread didn't start.

use std::error::Error;
use std::fmt;
use std::ops::Deref;

use crate::sync::{contain, Arc};

type AnyError = dyn Error + Send + Sync;

/// An error that many tasks may be told. It may be the user's own, and any clone may be the last, so
/// its `Drop` never unwinds.
#[derive(Clone)]
pub(crate) struct Cause(Option<Arc<AnyError>>);

impl Cause {
    pub(crate) fn new(error: impl Into<Box<AnyError>>) -> Self {
        Self(Some(error.into().into()))
    }
}

impl Deref for Cause {
    type Target = AnyError;

    fn deref(&self) -> &AnyError {
        self.0.as_deref().expect("only a drop takes it")
    }
}

impl Drop for Cause {
    fn drop(&mut self) {
        contain(|| drop(self.0.take()));
    }
}

impl fmt::Debug for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&**self, f)
    }
}
