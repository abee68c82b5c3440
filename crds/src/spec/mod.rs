//! The RLJob spec, as a user writes it.
//!
//! A field's doc comment is its help in `kubectl explain` and the reference; [`crate::crd`] appends its default.
//! Bounds are declared here, and rules that span fields in `crd/rules/`. A field that is left out stays `None`
//! until [`RLJobSpec::resolve`].

mod algorithm;
mod bounds;
mod environment;
mod off_policy;
mod scaling;
mod storage;
mod tracking;
mod training;
mod workers;
mod world_model;

use kube::CustomResource;
use rljob_config::{defaults, settings::Files, worker::Limits};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::bounds::{ABOVE_ZERO, BELOW_ONE};
use self::bounds::{MAX_SECONDS, MAX_STEPS};
pub use self::{
    algorithm::*,
    bounds::{MAX_ACTORS, MAX_GPUS, MAX_NAME_LENGTH},
    environment::*,
    off_policy::*,
    scaling::*,
    storage::*,
    tracking::*,
    training::*,
    workers::*,
    world_model::*,
};
use crate::status::RLJobStatus;

/// What to train, for how long, and on which machines. Only the number of actors, autoscaling, stop, suspend and
/// the limits on retries and time can be edited, and the pod templates while the job is suspended.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "rljob.dev",
    version = "v1alpha1",
    kind = "RLJob",
    plural = "rljobs",
    shortname = "rlj",
    namespaced,
    status = "RLJobStatus",
    derive = "PartialEq",
    doc = "An RLJob trains a reinforcement-learning agent: actors step environments, and learners train on the steps."
)]
#[serde(rename_all = "camelCase")]
pub struct RLJobSpec {
    /// The task to learn. Without it, the job runs a trainer of your own, from the image and command in its templates.
    pub environment: Option<EnvironmentSpec>,
    /// The algorithm and its settings: exactly one key, as in `ppo: {}`.
    pub algorithm: Option<AlgorithmSpec>,
    /// The network of a built-in algorithm. A python agent takes only initFrom.
    #[serde(default)]
    pub model: ModelSpec,
    /// Batches, the optimizer and reward handling, for any algorithm.
    #[serde(default)]
    pub training: TrainingSpec,
    /// The replay buffer of dqn, r2d2, sac, dreamer and director. A python agent has one if this is given, as in `replay: {}`. Each rank holds one shard of it.
    pub replay: Option<ReplaySpec>,
    /// At least one limit. The first that is reached completes the job. Can be edited while the job runs. A trainer
    /// of your own needs none, and takes only seconds.
    #[serde(default)]
    pub stop: StopSpec,
    /// The workers that train.
    #[serde(default)]
    pub learners: LearnersSpec,
    /// Where actions are chosen.
    #[serde(default)]
    pub inference: InferenceSpec,
    /// The workers that step environments.
    #[serde(default)]
    pub actors: ActorsSpec,
    /// Plays the greedy policy beside training, as in `evaluation: {}`. Its episodes are never trained on.
    pub evaluation: Option<EvaluationSpec>,
    /// Where a cluster finds your Python modules and model.encoderFile. A local run looks beside the manifest, and
    /// then in the current folder.
    pub files: Option<Files>,
    /// Where checkpoints go. A job resumes from the newest that it finds there. With neither claimName nor uri, a
    /// local run uses its output folder, and on a cluster the job gets a volume of its own, which is deleted with it.
    #[serde(default)]
    pub storage: StorageSpec,
    /// Sends the settings, the metrics and the final policy to exactly one of mlflow and wandb.
    pub tracking: Option<TrackingSpec>,
    /// Admits the learners together or not at all, through exactly one of kueue, volcano and coscheduling. The job
    /// starts with as many actors as fit.
    pub scheduling: Option<Scheduling>,
    /// Frees all pods after a checkpoint, until it is false again.
    pub suspend: Option<bool>,
    /// How often one worker is started again after failures in a row, before the job fails. Evictions, preemptions
    /// and deletions do not count.
    #[schemars(range(max = 100_000))]
    pub backoff_limit: Option<u32>,
    /// After this long without an update or a step for replay, the job is Stalled, and what it waits for is restarted. A learner that
    /// has frozen gets a tenth of this, but at least 10 s.
    #[schemars(range(min = 1, max = MAX_SECONDS))]
    pub progress_deadline_seconds: Option<u32>,
    /// The job fails this long after it starts or last resumes, even if it is only waiting. Time in a queue does not
    /// count.
    #[schemars(range(min = 1, max = MAX_SECONDS))]
    pub active_deadline_seconds: Option<u32>,
    /// The job and its pods are deleted this long after it completes or fails. A claim or URI that it names
    /// stays, but a volume of its own goes with it, so fetch its result before then.
    #[schemars(range(max = MAX_SECONDS))]
    pub ttl_seconds_after_finished: Option<u32>,
}

impl RLJobSpec {
    /// Returns the limits that learners stop at. `revision` is the generation of the spec.
    pub fn limits(&self, revision: u64) -> Limits {
        let StopSpec { env_steps, mean_return, seconds } = self.stop;
        Limits { revision, env_steps, mean_return, seconds, suspend: self.suspend == Some(true) }
    }

    /// Returns whether the pods run a user-supplied trainer, which uses none of rljob's protocols.
    pub fn has_own_trainer(&self) -> bool {
        self.environment.is_none()
    }

    pub fn backoff_limit(&self) -> u32 {
        self.backoff_limit.unwrap_or(defaults::BACKOFF_LIMIT)
    }

    /// Returns how long an actor's environments may take to start.
    pub fn start_timeout_seconds(&self) -> f64 {
        let environment = self.environment.as_ref();
        environment.and_then(|environment| environment.start_timeout_seconds).unwrap_or(defaults::START_TIMEOUT_SECONDS)
    }

    pub fn progress_deadline_seconds(&self) -> u32 {
        self.progress_deadline_seconds.unwrap_or(defaults::PROGRESS_DEADLINE_SECONDS)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StopSpec {
    /// Stop after this many agent steps, each counted once.
    #[schemars(range(min = 1, max = MAX_STEPS))]
    pub env_steps: Option<u64>,
    /// Stop when the mean return of the last 100 episodes reaches this.
    pub mean_return: Option<f64>,
    /// Stop after training for this many seconds.
    #[schemars(range(min = ABOVE_ZERO, max = 1e9))]
    pub seconds: Option<f64>,
}
