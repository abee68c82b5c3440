//! The learnt weight of the entropy bonus. It is one number whose gradient follows from the batch's mean
//! log-probability, so it lives on the host and needs no all-reduce of its own.

use rljob_config::settings::{self, Training};
use rljob_core::seed::Key;
use rljob_torch::SingleRank;
use tch::{Device, Kind, Tensor};

use crate::{
    backend::Backend,
    error::Result,
    optim::{LossTerm, Metric, TrainedGroup},
    parameters::{Init, Layout, ParameterGroup, Slot},
};

const LOSS: Metric = Metric::loss("losses/alpha_loss", "the temperature's loss", "observations");

pub struct Temperature {
    pub group: TrainedGroup,
    logarithm: Slot,
    target_entropy: f64,
}

impl Temperature {
    pub fn new(sac: &settings::Sac, training: &Training, action_width: usize) -> Result<Self> {
        let mut layout = Layout::default();
        let initial = Init::Given(Tensor::f_from_slice(&[sac.initial_temperature.ln()])?);
        let logarithm = layout.add("logarithm".into(), &[1], initial);
        let backend = Backend { kind: Kind::Double, ..Backend::new(Device::Cpu) };
        let mut parameters = ParameterGroup::zeros("temperature", layout, backend)?;
        parameters.initialize(Key(0))?;
        let target_entropy = sac.target_entropy.unwrap_or(-(action_width as f64));
        Ok(Self { group: TrainedGroup::new(parameters, &[LOSS], training)?, logarithm, target_entropy })
    }

    pub fn value(&self) -> Result<f64> {
        Ok(self.group.parameters.flat.f_double_value(&[0])?.exp())
    }

    /// Lowers the temperature if the policy's `entropy` is above the target, and raises it otherwise. Returns the loss.
    pub fn step(&mut self, entropy: f64, learning_rate: f64) -> Result<(String, f64)> {
        self.group.begin(1)?;
        let sum = self.group.parameters[self.logarithm].f_sum(None)?.f_mul_scalar(entropy - self.target_entropy)?;
        self.group.backward(&[LossTerm { metric: LOSS, sum, coefficient: 1. }])?;
        Ok(self.group.step(1, learning_rate, Vec::new(), &mut SingleRank)?.0.sums.report(LOSS))
    }
}
