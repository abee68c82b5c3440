//! Adam and RMSProp as PyTorch defines them, with clipping and with a check for non-finite gradients.

use rljob_config::settings;
use rljob_kernels::optimizer::StepRule;
use rljob_torch::device::{AdamSettings, StepScalars, fused_adam};
use tch::{Kind, Tensor};

use super::{
    gradient::{GradientBuffer, Readback},
    metrics::{MetricSums, not_finite},
};
use crate::{
    backend::Kernel,
    error::Result,
    graphs::{Graphs, Work},
    kernels::vectors,
    parameters::ParameterGroup,
    state_dict::{NamedTensors, StateLoader, deep_copy, numbers},
};

/// PyTorch adds this to the gradient's norm when it clips.
const CLIP_EPSILON: f64 = 1e-6;

/// The result of one step. It is the same on all ranks.
#[derive(Debug)]
pub struct StepResult {
    /// The sums over all ranks.
    pub sums: MetricSums,
    /// The norm before clipping. It is `None` if all steps were padding, in which case nothing has changed.
    pub gradient_norm: Option<f64>,
    /// The reason, if the step was skipped because something was not finite.
    pub skipped: Option<String>,
}

/// The optimizer of one parameter group. Every rank steps its own copy of the parameters.
#[derive(Debug)]
pub struct Optimizer {
    /// The prefix of its arrays in a state dict.
    name: String,
    settings: settings::Optimizer,
    max_norm: f64,
    /// The first moment with Adam, and the momentum buffer with RMSProp.
    m: Tensor,
    /// The running mean of the squared gradient.
    v: Tensor,
    steps: u64,
    /// For steps that the device decides: the learning rate, the number of steps, and 1 once a step has been skipped.
    controls: Tensor,
}

/// Calls `step` with the factor that makes the gradient that of a mean, and with that gradient's norm, unless the batch is
/// all padding or a term of its loss is not finite. `step` returns the reason if it skips the step itself.
pub(super) fn step_if_finite(
    readback: &Readback,
    batch_steps: usize,
    step: impl FnOnce(f64, f64) -> Result<Option<String>>,
) -> Result<StepResult> {
    let sums = readback.sums.clone();
    sums.check_steps(batch_steps)?;
    if sums.steps == 0. {
        return Ok(StepResult { sums, gradient_norm: None, skipped: None });
    }
    // The loss was divided by all steps, and its mean is over those that are not padding.
    let scale = batch_steps as f64 / sums.steps;
    let norm = readback.gradient_norm * scale;
    let skipped = match sums.non_finite_loss() {
        None => step(scale, norm)?,
        reason => reason,
    };
    Ok(StepResult { sums, gradient_norm: Some(norm), skipped })
}

fn overflow_reason(square: f64) -> String {
    not_finite("the gradient's squared norm", square, "rewards and observations")
}

impl Optimizer {
    /// The gradient's norm is clipped to `max_norm`, unless that is 0.
    pub fn new(parameters: &ParameterGroup, settings: settings::Optimizer, max_norm: f64) -> Result<Self> {
        let (m, v) = (parameters.flat.f_zeros_like()?, parameters.flat.f_zeros_like()?);
        let controls = Tensor::f_zeros([3], (Kind::Double, m.device()))?;
        Ok(Self { name: parameters.qualified("optimizer"), settings, max_norm, m, v, steps: 0, controls })
    }

    /// Returns a copy of the optimizer's state.
    pub fn state_dict(&self) -> Result<NamedTensors> {
        let name = &self.name;
        let mut state = vec![(format!("{name}.m"), deep_copy(&self.m)?), (format!("{name}.v"), deep_copy(&self.v)?)];
        state.extend(numbers(&format!("{name}.steps"), &[self.steps as f64]));
        Ok(state)
    }

    pub fn load_state_dict(&mut self, loader: &mut StateLoader<'_>) -> Result<()> {
        let name = &self.name;
        loader.load(&format!("{name}.m"), &mut self.m)?;
        loader.load(&format!("{name}.v"), &mut self.v)?;
        self.steps = loader.numbers(&format!("{name}.steps"), 1)?[0] as u64;
        Ok(())
    }

    /// Steps along an all-reduced gradient, unless it or a term of its loss is not finite. A NaN or an infinity on any
    /// rank survives the sum, so all ranks skip together.
    pub fn step(
        &mut self,
        parameters: &mut ParameterGroup,
        gradient: &GradientBuffer,
        readback: &Readback,
        learning_rate: f64,
    ) -> Result<StepResult> {
        step_if_finite(readback, gradient.batch_steps(), |scale, norm| {
            self.clip_and_step(parameters, &gradient.gradient, scale, norm, learning_rate)
        })
    }

