//! Where a task's closure waits, and then its value. Nothing else in a batch can hold a borrow.

use std::mem;

use crate::observe::Probe;
use crate::sync::Mutex;

/// A packet as the ledger sees it.
pub(super) trait Work: Send + Sync {
    /// Calls the closure and keeps its value, if that is wanted. A panic passes through.
    ///
    /// The pool runs a task in its submitter's span. For an orphan, that is done here.
    fn run(&self, is_orphan: bool);
    fn has_started(&self) -> bool;
    /// Drops the closure or the value. A panic passes through, and leaves the packet empty.
    fn clear(&self);
}

/// A packet as the task's handle sees it.
pub(super) trait Output<T>: Send + Sync {
    fn take(&self) -> Option<T>;
    /// As `take`, and a value that is yet to come will be dropped by its task.
    fn renounce(&self) -> Option<T>;
}

/// Closures and values are users' code, so each is moved out before it is used or dropped.
pub(super) struct Packet<F, T>(Mutex<Contents<F, T>>);

struct Contents<F, T> {
    closure: Option<(F, Probe)>,
    value: Option<T>,
    wanted: bool,
}

impl<F, T> Packet<F, T> {
    pub(super) fn new(closure: F) -> Self {
        let closure = Some((closure, Probe::untimed()));
        Self(Mutex::new(Contents { closure, value: None, wanted: true }))
    }
}

impl<F: FnOnce() -> T + Send, T: Send> Work for Packet<F, T> {
    fn run(&self, is_orphan: bool) {
        let closure = self.0.lock().closure.take();
        let mut value =
            closure.map(|(closure, probe)| if is_orphan { probe.run(closure) } else { closure() });
        let mut contents = self.0.lock();
        if contents.wanted {
            mem::swap(&mut contents.value, &mut value);
        }
        drop(contents);
        drop(value);
    }

    fn has_started(&self) -> bool {
        self.0.lock().closure.is_none()
    }

    fn clear(&self) {
        let mut contents = self.0.lock();
        let held = (contents.closure.take(), contents.value.take());
        drop(contents);
        drop(held);
    }
}

impl<F: Send, T: Send> Output<T> for Packet<F, T> {
    fn take(&self) -> Option<T> {
        self.0.lock().value.take()
    }

    fn renounce(&self) -> Option<T> {
        let mut contents = self.0.lock();
        contents.wanted = false;
        contents.value.take()
    }
}
