//! Two pools whose only workers wait for each other.

use eager_pool::{Handle, LaneLimits, RejectionPolicy, ThreadPool};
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

#[test]
fn of_two_pools_serial_lanes_that_wait_for_each_other_exactly_one_gives_up() {
    check(Preemptions(2), &[], || {
        let (pools, gate) = (two_pools(4), Gate::new());
        let lanes = [0, 1].map(|n| pools[n].lane(LaneLimits::new().max_running(1)).unwrap());
        for n in [0, 1] {
            let (other, start) = (lanes[1 - n].clone(), gate.task());
            // A scope that can't wait takes its task back, which counts as discarded, and doesn't panic.
            lanes[n].execute(move || (start(), other.scope(|s| _ = s.spawn(|| ()))).1).unwrap();
        }
        quiesce();
        assert_eq!([0, 1].map(|n| pools[n].stats().active), [1, 1]);
        race(|| gate.open());
        let [first, second] = [0, 1].map(|n| at_rest(&pools[n]));
        assert_eq!(
            (first.discarded + second.discarded, first.completed + second.completed),
            (1, 3)
        );
    });
}
