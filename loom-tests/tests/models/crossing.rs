//! Two pools whose only workers wait for each other.

use eager_pool::{Handle, RejectionPolicy, ThreadPool};
use loom_tests::Bound::Preemptions;
use loom_tests::{at_rest, check, quiesce, race, Gate, Tally};

use crate::scene::sized;

fn two_pools(capacity: usize) -> [ThreadPool; 2] {
    let builder = || sized(1, 1, capacity).rejection_policy(RejectionPolicy::Block);
    [(); 2].map(|()| builder().build().unwrap())
}

/// A task of one pool does `wait` on the other, as that one's worker joins the task.
fn wait_against_join(capacity: usize, wait: fn(&Handle)) {
    check(Preemptions(2), &[], move || {
        let ([first, second], gate, done) = (two_pools(capacity), Gate::new(), Tally::new());
        let (to_second, start) = (second.handle().clone(), gate.task());
        let waiter = first.submit(move || (start(), wait(&to_second))).unwrap();
        let (start, note) = (gate.task(), done.task());
        second.execute(move || _ = (start(), waiter.join().unwrap(), note())).unwrap();
        quiesce();
        assert_eq!((first.stats().active, second.stats().active), (1, 1));
        race(|| gate.open());
        assert_eq!(done.get(), 1);
        assert_eq!((at_rest(&first).completed, at_rest(&second).completed), (1, 2));
    });
}

#[test]
fn a_join_gets_a_thread_whichever_wait_closes_the_circle() {
    wait_against_join(1, |pool| pool.submit(|| ()).unwrap().join().unwrap());
}

#[test]
fn a_scope_gets_a_thread_whichever_wait_closes_the_circle() {
    wait_against_join(1, |pool| pool.scope(|s| _ = s.spawn(|| ())));
}

#[test]
fn a_submit_gets_room_whichever_wait_closes_the_circle() {
    wait_against_join(0, |pool| pool.execute(|| ()).unwrap());
}
