//! The trainer's vocabulary, with no tensors, network or cluster in it.
//!
//! ```text
//! Env ── observations ──► Policy ── Decisions ──► Env ── Transitions ──┐
//!             └────────────────────────┴───────────────────────────────┴─► Recorder ─► Unrolls
//! ```

pub mod actions;
pub mod arrays;
pub mod env;
pub mod episodes;
pub mod policy;
pub mod recorder;
pub mod seed;
pub mod space;
pub mod turns;
pub mod unrolls;

/// An error from behind one of this crate's traits. Its text is written for the user.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
