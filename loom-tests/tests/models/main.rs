//! The models, one module for each kind of race. `docs/verification.md` lists them.

mod admission;
mod batch;
mod budget;
mod clock;
mod ctl;
mod expiry;
mod handles;
mod reconfigure;
mod scene;
mod shutdown;
mod spawn_failure;
mod timers;
mod waiting;
