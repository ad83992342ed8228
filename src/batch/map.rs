//! One function over many items, as an iterator.

use std::fmt;
use std::iter::{Fuse, FusedIterator};

use super::member::Batch;
use super::window::{Stall, Window, LINGER};
use crate::sync::{self, Arc};
use crate::{Handle, JoinError};

/// The results of [`Handle::map`] or [`Scope::map`](crate::Scope::map), one for each input.
///
/// Nothing starts until the first call to `next`. Each call reads ahead in the input, on the calling
/// thread, so an input that blocks holds back the results too. Dropping the iterator cancels the
/// items that haven't started, and doesn't wait for the others, which see
/// [`cancellation_requested`](crate::cancellation_requested).
///
/// ```
/// # fn fetch(page: u32) -> usize { page as usize }
/// let pool = eager_pool::ThreadPool::builder().build()?;
/// let mut bytes = 0;
/// // At most 8 requests at once, and each answer as soon as it comes.
/// for size in pool.map(1..=100, fetch).max_in_flight(8).unordered() {
///     bytes += size?;
/// }
/// assert_eq!(bytes, 5_050);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a map is lazy, and starts nothing until it is iterated"]
pub struct Map<'scope, I, F, T> {
    /// First, so that its tasks are cancelled before a `Drop` of the user's can block or panic.
    window: Window<'scope, T>,
    items: Fuse<I>,
    f: Arc<F>,
}

impl Handle {
    /// Runs `f` on each item as a task, and gives the results in input order, in constant memory.
    ///
    /// Items wait for room whatever the policy, and are never evicted. An item is `Err` if `f`
    /// panicked on it, if a shutdown kept it from running (cancelled), or if the pool had no worker
    /// and could start none (discarded). Maps on the same pool nest, even on one thread. A cycle
    /// through another pool can deadlock, as for a [scope](Self::scope).
    ///
    /// To borrow from the stack, use [`Scope::map`](crate::Scope::map).
    ///
    /// ```
    /// let pool = eager_pool::ThreadPool::builder().build()?;
    /// let squares: Result<Vec<u64>, _> = pool.map(1.., |n: u64| n * n).take(4).collect();
    /// assert_eq!(squares?, [1, 4, 9, 16]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn map<I, F, T>(&self, items: I, f: F) -> Map<'static, I::IntoIter, F, T>
    where
        I: IntoIterator,
        I::Item: Send + 'static,
        F: Fn(I::Item) -> T + Send + Sync + 'static,
        T: Send + 'static,
    {
        Map::new(Batch::detached(self), items.into_iter(), f)
    }
}

impl<'scope, I: Iterator, F, T> Map<'scope, I, F, T> {
    pub(super) fn new(batch: Batch<'scope>, items: I, f: F) -> Self {
        Self { window: Window::new(batch), items: items.fuse(), f: Arc::new(f) }
    }

    /// Allows at most `limit` items to be taken from the input and not yet given out, and so at
    /// most that many calls at once.
    ///
    /// The default keeps the pool's max threads busy, and lets them get `1,024 + 16 × max` items
    /// ahead of a slow one.
    ///
    /// # Panics
    ///
    /// If `limit` is 0.
    #[track_caller]
    pub fn max_in_flight(mut self, limit: usize) -> Self {
        assert!(limit > 0, "max_in_flight is 0, so no item could start: set it to at least 1");
        self.window.limit = Some(limit);
        self
    }

    /// Gives results in the order in which they finish, so that a slow item holds up no other.
    pub fn unordered(mut self) -> Self {
        self.window.ordered = false;
        self
    }
}

impl<'scope, I, F, T> Map<'scope, I, F, T>
where
    I: Iterator,
    I::Item: Send + 'scope,
    F: Fn(I::Item) -> T + Send + Sync + 'scope,
    T: Send + 'scope,
{
    /// Starts some items. `Ok` means that more might start at once.
    fn fill(&mut self) -> Result<(), Stall> {
        let allowance = self.window.allowance()?;
        let deadline = sync::deadline_after(LINGER);
        for _ in 0..allowance {
            if !self.window.has_unsent() {
                let item = self.items.next().ok_or(Stall::OwnTasks)?;
                let f = self.f.clone();
                self.window.add(move || f(item));
            }
            self.window.send()?;
            // A slow input must not hold results back for a whole window of items.
            if deadline.is_some_and(|deadline| sync::now() >= deadline) {
                break;
            }
        }
        Ok(())
    }
}

impl<'scope, I, F, T> Iterator for Map<'scope, I, F, T>
where
    I: Iterator,
    I::Item: Send + 'scope,
    F: Fn(I::Item) -> T + Send + Sync + 'scope,
    T: Send + 'scope,
{
    type Item = Result<T, JoinError>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let stall = self.fill().err();
            let has_news = self.window.collect();
            if let Some(result) = self.window.pop() {
                return Some(result);
            }
            match stall {
                Some(_) if self.window.len() == 0 => return None,
                // A task that has ended since `fill` may have made way for another.
                Some(stall) if !has_news => self.window.wait(stall),
                _ => {}
            }
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let ((least, most), taken) = (self.items.size_hint(), self.window.len());
        (least.saturating_add(taken), most.and_then(|most| most.checked_add(taken)))
    }
}

impl<I: Iterator, F, T> FusedIterator for Map<'_, I, F, T> where Self: Iterator {}

impl<I: ExactSizeIterator, F, T> ExactSizeIterator for Map<'_, I, F, T> where Self: Iterator {}

impl<I, F, T> fmt::Debug for Map<'_, I, F, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Map")
            .field("in_flight", &self.window.len())
            .field("max_in_flight", &self.window.limit)
            .field("ordered", &self.window.ordered)
            .finish_non_exhaustive()
    }
}
