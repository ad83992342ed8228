//! The documented behaviour of a pool with lanes, with no threads and none of its code.
//!
//! Which lane a free worker serves depends on real thread time, so a step has several outcomes.

use eager_pool::Admission;

use super::steps::*;

#[derive(Clone)]
pub struct Model {
    admission: Admission,
    config: Config,
    limits: [Limits; LANES],
    /// How much of each lane's burst is gone.
    spent: [usize; LANES],
    workers: usize,
    is_shut_down: bool,
    /// By task number, each with its lane.
    tasks: Vec<(Option<usize>, State)>,
}

impl Model {
    pub fn new(Setup { admission, config, limits }: Setup) -> Self {
        let (spent, workers, is_shut_down, tasks) = Default::default();
        Self { admission, config, limits, spent, workers, is_shut_down, tasks }
    }

    fn all(&self, state: State) -> Vec<usize> {
        (0..self.tasks.len()).filter(|&id| self.tasks[id].1 == state).collect()
    }

    /// In the order in which they would start.
    fn of(&self, lane: Option<usize>, state: State) -> Vec<usize> {
        let mut ids = self.all(state);
        ids.retain(|&id| self.tasks[id].0 == lane);
        ids
    }

    /// How many more tasks the lane's limits would let start.
    fn allowance(&self, lane: Option<usize>) -> usize {
        let Some(index) = lane else { return usize::MAX };
        let Limits { max_running, burst, .. } = self.limits[index];
        let running = self.of(lane, State::Running).len();
        let places = max_running.map_or(usize::MAX, |most| most.saturating_sub(running));
        places.min(burst.map_or(usize::MAX, |burst| burst - self.spent[index]))
    }

    /// The first task of each lane that may start one, and the first plain task.
    fn candidates(&self) -> Vec<usize> {
        let lanes = (0..LANES).map(Some).chain([None]).filter(|&lane| self.allowance(lane) > 0);
        lanes.filter_map(|lane| self.of(lane, State::Waiting).first().copied()).collect()
    }

    fn idle(&self) -> usize {
        self.workers - self.all(State::Running).len()
    }

    fn has_room(&self, lane: Option<usize>) -> bool {
        let left = self.config.capacity.saturating_sub(self.all(State::Waiting).len());
        let most = lane.map_or(usize::MAX, |lane| self.limits[lane].capacity.unwrap_or(left));
        left > 0 && self.of(lane, State::Waiting).len() < most
    }

    /// Makes a generated step concrete, or gives `None` if there is nothing for it to act on.
    pub fn resolve(&self, step: Step) -> Option<Step> {
        let pick = |state, nth: usize| {
            let ids = self.all(state);
            Some(ids[nth.checked_rem(ids.len())?])
        };
        // One submitter blocks at a time, and the policy stays meanwhile: no more is promised.
        let is_blocked = !self.all(State::Blocked).is_empty();
        Some(match step {
            Step::Finish { task, panics } => {
                Step::Finish { task: pick(State::Running, task)?, panics }
            }
            Step::Cancel(nth) => Step::Cancel(pick(State::Waiting, nth)?),
            Step::Submit { lane, .. } if is_blocked => Step::Submit { lane, asks_policy: false },
            Step::Reconfigure(config) if is_blocked => {
                Step::Reconfigure(Config { policy: self.config.policy, ..config })
            }
            step => step,
        })
    }

    /// Every state in which the pool may come to rest after `step`.
    pub fn outcomes(&self, step: Step) -> Vec<Self> {
        let mut next = self.clone();
        match step {
            Step::Submit { lane, asks_policy } => next.submit(lane, asks_policy),
            Step::Finish { task, panics: false } => next.tasks[task].1 = State::Completed,
            Step::Finish { task, panics: true } => next.tasks[task].1 = State::Panicked,
            Step::Cancel(task) => next.tasks[task].1 = State::Cancelled,
            Step::SetLimits(lane, limits) => {
                next.limits[lane] = limits;
                next.spent[lane] = next.spent[lane].min(limits.burst.unwrap_or(0));
            }
            Step::Reconfigure(config) => next.config = config,
            Step::Shutdown => next.is_shut_down = true,
            Step::ShutdownNow => {
                next.is_shut_down = true;
                self.all(State::Waiting).iter().for_each(|&id| next.tasks[id].1 = State::Cancelled);
            }
        }
        next.settle()
    }

