//! The models, one module for each kind of race.

mod admission;
mod batch;
mod budget;
mod clock;
mod crossing;
mod crowd;
mod ctl;
mod drain_timers;
mod expiry;
mod express;
mod handles;
mod lanes;
mod line;
mod lock;
mod outage;
mod reaper;
mod reconfigure;
mod scene;
mod shutdown;
mod spawn_failure;
mod stand_ins;
mod timers;
mod waiting;
