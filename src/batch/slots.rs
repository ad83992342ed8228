//! The results that a map waits for, in the order in which it gives them out.

use std::collections::{BTreeMap, VecDeque};

use crate::os::prefetch;
use crate::pool::Place;
use crate::task::cell::Receiver;

/// How many results ahead the cache lines are asked for.
const AHEAD: usize = 12;

pub(super) struct Slot<T> {
    pub(super) receiver: Receiver<T>,
    pub(super) place: Option<Place>,
}

impl<T> Slot<T> {
    #[inline]
    pub(super) fn number(&self) -> u64 {
        self.receiver.header().tag
    }

    #[inline]
    pub(super) fn is_over(&self) -> bool {
        self.receiver.header().is_published()
    }
}

pub(super) enum Slots<T> {
    Ordered(VecDeque<Slot<T>>),
    /// With the numbers of those whose turn has come, which may have gone already.
    Unordered(BTreeMap<u64, Slot<T>>, VecDeque<u64>),
}

impl<T> Slots<T> {
    #[inline]
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Ordered(slots) => slots.len(),
            Self::Unordered(slots, _) => slots.len(),
        }
    }

    /// The place is written last, since a whole slot would be moved in pieces that stall the CPU.
    #[inline(always)]
    pub(super) fn push(&mut self, number: u64, receiver: Receiver<T>, place: Option<Place>) {
        match self {
            Self::Ordered(slots) => {
                slots.push_back(Slot { receiver, place: None });
                slots.back_mut().into_iter().for_each(|slot| slot.place = place);
            }
            Self::Unordered(slots, _) => _ = slots.insert(number, Slot { receiver, place }),
        }
    }

    pub(super) fn newest(&mut self) -> Option<&mut Slot<T>> {
        match self {
            Self::Ordered(slots) => slots.back_mut(),
            Self::Unordered(slots, _) => slots.values_mut().next_back(),
        }
    }

    /// The first from this number on.
    pub(super) fn from(&self, number: u64) -> Option<&Slot<T>> {
        match self {
            Self::Ordered(slots) => slots.get(slots.partition_point(|slot| slot.number() < number)),
            Self::Unordered(slots, _) => slots.range(number..).next().map(|(_, slot)| slot),
        }
    }

    /// The one to give out next, if that is known.
    #[inline]
    pub(super) fn head(&self) -> Option<&Slot<T>> {
        match self {
            Self::Ordered(slots) => slots.front(),
            Self::Unordered(slots, turns) => slots.get(turns.front()?),
        }
    }

    #[inline]
    pub(super) fn pop_head(&mut self) -> Option<Slot<T>> {
        match self {
            Self::Ordered(slots) => {
                // For writing, since the next item to be sent will reuse its memory.
                slots
                    .get(AHEAD)
                    .into_iter()
                    .for_each(|slot| prefetch::for_write(slot.receiver.header()));
                slots.pop_front()
            }
            Self::Unordered(slots, turns) => slots.remove(&turns.pop_front()?),
        }
    }

    /// Oldest first.
    pub(super) fn drain(&mut self) -> Vec<Slot<T>> {
        match self {
            Self::Ordered(slots) => slots.drain(..).collect(),
            Self::Unordered(slots, _) => std::mem::take(slots).into_values().collect(),
        }
    }
}
