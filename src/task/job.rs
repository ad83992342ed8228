//! [`Work`] of any type in five words, with no allocation if it fits in three.
//!
//! Freeing a box on another thread costs more than the rest of a tiny task put together.
#![allow(unsafe_code)]

use std::any::TypeId;
use std::cell::UnsafeCell;
use std::mem::{align_of, size_of, ManuallyDrop, MaybeUninit};
use std::panic::Location;
use std::time::Instant;

use super::block::Block;
use super::cell::{Header, Unpublished};
use super::{Ended, Extras, Fallback, Fate, JoinError, Kind, Label, Runner, Work};
use crate::sync::{contain, Arc, Moment};

/// In a cell, since work that is looked at through `&self` may hold cells of its own.
type Space = UnsafeCell<[Word; 3]>;
type Word = MaybeUninit<*const ()>;

/// What the pool's queue holds.
///
/// `space` holds one live value of the [`Stored`] type that `vtable` was made for. That type is
/// `Send`, and need not be `Sync`.
///
/// The order is kept. An `Option` or a `Result` of a job is told apart by the last word, so every
/// move copies the rest in the same pieces, and no load has to wait for the stores before it.
#[repr(C)]
pub(crate) struct Job {
    space: Space,
    location: *const Location<'static>,
    vtable: &'static VTable,
}

// SAFETY: the stored value is `Send`, and the location is a `&'static`.
unsafe impl Send for Job {}

/// How work is kept. Each has a type of that name.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Inline,
    Timed,
    Boxed,
    WithExtras,
}

trait Stored: Send + Sized {
    type Work: Work;
    const FORM: Form;

    fn work(&self) -> &Self::Work;
    fn unpack(self) -> (Self::Work, Option<Extras>);

    fn prefetch(&self) {
        self.work().prefetch();
    }
}

struct Inline<W>(W);
/// Inline too, with the one extra that every task of a pool may have.
struct Timed<W>(W, Moment);
struct Boxed<W>(Block<W>);
/// One pointer, at whose end the extras come first whatever the work.
#[repr(transparent)]
struct WithExtras<W>(Block<ExtrasFirst<W>>);
#[repr(C)]
struct ExtrasFirst<W>(Extras, W);

impl<W: Work> Stored for Inline<W> {
    type Work = W;
    const FORM: Form = Form::Inline;

    fn work(&self) -> &W {
        &self.0
    }

    #[inline]
    fn unpack(self) -> (W, Option<Extras>) {
        (self.0, None)
    }
}

impl<W: Work> Stored for Timed<W> {
    type Work = W;
    const FORM: Form = Form::Timed;

    fn work(&self) -> &W {
        &self.0
    }

    #[inline]
    fn unpack(self) -> (W, Option<Extras>) {
        (self.0, Some(Extras { submitted: Some(self.1), ..Extras::default() }))
    }
}

impl<W: Work> Stored for Boxed<W> {
    type Work = W;
    const FORM: Form = Form::Boxed;

    fn prefetch(&self) {
        self.0.prefetch();
    }

    fn work(&self) -> &W {
        &self.0
    }

    #[inline]
    fn unpack(self) -> (W, Option<Extras>) {
        (self.0.into_inner(), None)
    }
}

impl<W: Work> Stored for WithExtras<W> {
    type Work = W;
    const FORM: Form = Form::WithExtras;

    fn prefetch(&self) {
        self.0.prefetch();
    }

    fn work(&self) -> &W {
        &self.0 .1
    }

    #[inline]
    fn unpack(self) -> (W, Option<Extras>) {
        let ExtrasFirst(extras, work) = self.0.into_inner();
        (work, Some(extras))
    }
}

