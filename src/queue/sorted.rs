//! A sorted map for keys that mostly come in order and leave from the front, as times do.

use std::collections::{BTreeMap, VecDeque};

/// Keys that come in order cost no more than in a queue. The others go in a tree.
pub(crate) struct Sorted<K, V> {
    /// A removal from the middle leaves a gap, until half are gaps. Neither end is one.
    run: VecDeque<(K, Option<V>)>,
    gaps: usize,
    rest: BTreeMap<K, V>,
}

impl<K, V> Default for Sorted<K, V> {
    fn default() -> Self {
        Self { run: VecDeque::new(), gaps: 0, rest: BTreeMap::new() }
    }
}

impl<K: Ord + Copy, V> Sorted<K, V> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.run.len() - self.gaps + self.rest.len()
    }

    /// `key` must not be here already.
    #[inline]
    pub(crate) fn insert(&mut self, key: K, value: V) {
        if self.run.back().map_or(true, |last| last.0 < key) {
            self.run.push_back((key, Some(value)));
        } else {
            self.rest.insert(key, value);
        }
    }

    #[inline]
    pub(crate) fn first(&self) -> Option<(K, &V)> {
        let in_run = self.run.front().and_then(|(key, value)| Some((*key, value.as_ref()?)));
        match self.rest.first_key_value() {
            Some((&key, value)) if in_run.map_or(true, |other| key < other.0) => Some((key, value)),
            _ => in_run,
        }
    }

    /// A value that is likely to be the first after `ahead` more have left.
    #[inline]
    pub(crate) fn upcoming(&self, ahead: usize) -> Option<&V> {
        self.run.get(ahead)?.1.as_ref()
    }

    pub(crate) fn get(&self, key: K) -> Option<&V> {
        let index = self.run.binary_search_by_key(&key, |entry| entry.0).ok();
        index.and_then(|index| self.run[index].1.as_ref()).or_else(|| self.rest.get(&key))
    }

    pub(crate) fn get_mut(&mut self, key: K) -> Option<&mut V> {
        let index = self.run.binary_search_by_key(&key, |entry| entry.0).ok();
        index.and_then(|index| self.run[index].1.as_mut()).or_else(|| self.rest.get_mut(&key))
    }

    #[inline]
    pub(crate) fn remove(&mut self, key: K) -> Option<V> {
        let value = if self.run.front().is_some_and(|first| first.0 == key) {
            self.run.pop_front()?.1
        } else if let Some(first) = self.rest.first_entry().filter(|first| *first.key() == key) {
            return Some(first.remove());
        } else {
            let index = self.run.binary_search_by_key(&key, |entry| entry.0).ok();
            let Some(value) = index.and_then(|index| self.run[index].1.take()) else {
                return self.rest.remove(&key);
            };
            self.gaps += 1;
            Some(value)
        };
        if self.gaps > 0 || self.run.capacity() > 4 * self.run.len() + 1_024 {
            self.tidy();
        }
        value
    }

    fn tidy(&mut self) {
        while let Some((_, None)) = self.run.front() {
            self.run.pop_front();
            self.gaps -= 1;
        }
        while let Some((_, None)) = self.run.back() {
            self.run.pop_back();
            self.gaps -= 1;
        }
        if 2 * self.gaps > self.run.len() {
            self.run.retain(|(_, value)| value.is_some());
            self.gaps = 0;
        }
        if self.run.capacity() > 4 * self.run.len() + 1_024 {
            self.run.shrink_to(2 * self.run.len());
        }
    }

    /// The keys of those that pass `test`, in order.
    pub(crate) fn keys_where(&self, mut test: impl FnMut(K, &V) -> bool) -> Vec<K> {
        let run = self.run.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
        let chosen = run.chain(&self.rest).filter(|&(&key, value)| test(key, value));
        let mut keys: Vec<_> = chosen.map(|(&key, _)| key).collect();
        keys.sort();
        keys
    }

    /// Takes out the first, if its key passes `test`.
    #[inline]
    pub(crate) fn pop_if(&mut self, test: impl FnOnce(K) -> bool) -> Option<(K, V)> {
        let key = self.first().map(|first| first.0).filter(|&key| test(key))?;
        Some((key, self.remove(key)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_tree_and_keeps_few_gaps() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut sorted, mut tree) = (Sorted::default(), BTreeMap::new());
        for step in 0..20_000 {
            let key = step + random.u32(..40) - random.u32(..=step.min(200));
            match random.u8(..8) {
                0 => assert_eq!(sorted.pop_if(|_| true), tree.pop_first()),
                1..=4 => assert_eq!(sorted.remove(key), tree.remove(&key)),
                _ if tree.contains_key(&key) => {}
                _ => _ = (sorted.insert(key, step), tree.insert(key, step)),
            }
            assert_eq!(sorted.get_mut(key ^ 1), tree.get_mut(&(key ^ 1)));
            assert_eq!(sorted.first(), tree.first_key_value().map(|(&key, value)| (key, value)));
            assert!(sorted.len() == tree.len() && 2 * sorted.gaps <= sorted.run.len());
        }
        tree.retain(|key, _| key % 2 == 0);
        assert!(sorted.keys_where(|key, _| key % 2 == 0).into_iter().eq(tree.into_keys()));
    }
}
