//! A model's architecture. Whatever training changes is passed in.

mod causal;
mod direct;
mod file;
mod fused;
mod images;
mod layers;
mod memory;
mod own;
mod tower;

use std::{cell::RefCell, ops::Range};

use direct::Direct;
use file::EncoderFile;
pub use fused::Fused;
pub use layers::Linear;
pub use memory::Recall;
use own::OwnEncoder;
use rljob_config::settings::{Activation, Settings, Training};
use rljob_core::{
    space::Spaces,
    unrolls::{Shape, WrongSize},
};
use tch::{Device, Tensor};
use tower::Tower;

use crate::{
    census::Counted,
    error::{AgentError, Result},
    heads::{Heads, first_log_std},
    host::rows,
    normaliser::Scale,
    observations::{Image, Inputs},
    parameters::{Init, Layout, Parameters, Slot},
};

/// Far above any standard model. It turns a mistake, such as a flattened image, into an error before any allocation.
const MAX_PARAMETERS: usize = 250_000_000;
/// Small, so that the first policy is nearly uniform.
const POLICY_GAIN: f64 = 0.01;

trait Encoder: std::fmt::Debug + Send {
    fn features(&self) -> usize;

    /// If it is nothing but convolutions without padding.
    fn convolutions(&self) -> Option<(Image, &[layers::Convolution])> {
        None
    }

    /// From one stream's prepared input to `[n, features]`.
    fn forward(&self, parameters: &Parameters, activation: Activation, input: &Tensor) -> Result<Tensor>;
}

/// PyTorch's two modes. Only a user's encoder tells them apart, as with dropout or BatchNorm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Training,
    Evaluation,
}

/// What follows the parameters in published weights.
pub struct Statistics<'a> {
    pub scales: Vec<Scale>,
    pub buffers: &'a [f32],
}

/// What a network makes of `n` steps.
#[derive(Debug)]
pub struct Pass {
    /// `[outputs, n]`: logits, not yet masked, and means.
    pub policy: Tensor,
    /// `[n]`, in the units of the return normaliser.
    pub values: Tensor,
    /// `[n, state_size]`: recurrent state after each step.
    pub states: Option<Tensor>,
}

#[derive(Debug)]
pub struct Network {
    pub inputs: Inputs,
    pub heads: Heads,
    pub layout: Layout,
    pub tower: Tower,
    /// The value function's own. Its recurrent state follows the policy's.
    value_tower: Option<Tower>,
    pub policy_head: Linear,
    pub value_head: Linear,
    pub log_stds: Option<Slot>,
    pub normalises_returns: bool,
    pub has_first_defaults: bool,
    /// The checksum of the encoder's file, in halves that f32 holds exactly. Empty without one.
    pub stamp: Vec<f32>,
    _counted: Counted,
}

impl Network {
    pub fn new(settings: &Settings, spaces: &Spaces, device: Device) -> Result<Self> {
        let misfit = |cause: String| AgentError::Model(format!("the model does not fit {spaces}: {cause}"));
        spaces.check().map_err(misfit)?;
        let (model, training) = (&settings.model, &settings.training);
        let heads = Heads::new(&spaces.action);
        let file = model.encoder_file.as_ref().map(|path| {
            let fault = |cause: String| format!("model.encoderFile {path} {cause}");
            let file = EncoderFile::read(path, device).map_err(|cause| AgentError::Model(fault(cause)))?;
            Result::<_>::Ok((file.order(&spaces.observation).map_err(fault).map_err(misfit)?, file))
        });
        let file = file.transpose()?;
        let encoder = file.is_none().then_some(model.encoder);
        let inputs =
            Inputs::new(&spaces.observation, encoder, training.normalize_observations, &heads).map_err(misfit)?;

        let mut layout = Layout::default();
        let mut build = |name: &str| {
            let own = file
                .as_ref()
                .map(|(order, file)| OwnEncoder::new(&mut layout, &format!("{name}.encoder"), file, order));
            Result::<_>::Ok(Tower::new(&mut layout, name, settings, &inputs, own.transpose()?))
        };
        let tower = build("tower")?;
        let value_tower = model.separate_value.then(|| build("value_tower")).transpose()?;
        let policy_head = Linear::new(&mut layout, "policy", tower.features, heads.outputs(), POLICY_GAIN);
        let value_head = Linear::new(&mut layout, "value", tower.features, 1, 1.);
        let count = heads.log_stds();
        let first = Init::Given(Tensor::f_from_slice(&vec![first_log_std(settings, count); count])?);
        let log_stds = (count > 0).then(|| layout.add("log_std".into(), &[count], first));
        if layout.size() > MAX_PARAMETERS {
            return Err(misfit(format!(
                "it would have {} parameters, and the limit is {MAX_PARAMETERS}; make model.hidden narrower, choose \
                 another model.encoder or shrink the spaces",
                layout.size()
            )));
        }
        let normalises_returns = training.normalize_returns;
        let stamp = file
            .iter()
            .flat_map(|(_, file)| [file.checksum >> 16, file.checksum & 0xffff])
            .map(|half| half as f32)
            .collect();
        Ok(Self {
            inputs,
            heads,
            layout,
            tower,
            value_tower,
            policy_head,
            value_head,
            log_stds,
            normalises_returns,
            has_first_defaults: settings.has_first_defaults(),
            stamp,
            _counted: Counted::new(),
        })
    }