    /// Steps along `scale * gradient`, whose norm is `norm`. Returns the reason if it skips the step.
    fn clip_and_step(
        &mut self,
        parameters: &mut ParameterGroup,
        gradient: &Tensor,
        scale: f64,
        norm: f64,
        rate: f64,
    ) -> Result<Option<String>> {
        let clip = if self.max_norm > 0. { (self.max_norm / (norm + CLIP_EPSILON)).min(1.) } else { 1. };
        // A gradient whose square overflows would leave infinity in `v` for good.
        let square = ((norm * clip) as f32).powi(2);
        if !square.is_finite() {
            return Ok(Some(overflow_reason(square.into())));
        }
        self.steps += 1;
        if parameters.backend.uses(Kernel::Optimizer) {
            let rule = self.kernel_rule(clip * scale, rate);
            vectors::optimizer_step(rule, &mut parameters.flat, gradient, [&mut self.m, &mut self.v]);
        } else {
            let count = Tensor::f_full([], self.steps as f64, (Kind::Float, gradient.device()))?;
            let scalars = StepScalars { rate: Tensor::from(rate), count, withheld: None };
            self.step_tensors(&mut parameters.flat, &gradient.f_mul_scalar(clip * scale)?, &scalars)?;
        }
        Ok(None)
    }

    /// Begins a series of [`queue_step`](Self::queue_step). None of them is taken unless the scalar `is_allowed` is true.
    pub(super) fn begin_queue(&mut self, learning_rate: f64, is_allowed: &Tensor) -> Result<()> {
        let [mut rate, mut steps, mut halted] = self.split_controls()?;
        drop((rate.f_fill_(learning_rate)?, steps.f_fill_(self.steps as f64)?));
        Ok(halted.f_copy_(&is_allowed.f_logical_not()?)?)
    }

    fn split_controls(&self) -> Result<[Tensor; 3]> {
        Ok(self.controls.f_unbind(0)?.try_into().expect("there are three controls"))
    }

    /// Does on the device what [`step`](Self::step) decides on the host. After a skipped step, no more are taken. Returns
    /// the record that [`account_for`](Self::account_for) needs.
    pub(super) fn queue_step(
        &mut self,
        parameters: &mut ParameterGroup,
        gradient: &GradientBuffer,
        graphs: &Graphs,
    ) -> Result<Tensor> {
        let [rate, count, halted] = self.split_controls()?;
        let state = [&parameters.flat, &self.m, &self.v, &count, &halted].map(Tensor::shallow_clone);
        let work = Work { name: "the optimizer", variant: gradient.batch_steps(), state: &state.each_ref() };
        graphs.run(work, &(), |()| {
            let batch_steps = gradient.batch_steps() as f64;
            let [norm, sums] = gradient.summary()?;
            let (steps, padding) = (sums.f_get(0)?, sums.f_get(1)?);
            let mut factor = steps.f_full_like(batch_steps)?.f_div(&steps)?;
            if self.max_norm > 0. {
                let divisor = norm.f_get(0)?.f_mul(&factor)?.f_add_scalar(CLIP_EPSILON)?;
                factor = factor.f_mul(&divisor.f_full_like(self.max_norm)?.f_div(&divisor)?.f_clamp_max(1.)?)?;
            }
            let square = norm.f_mul(&factor)?.f_to_kind(Kind::Float)?.f_square()?.f_to_kind(Kind::Double)?;
            let is_finite = Tensor::f_cat(&[&square, &gradient.losses()?], 0)?.f_isfinite()?.f_all()?;
            let is_valid = is_finite.f_logical_and(&steps.f_add(&padding)?.f_eq(batch_steps)?)?;
            // A minibatch that is all padding takes no step, and does not stop the later ones.
            let is_skipped = is_valid.f_logical_or(&steps.f_eq(0.)?)?.f_logical_not()?;
            drop(halted.shallow_clone().f_logical_or_(&is_skipped)?);
            let is_taken = is_valid.f_logical_and(&halted.f_logical_not()?)?;
            let scalars = StepScalars {
                rate: rate.shallow_clone(),
                count: count.shallow_clone().f_add_(&is_taken)?.f_to_kind(Kind::Float)?,
                withheld: Some(is_taken.f_logical_not()?.f_to_kind(Kind::Float)?),
            };
            self.step_tensors(&mut parameters.flat, &gradient.gradient.f_mul(&factor)?, &scalars)?;
            Ok(Tensor::f_cat(&[norm, sums, square, is_taken.f_to_kind(Kind::Double)?.f_view([1])?], 0)?)
        })
    }

    /// Returns the result of a queued step, given its record and the number of steps in its batch.
    pub(super) fn account_for(&mut self, record: &Readback, batch_steps: usize) -> Result<StepResult> {
        let &[square, taken] = &record.extra[..] else { unreachable!("a record ends with these two") };
        step_if_finite(record, batch_steps, |_, _| {
            self.steps += taken as u64;
            Ok((taken == 0.).then(|| overflow_reason(square)))
        })
    }

