//! What a worker does when it has to wait for a task of its own pool.
//!
//! It can't just sleep, since there may be no other worker. And it must not run the task itself,
//! unless that is part of its own work. So it becomes a *lender*: it says which tasks it wants, and
//! whenever one of them has no worker coming, a *stand-in* thread runs it in the lender's place.
//!
//! The task stays where it is until a stand-in is ready for it, so a worker, a cancel, a deadline
//! or a shutdown can still get there first.
//!
//! On a route, the stand-in first runs the tasks that are ahead. One of those may wait in its turn, and
//! perhaps for the lender. While it does, the lender gets another stand-in, which takes the wanted task
//! out of its turn if the route has a place for it.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::ops::Bound;

use super::crossing::Crossing;
use super::deadlock::{Deadlock, Wait};
use super::idle::{Idlers, Seat};
use super::outlet::Taken;
use super::role::{self, Role};
use super::settle::Plan;
use super::{Entry, Intake, Locked, Pick, Place, Pool, Standing, Until};
use crate::os::stack;
use crate::sync::{self, local, Arc};
use crate::task::cell::Header;
use crate::task::{current, Cause, Job};

/// The most [stand-ins](crate::Stats::stand_ins) that a pool has at once. A handle that would need
/// another gives an error.
pub const MAX_STAND_INS: usize = 4_096;
/// With this many at work, `CallerRuns` starts no more, or a task that resubmits itself to a full
/// pool would use them all.
const MOST_FOR_CALLERS: usize = 256;

local! {
    /// Set while this stand-in runs a task that is ahead of a wanted one, until that first waits.
    static AHEAD_FOR: Cell<Option<(u64, usize)>> = Cell::new(None);
}

/// For a thread that is about to wait for any pool's task or room.
#[inline]
pub(crate) fn before_waiting() {
    let Some(ahead @ (lender, _)) = AHEAD_FOR.try_with(Cell::take).ok().flatten() else { return };
    if let Some(pool) = role::employer().filter(|pool| !pool.is_inherited()) {
        let mut intake = pool.lock();
        intake.stand_ins.stalled.insert(ahead);
        intake.stand_ins.unserve(lender);
        pool.settle(intake);
    }
}

pub(super) fn too_many() -> Cause {
    let message =
        format!("the pool has {MAX_STAND_INS} stand-ins, each for a task that waits for another");
    Cause::new(io::Error::other(message))
}

/// What a handle has told the pools as it waits. It must be given to [`Pool::end_loan`].
pub(crate) struct Loan {
    lender: u64,
    /// Set if the waiter holds up any pool's worker.
    wanted: Option<Place>,
    _crossing: Option<Crossing>,
}

impl Loan {
    pub(crate) fn is_of_this_task(&self) -> bool {
        self.lender == current::id()
    }
}

/// What [`Pool::sleep_for_part`] has told the pools, until it is dropped.
pub(crate) struct Sleep {
    _waits: Vec<Wait>,
    _crossing: Option<Crossing>,
    /// The sleeper is a visitor in a circle, whose tasks may start only as it sleeps for each.
    pub(crate) is_lending: bool,
}

/// What came of [`Pool::help`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Help {
    Ran,
    /// A stand-in will run it if no worker does.
    Lent,
    /// It has started or has a worker coming, or this thread is none of the pool's.
    Left,
}

#[derive(Default)]
struct Lender {
    wanted: BTreeSet<Place>,
    /// It is another pool's worker, and is served only while this pool is in a [circle](super::crossing).
    is_visitor: bool,
}

#[derive(Default)]
pub(super) struct StandIns {
    /// Lenders that have no stand-in, and those that have. Each has one at most.
    waiting: BTreeMap<u64, Lender>,
    served: BTreeMap<u64, Lender>,
    /// Served lenders whose stand-in has yet to arrive. Any free one may.
    calls: VecDeque<u64>,
    /// Lenders, each with a route on which a task that was run ahead for it has begun to wait.
    stalled: BTreeSet<(u64, usize)>,
    count: usize,
    /// Those that have no lender, whether starting, parked or on their way.
    free: usize,
    pub(super) idlers: Idlers,
}

impl StandIns {
    pub(super) fn count(&self) -> usize {
        self.count
    }

