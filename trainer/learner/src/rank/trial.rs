//! Finds, before training begins, a micro-batch that fits every rank's memory.

use rljob_agent::{AgentError, trial_update};
use rljob_core::space::Spaces;
use rljob_crds::{Settings, reading::Stage, settings::Algorithm, worker::Budget};
use rljob_torch::{Collective, limit_memory};

use super::Rank;
use crate::{LearnerError, torch_device};

/// Of a GPU's budget. The rest is for inference on the same GPU, and for batches that are harder than the trial's.
const TRIAL_SHARE: f64 = 0.85;

impl Rank {
    /// The job's settings, with fewer steps in a pass if any rank needs that.
    pub(super) fn fit_in_memory(&self, spaces: &Spaces, ranks: &mut dyn Collective) -> Result<Settings, LearnerError> {
        if self.micro_batch.get().is_none() {
            self.board.wait_for(Stage::AllReduce, "a trial update".into(), None);
            let budget = self.plan.gpu_memory.first();
            let limit =
                |share: f64| budget.map_or(Ok(()), |&it| limit_memory(Budget { fraction: it.fraction * share, ..it }));
            limit(TRIAL_SHARE)?;
            self.micro_batch.set(self.lowered(spaces)?).ok();
            limit(1.)?;
        }
        let wishes = ranks.gather(self.micro_batch.get().copied().flatten().unwrap_or(0).into())?;
        let (mut settings, lowest) =
            (self.learner.settings.clone(), wishes.into_iter().filter(|&steps| steps > 0).min());
        self.board.notes().micro_batch_size = lowest.map(|steps| steps as u32);
        if let Some(steps) = lowest {
            tracing::warn!("a rank ran out of memory in the trial update, so training.microBatchSize is now {steps}");
            settings.training.micro_batch_size = Some(steps as u32);
        }
        Ok(settings)
    }

    fn lowered(&self, spaces: &Spaces) -> Result<Option<u32>, LearnerError> {
        let settings = &self.learner.settings;
        let (length, share) = (settings.training.unroll_length, self.plan.batch_size);
        // A3C's actors make the passes.
        if share == 0 || matches!(settings.algorithm, Algorithm::A3c(_)) {
            return Ok(None);
        }
        let allowed = settings.training.micro_batch_size.map_or(share, |steps| steps.min(share)) / length;
        let mut at_once = allowed;
        loop {
            let device = torch_device(self.plan.device);
            match trial_update(settings, spaces, device, (share / length) as usize, at_once as usize) {
                Err(AgentError::OutOfMemory(cause)) if at_once == 1 => return Err(self.hopeless(spaces, &cause)),
                Err(AgentError::OutOfMemory(_)) => at_once = at_once.div_ceil(2),
                tried => return Ok(tried.map(|()| (at_once < allowed).then_some(at_once * length))?),
            }
        }
    }

    fn hopeless(&self, spaces: &Spaces, cause: &str) -> LearnerError {
        let (length, share) = (self.learner.settings.training.unroll_length, self.plan.batch_size);
        let more = if self.plan.gpu_memory.is_empty() { "the learner's memory" } else { "learners.gpuMemoryFraction" };
        LearnerError::OutOfMemory(format!(
            "rank {} cannot train on even one unroll of {length} steps on {}, with {share} steps in its share and {} \
             bytes in an observation; lower training.unrollLength or training.batchSize, shrink the model, or raise \
             {more}. {cause}",
            self.plan.rank,
            self.plan.device,
            spaces.observation.bytes()
        ))
    }
}
