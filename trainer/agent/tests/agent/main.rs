//! Tests of the agents through the public API. They are one binary, because linking libtorch is slow.

mod acting;
mod collector;
mod device;
mod errors;
mod exploration;
mod exporting;
mod greedy;
mod interface;
mod jobs;
mod kernels;
mod learning;
mod models;
mod oracles;
mod padding;
mod pytorch;
mod q_learning;
mod r2d2;
mod ranks;
mod replay;
mod resuming;
mod sac;
mod settings;
mod user_encoder;
mod world_models;
