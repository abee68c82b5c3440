//! A worker's last word.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use crate::progress::{ActorTime, LearnerTime, Progress, Saving, Score};

/// The version of [`Outcome`] that this release writes.
pub const OUTCOME_VERSION: u32 = 1;
/// Kubernetes keeps this many bytes of a termination message.
pub const MAX_OUTCOME_BYTES: usize = 4096;

/// What a worker writes as it exits. It exits 0 exactly when `success` is set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Outcome {
    pub version: u32,
    pub success: bool,
    /// One CamelCase word, fit for a condition: `MeanReturnReached`, `NoGpu`, `PeerLost`.
    pub reason: String,
    pub message: String,
    /// Whether starting the worker again could help.
    pub retryable: bool,
    pub progress: Option<Progress>,
    pub parameters: Option<u64>,
    /// Of a learner that has used the job's storage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saving: Option<Saving>,
    /// Of this learner's ranks, in order.
    pub weight_checksums: Vec<String>,
    /// The algorithm's figures from the last update, all finite.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub metrics: BTreeMap<String, f64>,
}

impl Outcome {
    /// The reason of a rank that could not stay in contact with the others.
    pub const PEER_LOST: &str = "PeerLost";
    /// The reason of a worker that was told to stop by a signal.
    pub const INTERRUPTED: &str = "Interrupted";
    /// The reason of a learner that stopped, after a checkpoint, because its job was suspended.
    pub const SUSPENDED: &str = "Suspended";
    /// The reason of a job whose worker has used up its retries.
    pub const BACKOFF_LIMIT_EXCEEDED: &str = "BackoffLimitExceeded";
    pub const MEAN_RETURN_REACHED: &str = "MeanReturnReached";
    pub const ENV_STEPS_REACHED: &str = "EnvStepsReached";
    pub const SECONDS_REACHED: &str = "SecondsReached";
    /// The reason of a job whose own trainer has exited with code 0.
    pub const LEARNERS_SUCCEEDED: &str = "LearnersSucceeded";
    /// Every reason of a job that completes.
    pub const COMPLETIONS: [&str; 4] =
        [Self::MEAN_RETURN_REACHED, Self::ENV_STEPS_REACHED, Self::SECONDS_REACHED, Self::LEARNERS_SUCCEEDED];

    pub fn deadline_exceeded(seconds: u32) -> Self {
        Self::failure("DeadlineExceeded", format!("the job ran for the {seconds} s of activeDeadlineSeconds"), false)
    }

    pub fn success(reason: &str, message: impl Into<String>) -> Self {
        Self { success: true, ..Self::failure(reason, message, false) }
    }

    pub fn failure(reason: &str, message: impl Into<String>, retryable: bool) -> Self {
        Self { version: OUTCOME_VERSION, reason: reason.into(), message: message.into(), retryable, ..Self::default() }
    }

    /// JSON that fits a termination message. The metrics go first, and then the end of the message.
    pub fn to_json(&self) -> String {
        let mut outcome = self.clone();
        loop {
            let json = serde_json::to_string(&outcome).expect("an outcome has no map keys to refuse");
            if json.len() < MAX_OUTCOME_BYTES || outcome.message.is_empty() {
                return json;
            }
            if !std::mem::take(&mut outcome.metrics).is_empty() {
                continue;
            }
            if outcome.message.len() < 256 && outcome.saving.take().is_some() {
                continue;
            }
            if let Some(progress) = outcome.progress.as_mut().filter(|_| outcome.message.len() < 256) {
                (progress.info, progress.last_environment_error) = Default::default();
            }
            outcome.message.truncate(outcome.message.floor_char_boundary(outcome.message.len() * 7 / 8));
        }
    }

    /// `None` for anything else, such as the log tail that Kubernetes substitutes after a crash.
    pub fn from_json(text: &str) -> Option<Self> {
        serde_json::from_str::<Self>(text).ok().filter(|outcome| outcome.version > 0)
    }
}

/// The message that goes with [`Outcome::BACKOFF_LIMIT_EXCEEDED`].
pub fn beyond_the_limit(failures: u32, last: &str) -> String {
    format!("failure {failures} in a row, which is more than backoffLimit allows: {last}")
}
