//! Learners, actors and the devices that they use.

use std::{collections::BTreeMap, ops::Range};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::choices::Location;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Learners {
    pub replicas: u32,
    /// The GPUs of each learner. With `None`, learners train on the CPU.
    pub gpus: Option<LearnerGpus>,
    pub cpu_ranks: u32,
    pub host_network: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LearnerGpus {
    pub count: u32,
    /// The GPU of each of a learner's ranks, in rank order.
    pub training: Vec<u32>,
    pub resource: String,
    pub memory_fraction: f64,
    pub rdma: Option<Rdma>,
    pub nccl: BTreeMap<String, String>,
}

impl Learners {
    pub fn ranks_per_learner(&self) -> u32 {
        self.gpus.as_ref().map_or(self.cpu_ranks, |gpus| gpus.training.len() as u32)
    }

    /// Returns the number of ranks in the whole job.
    pub fn world_size(&self) -> u32 {
        self.replicas * self.ranks_per_learner()
    }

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
    /// How many of the resource each learner requests.
    #[schemars(range(min = 1, max = 1024))]
    pub count: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inference {
    pub location: Location,
    /// The GPUs that infer, numbered as the inferring worker sees them. If the list is empty, the worker uses its CPU.
    pub gpus: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Actors {
    pub envs_per_actor: u32,
    /// The number of groups that an actor's environments are divided into, as evenly as possible: 1 to
    /// `envs_per_actor`.
    pub groups: u32,
    pub gpu: Option<ActorGpu>,
}

/// The share of a GPU that each actor gets. An actor sees its one GPU as `cuda:0`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ActorGpu {
    pub share: f64,
    pub resource: String,
    /// The machine's GPUs that a local run spreads actors over.
    pub indices: Option<Vec<u32>>,
}

impl Actors {
    /// Returns the range of an actor's environments that each group holds.
    pub fn group_members(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let (envs, groups) = (self.envs_per_actor as usize, self.groups as usize);
        (0..groups).map(move |group| group * envs / groups..(group + 1) * envs / groups)
    }
}
