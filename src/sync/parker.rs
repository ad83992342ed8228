//! Sleeping on this thread until a waker is used.

// It only ever adds an unpark, which the models do see.
use std::sync::atomic::AtomicBool;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use super::{now, park, Arc, Ordering, Unparker};

/// A poll can reach users' code, which may park too and so use up the thread's token. The flag keeps
/// that from losing a wake-up.
pub(crate) struct Parker {
    /// `Release` and `Acquire`, so that a poll sees whatever a wake-up from before it was for.
    is_woken: AtomicBool,
    unparker: Unparker,
}

impl Parker {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self { is_woken: AtomicBool::new(false), unparker: Unparker::current() })
    }

    /// Sleeps, unless it has been woken since the last call. It may return early.
    pub(crate) fn park(&self, deadline: Option<Instant>) {
        if self.is_woken.load(Ordering::Acquire) {
            self.unparker.unpark();
        }
        park(deadline);
        self.is_woken.swap(false, Ordering::Acquire);
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.is_woken.swap(true, Ordering::Release);
        self.unparker.unpark();
    }
}

/// Polls on this thread, parking in between. Gives `None` once `deadline` has passed.
///
/// Every blocking call in the crate is its async twin run through here, so each wait has one
/// protocol and not two.
pub(crate) fn block_on<T>(
    deadline: Option<Instant>,
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
) -> Option<T> {
    let parker = Parker::new();
    let waker = Waker::from(parker.clone());
    let mut cx = Context::from_waker(&waker);
    loop {
        if let Poll::Ready(value) = poll(&mut cx) {
            return Some(value);
        }
        if deadline.is_some_and(|deadline| now() >= deadline) {
            return None;
        }
        parker.park(deadline);
    }
}

/// As [`block_on`], for a test that leaves a waker to be woken. False once `deadline` has passed.
pub(crate) fn block_until(
    deadline: Option<Instant>,
    mut is_ready: impl FnMut(&Waker) -> bool,
) -> bool {
    block_on(deadline, |cx| if is_ready(cx.waker()) { Poll::Ready(()) } else { Poll::Pending })
        .is_some()
}
