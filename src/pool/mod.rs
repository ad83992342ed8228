//! The pool itself: what its handles and workers share.
//!
//! It has two sides, each with its own lock on its own cache line. Submitters work at the
//! [`Intake`], where every decision is made. Busy workers work at the [`Outlet`](outlet::Outlet),
//! and come to the intake only to fetch a whole chunk of tasks or to go idle. A thread that needs both
//! takes the intake first. `docs/design.md` has the protocols, and [`seam`] says how the rest of the
//! crate attaches.

mod admission;
mod alarms;
mod census;
mod crossing;
mod ctl;
#[cfg(eager_pool_loom)]
pub(crate) mod ctl_model;
mod deadlock;
mod expiry;
mod express;
mod full;
mod idle;
mod lifecycle;
mod line;
mod loose;
mod outage;
mod outlet;
mod patience;
mod policy;
mod rejected;
mod request;
pub(crate) mod role;
mod seam;
mod settle;
mod spawn;
mod stand_in;
mod stats;
mod streak;
mod submission;
mod threads;
mod tick;
mod wait_graph;
mod waiters;
mod withdraw;
mod worker;

pub use self::admission::Admission;
pub(crate) use self::alarms::Alarm;
pub(crate) use self::ctl::RunState;
pub use self::ctl::MAX_THREADS;
pub(crate) use self::deadlock::Wait;
pub use self::loose::Task;
pub use self::policy::{CustomPolicy, RejectionPolicy};
pub(crate) use self::rejected::Refusal;
pub use self::rejected::{RejectReason, Rejected, SubmitError};
pub(crate) use self::request::{Request, Verdict, WhenFull};
pub use self::role::cancellation_requested;
pub(crate) use self::seam::{
    route_id, Backlog, Batch, Entry, Event, Jobs, Layer, Layers, Path, Pick, Place, Room, Route,
    Run, Source, Standing, Terms,
};
pub(crate) use self::spawn::Factory;
pub use self::spawn::WorkerThread;
pub use self::stand_in::MAX_STAND_INS;
pub(crate) use self::stand_in::{before_waiting, Help, Loan};
pub use self::stats::Stats;
pub(crate) use self::streak::STREAK_TIME;
pub(crate) use self::submission::Submission;
pub(crate) use self::waiters::Until;

use std::error::Error;
use std::sync::OnceLock;
use std::time::Duration;

use self::admission::Queue;
use self::ctl::{AtomicCtl, Ctl};
use crate::os::process;
use crate::os::thread::Scheduling;
use crate::queue::QueueOrder;
use crate::sync::{self, Arc, AtomicBool, AtomicU64, CachePadded, Mutex, MutexGuard, Ordering};
use crate::task::{Hook, HookWith, TaskHooks};

/// The numbers that a pool goes by. `core <= max <= ceiling <= MAX_THREADS`, and `max` isn't 0.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) core: usize,
    /// The working limit, which admission and the workers go by.
    pub(crate) max: usize,
    /// The user's `max_threads`, which is only reported.
    pub(crate) ceiling: usize,
    /// Whether threads above core start for tasks that are queued already.
    pub(crate) grows_for_backlog: bool,
    pub(crate) keep_alive: Duration,
    pub(crate) core_threads_time_out: bool,
    pub(crate) capacity: Option<usize>,
    pub(crate) start_within: Option<Duration>,
}

type StartHook = Arc<dyn Fn() -> Result<(), Box<dyn Error + Send + Sync>> + Send + Sync>;

/// Each list is in the order in which it runs.
#[derive(Clone, Default)]
pub(crate) struct Hooks {
    pub(crate) task: TaskHooks,
    pub(crate) on_thread_start: Vec<StartHook>,
    pub(crate) on_thread_stop: Vec<Hook>,
    pub(crate) on_terminated: Vec<Hook>,
    pub(crate) on_reject: Vec<HookWith<Stats>>,
}