/// Each function must be given a space that holds a live value of the table's type. The first three
/// move the value out.
struct VTable {
    /// It takes the space's words in registers, which saves a stall on each side of the call.
    run: unsafe fn(Word, Word, Word, &Runner<'_>) -> Ended,
    abandon: unsafe fn(*mut Space, JoinError) -> Option<Unpublished>,
    drop: unsafe fn(*mut Space),
    header: unsafe fn(*const Space) -> Option<*const Header>,
    is_awaited: unsafe fn(&Space) -> bool,
    fallback: unsafe fn(&Space) -> Option<Arc<dyn Fallback>>,
    prefetch: Option<unsafe fn(&Space)>,
    kind: Kind,
    form: Form,
    /// That of the work, unless it borrows.
    type_id: Option<fn() -> TypeId>,
}

struct Tables<S>(S);

impl<S: Stored> Tables<S> {
    // SAFETY: in each of these, the space holds a live `S`, as the table's callers promise. What is
    // lent out lives as long as the borrow of the space.
    #[allow(clippy::undocumented_unsafe_blocks)]
    const BORROWING: VTable = VTable {
        run: |a, b, c, runner| run(unsafe { [a, b, c].as_ptr().cast::<S>().read() }, *runner),
        abandon: |space, why| abandon(unsafe { space.cast::<S>().read() }, why),
        drop: |space| unsafe { space.cast::<S>().drop_in_place() },
        header: |space| unsafe { &*space.cast::<S>() }.work().header().map(|h| h as *const _),
        is_awaited: |space| unsafe { &*space.get().cast::<S>() }.work().is_awaited(),
        fallback: |space| unsafe { &*space.get().cast::<S>() }.work().fallback(),
        prefetch: match (S::FORM, S::Work::KIND) {
            (Form::Inline | Form::Timed, Kind::Execute) => None,
            _ => Some(|space| unsafe { &*space.get().cast::<S>() }.prefetch()),
        },
        kind: S::Work::KIND,
        form: S::FORM,
        type_id: None,
    };
}

impl<S: Stored + 'static> Tables<S> {
    const OWNING: VTable = VTable { type_id: Some(TypeId::of::<S::Work>), ..Self::BORROWING };
}

#[inline(always)]
fn run<S: Stored>(stored: S, runner: Runner<'_>) -> Ended {
    let (work, extras) = stored.unpack();
    let Some(extras) = extras else { return work.run(runner) };
    // The timer thread expires a task promptly, but it is this that keeps a late one from starting.
    let ended = if extras.deadline.is_some_and(|deadline| Moment::now() >= deadline) {
        Ended::unrun(work, Fate::Expired)
    } else {
        work.run(runner.with(&extras))
    };
    contain(|| drop(extras));
    ended
}

fn abandon<S: Stored>(stored: S, why: JoinError) -> Option<Unpublished> {
    let (work, extras) = stored.unpack();
    let cell = work.abandon(why);
    contain(|| drop(extras));
    cell
}

const fn fits<T>() -> bool {
    size_of::<T>() <= size_of::<Space>() && align_of::<T>() <= align_of::<Space>()
}

/// Makes a job in the cheapest form, with the table of that name.
macro_rules! pack {
    ($table:ident, $work:ident, $extras:ident, $location:ident) => {
        match $extras {
            None if fits::<W>() => Self::of(Inline($work), &Tables::<Inline<W>>::$table, $location),
            None => Self::of(Boxed(Block::new($work)), &Tables::<Boxed<W>>::$table, $location),
            #[cfg(feature = "timings")]
            Some(Extras { submitted: Some(at), name: None, deadline: None, context: None })
                if fits::<Timed<W>>() =>
            {
                Self::of(Timed($work, at), &Tables::<Timed<W>>::$table, $location)
            }
            Some(extras) => {
                let stored = WithExtras(Block::new(ExtrasFirst(extras, $work)));
                Self::of(stored, &Tables::<WithExtras<W>>::$table, $location)
            }
        }
    };
}

