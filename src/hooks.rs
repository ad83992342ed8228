//! Users' callbacks, and the catching of panics from users' code.

use std::any::Any;
use std::panic::{catch_unwind, AssertUnwindSafe};

use crate::sync::Arc;
use crate::Stats;

pub(crate) type Payload = dyn Any + Send;
type Hook = Option<Arc<dyn Fn() + Send + Sync>>;
type HookWith<A> = Option<Arc<dyn Fn(&A) + Send + Sync>>;

#[derive(Clone, Default)]
pub(crate) struct Hooks {
    pub(crate) on_thread_start: Hook,
    pub(crate) on_thread_stop: Hook,
    pub(crate) on_terminated: Hook,
    pub(crate) before_task: Hook,
    pub(crate) after_task: Hook,
    pub(crate) on_panic: HookWith<Payload>,
    pub(crate) on_reject: HookWith<Stats>,
}

impl Hooks {
    /// Runs a task between its hooks.
    #[inline]
    pub(crate) fn run_task<T>(&self, task: impl FnOnce() -> T) -> std::thread::Result<T> {
        fire(&self.before_task);
        let outcome = catch_unwind(AssertUnwindSafe(task));
        if let (Err(payload), Some(on_panic)) = (&outcome, &self.on_panic) {
            contain(|| on_panic(&**payload));
        }
        fire(&self.after_task);
        outcome
    }
}

#[inline]
pub(crate) fn fire(hook: &Hook) {
    if let Some(hook) = hook {
        contain(&**hook);
    }
}

/// Runs users' code whose panic has nobody to go to. The process's panic hook still reports it.
pub(crate) fn contain(code: impl FnOnce()) {
    attempt(code);
}

/// As [`contain`], but gives the value, or `None` after a panic.
pub(crate) fn attempt<T>(code: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(code))
        .map_err(|payload| {
            // A payload can panic as it is dropped, and so could that panic's payload, without end.
            catch_unwind(AssertUnwindSafe(|| drop(payload))).map_err(std::mem::forget)
        })
        .ok()
}
