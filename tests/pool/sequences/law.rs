//! How many threads a pool has after `s` tasks that all block, in closed form.

use eager_pool::{Admission, RejectReason};
use proptest::prelude::*;

use super::{check, settle, steps};
use crate::support::{load, sized, watchdog, Gate};

#[test]
fn threads_and_refusals_follow_the_admission_law() {
    watchdog(|| {
        let limits = (1..=6_usize, 0..=6_usize, 0..=8_usize);
        let pools = (steps::admission(), steps::order(), limits);
        check(100, pools, |(admission, order, (m, extra, j))| {
            let n = m + extra;
            let pool = sized(admission, m, n, j).queue_order(order).build().unwrap();
            let gate = Gate::new();
            for s in 1..=n + j + 2 {
                let case =
                    format!("{admission:?}, {order:?}, core {m}, max {n}, capacity {j}, task {s}");
                let refusal = pool.execute(gate.task()).err().map(|rejected| rejected.reason());
                prop_assert_eq!(refusal, (s > n + j).then_some(RejectReason::Full), "{}", case);

                let held = s.min(n + j);
                let threads = match admission {
                    Admission::Standard if held <= m + j => held.min(m),
                    Admission::Standard => held - j,
                    _ => held.min(n),
                };
                // Admission is decided before `execute` returns, so there is nothing to wait for.
                prop_assert_eq!(load(&pool), (threads, threads, held - threads), "{}", case);
                prop_assert!(settle(|| gate.arrived() == threads), "tasks running: {}", case);
            }
            Ok(())
        });
    });
}
