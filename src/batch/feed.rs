//! Reading a map's input on a thread of its own, so that results come out while it is quiet.

use std::collections::VecDeque;
use std::mem;
use std::panic::{catch_unwind, resume_unwind, AssertUnwindSafe};
use std::task::Waker;
use std::thread;

use crate::pool::{role, Pool};
use crate::sync::{self, Arc, Mutex};
use crate::task::{current, Context};

/// The most items that are read before the consumer has come for them.
const MOST_AHEAD: usize = 64;

/// A feed as its map sees it, whatever its items.
pub(super) trait Feed: Send + Sync {
    /// Lets up to `allowance` items be read. True if the next can be had without blocking.
    fn ask(self: Arc<Self>, pool: &Arc<Pool>, allowance: usize) -> bool;
    /// As `ask` gives. If it is false, `waker` is woken once that changes.
    fn poll(&self, waker: &Waker) -> bool;
    /// Begins no further read.
    fn close(&self);
}

pub(super) struct Buffer<I: Iterator>(Mutex<State<I>>);

struct State<I: Iterator> {
    /// Here until the thread has started, and for good if it can't.
    input: Option<I>,
    reader: Reader,
    /// What each read gave: an item, the end or a panic.
    reads: VecDeque<thread::Result<Option<I::Item>>>,
    /// How many reads may be in `reads` or under way.
    allowance: usize,
    is_closed: bool,
    consumer: Option<Waker>,
    thread: Option<Waker>,
    /// The task that last asked. It may wait for the reads, so they lend its worker.
    asker: u64,
    /// That task's, until the thread has taken it.
    ancestry: Option<Option<Box<dyn Context>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reader {
    Undecided,
    Thread,
    Consumer,
}

/// The input of a map that is fed in the background. Nothing but the map can reach it.
pub struct Fed<I: Iterator>(Arc<Buffer<I>>);

impl<I: Iterator> std::fmt::Debug for Fed<I> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Fed").finish_non_exhaustive()
    }
}

pub(super) fn feed<I>(input: I) -> (Fed<I>, Arc<dyn Feed>)
where
    I: Iterator + Send + 'static,
    I::Item: Send,
{
    let buffer = Arc::new(Buffer(Mutex::new(State {
        input: Some(input),
        reader: Reader::Undecided,
        reads: VecDeque::new(),
        allowance: 0,
        is_closed: false,
        consumer: None,
        thread: None,
        asker: 0,
        ancestry: None,
    })));
    (Fed(buffer.clone()), buffer)
}

impl<I: Iterator> State<I> {
    /// Gives an ancestry that the thread never took, to be dropped after the lock.
    fn note_asker(&mut self) -> Option<Box<dyn Context>> {
        if mem::replace(&mut self.asker, current::id()) == self.asker {
            return None;
        }
        // Not its place on a lane: it may never wait for what is read ahead.
        self.ancestry.replace(role::ancestry(None, role::Opener::default()))?
    }
}

impl<I: Iterator> Buffer<I> {
    /// For a consumer that can't [ask](Feed::ask), and has found nothing read.
    fn wait_for_read(&self) {
        sync::block_until(None, |waker| {
            let mut state = self.0.lock();
            let _older = state.note_asker();
            (state.allowance, state.consumer) = (1, Some(waker.clone()));
            let (is_over, thread) =
                (state.is_closed || !state.reads.is_empty(), state.thread.take());
            drop(state);
            thread.into_iter().for_each(Waker::wake);
            is_over
        });
    }

    fn stop(&self) {
        let mut state = self.0.lock();
        state.is_closed = true;
        let thread = state.thread.take();
        drop(state);
        thread.into_iter().for_each(Waker::wake);
    }

    fn read_all(&self) {
        let Some(mut input) = self.0.lock().input.take() else { return };
        let mut ancestry = None;
        loop {
            let mut is_closed = false;
            sync::block_until(None, |waker| {
                let mut state = self.0.lock();
                (state.thread, is_closed) = (Some(waker.clone()), state.is_closed);
                is_closed || state.reads.len() < state.allowance
            });
            if is_closed {
                return;
            }
            let newer = self.0.lock().ancestry.take();
            ancestry = newer.unwrap_or(ancestry);
            let mut read = Ok(None);
            let mut read_one = || read = catch_unwind(AssertUnwindSafe(|| input.next()));
            match &ancestry {
                Some(ancestry) => ancestry.run(&mut read_one),
                None => read_one(),
            }
            let mut state = self.0.lock();
            state.is_closed |= matches!(read, Ok(None));
            state.reads.push_back(read);
            let consumer = state.consumer.take();
            drop(state);
            consumer.into_iter().for_each(Waker::wake);
        }
    }
}

impl<I> Feed for Buffer<I>
where
    I: Iterator + Send + 'static,
    I::Item: Send,
{
    fn ask(self: Arc<Self>, pool: &Arc<Pool>, allowance: usize) -> bool {
        let mut state = self.0.lock();
        state.allowance = allowance.min(MOST_AHEAD);
        let _older = state.note_asker();
        if state.reader == Reader::Undecided {
            drop(state);
            let this = self.clone();
            let spawned = pool.spawn_detached("feed", move || this.read_all());
            state = self.0.lock();
            state.reader = if spawned.is_ok() { Reader::Thread } else { Reader::Consumer };
        }
        let is_ready = !state.reads.is_empty() || state.reader == Reader::Consumer;
        let thread = if state.reads.len() < state.allowance { state.thread.take() } else { None };
        drop(state);
        thread.into_iter().for_each(Waker::wake);
        is_ready
    }

    fn poll(&self, waker: &Waker) -> bool {
        let mut state = self.0.lock();
        state.consumer = Some(waker.clone());
        !state.reads.is_empty()
    }

    fn close(&self) {
        self.stop();
    }
}

impl<I: Iterator> Iterator for Fed<I> {
    type Item = I::Item;

    /// A map that is fed twice over calls this without asking. If this feed has no thread, it reads here.
    fn next(&mut self) -> Option<I::Item> {
        let mut state = self.0 .0.lock();
        if state.reads.is_empty() && state.input.is_none() {
            drop(state);
            self.0.wait_for_read();
            state = self.0 .0.lock();
        }
        state.allowance = state.allowance.saturating_sub(1);
        let (read, input) = match state.reads.pop_front() {
            Some(read) => (Some(read), None),
            None => (None, state.input.take()),
        };
        drop(state);
        let read = read.or_else(|| {
            let mut input = input?;
            let read = catch_unwind(AssertUnwindSafe(|| input.next()));
            self.0 .0.lock().input = Some(input);
            Some(read)
        });
        read?.unwrap_or_else(|payload| resume_unwind(payload))
    }
}

impl<I: Iterator> Drop for Fed<I> {
    fn drop(&mut self) {
        self.0.stop();
    }
}
