//! A lane for each key, made on demand and forgotten once nothing refers to it.
//!
//! A lane's record is referred to by each [`Lane`], and by the scheduler while it has a task or owes
//! time to its rate. So once the last reference has gone it has neither, and the key can safely get a
//! new lane, even before the old one has been taken out of the table.

use std::collections::hash_map::RandomState;
use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{fence, Ordering};
use std::sync::Weak;
use std::{fmt, mem, ptr};

use hashbrown::hash_table::{Entry, HashTable};

use super::record::{Home, Record};
use super::scheduler::KEPT;
use super::{Lane, LaneLimits};
use crate::api::{ConfigError, Handle};
use crate::pool::{Path, Pool, Route};
use crate::sync::{contain, Arc, CachePadded, Mutex, MutexGuard};

/// Records kept for the next keys.
const SPARES: usize = 1_024;

/// A [`Lane`] for each key, all with the same limits at first. Clones share them.
///
/// A key costs no memory unless it has a task, a `Lane` that is held, limits of its own or time that
/// it owes to its rate. It is dropped soon after, by a worker or inside a later `execute` on any lane.
///
/// ```
/// use std::sync::mpsc;
/// use eager_pool::{LaneLimits, ThreadPool};
///
/// let pool = ThreadPool::builder().build()?;
/// let accounts = pool.lanes(LaneLimits::new().max_running(1))?;
/// let (log, applied) = mpsc::channel();
/// for event in 0..100 {
///     let log = log.clone();
///     accounts.lane(event % 10).execute(move || log.send(event).unwrap())?;
/// }
/// pool.wait_idle();
/// assert!(applied.try_iter().filter(|event| event % 10 == 7).eq((7..100).step_by(10)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Lanes<K>(Arc<Owner<K>>);

/// Each record refers to the table, and the table to some records. Dropping this breaks that cycle.
struct Owner<K> {
    hasher: RandomState,
    table: Arc<Table<K>>,
}

struct Table<K> {
    limits: LaneLimits,
    pool: Arc<Pool>,
    /// No other lock is held with it. Keys are compared under it, and nothing else is done with them.
    /// It is `None` once the owner has gone.
    keys: CachePadded<Mutex<Option<Keys<K>>>>,
}

struct Keys<K> {
    known: HashTable<Known<K>>,
    /// The lanes that have limits of their own.
    kept: Vec<Route>,
    /// Each with what the table is to hold, so that using it again changes no count.
    spares: Vec<(Route, Weak<Path>)>,
}

struct Known<K> {
    hash: u64,
    key: K,
    /// Upgraded only under the lock.
    route: Weak<Path>,
}

impl<K> Drop for Owner<K> {
    /// After a fork the table may be half changed, so a record that it holds leaks it.
    fn drop(&mut self) {
        let _dropped_after_the_lock = self.table.lock().and_then(|mut keys| keys.take());
    }
}

impl<K> Table<K> {
    /// After a fork the lock may be held for ever.
    #[inline]
    fn lock(&self) -> Option<MutexGuard<'_, Option<Keys<K>>>> {
        (!self.pool.is_inherited()).then(|| self.keys.lock())
    }
}

impl<K> Keys<K> {
    #[inline]
    fn remove(&mut self, hash: u64, test: impl Fn(&Known<K>) -> bool) -> Option<Known<K>> {
        let (known, _) = self.known.find_entry(hash, test).ok()?.remove();
        if self.known.capacity() > KEPT.max(8 * self.known.len()) {
            self.known.shrink_to(2 * self.known.len(), |known| known.hash);
        }
        Some(known)
    }
}

impl<K: Send + Sync> Home for Table<K> {
    fn limits(&self) -> &LaneLimits {
        &self.limits
    }

    fn keep(&self, route: &Route) {
        if let Some(Some(keys)) = self.lock().as_deref_mut() {
            keys.kept.push(route.clone());
        }
    }

