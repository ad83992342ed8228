//! Many tasks as one job: [`join_all`], [`Scope`] and [`Map`].
//!
//! ```text
//! scope, map -> window  ->  member  ->  ledger  ->  the pool
//!                 \_ inbox <-----------/
//! ```
//!
//! The pool is never given a task's closure, only the means to run it. So a task that the pool
//! drops is still there for a scope to run, and no borrow passes through the pool's own code.

mod inbox;
mod ledger;
#[cfg(doctest)]
mod lifetimes;
mod map;
mod member;
mod packet;
mod scope;
mod window;

pub use self::map::Map;
pub use self::scope::{Scope, ScopedJoinHandle};

use crate::{JoinError, JoinHandle};

/// Waits for every handle, and gives their results in the same order.
///
/// It takes all the handles before it waits for any, so an iterator that submits as it goes still
/// runs its tasks side by side. Each wait is a [`JoinHandle::join`].
///
/// ```
/// use eager_pool::{join_all, ThreadPool};
///
/// let pool = ThreadPool::builder().build()?;
/// let results = join_all([4, 0, 2].map(|n| pool.submit(move || 8 / n).unwrap()));
/// assert!(matches!(results[..], [Ok(2), Err(_), Ok(4)]));
/// # Ok::<(), eager_pool::ConfigError>(())
/// ```
pub fn join_all<T>(handles: impl IntoIterator<Item = JoinHandle<T>>) -> Vec<Result<T, JoinError>> {
    let handles: Vec<_> = handles.into_iter().collect();
    handles.into_iter().map(JoinHandle::join).collect()
}
