//! Learners, actors and the devices that they use.

use std::collections::BTreeMap;

use rljob_config::{
    defaults,
    settings::{Location, Rdma, schemaless},
};
use rljob_membership::{MAX_LEARNERS, view_change::Size};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    bounds::{ABOVE_ZERO, MAX_ACTORS, MAX_GPUS},
    scaling::Autoscaling,
};

/// A partial pod template, kept as it was written.
///
/// The API server rejects edits to a template but does not validate its contents, so it may hold any JSON.
pub type PodTemplate = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LearnersSpec {
    /// Learner pods, usually one per host. Can be edited, which changes each one's share and never the batch.
    #[schemars(range(min = 1, max = MAX_LEARNERS))]
    pub replicas: Option<u32>,
    /// Training goes on with as few learners as this while the others are missing. Can be edited.
    #[schemars(range(min = 1, max = MAX_LEARNERS))]
    pub min_replicas: Option<u32>,
    /// GPUs per learner. Each that trains is one rank. 0 trains on the CPU.
    #[schemars(range(max = MAX_GPUS))]
    pub gpus: Option<u32>,
    /// The Kubernetes resource that stands for one GPU, such as a time-sliced or MIG one.
    #[schemars(length(max = 253))]
    pub gpu_resource: Option<String>,
    /// The share of each GPU's memory that a learner may allocate.
    #[schemars(range(min = ABOVE_ZERO, max = 1))]
    pub gpu_memory_fraction: Option<f64>,
    /// Ranks per learner when gpus is 0.
    #[schemars(range(min = 1, max = 64))]
    pub cpu_ranks: Option<u32>,
    /// Puts learners on their hosts' network, one to a host. The baseline Pod Security level forbids it.
    pub host_network: Option<bool>,
    /// Gives each learner RDMA devices and the IPC_LOCK capability. The baseline Pod Security level forbids it.
    pub rdma: Option<Rdma>,
    /// Variables for NCCL, as in `NCCL_IB_HCA: mlx5`. They replace those that rljob sets.
    #[schemars(extend("maxProperties" = 64))]
    pub nccl: Option<BTreeMap<String, String>>,
    /// A pod template, merged over the generated learner pod, whose main container is named trainer.
    #[serde(default)]
    #[schemars(schema_with = "schemaless")]
    pub template: Option<PodTemplate>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct InferenceSpec {
    /// On the learner, observations from all actors are batched. On the actor, each has a copy of the weights.
    pub location: Option<Location>,
    /// sharedGpu infers on a learner's first training GPU. dedicatedGpu keeps its first GPU for inference and
    /// trains on the rest. auto is cpu with no GPU, sharedGpu with one, and dedicatedGpu with more. On the actor,
    /// auto is its GPU if actors.gpus gives it one.
    pub device: Option<DeviceChoice>,
    /// In place of device: which of a learner's GPUs infer, numbered from 0 as the learner sees them.
    #[schemars(length(min = 1, max = MAX_GPUS), inner(range(max = MAX_GPUS)))]
    pub gpu_indices: Option<Vec<u32>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum DeviceChoice {
    Auto,
    Cpu,
    SharedGpu,
    DedicatedGpu,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ActorsSpec {
    /// Actor pods. `kubectl scale` edits this. With 0, learners wait. With autoscaling, it is the count to start from.
    #[schemars(range(max = MAX_ACTORS))]
    pub replicas: u32,
    /// Adds actors while the learners wait for data, and removes those that stand idle. Can be edited.
    pub autoscaling: Option<Autoscaling>,
    /// Environments that each actor steps.
    #[schemars(range(min = 1, max = 65_536))]
    pub envs_per_actor: Option<u32>,
    /// Groups that share an actor's environments, so that one steps while another waits for actions.
    #[schemars(range(min = 1, max = 256))]
    pub groups: Option<u32>,
    /// The share of a GPU that each actor needs, for inference or rendering. It bounds the memory of its model.
    #[schemars(range(min = 0, max = 1))]
    pub gpus: Option<f64>,
    /// On a cluster, each actor asks for one of this resource. Name a time-sliced or MIG one to share a GPU.
    #[schemars(length(max = 253))]
    pub gpu_resource: Option<String>,
    /// In a local run, the GPUs that actors spread over. Left out, they take as few as they need after the learners'.
    #[schemars(length(min = 1, max = MAX_GPUS), inner(range(max = MAX_GPUS)))]
    pub gpu_indices: Option<Vec<u32>>,
    /// A pod template, merged over the generated actor pod, whose main container is named trainer.
    #[schemars(schema_with = "schemaless")]
    pub template: Option<PodTemplate>,
}

impl LearnersSpec {
    pub fn size(&self) -> Size {
        Size { replicas: self.replicas.unwrap_or(1), min_replicas: self.min_replicas.unwrap_or(1) }
    }

    pub fn has_gpus(&self) -> bool {
        self.gpus.is_some_and(|count| count > 0)
    }
}

impl ActorsSpec {
    /// Returns the number of actors that the job starts with.
    pub fn initial(&self) -> u32 {
        self.autoscaling.map_or(self.replicas, |bounds| bounds.clamp(self.replicas))
    }

    /// Returns the largest number of actors that the job can have.
    pub fn max_replicas(&self) -> u32 {
        self.autoscaling.map_or(self.replicas, |bounds| bounds.max_replicas)
    }
}

impl Default for ActorsSpec {
    fn default() -> Self {
        Self {
            replicas: defaults::ACTORS,
            autoscaling: None,
            envs_per_actor: None,
            groups: None,
            gpus: None,
            gpu_resource: None,
            gpu_indices: None,
            template: None,
        }
    }
}
