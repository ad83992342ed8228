//! The other pools, each used as its own documentation shows.

use std::{num::NonZeroUsize, sync::mpsc, thread, time::Duration};

use futures_lite::future::block_on;

use super::{join_each, Pool, Queue, Shape};

pub struct RustyPool(rusty_pool::ThreadPool);

impl Pool for RustyPool {
    fn new(shape: Shape) -> Self {
        Self(rusty_pool::ThreadPool::new(shape.core, shape.max, shape.keep_alive))
    }

    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        self.0.execute(task);
    }

    fn call<T: Send + 'static>(&self, task: impl FnOnce() -> T + Send + 'static) -> T {
        self.0.evaluate(task).await_complete()
    }

    fn collect<T, F>(&self, tasks: impl Iterator<Item = F>) -> Vec<T>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let handles = tasks.map(|task| self.0.evaluate(task));
        join_each(handles, rusty_pool::JoinHandle::await_complete)
    }
}

pub struct Threadpool(threadpool::ThreadPool);

impl Pool for Threadpool {
    fn new(shape: Shape) -> Self {
        Self(threadpool::ThreadPool::new(shape.max))
    }

    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        self.0.execute(task);
    }

    fn call<T: Send + 'static>(&self, task: impl FnOnce() -> T + Send + 'static) -> T {
        let (sender, receiver) = mpsc::sync_channel(1);
        self.0.execute(move || sender.send(task()).unwrap());
        receiver.recv().unwrap()
    }

    fn collect<T, F>(&self, tasks: impl Iterator<Item = F>) -> Vec<T>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        collect_by_channel(self, tasks)
    }
}

pub struct Threadfin(threadfin::ThreadPool);

impl Pool for Threadfin {
    fn new(shape: Shape) -> Self {
        let mut builder =
            threadfin::builder().size(shape.core..=shape.max).keep_alive(shape.keep_alive);
        if let Queue::Block(capacity) = shape.queue {
            builder = builder.queue_limit(capacity);
        }
        Self(builder.build())
    }

    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        self.0.execute(task);
    }

    fn call<T: Send + 'static>(&self, task: impl FnOnce() -> T + Send + 'static) -> T {
        self.0.execute(task).join()
    }

    fn collect<T, F>(&self, tasks: impl Iterator<Item = F>) -> Vec<T>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let handles = tasks.map(|task| self.0.execute(task));
        join_each(handles, threadfin::Task::join)
    }
}

/// One pool for the whole process, which is why each sample has a process to itself.
pub struct Blocking;

impl Pool for Blocking {
    const FIXED_KEEP_ALIVE: Option<Duration> = Some(Duration::from_millis(500));

    fn new(shape: Shape) -> Self {
        blocking::set_max_blocking_threads(NonZeroUsize::new(shape.max).unwrap());
        Self
    }

    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        blocking::unblock(task).detach();
    }

    fn call<T: Send + 'static>(&self, task: impl FnOnce() -> T + Send + 'static) -> T {
        block_on(blocking::unblock(task))
    }

    fn collect<T, F>(&self, tasks: impl Iterator<Item = F>) -> Vec<T>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        join_each(tasks.map(blocking::unblock), block_on)
    }
}

pub struct Rayon(rayon::ThreadPool);

impl Pool for Rayon {
    fn new(shape: Shape) -> Self {
        let builder = rayon::ThreadPoolBuilder::new().num_threads(shape.max);
        Self(builder.build().unwrap())
    }

    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        self.0.spawn(task);
    }

    fn call<T: Send + 'static>(&self, task: impl FnOnce() -> T + Send + 'static) -> T {
        self.0.install(task)
    }

    fn collect<T, F>(&self, tasks: impl Iterator<Item = F>) -> Vec<T>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        collect_by_channel(self, tasks)
    }
}

/// The blocking pool is the same under either scheduler; this one adds no threads of its own.
pub struct Tokio(tokio::runtime::Runtime);

impl Pool for Tokio {
    fn new(shape: Shape) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .max_blocking_threads(shape.max)
            .thread_keep_alive(shape.keep_alive)
            .build();
        Self(runtime.unwrap())
    }

    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        self.0.spawn_blocking(task);
    }

    fn call<T: Send + 'static>(&self, task: impl FnOnce() -> T + Send + 'static) -> T {
        self.0.handle().block_on(self.0.spawn_blocking(task)).unwrap()
    }

    fn collect<T, F>(&self, tasks: impl Iterator<Item = F>) -> Vec<T>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let handles: Vec<_> = tasks.map(|task| self.0.spawn_blocking(task)).collect();
        self.0.handle().block_on(async {
            let mut results = Vec::with_capacity(handles.len());
            for handle in handles {
                results.push(handle.await.unwrap());
            }
            results
        })
    }
}

/// No pool: a new thread for each task.
pub struct Spawn;

impl Pool for Spawn {
    fn new(_: Shape) -> Self {
        Self
    }

    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        thread::spawn(task);
    }

    fn call<T: Send + 'static>(&self, task: impl FnOnce() -> T + Send + 'static) -> T {
        thread::spawn(task).join().unwrap()
    }

    fn collect<T, F>(&self, tasks: impl Iterator<Item = F>) -> Vec<T>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        join_each(tasks.map(thread::spawn), |handle| handle.join().unwrap())
    }
}

/// `Pool::collect` for a pool without handles: every task sends its result down one channel.
fn collect_by_channel<T, F>(pool: &impl Pool, tasks: impl Iterator<Item = F>) -> Vec<T>
where
    T: Send + 'static,
    F: FnOnce() -> T + Send + 'static,
{
    let (sender, receiver) = mpsc::channel();
    for task in tasks {
        let sender = sender.clone();
        pool.execute(move || sender.send(task()).unwrap());
    }
    drop(sender);
    receiver.iter().collect()
}
