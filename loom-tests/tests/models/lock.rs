//! The lock of users' builds, which every other model takes on trust.

use std::sync::Arc;

use eager_pool::model::RealLock;
use loom::cell::UnsafeCell;
use loom_tests::Bound::Preemptions;
use loom_tests::{check, race, saw, spawn, Tally};

/// Loom fails if a write to the cell isn't ordered before the next.
#[derive(Default)]
struct Guarded {
    lock: RealLock,
    holders: UnsafeCell<Vec<usize>>,
    steps: Tally,
}

// SAFETY: the cell is used only under the lock, and loom checks that this is enough.
unsafe impl Sync for Guarded {}

impl Guarded {
    fn visit(&self, holder: usize) {
        self.lock.hold(|| {
            // SAFETY: as above.
            self.holders.with_mut(|holders| unsafe { &mut *holders }.push(holder));
            assert_eq!(self.steps.raise() + 1, self.steps.raise(), "two threads hold the lock");
        });
    }
}

#[test]
fn holders_take_turns_and_leave_the_lock_open() {
    check(Preemptions(3), &["first", "overtaken"], || {
        let guarded = Arc::new(Guarded::default());
        let others = race(|| {
            let others = [(1, guarded.clone()), (2, guarded.clone())];
            let others = others.map(|(holder, guarded)| spawn(move || guarded.visit(holder)));
            guarded.visit(0);
            others
        });
        others.into_iter().for_each(|other| other.join().unwrap());
        assert!(guarded.lock.is_open());
        let holders = Arc::into_inner(guarded).unwrap().holders.into_inner();
        assert_eq!(holders.len(), 3);
        saw(if holders[0] == 0 { "first" } else { "overtaken" });
    });
}
