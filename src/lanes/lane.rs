//! One lane, as its users and as the scheduler hold it.

use std::fmt;
use std::ops::Deref;

use super::record::Record;
use super::scheduler::Scheduler;
use super::LaneLimits;
use crate::api::{ConfigError, Handle, Problem};
use crate::pool::{Pool, Room, Route};
use crate::sync::Arc;

/// A share of a pool, with [limits](LaneLimits) of its own.
///
/// It dereferences to a [`Handle`], so every way to submit, `map`, `scope` and the timers go through
/// it, and code that takes a `&Handle` can be given a lane. `stats`, `shutdown` and the like remain
/// the pool's.
///
/// Its tasks start in the order submitted, whatever their priorities. One that the lane holds back
/// takes no worker and starts no thread, and counts as queued. A free worker serves the lane that has
/// had the least thread time for its weight, and takes turns between the lanes and plain tasks.
///
/// ```
/// use std::time::{Duration, Instant};
/// use eager_pool::{LaneLimits, ThreadPool};
///
/// let pool = ThreadPool::builder().build()?;
/// let mail = pool.lane(LaneLimits::new().max_running(8).per_second(200.0))?;
/// let start = Instant::now();
/// assert_eq!(mail.map(0..11, |customer| customer).flatten().count(), 11);
/// assert!(start.elapsed() >= Duration::from_millis(50));
/// # Ok::<(), eager_pool::ConfigError>(())
/// ```
#[derive(Clone)]
pub struct Lane(pub(super) Handle);

/// # Lanes
impl Handle {
    /// Makes a [`Lane`]: a bulkhead or a rate limit for one downstream, say.
    ///
    /// # Errors
    ///
    /// If a limit other than the capacity is zero, negative or NaN, if this handle is itself a lane's,
    /// or if a rate limit's timer thread can't be started.
    pub fn lane(&self, limits: LaneLimits) -> Result<Lane, ConfigError> {
        let pool = self.prepare_for_lanes(limits)?;
        Ok(Lane(Self::on_route(Record::route(pool, Arc::new(limits), 0))))
    }

    pub(super) fn prepare_for_lanes(&self, limits: LaneLimits) -> Result<Arc<Pool>, ConfigError> {
        if self.route().is_some() {
            let message = "a lane can't be made within a lane, whose limits it would get around: \
                           make it on the pool";
            return Err(Problem::Other(message.to_owned()).into());
        }
        let pool = self.pool();
        limits.prepare(pool)?;
        pool.with_source(|_: &mut Scheduler, _| ());
        Ok(pool.clone())
    }
}

impl Lane {
    /// Replaces the lane's limits, for the tasks that wait in it too. Running tasks go on. If they
    /// use up a lower `max_running` and are all waiting for the lane, a task that they wait for is
    /// discarded, and its handle says why.
    ///
    /// A key that has been given limits is remembered for as long as its [`Lanes`](crate::Lanes) is.
    ///
    /// # Errors
    ///
    /// As for [`Handle::lane`]. Then nothing changes.
    pub fn set_limits(&self, limits: LaneLimits) -> Result<(), ConfigError> {
        limits.prepare(self.pool())?;
        Record::keep(self.route());
        self.with_scheduler(|lanes, _| lanes.set_limits(self.route(), limits));
        if limits.max_running.is_some() {
            self.pool().end_deadlocks();
        }
        Ok(())
    }

    /// How many of its tasks are running or have been promised a worker.
    pub fn running(&self) -> usize {
        self.load().0
    }

    /// How many of its tasks are waiting with no worker promised.
    pub fn queued(&self) -> usize {
        self.load().1
    }

    fn load(&self) -> (usize, usize) {
        self.with_scheduler(|lanes, room| lanes.load(self.route(), room)).unwrap_or_default()
    }

    /// `None` after a fork, which leaves the lane's scheduler in another process.
    fn with_scheduler<T>(&self, change: impl FnOnce(&mut Scheduler, Room) -> T) -> Option<T> {
        let pool = &self.route().pool;
        (!pool.is_inherited()).then(|| pool.with_source(change))
    }

    fn route(&self) -> &Route {
        self.0.route().expect("a lane's handle has a route")
    }
}

impl Deref for Lane {
    type Target = Handle;

    #[inline]
    fn deref(&self) -> &Handle {
        &self.0
    }
}

impl fmt::Debug for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (running, queued) = self.load();
        f.debug_struct("Lane")
            .field("pool", &self.name())
            .field("running", &running)
            .field("queued", &queued)
            .finish()
    }
}
