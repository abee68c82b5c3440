//! The merged result of polling a job's learners.

use std::collections::{BTreeMap, BTreeSet};

use rljob_config::{
    outcome::{CheckpointStatus, Progress},
    wait::WaitReason,
};

use crate::rates::Rates;

/// The result of one round of polls.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PollResult {
    /// The progress of the learner that is furthest ahead. `None` until training begins.
    pub progress: Option<Progress>,
    pub parameters: Option<u64>,
    /// The algorithm's metrics, from the same learner as `progress`.
    pub metrics: Vec<(String, f64)>,
    /// A learner's description of what it is waiting for.
    pub waiting: Option<String>,
    /// The state of the checkpoints, from the leader, which writes them.
    pub checkpoint: Option<CheckpointStatus>,
    /// The most informative reason that any learner reports for the lack of an update.
    pub wait_reason: Option<WaitReason>,
    /// The number of actors that are connected to every member that answered.
    pub actors: u32,
    /// The job's rates since its workers last changed.
    pub measure: Option<Rates>,
    /// The learners that have stopped answering.
    pub silent: Vec<Unresponsive>,
    /// The actors' health. `None` unless every member has answered and the job is training.
    pub actor_health: Option<ActorHealth>,
}

/// Which actors contribute to training, by index. All times are in seconds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ActorHealth {
    /// The actors that are connected to at least one learner.
    pub connected: BTreeSet<u32>,
    /// The time since each formerly connected actor was last seen.
    pub disconnected: BTreeMap<u32, f64>,
    /// The time for which each actor with outstanding grants has sent no data.
    pub silent: BTreeMap<u32, f64>,
    /// The time for which the actors have been tracked.
    pub tracked_seconds: f64,
}

/// A learner that has missed several polls in a row.
#[derive(Clone, Debug, PartialEq)]
pub struct Unresponsive {
    pub learner: u32,
    pub attempt: u32,
    /// The error, prefixed with the learner's index and address.
    pub message: String,
    /// The time for which the learner's host has accepted connections that the learner does not serve. `None` if the
    /// host is unreachable.
    pub frozen_seconds: Option<f64>,
    /// Whether the learner has ever served. If it has not, it may only be slow to start.
    pub has_served: bool,
    /// Whether the others are waiting for it, as opposed to training on without it.
    pub is_member: bool,
}