    #[inline]
    pub(super) fn any_wanted(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(super) fn is_repaid(&self, lender: u64) -> bool {
        !self.waiting.contains_key(&lender) && !self.served.contains_key(&lender)
    }

    fn lender(&mut self, id: u64) -> &mut Lender {
        self.served.get_mut(&id).unwrap_or_else(|| self.waiting.entry(id).or_default())
    }

    fn unserve(&mut self, id: u64) {
        let lender = self.served.remove(&id).filter(|lender| !lender.wanted.is_empty());
        self.waiting.extend(lender.map(|lender| (id, lender)));
    }
}

/// Where a wanted task stands.
#[derive(PartialEq, Eq)]
enum Prospect {
    Gone,
    /// A worker is coming for it.
    Promised,
    /// Its route holds it back.
    Held,
    /// It, or a task that must go before it, lacks only a thread.
    Stranded,
}

/// # Waiting for a task
impl Pool {
    /// For a thread that waits on a handle. If it is any pool's, this sees to it that nothing which
    /// the wait depends on lacks a thread.
    #[inline]
    pub(crate) fn begin_loan(
        self: &Arc<Self>,
        place: Option<Place>,
    ) -> Result<Option<Box<Loan>>, Deadlock> {
        if !role::has_any() {
            return Ok(None);
        }
        // Checked and not remembered, since a task that polls a handle may never wait for it.
        self.check_wait(place)?;
        let crossing = self.begin_crossing();
        let (lender, wanted) = (self.lender_here(), place.filter(|_| role::holds_any_worker()));
        wanted.into_iter().for_each(|place| self.lend(lender, place));
        Ok(Some(Box::new(Loan { lender: lender.0, wanted, _crossing: crossing })))
    }

    pub(crate) fn end_loan(&self, Loan { lender, wanted, .. }: Loan) {
        let Some(place) = wanted.filter(|_| !self.is_inherited()) else { return };
        let stand_ins = &mut self.lock().stand_ins;
        let record = stand_ins.lender(lender);
        record.wanted.remove(&place);
        if record.wanted.is_empty() {
            stand_ins.waiting.remove(&lender);
        }
    }

    /// The calling task as a lender, and whether it is a visitor.
    pub(crate) fn lender_here(&self) -> (u64, bool) {
        (current::id(), !role::holds_worker(self))
    }

    /// Says that the task in `place` is wanted, for as long as it is there.
    pub(crate) fn lend(self: &Arc<Self>, (lender, is_visitor): (u64, bool), place: Place) {
        let mut intake = self.lock();
        if place.is_counted() && self.prospect(&mut intake, place) != Prospect::Gone {
            let record = intake.stand_ins.lender(lender);
            record.wanted.insert(place);
            record.is_visitor = is_visitor;
            self.settle(intake);
        }
    }

    /// For a thread that is about to sleep until a task that is part of its own work has ended. It
    /// has offered its [help](Self::help) already.
    pub(crate) fn sleep_for_part(
        self: &Arc<Self>,
        place: Option<Place>,
        cell: &Header,
    ) -> Result<Sleep, Deadlock> {
        let crossing = self.begin_crossing();
        let waits = self.begin_wait(place, cell)?;
        let mut is_lending = false;
        if let Some(place) = place.filter(|_| crossing.is_some() && !role::holds_worker(self)) {
            self.lend(self.lender_here(), place);
            is_lending = self.lock().circles.count > 0;
        }
        Ok(Sleep { _waits: waits, _crossing: crossing, is_lending })
    }

    /// For a thread that is to wait for a task that is part of its own work. A worker runs it here,
    /// if it may start and the stack has room, and otherwise lends for it.
    ///
    /// With `leave_promised`, it isn't run here if another worker is coming for it.
    pub(crate) fn help(self: &Arc<Self>, place: Place, leave_promised: bool) -> Help {
        if self.is_inherited() || !role::holds_worker(self) {
            return Help::Left;
        }
        if role::has(self, |role| role == Role::Worker) && stack::has_room() {
            if let Some(help) = self.run_if_next(place, leave_promised) {
                return help;
            }
        }
        self.lend(self.lender_here(), place);
        Help::Lent
    }

    #[inline(always)]
    fn run_if_next(self: &Arc<Self>, place: Place, leave_promised: bool) -> Option<Help> {
        let mut intake = self.lock_patiently();
        if let Place::Source(entry) = place {
            (intake.source().standing(entry) == Standing::Ready { is_next: true }).then_some(())?;
        }
        if leave_promised && self.prospect(&mut intake, place) != Prospect::Stranded {
            return Some(Help::Left);
        }
        let Some(taken) = self.claim(&mut intake, place, false) else { return Some(Help::Left) };
        // The task that this thread is running can't end before the one that it runs inside it.
        let _wait = self.wait_inside(&mut intake, place, &taken.job);
        self.run_to_the_end(intake, taken, None);
        Some(Help::Ran)
    }

