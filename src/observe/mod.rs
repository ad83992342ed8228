//! Watching a pool: spans, events, timings and metrics, each behind its feature.
//!
//! The rest of the crate calls in here unconditionally. With the features off, the types are empty
//! and the calls compile to nothing.

// Some arguments are there only for the timings or the metrics.
#![cfg_attr(not(feature = "metrics"), allow(unused_variables))]

#[cfg(feature = "tracing")]
mod events;
#[cfg(feature = "metrics")]
mod publish;
#[cfg(feature = "tracing")]
mod span;
#[cfg(feature = "timings")]
mod stopwatch;
#[cfg(feature = "timings")]
mod timings;

pub(crate) use self::events::{abandoned, failed_start, judged, spawned};
#[cfg(feature = "timings")]
pub use self::timings::{Distribution, Timings};

use crate::config_error::Problem;
use crate::pool::Pool;
use crate::task::Call;
use crate::Handle;

/// What the builder asked to have watched.
#[derive(Clone, Default)]
pub(crate) struct Options {
    #[cfg(feature = "timings")]
    timings: bool,
    #[cfg(feature = "metrics")]
    metrics: Option<std::time::Duration>,
}

/// What a pool keeps in order to be watched.
pub(crate) struct Observer {
    #[cfg(feature = "timings")]
    ledger: Option<stopwatch::Ledger>,
    #[cfg(feature = "metrics")]
    publisher: Option<publish::Publisher>,
    #[cfg(feature = "tracing")]
    events: events::Throttles,
}

impl Observer {
    pub(crate) fn new(options: &Options) -> Self {
        Self {
            #[cfg(feature = "timings")]
            ledger: options.timings.then(stopwatch::Ledger::new),
            #[cfg(feature = "metrics")]
            publisher: options.metrics.map(publish::Publisher::new),
            #[cfg(feature = "tracing")]
            events: events::Throttles::default(),
        }
    }

    #[cfg(feature = "timings")]
    fn timings(&self) -> Option<Timings> {
        self.ledger.as_ref().map(stopwatch::Ledger::read)
    }
}

/// The pool is ready, and about to be given to its owner.
pub(crate) fn built(handle: &Handle) -> Result<(), Problem> {
    #[cfg(feature = "metrics")]
    if let Some(publisher) = &handle.pool.observer.publisher {
        publisher.start(handle)?;
    }
    Ok(())
}

/// The pool's figures are final, and it is about to count as terminated.
pub(crate) fn terminating(pool: &Pool) {
    #[cfg(feature = "metrics")]
    if let Some(publisher) = &pool.observer.publisher {
        publisher.finish(pool);
    }
}

/// What a task carries from its submitter to the thread that runs it.
///
/// Making, running or dropping one may call a subscriber, so none of these is done under a lock.
pub(crate) struct Probe {
    #[cfg(feature = "tracing")]
    span: Option<span::Carried>,
    #[cfg(feature = "timings")]
    stamp: Option<stopwatch::Stamp>,
}

impl Probe {
    /// For a task that this thread is submitting now.
    #[inline]
    pub(crate) fn new(pool: &Pool) -> Self {
        Self {
            #[cfg(feature = "tracing")]
            span: span::Carried::current(),
            #[cfg(feature = "timings")]
            stamp: pool.observer.ledger.as_ref().map(|_| stopwatch::Stamp::now(pool)),
        }
    }

    /// As [`new`](Self::new), for a task that may have to run outside its pool.
    pub(crate) fn untimed() -> Self {
        Self {
            #[cfg(feature = "tracing")]
            span: span::Carried::current(),
            #[cfg(feature = "timings")]
            stamp: None,
        }
    }

    /// For a task that was made earlier and is being submitted now.
    #[cfg(feature = "timings")]
    pub(crate) fn restamp(&mut self) {
        if let Some(stamp) = &mut self.stamp {
            stamp.submitted = crate::sync::now();
        }
    }

    /// Whether it holds nothing, so that a plain task can travel without it.
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        #[cfg(feature = "tracing")]
        if self.span.is_some() {
            return false;
        }
        #[cfg(feature = "timings")]
        if self.stamp.is_some() {
            return false;
        }
        true
    }

    /// Runs `task` in its submitter's span, and times it, whether it returns or panics.
    #[inline]
    pub(crate) fn run<T>(self, task: impl FnOnce() -> T) -> T {
        #[cfg(feature = "tracing")]
        let _visit = span::Visit::begin(self.span);
        #[cfg(feature = "timings")]
        let _stopwatch = self.stamp.map(stopwatch::Stopwatch::start);
        task()
    }
}

/// A plain task and its probe.
pub(crate) struct Probed<C>(pub(crate) C, pub(crate) Probe);

impl<C: Call> Call for Probed<C> {
    fn call(self) {
        self.1.run(|| self.0.call());
    }
}

#[cfg(not(feature = "tracing"))]
mod events {
    use crate::pool::{Pool, Verdict};

    pub(crate) fn spawned(_: &Pool, _: Option<&std::io::Error>) {}
    pub(crate) fn failed_start(_: &Pool, _: &str) {}
    pub(crate) fn abandoned(_: &Pool, _: usize, _: crate::task::Fate) {}
    pub(crate) fn judged(_: &Pool, verdict: Verdict) -> Verdict {
        verdict
    }
}
