//! Which rank trains where, on how much of the batch. The operator and `rljob run` both start workers from this.

use serde::Serialize;

use crate::{
    defaults::GPU_MEMORY_FRACTION,
    folder::Owner,
    settings::{Location, Settings},
    worker::{Addresses, Budget, CONFIG_VERSION, Device, LearnerPlan, Limits, Listen, RankPlan, Role, WorkerConfig},
};

/// Of a learner's budget on a GPU that infers for one process and trains for another.
const INFERENCE_SHARE: f64 = 0.25;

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
#[derive(Clone, Debug, Default)]
pub struct Launch<'a> {
    pub job: &'a str,
    pub uid: &'a str,
    /// A local run's folder.
    pub output: Option<&'a str>,
    pub learners: Addresses,
    pub index: u32,
    pub attempt: u32,
    /// These three are as in [`LearnerPlan`].
    pub owner: Option<&'a Owner>,
    pub storage_server: Option<&'a str>,
    pub resumed_starts: u64,
}

impl Plan {
    pub fn new(settings: &Settings) -> Self {
        let (learners, training) = (&settings.learners, &settings.training);
        let devices: Vec<Device> = match &learners.gpus {
            None => vec![Device::Cpu; learners.cpu_ranks as usize],
            Some(gpus) => gpus.training.iter().copied().map(Device::Cuda).collect(),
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
                let (rank, gpu_memory) = (ranks.len() as u32, budgets(settings, slot as usize));
                ranks.push(RankPlan { rank, learner, device, batch_size, first_unroll, gpu_memory });
                first_unroll += share;
            }
        }

        let inferring = settings.inference_devices(Location::Learner);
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
        let storage = &self.settings.storage;
        let (folder, first_weights) = (storage.folder(launch.job, launch.output), storage.first_weights(launch.output));
        let keeps_records = launch.output.is_none();
        let plan = LearnerPlan {
            listen,
            world_size,
            ranks,
            ranks_on_host,
            inference,
            limits,
            folder,
            first_weights,
            keeps_records,
            owner: launch.owner.cloned(),
            storage_server: launch.storage_server.map(String::from),
            resumed_starts: launch.resumed_starts,
        };
        self.worker(launch, Role::Learner(plan))
    }

    pub fn actor(&self, launch: Launch) -> WorkerConfig {
        self.worker(launch, Role::Actor)
    }

    fn worker(&self, launch: Launch, role: Role) -> WorkerConfig {
        WorkerConfig {
            version: CONFIG_VERSION,
            job: launch.job.into(),
            uid: launch.uid.into(),
            index: launch.index,
            attempt: launch.attempt,
            role,
            learners: launch.learners,
            settings: self.settings.clone(),
        }
    }
}

impl Settings {
    /// Where a worker of this kind infers. Empty if it does not.
    pub fn inference_devices(&self, on: Location) -> Vec<Device> {
        match &self.inference.gpus[..] {
            _ if self.inference.location != on => Vec::new(),
            [] => vec![Device::Cpu],
            gpus => gpus.iter().copied().map(Device::Cuda).collect(),
        }
    }

    /// An actor's, if it has a GPU.
    pub fn actor_budget(&self) -> Option<Budget> {
        self.actors.gpu.as_ref().map(|gpu| Budget { index: 0, fraction: gpu.share * GPU_MEMORY_FRACTION })
    }
}

/// Those of the process of a learner's rank `slot`.
fn budgets(settings: &Settings, slot: usize) -> Vec<Budget> {
    let Some(gpus) = &settings.learners.gpus else { return Vec::new() };
    let inferring = if settings.inference.location == Location::Learner { &settings.inference.gpus[..] } else { &[] };
    let budget = |index: u32, share_if_contested: f64| {
        let contested = inferring.contains(&index) && gpus.training[1..].contains(&index);
        Budget { index, fraction: gpus.memory_fraction * if contested { share_if_contested } else { 1. } }
    };
    let own = gpus.training[slot];
    let others = inferring.iter().filter(|&&index| slot == 0 && index != own);
    [budget(own, 1. - INFERENCE_SHARE)].into_iter().chain(others.map(|&index| budget(index, INFERENCE_SHARE))).collect()
}
