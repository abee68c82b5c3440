//! The replay buffer. Each rank holds one [`ReplayShard`], and the ranks together draw from them as from one buffer.
//!
//! ```text
//! Unrolls ─► Segments ─► ring of entries, with a sum tree of priorities ─► items ─► Unrolls for an update
//!                └─► chunks, for storage
//! ```
//!
//! A *segment* is the part of one unroll that lies in one episode. An *item* is what is drawn: a transition or a
//! sequence. This crate does not depend on libtorch, and does no I/O.

mod allocation;
mod balance;
pub mod chunk;
mod frames;
mod items;
mod limiter;
mod segment;
mod shard;
mod sum_tree;

pub use allocation::{Allocation, ShardSummary, importance_weights};
pub use balance::{Balance, ShardLoad, Transfer};
pub use frames::observation_size;
pub use items::{
    DISCOUNT, ItemKind, ReplayLayout, STATE, STORED, TRUNCATED, WEIGHT, agent_bytes_per_step, stored_column,
};
pub use limiter::Limiter;
pub use segment::{Segment, StoredAt};
pub use shard::{Draw, ReplayShard, SavedSegment};
