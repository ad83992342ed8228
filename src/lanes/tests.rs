//! Shares of thread time, with the real scheduler and simulated workers on a simulated clock.

use std::collections::HashMap;
use std::panic::Location;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::record::Record;
use super::scheduler::Scheduler;
use super::LaneLimits;
use crate::pool::{Batch, Entry, Pick, Room, Route, Run, Source, Terms};
use crate::task::cell::Unpublished;
use crate::task::{Ended, Job, JoinError, Kind, Runner, Work};
use crate::ThreadPool;

const MS: Duration = Duration::from_millis(1);
const ROOMY: Terms = Terms {
    room: Room { workers: 0, queue: usize::MAX, unpromised: usize::MAX },
    must_be_held: false,
};

/// It is only ever queued and taken.
struct Token;

impl Work for Token {
    const KIND: Kind = Kind::Execute;

    fn run(self, _: Runner<'_>) -> Ended {
        unreachable!("the workers are simulated")
    }

    fn abandon(self, _: JoinError) -> Option<Unpublished> {
        None
    }
}

/// Always has more tasks waiting than there are workers.
struct Tenant {
    /// `None` if each task comes under a new key.
    route: Option<Route>,
    cost: Duration,
}

struct Simulation {
    scheduler: Scheduler,
    now: Instant,
    workers: usize,
    tenants: Vec<Tenant>,
    /// Each task's tenant, by its serial.
    owners: HashMap<u64, usize>,
    running: Vec<(Instant, Run)>,
    may_be_express: bool,
    /// The tenant of each task that has started.
    starts: Vec<usize>,
}

impl Simulation {
    fn new(workers: usize) -> Self {
        // The scheduler's clock never goes back, so from here on it ignores the real one.
        let (mut scheduler, now) = (Scheduler::default(), Instant::now() + 86_400_000 * MS);
        scheduler.refresh(now);
        let (tenants, owners, running, starts) = Default::default();
        Self { scheduler, now, workers, tenants, owners, running, may_be_express: true, starts }
    }

    fn add(&mut self, route: Option<Route>, cost: Duration) {
        self.tenants.push(Tenant { route, cost });
        (0..=self.workers).for_each(|_| self.submit(self.tenants.len() - 1));
    }

    fn submit(&mut self, tenant: usize) {
        let route = self.tenants[tenant].route.clone().unwrap_or_else(|| weighing(1));
        self.push(&route, tenant);
    }

    fn push(&mut self, route: &Route, tenant: usize) {
        let (scheduler, job) = (&mut self.scheduler, Job::new(Token, None, Location::caller()));
        let entry = if self.may_be_express && scheduler.fits_as_express(route, ROOMY) {
            scheduler.push_express(route, job)
        } else {
            scheduler.enrol(route);
            scheduler.push(route, job)
        };
        self.owners.insert(entry.serial, tenant);
    }

    /// Gives each tenant's percentage of the threads' time.
    fn run(&mut self, time: Duration) -> Vec<f64> {
        let (end, mut shares) = (self.now + time, vec![0.0; self.tenants.len()]);
        while self.now < end {
            while self.running.len() < self.workers {
                let Some((_, run)) = self.scheduler.take(Pick::Any, self.now) else { break };
                self.running.push((self.now + self.tenants[self.owner(run)].cost, run));
                self.starts.push(self.owner(run));
                self.submit(self.owner(run));
            }
            let next = self.running.iter().map(|task| task.0).fold(end, Instant::min);
            let step = (next - self.now).as_secs_f64() / time.as_secs_f64();
            for &(_, run) in &self.running {
                shares[self.owner(run)] += 100.0 * step / self.workers as f64;
            }
            self.now = next;
            while let Some(ended) = self.running.iter().position(|task| task.0 == next) {
                self.scheduler.finish(self.running.swap_remove(ended).1, next);
            }
        }
        shares
    }

    fn owner(&self, run: Run) -> usize {
        self.owners[&run.entry.serial]
    }
}

fn weighing(weight: u32) -> Route {
    static POOL: OnceLock<ThreadPool> = OnceLock::new();
    let pool = POOL.get_or_init(|| ThreadPool::builder().build().unwrap()).pool();
    Record::route(pool.clone(), Arc::new(LaneLimits::new().weight(weight)), 0)
}

#[track_caller]
fn assert_near(shares: &[f64], expected: &[f64]) {
    let is_near = shares.iter().zip(expected).all(|(got, wanted)| (got - wanted).abs() < 2.0);
    assert!(is_near, "{shares:.1?}, and not {expected:.1?}");
}

#[test]
fn thread_time_follows_the_weights_though_costs_differ_a_hundredfold() {
    for workers in [1, 4, 16] {
        for weights in [[1, 1, 1], [1, 1, 2], [5, 1, 2], [1, 8, 1]] {
            let mut simulation = Simulation::new(workers);
            for (weight, cost) in weights.into_iter().zip([100, 1, 10]) {
                simulation.add(Some(weighing(weight)), cost * MS);
            }
            let all = f64::from(weights.iter().sum::<u32>());
            let expected = weights.map(|weight| 100.0 * f64::from(weight) / all);
            assert_near(&simulation.run(8_000 * MS), &expected);
        }
    }
}

#[test]
fn a_very_long_task_counts_while_it_runs_and_not_again_as_it_ends() {
    let mut simulation = Simulation::new(4);
    let mixed = weighing(1);
    simulation.push(&mixed, 0);
    let (_, long) = simulation.scheduler.take(Pick::Any, simulation.now).unwrap();
    simulation.running.push((simulation.now + 3_000 * MS, long));
    simulation.add(Some(mixed), MS);
    simulation.add(Some(weighing(1)), MS);
    assert_near(&simulation.run(3_000 * MS), &[50.0, 50.0]);
    assert_near(&simulation.run(200 * MS), &[50.0, 50.0]);
}

