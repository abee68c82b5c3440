//! A learner's configuration.

use std::net::{IpAddr, SocketAddr};

use rljob_agent::AgentError;
use rljob_checkpoint::Server;
use rljob_config::{
    Plan,
    settings::{Settings, Task},
    worker::{Addresses, Device, LearnerPlan, Listen},
};
use rljob_core::space::{Space, Spaces};
use rljob_membership::{View, rendezvous::Participant};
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
    pub learners: Addresses,
    /// The address at which other learners reach this one.
    pub address: IpAddr,
    pub credentials: Credentials,
}

impl LearnerConfig {
    /// Returns this learner's index among the job's learners.
    pub fn index(&self) -> u32 {
        self.plan.ranks[0].learner
    }

    /// Returns the configuration for training in `view`, of which this learner must be a member. The ranks get new numbers
    /// and new shares of the same batch, and the settings count only the members.
    pub fn in_view(&self, view: &View) -> Self {
        let mut config = self.clone();
        config.settings.learners.replicas = view.size();
        let shares = Plan::new(&config.settings).ranks;
        let position = view.position(self.index());
        let plan = &mut config.plan;
        for (own, share) in plan.ranks.iter_mut().zip(shares.iter().filter(|rank| Some(rank.learner) == position)) {
            (own.rank, own.batch_size, own.first_unroll) = (share.rank, share.batch_size, share.first_unroll);
        }
        plan.world_size = shares.len() as u32;
        if plan.listen == Listen::Stdin {
            plan.ranks_on_host = plan.world_size;
        }
        plan.view = view.clone();
        config
    }

    /// Returns what one of this learner's ranks knows of the job's membership at its start.
    pub fn participant(&self, local_rank: usize) -> Participant {
        let ranks = self.plan.ranks.len() as u32;
        Participant::new(self.index(), self.attempt, local_rank as u32, ranks, self.plan.view.clone())
    }

    /// Returns a learner's `host:port`. This learner's own needs no DNS, where its name may be late or gone.
    pub fn address_of(&self, learner: u32) -> String {
        match self.plan.listen {
            Listen::Port(port) if learner == self.index() => SocketAddr::new(self.address, port).to_string(),
            _ => self.learners.of(learner),
        }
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
