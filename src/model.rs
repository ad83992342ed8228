//! What the models in `loom-tests/` need beyond the public API. Users' builds don't have it.

use std::future::Future;
use std::pin::pin;

pub use crate::pool::ctl_model::CtlWord;
pub use crate::sync::loom::{
    advance, allow_one_timer_thread, begin, holds_lock, now, quiesce, thread, RealLock,
};

/// Runs `future` on this thread, which [`quiesce`] sees as parked while the future is pending.
pub fn block_on<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    crate::sync::block_on(None, |cx| future.as_mut().poll(cx)).expect("there is no deadline")
}

/// Moves the working limit as the CPU budget does, at a moment that the model chooses.
pub fn set_working_limit(pool: &crate::Handle, limit: usize) {
    let settings = pool.pool().layer::<crate::api::SharedSettings>().expect("every pool has them");
    settings.set_working_limit(pool.pool(), limit);
}
