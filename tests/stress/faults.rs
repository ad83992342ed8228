//! Seeded failures of user code and of the OS.

use std::panic;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use fastrand::Rng;

use crate::ledger::{kinds, Tally};

kinds! {
    /// The places that can fail. All but `ThreadRefused` and `WorkerDroppedUnrun` panic.
    Fault {
        Task,
        BeforeTask,
        AfterTask,
        OnPanic,
        OnReject,
        OnThreadStart,
        OnThreadStop,
        OnTerminated,
        Policy,
        Waker,
        ClosureDrop,
        ResultDrop,
        PayloadDrop,
        Factory,
        ThreadRefused,
        WorkerDroppedUnrun,
    }
}

/// The payload of an injected panic.
pub struct Injected(pub Fault);

pub struct Faults {
    seed: u64,
    /// One call in this many fails.
    rarity: u64,
    calls: [AtomicU64; Fault::ALL.len()],
    pub fired: Tally<Fault>,
}

impl Faults {
    pub fn new(seed: u64, rarity: u64) -> Self {
        Self { seed, rarity, calls: Default::default(), fired: Tally::default() }
    }

    pub fn calls(&self, fault: Fault) -> u64 {
        self.calls[fault as usize].load(Relaxed)
    }

    /// Counts a call, and says whether it is one that fails.
    pub fn strikes(&self, fault: Fault) -> bool {
        let call = self.calls[fault as usize].fetch_add(1, Relaxed);
        // Places that are seldom reached fail more often, or a run would never see them fail.
        let rarity = match fault {
            Fault::OnTerminated | Fault::OnPanic | Fault::PayloadDrop => 4,
            Fault::OnThreadStart
            | Fault::OnThreadStop
            | Fault::Factory
            | Fault::ThreadRefused
            | Fault::WorkerDroppedUnrun => 16,
            _ => self.rarity,
        };
        let strikes = Rng::with_seed(self.seed ^ (call << 8 | fault as u64)).u64(..rarity) == 0;
        if strikes {
            self.fired.add(fault);
        }
        strikes
    }

    /// `resume_unwind` skips the panic hook, so only real failures are printed.
    pub fn maybe_panic(&self, fault: Fault) {
        if self.strikes(fault) {
            panic::resume_unwind(Box::new(Injected(fault)));
        }
    }

    /// A second panic while unwinding would abort, whatever the pool did.
    pub fn maybe_panic_in_drop(&self, fault: Fault) {
        if !thread::panicking() {
            self.maybe_panic(fault);
        }
    }
}

/// Runs `f`, which may let one of the `allowed` injected panics through, and no other.
pub fn tolerating<T>(allowed: &[Fault], f: impl FnOnce() -> T) -> Option<T> {
    let payload = match panic::catch_unwind(panic::AssertUnwindSafe(f)) {
        Ok(value) => return Some(value),
        Err(payload) => payload,
    };
    match payload.downcast_ref() {
        Some(Injected(fault)) if allowed.contains(fault) => None,
        Some(Injected(fault)) => panic!("a panic in {fault:?} escaped the pool"),
        None => panic::resume_unwind(payload),
    }
}
