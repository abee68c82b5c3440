//! The parts that the on-policy agents share: a network with a policy head and a value head, its policy, and its losses.
//!
//! ```text
//! Unrolls ─► Batch ─► MicroBatch ─► Model ─► returns ─► losses ─► GradientBuffer ─► all-reduce ─► Optimizer
//! ```

pub mod batch;
mod export;
pub mod fused_loss;
pub mod losses;
pub mod metrics;
pub mod micro_batch;
pub mod model;
mod network;
pub mod policy;
pub mod returns;
pub mod update;

pub use export::export;
