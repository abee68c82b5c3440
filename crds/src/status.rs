//! What the operator reports about a job. It is also all that the operator remembers of one.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use rljob_config::outcome::{CheckpointStatus, Progress};

/// The types of the conditions that the command line reads too.
pub const WORKERS_READY: &str = "WorkersReady";
pub const STALLED: &str = "Stalled";
pub const SUSPENDED: &str = "Suspended";
pub const CHECKPOINTED: &str = "Checkpointed";
pub const STORAGE_READY: &str = "StorageReady";
/// The reason of a job that has storage, and no checkpoint in it so far.
pub const NOT_YET: &str = "NotYet";

/// How far the job is and, when it waits or fails, why.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RLJobStatus {
    /// The job's state in one word: Pending, Running, Suspended, Complete or Failed.
    pub phase: Phase,
    /// Running, WorkersReady, StorageReady, Checkpointed, Stalled, Suspended, Complete and Failed, each with a reason and a message.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The generation of the spec that this status describes.
    pub observed_generation: Option<i64>,
    /// When the operator started the job, or last resumed it.
    pub start_time: Option<Time>,
    /// When the job completed or failed.
    pub completion_time: Option<Time>,
    /// How far training is. Absent until it begins.
    pub progress: Option<Progress>,
    /// When an update was last seen or a worker restarted for lack of one. progressDeadlineSeconds counts from here.
    pub quiet_since: Option<Time>,
    /// The job's checkpoints. Absent until it has used its storage.
    pub checkpoint: Option<CheckpointStatus>,
    /// The pod through which learners write to the job's volume. Absent if they reach their storage themselves.
    pub storage: Option<StoragePodStatus>,
    /// How many trainable parameters the model has.
    pub parameters: Option<u64>,
    /// Of each rank's final weights, in order of rank.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub weight_checksums: Vec<String>,
    /// The pod that failed the job. If it ran, it is kept for its logs.
    pub failed_pod: Option<String>,
    /// The job's learner pods.
    pub learners: WorkersStatus,
    /// The job's actor pods.
    pub actors: WorkersStatus,
    /// The autoscaler's target, and what it has learnt. Absent without actors.autoscaling.
    pub autoscaling: Option<Autoscaler>,
    /// What was fixed when the job started, so that upgrading the operator does not change it.
    pub pinned: Option<Pinned>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Suspended,
    Complete,
    Failed,
}

impl Phase {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Complete | Self::Failed)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct WorkersStatus {
    /// How many of them the job should have.
    pub desired: u32,
    /// How many are running and ready.
    pub ready: u32,
    /// The label selector of their pods.
    pub selector: String,
    /// How many pods each has had, by index. This is the attempt number of its next pod.
    pub starts: Vec<u32>,
    /// How many of those starts follow a suspension, and so are not restarts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumed_starts: Option<u64>,
    /// How many of their pods have failed or stalled. Evictions, preemptions and deletions do not count.
    pub failures: u32,
    /// The cause of the latest of those failures.
    pub last_failure: Option<String>,
    /// Those that have failed and not yet proved sound since.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub retries: Vec<Retry>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct StoragePodStatus {
    /// The PersistentVolumeClaim that it mounts. Absent if it uses its node's disk, whose files end with the pod.
    pub claim_name: Option<String>,
    /// How many such pods the job has had.
    pub starts: u32,
    /// The newest checkpoint that was lost with a node's disk.
    pub lost: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Retry {
    /// The worker's index.
    pub index: u32,
    /// Its latest attempt that failed.
    pub attempt: u32,
    /// Its failures in a row.
    pub failures: u32,
    /// The most updates that the job had made at any of them. A learner's count starts again beyond this.
    #[serde(default)]
    pub updates: u64,
    /// When it may start again.
    pub not_before: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Pinned {
    /// The format of this record, and of the pods that are made from it.
    pub version: u32,
    /// The job's settings, with every default filled in.
    #[schemars(extend("type" = "object", "x-kubernetes-preserve-unknown-fields" = true))]
    pub settings: Value,
    /// The trainer's images.
    pub images: Images,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Images {
    /// For pods that ask for no GPU.
    pub cpu: String,
    /// For pods that ask for a GPU.
    pub cuda: String,
    /// The imagePullPolicy of both.
    pub pull_policy: String,
    /// The Secrets in the job's namespace with which they are pulled.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pull_secrets: Vec<String>,
    /// The format of the workers' logs, if it is not text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_format: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Autoscaler {
    /// How many actors the job should have.
    pub target: u32,
    /// The spec's actors.replicas when it was last seen. An edit of that becomes the target.
    pub replicas: u32,
    /// The latest decision, with its numbers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_decision: Option<String>,
    /// How the job did before a growth that has yet to be judged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Baseline>,
    /// Fewer actors than this have starved the learners.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub floor: Option<Bound>,
    /// More actors than this have bought no throughput, or too much policy lag.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ceiling: Option<Bound>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Baseline {
    /// How many actors it had.
    pub actors: u32,
    /// Its throughput with them.
    pub steps_per_second: f64,
    /// What they supplied, in steps for each second of collecting.
    pub supply: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Bound {
    /// A number of actors.
    pub actors: u32,
    /// It is forgotten when progress.seconds reaches this.
    pub until: f64,
}
