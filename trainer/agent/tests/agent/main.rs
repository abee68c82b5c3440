//! Tests of the agents through the public API. They are one binary, because linking libtorch is slow.

mod acting;
mod collector;
mod device;
mod errors;
mod greedy;
mod interface;
mod jobs;
mod kernels;
mod learning;
mod padding;
mod pytorch;
mod q_learning;
mod ranks;
mod resuming;
mod settings;
mod user_encoder;
