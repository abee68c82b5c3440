//! Reads and writes checkpoints on a separate thread, so that slow or failing storage does not stop training.

mod backoff;
mod best;
mod handle;
mod task;
mod writer;

pub use self::{
    backoff::retry_delays,
    handle::{Checkpointer, SAVE_ON_EXIT_TIMEOUT},
    task::{DeviceCheckpoint, build_checkpoint},
};
