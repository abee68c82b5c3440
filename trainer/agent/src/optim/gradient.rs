//! The flat buffer in which micro-batches accumulate a gradient, and which ranks all-reduce.

use rljob_core::error::WrongSize;
use rljob_torch::Collective;
use tch::{Kind, Tensor};

use super::metrics::{Metric, MetricSums};
use crate::{
    backend::{Backend, Kernel},
    error::Result,
    graphs::{Graphs, Tensors, Work},
    host::{self, rows},
    kernels::vectors,
    parameters::{ParameterGroup, Slot},
};

/// The counts of steps and of padding come before the sums of the metrics.
const COUNTS: usize = 2;

/// One term of a loss.
#[derive(Debug)]
pub struct LossTerm {
    pub metric: Metric,
    /// A scalar: the sum over the steps of a micro-batch.
    pub sum: Tensor,
    /// The term's weight in the loss. With 0 the term is only reported.
    pub coefficient: f64,
}

/// Everything that the host reads from the device in one optimizer step.
#[derive(Debug)]
pub struct Readback {
    pub(super) gradient_norm: f64,
    pub(super) sums: MetricSums,
    /// The values of the further tensors that were read.
    pub extra: Vec<f64>,
}

/// Returns the norm of all values of a tensor, as one f64 on its device.
pub(super) fn norm_of(tensor: &Tensor, backend: Backend) -> Result<Tensor> {
    match backend.uses(Kernel::Optimizer) {
        true => vectors::norm(tensor),
        false => Ok(tensor.f_to_kind(Kind::Double)?.f_norm()?.f_view([1])?),
    }
}

/// The gradient of a mean loss with respect to one parameter group, followed by the sums of metrics, so that one
/// all-reduce carries both.
#[derive(Debug)]
pub struct GradientBuffer {
    buffer: Tensor,
    /// The first part of `buffer`, in the layout of the parameters.
    pub(super) gradient: Tensor,
    /// A view of `gradient` for each parameter.
    views: Vec<Tensor>,
    /// The rest of `buffer`.
    sums: Tensor,
    metrics: &'static [Metric],
    backend: Backend,
    batch_steps: usize,
}

impl GradientBuffer {
    /// `metrics` lists every metric that will be summed. If several losses are not finite, the first is reported.
    pub fn new(parameters: &ParameterGroup, metrics: &'static [Metric]) -> Result<Self> {
        let (backend, size) = (parameters.backend, parameters.size());
        let end = size + COUNTS + metrics.len();
        let buffer = Tensor::f_zeros([end as i64], (backend.kind, backend.device))?;
        let (gradient, sums) = (rows(&buffer, 0..size)?, rows(&buffer, size..end)?);
        let views = parameters.layout.views(&gradient)?;
        Ok(Self { buffer, gradient, views, sums, metrics, backend, batch_steps: 0 })
    }

    /// Starts the gradient of a mean over `batch_steps`: the steps of all ranks, padding included. The amount of padding
    /// is known only after the all-reduce, and the optimizer corrects for it.
    pub fn begin(&mut self, parameters: &ParameterGroup, batch_steps: usize) -> Result<()> {
        self.batch_steps = batch_steps;
        parameters.tape.take();
        drop(self.buffer.f_zero_()?);
        Ok(())
    }

    pub fn batch_steps(&self) -> usize {
        self.batch_steps
    }

    /// Differentiates the loss of one micro-batch with respect to `parameters`, and adds the gradient and the terms' sums.
    pub fn backward(&mut self, parameters: &ParameterGroup, terms: &[LossTerm]) -> Result<()> {
        let weighted = terms.iter().filter(|term| term.coefficient != 0.);
        let roots = weighted.map(|term| term.sum.f_mul_scalar(term.coefficient / self.batch_steps as f64));
        let roots = roots.collect::<Result<Vec<_>, _>>()?;
        let tape = parameters.tape.take();
        let leaves: Vec<_> = parameters.leaves.iter().chain(tape.iter().map(|entry| &entry.output)).collect();
        let gradients = Tensor::f_run_backward(&roots, &leaves, false, false)?;

        let _guard = tch::no_grad_guard();
        let (of_parameters, of_kernel_outputs) = gradients.split_at(self.views.len());
        for (entry, gradient) in tape.into_iter().zip(of_kernel_outputs).filter(|(_, gradient)| gradient.defined()) {
            vectors::run_backward(entry, &vectors::to_vec(&gradient.f_contiguous()?), &mut self.gradient);
        }
        for (view, gradient) in self.views.iter_mut().zip(of_parameters).filter(|(_, gradient)| gradient.defined()) {
            drop(view.f_add_(gradient)?);
        }
        let mut reported = terms.iter().filter(|term| term.metric != Metric::UNREPORTED);
        reported.try_for_each(|term| self.add_sums(term.metric, &term.sum))
    }

