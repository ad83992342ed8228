//! A job that has left its pool.

use std::fmt;

use super::{Fate, Job, Origin};
use crate::context;
use crate::hooks::Hooks;

/// A task that the pool has handed over unrun, to a [custom policy](crate::RejectionPolicy::custom)
/// or from [`shutdown_now`](crate::Handle::shutdown_now).
///
/// Run it, pass it on, or drop it. If it has a [`JoinHandle`](crate::JoinHandle), that gets the
/// result, or hears that the task was discarded.
///
/// ```
/// use eager_pool::ThreadPool;
///
/// let pool = ThreadPool::builder().threads(1).build()?;
/// for page in 0..100 {
///     pool.execute(move || println!("page {page}"))?;
/// }
/// for task in pool.shutdown_now() {
///     task.run();
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Task(Option<Job>);

impl Task {
    pub(crate) fn new(job: Job) -> Self {
        Self(Some(job))
    }

    /// Runs the task on this thread, without its pool's hooks or counters. A task that is past its
    /// [deadline](crate::TaskBuilder::start_within) is dropped instead.
    ///
    /// # Panics
    ///
    /// If the task panics and has no handle to tell.
    pub fn run(mut self) {
        match self.0.take() {
            Some(Job::Plain(thunk)) => thunk.run(),
            Some(Job::Tracked(cell)) if cell.header().origin == Origin::Execute => {
                cell.run_unguarded()
            }
            Some(Job::Tracked(cell)) => {
                let ran = context::as_task(Some(cell.clone()), || cell.run(&Hooks::default()));
                // Its handle may have cancelled it meanwhile.
                if ran.is_some() {
                    cell.publish();
                }
            }
            None => {}
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if let Some(job) = self.0.take() {
            job.abandon(Fate::Discarded);
        }
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").finish_non_exhaustive()
    }
}
