//! Learners, actors and the devices that they use.

use std::{collections::BTreeMap, ops::Range};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Learners {
    pub replicas: u32,
    /// `None` trains on the CPU.
    pub gpus: Option<LearnerGpus>,
    pub cpu_ranks: u32,
    pub host_network: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LearnerGpus {
    pub count: u32,
    /// A rank's for each, in order.
    pub training: Vec<u32>,
    pub resource: String,
    pub memory_fraction: f64,
    pub rdma: Option<Rdma>,
    pub nccl: BTreeMap<String, String>,
}

impl Learners {
    pub fn gpu_count(&self) -> u32 {
        self.gpus.as_ref().map_or(0, |gpus| gpus.count)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rdma {
    /// The device plugin's resource, such as rdma/hca.
    #[schemars(length(max = 253))]
    pub resource: String,
    /// How many each learner asks for.
    #[schemars(range(min = 1, max = 1024))]
    pub count: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inference {
    pub location: Location,
    /// As the worker that infers numbers them. With none, it uses its CPU.
    pub gpus: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Location {
    Learner,
    Actor,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Actors {
    pub envs_per_actor: u32,
    /// How many groups share an actor's environments, as evenly as they can: 1 to `envs_per_actor`.
    pub groups: u32,
    pub gpu: Option<ActorGpu>,
}

/// An actor sees one GPU, as `cuda:0`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ActorGpu {
    pub share: f64,
    pub resource: String,
    /// The machine's GPUs that a local run spreads actors over.
    pub indices: Option<Vec<u32>>,
}

impl Actors {
    /// Which of an actor's environments each group holds.
    pub fn group_members(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let (envs, groups) = (self.envs_per_actor as usize, self.groups as usize);
        (0..groups).map(move |group| group * envs / groups..(group + 1) * envs / groups)
    }
}
