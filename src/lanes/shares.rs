//! Which lane is next: of those that have a task ready, the one that has had the least thread time
//! for its weight. That is its *usage*, in nanoseconds.

use crate::queue::Sorted;

/// One lane's thread time.
pub(super) struct Share {
    pub(super) weight: f64,
    /// The usage of its finished tasks.
    pub(super) used: f64,
    pub(super) running: usize,
    /// The sum of its running tasks' start times. It wraps, and so does what it is taken from.
    starts: u64,
    rank: Rank,
}

/// Where a lane is among the contenders.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rank {
    Out,
    /// None of its tasks is running, so its usage stands still.
    Still(Key),
    Rising,
}

/// The bits of a usage, which sort as it does, and a serial that keeps equals in order.
pub(super) type Key = (u64, u64);

impl Share {
    pub(super) fn new(weight: u32, used: f64) -> Self {
        Self { weight: weight.into(), used, running: 0, starts: 0, rank: Rank::Out }
    }

    #[inline]
    fn usage(&self, now: u64) -> f64 {
        if self.running == 0 {
            return self.used;
        }
        let running = (self.running as u64).wrapping_mul(now).wrapping_sub(self.starts);
        self.used + running as f64 / self.weight
    }

    #[inline]
    fn raise_to(&mut self, floor: f64, now: u64) {
        self.used += (floor - self.usage(now)).max(0.0);
    }
}

/// The lanes that have a task ready, by their slots.
#[derive(Default)]
pub(super) struct Contenders {
    still: Sorted<Key, usize>,
    /// No more than there are threads, and so searched one by one.
    rising: Vec<usize>,
    serial: u64,
    /// The highest usage at which a lane has been picked. One that its own limits held back comes
    /// back at no less.
    picked: f64,
    /// The usage of a lane that had always had its exact share. One that had nothing to do comes back
    /// at no less. It rises while any task runs, so a stream of new lanes can't starve the old.
    fair: f64,
    /// The weights of the lanes that have a task, ready or not.
    weights: f64,
    /// The tasks of all lanes, and the time up to which they have been added to `fair`.
    running: usize,
    counted_to: u64,
}

impl Contenders {
    pub(super) fn any_running(&self) -> bool {
        self.running > 0
    }

    /// It must come before any change to `running` or `weights`.
    #[inline]
    fn count_to(&mut self, now: u64) {
        let time = now - std::mem::replace(&mut self.counted_to, now);
        if self.running > 0 && time > 0 {
            self.fair += self.running as f64 * time as f64 / self.weights;
        }
    }

    #[inline]
    pub(super) fn start(&mut self, share: &mut Share, now: u64) {
        self.count_to(now);
        self.running += 1;
        share.running += 1;
        share.starts = share.starts.wrapping_add(now);
    }

