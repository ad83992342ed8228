//! Catching the panics of users' code.

use std::any::Any;
use std::panic::{catch_unwind, AssertUnwindSafe};

pub(crate) type Payload = dyn Any + Send;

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

/// For code that isn't meant to unwind, and that would leave a borrow dangling if it did.
#[inline(always)]
pub(crate) fn abort_on_unwind<T>(code: impl FnOnce() -> T) -> T {
    struct Guard;

    impl Drop for Guard {
        fn drop(&mut self) {
            std::process::abort();
        }
    }

    let guard = Guard;
    let value = code();
    std::mem::forget(guard);
    value
}

pub(crate) fn panic_message(payload: &Payload) -> Option<&str> {
    let literal = payload.downcast_ref::<&str>().copied();
    literal.or_else(|| payload.downcast_ref::<String>().map(String::as_str))
}
