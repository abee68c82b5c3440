//! Counts model copies, graphs and device synchronizations, so that tests can check them without a GPU.

use std::{
    cell::Cell,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

static COPIES: AtomicUsize = AtomicUsize::new(0);
static PEAK_COPIES: AtomicUsize = AtomicUsize::new(0);
static GRAPHS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static READS: Cell<u64> = const { Cell::new(0) };
}

/// Returns the largest number of copies of the model that this process has held at once.
pub fn model_copies() -> usize {
    PEAK_COPIES.load(Relaxed)
}

/// Returns how often this thread has waited for values from a device.
pub fn device_reads() -> u64 {
    READS.get()
}

/// Returns the number of CUDA graphs that this process has captured.
pub fn captured_graphs() -> usize {
    GRAPHS.load(Relaxed)
}

pub fn count_graph() {
    GRAPHS.fetch_add(1, Relaxed);
}

pub fn count_read() {
    READS.set(READS.get() + 1);
}

/// Counts one copy of the model for as long as it lives.
#[derive(Debug)]
pub struct ModelCopy(());

impl ModelCopy {
    pub fn new() -> Self {
        PEAK_COPIES.fetch_max(COPIES.fetch_add(1, Relaxed) + 1, Relaxed);
        Self(())
    }
}

impl Drop for ModelCopy {
    fn drop(&mut self) {
        COPIES.fetch_sub(1, Relaxed);
    }
}
