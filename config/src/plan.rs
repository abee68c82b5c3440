//! Assigns each rank its device and its share of the batch. The operator and `rljob run` both start workers from this
//! plan.

use rljob_membership::View;
use serde::Serialize;

use crate::{
    defaults::GPU_MEMORY_FRACTION,
    folder::Owner,
    settings::{Location, Settings},
    worker::{
        Addresses, Budget, CONFIG_VERSION, Device, LearnerPlan, Limits, Listen, RankPlan, Role, Transport, WorkerConfig,
    },
};

/// The share of a learner's memory budget that inference gets on a GPU where another process trains.
const INFERENCE_SHARE: f64 = 0.25;

/// The placement of a job's ranks and inference. Its JSON is the output of `rljob plan --json`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// All ranks in rank order, which groups them by learner.
    pub ranks: Vec<RankPlan>,
    /// One entry for each learner, in index order.
    pub inference: Vec<InferencePlan>,
    pub settings: Settings,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InferencePlan {
    pub learner: u32,
    /// The devices that the learner infers on. The list is empty when actors infer.
    pub devices: Vec<Device>,
}

/// What a runner knows about one start of one worker.
#[derive(Clone, Debug, Default)]
pub struct Launch<'a> {
    pub job: &'a str,
    pub uid: &'a str,
    /// The output folder of a local run.
    pub output: Option<&'a str>,
    pub learners: Addresses,
    pub transport: Transport,
    pub index: u32,
    pub attempt: u32,
    /// This field and the next two are copied to the [`LearnerPlan`].
    pub owner: Option<&'a Owner>,
    pub storage_server: Option<&'a str>,
    pub view: Option<&'a View>,
}

impl Plan {
    pub fn new(settings: &Settings) -> Self {
        let learners = &settings.learners;
        let devices: Vec<Device> = match &learners.gpus {
            None => vec![Device::Cpu; learners.cpu_ranks as usize],
            Some(gpus) => gpus.training.iter().copied().map(Device::Cuda).collect(),
        };

        let unrolls = settings.batch_items() as u32;
        let world_size = learners.world_size();
        let mut ranks = Vec::new();
        let mut first_unroll = 0;
        for learner in 0..learners.replicas {
            for (local_rank, &device) in (0..).zip(&devices) {
                // Leftover unrolls are assigned to the learners round-robin, so that hosts also get equal traffic.
                let position = local_rank * learners.replicas + learner;
                let share = unrolls / world_size + u32::from(position < unrolls % world_size);
                let batch_size = share * settings.item_length();
                let rank = ranks.len() as u32;
                let gpu_memory = budgets(settings, local_rank as usize);
                ranks.push(RankPlan { rank, learner, device, batch_size, first_unroll, gpu_memory });
                first_unroll += share;
            }
        }

        let inferring = settings.inference_devices(Location::Learner);
        let inference = (0..learners.replicas).map(|learner| InferencePlan { learner, devices: inferring.clone() });
        Self { ranks, inference: inference.collect(), settings: settings.clone() }
    }

    /// Returns a learner's configuration. A learner that listens on [`Listen::Stdin`] is part of a local run and shares
    /// its CPUs with all other learners. A learner that listens on a port has a pod to itself.
    pub fn learner(&self, launch: Launch, listen: Listen, limits: Limits) -> WorkerConfig {
        let ranks: Vec<RankPlan> = self.ranks.iter().filter(|rank| rank.learner == launch.index).cloned().collect();
        let world_size = self.ranks.len() as u32;
        let ranks_on_host = if listen == Listen::Stdin { world_size } else { ranks.len() as u32 };
        let inference = self.inference[launch.index as usize].devices.clone();
        let storage = &self.settings.storage;
        let folder = storage.folder(launch.job, launch.output);
        let first_weights = storage.first_weights(launch.output);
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
            view: launch.view.cloned().unwrap_or_default(),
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
            transport: launch.transport,
            settings: self.settings.clone(),
        }
    }
}

impl Settings {
    /// Returns the devices that a worker at `location` infers on. The list is empty if such workers do not infer.
    pub fn inference_devices(&self, location: Location) -> Vec<Device> {
        match &self.inference.gpus[..] {
            _ if self.inference.location != location => Vec::new(),
            [] => vec![Device::Cpu],
            gpus => gpus.iter().copied().map(Device::Cuda).collect(),
        }
    }

    /// Returns an actor's GPU memory budget, if actors have a GPU.
    pub fn actor_budget(&self) -> Option<Budget> {
        self.actors.gpu.as_ref().map(|gpu| Budget { index: 0, fraction: gpu.share * GPU_MEMORY_FRACTION })
    }
}

/// Returns the GPU memory budgets of the process that runs a learner's `local_rank`.
fn budgets(settings: &Settings, local_rank: usize) -> Vec<Budget> {
    let Some(gpus) = &settings.learners.gpus else { return Vec::new() };
    let inferring = if settings.inference.location == Location::Learner { &settings.inference.gpus[..] } else { &[] };
    let budget = |index: u32, share_if_shared: f64| {
        let is_shared = inferring.contains(&index) && gpus.training[1..].contains(&index);
        Budget { index, fraction: gpus.memory_fraction * if is_shared { share_if_shared } else { 1. } }
    };
    let training_gpu = gpus.training[local_rank];
    let others = inferring.iter().filter(|&&index| local_rank == 0 && index != training_gpu);
    [budget(training_gpu, 1. - INFERENCE_SHARE)]
        .into_iter()
        .chain(others.map(|&index| budget(index, INFERENCE_SHARE)))
        .collect()
}
