//! Everything between observations and the output layers.

use std::cell::RefCell;

use rljob_config::settings::{Activation, Precision, Settings};
use rljob_torch::device::in_bf16;
use tch::Tensor;

use super::{
    Encoder, Mode,
    causal::CausalConv,
    direct::Direct,
    images::{NatureCnn, Resnet},
    layers::{HIDDEN_GAIN, Linear, activate, in_loops},
    memory::{Recall, Recurrent},
    own::OwnEncoder,
};
use crate::{
    error::Result,
    observations::{Form, Inputs},
    parameters::{Layout, Parameters},
};

/// Passes the flattened leaves on as they are.
#[derive(Debug)]
struct Flat(usize);

impl Encoder for Flat {
    fn features(&self) -> usize {
        self.0
    }

    fn forward(&self, _: &Parameters, _: Activation, input: &Tensor) -> Result<Tensor> {
        Ok(input.shallow_clone())
    }
}

/// An encoder for each stream or a user's own for all, dense layers over their features, and then memory.
#[derive(Debug)]
pub struct Tower {
    encoders: Vec<Box<dyn Encoder>>,
    /// What can take each encoder's place on one thread.
    pub direct: Vec<Option<RefCell<Direct>>>,
    pub own: Option<OwnEncoder>,
    pub hidden: Vec<Linear>,
    pub activation: Activation,
    memory: Option<Recurrent>,
    pub features: usize,
    /// For all but the memory, whose state would lose a little at each step.
    pub bf16: bool,
}

impl Tower {
    pub fn new(
        layout: &mut Layout,
        name: &str,
        Settings { model: settings, training, .. }: &Settings,
        inputs: &Inputs,
        own: Option<OwnEncoder>,
    ) -> Self {
        let mut encoders: Vec<Box<dyn Encoder>> = Vec::new();
        for (index, stream) in inputs.streams.iter().enumerate() {
            let name = format!("{name}.encoder.{index}");
            encoders.push(match stream.form {
                Form::Raw => continue,
                Form::Flat => Box::new(Flat(stream.width())),
                Form::Nature(image) => Box::new(NatureCnn::new(layout, &name, image)),
                Form::Resnet(image) => Box::new(Resnet::new(layout, &name, image)),
                Form::Causal(series) => Box::new(CausalConv::new(layout, &name, series)),
            });
        }
        let (widths, activation): (&[u32], _) = match inputs.streams[0].form {
            Form::Raw => (&[], Activation::Relu),
            Form::Flat => (&[64, 64], Activation::Tanh),
            Form::Nature(_) => (&[512], Activation::Relu),
            Form::Resnet(_) => (&[256], Activation::Relu),
            Form::Causal(_) => (&[128], Activation::Relu),
        };
        let encoded = encoders.iter().map(|encoder| encoder.features()).chain(own.as_ref().map(|own| own.features));
        let (mut hidden, mut features) = (Vec::new(), encoded.sum());
        for (index, &width) in settings.hidden.as_deref().unwrap_or(widths).iter().enumerate() {
            hidden.push(Linear::new(layout, &format!("{name}.hidden.{index}"), features, width as usize, HIDDEN_GAIN));
            features = width as usize;
        }
        let size = settings.memory_size as usize;
        let memory = Recurrent::new(layout, &format!("{name}.memory"), settings.memory, features, size);
        let features = memory.as_ref().map_or(features, |memory| memory.size);
        let (activation, bf16) = (settings.activation.unwrap_or(activation), training.precision == Precision::Bf16);
        Self { encoders, direct: Vec::new(), own, hidden, activation, memory, features, bf16 }
    }

    pub fn convolve_directly(&mut self, layout: &Layout) {
        let plain = self.encoders.iter().map(|encoder| encoder.convolutions().filter(|_| !self.bf16));
        let direct = |(image, layers)| RefCell::new(Direct::new(layout, image, layers, in_loops(self.activation)));
        self.direct = plain.map(|plain| plain.map(direct)).collect();
    }

    pub fn state_size(&self) -> usize {
        self.memory.as_ref().map_or(0, Recurrent::state_size)
    }

    /// The features `[n, features]` and, with memory, the state after each step.
    pub fn forward(
        &self,
        parameters: &Parameters,
        inputs: &[Tensor],
        recall: Option<&Recall>,
        mode: Mode,
    ) -> Result<(Tensor, Option<Tensor>)> {
        let encode = || self.encode(parameters, inputs, mode);
        let features =
            if self.bf16 { in_bf16(inputs[0].device(), encode)??.f_to_kind(inputs[0].f_kind()?)? } else { encode()? };
        let Some((memory, recall)) = self.memory.as_ref().zip(recall) else { return Ok((features, None)) };
        let (features, states) = memory.forward(parameters, &features, recall)?;
        Ok((features, Some(states)))
    }

    fn encode(&self, parameters: &Parameters, inputs: &[Tensor], mode: Mode) -> Result<Tensor> {
        let encoded = self.encoders.iter().zip(inputs).enumerate().map(|(index, (encoder, input))| {
            match self.direct.get(index).and_then(Option::as_ref).filter(|_| tch::get_num_threads() == 1) {
                Some(direct) => direct.borrow_mut().forward(parameters, input, mode),
                None => encoder.forward(parameters, self.activation, input),
            }
        });
        let own = self.own.as_ref().map(|own| own.forward(parameters, inputs, mode));
        let mut encoded = encoded.chain(own).collect::<Result<Vec<_>>>()?;
        let mut features = if encoded.len() == 1 { encoded.swap_remove(0) } else { Tensor::f_cat(&encoded, 1)? };
        for layer in &self.hidden {
            features = activate(self.activation, layer.forward(parameters, &features)?)?;
        }
        Ok(features)
    }
}
