//! One function over many items, as an iterator.
#![allow(unsafe_code)]

use std::fmt;
use std::iter::FusedIterator;

use super::feed::{self, Fed, Feed};
use super::members::Members;
use super::window::Window;
use super::TryMapError;
use crate::api::Handle;
use crate::sync::{Arc, Ordering};
use crate::task::JoinError;

/// The results of [`Handle::map`], [`Handle::try_map`] or their twins on a [`Scope`](crate::Scope).
///
/// Nothing starts until the first call to `next`. Each call reads ahead in the input, on the calling
/// thread unless it is [fed in the background](Self::feed_in_background). Dropping the iterator
/// cancels the items that haven't started, and doesn't wait for the others, which see
/// [`cancellation_requested`](crate::cancellation_requested). To get their results,
/// [`close`](Self::close) it instead.
///
/// ```
/// # fn fetch(page: u32) -> usize { page as usize }
/// let pool = eager_pool::ThreadPool::builder().build()?;
/// let mut bytes = 0;
/// // At most 8 requests at once, and each answer as soon as it comes.
/// for size in pool.map(1..=100, fetch).max_running(8).unordered() {
///     bytes += size?;
/// }
/// assert_eq!(bytes, 5_050);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a map is lazy, and starts nothing until it is iterated"]
pub struct Map<'scope, I, F, T, O = Result<T, JoinError>> {
    /// First, so that its tasks are cancelled before a `Drop` of the user's can block or panic.
    window: Window<'scope, F, T>,
    items: I,
    feed: Option<Arc<dyn Feed>>,
    /// No more is to be read: the input has ended, or the map is closed.
    is_done: bool,
    convert: Convert<T, O>,
}

/// Makes what the iterator gives. It is two functions, so that a small value stays in registers.
struct Convert<T, O>(fn(T) -> O, fn(JoinError) -> O);

impl<T, O> Convert<T, O> {
    #[inline(always)]
    fn apply(&self, outcome: Result<T, JoinError>) -> O {
        outcome.map_or_else(self.1, self.0)
    }
}

impl Handle {
    /// Runs `f` on each item as a task, and gives the results in input order, in constant memory.
    ///
    /// Items wait for room whatever the policy, and are never evicted. An item is `Err` if `f`
    /// panicked on it, if a shutdown kept it from running (cancelled), or if the pool had no worker
    /// and could start none (discarded). Maps nest as [scopes](Self::scope) do.
    ///
    /// To borrow from the stack, use [`Scope::map`](crate::Scope::map).
    ///
    /// ```
    /// let pool = eager_pool::ThreadPool::builder().build()?;
    /// let squares: Result<Vec<u64>, _> = pool.map(1.., |n: u64| n * n).take(4).collect();
    /// assert_eq!(squares?, [1, 4, 9, 16]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn map<I, F, T>(&self, items: I, f: F) -> Map<'static, I::IntoIter, F, T>
    where
        I: IntoIterator,
        I::Item: Send + 'static,
        F: Fn(I::Item) -> T + Send + Sync + 'static,
        T: Send + 'static,
    {
        // SAFETY: the lifetime is `'static`.
        unsafe { Map::new(self, None, items.into_iter(), f) }
    }
}

impl<I, F, T> Map<'_, I, F, T> {
    /// # Safety
    ///
    /// The lifetime is `'static`, or what lives for it stays valid until `scope` has been closed.
    #[track_caller]
    pub(super) unsafe fn new(
        handle: &Handle,
        scope: Option<&Arc<Members>>,
        items: I,
        f: F,
    ) -> Self {
        // SAFETY: the caller's promise.
        let window = unsafe { Window::new(handle, scope, f) };
        Self { window, items, feed: None, is_done: false, convert: Convert(Ok, Err) }
    }
}

impl<'scope, I, F, T, E> Map<'scope, I, F, Result<T, E>> {
    /// For a map that hasn't begun.
    #[allow(clippy::type_complexity)]
    pub(super) fn closing_on_failure(
        self,
    ) -> Map<'scope, I, F, Result<T, E>, Result<T, TryMapError<E>>> {
        let Self { mut window, items, feed, is_done, .. } = self;
        Arc::get_mut(&mut window.shared).expect("it has no item yet").is_failure =
            Some(Result::is_err);
        let convert = Convert(
            |value: Result<T, E>| value.map_err(TryMapError::Failed),
            |error| Err(TryMapError::Join(error)),
        );
        Map { window, items, feed, is_done, convert }
    }
}

