//! The part of a network between the observations and the output layers.

use std::cell::OnceCell;

use rljob_config::settings::{Activation, Memory, Precision, Settings};
use rljob_core::space::Spaces;
use rljob_torch::device::autocast_bf16;
use tch::{Device, Tensor};

use super::{
    causal::CausalConv,
    encoder::{Encoder, Identity, Mode},
    encoder_file::EncoderFile,
    heads::Heads,
    images::{NatureCnn, Resnet},
    layers::{HIDDEN_GAIN, Linear, activate},
    observations::{InputLayout, StreamKind},
    recurrent::{Recurrent, Sequences},
    user_encoder::UserEncoder,
};
use crate::{
    backend::{Backend, Kernel},
    error::{AgentError, Result},
    export::{self, UserEncoderCall},
    kernels::{convolutions::ConvolutionKernel, mlp::MlpSpec, recurrent::RecurrentKernel},
    parameters::{Layout, ParameterGroup},
};

/// This limit is far above any standard model. It turns a mistake, such as a flattened image, into an error before
/// anything is allocated.
const MAX_PARAMETERS: usize = 250_000_000;

/// Fails if `layout` is too large to be meant.
pub fn check_parameter_count(layout: &Layout, spaces: &Spaces) -> Result<()> {
    if layout.size() <= MAX_PARAMETERS {
        return Ok(());
    }
    let cause = format!(
        "it would have {} parameters, and the limit is {MAX_PARAMETERS}; make model.hidden narrower, choose another \
         model.encoder or shrink the spaces",
        layout.size()
    );
    Err(AgentError::model_mismatch(spaces, &cause))
}

/// The layers of a torso after its encoders.
#[derive(Clone, Copy, Debug)]
pub struct TorsoShape<'a> {
    /// The widths of the dense layers. With `None`, they follow the encoder.
    pub hidden: Option<&'a [u32]>,
    /// The widths and the activation that follow a flat observation by default.
    pub flat_default: (&'a [u32], Activation),
    pub memory: Memory,
}

/// Builds any number of torsos from the job's `model` settings.
pub struct TorsoBuilder<'a> {
    pub settings: &'a Settings,
    pub inputs: InputLayout,
    /// The user's encoder file, with the order in which it takes the leaves.
    file: Option<(EncoderFile, Vec<usize>)>,
}

impl<'a> TorsoBuilder<'a> {
    /// Fails if the settings do not fit the spaces.
    pub fn new(settings: &'a Settings, spaces: &Spaces, device: Device) -> Result<Self> {
        let mismatch = |cause: String| AgentError::model_mismatch(spaces, &cause);
        spaces.check().map_err(mismatch)?;
        let mut file = None;
        if let Some(path) = &settings.model.encoder_file {
            let describe = |cause: String| format!("model.encoderFile {path} {cause}");
            let read = EncoderFile::read(path, device).map_err(describe).map_err(AgentError::Model)?;
            let order = read.order(&spaces.observation).map_err(describe).map_err(mismatch)?;
            file = Some((read, order));
        }
        let encoder = file.is_none().then_some(settings.model.encoder);
        let heads = Heads::new(&spaces.action);
        let inputs = InputLayout::new(&spaces.observation, encoder, settings.training.normalize_observations, &heads);
        Ok(Self { settings, inputs: inputs.map_err(mismatch)?, file })
    }

    /// Returns the CRC-32 of the user's encoder file, in two halves that f32 holds exactly. It is empty without such a file.
    pub fn encoder_checksum(&self) -> Vec<f32> {
        let halves = self.file.iter().flat_map(|(file, _)| [file.checksum >> 16, file.checksum & 0xffff]);
        halves.map(|half| half as f32).collect()
    }

    /// Adds the parameters of a new torso to `layout`, with names that start with `name`.
    pub fn build(&self, layout: &mut Layout, name: &str) -> Result<Torso> {
        let model = &self.settings.model;
        let shape = TorsoShape {
            hidden: model.hidden.as_deref(),
            flat_default: (&[64, 64], Activation::Tanh),
            memory: model.memory,
        };
        self.build_shaped(layout, name, shape)
    }

