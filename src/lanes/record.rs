//! What a lane's route points to.
#![allow(unsafe_code)]

use std::any::Any;
// Used only under the pool's lock or by a sole owner, so Relaxed will do and the models needn't see them.
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::OnceLock;

use super::express::Serials;
use super::LaneLimits;
use crate::pool::{Entry, Path, Pool, Route};
use crate::sync::{contain, Arc, Mutex};

/// While the lane has work, the rest of it is in the scheduler, in the route's slot.
pub(super) struct Record {
    /// The bits of its thread time for its weight, while it isn't.
    pub(super) used: AtomicU64,
    pub(super) express: Serials,
    /// That of its key, if it has one.
    pub(super) hash: AtomicU64,
    /// Set once it has been given limits of its own. Used only under the pool's lock.
    own_limits: OnceLock<Box<Mutex<LaneLimits>>>,
    pub(super) home: Arc<dyn Home>,
}

/// What a lane came from: a table of keys, or only its limits.
pub(super) trait Home: Send + Sync {
    fn limits(&self) -> &LaneLimits;
    /// `route` is being given limits of its own.
    fn keep(&self, _route: &Route) {}
    /// A record is being dropped.
    fn forget(&self, _hash: u64) {}
    /// Drops the last of `routes`, which is its own, and perhaps more of its own.
    fn release(&self, routes: &mut Vec<Route>) {
        routes.pop();
    }
}

impl Home for LaneLimits {
    fn limits(&self) -> &Self {
        self
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        self.home.forget(*self.hash.get_mut());
    }
}

impl Record {
    pub(super) fn route(pool: Arc<Pool>, home: Arc<dyn Home>, hash: u64) -> Route {
        let (used, express, own_limits) = Default::default();
        let record = Box::new(Self { used, express, hash: hash.into(), own_limits, home });
        Arc::new(Path { pool, slot: Entry::EXPRESS.into(), record })
    }

    #[inline]
    pub(super) fn of(route: &Route) -> &Self {
        debug_assert!(route.record.is::<Self>());
        // SAFETY: a pool has one source, so every route is made by `route`. To check costs a call.
        unsafe { &*(&*route.record as *const (dyn Any + Send + Sync)).cast() }
    }

    /// Makes a record that its key has finished with as good as new, for another.
    #[inline]
    pub(super) fn renew(&self, hash: u64) {
        self.used.store(0, Relaxed);
        self.hash.store(hash, Relaxed);
    }

    #[inline]
    pub(super) fn limits(&self) -> LaneLimits {
        self.own_limits.get().map_or_else(|| *self.home.limits(), |own| *own.lock())
    }

    /// Must come before [`set_limits`](Self::set_limits), with no lock held.
    pub(super) fn keep(route: &Route) {
        let record = Self::of(route);
        if record.own_limits.get().is_none() {
            record.home.keep(route);
        }
    }

    pub(super) fn set_limits(&self, limits: LaneLimits) {
        *self.own_limits.get_or_init(Box::default).lock() = limits;
    }
}

/// Routes that go back to their homes together, when this is dropped.
pub(super) struct Spent(pub(super) Vec<Route>);

impl Drop for Spent {
    fn drop(&mut self) {
        while let Some(home) = self.0.last().map(|route| Record::of(route).home.clone()) {
            contain(|| home.release(&mut self.0));
        }
    }
}
