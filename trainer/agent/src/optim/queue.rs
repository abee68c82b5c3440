//! A series of optimizer steps, for all of which the host waits for a GPU only once.

use rljob_torch::Optimization;
use tch::Tensor;

use super::{
    gradient::GradientBuffer,
    optimizer::{Optimizer, StepResult},
};
use crate::{backend::Kernel, error::Result, graphs::Graphs, host, parameters::ParameterGroup};

/// Takes steps until one is skipped. The later ones change nothing.
pub enum StepQueue {
    /// The device decides each step. Each record comes with the number of steps in its batch.
    OnDevice { records: Vec<(Tensor, usize)> },
    /// The host decides each step at once, as the CPU's kernel needs.
    OnHost { learning_rate: f64, is_halted: bool, results: Vec<StepResult> },
}

impl StepQueue {
    /// No step is taken unless the scalar `is_allowed` is true.
    pub fn new(
        optimizer: &mut Optimizer,
        parameters: &ParameterGroup,
        learning_rate: f64,
        is_allowed: &Tensor,
    ) -> Result<Self> {
        if parameters.backend.uses(Kernel::Optimizer) || !Optimization::QueuedSteps.is_enabled() {
            let is_halted = !host::read::<bool>(is_allowed)?[0];
            return Ok(Self::OnHost { learning_rate, is_halted, results: Vec::new() });
        }
        optimizer.begin_queue(learning_rate, is_allowed)?;
        Ok(Self::OnDevice { records: Vec::new() })
    }

    /// Steps along an all-reduced gradient.
    pub fn push(
        &mut self,
        optimizer: &mut Optimizer,
        parameters: &mut ParameterGroup,
        gradient: &GradientBuffer,
        graphs: &Graphs,
    ) -> Result<()> {
        match self {
            Self::OnDevice { records } => {
                records.push((optimizer.queue_step(parameters, gradient, graphs)?, gradient.batch_steps()));
            }
            Self::OnHost { is_halted: true, .. } => {}
            Self::OnHost { learning_rate, is_halted, results } => {
                let result = optimizer.step(parameters, gradient, &gradient.read(&[])?, *learning_rate)?;
                *is_halted = result.skipped.is_some();
                results.push(result);
            }
        }
        Ok(())
    }

    /// Returns the results as far as the first step that was skipped, and the values of the f64 vectors in `extra`.
    /// The results mean nothing if no step was allowed.
    pub fn finish(
        self,
        optimizer: &mut Optimizer,
        gradient: &GradientBuffer,
        extra: &[Tensor],
    ) -> Result<(Vec<StepResult>, Vec<f64>)> {
        let (records, mut results) = match self {
            Self::OnDevice { records } => (records, Vec::new()),
            Self::OnHost { results, .. } => (Vec::new(), results),
        };
        let all: Vec<_> = extra.iter().chain(records.iter().map(|(record, _)| record)).collect();
        let mut extra_values = host::read(&Tensor::f_cat(&all, 0)?)?;
        let values = extra_values.split_off(extra.iter().map(Tensor::numel).sum());
        for (index, (record, batch_steps)) in records.iter().enumerate() {
            let record = gradient.parse(&values[index * record.numel()..][..record.numel()]);
            results.push(optimizer.account_for(&record, *batch_steps)?);
            if results[index].skipped.is_some() {
                break;
            }
        }
        Ok((results, extra_values))
    }
}
