//! The PodDisruptionBudget that keeps drains from taking all of a job's learners at once.

use serde_json::{Value, json};

use super::{metadata::metadata, network};
use crate::job::Job;

/// Lets one learner at a time be evicted, so that the others can give their state to its replacement.
pub fn budget(job: &Job, learners: u32) -> Value {
    json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": metadata(job, &job.name),
        "spec": {
            "selector": {"matchLabels": network::learners(job)},
            // `maxUnavailable` would be taken from the job's scale, which counts actors.
            "minAvailable": learners - 1,
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        },
    })
}