    /// Has a stand-in run `job`, and waits for that. If none can, the job comes back.
    pub(super) fn run_on_stand_in<'p>(
        self: &'p Arc<Self>,
        mut intake: Locked<'p>,
        job: Job,
    ) -> Option<(Locked<'p>, Job)> {
        if intake.stand_ins.served.len() >= MOST_FOR_CALLERS {
            return Some((intake, job));
        }
        let (lender, id) = (sync::unique_id(), intake.loose.add(job));
        intake.stand_ins.lender(lender).wanted.insert(Place::Loose(id));
        self.settle(intake);
        self.wait(Until::Repaid(lender), None);
        let mut intake = self.lock();
        let job = intake.loose.jobs.remove(&id)?;
        Some((intake, job))
    }
}

impl Pool {
    fn prospect(&self, intake: &mut Intake, place: Place) -> Prospect {
        let promised_if = |holds| if holds { Prospect::Promised } else { Prospect::Stranded };
        match place {
            Place::Queue(ticket) => {
                self.recall_front(intake);
                // Read only now, since from here on no worker can take a task.
                let unpromised = self.census(intake).unpromised();
                // The source's tasks may take any of the free workers.
                let promised = intake.queue.len().saturating_sub(unpromised);
                let position = intake.queue.chunks.position(ticket, promised);
                position.map_or(Prospect::Gone, |ahead| promised_if(ahead < promised))
            }
            Place::Source(entry) => match intake.source().standing(entry) {
                Standing::Gone => Prospect::Gone,
                Standing::Held { .. } => Prospect::Held,
                Standing::Ready { .. } => promised_if(self.census(intake).unpromised() == 0),
            },
            Place::Loose(id) if intake.loose.jobs.contains_key(&id) => Prospect::Stranded,
            Place::Loose(_) => Prospect::Gone,
        }
    }

    /// The first of `wanted` that lacks only a thread. Those that have gone are forgotten.
    fn first_stranded(&self, intake: &mut Intake, wanted: &mut BTreeSet<Place>) -> Option<Place> {
        let mut after = Bound::Unbounded;
        loop {
            let place = *wanted.range((after, Bound::Unbounded)).next()?;
            match (self.prospect(intake, place), place) {
                (Prospect::Stranded, _) => return Some(place),
                (Prospect::Gone, _) => _ = wanted.remove(&place),
                // The rest of its route stands as it does.
                (_, Place::Source(entry)) => {
                    after = Bound::Excluded(Place::Source(Entry { serial: u64::MAX, ..entry }));
                }
                _ => after = Bound::Excluded(place),
            }
        }
    }

    /// Takes out the task in `place` to be run here or, unless it `overtakes`, the next on its route.
    #[inline(always)]
    fn claim(
        self: &Arc<Self>,
        intake: &mut Intake,
        place: Place,
        overtakes: bool,
    ) -> Option<Taken> {
        let plain = |job| Taken { job, run: None };
        let entry = match place {
            Place::Queue(ticket) => return self.withdraw_queued(intake, ticket).map(plain),
            Place::Loose(_) => return self.withdraw(intake, place).map(plain),
            Place::Source(entry) => entry,
        };
        let pick = if overtakes { Pick::Exactly(entry) } else { Pick::NextOn(entry) };
        let taken = self.take_from_source(intake, pick, sync::now())?;
        intake.count_withdrawn(1);
        Some(taken)
    }

    /// Takes out every task that `lender` would need a stand-in for, since it can't have one.
    fn give_up(self: &Arc<Self>, intake: &mut Intake, id: u64, mut lender: Lender) -> Vec<Job> {
        let mut lost = Vec::new();
        while let Some(place) = self.first_stranded(intake, &mut lender.wanted) {
            lender.wanted.remove(&place);
            // A loose one goes back to its caller.
            lost.extend(place.is_counted().then(|| self.withdraw(intake, place)).flatten());
        }
        intake.stand_ins.waiting.extend((!lender.wanted.is_empty()).then_some((id, lender)));
        lost
    }