impl Job {
    #[inline(always)]
    pub(crate) fn new<W: Work + 'static>(
        work: W,
        extras: Option<Extras>,
        location: &'static Location<'static>,
    ) -> Self {
        pack!(OWNING, work, extras, location)
    }

    /// # Safety
    ///
    /// What `work` borrows must stay valid until the job has been run, abandoned or dropped.
    #[inline(always)]
    pub(crate) unsafe fn borrowing<W: Work>(
        work: W,
        extras: Option<Extras>,
        location: &'static Location<'static>,
    ) -> Self {
        pack!(BORROWING, work, extras, location)
    }

    #[inline]
    fn of<S>(stored: S, vtable: &'static VTable, location: &'static Location<'static>) -> Self {
        assert!(fits::<S>());
        let mut space = Space::new([Word::uninit(); 3]);
        // SAFETY: `space` is large and aligned enough, as just asserted.
        unsafe { space.get_mut().as_mut_ptr().cast::<S>().write(stored) };
        Self { vtable, space, location }
    }

    /// Undoes [`new`](Self::new). Panics if that was given another type.
    pub(crate) fn into_work<W: Work + 'static>(self) -> W {
        assert_eq!(self.vtable.type_id.map(|id| id()), Some(TypeId::of::<W>()));
        let this = ManuallyDrop::new(self);
        let space = this.space.get();
        // SAFETY: the work is a `W`, as just asserted, in the form that the table names.
        // `ManuallyDrop` keeps it from a second use.
        let (work, extras) = unsafe {
            match this.vtable.form {
                Form::Inline => space.cast::<Inline<W>>().read().unpack(),
                Form::Timed => space.cast::<Timed<W>>().read().unpack(),
                Form::Boxed => space.cast::<Boxed<W>>().read().unpack(),
                Form::WithExtras => space.cast::<WithExtras<W>>().read().unpack(),
            }
        };
        contain(|| drop(extras));
        work
    }

    #[inline]
    pub(crate) fn run(self, runner: &Runner<'_>) -> Ended {
        let mut this = ManuallyDrop::new(self);
        let [a, b, c] = *this.space.get_mut();
        // SAFETY: the table matches the value, and `ManuallyDrop` keeps it from a second use.
        unsafe { (this.vtable.run)(a, b, c, runner) }
    }

    /// Asks for the cache line of its block or its cell, if it has either.
    #[inline]
    pub(crate) fn prefetch(&self) {
        if let Some(prefetch) = self.vtable.prefetch {
            // SAFETY: the table matches the value.
            unsafe { prefetch(&self.space) }
        }
    }

    /// Drops the job unrun and tells its handle why, or else gives it to its fallback.
    pub(crate) fn abandon(self, why: JoinError) {
        if let Some(fallback) = self.fallback() {
            return fallback.adopt(self);
        }
        if let Some(cell) = self.drop_unrun(why) {
            cell.publish_and_wake();
        }
    }

    /// See [`Work::abandon`].
    #[inline]
    pub(crate) fn drop_unrun(self, why: JoinError) -> Option<Unpublished> {
        let mut this = ManuallyDrop::new(self);
        // SAFETY: as in `run`.
        unsafe { (this.vtable.abandon)(&mut this.space, why) }
    }

    /// See [`Header::condemn`].
    #[inline]
    pub(crate) fn condemn(&self) {
        self.header().into_iter().for_each(Header::condemn);
    }

    #[inline]
    pub(crate) fn kind(&self) -> Kind {
        self.vtable.kind
    }

    /// Whether nothing will ask for it by its place.
    #[inline]
    pub(crate) fn is_anonymous(&self) -> bool {
        self.kind() == Kind::Execute
            && self.extras().map_or(true, |extras| extras.deadline.is_none())
    }

    #[inline]
    pub(crate) fn label(&self) -> Label {
        Label {
            // SAFETY: it was made from a `&'static`.
            location: unsafe { &*self.location },
            name: self.extras().and_then(|extras| extras.name),
        }
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.extras()?.deadline?.to_instant()
    }

    /// `None` too if the time of its submit is its only one.
    #[inline]
    pub(crate) fn extras(&self) -> Option<&Extras> {
        // SAFETY: the value is then a `WithExtras`, which points to them.
        let read = || unsafe { &*self.space.get().cast::<*const Extras>().read() };
        (self.vtable.form == Form::WithExtras).then(read)
    }

    pub(crate) fn header(&self) -> Option<&Header> {
        // SAFETY: the table matches the value, which keeps its cell alive.
        unsafe { (self.vtable.header)(&self.space).map(|header| &*header) }
    }

    /// See [`Work::is_awaited`].
    pub(crate) fn is_awaited(&self) -> bool {
        // SAFETY: the table matches the value.
        unsafe { (self.vtable.is_awaited)(&self.space) }
    }

    fn fallback(&self) -> Option<Arc<dyn Fallback>> {
        // SAFETY: the table matches the value.
        unsafe { (self.vtable.fallback)(&self.space) }
    }
}

