//! The pool as its users see it, with one module for each kind of event.

mod support;
