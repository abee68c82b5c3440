//! The types that actors, learners and agents share. This crate has no tensors, network or cluster in it.
//!
//! ```text
//! Env ── observations ──► Policy ── actions, extras ──► Env ── Transitions ──┐
//!             └───────────────────────────┴──────────────────────────────────┴─► Recorder ─► Unrolls
//! ```

pub mod actions;
pub mod arrays;
pub mod columns;
pub mod context;
pub mod counters;
pub mod env;
pub mod episodes;
pub mod error;
pub mod frames;
pub mod inference;
pub mod picture;
pub mod policy;
pub mod recorder;
pub mod seed;
pub mod space;
pub mod turns;
pub mod unrolls;

pub use error::BoxError;
