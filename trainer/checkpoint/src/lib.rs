//! Checkpoints: their format, and the folders and object stores that keep them beside a run's other files.
//!
//! ```text
//! RUN/checkpoints/0001-000000004711-0/   lineage, updates and the learner that wrote it
//!         weights.safetensors            parameters, normalisers and buffers
//!         optimizer.safetensors
//!         state.json                     counters, spaces and settings
//!         manifest.json                  the format's version, and the others' sizes and checksums; written last
//! RUN/lineages/0001-0-UID                a claim on the run: lineage, the job's attempts and its UID
//! RUN/owner.json, best.json, changes.json  whose the folder is, its best checkpoint, and changes of settings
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
pub use shelf::{Best, CheckpointManager, Found};
pub use state::{Counters, State, full_window_return, mean_return};
pub use store::{Server, Store, serve};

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
    #[error("{folder} belongs to {owner}")]
    Owned { folder: String, owner: String },
    #[error("later learners have taken over the job's storage")]
    Superseded,
}
