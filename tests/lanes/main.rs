//! Lanes as their users see them.

mod capacity;
mod common;
mod floods;
mod keys;
mod limits;
#[cfg(feature = "serde")]
mod load_limits;
mod order;
mod rate;
mod sequences;
mod sharing;
mod stopping;
mod submit;
#[path = "../pool/support.rs"]
mod support;
mod trees;
mod waits;
