//! The agent through its public API. One binary, because linking libtorch is slow.

mod greedy;
mod jobs;
mod learning;
mod world;
