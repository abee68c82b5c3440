//! The sources of experience that learners train on. A source decides how much actors may collect, keeps what they
//! deliver, and makes batches of it. This crate does not depend on libtorch.

mod credits;
mod queue;
mod source;

pub use queue::Queue;
pub use source::{Collected, ExperienceSource, Sample};
