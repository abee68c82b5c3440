//! The result that a worker writes on exit.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use crate::progress::{
    ActorTime, CheckpointStatus, LearnerTime, MAX_WARNINGS, Progress, RETURN_WINDOW, ReplayProgress, Score,
};

/// The version of [`Outcome`] that this release writes.
pub const OUTCOME_VERSION: u32 = 1;
/// Kubernetes keeps this many bytes of a termination message.
pub const MAX_OUTCOME_BYTES: usize = 4096;

/// The result that a worker writes on exit. The exit code is 0 exactly when `success` is set. The most important fields
/// come first, since Kubernetes may truncate the message.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Outcome {
    pub version: u32,
    pub success: bool,
    /// One CamelCase word that can be a condition's reason, such as `MeanReturnReached`, `NoGpu` or `PeerLost`.
    pub reason: String,
    /// Whether starting the worker again could help.
    pub retryable: bool,
    pub message: String,
    pub progress: Option<Progress>,
    pub parameters: Option<u64>,
    /// The state of the checkpoints, from a learner that has used the job's storage.
    #[serde(rename = "saving", skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<CheckpointStatus>,
    /// The checksum of the weights of each of this learner's ranks, in rank order.
    pub weight_checksums: Vec<String>,
    /// The algorithm's metrics from the last update. All are finite.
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
    /// The reason of a job whose folder belongs to another job.
    pub const FOLDER_OWNED: &str = "FolderOwned";
    /// The reason of a job whose folder holds a checkpoint of other settings.
    pub const CHECKPOINT_MISMATCH: &str = "CheckpointMismatch";
    /// The reason of an actor that exits because the learners reported success.
    pub const JOB_FINISHED: &str = "JobFinished";
    pub const MEAN_RETURN_REACHED: &str = "MeanReturnReached";
    pub const ENV_STEPS_REACHED: &str = "EnvStepsReached";
    pub const SECONDS_REACHED: &str = "SecondsReached";
    /// The reason of a job whose user-supplied trainer exited with code 0.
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

    /// Returns JSON that fits in a termination message. To make it fit, the metrics are dropped first, then any lists,
    /// and then the end of the message.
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
            if outcome.message.len() < 256 && outcome.progress.as_mut().is_some_and(drop_longest_list) {
                continue;
            }
            if outcome.message.len() < 256 && outcome.checkpoint.take().is_some() {
                continue;
            }
            if let Some(progress) = outcome.progress.as_mut().filter(|_| outcome.message.len() < 256) {
                progress.last_environment_error = None;
            }
            outcome.message.truncate(outcome.message.floor_char_boundary(outcome.message.len() * 7 / 8));
        }
    }

    /// Parses an outcome. Returns `None` for any other text, such as the log tail that Kubernetes substitutes after a
    /// crash.
    ///
    /// A pod's containers share 12 KiB for their messages, so the outcome is truncated in a pod with many containers.
    /// The remaining fields are then read, including the start of a truncated `message`.
    pub fn from_json(text: &str) -> Option<Self> {
        let cut_at_commas = text.rmatch_indices(',').map(|(at, _)| format!("{}}}", &text[..at]));
        let cut_in_message = format!("{}\"}}", text.trim_end_matches('\\'));
        let candidates = [text.into(), cut_in_message]
            .into_iter()
            .chain(cut_at_commas.filter(|_| text.starts_with("{\"version\":")));
        let outcome = candidates.into_iter().find_map(|json| serde_json::from_str::<Self>(&json).ok())?;
        // The first release wrote `retryable` after the message, where truncation can remove it.
        let retryable = outcome.retryable || (!outcome.success && !text.contains("\"retryable\":"));
        Some(Self { retryable, ..outcome }).filter(|outcome| outcome.version > 0 && !outcome.reason.is_empty())
    }
}

/// Empties the warnings, or else the longest map. Returns whether anything was removed.
fn drop_longest_list(progress: &mut Progress) -> bool {
    // The warnings go first, since the operator keeps the ones that it has polled.
    if !std::mem::take(&mut progress.warnings).is_empty() {
        return true;
    }
    let evaluated = progress.evaluation.iter_mut().flat_map(|score| [&mut score.agent_returns, &mut score.info]);
    let longest =
        [&mut progress.agent_returns, &mut progress.info].into_iter().chain(evaluated).max_by_key(|map| map.len());
    longest.is_some_and(|list| !std::mem::take(list).is_empty())
}

/// Returns the message that goes with [`Outcome::BACKOFF_LIMIT_EXCEEDED`].
pub fn backoff_limit_message(failures: u32, last: &str) -> String {
    format!("failure {failures} in a row, which is more than backoffLimit allows: {last}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outcome_that_kubernetes_has_cut_short_keeps_its_reason() {
        let progress =
            Some(Progress { updates: 7, last_environment_error: Some("a, b".into()), ..Progress::default() });
        let message = "reached \"it\", at C:\\path, é".repeat(9);
        for whole in [Outcome::success("EnvStepsReached", &message), Outcome::failure("NoGpu", &message, false)] {
            let whole = Outcome { progress: progress.clone(), weight_checksums: vec!["ab".into(); 3], ..whole };
            let json = whole.to_json();
            for end in (80..=json.len()).filter(|&end| json.is_char_boundary(end)) {
                let read = Outcome::from_json(&json[..end]).unwrap_or_else(|| panic!("{}", &json[..end]));
                assert_eq!((read.success, &read.reason, read.retryable), (whole.success, &whole.reason, false));
                assert!(whole.message.starts_with(&read.message) && [&None, &progress].contains(&&read.progress));
            }
            assert_eq!(Outcome::from_json(&json), Some(whole));
        }
        assert_eq!(Outcome::from_json("panicked at main.rs, line 3"), None);
    }
}
