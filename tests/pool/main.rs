//! The pool as its users see it, with one module for each kind of event.

mod admission;
mod block;
mod build;
mod cancel;
mod drop_pool;
mod hooks;
mod join;
mod panic;
mod priority;
mod reconfigure;
mod reject;
mod retire;
mod sequences;
mod shutdown;
mod spawn;
mod stats;
mod submit_async;
mod support;
mod traces;
mod user_code;
mod wait_idle;