impl<'scope, I: Iterator, F, T, O> Map<'scope, I, F, T, O> {
    /// Allows at most `limit` items to be taken from the input and not yet given out. Use it when
    /// items or results are large, or when the next input depends on the last result.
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
        self.window.max_in_flight = Some(limit);
        self.window.outdate_bounds();
        self
    }

    /// Allows at most `limit` calls at once, as for a downstream's limit. Unlike
    /// [`max_in_flight`](Self::max_in_flight), it lets the others go on behind a slow item.
    ///
    /// # Panics
    ///
    /// If `limit` is 0.
    #[track_caller]
    pub fn max_running(mut self, limit: usize) -> Self {
        assert!(limit > 0, "max_running is 0, so no item could start: set it to at least 1");
        self.window.max_running = Some(limit);
        self.window.outdate_bounds();
        self
    }

    /// Gives results in the order in which they finish, so that a slow item holds up no other.
    pub fn unordered(mut self) -> Self {
        self.window.make_unordered();
        self
    }

    /// Reads the input on a helper thread, so that results come out while it blocks, as a channel
    /// does. Items still start only inside `next`. If that thread can't start, the caller reads.
    ///
    /// That thread reads up to 64 items ahead, within the map's limits. Those that it has read when the
    /// map is closed or dropped are dropped too, uncounted. So is that of a read that is under way,
    /// which nothing can interrupt.
    ///
    /// ```
    /// let pool = eager_pool::ThreadPool::builder().build()?;
    /// let (requests, input) = std::sync::mpsc::channel();
    /// let mut answers = pool.map(input, |n: u32| n + 1).feed_in_background();
    /// requests.send(41)?;
    /// assert_eq!(answers.next().expect("the channel is open")?, 42);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn feed_in_background(self) -> Map<'scope, Fed<I>, F, T, O>
    where
        I: Send + 'static,
        I::Item: Send,
    {
        let Self { window, items, is_done, convert, .. } = self;
        let (items, feed) = feed::feed(items);
        window.shared.set_feed(feed.clone());
        Map { window, items, feed: Some(feed), is_done, convert }
    }

    /// Reads no more input, and starts no more items. The iterator goes on to give the result of each
    /// item that did start, so a job can record exactly what it has done.
    ///
    /// Items that had been read and hadn't started are dropped, and count as cancelled.
    ///
    /// ```
    /// let pool = eager_pool::ThreadPool::builder().threads(4).build()?;
    /// let mut sent = pool.map(0.., |customer: u64| customer);
    /// sent.next();
    /// sent.close();
    /// assert_eq!(1 + sent.count() as u64, pool.stats().completed);
    /// # Ok::<(), eager_pool::ConfigError>(())
    /// ```
    pub fn close(&mut self) {
        self.close_from(0);
    }

    fn close_from(&mut self, number: u64) {
        self.is_done = true;
        self.feed.take().into_iter().for_each(|feed| feed.close());
        self.window.cancel_unstarted(number);
    }
}

impl<'scope, I, F, T, O> Map<'scope, I, F, T, O>
where
    I: Iterator,
    I::Item: Send + 'scope,
    F: Fn(I::Item) -> T + Send + Sync + 'scope,
    T: Send + 'scope,
{
    /// Starts one more item, if that is allowed and needs no wait but the input's own.
    #[inline(always)]
    fn start_one(&mut self) -> bool {
        let allowance = self.window.allowance();
        if allowance == 0 || self.is_done {
            return false;
        }
        match &self.feed {
            Some(feed) if !feed.clone().ask(self.window.pool(), allowance) => return false,
            Some(_) => {}
            None => self.window.prepare_to_read(),
        }
        // An item may have failed meanwhile.
        let item = if self.window.is_closed() { None } else { self.items.next() };
        self.is_done = item.is_none();
        item.map(|item| self.window.send(item)).is_some()
    }
}

impl<'scope, I, F, T, O> Iterator for Map<'scope, I, F, T, O>
where
    I: Iterator,
    I::Item: Send + 'scope,
    F: Fn(I::Item) -> T + Send + Sync + 'scope,
    T: Send + 'scope,
{
    type Item = O;

    #[inline]
    fn next(&mut self) -> Option<O> {
        loop {
            if self.window.has_just_closed() {
                self.close_from(self.window.shared.closed_from());
            }
            // Two in for one out fills the window, and a slow input holds no result back for long.
            let may_start_more = (0..2).all(|_| self.start_one());
            match self.window.pop() {
                Some(None) => {}
                Some(Some(outcome)) => return Some(self.convert.apply(outcome)),
                None if may_start_more => {}
                None if self.is_done && self.window.len() == 0 => return None,
                None => {
                    if let Some(outcome) = self.window.pop_lost() {
                        return Some(self.convert.apply(outcome));
                    }
                    self.window.wait(!self.is_done, self.feed.as_deref());
                }
            }
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let (least, most) = if self.is_done { (0, Some(0)) } else { self.items.size_hint() };
        let (taken, may_stop) = (self.window.len(), self.window.shared.is_failure.is_some());
        let least = if may_stop { 0 } else { least.saturating_add(taken) };
        (least, most.and_then(|most| most.checked_add(taken)))
    }
}

impl<I: Iterator, F, T, O> FusedIterator for Map<'_, I, F, T, O> where Self: Iterator {}

impl<I: ExactSizeIterator, F, T> ExactSizeIterator for Map<'_, I, F, T> where Self: Iterator {}

impl<I, F, T, O> fmt::Debug for Map<'_, I, F, T, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Map")
            .field("in_flight", &self.window.len())
            .field("max_in_flight", &self.window.max_in_flight)
            .field("max_running", &self.window.max_running)
            .field("ordered", &!self.window.shared.is_unordered.load(Ordering::Relaxed))
            .finish_non_exhaustive()
    }
}
