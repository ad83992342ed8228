//! These types may cross `catch_unwind`. They hold locks and users' closures, which the compiler
//! can't vouch for, but no users' code runs under those locks, so a panic leaves nothing half done.

use std::panic::{RefUnwindSafe, UnwindSafe};

use crate::pool::Pool;
use crate::rejected::Refusal;
use crate::{
    Builder, CustomPolicy, JoinHandle, Map, Monitor, Periodic, Scheduled, Scope, ScopedJoinHandle,
    Task,
};

macro_rules! unwind_safe {
    ($($name:ident $(<$param:ident>)?),*) => {$(
        impl$(<$param>)? UnwindSafe for $name$(<$param>)? {}
        impl$(<$param>)? RefUnwindSafe for $name$(<$param>)? {}
    )*};
}

unwind_safe!(
    Builder,
    CustomPolicy,
    JoinHandle<T>,
    Monitor,
    Periodic,
    Pool,
    Refusal,
    Scheduled<T>,
    Task
);

impl UnwindSafe for Scope<'_, '_> {}
impl RefUnwindSafe for Scope<'_, '_> {}
impl<T> UnwindSafe for ScopedJoinHandle<'_, T> {}
impl<T> RefUnwindSafe for ScopedJoinHandle<'_, T> {}

// A map owns its input, and shares its function with the tasks.
impl<I: UnwindSafe, F: RefUnwindSafe, T> UnwindSafe for Map<'_, I, F, T> {}
impl<I: RefUnwindSafe, F: RefUnwindSafe, T> RefUnwindSafe for Map<'_, I, F, T> {}
