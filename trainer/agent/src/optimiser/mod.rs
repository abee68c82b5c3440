//! What follows the all-reduce: the checks, the clipping and the step.
//!
//! Every rank does this to its own copy of the parameters, and the copies must stay the same to the last bit.
//! libtorch's CPU kernels round differently with the vector width and the number of threads, so CPU ranks use
//! plain loops instead.

mod loops;
mod tensors;

use rljob_config::settings::{Optimizer, Training};
use tch::{Kind, Tensor};

use crate::{
    error::Result,
    figures::{Figure, Figures, not_finite},
    gradient::Accumulator,
    host,
    model::Model,
    state::{self, Named, Saved},
};

/// One step, which follows PyTorch's optimisers.
#[derive(Clone, Copy, Debug)]
struct Step {
    optimizer: Optimizer,
    /// From 1.
    count: u64,
    rate: f64,
    /// What the gradient is multiplied by first.
    clip: f64,
}

/// Running averages, in the layout of the parameters.
#[derive(Debug)]
struct State {
    m: Tensor,
    v: Tensor,
}

/// All that the host hears from the device in one step.
#[derive(Debug)]
pub struct Reading {
    norm: f64,
    figures: Figures,
    /// This rank's own.
    pub gauges: Vec<f64>,
}

/// What came of a step. It is the same on all ranks.
#[derive(Debug, Default)]
pub struct Outcome {
    /// Summed over all ranks.
    pub figures: Figures,
    /// Before clipping. `None` if all steps were absent, which leaves nothing to learn from.
    pub norm: Option<f64>,
    /// The cause, if nothing was changed.
    pub skipped: Option<String>,
}

/// Steps one flat group of parameters.
#[derive(Debug)]
pub struct Optimiser {
    settings: Optimizer,
    max_norm: f64,
    state: State,
    steps: u64,
    loops: bool,
}

impl Optimiser {
    pub fn new(training: &Training, model: &Model) -> Result<Self> {
        let parameters = &model.parameters.flat;
        let state = State { m: parameters.f_zeros_like()?, v: parameters.f_zeros_like()? };
        Ok(Self { settings: training.optimizer, max_norm: training.max_grad_norm, state, steps: 0, loops: model.loops })
    }

    /// A copy of its state, in arrays whose names start with `name`.
    pub fn save(&self, name: &str) -> Result<Named> {
        let (m, v) = (state::copy(&self.state.m)?, state::copy(&self.state.v)?);
        let steps = state::numbers(&format!("{name}.steps"), &[self.steps as f64]);
        Ok([(format!("{name}.m"), m), (format!("{name}.v"), v)].into_iter().chain(steps).collect())
    }

    pub fn restore(&mut self, name: &str, saved: &mut Saved<'_>) -> Result<()> {
        saved.load(&format!("{name}.m"), &mut self.state.m)?;
        saved.load(&format!("{name}.v"), &mut self.state.v)?;
        self.steps = saved.numbers(&format!("{name}.steps"), 1)?[0] as u64;
        Ok(())
    }

    /// The step's one wait for the device. `gradient` must already be reduced. `gauges` are vectors of f64.
    pub fn read(&self, gradient: &Accumulator, gauges: &[Tensor]) -> Result<Reading> {
        let norm = if self.loops { loops::norm } else { tensors::norm };
        let own = [norm(&gradient.values)?, gradient.figures.f_to_kind(Kind::Double)?];
        let values = host::read(&Tensor::f_cat(&own.iter().chain(gauges).collect::<Vec<_>>(), 0)?)?;
        let (figures, gauges) = values[1..].split_first_chunk().expect("the figures follow the norm");
        Ok(Reading { norm: values[0], figures: Figures(*figures), gauges: gauges.into() })
    }

    pub fn step(
        &mut self,
        parameters: &mut Tensor,
        gradient: &Accumulator,
        reading: &Reading,
        rate: f64,
    ) -> Result<Outcome> {
        let Reading { norm, figures, .. } = *reading;
        figures.check_steps(gradient.steps)?;
        if figures[Figure::Steps] == 0. {
            return Ok(Outcome { figures, norm: None, skipped: None });
        }
        let scale = gradient.steps as f64 / figures[Figure::Steps];
        let norm = norm * scale;
        // A NaN or an infinity on any rank survives the sum, so all ranks see it.
        let skipped = match figures.fault() {
            None => self.descend(parameters, &gradient.values, scale, norm, rate)?,
            fault => fault,
        };
        Ok(Outcome { figures, norm: Some(norm), skipped })
    }

    /// Steps along `scale` times `gradient`, a product whose norm is `norm`.
    fn descend(
        &mut self,
        parameters: &mut Tensor,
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
        let (step, state) =
            (Step { optimizer: self.settings, count: self.steps, rate, clip: clip * scale }, &mut self.state);
        if self.loops {
            loops::apply(step, parameters, gradient, state)
        } else {
            tensors::apply(step, parameters, gradient, state)?
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use rljob_core::seed::Key;

    use super::*;

    const ADAM: Optimizer = Optimizer::Adam { beta1: 0.8, beta2: 0.95, epsilon: 1e-3 };
    const RMSPROP: Optimizer = Optimizer::RmsProp { decay: 0.9, momentum: 0.5, epsilon: 1e-3 };

    fn optimiser(settings: Optimizer, max_norm: f64, parameters: &Tensor, loops: bool) -> Optimiser {
        let state = State { m: parameters.zeros_like(), v: parameters.zeros_like() };
        Optimiser { settings, max_norm, state, steps: 0, loops }
    }

    #[test]
    fn the_gpu_path_takes_the_same_steps_as_the_loops() {
        for (settings, kind, tolerance) in [ADAM, RMSPROP]
            .into_iter()
            .flat_map(|settings| [(settings, Kind::Float, 1e-6), (settings, Kind::Double, 1e-14)])
        {
            let [loops, tensors] = [(true, loops::norm as fn(&_) -> _), (false, tensors::norm)].map(|(loops, norm)| {
                let mut rng = Key(2).rng();
                let mut random = || Tensor::from_slice(&[(); 37].map(|()| rng.normal())).to_kind(kind);
                let mut parameters = random();
                let mut optimiser = optimiser(settings, 6., &parameters, loops);
                for _ in 0..8 {
                    let gradient = random();
                    let norm = norm(&gradient).unwrap().double_value(&[0]);
                    assert!((norm - gradient.to_kind(Kind::Double).norm().double_value(&[])).abs() < 1e-12);
                    assert_eq!(optimiser.descend(&mut parameters, &gradient, 1., norm, 0.01).unwrap(), None);
                }
                parameters
            });
            assert!(loops.allclose(&tensors, 0., tolerance, false), "{settings:?} in {kind:?}");
        }
    }

    #[test]
    fn a_gradient_whose_square_overflows_is_skipped_unless_it_is_clipped() {
        for (max_norm, skipped) in [(0., true), (1., false)] {
            let mut parameters = Tensor::from_slice(&[0f32]);
            let mut optimiser = optimiser(ADAM, max_norm, &parameters, true);
            let cause = optimiser.descend(&mut parameters, &Tensor::from_slice(&[1e30f32]), 1., 1e30, 0.1).unwrap();
            assert_eq!((cause.is_some(), parameters.double_value(&[0]) == 0.), (skipped, skipped));
            assert!(optimiser.state.v.double_value(&[0]).is_finite());
        }
    }
}
