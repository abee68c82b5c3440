//! The flat buffer that micro-batches add to and ranks reduce.

use rljob_torch::{Collective, host_slice, host_slice_mut};
use tch::Tensor;

use crate::{
    error::Result,
    figures::{Figure, Figures, Moments},
    host::{self, rows},
    model::Model,
};

/// One term of a loss. With a cost of zero it is only reported.
#[derive(Debug)]
pub struct Term {
    pub figure: Figure,
    /// A scalar: the sum over a micro-batch's steps.
    pub sum: Tensor,
    pub cost: f64,
}

/// The gradient of a mean loss, followed by [`Figures`], so that one all-reduce carries both.
#[derive(Debug)]
pub struct Accumulator {
    buffer: Tensor,
    /// The part of `buffer` in the layout of the parameters.
    pub values: Tensor,
    /// The rest of it.
    pub figures: Tensor,
    views: Vec<Tensor>,
    /// What the sums are divided by: the steps on all ranks together. How many of them are absent is known only
    /// after the all-reduce, and the optimiser corrects for it.
    pub steps: usize,
}

impl Accumulator {
    pub fn new(model: &Model) -> Result<Self> {
        let size = model.network.layout.size();
        let buffer = Tensor::f_zeros([(size + Figures::SIZE) as i64], (model.kind, model.device))?;
        let (values, figures) = (rows(&buffer, 0..size)?, rows(&buffer, size..size + Figures::SIZE)?);
        Ok(Self { views: model.network.layout.views(&values)?, buffer, values, figures, steps: 0 })
    }

    /// Starts on a mean over `steps`.
    pub fn begin(&mut self, steps: usize) -> Result<()> {
        self.steps = steps;
        drop(self.buffer.f_zero_()?);
        Ok(())
    }

    /// Differentiates one micro-batch's loss.
    pub fn add(&mut self, model: &Model, terms: &[Term]) -> Result<()> {
        let counted = terms.iter().filter(|term| term.cost != 0.);
        let roots = counted.map(|term| term.sum.f_mul_scalar(term.cost / self.steps as f64));
        let roots = roots.collect::<Result<Vec<_>, _>>()?;
        // Where passes did without libtorch, autograd stops at their outputs.
        let (direct, features): (Vec<_>, Vec<_>) =
            model.network.direct().filter_map(|it| Some((it, it.borrow().leaf()?))).unzip();
        let outputs = model.fused.as_ref().map(|fused| fused.borrow().leaves()).unwrap_or_default();
        let leaves: Vec<_> = model.parameters.leaves.iter().chain(&features).chain(&outputs).collect();
        let gradients = Tensor::f_run_backward(&roots, &leaves, false, false)?;
        let _guard = tch::no_grad_guard();
        let dense = |(gradient, leaf): (&Tensor, &&Tensor)| {
            if gradient.defined() { gradient.f_contiguous() } else { leaf.f_zeros_like() }
        };
        let rest = gradients.iter().zip(&leaves).skip(self.views.len()).map(dense).collect::<Result<Vec<_>, _>>()?;
        for (direct, gradient) in direct.iter().zip(&rest) {
            direct.borrow_mut().backward(host_slice(gradient), host_slice_mut(&mut self.values));
        }
        if let Some(fused) = &model.fused {
            let by_output = rest.iter().map(host_slice::<f32>).collect::<Vec<_>>().concat();
            fused.borrow_mut().backward(&model.network.layout, &by_output, host_slice_mut(&mut self.values));
        }
        for (view, gradient) in self.views.iter_mut().zip(&gradients).filter(|pair| pair.1.defined()) {
            drop(view.f_add_(gradient)?);
        }
        for term in terms {
            drop(self.figures.f_select(0, term.figure as i64)?.f_add_(&term.sum)?);
        }
        Ok(())
    }

    /// Says how many of this rank's steps were present, and how many were padding.
    pub fn count(&mut self, present: usize, absent: usize) -> Result<()> {
        for (figure, count) in [(Figure::Steps, present), (Figure::Absent, absent)] {
            drop(self.figures.f_select(0, figure as i64)?.f_fill_(count as f64)?);
        }
        Ok(())
    }

    pub fn note(&mut self, moments: &Moments) -> Result<()> {
        drop(rows(&self.figures, Figures::SIZE - Moments::SIZE..Figures::SIZE)?.f_add_(&moments.0)?);
        Ok(())
    }

    pub fn reduce(&mut self, ranks: &mut dyn Collective) -> Result<()> {
        Ok(ranks.all_reduce(&mut self.buffer)?)
    }

    /// The gradient and the figures, on the host.
    pub fn export(&self) -> Result<(Vec<f32>, Vec<f64>)> {
        Ok((host::read(&self.values)?, host::read(&self.figures)?))
    }

    /// Takes the place of [`begin`](Self::begin) and all that follows it, for a gradient from elsewhere.
    pub fn import(&mut self, steps: usize, values: &[f32], figures: &[f64]) -> Result<()> {
        self.steps = steps;
        self.values.f_copy_(&host::vector(values, self.buffer.device())?)?;
        Ok(self.figures.f_copy_(&host::vector(figures, self.buffer.device())?)?)
    }
}
