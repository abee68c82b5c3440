//! A network with its parameters and normalisers, on one device.

use std::cell::RefCell;

use rljob_core::actions::MASKED_LOGIT;
use rljob_kernels::mlp::Convolutions;
use rljob_torch::{Collective, device};
use tch::{Device, Kind, Tensor};
use xxhash_rust::xxh3::Xxh3;

use crate::{
    distribution::{Distribution, Outputs},
    error::{AgentError, Result},
    figures::{Figures, Moments},
    heads::LOG_STD_BOUND,
    host,
    network::{Fused, Mode, Network, Pass, Recall, Statistics},
    normaliser::{Normaliser, Scale, Sums},
    observations::Observations,
    parameters::Parameters,
    snapshot::Snapshot,
    state::{self, Named, Saved},
};

/// The names of the saved arrays that are not parameters.
const MOMENTS: &str = "normalizer.moments";
const SCALES: &str = "normalizer.scales";
const BUFFERS: &str = "encoder.buffers";
const STAMP: &str = "encoder.checksum";

/// Where and how a model computes.
#[derive(Clone, Copy, Debug)]
pub struct Engine {
    pub device: Device,
    /// `Float` or `Double`.
    pub kind: Kind,
    /// Whether the optimiser, the scan over time and small networks run as plain loops, which only a CPU can. It can
    /// also run a GPU's tensor operations, and so checks them.
    pub loops: bool,
}

impl Engine {
    pub fn new(device: Device) -> Self {
        Self { device, kind: Kind::Float, loops: device == Device::Cpu }
    }
}

/// `n` steps on the device. With memory they are the present steps of whole unrolls, one after another.
#[derive(Debug)]
pub struct Sample {
    pub observations: Observations,
    /// `[n, action_width]`.
    pub actions: Tensor,
    pub recall: Option<Recall>,
}

/// What the present weights make of a [`Sample`].
#[derive(Debug)]
pub struct Evaluation<'a> {
    pub outputs: Outputs,
    pub distribution: Distribution<'a>,
    /// `[n]`: those of the actions taken.
    pub log_probs: Tensor,
    /// `[n]`, in the units of [`Model::returns`].
    pub values: Tensor,
    /// `[n, state_size]`: recurrent state after each step.
    pub states: Option<Tensor>,
}

#[derive(Debug)]
pub struct Model {
    pub network: Network,
    pub parameters: Parameters,
    /// One for each of [`Network::channels`].
    scales: Vec<Scale>,
    normaliser: Normaliser,
    pub fused: Option<RefCell<Fused>>,
    pub kind: Kind,
    pub device: Device,
    pub loops: bool,
}

impl Model {
    /// All parameters start at zero.
    pub fn new(mut network: Network, Engine { device, kind, loops }: Engine) -> Result<Self> {
        if loops && kind == Kind::Float && Convolutions::are_faster() {
            network.convolve_directly();
        }
        let parameters = Parameters::zeros(&network.layout, kind, device)?;
        let (channels, has_first_defaults) = (network.inputs.channels, network.has_first_defaults);
        let mut scales = vec![if has_first_defaults { Scale::IDENTITY } else { Scale::UNKNOWN }; channels];
        scales.resize(network.channels(), Scale::IDENTITY);
        let normaliser = Normaliser::new(channels, network.normalises_returns, has_first_defaults);
        let fused = (loops && kind == Kind::Float).then(|| Fused::new(&network)).flatten().map(RefCell::new);
        Ok(Self { network, parameters, scales, normaliser, fused, kind, device, loops })
    }

