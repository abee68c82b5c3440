//! The CUDA and NCCL code, on the stand-in for CUDA.

mod budgets;
mod bundle;
mod checkpoints;
mod detectors;
mod healing;
mod jobs;
mod machines;
mod optimizations;
mod packaging;

const CARTPOLE: &str = "examples/cartpole.yaml";
