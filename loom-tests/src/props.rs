//! Things for a model's tasks to do.

use std::future::poll_fn;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use eager_pool::{model, Handle, Stats};
use loom::sync::atomic::{AtomicBool, AtomicUsize};

/// Holds threads until it is opened.
#[derive(Clone, Default)]
pub struct Gate(Arc<(AtomicBool, Mutex<Vec<Waker>>)>);

impl Gate {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn open(&self) {
        let (open, wakers) = &*self.0;
        open.swap(true, Ordering::Release);
        let wakers = std::mem::take(&mut *wakers.lock().unwrap());
        wakers.into_iter().for_each(Waker::wake);
    }

    pub fn wait(&self) {
        model::block_on(poll_fn(|cx| self.poll(cx)));
    }

    pub fn poll(&self, cx: &Context<'_>) -> Poll<()> {
        let (open, wakers) = &*self.0;
        // A read-modify-write can't be stale, and loom doesn't switch between it and the push.
        if open.fetch_or(false, Ordering::Acquire) {
            return Poll::Ready(());
        }
        wakers.lock().unwrap().push(cx.waker().clone());
        Poll::Pending
    }

    /// A task that waits here.
    pub fn task(&self) -> impl Fn() + Send + Sync + 'static {
        let gate = self.clone();
        move || gate.wait()
    }
}

/// A count that is never stale and orders no memory. Loom tries its uses in every order.
#[derive(Clone, Default)]
pub struct Tally(Arc<AtomicUsize>);

impl Tally {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn get(&self) -> usize {
        self.0.fetch_add(0, Ordering::Relaxed)
    }

    /// Adds one, and gives the count before. It stands for users' code, so no lock may be held.
    pub fn raise(&self) -> usize {
        assert!(!model::holds_lock(), "users' code ran under a lock");
        self.0.fetch_add(1, Ordering::Relaxed)
    }

    /// A task or hook that adds one.
    pub fn task(&self) -> impl Fn() + Send + Sync + 'static {
        let tally = self.clone();
        move || {
            tally.raise();
        }
    }
}

/// Panics without failing the model.
pub fn blow_up() {
    std::panic::resume_unwind(Box::new("on purpose"));
}

/// The stats of a pool that must have no work left, checked to give every task one fate.
#[track_caller]
pub fn at_rest(pool: &Handle) -> Stats {
    let s = pool.stats();
    assert_eq!((s.active, s.queued), (0, 0), "a task is stranded: {s}");
    let fates = [s.completed, s.panicked, s.rejected, s.discarded, s.forwarded, s.cancelled];
    assert_eq!(s.submitted, fates.iter().sum::<u64>() + s.expired, "{s}");
    assert!(s.pool_size <= s.max_threads, "{s}");
    s
}
