//! What `{:?}` shows.

use eager_pool::queue::EagerTaskQueue;
use eager_pool::{QueueOrder, RejectionPolicy, ThreadPool};

use crate::support::*;

#[test]
fn each_type_shows_its_name_and_its_state() {
    watchdog(|| {
        let workers = Log::new();
        let log = workers.clone();
        let builder = ThreadPool::builder().name("mail").threads(1).thread_factory(move |worker| {
            log.push(format!("{worker:?}"));
            std::thread::Builder::new().spawn(|| worker.run())
        });
        let builder = builder.rejection_policy(RejectionPolicy::custom(drop));
        assert_mentions(format!("{builder:?}"), &["Builder", "mail", "CustomPolicy"]);

        let pool = builder.build().unwrap();
        let _gate = occupy(&pool, 1);
        let handle = pool.submit(|| ()).unwrap();
        pool.execute(|| ()).unwrap();
        assert_mentions(&workers.events()[0], &["WorkerThread", "mail-0"]);
        assert_mentions(format!("{pool:?}"), &["ThreadPool", "Handle", "mail", "queued: 2"]);
        assert_mentions(format!("{:?}", pool.task().priority(7)), &["TaskBuilder", "priority: 7"]);
        assert_mentions(format!("{handle:?}"), &["JoinHandle", "finished: false"]);
        assert_mentions(format!("{:?}", pool.shutdown_now()), &["Task"]);

        let queue = EagerTaskQueue::<()>::new(Some(3), QueueOrder::Fifo);
        assert_mentions(format!("{queue:?}"), &["EagerTaskQueue", "len: 0", "capacity: Some(3)"]);
    });
}
