//! Many tasks as one job: [`join_all`], [`Scope`] and [`Map`].
//!
//! Each task of a scope or a map is an ordinary job with an ordinary result cell.
//!
//! ```text
//! map -> window -> item --\
//!          \               +--> the pool
//! scope -> members -------/
//! ```

mod feed;
mod item;
#[cfg(doctest)]
mod lifetimes;
mod map;
mod members;
mod roll;
mod scope;
mod slots;
mod try_map;
mod window;

pub use self::map::Map;
pub use self::scope::{Scope, ScopedJoinHandle};
pub use self::try_map::TryMapError;

use crate::api::JoinHandle;
use crate::task::JoinError;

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
