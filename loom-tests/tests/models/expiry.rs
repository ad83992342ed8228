//! Keep-alive expiry.

use std::time::Duration;

use eager_pool::ThreadPool;
use loom_tests::Bound::Preemptions;
use loom_tests::{advance, at_rest, check, quiesce, race, saw, Tally};

const KEEP_ALIVE: Duration = Duration::from_secs(60);

#[test]
fn the_last_worker_expiring_strands_no_task() {
    check(Preemptions(3), &["reused", "replaced"], || {
        let (started, ran) = (Tally::new(), Tally::new());
        let pool = ThreadPool::builder().core_threads(0).max_threads(1).keep_alive(KEEP_ALIVE);
        let pool = pool.on_thread_start(started.task()).build().unwrap();
        pool.execute(|| ()).unwrap();
        quiesce();
        race(|| {
            advance(KEEP_ALIVE);
            pool.execute(ran.task()).unwrap();
        });
        assert_eq!((ran.get(), at_rest(&pool).pool_size), (1, 1));
        saw(if started.get() == 1 { "reused" } else { "replaced" });
    });
}
