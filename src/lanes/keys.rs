//! A lane for each key, made on demand and forgotten once nothing refers to it.
//!
//! A lane's record is referred to by each [`Lane`], and by the scheduler while it has a task or owes
//! time to its rate. So once the last reference has gone it has neither, and the key can safely get a
//! new lane, even before the old one has been taken out of the table.

use std::collections::hash_map::RandomState;
use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::ptr;
use std::sync::Weak;

use hashbrown::hash_table::{Entry, HashTable};

use super::lane::{Home, Record};
use super::scheduler::KEPT;
use super::{Lane, LaneLimits};
use crate::api::{ConfigError, Handle};
use crate::os::process;
use crate::pool::Pool;
use crate::sync::{Arc, CachePadded, Mutex, MutexGuard};

/// A [`Lane`] for each key, all with the same limits at first. Clones share them.
///
/// A key costs no memory unless it has a task, a `Lane` that is held, limits of its own or time that
/// it owes to its rate.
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

/// Each record refers to the table, and the table to the kept records. Dropping this breaks that cycle.
struct Owner<K> {
    pool: Arc<Pool>,
    hasher: RandomState,
    table: Arc<Table<K>>,
}

struct Table<K> {
    limits: LaneLimits,
    pool: Weak<Pool>,
    /// No other lock is held with it. Keys are compared under it, and nothing else is done with them.
    /// It is `None` once the owner has gone.
    lanes: CachePadded<Mutex<Option<HashTable<Known<K>>>>>,
}

struct Known<K> {
    hash: u64,
    key: K,
    record: Weak<Record>,
    /// Set if the lane has limits of its own.
    kept: Option<Arc<Record>>,
}

impl<K> Drop for Owner<K> {
    /// After a fork the table may be half changed, so a key with limits of its own leaks it.
    fn drop(&mut self) {
        let _dropped_after_the_lock = self.table.lock().and_then(|mut lanes| lanes.take());
    }
}

impl<K> Table<K> {
    /// After a fork the lock may be held for ever.
    #[inline]
    fn lock(&self) -> Option<MutexGuard<'_, Option<HashTable<Known<K>>>>> {
        let is_own =
            process::forks() == 0 || self.pool.upgrade().is_some_and(|p| !p.is_inherited());
        is_own.then(|| self.lanes.lock())
    }
}

impl<K: Send + Sync> Home for Table<K> {
    fn limits(&self) -> &LaneLimits {
        &self.limits
    }

    fn keep(&self, hash: u64, record: &Record) {
        let mut guard = self.lock();
        let Some(Some(lanes)) = guard.as_deref_mut() else { return };
        if let Some(known) = lanes.find_mut(hash, |known| ptr::eq(known.record.as_ptr(), record)) {
            known.kept = known.record.upgrade();
        }
    }

    fn forget(&self, hash: u64) {
        let mut guard = self.lock();
        let Some(Some(lanes)) = guard.as_deref_mut() else { return };
        // The key may have a new lane already.
        let is_gone = |known: &Known<K>| known.hash == hash && known.record.strong_count() == 0;
        let _dropped_after_the_lock = lanes.find_entry(hash, is_gone).ok().map(|at| at.remove().0);
        if lanes.capacity() > KEPT.max(8 * lanes.len()) {
            let room = 2 * lanes.len();
            lanes.shrink_to(room, |known| known.hash);
        }
        drop(guard);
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
        let lanes = Mutex::new(Some(HashTable::new())).into();
        let table = Arc::new(Table { limits, pool: Arc::downgrade(&pool), lanes });
        Ok(Lanes(Arc::new(Owner { pool, hasher: RandomState::new(), table })))
    }
}

impl<K: Hash + Eq + Clone + Send + Sync + 'static> Lanes<K> {
    /// The lane for `key`.
    #[inline]
    pub fn lane(&self, key: K) -> Lane {
        Lane(Handle::new(self.0.pool.clone(), Some(self.record(key))))
    }

    #[inline]
    fn record(&self, key: K) -> Arc<Record> {
        let (hash, table) = (self.0.hasher.hash_one(&key), &self.0.table);
        let (new, mut guard) = (|| Record::new(table.clone(), hash), table.lock());
        let Some(Some(lanes)) = guard.as_deref_mut() else { return new() };
        match lanes.entry(hash, |known| known.key == key, |known| known.hash) {
            Entry::Occupied(mut known) => known.get().record.upgrade().unwrap_or_else(|| {
                let record = new();
                known.get_mut().record = Arc::downgrade(&record);
                record
            }),
            Entry::Vacant(place) => {
                let record = new();
                place.insert(Known { hash, key, record: Arc::downgrade(&record), kept: None });
                record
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
            .field("pool", &self.0.pool.config.name)
            .field("limits", &self.0.table.limits)
            .finish_non_exhaustive()
    }
}
