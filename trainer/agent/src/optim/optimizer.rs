//! Adam and RMSProp as PyTorch defines them, with clipping and with a check for non-finite gradients.

use rljob_config::settings;
use rljob_kernels::optimizer::StepRule;
use rljob_torch::device::{AdamStep, fused_adam};
use tch::Tensor;

use super::{
    gradient::{GradientBuffer, Readback},
    metrics::{MetricSums, not_finite},
};
use crate::{
    backend::Kernel,
    error::Result,
    kernels::vectors,
    parameters::ParameterGroup,
    state_dict::{NamedTensors, StateLoader, deep_copy, numbers},
};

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

impl Optimizer {
    /// The gradient's norm is clipped to `max_norm`, unless that is 0.
    pub fn new(parameters: &ParameterGroup, settings: settings::Optimizer, max_norm: f64) -> Result<Self> {
        let (m, v) = (parameters.flat.f_zeros_like()?, parameters.flat.f_zeros_like()?);
        Ok(Self { name: parameters.qualified("optimizer"), settings, max_norm, m, v, steps: 0 })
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
        let clip = if self.max_norm > 0. { (self.max_norm / (norm + 1e-6)).min(1.) } else { 1. };
        // A gradient whose square overflows would leave infinity in `v` for good.
        let square = ((norm * clip) as f32).powi(2);
        if !square.is_finite() {
            return Ok(Some(not_finite("the gradient's squared norm", square.into(), "rewards and observations")));
        }
        self.steps += 1;
        if parameters.backend.uses(Kernel::Optimizer) {
            let rule = self.kernel_rule(clip * scale, rate);
            vectors::optimizer_step(rule, &mut parameters.flat, gradient, [&mut self.m, &mut self.v]);
        } else {
            self.step_tensors(&mut parameters.flat, &gradient.f_mul_scalar(clip * scale)?, rate)?;
        }
        Ok(None)
    }

    fn step_tensors(&mut self, parameters: &mut Tensor, gradient: &Tensor, rate: f64) -> Result<()> {
        let Self { m, v, steps, .. } = self;
        match self.settings {
            settings::Optimizer::Adam { beta1, beta2, epsilon } => {
                fused_adam(parameters, gradient, [m, v], *steps, AdamStep { rate, beta1, beta2, epsilon })?;
            }
            settings::Optimizer::RmsProp { decay, momentum, epsilon } => {
                let deviation = v.f_lerp_(&gradient.f_square()?, 1. - decay)?.f_sqrt()?.f_add_scalar_(epsilon)?;
                let velocity = m.f_mul_scalar_(momentum)?.f_addcdiv_(gradient, &deviation)?;
                drop(parameters.f_sub_(&velocity.f_mul_scalar(rate)?)?);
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
        let backend = Backend { device: Device::Cpu, kind: values.kind(), kernels };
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
