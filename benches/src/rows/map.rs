//! One function over many items, beside rayon's parallel iterator.

use std::time::Instant;

use eager_pool::{Admission, ThreadPool};
use rayon::prelude::*;

use super::{throughput::after_warm_up, Goal::Times, Metric, Row, Scale};
use crate::{load::compute, pools::PoolId};

const WORKERS: usize = 2;

pub fn rows() -> Vec<Row> {
    let rate = || Metric::higher("k items/s");
    let rows = [
        Row::new(
            "map-100us",
            "map, on items of 100 µs",
            &[rate().must(Times(0.9))],
            measure::<100>,
        ),
        Row::new("map-10us", "map, on items of 10 µs", &[rate()], measure::<10>),
    ];
    rows.map(|row| row.on(|pool| pool.is_ours() || pool == PoolId::Rayon)).into()
}

fn measure<const MICROS: u64>(pool: PoolId, scale: Scale) -> Vec<f64> {
    let steps = MICROS * scale.steps_per_micro;
    let work = move |item: usize| {
        compute(steps);
        item
    };
    if pool == PoolId::Rayon {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(WORKERS).build().unwrap();
        let map = |items| pool.install(|| (0..items).into_par_iter().map(work).collect());
        return rate(scale, MICROS, map);
    }
    let admission = if pool == PoolId::Eager { Admission::Eager } else { Admission::Standard };
    let pool = ThreadPool::builder().admission(admission).threads(WORKERS).build().unwrap();
    rate(scale, MICROS, |items| pool.map(0..items, work).map(Result::unwrap).collect())
}

fn rate(scale: Scale, item_micros: u64, map: impl Fn(usize) -> Vec<usize>) -> Vec<f64> {
    after_warm_up(scale, |window| {
        let items = WORKERS * (window.as_micros() as u64 / item_micros) as usize;
        let start = Instant::now();
        let results = map(items);
        let elapsed = start.elapsed();
        assert!(results.into_iter().eq(0..items));
        items as f64 / elapsed.as_secs_f64() / 1e3
    })
}
