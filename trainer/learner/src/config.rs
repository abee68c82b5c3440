//! A learner's configuration.

use std::net::IpAddr;

use rljob_agent::AgentError;
use rljob_checkpoint::Server;
use rljob_config::{
    settings::{Settings, Task},
    worker::{Device, LearnerPlan},
};
use rljob_core::space::{Space, Spaces};
use rljob_proto::credentials::Credentials;
use rljob_torch::GpuError;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The configuration that all ranks of one learner share.
#[derive(Clone, Debug)]
pub struct LearnerConfig {
    /// The job's UID.
    pub uid: String,
    /// The number that the runner gave this start of the learner. A replacement has a higher one.
    pub attempt: u32,
    pub plan: LearnerPlan,
    pub settings: Settings,
    /// Every learner's `host:port`.
    pub learners: Vec<String>,
    /// The address at which other learners reach this one.
    pub address: IpAddr,
    pub credentials: Credentials,
}

impl LearnerConfig {
    /// Returns this learner's index among the job's learners.
    pub fn index(&self) -> u32 {
        self.plan.ranks[0].learner
    }

    pub fn storage_server(&self) -> Option<Server> {
        self.plan.storage_server.clone().map(|name| Server::new(name, self.credentials.clone()))
    }

    /// Prepares the GPUs for the process that runs `local_rank`. Call it before any thread starts.
    pub fn claim_devices(&self, local_rank: usize) -> Result<(), GpuError> {
        let Some(gpus) = &self.settings.learners.gpus else { return Ok(()) };
        if gpus.rdma.is_some()
            && let Some(bytes) = raise_soft_limit(Resource::Memlock)
        {
            tracing::warn!(bytes, "RDMA may fail: locked memory is limited; raise LimitMEMLOCK or run as root");
        }
        rljob_torch::claim_gpus(gpus.count, &self.plan.ranks[local_rank].gpu_memory, &self.settings.training)
    }
}

/// Raises the process's soft limit on `resource` to the hard limit. Returns that limit, or `None` if it is unlimited.
pub fn raise_soft_limit(resource: Resource) -> Option<u64> {
    let maximum = getrlimit(resource).maximum;
    setrlimit(resource, Rlimit { current: maximum, maximum }).ok();
    maximum
}

/// Returns `settings` with the defaults filled in that depend on the environment's spaces, or on an agent in Python.
pub fn with_task_defaults(settings: &Settings, spaces: &Spaces) -> Result<Settings, AgentError> {
    let has_state = match settings.python_agent() {
        Some(agent) if agent.replay_items.is_none() => {
            rljob_agent::policy(settings, spaces, tch::Device::Cpu)?.schema().state_size > 0
        }
        _ => settings.task.is_some_and(|task| task.has_state),
    };
    let boxes = spaces.action.leaves().into_iter().filter(|leaf| matches!(leaf.space, Space::Box { .. }));
    let interface = spaces.interface.as_ref().and_then(|text| serde_json::from_str::<serde_json::Value>(text).ok());
    let takes_turns = interface.is_some_and(|interface| interface["takesTurns"] == true);
    Ok(settings.clone().for_task(Task { box_actions: boxes.map(|leaf| leaf.elements()).sum(), takes_turns, has_state }))
}

pub fn torch_device(device: Device) -> tch::Device {
    match device {
        Device::Cpu => tch::Device::Cpu,
        Device::Cuda(index) => tch::Device::Cuda(index as usize),
    }
}
