//! What the compiler must refuse, or the erasing of lifetimes would be unsound.
//!
//! Only nightly rustdoc checks the error codes, so each case has a twin that differs in the one
//! point and must compile.

/// A task can't borrow a local of the body, which ends before the scope waits.
///
/// ```compile_fail,E0373
/// # let pool = eager_pool::ThreadPool::builder().build().unwrap();
/// pool.scope(|s| {
///     let local = 1;
///     s.spawn(|| local + 1);
/// });
/// ```
/// ```no_run
/// # let pool = eager_pool::ThreadPool::builder().build().unwrap();
/// pool.scope(|s| {
///     let local = 1;
///     s.spawn(move || local + 1);
/// });
/// ```
struct BorrowOfTheBody;

/// Nor can it be handed a reference to one.
///
/// ```compile_fail,E0597
/// # let pool = eager_pool::ThreadPool::builder().build().unwrap();
/// pool.scope(|s| {
///     let local = 1;
///     let borrowed = &local;
///     s.spawn(move || *borrowed + 1);
/// });
/// ```
/// ```no_run
/// # let pool = eager_pool::ThreadPool::builder().build().unwrap();
/// let local = 1;
/// pool.scope(|s| {
///     let borrowed = &local;
///     s.spawn(move || *borrowed + 1);
/// });
/// ```
struct ReferenceMovedIn;

/// A task can't lend its own local to a task that it spawns.
///
/// ```compile_fail,E0373
/// # let pool = eager_pool::ThreadPool::builder().build().unwrap();
/// pool.scope(|s| {
///     s.spawn(|| {
///         let local = 1;
///         s.spawn(|| local + 1);
///     });
/// });
/// ```
/// ```no_run
/// # let pool = eager_pool::ThreadPool::builder().build().unwrap();
/// pool.scope(|s| {
///     s.spawn(|| {
///         let local = 1;
///         s.spawn(move || local + 1);
///     });
/// });
/// ```
struct BorrowOfATask;

/// A borrow lasts for the whole scope, even if its task was joined.
///
/// ```compile_fail,E0499
/// # let pool = eager_pool::ThreadPool::builder().build().unwrap();
/// let mut count = 0;
/// pool.scope(|s| {
///     s.spawn(|| count += 1).join().unwrap();
///     s.spawn(|| count += 1);
/// });
/// ```
/// ```no_run
/// # let pool = eager_pool::ThreadPool::builder().build().unwrap();
/// let mut count = 0;
/// pool.scope(|s| s.spawn(|| count += 1).join().unwrap());
/// pool.scope(|s| drop(s.spawn(|| count += 1)));
/// ```
struct TwoWriters;

/// A handle can't leave its scope.
///
/// ```compile_fail,E0521
/// # let pool = eager_pool::ThreadPool::builder().build().unwrap();
/// let mut kept = None;
/// pool.scope(|s| kept = Some(s.spawn(|| 1)));
/// ```
/// ```no_run
/// # let pool = eager_pool::ThreadPool::builder().build().unwrap();
/// let mut kept = None;
/// pool.scope(|s| kept = Some(s.spawn(|| 1).join()));
/// ```
struct EscapingHandle;

/// Nor can the scope, in a task that it doesn't wait for.
///
/// ```compile_fail,E0521
/// # let pool = eager_pool::ThreadPool::builder().build().unwrap();
/// pool.scope(|s| pool.execute(move || drop(s.spawn(|| 1))).unwrap());
/// ```
/// ```no_run
/// # let pool = eager_pool::ThreadPool::builder().build().unwrap();
/// pool.scope(|s| drop(s.spawn(move || drop(s.spawn(|| 1)))));
/// ```
struct EscapingScope;

