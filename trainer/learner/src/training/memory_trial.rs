//! The trial update before training. It finds a micro-batch size that fits in every rank's memory, and an inference
//! batch size that fits beside it.

use rljob_agent::{AgentError, trial_update};
use rljob_config::{
    Settings,
    wait::Stage,
    worker::{Budget, RankPlan},
};
use rljob_core::{BoxError, space::Spaces};
use rljob_torch::{Collective, limit_memory, take_peak_memory};

use crate::{context::RankContext, error::LearnerError, serving::max_batch_rows};

/// The fraction of a GPU's memory budget that the trial may use. The rest is for inference on the same GPU, and for
/// batches that need more memory than the trial's.
const TRIAL_BUDGET_FRACTION: f64 = 0.85;
/// Inference on the training GPU leaves training this many times the peak memory of the trial.
const TRAINING_MARGIN: f64 = 1.05;

/// The result of this rank's trial. It runs again only in a view that gives the rank more steps than it has been tried with.
#[derive(Default)]
pub struct MemoryTrial {
    tried_steps: Option<u32>,
    /// The fraction of the GPU's memory that inference takes beside training. It is measured once, because the inference
    /// threads keep their batch size.
    inference_peak: Option<f64>,
    /// The micro-batch size in steps, if the configured size did not fit.
    reduced_size: Option<u32>,
}

impl MemoryTrial {
    /// Returns the job's settings, with a smaller micro-batch size if any rank needs one. All ranks must call it
    /// together.
    pub fn fit_settings(
        &mut self,
        context: &RankContext,
        spaces: &Spaces,
        ranks: &mut dyn Collective,
    ) -> Result<Settings, LearnerError> {
        let steps = context.settings().steps_per_pass(&context.plan);
        if Some(steps) > self.tried_steps {
            let activity = context.settings().python_agent().map_or("a trial update", |_| "the agent to be made");
            context.status.set_waiting(Stage::AllReduce, activity, None);
            let result = self.find_reduced_size(context, spaces);
            // Restore the full budget, even if the trial failed.
            set_gpu_memory_limit(&context.plan, |budget| budget)?;
            self.reduced_size = result?;
            self.tried_steps = Some(steps);
        }
        // A rank that needs no reduction sends 0.
        let sizes = ranks.all_gather(self.reduced_size.unwrap_or(0).into())?;
        let smallest = sizes.into_iter().filter(|&steps| steps > 0).min().map(|steps| steps as u32);
        context.status.set_micro_batch_size(smallest);
        let mut settings = context.settings().clone();
        // A rank that draws more than it was tried with takes a second pass.
        if settings.replay.is_some() {
            let tried = settings.steps_per_pass(&context.plan);
            settings.training.micro_batch_size = Some(settings.training.micro_batch_size.unwrap_or(tried).min(tried));
        }
        if let Some(steps) = smallest {
            tracing::warn!("a rank ran out of memory in the trial update, so training.microBatchSize is now {steps}");
            settings.training.micro_batch_size = Some(steps);
        }
        Ok(settings)
    }

    /// Halves the micro-batch until an update fits in memory. Returns its size in steps, or `None` if the configured size
    /// fits.
    fn find_reduced_size(&mut self, context: &RankContext, spaces: &Spaces) -> Result<Option<u32>, LearnerError> {
        let settings = context.settings();
        let (unroll_length, batch_size) = (settings.item_length(), settings.steps_per_pass(&context.plan));
        // If the actors compute the gradients, the learner needs no trial. An agent in Python has no micro-batches to fit.
        if batch_size == 0
            || settings.python_agent().is_some()
            || rljob_agent::builder(settings).actors_send_gradients()
        {
            return Ok(None);
        }
        let configured_steps = settings.training.micro_batch_size.map_or(batch_size, |steps| steps.min(batch_size));
        let configured_unrolls = configured_steps / unroll_length;
        let mut unrolls = configured_unrolls;
        loop {
            let beside_inference = |budget: f64| (budget - self.inference_peak.unwrap_or(0.)) / TRAINING_MARGIN;
            set_gpu_memory_limit(&context.plan, |budget| {
                (budget * TRIAL_BUDGET_FRACTION).min(beside_inference(budget))
            })?;
            let inference = |peak| self.inference_peak.map_or_else(|| try_inference(context, spaces, peak), Ok);
            match try_update(context, spaces, unrolls).and_then(inference) {
                Ok(peak) => {
                    self.inference_peak = Some(peak);
                    break;
                }
                Err(LearnerError::OutOfMemory(_)) if unrolls > 1 => unrolls = unrolls.div_ceil(2),
                // A later trial also has the rank's recovery state and its inference in memory, so it is too strict.
                Err(LearnerError::OutOfMemory(_)) if self.inference_peak.is_some() => break,
                Err(LearnerError::OutOfMemory(cause)) => return Err(nothing_fits_error(context, spaces, &cause)),
                Err(error) => return Err(error),
            }
        }
        Ok((unrolls < configured_unrolls).then_some(unrolls * unroll_length))
    }
}