    /// For a model in f32 on a CPU.
    pub fn convolve_directly(&mut self) {
        [&mut self.tower]
            .into_iter()
            .chain(&mut self.value_tower)
            .for_each(|tower| tower.convolve_directly(&self.layout));
    }

    pub fn direct(&self) -> impl Iterator<Item = &RefCell<Direct>> {
        [&self.tower].into_iter().chain(&self.value_tower).flat_map(|tower| tower.direct.iter().flatten())
    }

    pub fn state_size(&self) -> usize {
        self.tower.state_size() + self.value_tower.as_ref().map_or(0, Tower::state_size)
    }

    /// Where the log standard deviations lie among the parameters. It is empty if there are none.
    pub fn log_std_range(&self) -> Range<usize> {
        self.log_stds.map_or(0..0, |slot| self.layout.range(slot))
    }

    /// That of the unrolls that it acts and trains on.
    pub fn shape(&self, training: &Training) -> Shape {
        Shape {
            length: training.unroll_length as usize,
            observation_bytes: self.inputs.bytes,
            action_width: self.heads.layout.width(),
            state_size: self.state_size(),
        }
    }

    /// The normaliser's channels: those of observations, and then returns.
    pub fn channels(&self) -> usize {
        self.inputs.channels + usize::from(self.normalises_returns)
    }

    /// Published weights, as the parameters and the rest.
    pub fn split<'a>(&self, weights: &'a [f32]) -> Result<(&'a [f32], Statistics<'a>)> {
        let (parameters, rest) = weights.split_at(self.layout.size().min(weights.len()));
        Ok((parameters, self.statistics(parameters.len(), rest)?))
    }

    /// `rest` came after this many `parameters`.
    pub fn statistics<'a>(&self, parameters: usize, rest: &'a [f32]) -> Result<Statistics<'a>> {
        let Some(rest) = rest.strip_suffix(self.stamp.as_slice()) else {
            return Err(AgentError::Input(
                "the weights belong to another model.encoderFile than this worker's; give all workers the same file, \
                 and leave it alone while the job runs"
                    .into(),
            ));
        };
        let scales = Scale::SIZE * self.channels();
        WrongSize::check("weights", parameters + rest.len(), self.layout.size() + scales + self.layout.buffer_size())?;
        let (scales, buffers) = rest.split_at(scales);
        Ok(Statistics { scales: Scale::unflatten(scales).collect(), buffers })
    }

    pub fn forward(
        &self,
        parameters: &Parameters,
        inputs: &[Tensor],
        recall: Option<&Recall>,
        mode: Mode,
    ) -> Result<Pass> {
        let Some(value_tower) = &self.value_tower else {
            let (features, states) = self.tower.forward(parameters, inputs, recall, mode)?;
            let both = project(parameters, &[self.policy_head, self.value_head], &features)?;
            return Ok(Pass { policy: rows(&both, 0..self.heads.outputs())?, values: both.f_select(0, -1)?, states });
        };
        let run = |tower: &Tower, head: Linear, first: usize| {
            let own = recall.map(|recall| recall.part(first, tower.state_size()));
            let (features, states) = tower.forward(parameters, inputs, own.transpose()?.as_ref(), mode)?;
            Result::<_>::Ok((project(parameters, &[head], &features)?, states))
        };
        let (policy, states) = run(&self.tower, self.policy_head, 0)?;
        let (values, value_states) = run(value_tower, self.value_head, self.tower.state_size())?;
        let states = states.zip(value_states).map(|(first, second)| Tensor::f_cat(&[first, second], 1)).transpose()?;
        Ok(Pass { policy, values: values.f_view([-1])?, states })
    }

    /// The policy's outputs and the next state. The value tower runs only if it has state to carry.
    pub fn act(
        &self,
        parameters: &Parameters,
        inputs: &[Tensor],
        recall: Option<&Recall>,
    ) -> Result<(Tensor, Option<Tensor>)> {
        if recall.is_some() {
            return self.forward(parameters, inputs, recall, Mode::Evaluation).map(|pass| (pass.policy, pass.states));
        }
        let (features, _) = self.tower.forward(parameters, inputs, None, Mode::Evaluation)?;
        Ok((project(parameters, &[self.policy_head], &features)?, None))
    }
}

/// Applies output layers in one product, giving `[outputs, n]`.
fn project(parameters: &Parameters, heads: &[Linear], features: &Tensor) -> Result<Tensor> {
    let joined = |slot: fn(&Linear) -> Slot| {
        Tensor::f_cat(&heads.iter().map(|head| &parameters[slot(head)]).collect::<Vec<_>>(), 0)
    };
    Ok(joined(|head| head.bias)?.f_unsqueeze(1)?.f_addmm(&joined(|head| head.weight)?, &features.f_tr()?)?)
}
