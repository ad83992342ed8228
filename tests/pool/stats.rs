//! What `stats` reports.

use std::time::Duration;

use eager_pool::{RejectionPolicy, Settings, Stats};

use crate::support::*;

fn counters(stats: &Stats) -> [u64; 10] {
    [
        stats.submitted,
        stats.completed,
        stats.panicked,
        stats.rejected,
        stats.discarded,
        stats.forwarded,
        stats.cancelled,
        stats.expired,
        stats.ran_on_caller,
        stats.spawn_failures,
    ]
}

#[test]
fn a_new_pool_has_counted_nothing() {
    both_orders(|order| {
        let stats = sized(order, 2, 3, 4).build().unwrap().stats();
        assert_eq!(counters(&stats), [0; 10]);
        assert_eq!((stats.pool_size, stats.largest_pool_size, stats.idle), (0, 0, 0));
    });
}

#[test]
fn the_gauges_follow_the_load_and_the_largest_size_stays() {
    both_orders(|order| {
        let pool = sized(order, 1, 5, 0).build().unwrap();
        let (stay, leave) = (occupy(&pool, 2), occupy(&pool, 3));
        leave.open();
        eventually("three tasks end", || pool.stats().idle == 3);
        assert_eq!(load(&pool), (5, 2, 0));

        stay.open();
        pool.reconfigure(Settings::new().keep_alive(Duration::ZERO)).unwrap();
        eventually("the pool shrinks", || pool.stats().pool_size == 1);
        let stats = at_rest(&pool);
        assert_eq!((stats.largest_pool_size, stats.completed), (5, 5));
    });
}

#[test]
fn each_fate_has_its_own_counter_and_its_place_in_the_text() {
    both_orders(|order| {
        let pool = single(order, 1, RejectionPolicy::Abort);
        let gate = occupy(&pool, 1);
        for _ in 0..7 {
            pool.submit(|| ()).unwrap().cancel();
        }
        pool.execute(|| ()).unwrap();
        let overflow = |policy, tasks, task: fn()| {
            pool.reconfigure(Settings::new().rejection_policy(policy)).unwrap();
            (0..tasks).for_each(|_| drop(pool.execute(task)));
        };
        overflow(RejectionPolicy::CallerRuns, 3, boom);
        overflow(RejectionPolicy::Abort, 4, || ());
        overflow(RejectionPolicy::Discard, 5, || ());
        overflow(RejectionPolicy::custom(drop), 6, || ());
        gate.open();

        let stats = at_rest(&pool);
        assert_eq!(counters(&stats), [27, 2, 3, 4, 5, 6, 7, 0, 3, 0]);
        let parts = [
            "completed 2",
            "panicked 3",
            "rejected 4",
            "discarded 5",
            "forwarded 6",
            "cancelled 7",
        ];
        assert_mentions(stats, &parts);
    });
}

#[test]
fn under_churn_no_counter_falls_and_the_gauges_stay_within_their_limits() {
    both_orders(|order| {
        let builder = sized(order, 0, 3, 2).keep_alive(Duration::ZERO);
        let pool = builder.rejection_policy(RejectionPolicy::DiscardOldest).build().unwrap();
        let submitters = [(); 2].map(|()| {
            elsewhere(&pool, |pool| {
                for round in 0..2_000 {
                    match round % 4 {
                        0 => pool.execute(boom).unwrap(),
                        1 => drop(pool.try_execute(|| ())),
                        2 => drop(pool.submit(|| ()).unwrap().cancel_on_drop()),
                        _ => drop(pool.submit(|| ()).unwrap()),
                    }
                }
            })
        });
        let mut before = counters(&pool.stats());
        while !submitters.iter().all(|thread| thread.is_finished()) {
            let stats = pool.stats();
            let now = counters(&stats);
            assert!(
                before.iter().zip(now).all(|(&before, now)| before <= now),
                "{before:?} {now:?}"
            );
            assert_eq!(stats.active + stats.idle, stats.pool_size, "{stats:?}");
            assert!(stats.pool_size <= 3 && stats.queued <= 2, "{stats:?}");
            before = now;
        }
        submitters.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(at_rest(&pool).submitted, 4_000);
    });
}
