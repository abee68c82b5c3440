//! The specs of autoscaling and gang scheduling.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::bounds::{ABOVE_ZERO, MAX_ACTORS};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Autoscaling {
    /// The fewest actors. Default: 1.
    #[schemars(range(min = 1, max = MAX_ACTORS))]
    pub min_replicas: Option<u32>,
    /// The most actors.
    #[schemars(range(min = 1, max = MAX_ACTORS))]
    pub max_replicas: u32,
    /// Actors are removed while the mean policy lag is above this. The algorithm's own maxPolicyLag always holds.
    #[schemars(range(min = ABOVE_ZERO, max = 1e6))]
    pub max_policy_lag: Option<f64>,
}

impl Autoscaling {
    pub fn clamp(&self, actors: u32) -> u32 {
        actors.max(self.min_replicas.unwrap_or(1)).min(self.max_replicas)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Scheduling {
    /// Kueue admits, preempts and resumes the job as a whole. The label kueue.x-k8s.io/queue-name does the same.
    pub kueue: Option<Kueue>,
    /// The job is one of Volcano's PodGroups.
    pub volcano: Option<Volcano>,
    /// The learners are a PodGroup of the coscheduling plugin.
    pub coscheduling: Option<Coscheduling>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Kueue {
    /// A LocalQueue in the job's namespace.
    #[schemars(length(max = 63))]
    pub queue: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Volcano {
    /// Volcano's queue. Left out, it is Volcano's default.
    #[schemars(length(max = 63))]
    pub queue: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Coscheduling {
    /// The scheduler that has the plugin. Default: scheduler-plugins-scheduler.
    #[schemars(length(max = 63))]
    pub scheduler_name: Option<String>,
}