    fn forget(&self, hash: u64) {
        let mut guard = self.lock();
        let Some(Some(keys)) = guard.as_deref_mut() else { return };
        // The key may have a new lane already.
        let is_gone = |known: &Known<K>| known.hash == hash && known.route.strong_count() == 0;
        let _dropped_after_the_lock = keys.remove(hash, is_gone);
        drop(guard);
    }

    fn release(&self, routes: &mut Vec<Route>) {
        let (mut old_keys, mut others, mut guard) = (Vec::new(), Vec::new(), self.lock());
        while let Some(route) = routes.pop() {
            let record = Record::of(&route);
            if !ptr::eq(Arc::as_ptr(&record.home).cast(), self) {
                routes.push(route);
                break;
            }
            let keys = guard.as_deref_mut().and_then(Option::as_mut);
            let Some(keys) = keys.filter(|_| Arc::strong_count(&route) == 1) else {
                others.push(route);
                continue;
            };
            // As in the drop of an `Arc`, so that every other use of the record is over.
            fence(Ordering::Acquire);
            let is_its = |known: &Known<K>| known.route.as_ptr() == Arc::as_ptr(&route);
            let known = keys.remove(record.hash.load(Ordering::Relaxed), is_its);
            let (key, weak) = known.map(|known| (known.key, known.route)).unzip();
            old_keys.extend(key.filter(|_| mem::needs_drop::<K>()));
            match weak.filter(|_| keys.spares.len() < SPARES) {
                Some(weak) => keys.spares.push((route, weak)),
                None => others.push(route),
            }
        }
        drop(guard);
        old_keys.into_iter().for_each(|key| contain(|| drop(key)));
        others.into_iter().for_each(|route| contain(|| drop(route)));
    }
}

/// # Lanes
impl Handle {
    /// Makes a lane for each key, on demand: for order per account, or equal shares between tenants.
    ///
    /// # Errors
    ///
    /// As for [`lane`](Self::lane).
    pub fn lanes<K>(&self, limits: LaneLimits) -> Result<Lanes<K>, ConfigError>
    where
        K: Hash + Eq + Clone + Send + Sync + 'static,
    {
        let pool = self.prepare_for_lanes(limits)?;
        let keys = Keys { known: HashTable::new(), kept: Vec::new(), spares: Vec::new() };
        let table = Arc::new(Table { limits, pool, keys: Mutex::new(Some(keys)).into() });
        Ok(Lanes(Arc::new(Owner { hasher: RandomState::new(), table })))
    }
}

impl<K: Hash + Eq + Clone + Send + Sync + 'static> Lanes<K> {
    /// The lane for `key`.
    #[inline]
    pub fn lane(&self, key: K) -> Lane {
        Lane(Handle::on_route(self.route(key)))
    }

    #[inline]
    fn route(&self, key: K) -> Route {
        let (hash, table) = (self.0.hasher.hash_one(&key), &self.0.table);
        let (new, mut guard) =
            (|| Record::route(table.pool.clone(), table.clone(), hash), table.lock());
        let Some(Some(Keys { known, spares, .. })) = guard.as_deref_mut() else { return new() };
        match known.entry(hash, |known| known.key == key, |known| known.hash) {
            Entry::Occupied(mut known) => known.get().route.upgrade().unwrap_or_else(|| {
                let route = new();
                known.get_mut().route = Arc::downgrade(&route);
                route
            }),
            Entry::Vacant(place) => {
                let (route, weak) = spares.pop().unwrap_or_else(|| {
                    let route = new();
                    let weak = Arc::downgrade(&route);
                    (route, weak)
                });
                Record::of(&route).renew(hash);
                place.insert(Known { hash, key, route: weak });
                route
            }
        }
    }
}

impl<K> Clone for Lanes<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> fmt::Debug for Lanes<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lanes")
            .field("pool", &self.0.table.pool.config.name)
            .field("limits", &self.0.table.limits)
            .finish_non_exhaustive()
    }
}