impl Drop for Job {
    #[inline(always)]
    fn drop(&mut self) {
        // Moved first, so that a job whose address is otherwise never taken can stay in registers.
        let mut space = Space::new(*self.space.get_mut());
        // SAFETY: the table matches the value. Whatever moves the value out skips this `drop`.
        unsafe { (self.vtable.drop)(&mut space) }
    }
}

#[cfg(test)]
mod tests {
    use std::fmt::Debug;
    use std::panic::{catch_unwind, AssertUnwindSafe};
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;
    use crate::task::TaskHooks;

    struct Counted<P>(Arc<AtomicUsize>, P);

    impl<P: Send> Work for Counted<P> {
        const KIND: Kind = Kind::Execute;

        fn run(self, runner: Runner<'_>) -> Ended {
            runner.call_unjoined(|| _ = self.0.fetch_add(1, Relaxed))
        }

        fn abandon(self, _: JoinError) -> Option<Unpublished> {
            None
        }
    }

    fn is_used_once_in_each_way<P: Copy + Debug + PartialEq + Send + 'static>(cargo: P) {
        let now = Some(Moment::now());
        for (name, submitted) in
            [(None, None), (Some("named"), None), (None, now), (Some("both"), now)]
        {
            let runs = Arc::new(AtomicUsize::new(0));
            let extras = || {
                (name.is_some() || submitted.is_some()).then(|| Extras {
                    name,
                    submitted,
                    ..Extras::default()
                })
            };
            let job = || Job::new(Counted(runs.clone(), cargo), extras(), Location::caller());
            assert_eq!(job().run(&Runner::new(&TaskHooks::default(), false)).fate, Fate::Completed);
            assert_eq!(job().label().name, name);
            job().abandon(JoinError::never_ran(Fate::Cancelled));
            assert_eq!(job().into_work::<Counted<P>>().1, cargo);
            assert_eq!((runs.load(Relaxed), Arc::strong_count(&runs)), (1, 1));
        }
    }

    #[test]
    fn every_size_and_alignment_is_used_exactly_once() {
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[repr(align(16))]
        struct Aligned;
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[repr(align(128))]
        struct OverAligned;

        assert!(fits::<Counted<[usize; 2]>>() && !fits::<Counted<[usize; 3]>>());
        assert!(!fits::<Counted<Aligned>>());
        is_used_once_in_each_way(());
        is_used_once_in_each_way(7usize);
        is_used_once_in_each_way([7usize; 2]);
        is_used_once_in_each_way([7usize; 3]);
        is_used_once_in_each_way([7u8; 300]);
        is_used_once_in_each_way([7u8; 600]);
        is_used_once_in_each_way(OverAligned);
        is_used_once_in_each_way(Aligned);
    }

    #[test]
    fn asking_for_another_type_panics_and_drops_the_value() {
        let runs = Arc::new(AtomicUsize::new(0));
        let job = Job::new(Counted(runs.clone(), 1u8), None, Location::caller());
        assert!(catch_unwind(AssertUnwindSafe(|| job.into_work::<Counted<i8>>())).is_err());
        assert_eq!(Arc::strong_count(&runs), 1);
    }
}
