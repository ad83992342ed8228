//! Thread-local destructors and the exit, which on Windows run under the loader's lock.
//!
//! While one runs there, no thread of the process can start or exit, so each test has a process of
//! its own. What they ask holds on every platform.

#[allow(dead_code)]
#[path = "pool/process.rs"]
mod process;
#[path = "pool/support.rs"]
mod support;

use std::cell::RefCell;
use std::process::exit;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use eager_pool::{global, Handle, ThreadPool};

const LIMIT: Duration = Duration::from_secs(60);
const TASKS: usize = 50;
const MARK: &str = "<a task ran>";

thread_local! {
    static POOL: RefCell<Option<ThreadPool>> = const { RefCell::new(None) };
}

/// Runs `body` in a new process. Here, gives how many tasks left their mark by the time it ended.
fn marks_of(body: fn()) -> Option<usize> {
    let process::Ending { status, output } = process::run_again(body)?;
    assert!(status.success(), "it failed or hung: {output}");
    Some(output.matches(MARK).count())
}

fn every_task_runs(body: fn()) {
    if let Some(marks) = marks_of(body) {
        assert_eq!(marks, TASKS);
    }
}

fn mark() {
    thread::sleep(Duration::from_millis(2));
    println!("{MARK}");
}

/// Has a thread give tasks to a pool that only its `thread_local!` owns, and end.
fn leave_a_pool(prestart: bool, submit: fn(&Handle)) -> Handle {
    let owner = thread::spawn(move || {
        let pool = ThreadPool::builder().threads(2).prestart(prestart).build().unwrap();
        let handle = pool.handle().clone();
        POOL.set(Some(pool));
        (0..TASKS).for_each(|_| submit(&handle));
        handle
    });
    owner.join().unwrap()
}

#[test]
fn a_thread_local_pool_lets_its_thread_exit_and_runs_every_task() {
    every_task_runs(|| {
        let pool = leave_a_pool(false, |pool| pool.execute(mark).unwrap());
        assert!(pool.wait_terminated_timeout(LIMIT));
    });
}

#[test]
fn a_thread_local_pool_whose_workers_have_started_finishes_before_its_thread_does() {
    every_task_runs(|| {
        let pool = leave_a_pool(true, |pool| pool.execute(mark).unwrap());
        assert_eq!(pool.stats().completed, TASKS as u64);
    });
}

#[test]
fn a_thread_local_pool_loses_nothing_if_its_tasks_need_threads_and_main_returns_at_once() {
    every_task_runs(|| {
        leave_a_pool(true, |pool| pool.execute(|| thread::spawn(mark).join().unwrap()).unwrap());
    });
}

#[test]
fn a_thread_local_pool_runs_its_timers() {
    every_task_runs(|| {
        leave_a_pool(false, |pool| drop(pool.schedule(Duration::from_millis(20), mark).unwrap()));
    });
}

#[test]
fn a_thread_local_pool_lets_its_thread_end_the_process() {
    marks_of(|| {
        let pool = ThreadPool::builder().threads(2).prestart(true).build().unwrap();
        (0..TASKS).for_each(|_| pool.execute(mark).unwrap());
        POOL.set(Some(pool));
        exit(0);
    });
}

#[test]
fn a_stuck_destructor_on_a_leaving_worker_holds_up_no_task_that_has_a_worker() {
    struct Stuck(mpsc::Sender<()>, mpsc::Receiver<()>);
    impl Drop for Stuck {
        fn drop(&mut self) {
            self.0.send(()).unwrap();
            let _released = self.1.recv();
        }
    }
    thread_local!(static AT_EXIT: RefCell<Option<Stuck>> = const { RefCell::new(None) });

    every_task_runs(|| {
        let builder = ThreadPool::builder().core_threads(1).max_threads(4);
        let pool = builder.keep_alive(Duration::ZERO).build().unwrap();
        let [(has_started, started), (is_stuck, stuck), (release, released), (go_on, wait)] =
            [(); 4].map(|()| mpsc::channel());
        let stay = move || {
            has_started.send(()).unwrap();
            wait.recv().unwrap();
        };
        pool.execute(stay).unwrap();
        started.recv_timeout(LIMIT).unwrap();
        pool.execute(|| AT_EXIT.set(Some(Stuck(is_stuck, released)))).unwrap();
        stuck.recv_timeout(LIMIT).unwrap();

        // On Windows the workers that these ask for can't start, so the first must take them all.
        (0..TASKS).for_each(|_| pool.execute(mark).unwrap());
        go_on.send(()).unwrap();
        assert!(pool.wait_idle_timeout(LIMIT));
        drop(release);
    });
}

#[test]
fn the_shared_pool_drains_when_main_returns() {
    every_task_runs(|| (0..TASKS).for_each(|_| global().execute(mark).unwrap()));
}

/// Windows kills the other threads first, and only then tells anyone of the exit.
#[test]
fn process_exit_drains_the_shared_pool_or_on_windows_does_not_wait_for_it() {
    let marks = marks_of(|| {
        (0..TASKS).for_each(|_| global().execute(mark).unwrap());
        exit(0);
    });
    let may_lose_tasks = cfg!(windows);
    assert!(marks.map_or(true, |marks| marks == TASKS || may_lose_tasks), "{marks:?}");
}
