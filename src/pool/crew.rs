//! The record of the pool's threads.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use crate::cpu_clock;
use crate::hooks::contain;
use crate::sync::thread::JoinHandle;

pub(super) type WorkerId = u64;
pub(super) type Threads = BTreeMap<WorkerId, JoinHandle<()>>;

/// A worker is *spawning* until the factory returns, *starting* until `on_thread_start` has, then
/// *ready*. The ctl word counts all three. After that it is *leaving*.
#[derive(Default)]
pub(super) struct Crew {
    pub(super) spawning: usize,
    pub(super) ready: usize,
    /// No longer counted, but still running the pool's code. Termination waits for them.
    pub(super) leaving: usize,
    pub(super) largest: usize,
    /// Calls to the factory that have returned, with or without a thread.
    pub(super) spawns_ended: u64,
    pub(super) next_id: WorkerId,
    /// Every worker that is counted or leaving.
    pub(super) threads: BTreeMap<WorkerId, Thread>,
    /// Threads that have left and that nobody has set about joining.
    pub(super) departed: Threads,
    /// Whether one of them is joining others. Its own handle stays in `departed`, so whoever joins
    /// those has joined them all.
    reaping: bool,
    /// The CPU time of the threads that have left. It is kept only once somebody has asked.
    departed_cpu: Option<Duration>,
}

pub(super) enum Thread {
    Spawning,
    /// Its `WorkerThread` was dropped unrun before the factory returned.
    Stillborn,
    Spawned(JoinHandle<()>),
}

impl Crew {
    /// The CPU time of the workers, those that have left since the first call included. It is read
    /// under the lock, so that each thread is counted once and none ends while it is read.
    pub(super) fn cpu_time(&mut self) -> Duration {
        let present = self.threads.values().filter_map(|thread| match thread {
            Thread::Spawned(thread) => cpu_clock::of(thread),
            _ => None,
        });
        present.sum::<Duration>() + *self.departed_cpu.get_or_insert(Duration::ZERO)
    }

    /// Records that `id` has left, and gives the threads that it should join.
    pub(super) fn depart(&mut self, id: WorkerId) -> Threads {
        let Some(Thread::Spawned(thread)) = self.threads.remove(&id) else {
            unreachable!("a worker runs only once its spawn is on record");
        };
        if let Some(total) = &mut self.departed_cpu {
            *total += cpu_clock::now().unwrap_or_default();
        }
        self.departed.insert(id, thread);
        if self.reaping {
            Threads::new()
        } else {
            self.reap(id)
        }
    }

    /// Takes every departed thread but `id`, which goes on reaping until there is none.
    pub(super) fn reap(&mut self, id: WorkerId) -> Threads {
        let mut others = mem::take(&mut self.departed);
        self.departed.extend(others.remove_entry(&id));
        self.reaping = !others.is_empty();
        others
    }
}

/// Waits for threads to end. A panic in the factory's own code on one has been reported already.
pub(super) fn join(threads: Threads) {
    for thread in threads.into_values() {
        contain(|| drop(thread.join()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_departed_thread_at_a_time_joins_all_the_others() {
        let threads = (0..5).map(|id| (id, Thread::Spawned(std::thread::spawn(|| ()))));
        let mut crew = Crew { threads: threads.collect(), ..Crew::default() };
        let ids = |threads: Threads| threads.into_keys().collect::<Vec<_>>();
        assert!(crew.depart(0).is_empty());
        assert_eq!(ids(crew.depart(1)), [0]);
        assert!(crew.depart(2).is_empty() && crew.depart(3).is_empty());
        assert_eq!(ids(crew.reap(1)), [2, 3]);
        assert!(crew.reap(1).is_empty());
        assert_eq!(ids(crew.depart(4)), [1]);
        assert_eq!(ids(crew.departed), [4]);
    }
}
