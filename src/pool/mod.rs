//! The pool itself: what its handles and workers share.
//!
//! It has two sides, each with its own lock on its own cache line. Submitters work at the
//! [`Intake`], where every decision is made. Busy workers work at the [`Outlet`], and come to the
//! intake only to fetch a whole batch of tasks or to go idle. A thread that needs both takes the
//! intake first. `docs/design.md` has the protocols.

mod admission;
mod census;
mod crew;
mod ctl;
#[cfg(eager_pool_loom)]
pub(crate) mod ctl_model;
mod errand;
mod full;
mod idle;
mod lifecycle;
mod outlet;
mod refusal;
mod sending;
mod settle;
mod spawn;
mod steering;
mod submission;
mod waiters;
mod worker;

pub use self::admission::Admission;
pub(crate) use self::ctl::RunState;
pub use self::ctl::MAX_THREADS;
pub(crate) use self::lifecycle::Hold;
pub(crate) use self::sending::Sending;
pub(crate) use self::spawn::Factory;
pub use self::spawn::WorkerThread;
pub(crate) use self::steering::Reading;
pub(crate) use self::submission::{Request, Verdict, WhenFull};
pub(crate) use self::waiters::{Until, Wait};

use self::admission::Queue;
use self::crew::Crew;
use self::ctl::{AtomicCtl, Ctl};
use self::idle::Idlers;
use self::outlet::Outlet;
use self::waiters::Waiters;
use crate::budget::Governor;
use crate::hooks::Hooks;
use crate::limits::Limits;
use crate::observe::Observer;
use crate::schedule::Alarms;
use crate::stats::Counters;
use crate::sync::{Arc, AtomicBool, AtomicU64, CachePadded, Mutex, MutexGuard};
use crate::{Builder, RejectionPolicy};

pub(crate) struct Pool {
    pub(crate) id: u64,
    pub(crate) name: Arc<str>,
    pub(crate) stack_size: Option<usize>,
    /// Only kept here: nothing in this module uses them.
    pub(crate) alarms: Alarms,
    pub(crate) governor: Governor,
    hooks: Hooks,
    #[cfg_attr(not(any(feature = "timings", feature = "tracing")), allow(dead_code))]
    pub(crate) observer: Observer,
    /// Read for every task, and written only when a worker comes or goes or the state changes.
    ctl: CachePadded<AtomicCtl>,
    intake: CachePadded<Mutex<Intake>>,
    outlet: CachePadded<Mutex<Outlet>>,
    /// A copy of [`Outlet::finished`] that submitters can read without holding up the workers.
    finished: CachePadded<AtomicU64>,
    /// Tells the spinning worker to come and look. Only a hint: it looks anyway before it parks.
    doorbell: CachePadded<AtomicBool>,
}

/// Everything that admission depends on, apart from how many tasks have finished.
struct Intake {
    limits: Limits,
    policy: RejectionPolicy,
    factory: Factory,
    queue: Queue,
    /// Tasks ever accepted, less those taken back out of the queue.
    admitted: u64,
    /// [`Outlet::finished`] when it was last read. It can only be too low.
    finished_seen: u64,
    /// Threads that are running or dropping a task outside a worker's slot. See [`errand`].
    errands: usize,
    counters: Counters,
    crew: Crew,
    idlers: Idlers,
    waiters: Waiters,
    owner_dropped: bool,
}

type Locked<'a> = MutexGuard<'a, Intake>;

impl Pool {
    pub(crate) fn new(builder: Builder, limits: Limits) -> Arc<Self> {
        // Only uniqueness matters, so the models needn't see this one.
        static NEXT_ID: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);

        let intake = Intake {
            limits,
            policy: builder.settings.rejection_policy.unwrap_or_default(),
            factory: builder.factory.unwrap_or_else(spawn::default_factory),
            queue: Queue::new(limits.admission, limits.capacity, builder.queue_order),
            admitted: 0,
            finished_seen: 0,
            errands: 0,
            counters: Counters::default(),
            crew: Crew::default(),
            idlers: Idlers::default(),
            waiters: Waiters::default(),
            owner_dropped: false,
        };
        Arc::new(Self {
            id: NEXT_ID.fetch_add(1, crate::sync::Ordering::Relaxed),
            name: builder.name.into(),
            stack_size: builder.stack_size,
            alarms: Alarms::default(),
            governor: Governor::default(),
            hooks: builder.hooks,
            observer: Observer::new(&builder.observe),
            ctl: AtomicCtl::new().into(),
            intake: Mutex::new(intake).into(),
            outlet: Mutex::new(Outlet::default()).into(),
            finished: AtomicU64::new(0).into(),
            doorbell: AtomicBool::new(false).into(),
        })
    }

    #[inline]
    pub(crate) fn ctl(&self) -> Ctl {
        self.ctl.load()
    }

    #[inline]
    fn lock(&self) -> Locked<'_> {
        self.intake.lock()
    }
}
