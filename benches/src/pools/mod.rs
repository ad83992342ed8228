//! One face for every pool. Rows are generic over it, so a closure reaches the pool's own API
//! with no box or virtual call added.

mod ours;
mod peers;

use std::{fmt, time::Duration};

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

pub use ours::{Eager, Standard};
pub use peers::{Blocking, Rayon, RustyPool, Spawn, Threadfin, Threadpool, Tokio};

pub trait Pool: Sync {
    /// The keep-alive of a pool that doesn't let its users choose one.
    const FIXED_KEEP_ALIVE: Option<Duration> = None;

    fn new(shape: Shape) -> Self;

    /// Fire and forget.
    fn execute(&self, task: impl FnOnce() + Send + 'static);

    /// As `execute`; a pool without priorities ignores it.
    fn execute_with_priority(&self, _priority: i32, task: impl FnOnce() + Send + 'static) {
        self.execute(task);
    }

    /// Runs one task on the pool and waits for its result.
    fn call<T: Send + 'static>(&self, task: impl FnOnce() -> T + Send + 'static) -> T;

    /// Submits every task, then gathers the results in any order.
    fn collect<T, F>(&self, tasks: impl Iterator<Item = F>) -> Vec<T>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static;
}

/// `Pool::collect` for a pool that gives a handle for each task.
fn join_each<H, T>(handles: impl Iterator<Item = H>, join: impl FnMut(H) -> T) -> Vec<T> {
    let submitted: Vec<H> = handles.collect();
    submitted.into_iter().map(join).collect()
}

/// What a row asks of a pool. A pool that can't grow takes `max` threads.
#[derive(Clone, Copy)]
pub struct Shape {
    pub core: usize,
    pub max: usize,
    pub keep_alive: Duration,
    pub queue: Queue,
}

impl Shape {
    pub fn fixed(threads: usize) -> Self {
        Self::elastic(threads, threads)
    }

    pub fn elastic(core: usize, max: usize) -> Self {
        Self { core, max, keep_alive: Duration::from_secs(60), queue: Queue::Ample }
    }

    pub fn queue(self, queue: Queue) -> Self {
        Self { queue, ..self }
    }

    pub fn keep_alive(self, keep_alive: Duration) -> Self {
        Self { keep_alive, ..self }
    }
}

/// eager-pool's queue. A peer's is unbounded unless the variant says otherwise.
#[derive(Clone, Copy)]
pub enum Queue {
    /// FIFO, with a bound that no row reaches.
    Ample,
    /// The default capacity under `Block`.
    DefaultBlock,
    /// This capacity under `Block`, and threadfin's `queue_limit`.
    Block(usize),
    /// Priority order, with the ample bound.
    Priority,
    /// Ample, but hand-off in the standard order, which otherwise wouldn't grow.
    Growing,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[value(rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum PoolId {
    Eager,
    Standard,
    RustyPool,
    Threadpool,
    Threadfin,
    Blocking,
    Rayon,
    Tokio,
    Spawn,
}

impl PoolId {
    pub const OURS: [Self; 2] = [Self::Eager, Self::Standard];

    pub fn is_ours(self) -> bool {
        Self::OURS.contains(&self)
    }

    /// Bare threads are a yardstick, not a pool.
    pub fn is_pool(self) -> bool {
        self != Self::Spawn
    }

    pub fn is_peer(self) -> bool {
        self.is_pool() && !self.is_ours()
    }

    /// Starts threads as the load calls for them.
    pub fn is_elastic(self) -> bool {
        self.is_pool() && !matches!(self, Self::Threadpool | Self::Rayon)
    }
}

impl fmt::Display for PoolId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.to_possible_value().expect("no variant is skipped");
        f.write_str(value.get_name())
    }
}

/// Turns `measure(args)`, which is generic over a [`Pool`], into a [`Measure`](crate::rows::Measure).
/// Any further generic arguments go before the parentheses: `measure::<8>(args)`.
macro_rules! on_each_pool {
    ($measure:ident $(::<$($generic:tt),*>)? ($($arg:expr),*)) => {
        |pool, scale| {
            use $crate::pools::{self as p, PoolId};
            match pool {
                PoolId::Eager => $measure::<p::Eager $($(, $generic)*)?>(scale $(, $arg)*),
                PoolId::Standard => $measure::<p::Standard $($(, $generic)*)?>(scale $(, $arg)*),
                PoolId::RustyPool => $measure::<p::RustyPool $($(, $generic)*)?>(scale $(, $arg)*),
                PoolId::Threadpool => $measure::<p::Threadpool $($(, $generic)*)?>(scale $(, $arg)*),
                PoolId::Threadfin => $measure::<p::Threadfin $($(, $generic)*)?>(scale $(, $arg)*),
                PoolId::Blocking => $measure::<p::Blocking $($(, $generic)*)?>(scale $(, $arg)*),
                PoolId::Rayon => $measure::<p::Rayon $($(, $generic)*)?>(scale $(, $arg)*),
                PoolId::Tokio => $measure::<p::Tokio $($(, $generic)*)?>(scale $(, $arg)*),
                PoolId::Spawn => $measure::<p::Spawn $($(, $generic)*)?>(scale $(, $arg)*),
            }
        }
    };
}
pub(crate) use on_each_pool;
