//! Shares a kernel's work with helper threads, for pieces of work that take only tens of microseconds.
//!
//! The calling thread never waits for a helper to wake: it does every item that no helper has begun. So helpers gain
//! time where cores are idle, and cost little where they are not. A usual thread pool waits for each thread's share.

#![allow(unsafe_code, reason = "helpers borrow the caller's work for the length of one call")]

use std::{
    cell::RefCell,
    collections::VecDeque,
    sync::{
        Arc, Mutex, PoisonError, RwLock,
        atomic::{
            AtomicU64,
            Ordering::{Acquire, Release},
        },
    },
    thread::{self, Thread},
    time::{Duration, Instant},
};

/// A thread polls for this long before it sleeps, since waking takes as long as many an item.
const POLL_TIME: Duration = Duration::from_micros(300);
/// The value of [`Shared::calls`] that ends the helpers.
const ENDED: u64 = u64::MAX;

type Work<'a> = &'a (dyn Fn() + Sync);

#[derive(Default)]
struct Shared {
    /// A helper holds the read lock for as long as it uses the work.
    work: RwLock<Option<Work<'static>>>,
    calls: AtomicU64,
}

struct Helpers {
    shared: Arc<Shared>,
    threads: Vec<Thread>,
}

thread_local! {
    static HELPERS: RefCell<Option<Helpers>> = const { RefCell::new(None) };
}

/// Gives the calling thread this many helpers, in place of any that it has.
pub fn set_helpers(count: usize) -> std::io::Result<()> {
    let mut helpers = Helpers { shared: Arc::default(), threads: Vec::new() };
    for _ in 0..count {
        let shared = helpers.shared.clone();
        helpers
            .threads
            .push(thread::Builder::new().name("kernels".into()).spawn(move || help(&shared))?.thread().clone());
    }
    HELPERS.set((count > 0).then_some(helpers));
    Ok(())
}

/// Returns the number of threads that [`for_each`] can use, the calling one included.
pub fn threads() -> usize {
    1 + HELPERS.with_borrow(|helpers| helpers.as_ref().map_or(0, |helpers| helpers.threads.len()))
}

/// Calls `attempt` until it has a result, for at most [`POLL_TIME`]. Other threads may use the core meanwhile.
fn poll<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            None if start.elapsed() < POLL_TIME => thread::yield_now(),
            result => return result,
        }
    }
}

fn help(shared: &Shared) {
    let mut seen = 0;
    while seen != ENDED {
        let Some(calls) = poll(|| Some(shared.calls.load(Acquire)).filter(|&calls| calls != seen)) else {
            thread::park();
            continue;
        };
        seen = calls;
        if let Ok(Some(work)) = shared.work.try_read().as_deref() {
            work();
        }
    }
}

impl Helpers {
    fn set_work(&self, work: Option<Work<'static>>) {
        let lock = &self.shared.work;
        *poll(|| lock.try_write().ok()).unwrap_or_else(|| lock.write().unwrap_or_else(PoisonError::into_inner)) = work;
    }

    /// Runs `own`, and meanwhile lets each helper run `offered`. Returns once no helper is running it.
    fn run(&self, own: impl FnOnce(), offered: Work<'_>) {
        struct Withdraw<'a>(&'a Helpers);
        impl Drop for Withdraw<'_> {
            fn drop(&mut self) {
                self.0.set_work(None);
            }
        }
        let _withdraw = Withdraw(self);
        // SAFETY: even after a panic, `_withdraw` takes the reference back, under the write lock, before it expires.
        self.set_work(Some(unsafe { std::mem::transmute::<Work<'_>, Work<'static>>(offered) }));
        self.shared.calls.fetch_add(1, Release);
        self.threads.iter().for_each(Thread::unpark);
        own();
    }
}

impl Drop for Helpers {
    fn drop(&mut self) {
        self.shared.calls.store(ENDED, Release);
        self.threads.iter().for_each(Thread::unpark);
    }
}

/// Calls `task` once for each item, on this thread or on a helper. `task` must not call this function.
pub fn for_each<T: Send>(items: impl Iterator<Item = T>, task: impl Fn(T) + Sync) {
    HELPERS.with_borrow(|helpers| {
        let Some(helpers) = helpers else { return items.for_each(task) };
        let items: VecDeque<T> = items.collect();
        if items.len() == 1 {
            return items.into_iter().for_each(task);
        }
        // The threads start from opposite ends, so that an item tends to find its data in the same core's cache each time.
        let items = Mutex::new(items);
        let work = |take: fn(&mut VecDeque<T>) -> Option<T>| {
            std::iter::from_fn(|| take(&mut items.lock().unwrap_or_else(PoisonError::into_inner))).for_each(&task);
        };
        helpers.run(|| work(VecDeque::pop_front), &|| work(VecDeque::pop_back));
    });
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn each_item_is_done_once_before_the_call_returns() {
        for helpers in [0, 1, 3] {
            set_helpers(helpers).unwrap();
            let mut counts = [0u32; 7];
            for round in 1..=2000 {
                for_each(counts.iter_mut(), |count| *count += 1);
                assert_eq!(counts, [round; 7]);
            }
        }
    }

    #[test]
    fn a_helper_that_has_gone_to_sleep_wakes_and_is_waited_for() {
        set_helpers(1).unwrap();
        thread::sleep(10 * POLL_TIME);
        let (both_began, mut done) = (Barrier::new(2), [false; 2]);
        for_each(done.iter_mut().zip([0, 10]), |(done, delay)| {
            both_began.wait();
            thread::sleep(delay * POLL_TIME);
            *done = true;
        });
        assert_eq!(done, [true; 2]);
    }
}
