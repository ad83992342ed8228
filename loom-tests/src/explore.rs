//! Running a model.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::sync::{Arc, Once};
use std::{panic, process, thread};

use eager_pool::model;

/// How often a schedule may switch away from a thread that could have gone on.
#[derive(Clone, Copy, Debug)]
pub enum Bound {
    /// At least 2.
    Preemptions(usize),
    Unbounded,
}

thread_local! {
    static SEEN: RefCell<BTreeSet<&'static str>> = const { RefCell::new(BTreeSet::new()) };
    static RACES: Cell<u64> = const { Cell::new(0) };
}

/// Runs `body` in every schedule within `bound`: once with every wait spinning first, and once
/// with every wait going straight to sleep.
///
/// Each time, what it reports to [`saw`] must come to exactly `outcomes`. So a model fails if it
/// no longer reaches both sides of its race.
pub fn check(bound: Bound, outcomes: &[&'static str], body: impl Fn() + Send + Sync + 'static) {
    exit_on_any_panic();
    let mut loom = loom::model::Builder::new();
    // `new` reads these from the environment, and each could end the search early with a pass.
    loom.max_duration = None;
    loom.max_permutations = None;
    loom.checkpoint_file = None;
    loom.preemption_bound = match bound {
        Bound::Preemptions(count) => {
            assert!(count >= 2, "a bound of {count} is too low");
            Some(count)
        }
        Bound::Unbounded => None,
    };
    loom.max_branches = 5_000;
    loom.expect_explicit_explore = true;

    let body = Arc::new(body);
    RACES.set(0);
    for spins in [true, false] {
        let (body, before) = (body.clone(), RACES.get());
        loom.check(move || {
            model::begin(spins);
            body();
        });
        assert!(RACES.get() > before + 1, "the model has no race in it");
        assert_eq!(SEEN.take(), outcomes.iter().copied().collect(), "outcomes, spins: {spins}");
    }
    println!("{bound:?}, {} schedules", RACES.get());
}

/// Runs `body` in one schedule, with every wait going straight to sleep.
pub fn script(body: impl Fn() + Send + Sync + 'static) {
    exit_on_any_panic();
    let mut loom = loom::model::Builder::new();
    loom.expect_explicit_explore = true;
    loom.max_branches = 100_000;
    loom.check(move || {
        model::begin(false);
        body();
    });
}

/// Runs `threads` and whatever it sets going, in every schedule, until every other thread is parked
/// or has ended. Threads that the scene left running take part: [`quiesce`](crate::quiesce) first
/// to start with them parked.
pub fn race<T>(threads: impl FnOnce() -> T) -> T {
    RACES.set(RACES.get() + 1);
    loom::explore();
    let value = threads();
    model::quiesce();
    loom::stop_exploring();
    value
}

/// Notes which way the race went.
pub fn saw(outcome: &'static str) {
    SEEN.with_borrow_mut(|seen| seen.insert(outcome));
}

/// The pool catches panics in tasks and hooks, which would hide a failed assertion there or a
/// deadlock that loom reports there. And unwinding out of a broken execution aborts anyway.
fn exit_on_any_panic() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        panic::set_hook(Box::new(|panic| {
            let test = thread::current();
            // Not `eprintln!`, which the test harness would capture and never show.
            let _ = writeln!(io::stderr(), "\nmodel {} FAILED: {panic}", test.name().unwrap_or(""));
            process::exit(101);
        }));
    });
}
