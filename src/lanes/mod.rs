//! Lanes: shares of a pool with limits of their own.
//!
//! ```text
//! keys -> lane -> a route on the handle
//!                        |
//!         the pool -> scheduler -> rate
//! ```
//!
//! The scheduler is the pool's [source](crate::pool::Source). It is attached when the first lane is
//! made, so a pool without lanes pays nothing for them.

mod active;
mod express;
mod keys;
mod lane;
mod limits;
mod rate;
mod record;
mod scheduler;
mod shares;
#[cfg(test)]
mod tests;
mod waiting;

pub use self::keys::Lanes;
pub use self::lane::Lane;
pub use self::limits::LaneLimits;
