//! The models, one module for each kind of race. `docs/verification.md` lists them.

mod expiry;
