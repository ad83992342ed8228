//! The record of the pool's threads.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::cpu_clock;
use crate::hooks::contain;
use crate::sync::thread::JoinHandle;

pub(super) type WorkerId = u64;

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
    pub(super) last_to_leave: Option<JoinHandle<()>>,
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

    /// Records `id` as the last thread to leave, and gives the one that was.
    pub(super) fn swap_last_to_leave(&mut self, id: WorkerId) -> Option<JoinHandle<()>> {
        let Some(Thread::Spawned(thread)) = self.threads.remove(&id) else {
            unreachable!("a worker runs only once its spawn is on record");
        };
        if let Some(total) = &mut self.departed_cpu {
            *total += cpu_clock::now().unwrap_or_default();
        }
        self.last_to_leave.replace(thread)
    }
}

/// Waits for a thread to end. A panic in the factory's own code on it has been reported already.
pub(super) fn join(thread: JoinHandle<()>) {
    contain(|| drop(thread.join()));
}
