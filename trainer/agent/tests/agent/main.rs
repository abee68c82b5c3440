//! The agent through its public API. One binary, because linking libtorch is slow.

mod absent;
mod acting;
mod device;
mod faults;
mod fused;
mod greedy;
mod jobs;
mod learning;
mod own_encoder;
mod pytorch;
mod ranks;
mod resuming;
mod settings;
mod world;
