//! Which rank trains where, on how much of the batch. The operator and `rljob run` both start workers from this.

use serde::Serialize;

use crate::{
    settings::{InferenceDevice, Location, Settings},
    worker::{CONFIG_VERSION, Device, LearnerPlan, Limits, Listen, RankPlan, Role, WorkerConfig},
};

/// Serialises as `rljob plan --json` prints it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// In order of rank, and so of learner.
    pub ranks: Vec<RankPlan>,
    /// One for each learner, in order.
    pub inference: Vec<InferencePlan>,
    pub settings: Settings,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InferencePlan {
    pub learner: u32,
    /// Empty when actors infer.
    pub devices: Vec<Device>,
}

/// What a runner knows about one start of one worker.
#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    pub job: &'a str,
    /// Every learner's `host:port`, by index.
    pub learners: &'a [String],
    pub index: u32,
    pub attempt: u32,
}

impl Plan {
    pub fn new(settings: &Settings) -> Self {
        let (learners, training) = (&settings.learners, &settings.training);
        let first_training_gpu = u32::from(settings.inference.device == InferenceDevice::DedicatedGpu);
        let devices: Vec<Device> = match learners.gpus {
            0 => vec![Device::Cpu; learners.cpu_ranks as usize],
            gpus => (first_training_gpu..gpus).map(Device::Cuda).collect(),
        };

        let unrolls = training.unrolls() as u32;
        let world_size = learners.replicas * devices.len() as u32;
        let mut ranks = Vec::new();
        let mut first_unroll = 0;
        for learner in 0..learners.replicas {
            for (slot, &device) in (0..).zip(&devices) {
                // Left-over unrolls go round the learners, so that hosts get equal traffic too.
                let turn = slot * learners.replicas + learner;
                let share = unrolls / world_size + u32::from(turn < unrolls % world_size);
                let batch_size = share * training.unroll_length;
                ranks.push(RankPlan { rank: ranks.len() as u32, learner, device, batch_size, first_unroll });
                first_unroll += share;
            }
        }

        let inferring = match (settings.inference.location, settings.inference.device) {
            (Location::Actor, _) => Vec::new(),
            (Location::Learner, InferenceDevice::Cpu) => vec![Device::Cpu],
            (Location::Learner, InferenceDevice::SharedGpu | InferenceDevice::DedicatedGpu) => vec![Device::Cuda(0)],
        };
        let inference = (0..learners.replicas).map(|learner| InferencePlan { learner, devices: inferring.clone() });
        Self { ranks, inference: inference.collect(), settings: settings.clone() }
    }

    /// A learner's configuration. One that listens on [`Listen::Stdin`] was started beside all the others, and
    /// shares their CPUs; one with a port has a pod to itself.
    pub fn learner(&self, launch: Launch, listen: Listen, limits: Limits) -> WorkerConfig {
        let ranks: Vec<RankPlan> = self.ranks.iter().filter(|rank| rank.learner == launch.index).cloned().collect();
        let world_size = self.ranks.len() as u32;
        let ranks_on_host = if listen == Listen::Stdin { world_size } else { ranks.len() as u32 };
        let inference = self.inference[launch.index as usize].devices.clone();
        self.worker(launch, Role::Learner(LearnerPlan { listen, world_size, ranks, ranks_on_host, inference, limits }))
    }

    pub fn actor(&self, launch: Launch) -> WorkerConfig {
        self.worker(launch, Role::Actor)
    }

    fn worker(&self, launch: Launch, role: Role) -> WorkerConfig {
        WorkerConfig {
            version: CONFIG_VERSION,
            job: launch.job.into(),
            index: launch.index,
            attempt: launch.attempt,
            role,
            learners: launch.learners.to_vec(),
            settings: self.settings.clone(),
        }
    }
}
