//! Replays steps recorded from JVM pools. `tests/traces/README.md` has the format.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use eager_pool::{Admission, RejectReason, RejectionPolicy, Settings, ThreadPool};

use crate::support::{patience, rounds, sized, watchdog, Gate, Latch};

#[test]
fn standard_order_matches_the_jdk() {
    watchdog(|| assert_eq!(replay(include_str!("../traces/jdk-standard.txt")), 80));
}

#[test]
fn eager_order_matches_tomcat() {
    watchdog(|| assert_eq!(replay(include_str!("../traces/tomcat-eager.txt")), 40));
}

/// Checks every line, and returns the number of pools.
fn replay(trace: &str) -> usize {
    let lines: Vec<_> = trace.lines().collect();
    let (mut current, mut pools) = (None, 0);
    for index in rounds(lines.len()) {
        let at = format!("line {}: {}", index + 1, lines[index]);
        let (step, state) = lines[index].split_once(" => ").expect(&at);
        let words: Vec<_> = step.split(' ').collect();
        if let ["pool", settings @ ..] = &words[..] {
            current = Some(Replay::new(settings));
            pools += 1;
        }
        let replay = current.as_mut().expect(&at);
        replay.apply(&words, &at);
        replay.expect(state, &at);
    }
    pools
}

struct Replay {
    // Before the pool, so that they open before it waits for its tasks.
    gates: HashMap<usize, Gate>,
    pool: ThreadPool,
    running: Arc<Mutex<BTreeSet<usize>>>,
}

impl Replay {
    fn new(settings: &[&str]) -> Self {
        let &[admission, core, max, capacity, policy, start] = settings else {
            panic!("bad pool settings: {settings:?}");
        };
        let admission = match admission {
            "standard" => Admission::Standard,
            "eager" => Admission::Eager,
            other => panic!("unknown admission order: {other}"),
        };
        let policy = match policy {
            "abort" => RejectionPolicy::Abort,
            "caller_runs" => RejectionPolicy::CallerRuns,
            "discard" => RejectionPolicy::Discard,
            "discard_oldest" => RejectionPolicy::DiscardOldest,
            other => panic!("unknown policy: {other}"),
        };
        let builder = sized(admission, number(core), number(max), number(capacity));
        Self {
            gates: HashMap::new(),
            pool: builder.rejection_policy(policy).prestart(start == "prestart").build().unwrap(),
            running: Arc::default(),
        }
    }

    fn apply(&mut self, words: &[&str], at: &str) {
        match *words {
            ["pool", ..] => {}
            ["submit", id, answer] => assert_eq!(self.submit(number(id)), answer, "{at}"),
            ["finish", id] => self.finish(number(id)),
            ["resize", core, max] => {
                let settings = Settings::new().core_threads(number(core)).max_threads(number(max));
                self.pool.reconfigure(settings).expect(at);
            }
            ["shutdown"] => self.pool.shutdown(),
            ["shutdown_now", count] => {
                assert_eq!(self.pool.shutdown_now().len(), number(count), "{at}")
            }
            _ => panic!("unknown step at {at}"),
        }
    }

    fn submit(&mut self, id: usize) -> &'static str {
        let wait = self.gates.entry(id).or_default().task();
        let (running, caller) = (self.running.clone(), thread::current().id());
        let on_caller = Latch::new();
        let ran_on_caller = on_caller.task();
        let result = self.pool.execute(move || {
            if thread::current().id() == caller {
                return ran_on_caller();
            }
            running.lock().unwrap().insert(id);
            wait();
            running.lock().unwrap().remove(&id);
        });
        match result.map_err(|rejected| rejected.reason()) {
            Ok(()) if on_caller.count() > 0 => "caller",
            Ok(()) => "ok",
            Err(RejectReason::Full) => "full",
            Err(RejectReason::ShutDown) => "shut_down",
            Err(other) => panic!("refused: {other:?}"),
        }
    }

    fn finish(&self, id: usize) {
        self.gates[&id].open();
    }

    /// Waits for the recorded state, with every worker that has no task free again.
    fn expect(&self, recorded: &str, at: &str) {
        let start = Instant::now();
        loop {
            let running: Vec<_> =
                self.running.lock().unwrap().iter().map(usize::to_string).collect();
            let stats = self.pool.stats();
            let ids = if running.is_empty() { "-".into() } else { running.join(",") };
            let state = format!("{} {} {ids}", stats.pool_size, stats.queued);
            if state == recorded && stats.active == running.len() {
                return;
            }
            assert!(start.elapsed() < patience(), "{at}, but the pool has {state}: {stats:?}");
            thread::sleep(Duration::from_micros(20));
        }
    }
}

fn number(word: &str) -> usize {
    word.parse().unwrap_or_else(|_| panic!("not a number: {word}"))
}
