//! The goal autoencoder, which maps the world model's recurrent vectors to discrete codes and back.

use rljob_config::settings::Dimensions;
use tch::Tensor;

use crate::{
    algorithms::world_model::{Categoricals, Mlp, NetworkBuilder},
    error::Result,
    parameters::ParameterGroup,
};

pub const CODE: Categoricals = Categoricals { variables: 8, classes: 8 };

pub struct GoalAutoencoder {
    encoder: Mlp,
    decoder: Mlp,
}

impl GoalAutoencoder {
    pub fn new(builder: &mut NetworkBuilder, Dimensions { recurrent, width, layers, .. }: Dimensions) -> Self {
        Self {
            encoder: builder.mlp("goal_encoder", recurrent, width, layers, Some((CODE.size(), 1.))),
            decoder: builder.mlp("goal_decoder", CODE.size(), width, layers, Some((recurrent, 0.1))),
        }
    }

    pub fn decode(&self, parameters: &ParameterGroup, code: &Tensor) -> Result<Tensor> {
        self.decoder.forward(parameters, code)
    }

    /// Encodes and decodes each row of `h`. Returns the squared errors, `[n, recurrent]`, and the code's probabilities.
    pub fn reconstruct(&self, parameters: &ParameterGroup, h: &Tensor, uniform: &Tensor) -> Result<[Tensor; 2]> {
        let probabilities = CODE.probabilities(&self.encoder.forward(parameters, h)?)?;
        let decoded = self.decode(parameters, &CODE.sample(&probabilities, Some(uniform))?)?;
        Ok([decoded.f_sub(h)?.f_square()?, probabilities])
    }
}

/// Returns the entropy of each variable of a code, `[n, variables]`, as a fraction of its greatest.
pub fn relative_entropies(probabilities: &Tensor) -> Result<Tensor> {
    let sums = probabilities.f_mul(&probabilities.f_log()?)?.f_sum_dim_intlist(2, false, None)?;
    Ok(sums.f_div_scalar(-(CODE.classes as f64).ln())?)
}

/// Returns the worker's reward for each row: 1 at its goal, and less with another direction or length.
pub fn similarity(goals: &Tensor, h: &Tensor) -> Result<Tensor> {
    let dot = |left: &Tensor, right: &Tensor| left.f_mul(right)?.f_sum_dim_intlist(1, false, None);
    Ok(dot(goals, h)?.f_div(&dot(goals, goals)?.f_maximum(&dot(h, h)?)?.f_clamp_min(1e-24)?)?)
}