    pub(super) fn plan_stand_ins(self: &Arc<Self>, intake: &mut Intake, plan: &mut Plan) {
        for (id, mut lender) in std::mem::take(&mut intake.stand_ins.waiting) {
            let is_stranded = self.first_stranded(intake, &mut lender.wanted).is_some();
            let stand_ins = &mut intake.stand_ins;
            let has_free = stand_ins.free > stand_ins.calls.len();
            if !is_stranded || lender.is_visitor && intake.circles.count == 0 {
                stand_ins.waiting.extend((!lender.wanted.is_empty()).then_some((id, lender)));
            } else if !has_free && stand_ins.count == MAX_STAND_INS {
                plan.lost.append(&mut self.give_up(intake, id, lender));
            } else {
                stand_ins.served.insert(id, lender);
                stand_ins.calls.push_back(id);
                if !has_free {
                    (stand_ins.count, stand_ins.free) = (stand_ins.count + 1, stand_ins.free + 1);
                    plan.threads.push(self.reserve(intake, true));
                }
            }
        }
        intake.detours += usize::from(!plan.lost.is_empty());
        let must_retire = self.stand_ins_must_retire(intake);
        let StandIns { calls, free, idlers, .. } = &mut intake.stand_ins;
        plan.calls.extend(idlers.call_all_if(must_retire));
        while calls.len() > *free - idlers.parked() {
            plan.calls.extend(idlers.call_parked());
        }
    }

    /// They stay through a drain, whose tasks may want them again.
    fn stand_ins_must_retire(&self, intake: &Intake) -> bool {
        self.ctl().is_shut_down() && self.ctl().workers() == 0 && intake.detours == 0
    }

    /// Takes back the count of a stand-in that didn't start, and gives the tasks that it leaves.
    pub(super) fn fail_stand_in(self: &Arc<Self>, intake: &mut Intake) -> Vec<Job> {
        let stand_ins = &mut intake.stand_ins;
        (stand_ins.count, stand_ins.free) = (stand_ins.count - 1, stand_ins.free - 1);
        let unanswered =
            (stand_ins.calls.len() > stand_ins.free).then(|| stand_ins.calls.pop_back());
        match unanswered.flatten().and_then(|id| stand_ins.served.remove_entry(&id)) {
            Some((id, lender)) => self.give_up(intake, id, lender),
            None => Vec::new(),
        }
    }
}

/// A stand-in's life, once it has started.
pub(super) fn run(pool: &Arc<Pool>) {
    let (_role, seat) = (role::enter(pool, Role::Worker), Seat::new());
    let mut idle_since = None;
    let mut intake = pool.lock();
    loop {
        if let Some(id) = intake.stand_ins.calls.pop_front() {
            idle_since = None;
            let Some(again) = serve(pool, intake, id) else { return };
            intake = again;
            continue;
        }
        let now = sync::now();
        let deadline = idle_since.get_or_insert(now).checked_add(intake.limits.keep_alive);
        if pool.stand_ins_must_retire(&intake) || deadline.is_some_and(|deadline| now >= deadline) {
            break;
        }
        intake = pool.park(intake, |intake| &mut intake.stand_ins.idlers, &seat, deadline);
    }
    intake.stand_ins.count -= 1;
    intake.stand_ins.free -= 1;
    intake.threads.leaving += 1;
}

/// Runs one task for a lender. `None` if that has forked, and this is the child.
fn serve<'p>(pool: &'p Arc<Pool>, mut intake: Locked<'p>, id: u64) -> Option<Locked<'p>> {
    intake.stand_ins.free -= 1;
    let mut wanted = std::mem::take(&mut intake.stand_ins.lender(id).wanted);
    let place = pool.first_stranded(&mut intake, &mut wanted);
    let stalled = &intake.stand_ins.stalled;
    let overtakes = matches!(place, Some(Place::Source(at)) if stalled.contains(&(id, at.route)));
    let taken = place.and_then(|place| pool.claim(&mut intake, place, overtakes));
    let entry = taken.as_ref().and_then(|taken| Some(taken.run?.entry));
    let ahead = entry.filter(|&at| !wanted.contains(&Place::Source(at))).map(|at| (id, at.route));
    intake.stand_ins.lender(id).wanted = wanted;
    AHEAD_FOR.with(|own| own.set(ahead));
    let mut wakeup = None;
    if let Some(taken) = taken {
        intake.counters.ran_on_caller += u64::from(matches!(place, Some(Place::Loose(_))));
        (intake, wakeup) = pool.run_here(intake, taken, false);
        if pool.is_inherited() {
            return None;
        }
    }
    // Free in the step that showed the result, so that the lender's next wait finds this thread.
    intake.stand_ins.free += 1;
    AHEAD_FOR.with(Cell::take);
    if !ahead.is_some_and(|ahead| intake.stand_ins.stalled.remove(&ahead)) {
        intake.stand_ins.unserve(id);
    }
    pool.settle(intake);
    if let Some(wakeup) = wakeup {
        wakeup.wake();
    }
    Some(pool.lock())
}
