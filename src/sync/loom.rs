//! The primitives that the loom models run on.
//!
//! Loom runs a model's threads in turn on one OS thread, and switches only just before one of its
//! own operations. So the [`World`] is plain data, and what follows an operation is one step with it.

use std::cell::{Cell, RefCell};
use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

pub(crate) use loom::cell::UnsafeCell;
pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use super::lock::RawLock;
use super::{Arc, Ordering};

macro_rules! local {
    ($($(#[$doc:meta])* static $name:ident: $type:ty = $first:expr;)*) => {
        loom::thread_local!($($(#[$doc])* static $name: $type = $first;)*);
    };
}
pub(crate) use local;

local! {
    static LOCKS_HELD: Cell<usize> = Cell::new(0);
    static UNPARKER: Unparker =
        Unparker { token: Arc::new(AtomicBool::new(false)), thread: loom::thread::current().id() };
}

// Not a loom lazy static, which is destroyed while the model's other threads may still run.
std::thread_local! {
    static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
}

/// The clock and the sleeping threads of one execution.
struct World {
    spins: bool,
    now: Instant,
    /// Touched at each use of the clock, so that loom tries them in every order. Always Relaxed,
    /// since reading a clock orders no memory.
    clock_uses: Arc<AtomicU32>,
    awake: usize,
    /// How many more timer threads may start.
    timer_threads: usize,
    sleepers: Vec<(loom::thread::Thread, Until)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Until {
    Unparked(Option<Instant>),
    Quiet,
}

fn world<T>(with: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(|world| with(world.as_mut().expect("`model::begin` comes first")))
}

impl World {
    /// Loom's `unpark` also releases a thread that is blocked on a lock or a join, so it is used
    /// only here, on threads that are known to be in loom's `park`.
    fn wake(&mut self, is_due: impl Fn(loom::thread::ThreadId, Until) -> bool) {
        self.sleepers.retain(|(thread, until)| {
            let due = is_due(thread.id(), *until);
            if due {
                self.awake += 1;
                thread.unpark();
            }
            !due
        });
    }

    fn count_out(&mut self) {
        self.awake -= 1;
        if self.awake == 0 {
            self.wake(|_, until| until == Until::Quiet);
        }
    }
}

fn sleep(until: Until) {
    world(|world| {
        world.count_out();
        world.sleepers.push((loom::thread::current(), until));
    });
    loom::thread::park();
}

fn use_clock() {
    world(|world| world.clock_uses.clone()).fetch_add(1, Ordering::Relaxed);
}

/// Starts an execution, in which every wait spins first or none does. A model calls it first.
pub fn begin(spins: bool) {
    let clock_uses = Arc::new(AtomicU32::new(0));
    let (now, timer_threads) = (super::moment::epoch(), usize::MAX);
    WORLD.set(Some(World { spins, now, clock_uses, awake: 1, timer_threads, sleepers: vec![] }));
}

/// Refuses every timer thread after the first, for a model that has no thread to spare for one that
/// would only stand by.
pub fn allow_one_timer_thread() {
    world(|world| world.timer_threads = 1);
}

/// Time spent alone changes no schedule.
pub(crate) fn pause(_beats: u32) {}

/// The time, which stands still until [`advance`] moves it.
pub fn now() -> Instant {
    use_clock();
    world(|world| world.now)
}

/// Moves the clock on, and ends every timed wait that it passes.
pub fn advance(by: Duration) {
    use_clock();
    world(|world| {
        world.now += by;
        let now = world.now;
        world.wake(|_, until| matches!(until, Until::Unparked(Some(deadline)) if deadline <= now));
    });
}

/// Waits until every other thread is parked or has ended. It wakes none of them, so whatever is
/// undone by then would stay undone.
pub fn quiesce() {
    if world(|world| world.awake > 1) {
        sleep(Until::Quiet);
    }
}

/// Whether this thread holds any of the crate's locks.
pub fn holds_lock() -> bool {
    LOCKS_HELD.try_with(|held| held.get() > 0).unwrap_or(false)
}

/// As std's: a token that `unpark` releases and `park` acquires. It never returns without cause,
/// so a lost wake-up stays lost.
pub(crate) fn park(deadline: Option<Instant>) {
    let token = Unparker::current().token;
    while !token.swap(false, Ordering::Acquire)
        && !deadline.is_some_and(|deadline| world(|world| world.now >= deadline))
    {
        sleep(Until::Unparked(deadline));
    }
}

#[derive(Clone)]
pub(crate) struct Unparker {
    token: Arc<AtomicBool>,
    thread: loom::thread::ThreadId,
}

impl Unparker {
    pub(crate) fn current() -> Self {
        UNPARKER.with(Self::clone)
    }

    pub(crate) fn unpark(&self) {
        self.token.swap(true, Ordering::Release);
        world(|world| world.wake(|thread, until| thread == self.thread && until != Until::Quiet));
    }
}

/// The real one guesses whether a spin will pay. This one gives the answer that [`begin`] was
/// told, and looks once: further looks could show nothing new.
#[derive(Clone, Copy, Default)]
pub(crate) struct Spinner(());

impl Spinner {
    pub(crate) fn is_due(&mut self) -> bool {
        world(|world| world.spins)
    }

    pub(crate) fn spin(&mut self, mut ready: impl FnMut() -> bool) -> bool {
        ready()
    }

    pub(crate) fn spin_on_this_thread(mut ready: impl FnMut() -> bool) -> bool {
        Self(()).is_due() && ready()
    }
}

#[derive(Default)]
pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

pub(crate) struct MutexGuard<'a, T>(loom::sync::MutexGuard<'a, T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub(crate) fn lock_among_rivals(&self, _is_rival: fn(&T) -> bool) -> MutexGuard<'_, T> {
        self.lock()
    }

    pub(crate) fn lock_patiently(&self) -> MutexGuard<'_, T> {
        self.lock()
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        let guard = self.0.lock().expect("nothing panics under a lock");
        let _ = LOCKS_HELD.try_with(|held| held.set(held.get() + 1));
        MutexGuard(guard)
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    fn drop(&mut self) {
        let _ = LOCKS_HELD.try_with(|held| held.set(held.get() - 1));
    }
}

pub(super) type Turnstile = loom::sync::Mutex<()>;
pub(super) const LOCK_TRIES: u32 = 1;
pub(super) const LOCK_PATIENCE: u32 = 0;

/// Only the thread that polls could go on for ever.
pub(super) fn back_off(tries: u32) {
    if tries >= LOCK_TRIES {
        loom::thread::yield_now();
    }
}

/// The lock of users' builds, for a model of its own. Every other model has loom's in its place.
#[derive(Default)]
pub struct RealLock(RawLock);

impl Default for RawLock {
    fn default() -> Self {
        let (is_held, is_starving, turnstile) = Default::default();
        Self { is_held, is_starving, turnstile }
    }
}

impl RealLock {
    /// Runs `code` under the lock.
    pub fn hold(&self, code: impl FnOnce()) {
        self.0.acquire();
        code();
        self.0.release();
    }

    /// Whether a newcomer would get the lock at once.
    pub fn is_open(&self) -> bool {
        self.0.try_acquire().then(|| self.0.release()).is_some()
    }
}

impl std::fmt::Debug for RealLock {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RealLock").finish_non_exhaustive()
    }
}

/// Loom's threads, counted so that [`quiesce`] knows of them.
pub mod thread {
    pub use loom::thread::JoinHandle;

    /// Starts a thread. Loom allows four in an execution, the pool's own included.
    pub fn spawn<T: 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
        super::world(|world| world.awake += 1);
        loom::thread::spawn(|| {
            let value = body();
            super::world(super::World::count_out);
            value
        })
    }

    pub(crate) struct Builder {
        is_timer: bool,
    }

    impl Builder {
        pub(crate) fn new() -> Self {
            Self { is_timer: false }
        }

        pub(crate) fn name(self, name: String) -> Self {
            Self { is_timer: name.ends_with("-timer") }
        }

        pub(crate) fn stack_size(self, _: usize) -> Self {
            self
        }

        pub(crate) fn spawn<T: 'static>(
            self,
            body: impl FnOnce() -> T + Send + 'static,
        ) -> std::io::Result<JoinHandle<T>> {
            if self.is_timer {
                let left = super::world(|world| world.timer_threads).checked_sub(1);
                let left = left.ok_or(std::io::ErrorKind::WouldBlock)?;
                super::world(|world| world.timer_threads = left);
            }
            Ok(spawn(body))
        }
    }
}