    fn step_tensors(&mut self, parameters: &mut Tensor, gradient: &Tensor, scalars: &StepScalars) -> Result<()> {
        let Self { m, v, .. } = self;
        match self.settings {
            settings::Optimizer::Adam { beta1, beta2, epsilon } => {
                fused_adam(parameters, gradient, [m, v], scalars, AdamSettings { beta1, beta2, epsilon })?;
            }
            settings::Optimizer::RmsProp { decay, momentum, epsilon } => {
                let squares = v.f_lerp(&gradient.f_square()?, 1. - decay)?;
                let velocity =
                    m.f_mul_scalar(momentum)?.f_addcdiv_(gradient, &squares.f_sqrt()?.f_add_scalar_(epsilon)?)?;
                let moved = parameters.f_sub(&velocity.f_mul(&scalars.rate)?)?;
                for (old, new) in [(v, squares), (m, velocity), (parameters, moved)] {
                    match &scalars.withheld {
                        Some(withheld) => old.f_copy_(&old.f_where_self(&withheld.f_ne(0.)?, &new)?)?,
                        None => old.f_copy_(&new)?,
                    }
                }
            }
        }
        Ok(())
    }

    fn kernel_rule(&self, gradient_scale: f64, rate: f64) -> StepRule {
        match self.settings {
            settings::Optimizer::Adam { beta1, beta2, epsilon } => {
                StepRule::adam(gradient_scale, rate, [beta1, beta2], epsilon, self.steps)
            }
            settings::Optimizer::RmsProp { decay, momentum, epsilon } => {
                StepRule::rms_prop(gradient_scale, rate, decay, momentum, epsilon)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rljob_core::seed::Key;
    use tch::{Device, Kind};

    use super::*;
    use crate::{
        backend::Backend,
        parameters::{Init, Layout},
    };

    const ADAM: settings::Optimizer = settings::Optimizer::Adam { beta1: 0.8, beta2: 0.95, epsilon: 1e-3 };
    const RMSPROP: settings::Optimizer = settings::Optimizer::RmsProp { decay: 0.9, momentum: 0.5, epsilon: 1e-3 };

    fn group(values: Tensor, kernels: bool) -> ParameterGroup {
        let backend = Backend { kind: values.kind(), kernels, ..Backend::new(Device::Cpu) };
        let mut layout = Layout::default();
        layout.add("values".into(), &[values.numel()], Init::Given(values));
        let mut group = ParameterGroup::zeros("", layout, backend).unwrap();
        group.initialize(Key(0)).unwrap();
        group
    }

    #[test]
    fn the_kernel_takes_the_same_steps_as_the_tensor_operations() {
        for settings in [ADAM, RMSPROP] {
            for (kind, tolerance) in [(Kind::Float, 1e-6), (Kind::Double, 1e-14)] {
                let [kernel, tensors] = [true, false].map(|kernels| {
                    let mut rng = Key(2).rng();
                    let mut random = || Tensor::from_slice(&[(); 37].map(|()| rng.normal())).to_kind(kind);
                    let mut parameters = group(random(), kernels);
                    let mut optimizer = Optimizer::new(&parameters, settings, 6.).unwrap();
                    let mut buffer = GradientBuffer::new(&parameters, &[]).unwrap();
                    for _ in 0..8 {
                        let gradient = random();
                        buffer.gradient.copy_(&gradient);
                        let norm = buffer.read(&[]).unwrap().gradient_norm;
                        assert!((norm - gradient.to_kind(Kind::Double).norm().double_value(&[])).abs() < 1e-12);
                        assert_eq!(optimizer.clip_and_step(&mut parameters, &gradient, 1., norm, 0.01).unwrap(), None);
                    }
                    parameters.flat
                });
                assert!(
                    kernel.allclose(&tensors, 0., tolerance, false),
                    "{settings:?} in {kind:?}: edit rljob_kernels::optimizer too"
                );
            }
        }
    }

    #[test]
    fn a_gradient_whose_square_overflows_is_skipped_unless_it_is_clipped() {
        for (max_norm, skipped) in [(0., true), (1., false)] {
            let mut parameters = group(Tensor::from_slice(&[0f32]), true);
            let mut optimizer = Optimizer::new(&parameters, ADAM, max_norm).unwrap();
            let gradient = Tensor::from_slice(&[1e30f32]);
            let reason = optimizer.clip_and_step(&mut parameters, &gradient, 1., 1e30, 0.1).unwrap();
            assert_eq!((reason.is_some(), parameters.flat.double_value(&[0]) == 0.), (skipped, skipped));
            assert!(optimizer.v.double_value(&[0]).is_finite());
        }
    }
}
