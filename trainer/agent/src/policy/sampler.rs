//! From a network's outputs to decisions, on the host.

use rljob_core::{actions::MASKED_LOGIT, policy::Decisions, seed::Key, unrolls::WrongSize};

use super::mode;
use crate::{heads::bounded_log_std, network::Network};

/// Whether the arguments of [`Policy::act`](rljob_core::policy::Policy::act) all have a row for each key.
pub fn check(network: &Network, observations: &[u8], keys: &[Key], state: &[f32]) -> Result<(), WrongSize> {
    WrongSize::check("observations", observations.len(), keys.len() * network.inputs.bytes)?;
    WrongSize::check("state", state.len(), keys.len() * network.state_size())
}

/// How an action is taken from its distribution.
#[derive(Clone, Copy, Debug)]
pub enum Choice {
    Draw,
    Mode,
}

#[derive(Debug)]
pub struct Sampler {
    choice: Choice,
    log_stds: Vec<f32>,
    mask: Vec<f32>,
    parameters: Vec<f32>,
}

impl Sampler {
    pub fn new(network: &Network, choice: Choice) -> Self {
        Self { choice, log_stds: vec![0.; network.heads.log_stds()], mask: Vec::new(), parameters: Vec::new() }
    }

    /// Takes the parameters behind the log standard deviations.
    pub fn load(&mut self, parameters: &[f32]) {
        for (log_std, &parameter) in self.log_stds.iter_mut().zip(parameters) {
            *log_std = bounded_log_std(parameter);
        }
    }

    /// `outputs` has a row for each observation, and is masked in place.
    pub fn sample(
        &mut self,
        network: &Network,
        observations: &[u8],
        outputs: &mut [f32],
        keys: &[Key],
        decisions: &mut Decisions,
    ) {
        let Network { inputs, heads, .. } = network;
        if let Some(mask) = &inputs.mask {
            for (observation, row) in observations.chunks(inputs.bytes).zip(outputs.chunks_mut(heads.outputs())) {
                mask.apply(observation, &mut self.mask, row, MASKED_LOGIT);
            }
        }
        if let Choice::Mode = self.choice {
            return outputs.chunks(heads.outputs()).for_each(|row| mode::decide(heads, row, &self.log_stds, decisions));
        }
        if self.log_stds.is_empty() {
            return heads.layout.sample(outputs, keys, decisions);
        }
        self.parameters.clear();
        for row in outputs.chunks(heads.outputs()) {
            for part in &heads.parts {
                self.parameters.extend_from_slice(&row[part.outputs.clone()]);
                self.parameters.extend_from_slice(&self.log_stds[part.log_stds.clone()]);
            }
        }
        heads.layout.sample(&self.parameters, keys, decisions);
    }
}
