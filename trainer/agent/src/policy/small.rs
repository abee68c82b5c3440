//! Acting with a small dense network, without libtorch.

use std::time::Duration;

use rljob_core::{
    Fault,
    mlp::{self, Mlp},
    policy::{Batching, Decisions, Policy},
    seed::Key,
};
use rljob_crds::settings::Activation;
use tch::Device;

use super::{
    Replica,
    sampler::{self, Choice, Sampler},
};
use crate::{
    network::{Linear, Network, Statistics},
    normaliser::Scale,
    observations::Form,
};

/// Past this many weights they no longer stay in a core's cache, and libtorch's blocked products are faster.
const MAX_WEIGHTS: usize = 1 << 18;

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
        device == Device::Cpu
            && network.state_size() == 0
            && network.inputs.streams.iter().all(|stream| stream.form == Form::Flat)
            && layers(network).map(|layer| network.layout.range(layer.weight).len()).sum::<usize>() <= MAX_WEIGHTS
    }

    /// The network must be one that [suits](Self::suits).
    pub fn new(network: Network, choice: Choice) -> Self {
        let activation = match network.tower.activation {
            Activation::Tanh => mlp::Activation::Tanh,
            Activation::Relu => mlp::Activation::Relu,
        };
        let mut shapes: Vec<_> = network.tower.hidden.iter().map(|layer| (layer.outputs, activation)).collect();
        shapes.push((network.policy_head.outputs, mlp::Activation::Identity));
        let mlp = Mlp::new(network.inputs.streams[0].width(), &shapes);
        let (scales, sampler) = (vec![Scale::IDENTITY; network.channels()], Sampler::new(&network, choice));
        Self { network, mlp, scales, sampler, inputs: Vec::new(), outputs: Vec::new() }
    }
}

impl Replica for SmallPolicy {}

impl Policy for SmallPolicy {
    fn state_size(&self) -> usize {
        0
    }

    /// A row costs the same in a batch of any size, so there is nothing to wait for.
    fn batching(&self) -> Batching {
        Batching { rows: 4096, wait: Duration::ZERO }
    }

    fn load(&mut self, weights: &[f32]) -> Result<(), Fault> {
        let (parameters, Statistics { scales, .. }) = self.network.split(weights)?;
        self.scales = scales;
        for (index, layer) in layers(&self.network).enumerate() {
            let [weight, bias] = [layer.weight, layer.bias].map(|slot| &parameters[self.network.layout.range(slot)]);
            self.mlp.load(index, weight, bias);
        }
        self.sampler.load(&parameters[self.network.log_std_range()]);
        Ok(())
    }

    fn act(&mut self, observations: &[u8], keys: &[Key], state: &mut [f32], out: &mut Decisions) -> Result<(), Fault> {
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