#[test]
fn a_lane_that_comes_late_has_saved_up_no_credit() {
    for workers in [1, 4] {
        let mut simulation = Simulation::new(workers);
        simulation.add(Some(weighing(1)), MS);
        simulation.run(5_000 * MS);
        simulation.add(Some(weighing(1)), MS);
        assert_near(&simulation.run(200 * MS), &[50.0, 50.0]);
    }
}

#[test]
fn a_lane_that_its_own_limit_held_back_has_saved_up_no_credit() {
    let (mut simulation, held) = (Simulation::new(8), weighing(1));
    simulation.scheduler.set_limits(&held, LaneLimits::new().max_running(1));
    simulation.add(Some(held.clone()), MS);
    simulation.add(Some(weighing(1)), MS);
    assert_near(&simulation.run(2_000 * MS), &[12.5, 87.5]);
    simulation.scheduler.set_limits(&held, LaneLimits::new());
    assert_near(&simulation.run(200 * MS), &[50.0, 50.0]);
}

#[test]
fn a_new_weight_applies_from_then_on() {
    let (mut simulation, changed) = (Simulation::new(4), weighing(1));
    simulation.add(Some(changed.clone()), 3 * MS);
    simulation.add(Some(weighing(3)), MS);
    assert_near(&simulation.run(2_000 * MS), &[25.0, 75.0]);
    simulation.scheduler.set_limits(&changed, LaneLimits::new().weight(9));
    assert_near(&simulation.run(400 * MS), &[75.0, 25.0]);
}

#[test]
fn a_stream_of_new_keys_does_not_starve_an_old_lane() {
    for workers in [1, 4] {
        let mut simulation = Simulation::new(workers);
        simulation.add(Some(weighing(1)), MS);
        simulation.run(1_000 * MS);
        simulation.add(None, MS);
        // It is one lane among the new keys that wait or run.
        let (shares, lanes) = (simulation.run(2_000 * MS), 2 * workers + 2);
        assert!(shares[0] > 95.0 / lanes as f64 && shares[1] > 45.0, "{shares:.1?}");
    }
}

#[test]
fn being_express_changes_no_tasks_turn() {
    for workers in [1, 3, 8] {
        let [express, plain] = [true, false].map(|may_be_express| {
            let mut simulation = Simulation { may_be_express, ..Simulation::new(workers) };
            for (weight, cost) in [(Some(1), 7), (None, 1), (Some(3), 2), (None, 5)] {
                simulation.add(weight.map(weighing), cost * MS);
            }
            simulation.run(500 * MS);
            simulation.starts
        });
        assert!(express.len() > 100);
        assert_eq!(express, plain);
    }
}

#[test]
fn a_long_task_that_went_out_as_express_leaves_no_lane_in_debt_or_in_credit() {
    let (mut simulation, early, late) = (Simulation::new(4), weighing(1), weighing(1));
    let (start, mut batch) = (simulation.now, Batch::default());
    simulation.push(&weighing(1), 0);
    let (_, tiny) = simulation.scheduler.take(Pick::Any, start).unwrap();
    simulation.scheduler.finish(tiny, start);

    simulation.push(&early, 0);
    simulation.scheduler.hand_out_express(1, start, &mut batch);
    batch.running.push((batch.waiting.pop().unwrap().0, start));
    simulation.now += 5_000 * MS;
    simulation.scheduler.refresh(simulation.now);
    assert!(!simulation.scheduler.fits_as_express(&late, ROOMY));
    assert!(!simulation.scheduler.try_enrol(&late));
    let entry = Entry { route: Entry::EXPRESS, serial: batch.running[0].0 };
    simulation.scheduler.hand_back_express(&mut batch);
    simulation.running.push((simulation.now + MS, Run { entry, started: 0 }));

    simulation.add(Some(early), MS);
    simulation.add(Some(late), MS);
    assert_near(&simulation.run(200 * MS), &[50.0, 50.0]);
}

#[test]
fn a_stream_of_tiny_express_tasks_does_not_starve_a_lane_that_has_had_more_time() {
    const KEYS: u32 = 100;
    let (mut simulation, mut batch) = (Simulation::new(1), Batch::default());
    simulation.add(Some(weighing(1)), MS);
    let (_, first) = simulation.scheduler.take(Pick::Any, simulation.now).unwrap();
    (0..KEYS).for_each(|_| simulation.push(&weighing(1), 1));
    simulation.now += MS;
    simulation.scheduler.finish(first, simulation.now);

    let (start, mut batches) = (simulation.now, 0);
    while simulation.now < start + 3 * KEYS * MS {
        simulation.scheduler.hand_out_express(4, simulation.now, &mut batch);
        let tasks = batch.waiting.0.drain(..).count() as u32;
        simulation.now += tasks * MS / 500;
        simulation.scheduler.refresh(simulation.now);
        if tasks > 0 {
            simulation.scheduler.hand_back_express(&mut batch);
            batches += 1;
        } else {
            let (_, run) = simulation.scheduler.take(Pick::Any, simulation.now).unwrap();
            if simulation.owner(run) == 0 {
                break;
            }
            simulation.scheduler.finish(run, simulation.now);
        }
        (0..tasks.max(1)).for_each(|_| simulation.push(&weighing(1), 1));
    }
    // By then each of the others has had its millisecond too.
    let waited = (simulation.now - start).as_secs_f64() / (KEYS * MS).as_secs_f64();
    assert!(batches > 1_000 && (0.9..1.1).contains(&waited), "{waited} after {batches}");
}