    /// Like [`build`](Self::build), for an agent that arranges the layers after the encoders in its own way.
    pub fn build_shaped(&self, layout: &mut Layout, name: &str, shape: TorsoShape<'_>) -> Result<Torso> {
        let model = &self.settings.model;
        let user_encoder = match &self.file {
            Some((file, order)) => Some(UserEncoder::new(layout, &format!("{name}.encoder"), file, order)?),
            None => None,
        };
        let mut encoders: Vec<Box<dyn Encoder>> = Vec::new();
        for (index, stream) in self.inputs.streams.iter().enumerate() {
            let name = format!("{name}.encoder.{index}");
            encoders.push(match stream.kind {
                StreamKind::Raw => continue,
                StreamKind::Flat => Box::new(Identity(stream.width())),
                StreamKind::Nature(image) => Box::new(NatureCnn::new(layout, &name, image)),
                StreamKind::Resnet(image) => Box::new(Resnet::new(layout, &name, image)),
                StreamKind::Causal(series) => Box::new(CausalConv::new(layout, &name, series)),
            });
        }
        let (default_widths, default_activation): (&[u32], _) = match self.inputs.streams[0].kind {
            StreamKind::Raw => (&[], Activation::Relu),
            StreamKind::Flat => shape.flat_default,
            StreamKind::Nature(_) => (&[512], Activation::Relu),
            StreamKind::Resnet(_) => (&[256], Activation::Relu),
            StreamKind::Causal(_) => (&[128], Activation::Relu),
        };
        let encoded: usize = encoders.iter().map(|encoder| encoder.features()).sum();
        let mut features = encoded + user_encoder.as_ref().map_or(0, |encoder| encoder.features);
        let mut hidden = Vec::new();
        for (index, &width) in shape.hidden.unwrap_or(default_widths).iter().enumerate() {
            hidden.push(Linear::new(layout, &format!("{name}.hidden.{index}"), features, width as usize, HIDDEN_GAIN));
            features = width as usize;
        }
        let memory =
            Recurrent::new(layout, &format!("{name}.memory"), shape.memory, features, model.memory_size as usize);
        Ok(Torso {
            kernels: encoders.iter().map(|_| OnceCell::new()).collect(),
            recurrent_kernel: OnceCell::new(),
            is_flat: self.inputs.streams.iter().all(|stream| stream.kind == StreamKind::Flat),
            encoders,
            user_encoder,
            hidden,
            activation: model.activation.unwrap_or(default_activation),
            features: memory.as_ref().map_or(features, |memory| memory.size),
            memory,
            bf16: self.settings.training.precision == Precision::Bf16,
        })
    }
}

/// Encoders, then dense layers over their features, then an optional recurrent layer. There is either one built-in
/// encoder for each stream of the observation, or one user's encoder for all of them.
#[derive(Debug)]
pub struct Torso {
    encoders: Vec<Box<dyn Encoder>>,
    /// The kernel of each encoder, built when it is first used.
    kernels: Vec<OnceCell<Option<ConvolutionKernel>>>,
    recurrent_kernel: OnceCell<Option<RecurrentKernel>>,
    /// Whether the whole observation is one flat vector.
    is_flat: bool,
    user_encoder: Option<UserEncoder>,
    hidden: Vec<Linear>,
    activation: Activation,
    memory: Option<Recurrent>,
    /// The number of output features.
    pub features: usize,
    /// Whether it computes in bfloat16. The recurrent layer never does, since its state would lose a little at each step.
    pub bf16: bool,
}

impl Torso {
    pub fn state_size(&self) -> usize {
        self.memory.as_ref().map_or(0, Recurrent::state_size)
    }

    /// Returns the features `[n, features]` and, with memory, the state after each step.
    pub fn forward(
        &self,
        parameters: &ParameterGroup,
        inputs: &[Tensor],
        sequences: Option<&Sequences>,
        mode: Mode,
    ) -> Result<(Tensor, Option<Tensor>)> {
        if let Some(sequences) = sequences.filter(|sequences| sequences.positions.is_none())
            && let Some(kernel) = self.recurrent_kernel.get_or_init(|| self.as_recurrent_kernel(parameters.backend))
        {
            let (features, states) = kernel.forward(parameters, &inputs[0], sequences, mode == Mode::Training)?;
            return Ok((features, Some(states)));
        }
        let feedforward = || self.dense(parameters, self.encode(parameters, inputs, mode)?);
        let features = match self.bf16 {
            true => autocast_bf16(inputs[0].device(), feedforward)??.f_to_kind(inputs[0].f_kind()?)?,
            false => feedforward()?,
        };
        self.recur(parameters, features, sequences)
    }

