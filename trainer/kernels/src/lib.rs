//! Fused CPU kernels on plain slices. Each one replaces a definition in `rljob_agent`, whose `backend.rs` lists them,
//! chooses where they run, and names the tests that compare them with the definitions.

mod action_scores;
pub mod actor_critic;
pub mod frames;
pub mod mlp;
pub mod network_outputs;
pub mod optimizer;
pub mod parallel;
pub mod ppo;
#[cfg(target_arch = "x86_64")]
pub mod product;
pub mod returns;