    /// Calls [`backward`](Self::backward) on the terms that `loss` returns, and returns its other results. A GPU replays
    /// both as one graph, so `loss` must keep the rules of [`Graphs::run`].
    pub fn differentiate<I: Tensors, O: Tensors + Send + 'static>(
        &mut self,
        (graphs, name): (&Graphs, &'static str),
        parameters: &ParameterGroup,
        inputs: &I,
        loss: impl Fn(&I) -> Result<(Vec<LossTerm>, O)>,
    ) -> Result<O> {
        let [gradient, sums] = [&self.gradient, &self.sums].map(Tensor::shallow_clone);
        graphs.run(Work { name, variant: self.batch_steps, state: &[&gradient, &sums] }, inputs, |inputs| {
            let (terms, results) = loss(inputs)?;
            self.backward(parameters, &terms)?;
            Ok(results)
        })
    }

    /// Replaces [`backward`](Self::backward) for a loss that a kernel has differentiated. `output_gradients` holds the
    /// gradients of the outputs on the tape, one after another.
    pub(crate) fn backward_from(&mut self, parameters: &ParameterGroup, mut output_gradients: &[f32]) {
        for entry in parameters.tape.take() {
            let gradient = output_gradients.split_off(..entry.output.numel()).expect("each output has a gradient");
            vectors::run_backward(entry, gradient, &mut self.gradient);
        }
    }

    /// Adds to the gradient of one parameter.
    pub(crate) fn add_gradient(&mut self, slot: Slot, gradient: &Tensor) -> Result<()> {
        drop(rows(&self.gradient, slot.range())?.f_add_(gradient)?);
        Ok(())
    }

    /// Adds the values of `sums` to the sums of consecutive metrics, starting with `first`.
    pub fn add_sums(&mut self, first: Metric, sums: &Tensor) -> Result<()> {
        let start = COUNTS + first.position_in(self.metrics);
        drop(rows(&self.sums, start..start + sums.numel())?.f_add_(sums)?);
        Ok(())
    }

    /// Records how many steps this rank has differentiated, and how many more were padding.
    pub fn set_counts(&mut self, steps: usize, padding: usize) -> Result<()> {
        for (index, count) in [steps, padding].into_iter().enumerate() {
            drop(self.sums.f_select(0, index as i64)?.f_fill_(count as f64)?);
        }
        Ok(())
    }

    pub fn all_reduce(&mut self, ranks: &mut dyn Collective) -> Result<()> {
        Ok(ranks.all_reduce(&mut self.buffer)?)
    }

    /// Reads the gradient's norm and the sums after the all-reduce. This is a step's only wait for the device, so it also
    /// reads the `extra` f64 vectors that the algorithm needs on the host.
    pub fn read(&self, extra: &[Tensor]) -> Result<Readback> {
        let summary = self.summary()?;
        Ok(self.parse(&host::read(&Tensor::f_cat(&summary.iter().chain(extra).collect::<Vec<_>>(), 0)?)?))
    }

    /// Returns the gradient's norm, and then the counts of steps and of padding with the metrics' sums, in f64.
    pub(super) fn summary(&self) -> Result<[Tensor; 2]> {
        Ok([norm_of(&self.gradient, self.backend)?, self.sums.f_to_kind(Kind::Double)?])
    }

    /// `values` start with those of a [`summary`](Self::summary).
    pub(super) fn parse(&self, values: &[f64]) -> Readback {
        let (&[gradient_norm, steps, padding], rest) = values.split_first_chunk().expect("the counts follow the norm");
        let (sums, extra) = rest.split_at(self.metrics.len());
        Readback { gradient_norm, sums: MetricSums::new(self.metrics, sums, steps, padding), extra: extra.into() }
    }

    /// Returns the sums of the loss's terms as one vector, which is empty if no metric is a loss.
    pub(super) fn losses(&self) -> Result<Tensor> {
        let losses = (COUNTS..).zip(self.metrics).filter(|(_, metric)| metric.is_loss());
        let ranges = losses.map(|(position, _)| position..position + 1).chain(std::iter::once(0..0));
        Ok(Tensor::f_cat(&ranges.map(|range| rows(&self.sums, range)).collect::<Result<Vec<_>>>()?, 0)?)
    }

    /// Returns the number of sums that follow the gradient.
    pub fn sum_count(&self) -> usize {
        COUNTS + self.metrics.len()
    }

    /// Returns the gradient and the sums on the host, for another process.
    pub fn to_host(&self) -> Result<(Vec<f32>, Vec<f64>)> {
        Ok((host::read(&self.gradient)?, host::read(&self.sums)?))
    }

    /// Fills the buffer with what [`to_host`](Self::to_host) returned for a batch of `batch_steps`.
    pub fn load(&mut self, batch_steps: usize, gradient: &[f32], sums: &[f64]) -> Result<()> {
        WrongSize::check("the gradient", gradient.len(), self.gradient.numel())?;
        self.batch_steps = batch_steps;
        self.gradient.f_copy_(&host::vector(gradient, self.backend.device)?)?;
        Ok(self.sums.f_copy_(&host::vector(sums, self.backend.device)?)?)
    }
}
