//! The status of an RLJob, which is also the operator's only persistent state. Doc comments on fields are the CRD's
//! help.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use rljob_config::outcome::{CheckpointStatus, Progress};
use rljob_membership::View;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::JobDefaults;

/// This constant and the next five are the condition types that the command line also reads.
pub const WORKERS_READY: &str = "WorkersReady";
pub const STALLED: &str = "Stalled";
pub const SUSPENDED: &str = "Suspended";
pub const QUEUED: &str = "Queued";
pub const CHECKPOINTED: &str = "Checkpointed";
pub const STORAGE_READY: &str = "StorageReady";
/// The reason of the `Checkpointed` condition of a job that has storage but no checkpoint yet.
pub const NOT_YET: &str = "NotYet";

/// How far the job is and, when it waits or fails, why.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RLJobStatus {
    /// The job's state in one word: Pending, Queued, Running, Suspended, Complete or Failed.
    pub phase: Phase,
    /// Running, WorkersReady, StorageReady, Checkpointed, Stalled, Queued, Suspended, Complete and Failed, each with a reason and a message.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The generation of the spec that this status describes.
    pub observed_generation: Option<i64>,
    /// When the operator started the job, or last resumed it. Time in a queue moves it later.
    pub start_time: Option<Time>,
    /// When the job completed or failed.
    pub completion_time: Option<Time>,
    /// How far training is. Absent until it begins.
    pub progress: Option<Progress>,
    /// When an update was last seen, or a worker was last restarted for lack of one. progressDeadlineSeconds counts
    /// from this time.
    pub quiet_since: Option<Time>,
    /// The job's checkpoints. Absent until it has used its storage.
    pub checkpoint: Option<CheckpointStatus>,
    /// The pod through which learners write to the job's volume. Absent if they reach their storage themselves.
    pub storage: Option<StoragePodStatus>,
    /// How many trainable parameters the model has.
    pub parameters: Option<u64>,
    /// The checksum of each rank's final weights, in rank order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub weight_checksums: Vec<String>,
    /// The pod that failed the job. If it ran, it is kept for its logs.
    pub failed_pod: Option<String>,
    /// The job's learner pods.
    pub learners: WorkersStatus,
    /// The learners that train together. Absent for a trainer of your own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub view: Option<View>,
    /// The job's actor pods.
    pub actors: WorkersStatus,
    /// The autoscaler's target and state. Absent without actors.autoscaling.
    pub autoscaling: Option<Autoscaler>,
    /// The job's place in Kueue. Absent if it has never had one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueStatus>,
    /// What was fixed when the job started, so that upgrading the operator does not change it.
    pub pinned: Option<Pinned>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Queued,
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
    /// How many of these workers the job should have.
    pub desired: u32,
    /// How many of these workers are running and ready.
    pub ready: u32,
    /// The label selector of these workers' pods.
    pub selector: String,
    /// How many pods each worker has had, by index. This is also the attempt number of the worker's next pod.
    pub starts: Vec<u32>,
    /// How many of these workers' pods have failed, stalled or been evicted by their kubelet. Drains, preemptions and
    /// deletions do not count.
    pub failures: u32,
    /// The least memory that these workers' new pods request, in MiB. It rises when a kubelet evicts one for its memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_request_mib: Option<u32>,
    /// The cause of the latest failure.
    pub last_failure: Option<String>,
    /// The workers that have failed and have not yet run successfully since.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub retries: Vec<Retry>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct StoragePodStatus {
    /// The PersistentVolumeClaim that the pod mounts. Absent if the pod uses its node's disk, whose files are lost with
    /// the pod.
    pub claim_name: Option<String>,
    /// How many storage pods the job has had.
    pub starts: u32,
    /// The newest checkpoint that was lost with a node's disk.
    pub lost: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueStatus {
    /// The LocalQueue.
    pub name: Option<String>,
    /// The WorkloadPriorityClass.
    pub priority_class: Option<String>,
    /// The Workload that requests quota for the job. Absent while the job is suspended.
    pub workload: Option<String>,
    /// How many actors were admitted with the learners. Each further actor has a Workload of its own.
    pub admitted_actors: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Retry {
    /// The worker's index.
    pub index: u32,
    /// The worker's latest failed attempt.
    pub attempt: u32,
    /// How many times in a row the worker has failed.
    pub failures: u32,
    /// The most updates that the job had made at any of these failures. A learner's count of failures is reset once the
    /// job exceeds this.
    pub updates: u64,
    /// When the worker may start again.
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
    /// The administrator's defaults for the job's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Value>", extend("type" = "object", "x-kubernetes-preserve-unknown-fields" = true))]
    pub defaults: Option<JobDefaults>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Images {
    /// The image of pods that request no GPU.
    pub cpu: String,
    /// The image of pods that request a GPU.
    pub cuda: String,
    /// The imagePullPolicy of both images.
    pub pull_policy: String,
    /// The Secrets in the job's namespace with which the images are pulled.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pull_secrets: Vec<String>,
    /// The format of the workers' logs, if it is not text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_format: Option<String>,
    /// Whether the cluster chooses the user and group of each pod, as OpenShift does, so that pods must name none.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_assigned_ids: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Autoscaler {
    /// How many actors the job should have.
    pub target: u32,
    /// The last observed value of actors.replicas. An edit of actors.replicas becomes the new target.
    pub replicas: u32,
    /// The latest decision, with its numbers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_decision: Option<String>,
    /// The job's throughput before a scale-up whose effect has yet to be measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Baseline>,
    /// Fewer actors than this have starved the learners.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub floor: Option<Bound>,
    /// More actors than this have added no throughput, or have caused too much policy lag.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ceiling: Option<Bound>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Baseline {
    /// How many actors the job had.
    pub actors: u32,
    /// The job's throughput with that many actors.
    pub steps_per_second: f64,
    /// The steps that the actors supplied per second of collection.
    pub supply: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Bound {
    /// A number of actors.
    pub actors: u32,
    /// The bound expires when progress.seconds reaches this value.
    pub until: f64,
}