    /// Like [`forward`](Self::forward) in evaluation mode, for a trace. The output of a user's encoder is given.
    pub fn forward_traced(
        &self,
        parameters: &ParameterGroup,
        inputs: &[Tensor],
        user_features: Option<&Tensor>,
        sequences: Option<&Sequences>,
    ) -> Result<(Tensor, Option<Tensor>)> {
        let encoded = match user_features {
            Some(features) => features.shallow_clone(),
            None => self.encode(parameters, inputs, Mode::Evaluation)?,
        };
        self.recur(parameters, self.dense(parameters, encoded)?, sequences)
    }

    fn encode(&self, parameters: &ParameterGroup, inputs: &[Tensor], mode: Mode) -> Result<Tensor> {
        if let Some(encoder) = &self.user_encoder {
            return encoder.forward(parameters, inputs, mode);
        }
        let uses_kernels = !self.bf16 && parameters.backend.uses(Kernel::Convolutions);
        let mut encoded = Vec::new();
        for ((encoder, kernel), input) in self.encoders.iter().zip(&self.kernels).zip(inputs) {
            let kernel = uses_kernels.then(|| kernel.get_or_init(|| encoder.kernel(self.activation)).as_ref());
            encoded.push(match kernel.flatten() {
                Some(kernel) => kernel.forward(parameters, input, mode == Mode::Training)?,
                None => encoder.forward(parameters, self.activation, input)?,
            });
        }
        Ok(if encoded.len() == 1 { encoded.swap_remove(0) } else { Tensor::f_cat(&encoded, 1)? })
    }

    fn dense(&self, parameters: &ParameterGroup, mut features: Tensor) -> Result<Tensor> {
        for layer in &self.hidden {
            features = activate(self.activation, layer.forward(parameters, &features)?)?;
        }
        Ok(features)
    }

    fn recur(
        &self,
        parameters: &ParameterGroup,
        features: Tensor,
        sequences: Option<&Sequences>,
    ) -> Result<(Tensor, Option<Tensor>)> {
        let Some((memory, sequences)) = self.memory.as_ref().zip(sequences) else { return Ok((features, None)) };
        let (features, states) = memory.forward(parameters, &features, sequences)?;
        Ok((features, Some(states)))
    }

    /// Returns the kernel that `backend` uses in place of this whole torso, if there is one.
    fn as_recurrent_kernel(&self, backend: Backend) -> Option<RecurrentKernel> {
        let (cell, maps) = self.memory.as_ref().filter(|_| self.is_flat && !self.bf16)?.slots();
        let layers: Vec<_> = self.hidden.iter().map(Linear::slots).chain(maps).collect();
        let weights = layers.iter().map(|[weight, _]| weight.range().len()).sum();
        let is_used = backend.uses(Kernel::Recurrent { weights });
        is_used.then(|| RecurrentKernel::new(self.encoders[0].features(), layers, self.activation, cell))
    }

    /// Describes this torso and its `heads` to the MLP kernel. Returns `None` unless it has only dense layers.
    pub(crate) fn as_mlp(&self, heads: &[Linear]) -> Option<MlpSpec> {
        (self.is_flat && self.memory.is_none()).then(|| MlpSpec {
            inputs: self.encoders[0].features(),
            hidden: self.hidden.iter().map(Linear::slots).collect(),
            activation: self.activation,
            heads: heads.iter().map(Linear::slots).collect(),
        })
    }

    /// Describes the call of the user's encoder to the exporter, if the torso has one. `prepare` maps the leaves of an
    /// observation to the torso's inputs.
    pub fn user_encoder_call(
        &self,
        parameters: &ParameterGroup,
        spaces: &Spaces,
        prepare: impl Fn(&[Tensor]) -> Result<Vec<Tensor>>,
    ) -> Result<Option<UserEncoderCall>> {
        let Some(encoder) = &self.user_encoder else { return Ok(None) };
        let leaf_widths = export::leaf_widths(spaces);
        let inputs = export::trace_function(&leaf_widths, |leaves| {
            let prepared = prepare(leaves)?;
            Ok(Tensor::f_cat(&encoder.order.iter().map(|&leaf| &prepared[leaf]).collect::<Vec<_>>(), 1)?)
        })?;
        let widths = encoder.order.iter().map(|&leaf| leaf_widths[leaf]).collect();
        Ok(Some(UserEncoderCall { inputs, widths, tensors: encoder.tensors(parameters)?, features: encoder.features }))
    }
}
