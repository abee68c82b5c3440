//! The configuration and environment variables that a runner passes to one worker process.

use std::{fmt, str::FromStr};

use rljob_membership::View;
use serde::{Deserialize, Serialize};

use crate::{folder::Owner, settings::Settings};

/// The variable that holds a worker's [`WorkerConfig`] as JSON.
pub const CONFIG_VAR: &str = "RLJOB_CONFIG";
/// The variable that holds the job's token, from which its certificates are derived.
pub const TOKEN_VAR: &str = "RLJOB_TOKEN";
/// The variable that turns TLS off in a local run if it is `1`.
pub const PLAINTEXT_VAR: &str = "RLJOB_PLAINTEXT";
/// The variable that holds the IP address at which other learners reach this one.
pub const ADDRESS_VAR: &str = "RLJOB_ADDRESS";
/// The variable that names the file for a worker's [`Outcome`](crate::outcome::Outcome).
pub const OUTCOME_VAR: &str = "RLJOB_OUTCOME_FILE";
/// The variable that lists, as `PATH` does, the folders with the user's Python modules and encoder file.
pub const FILES_VAR: &str = "RLJOB_FILES";
/// The variable that holds how many whole cores an actor may use. Without it, an actor follows its CPU quota.
pub const CPUS_VAR: &str = "RLJOB_CPUS";
/// The variable that names the Python interpreter for a job that names none. If it is unset, the interpreter on `PATH`
/// is used.
pub const PYTHON_VAR: &str = "RLJOB_PYTHON";
/// The variable that names a folder for copies of the modules of an agent in Python. The first worker that imports a
/// module copies it there, and all workers run the copy, so an edit during a local run does not reach that run.
pub const SOURCES_VAR: &str = "RLJOB_AGENT_SOURCES";
/// The variable that holds the path of the socket through which `rljob run` connects a debugger to its terminal.
pub const DEBUGGER_VAR: &str = "RLJOB_DEBUGGER";
/// The variable that holds the port on which a worker serves Prometheus metrics. If it is unset, no metrics are served.
pub const METRICS_PORT_VAR: &str = "RLJOB_METRICS_PORT";
/// The variable that selects JSON logs when it is `json`.
pub const LOG_FORMAT_VAR: &str = "RLJOB_LOG_FORMAT";
/// The optimizations for GPUs to turn off, separated by commas.
pub const DISABLE_VAR: &str = "RLJOB_DISABLE";
/// The version of [`WorkerConfig`] that this release writes. It also reads version 1, which is still written for jobs
/// that the first release started.
pub const CONFIG_VERSION: u32 = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkerConfig {
    pub version: u32,
    pub job: String,
    /// Distinguishes the job from earlier and later jobs of the same name.
    pub uid: String,
    pub index: u32,
    /// The number of earlier starts of this worker.
    pub attempt: u32,
    pub role: Role,
    /// The addresses of the learners that the job had when this worker started.
    pub learners: Addresses,
    #[serde(default)]
    pub transport: Transport,
    pub settings: Settings,
}

/// How a job's gRPC is protected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Transport {
    #[default]
    MutualTls,
    /// The token is sent with each call, and nothing is encrypted.
    Plaintext,
}

/// Every learner's `host:port`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum Addresses {
    /// A pattern whose size does not depend on the number of learners. A learner's index replaces `{}` in `host`, and
    /// its port is `port` plus `port_step` times its index.
    Numbered {
        count: u32,
        host: String,
        port: u16,
        port_step: u16,
    },
    Listed(Vec<String>),
}

impl Default for Addresses {
    fn default() -> Self {
        Self::Listed(Vec::new())
    }
}

impl Addresses {
    pub fn count(&self) -> u32 {
        match self {
            Self::Listed(addresses) => addresses.len() as u32,
            Self::Numbered { count, .. } => *count,
        }
    }

    /// Returns a learner's address. A pattern also gives those of learners that are added later, whereas a list gives an
    /// empty one.
    pub fn of(&self, index: u32) -> String {
        match self {
            Self::Listed(addresses) => addresses.get(index as usize).cloned().unwrap_or_default(),
            Self::Numbered { host, port, port_step, .. } => {
                format!(
                    "{}:{}",
                    host.replace("{}", &index.to_string()),
                    u32::from(*port) + u32::from(*port_step) * index
                )
            }
        }
    }

