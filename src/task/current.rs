//! The task that this thread is running.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr::NonNull;

use super::cell::Header;
use super::Label;
use crate::os::coarse_clock::CoarseInstant;
use crate::sync::{self, local};

/// A task that has started.
#[derive(Clone, Copy)]
pub(crate) struct Started {
    pub(crate) label: Label,
    pub(crate) at: CoarseInstant,
}

// None has a destructor, so all can be used in a thread's last moments.
local! {
    static STARTED: Cell<Option<Started>> = Cell::new(None);
    /// 0 until somebody asks.
    static ID: Cell<u64> = Cell::new(0);
    static CELL: Cell<Option<NonNull<Header>>> = Cell::new(None);
}

/// Says what this thread's outermost task is, if any.
#[inline]
pub(crate) fn set(task: Option<Started>) {
    STARTED.with(|started| started.set(task));
    ID.with(|id| id.set(0));
}

#[inline]
pub(crate) fn get() -> Option<Started> {
    STARTED.try_with(Cell::get).ok().flatten()
}

/// Tells this run of a task from every other.
pub(crate) fn id() -> u64 {
    ID.with(|id| {
        if id.get() == 0 {
            id.set(sync::unique_id());
        }
        id.get()
    })
}

/// Runs `code`, which must not unwind, as `task`, and then goes back to the task that was running.
#[inline]
pub(crate) fn nest<T>(task: Started, code: impl FnOnce() -> T) -> T {
    let outer = (get(), ID.with(Cell::get), CELL.with(Cell::take));
    set(Some(task));
    let value = code();
    STARTED.with(|started| started.set(outer.0));
    ID.with(|id| id.set(outer.1));
    CELL.with(|cell| cell.set(outer.2));
    value
}

/// Makes a header that of the running task, until it is dropped.
pub(super) struct InCell<'h>(Option<NonNull<Header>>, PhantomData<&'h Header>);

impl<'h> InCell<'h> {
    /// # Safety
    ///
    /// It must be dropped, and before any that was made earlier on this thread.
    #[inline(always)]
    pub(super) unsafe fn enter(header: &'h Header) -> Self {
        Self(CELL.with(|cell| cell.replace(Some(header.into()))), PhantomData)
    }
}

impl Drop for InCell<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        CELL.with(|cell| cell.set(self.0));
    }
}

/// The [id](Header::id) of the running task's cell, if it has one.
pub(crate) fn cell_id() -> Option<usize> {
    CELL.try_with(Cell::get).ok().flatten().map(|header| header.as_ptr() as usize)
}

/// Whether the running task's handle has asked it to stop.
pub(crate) fn is_asked_to_stop() -> bool {
    let header = CELL.try_with(Cell::get).ok().flatten();
    // SAFETY: it is set only while an `InCell`, further up this stack, borrows the header.
    header.is_some_and(|header| unsafe { header.as_ref() }.is_asked_to_stop())
}
