//! What runs around each task.

use std::cell::Cell;
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::time::Duration;

use super::{Ended, Extras, Fate, JoinError};
use crate::sync::{attempt, contain, Arc, Moment, Payload};

pub(crate) type Hook = Arc<dyn Fn() + Send + Sync>;
pub(crate) type HookWith<A> = Arc<dyn Fn(&A) + Send + Sync>;
type Capture = Arc<dyn Fn() -> Option<Box<dyn Context>> + Send + Sync>;

/// Something that a task takes along from its submitter, and runs inside.
pub(crate) trait Context: Send {
    fn run(&self, task: &mut dyn FnMut());
}

/// Times the tasks of a pool.
pub(crate) trait Stopwatch: Send + Sync {
    fn time(&self, submitted: Moment, task: &mut dyn FnMut());
}

/// Each list is in the order in which it runs.
#[derive(Clone, Default)]
pub(crate) struct TaskHooks {
    pub(crate) before: Vec<Hook>,
    pub(crate) after: Vec<Hook>,
    pub(crate) on_panic: Vec<HookWith<Payload>>,
    /// For a panic that no handle will give to anybody.
    pub(crate) on_unjoined_panic: Vec<HookWith<Payload>>,
    pub(crate) captures: Vec<Capture>,
    pub(crate) stopwatch: Option<Arc<dyn Stopwatch>>,
    /// Runs a nested task outside the context of the code that it interrupts.
    pub(crate) isolate: Option<fn(&mut dyn FnMut())>,
}

impl TaskHooks {
    /// For a task that this thread is submitting now. Its contexts go inside `outermost`.
    #[inline(always)]
    pub(crate) fn extras(
        &self,
        name: Option<&'static str>,
        start_within: Option<Duration>,
        outermost: Option<Box<dyn Context>>,
    ) -> Option<Extras> {
        let context = if self.captures.is_empty() { outermost } else { self.capture(outermost) };
        let submitted = (start_within.is_some() || self.stopwatch.is_some()).then(Moment::now);
        if name.is_none() && submitted.is_none() && context.is_none() {
            return None;
        }
        let deadline = submitted.zip(start_within).and_then(|(now, limit)| now.checked_add(limit));
        Some(Extras { name, submitted, deadline, context })
    }

    fn capture(&self, outermost: Option<Box<dyn Context>>) -> Option<Box<dyn Context>> {
        let contexts = self.captures.iter().filter_map(|capture| attempt(&**capture).flatten());
        outermost.into_iter().chain(contexts).reduce(|outer, inner| Box::new(Nested(outer, inner)))
    }

    /// Drops the panic of a task whose handle has gone.
    pub(crate) fn lose(&self, panic: JoinError) {
        if let Ok(payload) = panic.try_into_panic() {
            self.report_unjoined(&*payload);
            contain(|| drop(payload));
        }
    }

    #[cold]
    fn report(&self, payload: &Payload) {
        self.on_panic.iter().for_each(|hook| contain(|| hook(payload)));
    }

    fn report_unjoined(&self, payload: &Payload) {
        self.on_unjoined_panic.iter().for_each(|hook| contain(|| hook(payload)));
    }
}

struct Nested(Box<dyn Context>, Box<dyn Context>);

impl Context for Nested {
    fn run(&self, task: &mut dyn FnMut()) {
        run_once_in(&*self.0, &mut || run_once_in(&*self.1, task));
    }
}

/// Runs `task` once, however often `context` calls it and whether or not `context` panics.
fn run_once_in(context: &dyn Context, task: &mut dyn FnMut()) {
    let mut task = Some(task);
    let mut once = || task.take().map_or((), |task| task());
    contain(|| context.run(&mut once));
    once();
}

#[inline]
pub(crate) fn fire(hooks: &[Hook]) {
    if !hooks.is_empty() {
        fire_each(hooks);
    }
}

#[inline(never)]
fn fire_each(hooks: &[Hook]) {
    hooks.iter().for_each(|hook| contain(&**hook));
}

/// How one task is to be run.
#[derive(Clone, Copy)]
pub(crate) struct Runner<'a> {
    pub(crate) hooks: &'a TaskHooks,
    extras: Option<&'a Extras>,
    /// Where to leave a panic that has no handle to go to, if the caller wants it.
    pub(crate) panic: Option<&'a Cell<Option<Box<Payload>>>>,
    /// The lock that the caller takes next, for work that would ask for its cache line early.
    pub(crate) next_lock: *const u8,
    /// It runs inside another task, which must keep what its own `before` and `after` hooks set up.
    is_nested: bool,
    /// Nothing is to run around the task.
    is_bare: bool,
}

impl<'a> Runner<'a> {
    #[inline]
    pub(crate) fn new(hooks: &'a TaskHooks, is_nested: bool) -> Self {
        let is_bare = match is_nested {
            true => hooks.isolate.is_none(),
            false => hooks.before.is_empty() && hooks.after.is_empty(),
        };
        Self { hooks, extras: None, panic: None, next_lock: std::ptr::null(), is_nested, is_bare }
    }

    #[inline]
    pub(super) fn with(self, extras: &'a Extras) -> Self {
        Self { extras: Some(extras), is_bare: false, ..self }
    }

    /// Calls the user's closure, between the hooks and inside its context.
    #[inline(always)]
    pub(crate) fn call<T>(self, task: impl FnOnce() -> T) -> std::thread::Result<T> {
        if !self.is_bare {
            return self.call_surrounded(task);
        }
        let outcome = catch_unwind(AssertUnwindSafe(task));
        if let Err(payload) = &outcome {
            self.hooks.report(&**payload);
        }
        outcome
    }

    #[inline(never)]
    fn call_surrounded<T>(self, task: impl FnOnce() -> T) -> std::thread::Result<T> {
        if !self.is_nested {
            fire(&self.hooks.before);
        }
        let outcome = if self.extras.is_none() && !self.is_nested {
            catch_unwind(AssertUnwindSafe(task))
        } else {
            let (mut task, mut outcome) = (Some(task), None);
            self.surround(&mut || {
                outcome = task.take().map(|task| catch_unwind(AssertUnwindSafe(task)))
            });
            outcome.expect("the task is called once")
        };
        if let Err(payload) = &outcome {
            self.hooks.report(&**payload);
        }
        if !self.is_nested {
            fire(&self.hooks.after);
        }
        outcome
    }

    /// As [`call`](Self::call), for a task that has no handle.
    #[inline(always)]
    pub(crate) fn call_unjoined(self, task: impl FnOnce()) -> Ended {
        let outcome = self.call(task);
        let fate = Fate::of(&outcome);
        if let Err(payload) = outcome {
            self.leave_panic(payload);
        }
        Ended { fate, cell: None }
    }

    #[cold]
    fn leave_panic(self, payload: Box<Payload>) {
        self.hooks.report_unjoined(&*payload);
        match self.panic {
            Some(panic) => panic.set(Some(payload)),
            None => contain(|| drop(payload)),
        }
    }

    fn surround(self, task: &mut dyn FnMut()) {
        if let Some(isolate) = self.hooks.isolate.filter(|_| self.is_nested) {
            return isolate(&mut || Self { is_nested: false, ..self }.surround(task));
        }
        let Some(extras) = self.extras else { return task() };
        let mut timed = || match (&self.hooks.stopwatch, extras.submitted) {
            (Some(stopwatch), Some(submitted)) => stopwatch.time(submitted, task),
            _ => task(),
        };
        match &extras.context {
            Some(context) => run_once_in(&**context, &mut timed),
            None => timed(),
        }
    }
}