    /// The slot and the usage of the lane that is next.
    #[inline]
    pub(super) fn least<'a>(
        &self,
        now: u64,
        share: impl Fn(usize) -> &'a Share,
    ) -> Option<(usize, f64)> {
        let still = self.still.first().map(|(key, &slot)| (slot, f64::from_bits(key.0)));
        let rising = self.rising.iter().map(|&slot| (slot, share(slot).usage(now)));
        still
            .into_iter()
            .chain(rising)
            .reduce(|best, other| if other.1 < best.1 { other } else { best })
    }

    /// The slot of a lane that is likely to be next after `ahead` others.
    #[inline]
    pub(super) fn upcoming(&self, ahead: usize) -> Option<usize> {
        self.still.upcoming(ahead).copied()
    }

    #[inline]
    pub(super) fn note_pick(&mut self, usage: f64) {
        self.picked = self.picked.max(usage);
    }

    /// A lane that had no task has one. `least` is the usage of the lane that is next, if any.
    pub(super) fn arrive(&mut self, share: &mut Share, least: Option<f64>, now: u64) {
        self.count_to(now);
        self.fair = self.fair.max(least.unwrap_or(0.0));
        self.weights += share.weight;
        share.raise_to(self.fair, now);
    }

    /// A lane has no task left.
    pub(super) fn depart(&mut self, share: &Share, now: u64) {
        self.count_to(now);
        self.weights -= share.weight;
    }

    /// For a lane that has a task, if `is_busy`.
    pub(super) fn reweigh(&mut self, share: &mut Share, weight: u32, is_busy: bool, now: u64) {
        self.count_to(now);
        if is_busy {
            self.weights += f64::from(weight) - share.weight;
        }
        share.weight = weight.into();
    }

    #[inline]
    pub(super) fn finish(&mut self, share: &mut Share, started: u64, now: u64) {
        let time = (now - started) as f64;
        self.count_to(now);
        self.running -= 1;
        share.running -= 1;
        share.starts = share.starts.wrapping_sub(started);
        share.used += time / share.weight;
    }

    /// Puts the lane where it now belongs.
    #[inline]
    pub(super) fn update(&mut self, slot: usize, share: &mut Share, is_ready: bool, now: u64) {
        match share.rank {
            Rank::Out if is_ready => share.raise_to(self.picked, now),
            Rank::Out => return,
            Rank::Still(_) if is_ready && share.running == 0 => return,
            Rank::Rising if is_ready && share.running > 0 => return,
            Rank::Still(key) => _ = self.still.remove(key),
            Rank::Rising => self.rising.retain(|&other| other != slot),
        }
        share.rank = if !is_ready {
            Rank::Out
        } else if share.running > 0 {
            self.rising.push(slot);
            Rank::Rising
        } else {
            let key = self.next_key(share.used);
            self.still.insert(key, slot);
            Rank::Still(key)
        };
    }

    #[inline]
    fn next_key(&mut self, usage: f64) -> Key {
        (usage.max(0.0).to_bits(), self.next_serial())
    }

    /// Tasks get theirs here too, so that an express one's can be part of its lane's key.
    #[inline]
    pub(super) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}

/// # Express tasks
///
/// Each that waits weighs 1, as its lane does, which has no share until it is enrolled.
impl Contenders {
    /// The usage at which a lane that has had no more would come back.
    #[inline]
    pub(super) fn floor(&self) -> f64 {
        self.fair.max(self.picked)
    }

    /// As [`arrive`](Self::arrive), for such a lane. Gives its place in the order.
    #[inline]
    pub(super) fn arrive_express(&mut self, least: Option<f64>, now: u64) -> Key {
        self.arrive(&mut Share::new(1, 0.0), least, now);
        self.next_key(self.floor())
    }

    /// Counts so many more that wait.
    pub(super) fn add_express(&mut self, tasks: isize, now: u64) {
        self.count_to(now);
        self.weights += tasks as f64;
    }

    /// For so many that were out, and took `time` in all. Or a stream of them would starve the other lanes.
    pub(super) fn count_ended(&mut self, tasks: usize, time: u64) {
        self.fair += time as f64 / (self.weights + tasks as f64).max(1.0);
    }

    /// The place in the order of the lane that is [next](Self::least), leaving out the express ones.
    pub(super) fn least_key<'a>(
        &self,
        now: u64,
        share: impl Fn(usize) -> &'a Share,
    ) -> Option<Key> {
        let (slot, usage) = self.least(now, &share)?;
        Some(match share(slot).rank {
            Rank::Still(key) => key,
            _ => (usage.to_bits(), u64::MAX),
        })
    }

    /// For a lane that has only tasks that wait.
    pub(super) fn enrol_waiting(&mut self, slot: usize, share: &mut Share, serial: u64) {
        let key = (share.used.to_bits(), serial);
        share.rank = Rank::Still(key);
        self.still.insert(key, slot);
    }

    /// For a lane whose task has been running since `started`.
    pub(super) fn enrol_running(&mut self, share: &mut Share, started: u64, now: u64) {
        self.running += 1;
        (share.running, share.starts) = (1, started);
        self.fair += (now - started) as f64 / self.weights;
    }
}
