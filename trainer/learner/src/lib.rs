//! A learner, which serves actors and trains together with the job's other learners.
//!
//! A learner has one rank for each training device. Its main process runs the first rank, and starts a child process
//! for each of the others.
//!
//! ```text
//!            main thread            serving thread                 rank thread               child processes
//! actors ◄─► gRPC ─── Event ───►  grants, inference ─ RankMessage ─► first rank ─ shared memory ─► other ranks
//!                                        ▲                              │
//!                                        └─────────── weights ──────────┘
//! ```
//!
//! To follow a batch to its update, read `serving/pipeline.rs`, which collects unrolls into batches, then
//! `training/scatter.rs`, which splits a batch among the ranks, then `training/training_loop.rs`.
//!
//! To follow how a job heals after it loses or gains a learner, read `rank.rs`, then `rendezvous/`, which forms a new
//! collective, then `training/sync_state.rs`, which copies the newest state to every rank.

mod batch;
mod checkpointer;
mod child_ranks;
mod config;
mod context;
mod error;
mod process;
mod rank;
mod rendezvous;
mod replay;
mod rpc;
mod serving;
mod status;
mod training;
mod weights;

pub use crate::{
    child_ranks::ParentLink,
    config::{LearnerConfig, torch_device, with_task_defaults},
    error::LearnerError,
    process::{run, run_child},
    replay::check_replay_memory,
    status::{LearnerStatus, StatusSnapshot},
};
