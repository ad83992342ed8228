//! Gathering samples into rounds: stretches at one limit, long enough to judge it by.

use std::ops::Add;

/// How often a pool that has work is sampled, in seconds.
pub(super) const PERIOD: f64 = 0.05;

const SHORTEST_ROUND: f64 = 0.2;
/// A round that has lasted this long ends with few tasks, or on its CPU time alone.
const LONG_ROUND: f64 = 0.5;
/// The tasks that each thread finishes in a round, since a task's CPU time may come in one burst.
const TURNS: f64 = 3.0;
const TASKS: f64 = 8.0;
/// Below this many CPUs, the workers are taken to be doing nothing but wait.
const NEXT_TO_NO_CPU: f64 = 0.02;

/// What a pool did over some time. Times are in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span {
    pub(super) time: f64,
    /// The CPU time of all the workers.
    pub(super) cpu: f64,
    /// Tasks that finished.
    pub(super) tasks: f64,
    /// The time spent in tasks, over all the workers.
    pub(super) busy: f64,
    /// The time for which another thread would have found a task.
    pub(super) backlog: f64,
}

impl Span {
    /// The CPUs in use, on average.
    pub(super) fn cpus(self) -> f64 {
        self.cpu / self.time
    }

    /// Above 0 even if the clock was too coarse to move, and at most 1 even if no sample happened to
    /// catch a thread in a task.
    pub(super) fn cpus_per_thread(self) -> f64 {
        (self.cpu / self.busy.max(self.cpu)).max(1e-9)
    }

    pub(super) fn throughput(self) -> f64 {
        self.tasks / self.time
    }

    /// The threads in a task, on average.
    pub(super) fn threads(self) -> f64 {
        self.busy / self.time
    }

    /// The tasks that each of those finished.
    fn turns(self) -> f64 {
        self.tasks / self.threads().max(1.0)
    }

    pub(super) fn has_backlog(self) -> bool {
        self.backlog >= self.time / 2.0
    }

    pub(super) fn is_idle(self) -> bool {
        self.busy == 0.0 && self.tasks == 0.0 && self.backlog == 0.0
    }

    pub(super) fn computes(self) -> bool {
        self.cpus() >= NEXT_TO_NO_CPU
    }

    /// The standard error of a round's rates, as a fraction. Few tasks are a poor sample, and
    /// threads that run in step put a whole turn on one side of the round's edge or the other.
    pub(super) fn noise(self) -> f64 {
        if self.has_enough_turns() {
            (1.3 / self.tasks.sqrt()).max(0.3 / self.turns())
        } else {
            // Such a round ends only if its use of the CPUs is steady.
            0.05
        }
    }

    /// Whether its tasks were short enough to be counted.
    pub(super) fn has_enough_turns(self) -> bool {
        self.turns() >= TURNS
    }

    /// The same rates, with half the weight.
    pub(super) fn halved(self) -> Self {
        let Self { time, cpu, tasks, busy, backlog } = self;
        let [time, cpu, tasks, busy, backlog] = [time, cpu, tasks, busy, backlog].map(|x| x / 2.0);
        Self { time, cpu, tasks, busy, backlog }
    }
}

impl Add for Span {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            time: self.time + other.time,
            cpu: self.cpu + other.cpu,
            tasks: self.tasks + other.tasks,
            busy: self.busy + other.busy,
            backlog: self.backlog + other.backlog,
        }
    }
}

/// The round under way.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Round {
    span: Span,
    /// Until then, new threads have yet to finish a task or surplus ones to retire.
    is_warm: bool,
    /// Whether the workers did nothing but wait for a whole sample.
    has_lull: bool,
    /// The mean length of a task in the last round that finished any.
    task_length: f64,
}

impl Round {
    /// Starts again, because the limit has moved.
    pub(super) fn restart(&mut self) {
        *self = Self { task_length: self.task_length, ..Self::default() };
    }

    /// Adds a sample, and gives the whole round if that ends it.
    pub(super) fn add(&mut self, sample: Span, limit: usize) -> Option<Span> {
        let span = self.span + sample;
        self.span = span;
        if !self.is_warm {
            let has_turned = span.turns() >= 1.0 || span.time >= self.task_length;
            if has_turned && sample.threads().round() <= limit as f64 {
                self.restart();
                self.is_warm = true;
            }
            return None;
        }
        self.has_lull |= !sample.computes();

        let enough_tasks =
            span.has_enough_turns() && (span.tasks >= TASKS || span.time >= LONG_ROUND);
        // Tasks that compute all along can be measured before they end, however long they are.
        let steady = !self.has_lull && span.time >= LONG_ROUND.max(TURNS * self.task_length);
        if span.time < SHORTEST_ROUND || !(enough_tasks || steady) {
            return None;
        }
        if span.tasks > 0.0 {
            self.task_length = span.busy / span.tasks;
        }
        self.restart();
        self.is_warm = true;
        Some(span)
    }
}
