//! Checkpoints: their format, and the folders and object stores that keep them beside a run's other files.
//!
//! ```text
//! RUN/checkpoints/0001-000000004711-0/   lineage, updates and the learner that wrote it
//!         weights.safetensors            parameters, normalisers and buffers
//!         optimizer.safetensors
//!         state.json                     counters, spaces and the description of the model
//!         manifest.json                  the format's version, and the others' sizes and checksums; written last
//! RUN/lineages/0001-0-UID                a claim on the run: lineage, the job's attempts and its UID
//! ```
//!
//! History forks only when learners start from storage rather than from a live peer. They then claim the next
//! lineage, which outranks whatever earlier ones still write, and tells those to stop.

mod format;
mod journal;
mod names;
mod shelf;
mod state;
mod store;
mod tensors;

pub use format::{Checkpoint, Files};
pub use journal::Journal;
pub use shelf::{Found, Shelf};
pub use state::{Counters, Identity, State, mean_return};
pub use store::Store;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It may pass, as a full disk or a store that is out of reach can.
    #[error("{0}")]
    Unavailable(String),
    /// A wrong address or a lack of permission, which only the user can put right.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Damaged(String),
    #[error("it has format version {0}, and this release reads version {VERSION}; use a later release", VERSION = format::VERSION)]
    TooNew(u64),
    #[error("later learners have taken over the job's storage")]
    Superseded,
}
