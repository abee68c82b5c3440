//! The recurrent state-space model: how a latent state follows from the one before, an action and an observation.

use rljob_config::settings::Dimensions;
use tch::Tensor;

use super::{
    actions::ActionHeads,
    categoricals::Categoricals,
    coders::{Encoder, input_layout},
    layers::{BLOCKS, BlockLinear, Linear, Mlp, NetworkBuilder, Norm},
};
use crate::{error::Result, interface::Job, nn::InputLayout, parameters::ParameterGroup};

/// The latent states of `n` environments.
#[derive(Debug)]
pub struct Latent {
    /// `[n, recurrent]`.
    pub h: Tensor,
    /// `[n, latents * classes]`: each variable is one-hot.
    pub z: Tensor,
}

impl Latent {
    /// Returns what the heads, the actor and the critic read.
    pub fn features(&self) -> Result<Tensor> {
        Ok(Tensor::f_cat(&[&self.h, &self.z], 1)?)
    }
}

#[derive(Debug)]
pub struct Perception {
    pub dimensions: Dimensions,
    pub latents: Categoricals,
    pub inputs: InputLayout,
    pub actions: ActionHeads,
    pub encoder: Encoder,
    /// The embeddings of `h`, of `z` and of the action, which every block of `h` reads.
    embeddings: [Mlp; 3],
    from_embeddings: Linear,
    from_own_block: BlockLinear,
    norm: Norm,
    gates: BlockLinear,
    posterior: Mlp,
}

impl Perception {
    pub fn new(builder: &mut NetworkBuilder, job: Job<'_>, dimensions: Dimensions) -> Result<Self> {
        let Dimensions { recurrent, width, latents, classes, .. } = dimensions;
        let actions = ActionHeads::new(job.spaces, job.settings.algorithm.name())?;
        let inputs = input_layout(job.spaces, &actions.0)?;
        let encoder = Encoder::new(builder, &inputs, dimensions);
        let sizes = [("h", recurrent), ("z", latents * classes), ("action", actions.feature_count())];
        let fan_in = 3 * width + recurrent / BLOCKS;
        let gain = ((3 * width) as f64 / fan_in as f64).sqrt();
        Ok(Self {
            embeddings: sizes.map(|(name, size)| builder.mlp(&format!("dynamics.{name}"), size, width, 1, None)),
            from_embeddings: builder.linear("dynamics.embeddings", 3 * width, recurrent, gain),
            from_own_block: builder.block_linear("dynamics.blocks", recurrent, recurrent, fan_in),
            norm: builder.norm("dynamics", &[recurrent]),
            gates: builder.block_linear("dynamics.gates", recurrent, 3 * recurrent, recurrent),
            posterior: builder.mlp("posterior", recurrent + encoder.outputs, width, 1, Some((latents * classes, 1.))),
            dimensions,
            latents: Categoricals { variables: latents, classes },
            inputs,
            actions,
            encoder,
        })
    }

    pub fn feature_count(&self) -> usize {
        self.dimensions.recurrent + self.dimensions.latents * self.dimensions.classes
    }

    /// A policy's recurrent state begins with `h`, the [packed](Categoricals::pack) `z`, and the features of its last
    /// action. All zeros stand for the start of an episode.
    pub fn state_size(&self) -> usize {
        self.dimensions.recurrent + self.latents.variables + self.actions.feature_count()
    }

    /// Splits a policy's state into the latent state, the features of the last action, and the rest.
    pub fn unpack_state(&self, state: &Tensor) -> Result<(Latent, Tensor, Tensor)> {
        let (h_end, end) = (self.dimensions.recurrent as i64, self.state_size() as i64);
        let z_end = h_end + self.latents.variables as i64;
        let part = |start, end| state.f_slice(1, start, end, 1);
        let latent = Latent { h: part(0, Some(h_end))?, z: self.latents.unpack(&part(h_end, Some(z_end))?)? };
        Ok((latent, part(z_end, Some(end))?, part(end, None)?))
    }

    /// Returns the next `h`.
    pub fn advance(&self, parameters: &ParameterGroup, latent: &Latent, action_features: &Tensor) -> Result<Tensor> {
        let inputs = self.embeddings.iter().zip([&latent.h, &latent.z, action_features]);
        let embedded = inputs.map(|(mlp, input)| mlp.forward(parameters, input)).collect::<Result<Vec<_>>>()?;
        let shared = self.from_embeddings.forward(parameters, &Tensor::f_cat(&embedded, 1)?)?;
        let hidden =
            self.norm.activate(parameters, &self.from_own_block.forward(parameters, &latent.h)?.f_add(&shared)?)?;

        let recurrent = self.dimensions.recurrent as i64;
        let block = [-1, BLOCKS as i64, recurrent / BLOCKS as i64];
        let gates = self.gates.forward(parameters, &hidden)?.f_view([-1, block[1], 3, block[2]])?.f_unbind(2)?;
        let [reset, candidate, update] = &gates[..] else { unreachable!("there are three gates") };
        let candidate = reset.f_sigmoid()?.f_mul(candidate)?.f_tanh()?;
        let h = latent.h.f_reshape(block)?;
        let change = candidate.f_sub(&h)?.f_mul(&update.f_sub_scalar(1.)?.f_sigmoid()?)?;
        Ok(h.f_add(&change)?.f_reshape([-1, recurrent])?)
    }

    /// Returns the probabilities of `z` once the encoder has seen the observation.
    pub fn posterior(&self, parameters: &ParameterGroup, h: &Tensor, encoded: &Tensor) -> Result<Tensor> {
        self.latents.probabilities(&self.posterior.forward(parameters, &Tensor::f_cat(&[h, encoded], 1)?)?)
    }
}