    /// Returns the addresses in index order.
    pub fn list(&self) -> Vec<String> {
        (0..self.count()).map(|index| self.of(index)).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::large_enum_variant, reason = "a process has one")]
pub enum Role {
    Learner(LearnerPlan),
    Actor,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LearnerPlan {
    pub listen: Listen,
    /// The number of ranks in the whole job. This and the ranks' numbers and shares hold while no learner is missing.
    pub world_size: u32,
    /// This learner's ranks, in order. The first runs in the learner's own process.
    pub ranks: Vec<RankPlan>,
    /// The number of ranks that share this learner's CPUs: this learner's ranks in a pod, and all ranks in a local run.
    pub ranks_on_host: u32,
    /// The devices that this learner infers on. The list is empty when actors infer.
    pub inference: Vec<Device>,
    /// The limits at launch. A runner sends later edits over gRPC.
    pub limits: Limits,
    /// The folder or URI that holds the job's checkpoints, if it has storage.
    pub folder: Option<String>,
    /// The folder or URI that `model.initFrom` refers to.
    pub first_weights: Option<String>,
    /// Whether the learner also writes its log and the job's metrics to `folder`. In a local run, `rljob run` writes
    /// them.
    pub keeps_records: bool,
    /// The owner that `folder` must have.
    pub owner: Option<Owner>,
    /// The `host:port` of the pod that serves the job's volume, if learners do not mount it.
    pub storage_server: Option<String>,
    /// The job's view when this learner started. A runner sends later ones over gRPC.
    #[serde(default, with = "crate::compact_view")]
    pub view: View,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Listen {
    /// The learner binds this port on its own address.
    Port(u16),
    /// The runner has bound the socket and passes it as standard input, so no other process can take the port first.
    Stdin,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RankPlan {
    pub rank: u32,
    pub learner: u32,
    pub device: Device,
    /// This rank's steps in each batch: a whole number of items, possibly zero. With replay this is its share when
    /// all shards are alike.
    pub batch_size: u32,
    /// The index of this rank's first item in the job's batch.
    pub first_unroll: u32,
    /// The memory budget on each GPU that this rank's process uses. A learner's first rank also uses the inference
    /// GPUs.
    pub gpu_memory: Vec<Budget>,
}

/// The share of a GPU's memory that one process may allocate.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Budget {
    pub index: u32,
    pub fraction: f64,
}

/// A job's stop conditions. The first limit that is reached completes the job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Limits {
    /// The generation of the spec that the limits came from. A learner keeps the limits with the highest revision.
    pub revision: u64,
    pub env_steps: Option<u64>,
    pub mean_return: Option<f64>,
    pub seconds: Option<f64>,
    /// Whether learners should stop as they do at a limit, without completing the job.
    pub suspend: bool,
}

impl Limits {
    /// Returns the field name of the first limit that is reached. `full_window_return` is the mean return, once that
    /// covers a full window of episodes.
    pub fn reached(&self, env_steps: u64, seconds: f64, full_window_return: Option<f64>) -> Option<&'static str> {
        let limits = [
            ("meanReturn", self.mean_return.zip(full_window_return).is_some_and(|(goal, mean)| mean >= goal)),
            ("envSteps", self.env_steps.is_some_and(|limit| env_steps >= limit)),
            ("seconds", self.seconds.is_some_and(|limit| seconds >= limit)),
        ];
        limits.into_iter().find(|(_, is_reached)| *is_reached).map(|(field, _)| field)
    }
}

/// A device, numbered as the process sees it, and written as `cpu` or `cuda:N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Device {
    Cpu,
    Cuda(u32),
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.pad("cpu"),
            Self::Cuda(index) => f.pad(&format!("cuda:{index}")),
        }
    }
}

impl FromStr for Device {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.strip_prefix("cuda:").map(str::parse) {
            Some(Ok(index)) => Ok(Self::Cuda(index)),
            None if text == "cpu" => Ok(Self::Cpu),
            _ => Err(format!("{text:?} is not a device; write cpu or cuda:N")),
        }
    }
}

impl From<Device> for String {
    fn from(device: Device) -> Self {
        device.to_string()
    }
}

impl TryFrom<String> for Device {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
