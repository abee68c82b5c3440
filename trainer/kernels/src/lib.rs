//! Fused CPU kernels.

pub mod mlp;
