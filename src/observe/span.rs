//! Carrying a `tracing` span from a submitter to its task.

use tracing::dispatcher::{self, DefaultGuard};
use tracing::span::{EnteredSpan, Span};

use crate::hooks::{attempt, contain};

/// A span on its way to another thread. It stays open until its task has run or been dropped.
pub(super) struct Carried(Span);

impl Carried {
    #[inline]
    pub(super) fn current() -> Option<Self> {
        let span = Span::current();
        (!span.is_disabled()).then(|| Self(span))
    }

    /// Makes the span's subscriber this thread's default. It may have been local to the submitter,
    /// and both the task's events and the closing of the span's parents go to the default.
    fn unpack(&mut self) -> (Span, Option<DefaultGuard>) {
        let span = std::mem::replace(&mut self.0, Span::none());
        let default = span.with_subscriber(|(_, subscriber)| dispatcher::set_default(subscriber));
        (span, default)
    }
}

impl Drop for Carried {
    fn drop(&mut self) {
        let (span, _default) = self.unpack();
        contain(|| drop(span));
    }
}

/// Keeps this thread in a task's span, or in none, until it is dropped.
///
/// A subscriber's panic is contained, as a hook's is: the task still runs.
pub(super) enum Visit {
    Inside {
        span: Option<EnteredSpan>,
        _default: Option<DefaultGuard>,
    },
    /// The spans that this thread has stepped out of, innermost first. There are some only when a
    /// task with no span runs within another, as in `join`.
    Outside(Vec<Span>),
}

impl Visit {
    pub(super) fn begin(span: Option<Carried>) -> Self {
        /// Ends the search if a subscriber's current span doesn't change when it is exited.
        const DEEPEST: usize = 256;

        if let Some(mut carried) = span {
            let (span, _default) = carried.unpack();
            return Self::Inside { span: attempt(|| span.entered()), _default };
        }
        let mut left = Vec::new();
        contain(|| {
            while left.len() < DEEPEST {
                let span = Span::current();
                match span.with_subscriber(|(id, subscriber)| subscriber.exit(id)) {
                    Some(()) => left.push(span),
                    None => break,
                }
            }
        });
        Self::Outside(left)
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        match self {
            Self::Inside { span, .. } => contain(|| drop(span.take())),
            Self::Outside(left) => {
                while let Some(span) = left.pop() {
                    contain(move || _ = span.with_subscriber(|(id, to)| to.enter(id)));
                }
            }
        }
    }
}
