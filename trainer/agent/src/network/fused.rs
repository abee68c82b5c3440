//! Small dense networks on a CPU train without libtorch, whose cost for each operation and whose `tanh` would exceed
//! their arithmetic. The loss is differentiated only as far as the network's outputs, and this takes it from there.

use rljob_kernels::mlp::{self, Mlp, Trainable};
use rljob_torch::{host_slice, host_slice_mut};
use tch::{Device, Kind, Tensor};

use super::{Linear, Mode, Network, Pass, layers::in_loops, tower::Tower};
use crate::{
    error::Result,
    host::rows,
    observations::Form,
    parameters::{Layout, Parameters},
};

/// Past this many weights they no longer stay in a core's cache, and libtorch's blocked products are faster.
const MAX_WEIGHTS: usize = 1 << 18;
/// Nor do the rows in flight, past this width.
const MAX_WIDTH: usize = 1024;

impl Network {
    /// Whether each tower is a few dense layers over flat observations.
    pub fn is_small(&self) -> bool {
        let layers = || self.tower.hidden.iter().chain([&self.policy_head]);
        self.state_size() == 0
            && self.inputs.streams.iter().all(|stream| stream.form == Form::Flat)
            && layers().map(|layer| self.layout.range(layer.weight).len()).sum::<usize>() <= MAX_WEIGHTS
            && layers().all(|layer| layer.outputs <= MAX_WIDTH)
    }

    /// A tower of a network that [is small](Self::is_small), with one more layer for so many outputs.
    pub fn mlp(&self, tower: &Tower, outputs: usize) -> Mlp {
        let activation = in_loops(tower.activation);
        let hidden = tower.hidden.iter().map(|layer| (layer.outputs, activation));
        Mlp::new(
            self.inputs.streams[0].width(),
            &hidden.chain([(outputs, mlp::Activation::Identity)]).collect::<Vec<_>>(),
        )
    }
}

/// What the backward pass needs of the forward one.
#[derive(Debug)]
struct Record {
    inputs: Tensor,
    tape: Tensor,
    outputs: Tensor,
}

/// One tower and the heads on it.
#[derive(Debug)]
struct Chain {
    mlp: Trainable,
    /// Each with its layer, and the first of that layer's outputs that are its own.
    parts: Vec<(Linear, usize, usize)>,
    outputs: usize,
    record: Option<Record>,
}

impl Chain {
    fn new(network: &Network, tower: &Tower, heads: &[Linear]) -> Self {
        let (mut parts, mut outputs): (Vec<_>, _) =
            (tower.hidden.iter().zip(0..).map(|(&part, layer)| (part, layer, 0)).collect(), 0);
        for &head in heads {
            parts.push((head, tower.hidden.len(), outputs));
            outputs += head.outputs;
        }
        Self { mlp: Trainable::new(network.mlp(tower, outputs)), parts, outputs, record: None }
    }

    /// `[outputs, n]`.
    fn forward(&mut self, layout: &Layout, parameters: &Parameters, inputs: &Tensor, mode: Mode) -> Result<Tensor> {
        let flat = host_slice::<f32>(&parameters.flat);
        for &(part, layer, first) in &self.parts {
            self.mlp.load(layer, first, &flat[layout.range(part.weight)], &flat[layout.range(part.bias)]);
        }
        let count = inputs.size2()?.0;
        let empty = |width: usize| Tensor::f_empty([width as i64, count], (Kind::Float, Device::Cpu));
        let (mut tape, mut outputs) = (empty(self.mlp.tape_width())?, empty(self.outputs)?);
        self.mlp.forward(host_slice(inputs), host_slice_mut(&mut tape), host_slice_mut(&mut outputs));
        if mode == Mode::Training {
            outputs = outputs.f_set_requires_grad(true)?;
            self.record = Some(Record { inputs: inputs.shallow_clone(), tape, outputs: outputs.shallow_clone() });
        }
        Ok(outputs)
    }
}

#[derive(Debug)]
pub struct Fused(Vec<Chain>);

impl Fused {
    pub fn new(network: &Network) -> Option<Self> {
        let (policy, value) = (network.policy_head, network.value_head);
        (network.is_small() && !network.tower.bf16).then(|| match &network.value_tower {
            None => Self(vec![Chain::new(network, &network.tower, &[policy, value])]),
            Some(tower) => {
                Self(vec![Chain::new(network, &network.tower, &[policy]), Chain::new(network, tower, &[value])])
            }
        })
    }

    /// A pass in training mode is remembered until [`backward`](Self::backward).
    pub fn forward(&mut self, network: &Network, parameters: &Parameters, inputs: &Tensor, mode: Mode) -> Result<Pass> {
        let outputs = self.0.iter_mut().map(|chain| chain.forward(&network.layout, parameters, inputs, mode));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        let values = outputs[outputs.len() - 1].f_select(0, -1)?;
        Ok(Pass { policy: rows(&outputs[0], 0..network.heads.outputs())?, values, states: None })
    }

    /// What autograd must differentiate by, beside the parameters.
    pub fn leaves(&self) -> Vec<Tensor> {
        self.0.iter().filter_map(|chain| Some(chain.record.as_ref()?.outputs.shallow_clone())).collect()
    }

    /// Adds to `sums`, which has the layout of the parameters. `gradients` are those of the policy's outputs and then
    /// of the values: of the [`leaves`](Self::leaves), one after another.
    pub fn backward(&mut self, layout: &Layout, mut gradients: &[f32], sums: &mut [f32]) {
        for chain in &mut self.0 {
            let Some(Record { inputs, tape, outputs }) = chain.record.take() else { continue };
            let own = gradients.split_off(..outputs.numel()).expect("a gradient for each output");
            chain.mlp.backward(host_slice(&inputs), host_slice(&tape), own);
            for &(part, layer, first) in &chain.parts {
                let places = [part.weight, part.bias].map(|slot| layout.range(slot));
                let [weight, bias] = sums.get_disjoint_mut(places).expect("a layout's arrays do not overlap");
                chain.mlp.add_gradient(layer, first, weight, bias);
            }
        }
    }
}
