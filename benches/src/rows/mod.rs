//! What is measured. Each module holds a few related rows; list a new one in [`all`].

mod coupons;
mod elastic;
mod latency;
mod light_load;
mod map;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod memory;
mod submit_cost;
mod throughput;

use std::time::Duration;

use crate::pools::PoolId;

pub fn all() -> Vec<Row> {
    [
        throughput::rows(),
        map::rows(),
        latency::rows(),
        light_load::rows(),
        elastic::rows(),
        coupons::rows(),
        submit_cost::rows(),
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        memory::rows(),
    ]
    .concat()
}

/// Takes one sample: a value for each of the row's metrics.
pub type Measure = fn(PoolId, Scale) -> Vec<f64>;

/// What every sample of a run has in common.
#[derive(Clone, Copy)]
pub struct Scale {
    /// How long a row that streams tasks keeps it up.
    pub window: Duration,
    /// Steps of [`crate::load::compute`] in a microsecond.
    pub steps_per_micro: u64,
}

#[derive(Clone)]
pub struct Row {
    pub name: &'static str,
    pub about: &'static str,
    pub metrics: Vec<Metric>,
    pub measure: Measure,
    pub runs_on: fn(PoolId) -> bool,
    pub rounds: Rounds,
}

impl Row {
    fn new(name: &'static str, about: &'static str, metrics: &[Metric], measure: Measure) -> Self {
        Self {
            name,
            about,
            metrics: metrics.to_vec(),
            measure,
            runs_on: PoolId::is_pool,
            rounds: Rounds::Usual,
        }
    }

    fn on(self, runs_on: fn(PoolId) -> bool) -> Self {
        Self { runs_on, ..self }
    }

    fn rounds(self, rounds: Rounds) -> Self {
        Self { rounds, ..self }
    }
}

/// How many samples a row takes unless `--rounds` says otherwise.
#[derive(Clone, Copy)]
pub enum Rounds {
    /// Slow to take, and steady.
    Few = 3,
    Usual = 5,
    /// Quick to take, and noisy.
    Many = 15,
}

#[derive(Clone)]
pub struct Metric {
    /// The unit and what it counts. Unique within a row.
    pub name: &'static str,
    pub higher_is_better: bool,
    pub must: Vec<Goal>,
    pub aim: Option<Goal>,
}

impl Metric {
    pub fn higher(name: &'static str) -> Self {
        Self { name, higher_is_better: true, must: Vec::new(), aim: None }
    }

    pub fn lower(name: &'static str) -> Self {
        Self { higher_is_better: false, ..Self::higher(name) }
    }

    fn must(mut self, goal: Goal) -> Self {
        self.must.push(goal);
        self
    }

    fn aim(mut self, goal: Goal) -> Self {
        self.aim = Some(goal);
        self
    }

    /// How many times better `ours` is than `theirs`. Two zeros are level.
    pub fn ratio(&self, ours: f64, theirs: f64) -> f64 {
        if ours == theirs {
            1.0
        } else if self.higher_is_better {
            ours / theirs
        } else {
            theirs / ours
        }
    }
}

#[derive(Clone, Copy)]
pub enum Goal {
    /// At least this many times better than the best peer.
    Times(f64),
    /// This value or better.
    Value(f64),
    /// No worse than this pool.
    Match(PoolId),
    /// Worse than the same pool on another row by this factor at most.
    Within(f64, &'static str),
}

/// No peer is better.
const AHEAD: Goal = Goal::Times(1.0);
