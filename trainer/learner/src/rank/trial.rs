//! Finds, before training begins, a micro-batch that fits every rank's memory, and an inference batch that fits beside it.

use rljob_agent::{AgentError, trial_update};
use rljob_config::{Settings, settings::Algorithm, wait::Stage, worker::Budget};
use rljob_core::{BoxError, space::Spaces};
use rljob_torch::{Collective, limit_memory, take_peak_memory};

use super::Rank;
use crate::{LearnerError, serving::largest_batch, torch_device};

/// Of a GPU's budget. The rest is for inference on the same GPU, and for batches that are harder than the trial's.
const TRIAL_SHARE: f64 = 0.85;
/// Inference on the same GPU leaves training this many times the memory of its trial.
const TRAINING_MARGIN: f64 = 1.05;

impl Rank {
    /// The job's settings, with fewer steps in a pass if any rank needs that.
    pub(super) fn fit_in_memory(&self, spaces: &Spaces, ranks: &mut dyn Collective) -> Result<Settings, LearnerError> {
        if self.micro_batch.get().is_none() {
            self.board.wait_for(Stage::AllReduce, "a trial update".into(), None);
            let lowered = self.lowered(spaces);
            self.limit_memory(|budget| budget)?;
            self.micro_batch.set(lowered?).ok();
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
            self.limit_memory(|budget| budget * TRIAL_SHARE)?;
            match self.try_update(spaces, at_once).and_then(|peak| self.try_inference(spaces, peak)) {
                Err(LearnerError::OutOfMemory(cause)) if at_once == 1 => return Err(self.hopeless(spaces, &cause)),
                Err(LearnerError::OutOfMemory(_)) => at_once = at_once.div_ceil(2),
                tried => return tried.map(|()| (at_once < allowed).then_some(at_once * length)),
            }
        }
    }

    /// Sets the limit on this rank's GPU, as a function of its budget. Both are shares of the GPU's memory.
    fn limit_memory(&self, limit: impl Fn(f64) -> f64) -> Result<(), LearnerError> {
        let Some(&budget) = self.plan.gpu_memory.first() else { return Ok(()) };
        Ok(limit_memory(Budget { fraction: limit(budget.fraction), ..budget })?)
    }

    fn take_peak_memory(&self) -> Result<f64, LearnerError> {
        Ok(self.plan.gpu_memory.first().map_or(Ok(0.), |budget| take_peak_memory(budget.index))?)
    }

    /// Gives the share of the GPU's memory that an update takes, with `at_once` unrolls in a pass.
    fn try_update(&self, spaces: &Spaces, at_once: u32) -> Result<f64, LearnerError> {
        let (settings, device) = (&self.learner.settings, torch_device(self.plan.device));
        let unrolls = self.plan.batch_size / settings.training.unroll_length;
        self.take_peak_memory()?;
        trial_update(settings, spaces, device, unrolls as usize, at_once as usize).map_err(without_advice)?;
        self.take_peak_memory()
    }

    /// Where this process also infers on its training GPU, both can peak at once. Inference is therefore sized within
    /// what training leaves.
    fn try_inference(&self, spaces: &Spaces, training_peak: f64) -> Result<(), LearnerError> {
        let device = torch_device(self.plan.device);
        if !device.is_cuda() || !self.leads() || !self.learner.plan.inference.contains(&self.plan.device) {
            return Ok(());
        }
        self.limit_memory(|budget| budget - training_peak * TRAINING_MARGIN)?;
        let mut policy = rljob_agent::policy(&self.learner.settings, spaces, device).map_err(without_advice)?;
        let rows = largest_batch(policy.as_mut(), spaces.observation.bytes(), None);
        let explain = |fault: BoxError| fault.downcast().map_or_else(LearnerError::Inference, |it| without_advice(*it));
        self.board.notes().inference_rows = Some(rows.map_err(explain)?);
        drop(policy);
        self.take_peak_memory().map(drop)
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

/// A trial that runs out of memory tries again by itself, so the usual advice does not apply.
fn without_advice(error: AgentError) -> LearnerError {
    match error {
        AgentError::OutOfMemory(cause) => LearnerError::OutOfMemory(cause),
        other => other.into(),
    }
}