/// What is fixed when a pool is made.
#[derive(Clone)]
pub(crate) struct Config {
    pub(crate) name: Arc<str>,
    pub(crate) admission: Admission,
    pub(crate) queue_order: QueueOrder,
    pub(crate) stack_size: Option<usize>,
    pub(crate) hooks: Hooks,
}

pub(crate) struct Pool {
    id: u64,
    pub(crate) config: Config,
    layers: Layers,
    /// That of the thread that made the pool.
    scheduling: Scheduling,
    has_one_cpu: bool,
    fork: Fork,
    /// A copy of [`Limits::start_within`] in nanoseconds, or `u64::MAX` for none.
    start_within: AtomicU64,
    /// The source's ready tasks are piling up, so its submitters are to give way to the workers.
    /// Relaxed, and unseen by the models: it is only a hint.
    is_swamped: std::sync::atomic::AtomicBool,
    /// How many threads are in [`sleep_as_feeder`](Self::sleep_as_feeder). It too is only a hint.
    feeders: CachePadded<std::sync::atomic::AtomicUsize>,
    /// Read for every task, and written only when a worker comes or goes or the state changes.
    ctl: CachePadded<AtomicCtl>,
    intake: CachePadded<Mutex<Intake>>,
    outlet: CachePadded<outlet::SharedOutlet>,
    /// Tells the spinning workers to come and look. Only a hint: each looks anyway before it parks.
    doorbell: CachePadded<AtomicBool>,
}

/// What a pool needs in order to notice that its threads are in another process.
struct Fork {
    /// [`process::forks`] when the first thread was started.
    threads_in: OnceLock<u32>,
    first_limits: Limits,
    substitute: OnceLock<Arc<Pool>>,
}

/// Everything that admission depends on, apart from how many tasks have finished.
///
/// The order is kept, so that what every submit touches is on few cache lines.
#[repr(C)]
struct Intake {
    /// How many more plain tasks are known to fit and to need no worker called. See [`request`].
    credit: usize,
    /// Tasks ever accepted, less those taken back out and those that the source holds back.
    admitted: u64,
    /// [`outlet::Outlet::finished`] when it was last read. It can only be too low.
    finished_seen: u64,
    counters: stats::Counters,
    queue: Queue,
    /// `finished_seen` when the credit was last worked out.
    finished_at_credit: u64,
    limits: Limits,
    idlers: idle::Idlers,
    threads: threads::Threads,
    line: line::Line,
    outage: outage::Outage,
    slow_wakes: tick::SlowWakes,
    /// The source's, as last counted into `admitted`.
    backlog: Backlog,
    source: Option<Box<dyn Source>>,
    streaks: streak::Streaks,
    has_untimed_streak: bool,
    /// The source has handed out [`express`] tasks, and has yet to hear what became of them.
    has_express_out: bool,
    /// Tasks that have ever left other than by freeing a worker.
    withdrawn: u64,
    /// Tasks that are being run or dropped outside a worker's slot. See [`withdraw`].
    detours: usize,
    /// See [`Pool::keep_open`].
    kept_open: usize,
    /// The next `settle` is to start the workers that the backlog may have.
    must_grow: bool,
    closed_by: Refusal,
    policy: RejectionPolicy,
    factory: Factory,
    turns: outlet::Turns,
    stand_ins: stand_in::StandIns,
    edges: wait_graph::Edges,
    awaited: crossing::Awaited,
    circles: crossing::Circles,
    waiters: waiters::Waiters,
    alarms: alarms::Alarms,
    tick: tick::Tick,
    deadlines: expiry::Deadlines,
    loose: loose::Loose,
    busiest: rejected::BusiestCache,
    /// Users' values that the next `settle` drops, after the lock.
    trash: Vec<Box<dyn Send>>,
}

type Locked<'a> = MutexGuard<'a, Intake>;

