//! Acting with a small dense network, without libtorch.

use rljob_core::{
    BoxError,
    policy::{Decisions, Policy},
    seed::Key,
};
use rljob_kernels::mlp::Mlp;
use tch::Device;

use super::{
    Replica,
    sampler::{self, Choice, Sampler},
};
use crate::{
    network::{Linear, Network, Statistics},
    normaliser::Scale,
};

pub struct SmallPolicy {
    network: Network,
    mlp: Mlp,
    scales: Vec<Scale>,
    sampler: Sampler,
    inputs: Vec<f32>,
    outputs: Vec<f32>,
}

fn layers(network: &Network) -> impl Iterator<Item = &Linear> {
    network.tower.hidden.iter().chain([&network.policy_head])
}

impl SmallPolicy {
    pub fn suits(network: &Network, device: Device) -> bool {
        device == Device::Cpu && network.is_small()
    }

    /// The network must be one that [suits](Self::suits).
    pub fn new(network: Network, choice: Choice) -> Self {
        let mlp = network.mlp(&network.tower, network.policy_head.outputs);
        let (scales, sampler) = (vec![Scale::IDENTITY; network.channels()], Sampler::new(&network, choice));
        Self { network, mlp, scales, sampler, inputs: Vec::new(), outputs: Vec::new() }
    }
}

impl Replica for SmallPolicy {}

impl Policy for SmallPolicy {
    fn state_size(&self) -> usize {
        0
    }

    fn most_rows(&self) -> usize {
        4096
    }

    fn load(&mut self, weights: &[f32]) -> Result<(), BoxError> {
        let (parameters, Statistics { scales, .. }) = self.network.split(weights)?;
        self.scales = scales;
        for (index, layer) in layers(&self.network).enumerate() {
            let [weight, bias] = [layer.weight, layer.bias].map(|slot| &parameters[self.network.layout.range(slot)]);
            self.mlp.load(index, weight, bias);
        }
        self.sampler.load(&parameters[self.network.log_std_range()]);
        Ok(())
    }

    fn act(
        &mut self,
        observations: &[u8],
        keys: &[Key],
        state: &mut [f32],
        out: &mut Decisions,
    ) -> Result<(), BoxError> {
        sampler::check(&self.network, observations, keys, state)?;
        let (stream, bytes) = (&self.network.inputs.streams[0], self.network.inputs.bytes);
        self.inputs.resize(keys.len() * stream.width(), 0.);
        for (observation, row) in observations.chunks(bytes).zip(self.inputs.chunks_mut(stream.width())) {
            stream.read(observation, &self.scales, row);
        }
        self.outputs.clear();
        self.mlp.forward(&self.inputs, &mut self.outputs);
        self.sampler.sample(&self.network, observations, &mut self.outputs, keys, out);
        Ok(())
    }
}