    fn submit(&mut self, lane: Option<usize>, asks_policy: bool) {
        let id = self.tasks.len();
        self.tasks.push((lane, State::Blocked));
        if self.admit(id) {
            return;
        }
        self.tasks[id].1 = match self.config.policy {
            _ if !asks_policy => State::Full,
            Policy::Abort | Policy::BlockBriefly => State::Full,
            Policy::CallerRuns if lane.is_none() => State::RanOnCaller,
            Policy::CallerRuns | Policy::Block => State::Blocked,
            Policy::Discard => State::Discarded,
            Policy::Custom => State::Forwarded,
            Policy::DiscardOldest => match self.of(lane, State::Waiting).first() {
                Some(&oldest) => {
                    self.tasks[oldest].1 = State::Discarded;
                    State::Waiting
                }
                None => State::Discarded,
            },
        };
    }

    /// The admission table, on a pool at rest. False if the task is left to the policy.
    fn admit(&mut self, id: usize) -> bool {
        if self.is_shut_down {
            self.tasks[id].1 = State::ShutDown;
            return true;
        }
        let lane = self.tasks[id].0;
        let may_start = self.allowance(lane) > self.of(lane, State::Waiting).len();
        let queues_first = self.admission == Admission::Standard && self.has_room(lane);
        let is_below_core = self.workers < self.config.core.max(1);
        let may_grow = self.idle() == 0 && self.workers < self.config.max && !queues_first;
        if may_start && (is_below_core || may_grow) {
            self.workers += 1;
            let is_full = |index: usize| {
                let waiting = self.of(lane, State::Waiting).len();
                self.limits[index].capacity.is_some_and(|most| waiting >= most)
            };
            // The new worker is owed to a lane that would otherwise pass its capacity.
            if let Some(index) = lane.filter(|&index| is_full(index)) {
                let first = self.of(lane, State::Waiting).first().copied().unwrap_or(id);
                self.tasks[id].1 = State::Waiting;
                self.tasks[first].1 = State::Running;
                self.spent[index] += usize::from(self.limits[index].burst.is_some());
                return true;
            } else if lane.is_none() {
                self.tasks[id].1 = State::Running;
                return true;
            }
        } else if !(may_start && self.idle() > 0 || self.has_room(lane)) {
            return false;
        }
        self.tasks[id].1 = State::Waiting;
        true
    }

    /// What the workers and a blocked submitter do of their own accord.
    fn settle(mut self) -> Vec<Self> {
        let running = self.all(State::Running).len();
        self.workers = self.workers.min(self.config.max).max(running);
        let blocked = self.all(State::Blocked).pop();
        let candidates = self.candidates();
        let grows_to = match self.admission {
            Admission::Eager => self.config.max,
            _ => self.config.core.max(1),
        };
        if !candidates.is_empty() && (self.idle() > 0 || self.workers < grows_to) {
            let mut ends = Vec::new();
            for id in candidates {
                let mut next = self.clone();
                next.workers += usize::from(next.idle() == 0);
                next.tasks[id].1 = State::Running;
                if let Some(lane) = next.tasks[id].0 {
                    next.spent[lane] += usize::from(next.limits[lane].burst.is_some());
                }
                ends.extend(next.settle());
            }
            // A submitter that will get in may do so before the workers have chosen.
            let gets_in = |&id: &usize| {
                !self.is_shut_down && ends.iter().any(|end| end.tasks[id].1 != State::Blocked)
            };
            if let Some(id) = blocked.filter(gets_in) {
                for workers in self.workers..=ends.iter().map(|end| end.workers).max().unwrap() {
                    let mut next = Self { workers, ..self.clone() };
                    next.tasks[id].1 = State::Waiting;
                    ends.extend(next.settle());
                }
            }
            return ends;
        }
        if blocked.is_some_and(|id| self.admit(id)) {
            return self.settle();
        }
        if self.is_shut_down && self.all(State::Waiting).is_empty() {
            self.workers = running;
        }
        vec![self]
    }

    pub fn view(&self) -> View {
        use State::*;
        let count = |states: &[State]| states.iter().map(|&s| self.all(s).len()).sum::<usize>();
        let load = |lane| (self.of(Some(lane), Running).len(), self.of(Some(lane), Waiting).len());
        let counters = [
            self.tasks.len(),
            count(&[Completed, RanOnCaller]),
            count(&[Panicked]),
            count(&[Full, ShutDown]),
            count(&[Discarded]),
            count(&[Forwarded]),
            count(&[Cancelled]),
            count(&[RanOnCaller]),
        ];
        View {
            tasks: self.tasks.iter().map(|task| task.1).collect(),
            lanes: std::array::from_fn(load),
            gauges: [self.workers, count(&[Running]), count(&[Waiting]), count(&[Blocked])],
            counters: counters.map(|count| count as u64),
            is_terminated: self.is_shut_down && self.workers == 0,
        }
    }
}