impl Pool {
    pub(crate) fn new(
        config: Config,
        limits: Limits,
        policy: RejectionPolicy,
        factory: Option<Factory>,
        layers: Layers,
    ) -> Arc<Self> {
        process::count_forks();
        sync::Moment::prepare();
        let intake = Intake {
            credit: 0,
            admitted: 0,
            finished_seen: 0,
            counters: Default::default(),
            queue: Queue::new(config.admission, limits.capacity, config.queue_order),
            finished_at_credit: 0,
            limits,
            idlers: Default::default(),
            threads: Default::default(),
            line: Default::default(),
            outage: Default::default(),
            slow_wakes: Default::default(),
            backlog: Default::default(),
            source: None,
            streaks: Vec::new(),
            has_untimed_streak: false,
            has_express_out: false,
            withdrawn: 0,
            detours: 0,
            kept_open: 0,
            must_grow: false,
            closed_by: Refusal::ShutDown,
            policy,
            factory: factory.unwrap_or_else(spawn::default_factory),
            turns: Default::default(),
            stand_ins: Default::default(),
            edges: Default::default(),
            awaited: Default::default(),
            circles: Default::default(),
            waiters: Default::default(),
            alarms: Default::default(),
            tick: Default::default(),
            deadlines: Default::default(),
            loose: Default::default(),
            busiest: Default::default(),
            trash: Vec::new(),
        };
        let (threads_in, substitute) = Default::default();
        Arc::new(Self {
            id: sync::unique_id(),
            config,
            layers,
            scheduling: Scheduling::current(),
            has_one_cpu: num_cpus::get() == 1,
            fork: Fork { threads_in, first_limits: limits, substitute },
            start_within: AtomicU64::new(as_nanos(limits.start_within)),
            is_swamped: false.into(),
            feeders: Default::default(),
            ctl: AtomicCtl::new().into(),
            intake: Mutex::new(intake).into(),
            outlet: outlet::SharedOutlet::new(limits.max).into(),
            doorbell: AtomicBool::new(false).into(),
        })
    }

    #[inline]
    pub(crate) fn ctl(&self) -> Ctl {
        self.ctl.load()
    }

    /// The deadline of tasks that name none.
    #[inline]
    pub(crate) fn start_within(&self) -> Option<Duration> {
        // Relaxed: a task that races a change may have either.
        let nanos = self.start_within.load(Ordering::Relaxed);
        (nanos != u64::MAX).then(|| Duration::from_nanos(nanos))
    }

    /// The caller may change anything, so this ends the credit.
    #[inline]
    fn lock(&self) -> Locked<'_> {
        let mut intake = self.intake.lock();
        intake.credit = 0;
        intake
    }

    /// As [`lock`](Self::lock), for a thread that will be back at once.
    #[inline]
    fn lock_patiently(&self) -> Locked<'_> {
        let mut intake = self.intake.lock_patiently();
        intake.credit = 0;
        intake
    }

    /// Whether the pool's threads were left behind by a fork. Its locks may then be held for ever.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        let forks = process::forks();
        forks != 0 && self.fork.threads_in.get().is_some_and(|&then| then != forks)
    }

    /// This pool or, if it is inherited, a terminated one that names the fork when it refuses.
    #[inline]
    pub(crate) fn usable<'p>(self: &'p Arc<Self>) -> &'p Arc<Self> {
        if self.is_inherited() {
            self.substitute()
        } else {
            self
        }
    }

    #[cold]
    fn substitute(&self) -> &Arc<Self> {
        self.fork.substitute.get_or_init(|| {
            let config = Config { hooks: Hooks::default(), ..self.config.clone() };
            let limits = self.fork.first_limits;
            let pool = Self::new(config, limits, Default::default(), None, Layers::default());
            pool.lock().closed_by = Refusal::Forked;
            pool.ctl.advance(RunState::Terminated);
            pool
        })
    }
}

/// Five centuries are as good as never.
fn as_nanos(limit: Option<Duration>) -> u64 {
    limit.and_then(|limit| limit.as_nanos().try_into().ok()).unwrap_or(u64::MAX)
}
