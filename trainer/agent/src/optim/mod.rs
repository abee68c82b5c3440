//! Computes gradients and updates parameters. One optimizer step is:
//!
//! 1. [`GradientBuffer::begin`], then [`backward`](GradientBuffer::backward) for each micro-batch;
//! 2. [`GradientBuffer::set_counts`], then [`all_reduce`](GradientBuffer::all_reduce), which sums the gradient and the metrics over ranks;
//! 3. [`GradientBuffer::read`], the only wait for the device;
//! 4. [`Optimizer::step`], which checks, clips and steps.
//!
//! A [`TrainedGroup`] holds a parameter group with both, and takes the last three steps in one call. A
//! [`StepQueue`] replaces the last two for an update of many steps.

mod gradient;
mod laprop;
mod metrics;
mod optimizer;
mod queue;
mod trained;

pub use gradient::{GradientBuffer, LossTerm, Readback};
pub use laprop::LaProp;
pub use metrics::{Metric, MetricSums, not_finite};
pub use optimizer::{Optimizer, StepResult};
pub use queue::StepQueue;
pub use trained::TrainedGroup;