/// Nor can a map.
///
/// ```compile_fail,E0521
/// # let pool = eager_pool::ThreadPool::builder().build().unwrap();
/// let mut kept = None;
/// pool.scope(|s| kept = Some(s.map(0..3, |n| n)));
/// ```
/// ```no_run
/// # let pool = eager_pool::ThreadPool::builder().build().unwrap();
/// let mut kept = None;
/// pool.scope(|_| kept = Some(pool.map(0..3, |n| n)));
/// ```
struct EscapingMap;

/// A scoped map's items can't borrow a local of the body, since the map could be forgotten.
///
/// ```compile_fail,E0597
/// # let pool = eager_pool::ThreadPool::builder().build().unwrap();
/// pool.scope(|s| {
///     let local = [1, 2];
///     s.map(&local, |n| n + 1).count();
/// });
/// ```
/// ```no_run
/// # let pool = eager_pool::ThreadPool::builder().build().unwrap();
/// let local = [1, 2];
/// pool.scope(|s| {
///     s.map(&local, |n| n + 1).count();
/// });
/// ```
struct ItemsOfTheBody;

/// A pool's map can't borrow in its closure.
///
/// ```compile_fail,E0373
/// # let pool = eager_pool::ThreadPool::builder().build().unwrap();
/// let step = 1;
/// pool.map(0..3, |n| n + step).count();
/// ```
/// ```no_run
/// # let pool = eager_pool::ThreadPool::builder().build().unwrap();
/// let step = 1;
/// pool.map(0..3, move |n| n + step).count();
/// ```
struct BorrowingMap;

/// Nor in its items, though its input may borrow.
///
/// ```compile_fail,E0597
/// # let pool = eager_pool::ThreadPool::builder().build().unwrap();
/// let local = [1, 2];
/// pool.map(local.iter(), |_| ()).count();
/// ```
/// ```no_run
/// # let pool = eager_pool::ThreadPool::builder().build().unwrap();
/// let local = [1, 2];
/// pool.map(local.iter().copied(), |_| ()).count();
/// ```
struct BorrowedItems;

/// What a task borrows must be `Sync`.
///
/// ```compile_fail,E0277
/// # let pool = eager_pool::ThreadPool::builder().build().unwrap();
/// let count = std::cell::Cell::new(0);
/// pool.scope(|s| drop(s.spawn(|| drop(count.replace(1)))));
/// ```
/// ```no_run
/// # let pool = eager_pool::ThreadPool::builder().build().unwrap();
/// let count = std::sync::Mutex::new(0);
/// pool.scope(|s| drop(s.spawn(|| drop(count.lock()))));
/// ```
struct UnsendableBorrow;

/// What it returns must be `Send`.
///
/// ```compile_fail,E0277
/// # let pool = eager_pool::ThreadPool::builder().build().unwrap();
/// pool.scope(|s| drop(s.spawn(|| std::rc::Rc::new(1))));
/// ```
/// ```no_run
/// # let pool = eager_pool::ThreadPool::builder().build().unwrap();
/// pool.scope(|s| drop(s.spawn(|| std::sync::Arc::new(1))));
/// ```
struct UnsendableResult;

/// A scope's lifetime can't shrink.
///
/// ```compile_fail
/// use eager_pool::Scope;
/// fn shrink<'short, 'scope: 'short, 'env>(s: &'short Scope<'scope, 'env>) -> &'short Scope<'short, 'env> { s }
/// ```
/// ```no_run
/// use eager_pool::Scope;
/// fn keep<'short, 'scope: 'short, 'env>(s: &'short Scope<'scope, 'env>) -> &'short Scope<'scope, 'env> { s }
/// ```
struct ShrinkingScope;

/// Nor can a map's, which would let its items borrow.
///
/// ```compile_fail
/// use eager_pool::Map;
/// fn shrink<'a, I, F>(map: Map<'static, I, F, ()>) -> Map<'a, I, F, ()> { map }
/// ```
/// ```no_run
/// use eager_pool::Map;
/// fn keep<'a, I, F>(map: Map<'a, I, F, ()>) -> Map<'a, I, F, ()> { map }
/// ```
struct ShrinkingMap;
