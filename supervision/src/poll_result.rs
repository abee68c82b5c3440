//! What a runner hears from a job's learners.

use std::collections::{BTreeMap, BTreeSet};

use crate::rates::Rates;
use rljob_config::{
    outcome::{CheckpointStatus, Progress},
    wait::WaitReason,
};

/// The answers of one round of polls.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PollResult {
    /// From the learner that is furthest. `None` until training begins.
    pub progress: Option<Progress>,
    pub parameters: Option<u64>,
    /// The algorithm's figures, from the same learner.
    pub metrics: Vec<(String, f64)>,
    /// What some learner waits for, in its own words.
    pub waiting: Option<String>,
    /// From the first learner, which writes the checkpoints.
    pub saving: Option<CheckpointStatus>,
    /// The best account that any learner gives of why there is no update.
    pub hold: Option<WaitReason>,
    /// The actors that are connected to every learner that answered.
    pub actors: u32,
    /// The job's rates since its workers last changed.
    pub measure: Option<Rates>,
    /// The learners that have stopped answering.
    pub silent: Vec<Unresponsive>,
    /// `None` unless every learner has answered, and they are training.
    pub actor_health: Option<ActorHealth>,
}

/// Which actors contribute to training, by index. All times are in seconds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ActorHealth {
    /// To any learner.
    pub connected: BTreeSet<u32>,
    /// Those that were connected, and for how long they have not been.
    pub disconnected: BTreeMap<u32, f64>,
    /// Those that have grants, and for how long they have sent nothing for them.
    pub silent: BTreeMap<u32, f64>,
    /// For how long all this has been watched.
    pub watched: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Unresponsive {
    pub learner: u32,
    /// With the learner's index and address.
    pub message: String,
    /// For how long its host has accepted connections that it does not serve. `None` if it cannot be reached.
    pub frozen_seconds: Option<f64>,
    /// Until it has, it may only be slow to start.
    pub has_served: bool,
}
