//! A batch of [transitions](rljob_replay::ItemKind::Transition) on the device.

use rljob_core::unrolls::Unrolls;
use rljob_replay::{DISCOUNT, WEIGHT};
use tch::Tensor;

use super::preprocessor::Preprocessor;
use crate::{error::Result, nn::Observations, tensors};

#[derive(Debug)]
pub struct Transitions {
    pub observations: Observations,
    pub next_observations: Observations,
    /// `[n, action_width]`.
    pub actions: Tensor,
    /// `[n]`, as are the other fields: the n-step sums of rewards.
    pub returns: Tensor,
    pub discounts: Tensor,
    pub weights: Tensor,
}

tensors!(Transitions { observations, next_observations, actions, returns, discounts, weights });

impl Transitions {
    pub fn upload(preprocessor: &Preprocessor, items: &Unrolls) -> Result<Self> {
        let every_other = |first: usize| {
            let observations = items.observations.chunks(items.schema.observation_bytes).skip(first).step_by(2);
            preprocessor.upload(&observations.collect::<Vec<_>>())
        };
        Ok(Self {
            observations: every_other(0)?,
            next_observations: every_other(1)?,
            actions: preprocessor.tensor(&items.actions)?.f_view([items.count() as i64, -1])?,
            returns: preprocessor.tensor(&items.rewards)?,
            discounts: preprocessor.tensor(items.extras.get::<f64>(DISCOUNT))?,
            weights: preprocessor.tensor(items.extras.get::<f32>(WEIGHT))?,
        })
    }

    /// Returns the targets that bootstrap from these values of the next observations.
    pub fn targets(&self, next_values: &Tensor) -> Result<Tensor> {
        Ok(self.returns.f_add(&self.discounts.f_mul(next_values)?)?)
    }
}
