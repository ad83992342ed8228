//! Futures on a tokio runtime, each of which hands a tiny task to the pool, awaits its result and
//! goes again.

use std::{
    future::{poll_fn, Future},
    pin::pin,
    sync::atomic::{AtomicU64, Ordering},
    time::Instant,
};

use eager_pool::Builder;
use tokio::{runtime::Runtime, sync::Semaphore, task::spawn_blocking};

use super::{throughput::after_warm_up, Metric, Row, Scale, WORKERS};
use crate::{
    load::{leak, micros, warm, warm_ours},
    pools::{Affinitypool, Blocking, PoolId, Shape, Tokio, AMPLE},
};

pub fn rows() -> Vec<Row> {
    [
        Row::sized(
            "async-clients",
            "{} async clients",
            &[64, 1_000],
            &[Metric::lower("ns/task")],
            &[PoolId::Blocking, PoolId::Tokio, PoolId::TokioSharded, PoolId::Affinitypool],
            with_room,
        ),
        Row::sized(
            "async-bounded",
            "{} async clients share a queue of 1,024",
            &[5_000, 50_000],
            &[Metric::lower("ns/task")],
            &[PoolId::Tokio],
            |pool, scale, clients| {
                bounded(&runtime(pool), pool, scale, clients, 1024, leak(Waits::default()))
            },
        ),
        Row::sized(
            "async-threads",
            "{} async clients on two threads share a queue of 64",
            &[3_000, 20_000],
            &[Metric::lower("ns/task")],
            &[PoolId::Tokio],
            |pool, scale, clients| {
                let mut builder = tokio::runtime::Builder::new_multi_thread();
                let runtime = builder.worker_threads(2).max_blocking_threads(WORKERS).build();
                bounded(&runtime.unwrap(), pool, scale, clients, 64, leak(Waits::default()))
            },
        ),
        Row::sized(
            "async-full",
            "{} async clients wait for a queue of 16",
            &[2_000, 8_000, 20_000],
            &[Metric::lower("ns/task"), Metric::lower("wake-ups/wait")],
            &[PoolId::Tokio, PoolId::TokioSharded],
            |pool, scale, clients| {
                let waits = leak(Waits::default());
                let time = bounded(&runtime(pool), pool, scale, clients, 16, waits);
                [time, vec![waits.wake_ups_each()]].concat()
            },
        ),
    ]
    .concat()
}

fn with_room(pool: PoolId, scale: Scale, clients: usize) -> Vec<f64> {
    let runtime = &runtime(pool);
    match pool {
        PoolId::Tokio | PoolId::TokioSharded => {
            serve(runtime, scale, clients, |index| async move {
                spawn_blocking(move || index).await.unwrap()
            })
        }
        PoolId::Blocking => {
            warm::<Blocking>(Shape::fixed(WORKERS));
            serve(runtime, scale, clients, |index| blocking::unblock(move || index))
        }
        PoolId::Affinitypool => {
            let pool = leak(warm::<Affinitypool>(Shape::fixed(WORKERS)).0);
            serve(runtime, scale, clients, |index| pool.spawn(move || index))
        }
        _ => {
            let pool = leak(warm_ours(WORKERS, Builder::new().queue_capacity(AMPLE)).0);
            serve(runtime, scale, clients, move |index| async move {
                pool.submit_async(move || index).await.unwrap().await.unwrap()
            })
        }
    }
}

fn bounded(
    runtime: &Runtime,
    pool: PoolId,
    scale: Scale,
    clients: usize,
    capacity: usize,
    waits: &'static Waits,
) -> Vec<f64> {
    if pool == PoolId::Eager {
        let pool = leak(warm_ours(WORKERS, Builder::new().queue_capacity(capacity)).0);
        serve(runtime, scale, clients, move |index| async move {
            waits.count(pool.submit_async(move || index)).await.unwrap().await.unwrap()
        })
    } else {
        let room = leak(Semaphore::new(WORKERS + capacity));
        serve(runtime, scale, clients, move |index| async move {
            let permit = waits.count(room.acquire()).await.unwrap();
            // The task frees its place as it ends, as ours does.
            let task = move || {
                drop(permit);
                index
            };
            spawn_blocking(task).await.unwrap()
        })
    }
}

fn runtime(pool: PoolId) -> Runtime {
    match pool {
        PoolId::Tokio => warm::<Tokio<false>>(Shape::fixed(WORKERS)).0,
        PoolId::TokioSharded => warm::<Tokio<true>>(Shape::fixed(WORKERS)).0,
        _ => tokio::runtime::Builder::new_current_thread().build().unwrap(),
    }
}

/// Gives nanoseconds a request. A request's result is its argument.
fn serve<F: Future<Output = usize> + Send>(
    runtime: &Runtime,
    scale: Scale,
    clients: usize,
    request: impl Fn(usize) -> F + Copy + Send + 'static,
) -> Vec<f64> {
    after_warm_up(scale, |window| {
        let each = (window.as_micros() as usize / 2).div_ceil(clients);
        let client = move || async move {
            for index in 0..each {
                assert_eq!(request(index).await, index);
            }
        };
        let start = Instant::now();
        runtime.block_on(async {
            let running: Vec<_> = (0..clients).map(|_| tokio::spawn(client())).collect();
            for client in running {
                client.await.unwrap();
            }
        });
        micros(start.elapsed()) * 1e3 / (clients * each) as f64
    })
}

/// The waits for room. A client waits for nothing else meanwhile, so each further poll is a wake-up.
#[derive(Default)]
struct Waits {
    waits: AtomicU64,
    wake_ups: AtomicU64,
}

impl Waits {
    async fn count<T>(&self, room: impl Future<Output = T>) -> T {
        let mut room = pin!(room);
        let mut polls = 0;
        let output = poll_fn(|context| {
            polls += 1;
            room.as_mut().poll(context)
        })
        .await;
        if polls > 1 {
            self.waits.fetch_add(1, Ordering::Relaxed);
            self.wake_ups.fetch_add(polls - 1, Ordering::Relaxed);
        }
        output
    }

    /// 0 if no client had to sleep.
    fn wake_ups_each(&self) -> f64 {
        let waits = self.waits.load(Ordering::Relaxed);
        self.wake_ups.load(Ordering::Relaxed) as f64 / waits.max(1) as f64
    }
}