    /// The parameters, a mean and a standard deviation for each normalised channel, the buffers and the stamp.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let mut rest = Scale::flatten(&self.scales);
        rest.extend(self.parameters.buffers.agreed().iter().map(|&value| value as f32));
        rest.extend(&self.network.stamp);
        Snapshot::new(&self.parameters.flat, rest)
    }

    /// `parameters` may be on any device.
    pub fn load(&mut self, parameters: &Tensor, Statistics { scales, buffers }: Statistics<'_>) -> Result<()> {
        self.scales = scales;
        self.parameters.buffers.load(buffers)?;
        Ok(device::copy(&mut self.parameters.flat, parameters)?)
    }

    /// A copy of all that training changes, to the last bit.
    pub fn save(&self) -> Result<Named> {
        let (layout, widen) = (&self.network.layout, |values: &[f32]| values.iter().map(|&it| it.into()).collect());
        let parameters = layout.names().map(String::from).zip(layout.views(&state::copy(&self.parameters.flat)?)?);
        let others: [(_, Vec<f64>); 4] = [
            (MOMENTS, self.normaliser.state()),
            (SCALES, widen(&Scale::flatten(&self.scales))),
            (BUFFERS, self.parameters.buffers.agreed().into()),
            (STAMP, widen(&self.network.stamp)),
        ];
        Ok(parameters.chain(others.iter().filter_map(|(name, values)| state::numbers(name, values))).collect())
    }

    pub fn resume(&mut self, saved: &mut Saved<'_>) -> Result<()> {
        let (layout, narrow) = (&self.network.layout, |values: Vec<f64>| values.iter().map(|&it| it as f32).collect());
        let stamp: Vec<f32> = narrow(saved.numbers(STAMP, self.network.stamp.len())?);
        if stamp != self.network.stamp {
            return Err(AgentError::Model("it was trained with another model.encoderFile".into()));
        }
        for (name, mut view) in layout.names().zip(layout.views(&self.parameters.flat)?) {
            saved.load(name, &mut view)?;
        }
        self.normaliser.resume(&saved.numbers(MOMENTS, self.normaliser.state().len())?);
        self.scales = Scale::unflatten(&narrow(saved.numbers(SCALES, Scale::SIZE * self.scales.len())?)).collect();
        let buffers = saved.numbers(BUFFERS, layout.buffer_size())?;
        self.parameters.buffers.resume(buffers)
    }

    pub fn checksum(&self) -> Result<u64> {
        let size = self.network.layout.size();
        let mut bytes = vec![0; size * self.kind.elt_size_in_bytes()];
        self.parameters.flat.f_copy_data_u8(&mut bytes, size)?;
        let mut hash = Xxh3::new();
        hash.update(&bytes);
        hash.update(bytemuck::cast_slice(&self.normaliser.state()));
        hash.update(bytemuck::cast_slice(self.parameters.buffers.agreed()));
        hash.update(bytemuck::cast_slice(&self.network.stamp));
        Ok(hash.digest())
    }

    /// Copies numbers to the device, in the model's precision.
    pub fn tensor<T: tch::kind::Element>(&self, values: &[T]) -> Result<Tensor> {
        Ok(host::vector(values, self.device)?.f_to_kind(self.kind)?)
    }

    pub fn upload(&self, observations: &[&[u8]]) -> Result<Observations> {
        self.network.inputs.upload(observations, &self.scales, self.device)
    }

    pub fn prepare(&self, observations: &Observations) -> Result<Vec<Tensor>> {
        self.network.inputs.prepare(observations, &self.scales, self.kind)
    }

    pub fn forward(&self, observations: &Observations, recall: Option<&Recall>, mode: Mode) -> Result<Pass> {
        let inputs = self.prepare(observations)?;
        match &self.fused {
            Some(fused) => fused.borrow_mut().forward(&self.network, &self.parameters, &inputs[0], mode),
            None => self.network.forward(&self.parameters, &inputs, recall, mode),
        }
    }

    pub fn evaluate(&self, sample: &Sample, mode: Mode) -> Result<Evaluation<'_>> {
        let Pass { mut policy, values, states } = self.forward(&sample.observations, sample.recall.as_ref(), mode)?;
        if let Some(forbidden) = &sample.observations.forbidden {
            policy = policy.f_masked_fill(&forbidden.f_tr()?, f64::from(MASKED_LOGIT))?;
        }
        let log_stds = self.network.log_stds.map(|slot| {
            self.parameters[slot].f_div_scalar(LOG_STD_BOUND)?.f_tanh()?.f_mul_scalar(LOG_STD_BOUND)?.f_unsqueeze(1)
        });
        let outputs = Outputs { values: policy, log_stds: log_stds.transpose()? };
        let distribution = Distribution::new(&self.network.heads, &outputs)?;
        let log_probs = distribution.log_probs(&sample.actions)?;
        Ok(Evaluation { outputs, distribution, log_probs, values, states })
    }

    /// The units that the value head predicts in.
    pub fn returns(&self) -> Scale {
        self.scales.get(self.network.inputs.channels).copied().unwrap_or(Scale::IDENTITY)
    }

    /// The value head's predictions as returns, in f64.
    pub fn restore(&self, values: &Tensor) -> Result<Tensor> {
        let Scale { mean, deviation } = self.returns();
        let mut values = values.f_detach()?.f_to_dtype(Kind::Double, false, true)?;
        Ok(values.f_mul_scalar_(f64::from(deviation))?.f_add_scalar_(f64::from(mean))?)
    }

    /// What [`measure`](Self::measure) needs from the device. It is read along with the gradient's norm.
    pub fn gauges(&self, moments: &Moments) -> Result<Vec<Tensor>> {
        Ok([moments.0.shallow_clone()].into_iter().chain(self.parameters.buffers.flat()?).collect())
    }

    /// What the normalisers and buffers need from the steps that were trained on. It is empty if there are neither.
    pub fn measure(&self, observations: &[&[u8]], gauges: &[f64]) -> Vec<f64> {
        let (moments, buffers) = gauges.split_at(Moments::SIZE);
        let mut sums = self.network.inputs.measure(observations);
        sums.extend(self.network.normalises_returns.then(|| Figures::of(observations.len(), moments).targets()));
        [Sums::flatten(&sums), self.parameters.buffers.measure(observations.len(), buffers)].concat()
    }

    /// The numbers of values and of statistics in a gradient that an actor computes.
    pub fn gradient_size(&self) -> (usize, usize) {
        (self.network.layout.size(), Figures::SIZE + self.sums())
    }

    /// The length of what [`measure`](Self::measure) gives.
    pub fn sums(&self) -> usize {
        Sums::SIZE * self.network.channels() + self.parameters.buffers.sums()
    }

    /// Moves the normalisers and buffers by what all ranks [measured](Self::measure). This must follow training on a batch,
    /// which so sees its observations as they were when the policy acted.
    pub fn renormalise(&mut self, mut sums: Vec<f64>, ranks: &mut dyn Collective) -> Result<()> {
        if sums.is_empty() {
            return Ok(());
        }
        ranks.sum(&mut sums)?;
        let (moments, buffers) = sums.split_at(Sums::SIZE * self.network.channels());
        self.parameters.buffers.merge(buffers)?;
        let Some(scales) = self.normaliser.merge(moments) else { return Ok(()) };
        let old = self.returns();
        // The head has then met no observation, so its predictions mean nothing. Keeping them would blow its weights up
        // by the inverse of the first returns' deviation, which is tiny where rewards are sparse.
        let was_blind = self.scales.first() == Some(&Scale::UNKNOWN);
        self.scales = scales;
        if self.network.normalises_returns && !was_blind {
            self.preserve_values(old)?;
        }
        Ok(())
    }

    /// Rescales the value head so that it predicts the same returns in new units (PopArt; van Hasselt et al., 2016).
    /// Each operation rounds once, so the result is the same on every processor.
    fn preserve_values(&mut self, old: Scale) -> Result<()> {
        let (new, head) = (self.returns(), self.network.value_head);
        let ratio = f64::from(old.deviation) / f64::from(new.deviation);
        drop(self.parameters[head.weight].f_detach()?.f_mul_scalar_(ratio)?);
        drop(
            self.parameters[head.bias]
                .f_detach()?
                .f_mul_scalar_(ratio)?
                .f_add_scalar_(new.normalise(old.mean.into()))?,
        );
        Ok(())
    }
}
