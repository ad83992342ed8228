//! The one door through which every lock, atomic, thread and clock comes in, so that a model
//! checker can stand in for all of them at once.

#[cfg(eager_pool_loom)]
pub(crate) mod loom;
#[cfg(not(any(eager_pool_loom, eager_pool_shuttle)))]
mod os;
#[cfg(eager_pool_shuttle)]
mod shuttle;
#[cfg(not(eager_pool_loom))]
mod spin;

#[cfg(eager_pool_loom)]
pub(crate) use self::loom::*;
#[cfg(not(any(eager_pool_loom, eager_pool_shuttle)))]
pub(crate) use self::os::*;
#[cfg(eager_pool_shuttle)]
pub(crate) use self::shuttle::*;
#[cfg(not(eager_pool_loom))]
pub(crate) use self::spin::Spinner;
pub(crate) use crossbeam_utils::CachePadded;
// Reference counts carry no protocol here, so the models keep the real ones.
pub(crate) use std::sync::{atomic::Ordering, Arc};

use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

/// The moment `timeout` from now, or `None` if that moment never comes.
pub(crate) fn deadline_after(timeout: Duration) -> Option<Instant> {
    now().checked_add(timeout)
}

/// Polls on this thread, parking in between. Gives `None` once `deadline` has passed.
///
/// Every blocking call in the crate is its async twin run through here, so each wait has one
/// protocol and not two.
pub(crate) fn block_on<T>(
    deadline: Option<Instant>,
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
) -> Option<T> {
    let waker = Waker::from(Arc::new(Unparker::current()));
    let mut cx = Context::from_waker(&waker);
    loop {
        if let Poll::Ready(value) = poll(&mut cx) {
            return Some(value);
        }
        if deadline.is_some_and(|deadline| now() >= deadline) {
            return None;
        }
        park(deadline);
    }
}

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.unpark();
    }
}
