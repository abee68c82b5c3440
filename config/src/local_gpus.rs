//! Assigns one machine's GPUs to the workers of a local run. On a cluster, the device plugin does that.

use serde::Serialize;

use crate::{
    Settings,
    settings::Location,
    worker::{Device, LearnerPlan},
};

/// The rounding error allowed in a sum of shares, since shares such as 0.1 do not add up exactly.
const TOLERANCE: f64 = 1e-9;

/// The GPUs of every worker, numbered as the `rljob` process sees them.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LocalGpus {
    /// The GPUs of each learner, in the order in which that learner numbers them.
    pub learners: Vec<Vec<u32>>,
    /// The GPU of each actor. The list is empty if actors use no GPU.
    pub actors: Vec<u32>,
    #[serde(skip)]
    actor_share: f64,
}

impl LocalGpus {
    /// Assigns GPUs to the learners and to `actors` actors. An error names the field and the fix.
    pub fn new(settings: &Settings, actors: u32) -> Result<Self, String> {
        let replicas = settings.learners.replicas;
        let gpus_per_learner = settings.learners.gpu_count();
        let learners = (0..replicas)
            .map(|learner| (learner * gpus_per_learner..(learner + 1) * gpus_per_learner).collect())
            .collect();
        let Some(gpu) = &settings.actors.gpu else { return Ok(Self { learners, actors: Vec::new(), actor_share: 0. }) };

        let actors_per_gpu = (1. / gpu.share + TOLERANCE) as u32;
        let after_learners =
            || (replicas * gpus_per_learner..).take(actors.div_ceil(actors_per_gpu) as usize).collect();
        let actor_gpus: Vec<u32> = gpu.indices.clone().unwrap_or_else(after_learners);
        let actors = actor_gpus.iter().copied().cycle().take(actors as usize).collect();
        let local = Self { learners, actors, actor_share: gpu.share };
        for &index in &actor_gpus {
            let taken = local.actor_share_of(index);
            let has_learner = index < replicas * gpus_per_learner && learner_uses(settings, index % gpus_per_learner);
            if taken > 1. + TOLERANCE || (has_learner && taken > 1. - TOLERANCE) {
                return Err(format!(
                    "spec.actors.gpus: actors would take {:.0}% of GPU {index}{}; lower actors.gpus or \
                     actors.replicas, or name more GPUs in actors.gpuIndices",
                    100. * taken,
                    if has_learner { ", which a learner also needs" } else { "" }
                ));
            }
        }
        Ok(local)
    }

    /// Returns the share of GPU `index` that all actors take together.
    pub fn actor_share_of(&self, index: u32) -> f64 {
        self.actors.iter().filter(|&&gpu| gpu == index).count() as f64 * self.actor_share
    }

    /// Returns how many GPUs the machine must have.
    pub fn gpus_needed(&self) -> u32 {
        self.learners.iter().flatten().chain(&self.actors).max().map_or(0, |last| last + 1)
    }

    /// Returns the GPUs that libtorch computes on, which leaves out GPUs that only environments use.
    pub fn compute_gpus(&self, settings: &Settings) -> impl Iterator<Item = u32> {
        let learners = self
            .learners
            .iter()
            .flat_map(|gpus| (0..).zip(gpus).filter(|(local_index, _)| learner_uses(settings, *local_index)));
        let actors_infer = settings.inference_devices(Location::Actor).iter().any(|device| *device != Device::Cpu);
        learners.map(|(_, index)| index).chain(self.actors.iter().filter(move |_| actors_infer)).copied()
    }

    /// Shrinks a learner's memory budgets to the share of each GPU that actors leave free.
    pub fn shrink_budgets(&self, plan: &mut LearnerPlan) {
        for rank in &mut plan.ranks {
            for budget in &mut rank.gpu_memory {
                budget.fraction *=
                    1. - self.actor_share_of(self.learners[rank.learner as usize][budget.index as usize]);
            }
        }
    }
}

/// Returns whether a learner trains or infers on its GPU `index`.
fn learner_uses(settings: &Settings, index: u32) -> bool {
    let trains = settings.learners.gpus.as_ref().is_some_and(|gpus| gpus.training.contains(&index));
    trains || settings.inference_devices(Location::Learner).contains(&Device::Cuda(index))
}
