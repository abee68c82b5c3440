//! The parts that the on-policy agents share: a network with a policy head and a value head, its policy, and its losses.
//!
//! ```text
//! Unrolls ─► Batch ─► Model ─► returns ─► losses ─► GradientBuffer ─► all-reduce ─► Optimizer
//! ```

pub mod batch;
mod export;
mod fused_loss;
pub mod losses;
pub mod metrics;
pub mod model;
mod network;
pub mod policy;
pub mod returns;
pub mod update;

pub use export::export;
use rljob_core::unrolls::Schema;
use rljob_replay::{ExperienceSource, Queue};

use crate::interface::Job;

/// Returns a queue whose credits bound the policy lag by `maxPolicyLag`.
pub fn queue(job: Job<'_>, schema: &Schema, share: usize, updates: u64) -> Box<dyn ExperienceSource> {
    Box::new(Queue::new(schema, share, job.settings.training.max_policy_lag, updates))
}
