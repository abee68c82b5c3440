//! The training progress, evaluation score and checkpoint state that learners report. Doc comments on fields are also
//! the CRD's help.

use std::{collections::BTreeMap, sync::LazyLock};

use schemars::{JsonSchema, Schema, schema_for};
use serde::{Deserialize, Serialize};

use crate::folder::Change;

/// The number of recent episodes that the mean return covers.
pub const RETURN_WINDOW: usize = 100;
/// The most warnings that a job reports.
pub const MAX_WARNINGS: usize = 20;

/// How far training is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// Agent steps trained on or inserted into replay, each counted once.
    pub env_steps: u64,
    /// The environment frames in those steps. This exceeds envSteps if an Atari game skips frames, and otherwise equals
    /// it.
    pub frames: u64,
    /// Batches trained on.
    pub updates: u64,
    /// The rise of envSteps per second: recently while the job runs, and over the whole run at its end.
    pub steps_per_second: f64,
    /// The mean return of the last 100 episodes. Absent until one has ended.
    pub mean_return: Option<f64>,
    /// The mean number of steps in the episodes of meanReturn. With several agents, each agent's steps count
    /// separately.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub episode_length: Option<f64>,
    /// The mean return of each agent over the episodes of meanReturn, by the agent's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub agent_returns: BTreeMap<String, f64>,
    /// The mean, over samples, of the updates between choosing an action and training on it, or inserting it into replay.
    pub policy_lag: f64,
    /// The stage that limits speed: actors, transport, inference, training or allReduce.
    pub bottleneck: Option<String>,
    /// Seconds since training began.
    pub seconds: f64,
    /// Episodes that have ended in those steps.
    pub episodes: u64,
    /// Updates in which all ranks skipped a step because its loss or gradient was not finite.
    pub skipped_updates: u64,
    /// How many learners train now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub learners: Option<u32>,
    /// How often learners have been started again. Resuming a job does not count.
    pub learner_restarts: u64,
    /// How often a Python environment has failed and been restarted.
    pub environment_restarts: u64,
    /// The cause of the latest environment restart. The actor's log has the traceback.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_environment_error: Option<String>,
    /// Problems that do not stop the job but may be unintended, such as an info key that never appears.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The mean of each of environment.infoKeys: over the episodes of meanReturn if it comes once in an episode, at its
    /// start or end, and otherwise over recent steps.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub info: BTreeMap<String, f64>,
    /// The latest evaluation of the greedy policy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evaluation: Option<Score>,
    /// The bytes a second that the ranks all-reduced in their start-up check. Absent with one rank.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub all_reduce_bytes_per_second: Option<u64>,
    /// The most steps in one backward pass, if the trial update had to lower it for lack of memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub micro_batch_size: Option<u32>,
    /// How the learners' time divides, in shares of 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub learner_time: Option<LearnerTime>,
    /// How the time of the actors' groups has recently divided, in shares of 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actor_time: Option<ActorTime>,
    /// The state of replay, for an agent that has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replay: Option<ReplayProgress>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplayProgress {
    /// The steps that all shards together hold.
    pub size: u64,
    /// The steps trained on for each step collected since replay reached minSize. It is 0 until then.
    pub samples_per_insert: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LearnerTime {
    /// Waiting for data.
    pub waiting: f64,
    /// Computing updates.
    pub training: f64,
    /// In the collective, apart from waiting there for another learner's data.
    pub all_reduce: f64,
    /// Choosing actions, which runs in parallel with the other three.
    pub inference: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ActorTime {
    /// Stepping environments.
    pub environment: f64,
    /// Waiting for actions from a learner: the network, and the learner's inference.
    pub transport: f64,
    /// Running the actor's own model.
    pub inference: f64,
    /// Paused, since the learners want no more data yet.
    pub idle: f64,
}

impl LearnerTime {
    pub fn named(self) -> [(&'static str, f64); 4] {
        let Self { waiting, training, all_reduce, inference } = self;
        [("waiting", waiting), ("training", training), ("allReduce", all_reduce), ("inference", inference)]
    }

    pub fn map(self, f: impl Fn(f64) -> f64) -> Self {
        let [waiting, training, all_reduce, inference] = self.named().map(|(_, share)| f(share));
        Self { waiting, training, all_reduce, inference }
    }
}

impl ActorTime {
    pub fn named(self) -> [(&'static str, f64); 4] {
        let Self { environment, transport, inference, idle } = self;
        [("environment", environment), ("transport", transport), ("inference", inference), ("idle", idle)]
    }

    pub fn from_array([environment, transport, inference, idle]: [f64; 4]) -> Self {
        Self { environment, transport, inference, idle }
    }

    pub fn map(self, f: impl Fn(f64) -> f64) -> Self {
        Self::from_array(self.named().map(|(_, share)| f(share)))
    }
}

impl Progress {
    /// Returns whether its JSON can have a field of this name.
    pub fn has_field(name: &str) -> bool {
        static SCHEMA: LazyLock<Schema> = LazyLock::new(|| schema_for!(Progress));
        SCHEMA.as_value()["properties"].get(name).is_some()
    }

    /// Returns a key that orders reports by time, even when a job goes back to a checkpoint.
    pub fn recency(&self) -> (u64, u64, u64) {
        (self.learner_restarts, self.updates, self.env_steps)
    }

    /// Returns a count that rises whenever the job advances: with each update, and with each step that enters replay.
    pub fn work_done(&self) -> u64 {
        self.updates.saturating_add(self.replay.map_or(0, |_| self.env_steps))
    }
}

/// The state of a job's checkpoints.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CheckpointStatus {
    /// The folder or URI of the newest checkpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latest: Option<String>,
    /// The number of updates in the newest checkpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub updates: Option<u64>,
    /// Why the last write failed, until one succeeds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The checkpoint that training last resumed from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumed_from: Option<String>,
    /// What was wrong with the newer checkpoints that were skipped when training resumed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub damaged: Option<String>,
    /// The latest change of settings or of a schedule's end. The job's folder lists all of them in changes.json.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_change: Option<Change>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Score {
    /// The mean return of the evaluation's episodes.
    pub mean_return: f64,
    /// How many episodes the evaluation played.
    pub episodes: u64,
    /// The number of updates in the evaluated weights.
    pub updates: u64,
    /// The mean number of steps in the evaluation's episodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub episode_length: Option<f64>,
    /// The mean return of each agent, by its name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub agent_returns: BTreeMap<String, f64>,
    /// The mean of each of environment.infoKeys over the evaluation's episodes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub info: BTreeMap<String, f64>,
    /// How many episodes were cut off at evaluation.maxSteps. Each counts with the return that it had at that step.
    #[serde(default)]
    pub unfinished: u64,
}