/// Returns the peak fraction of the GPU's memory that an update uses, with `micro_batch_unrolls` unrolls in each pass.
fn try_update(context: &RankContext, spaces: &Spaces, micro_batch_unrolls: u32) -> Result<f64, LearnerError> {
    let settings = context.settings();
    let unrolls = settings.steps_per_pass(&context.plan) / settings.item_length();
    take_gpu_peak(&context.plan)?;
    trial_update(settings, spaces, context.device(), unrolls as usize, micro_batch_unrolls as usize)
        .map_err(without_advice)?;
    let peak = take_gpu_peak(&context.plan)?;
    if context.device().is_cuda() {
        tracing::info!(gpu_memory_fraction = peak, "the trial update fits");
    }
    Ok(peak)
}

/// If this process also runs inference on its training GPU, both can peak at the same time. This finds the largest
/// inference batch that fits in the memory that training leaves, and records it in the status. Returns its peak.
fn try_inference(context: &RankContext, spaces: &Spaces, training_peak: f64) -> Result<f64, LearnerError> {
    let RankContext { learner, plan, status, .. } = context;
    let device = context.device();
    if !device.is_cuda() || !context.is_first_local_rank() || !learner.plan.inference.contains(&plan.device) {
        return Ok(0.);
    }
    set_gpu_memory_limit(plan, |budget| budget - training_peak * TRAINING_MARGIN)?;
    let mut policy = rljob_agent::policy(&learner.settings, spaces, device).map_err(without_advice)?;
    let convert =
        |error: BoxError| error.downcast().map_or_else(LearnerError::Inference, |error| without_advice(*error));
    let rows = max_batch_rows(policy.as_mut(), None).map_err(convert)?;
    status.set_max_inference_rows(rows);
    drop(policy);
    take_gpu_peak(plan)
}

/// Sets the memory limit of this rank's GPU to a function of its budget. Both are fractions of the GPU's memory.
fn set_gpu_memory_limit(plan: &RankPlan, limit: impl Fn(f64) -> f64) -> Result<(), LearnerError> {
    let Some(&budget) = plan.gpu_memory.first() else { return Ok(()) };
    Ok(limit_memory(Budget { fraction: limit(budget.fraction), ..budget })?)
}

/// Returns the peak fraction of the GPU's memory that was in use since the last call, or 0 without a GPU.
fn take_gpu_peak(plan: &RankPlan) -> Result<f64, LearnerError> {
    Ok(plan.gpu_memory.first().map_or(Ok(0.), |budget| take_peak_memory(budget.index))?)
}

fn nothing_fits_error(context: &RankContext, spaces: &Spaces, cause: &str) -> LearnerError {
    let RankPlan { rank, device, batch_size, gpu_memory, .. } = &context.plan;
    let unroll_length = context.settings().item_length();
    let observation_bytes = spaces.observation.bytes();
    let memory = if gpu_memory.is_empty() { "the learner's memory" } else { "learners.gpuMemoryFraction" };
    LearnerError::OutOfMemory(format!(
        "rank {rank} cannot train on even one unroll of {unroll_length} steps on {device}, with {batch_size} steps in \
         its share and {observation_bytes} bytes in an observation; lower training.unrollLength or \
         training.batchSize, shrink the model, or raise {memory}. {cause}"
    ))
}

/// Converts an error without the usual advice to lower the micro-batch size, which the trial does by itself.
fn without_advice(error: AgentError) -> LearnerError {
    match error {
        AgentError::OutOfMemory(cause) => LearnerError::OutOfMemory(cause),
        other => other.into(),
    }
}
