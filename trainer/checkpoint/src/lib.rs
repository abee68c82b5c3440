//! Checkpoints: their format, and the folders and object stores that hold them beside a run's other files.
//!
//! ```text
//! RUN/checkpoints/0001-000000004711-0/   the fencing epoch, the updates and the learner that wrote it
//!         weights.safetensors            parameters, normalizers and buffers
//!         optimizer.safetensors
//!         state.json                     counters, spaces and settings
//!         manifest.json                  the format's version, and the files' sizes and checksums; written last
//! RUN/replay/0001-4-2-IDENTITY/          one rank's shard of replay, as [`ReplayStore`] describes
//! RUN/lineages/0001-1-UID                a claim on the run: the fencing epoch, the job's view and its UID
//! RUN/owner.json                         the job or local run that owns the folder
//! RUN/best.json                          the best checkpoint's name and score
//! RUN/changes.json                       the changes of settings
//! ```
//!
//! A run's history forks only when learners start from storage rather than from a live peer. They then claim the next
//! fencing epoch, which stored names call a lineage. Checkpoints of a later epoch count as newer than any of an earlier
//! epoch, and [`CheckpointManager::authorize`] refuses the learners of an earlier epoch or view.

mod error;
mod format;
mod journal;
mod manager;
mod names;
mod replay;
mod state;
mod store;
mod tensors;

pub use error::Error;
pub use format::{Checkpoint, Files};
pub use journal::Journal;
pub use manager::{Best, CheckpointManager, LoadedCheckpoint};
pub use replay::{ChunkPart, DivisionId, LoadedSegments, ReplayStore, ShardOwner, decode_segments, encode_segments};
pub use state::{ReplayCounters, SavedCounters, State, full_window_return, mean_return};
pub use store::{Server, Store, serve};
