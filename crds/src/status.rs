//! What the operator reports about a job.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::outcome::Progress;

/// How far the job is and, when it waits or fails, why.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RLJobStatus {
    /// The job's state in one word: Pending, Running, Complete or Failed.
    pub phase: Phase,
    /// Running, Complete and Failed, each with a reason and a message.
    pub conditions: Vec<Condition>,
    /// How far training is. Absent until it begins.
    pub progress: Option<Progress>,
    /// The job's actor pods.
    pub actors: ActorsStatus,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Complete,
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ActorsStatus {
    /// How many actors the job should have.
    pub desired: u32,
    /// How many actors are running.
    pub ready: u32,
    /// The label selector of the actor pods.
    pub selector: String,
}
