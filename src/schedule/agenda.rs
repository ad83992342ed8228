//! Things to do, in order of time.

use std::collections::BTreeMap;
use std::mem;
use std::time::{Duration, Instant};

/// A moment, or one too far off for an `Instant` to hold, which is later than all the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Due {
    At(Instant),
    Never,
}

impl Due {
    pub(crate) fn after(start: Instant, delay: Duration) -> Self {
        start.checked_add(delay).map_or(Self::Never, Self::At)
    }

    pub(crate) fn instant(self) -> Option<Instant> {
        match self {
            Self::At(instant) => Some(instant),
            Self::Never => None,
        }
    }
}

/// Names an entry. Entries that are due together keep the order in which they were added.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key(Due, u64);

/// A tree and not a heap, so that a removal is logarithmic and leaves nothing behind.
pub(super) struct Agenda<T> {
    entries: BTreeMap<Key, T>,
    added: u64,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), added: 0 }
    }
}

impl<T> Agenda<T> {
    pub(super) fn add(&mut self, due: Due, entry: T) -> Key {
        self.added += 1;
        let key = Key(due, self.added);
        self.entries.insert(key, entry);
        key
    }

    pub(super) fn remove(&mut self, key: Key) -> Option<T> {
        self.entries.remove(&key)
    }

    pub(super) fn next_due(&self) -> Due {
        self.entries.first_key_value().map_or(Due::Never, |(key, _)| key.0)
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        self.entries.pop_first().map(|(_, entry)| entry)
    }

    pub(super) fn remove_all(&mut self, test: impl Fn(&T) -> bool) -> impl Iterator<Item = T> {
        let (removed, kept): (BTreeMap<_, _>, _) =
            mem::take(&mut self.entries).into_iter().partition(|(_, entry)| test(entry));
        self.entries = kept;
        removed.into_values()
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    #[test]
    fn entries_leave_by_time_then_by_age_and_never_comes_last() {
        let start = Instant::now();
        let mut agenda = Agenda::default();
        let keys = [(u64::MAX, 'e'), (2, 'b'), (2, 'c'), (2, 'x'), (1, 'a'), (3, 'y'), (4, 'd')]
            .map(|(secs, name)| agenda.add(Due::after(start, Duration::from_secs(secs)), name));
        assert_eq!((agenda.remove(keys[3]), agenda.remove(keys[3])), (Some('x'), None));
        assert_eq!(agenda.remove_all(|&name| name == 'y').collect::<String>(), "y");
        assert_eq!(agenda.next_due(), Due::At(start + Duration::from_secs(1)));
        assert_eq!(iter::from_fn(|| agenda.pop()).collect::<String>(), "abcde");
        assert_eq!(agenda.next_due(), Due::Never);
    }
}
