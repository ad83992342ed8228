//! The ctl word alone, with no lock around it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::Arc;

use eager_pool::model::CtlWord;
use loom::sync::atomic::AtomicBool;
use loom::thread::JoinHandle;
use loom_tests::Bound::{Preemptions, Unbounded};
use loom_tests::{check, race, saw, spawn};

const DRAINING: usize = 1;
const STOPPED: usize = 2;
const TIDYING: usize = 3;

fn with_workers(workers: usize) -> Arc<CtlWord> {
    let word = CtlWord::new();
    (0..workers).for_each(|_| word.add_worker());
    Arc::new(word)
}

fn on<T: 'static>(word: &Arc<CtlWord>, change: fn(&CtlWord) -> T) -> JoinHandle<T> {
    let word = word.clone();
    spawn(move || change(&word))
}

#[test]
fn count_changes_and_state_changes_never_undo_each_other() {
    check(Preemptions(4), &["count first", "state first"], || {
        let word = with_workers(1);
        let threads = race(|| {
            let count = on(&word, |word| {
                word.add_worker();
                saw(if word.load().0 == DRAINING { "state first" } else { "count first" });
                word.add_worker();
                word.remove_worker();
            });
            let flag = on(&word, CtlWord::set_cancelling);
            word.advance(DRAINING);
            word.set_over_max(true);
            [count, flag]
        });
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(word.load(), (DRAINING, 2, true, true));
    });
}

#[test]
fn the_state_is_never_seen_to_move_back() {
    check(Unbounded, &["draining", "stopped"], || {
        let word = with_workers(1);
        let threads = race(|| {
            let drain = on(&word, |word| {
                word.advance(DRAINING);
                let (first, second) = (word.load().0, word.load().0);
                assert!(DRAINING <= first && first <= second);
                saw(if first == DRAINING { "draining" } else { "stopped" });
            });
            [drain, on(&word, |word| word.advance(STOPPED))]
        });
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(word.load().0, STOPPED);
    });
}

#[test]
fn exactly_one_thread_begins_tidying() {
    check(Preemptions(4), &["a worker", "the closer"], || {
        let word = with_workers(2);
        let (closer, workers) = race(|| {
            let workers = [(); 2].map(|()| {
                on(&word, |word| {
                    word.remove_worker();
                    word.begin_tidying()
                })
            });
            word.advance(DRAINING);
            (word.begin_tidying(), workers)
        });
        let [first, second] = workers.map(|worker| worker.join().unwrap());
        assert_eq!([closer, first, second].into_iter().filter(|&won| won).count(), 1);
        assert_eq!(word.load(), (TIDYING, 0, false, false));
        saw(if closer { "the closer" } else { "a worker" });
    });
}

#[test]
fn who_sees_a_state_sees_what_came_before_it() {
    check(Unbounded, &["before", "after"], || {
        let (word, written) = (with_workers(0), Arc::new(AtomicBool::new(false)));
        race(|| {
            let (word_there, written_there) = (word.clone(), written.clone());
            spawn(move || {
                written_there.store(true, Relaxed);
                word_there.advance(DRAINING);
            });
            spawn(move || {
                let changed = word.load().0 == DRAINING;
                assert!(!changed || written.load(Relaxed));
                saw(if changed { "after" } else { "before" });
            });
        });
    });
}
