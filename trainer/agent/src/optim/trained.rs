//! A parameter group together with its gradient and its optimizer.

use rljob_config::settings::Training;
use rljob_torch::Collective;
use tch::Tensor;

use super::{
    gradient::{GradientBuffer, LossTerm},
    metrics::Metric,
    optimizer::{Optimizer, StepResult},
};
use crate::{error::Result, parameters::ParameterGroup};

#[derive(Debug)]
pub struct TrainedGroup {
    pub parameters: ParameterGroup,
    pub gradient: GradientBuffer,
    pub optimizer: Optimizer,
}

impl TrainedGroup {
    /// `metrics` lists every term that [`backward`](Self::backward) will be given.
    pub fn new(parameters: ParameterGroup, metrics: &'static [Metric], training: &Training) -> Result<Self> {
        let gradient = GradientBuffer::new(&parameters, metrics)?;
        let optimizer = Optimizer::new(&parameters, training.optimizer, training.max_grad_norm)?;
        Ok(Self { parameters, gradient, optimizer })
    }

    /// Starts the gradient of a mean over this many samples on all ranks together.
    pub fn begin(&mut self, batch_samples: usize) -> Result<()> {
        self.gradient.begin(&self.parameters, batch_samples)
    }

    pub fn backward(&mut self, terms: &[LossTerm]) -> Result<()> {
        self.gradient.backward(&self.parameters, terms)
    }

    /// Sums the gradient of this rank's `samples` over all ranks, takes one step, and averages any buffers. Also returns
    /// the values of the f64 vectors in `extra`, which it reads in the step's only wait for the device.
    pub fn step(
        &mut self,
        samples: usize,
        learning_rate: f64,
        mut extra: Vec<Tensor>,
        ranks: &mut dyn Collective,
    ) -> Result<(StepResult, Vec<f64>)> {
        self.gradient.set_counts(samples, 0)?;
        self.gradient.all_reduce(ranks)?;
        let extra_count = extra.iter().map(Tensor::numel).sum();
        extra.extend(self.parameters.buffers.flat()?);
        let mut readback = self.gradient.read(&extra)?;
        let step = self.optimizer.step(&mut self.parameters, &self.gradient, &readback, learning_rate)?;

        let buffers = &mut self.parameters.buffers;
        let mut sums = buffers.weighted_sums(samples, &readback.extra.split_off(extra_count));
        if step.skipped.is_none() && !sums.is_empty() {
            ranks.sum(&mut sums)?;
            buffers.merge(&sums)?;
        }
        buffers.reset_local()?;
        Ok((step, readback.extra))
    }
}
