//! Counts of what costs a GPU memory and time, so that they can be checked without one.

use std::{
    cell::Cell,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

static COPIES: AtomicUsize = AtomicUsize::new(0);
static MOST_COPIES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static READS: Cell<u64> = const { Cell::new(0) };
}

/// The most copies of the model that this process has held at once.
pub fn model_copies() -> usize {
    MOST_COPIES.load(Relaxed)
}

/// How often this thread has waited for values from a device.
pub fn device_reads() -> u64 {
    READS.get()
}

pub fn count_read() {
    READS.set(READS.get() + 1);
}

/// Each copy of the model holds one.
#[derive(Debug)]
pub struct Counted(());

impl Counted {
    pub fn new() -> Self {
        MOST_COPIES.fetch_max(COPIES.fetch_add(1, Relaxed) + 1, Relaxed);
        Self(())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        COPIES.fetch_sub(1, Relaxed);
    }
}
