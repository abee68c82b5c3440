//! The actor-critic network with its parameters and its normalizer, on one device.

use rljob_core::{
    actions::{LOG_STD_BOUND, MASKED_LOGIT},
    unrolls::Unrolls,
};
use rljob_torch::{Collective, device};
use tch::Tensor;
use xxhash_rust::xxh3::Xxh3;

use super::network::{Network, NetworkOutput};
use crate::{
    backend::Backend,
    error::Result,
    graphs::Graphs,
    host,
    interface::{Job, Warning},
    kernels::mlp::MlpKernel,
    nn::{Distribution, DistributionParameters, Mode, MomentSums, Normalizer, Observations, Row, Scale, Sequences},
    parameters::ParameterGroup,
    snapshot::{Snapshot, Statistics},
    state_dict::{NamedTensors, StateLoader, encoder_checksum_entry},
    tensors,
};

/// `n` steps on the device. With memory, they are whole unrolls without their padding, one after another.
#[derive(Debug)]
pub struct DeviceSteps {
    pub observations: Observations,
    /// `[n, action_width]`.
    pub actions: Tensor,
    pub sequences: Option<Sequences>,
}

tensors!(DeviceSteps { observations, actions, sequences });

/// The model's outputs for some [`DeviceSteps`], under the current weights.
#[derive(Debug)]
pub struct Evaluation<'a> {
    pub parameters: DistributionParameters,
    pub distribution: Distribution<'a>,
    /// `[n]`: the log-probabilities of the actions that were taken.
    pub log_probs: Tensor,
    /// `[n]`, in the units of [`Normalizer::return_scale`].
    pub values: Tensor,
    /// `[n, state_size]`: the recurrent state after each step.
    pub states: Option<Tensor>,
}

#[derive(Debug)]
pub struct Model {
    pub network: Network,
    pub parameters: ParameterGroup,
    pub normalizer: Normalizer,
    pub backend: Backend,
    /// One kernel for each torso, if the backend replaces [`Network::forward`].
    pub mlp_kernels: Option<Vec<MlpKernel>>,
    pub graphs: Graphs,
}

impl Model {
    /// All parameters start at zero.
    pub fn new(job: Job<'_>, backend: Backend) -> Result<Self> {
        let (network, layout) = Network::new(job, backend.device)?;
        let parameters = ParameterGroup::zeros("", layout, backend)?;
        let normalizer =
            Normalizer::new(network.inputs.channels, network.normalizes_returns, job.settings.has_first_defaults());
        let uses_kernel = !network.torso.bf16 && network.policy_mlp().is_some_and(|mlp| backend.uses(mlp.kernel()));
        let mlp_kernels = network.mlps().filter(|_| uses_kernel).map(|mlps| mlps.iter().map(MlpKernel::new).collect());
        Ok(Self { network, parameters, normalizer, backend, mlp_kernels, graphs: Graphs::new(job.settings, backend) })
    }

    /// Copies numbers to the device, in the type of the parameters.
    pub fn tensor<T: tch::kind::Element>(&self, values: &[T]) -> Result<Tensor> {
        Ok(host::vector(values, self.backend.device)?.f_to_kind(self.backend.kind)?)
    }

    pub fn upload(&self, observations: &[Row<'_>]) -> Result<Observations> {
        self.network.inputs.upload_rows(observations, &self.normalizer.scales, self.backend.device)
    }

    /// Returns the input of each encoder.
    pub fn prepare(&self, observations: &Observations) -> Result<Vec<Tensor>> {
        self.network.inputs.prepare(observations, self.backend)
    }

    pub fn forward(
        &self,
        observations: &Observations,
        sequences: Option<&Sequences>,
        mode: Mode,
    ) -> Result<NetworkOutput> {
        let inputs = self.prepare(observations)?;
        let Some(kernels) = &self.mlp_kernels else {
            return self.network.forward(&self.parameters, &inputs, sequences, mode);
        };
        let outputs = kernels.iter().map(|kernel| kernel.forward(&self.parameters, &inputs[0], mode == Mode::Training));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        let values = outputs[outputs.len() - 1].f_select(0, -1)?;
        Ok(NetworkOutput { policy: host::rows(&outputs[0], 0..self.network.heads.outputs())?, values, states: None })
    }

    /// Masks the policy's `[outputs, n]` outputs, and adds the bounded log standard deviations.
    pub fn distribution_parameters(
        &self,
        mut policy: Tensor,
        forbidden: Option<&Tensor>,
    ) -> Result<DistributionParameters> {
        if let Some(forbidden) = forbidden {
            policy = policy.f_masked_fill(&forbidden.f_tr()?, f64::from(MASKED_LOGIT))?;
        }
        let log_stds = self.network.log_stds.map(|slot| {
            self.parameters[slot].f_div_scalar(LOG_STD_BOUND)?.f_tanh()?.f_mul_scalar(LOG_STD_BOUND)?.f_unsqueeze(1)
        });
        Ok(DistributionParameters { values: policy, log_stds: log_stds.transpose()? })
    }

    pub fn evaluate(&self, steps: &DeviceSteps, mode: Mode) -> Result<Evaluation<'_>> {
        let NetworkOutput { policy, values, states } =
            self.forward(&steps.observations, steps.sequences.as_ref(), mode)?;
        let parameters = self.distribution_parameters(policy, steps.observations.forbidden.as_ref())?;
        let distribution = Distribution::new(&self.network.heads, &parameters)?;
        let log_probs = distribution.log_probs(&steps.actions)?;
        Ok(Evaluation { parameters, distribution, log_probs, values, states })
    }

    /// Returns this rank's sums for [`update_statistics`](Self::update_statistics). `targets` are the sums of its value
    /// targets, and `buffers` the values of its encoder's buffers.
    pub fn statistic_sums(&self, observations: &[Row<'_>], targets: MomentSums, buffers: &[f64]) -> Vec<f64> {
        let mut sums = self.network.inputs.moment_sums_of_rows(observations);
        sums.extend(self.network.normalizes_returns.then_some(targets));
        [MomentSums::flatten(&sums), self.parameters.buffers.weighted_sums(observations.len(), buffers)].concat()
    }

    /// Returns the length of the [`statistic_sums`](Self::statistic_sums).
    pub fn statistic_count(&self) -> usize {
        MomentSums::SIZE * self.network.channels() + self.parameters.buffers.sum_count()
    }

    /// All-reduces the sums, and updates the normalizer and the buffers with them. Call it after training on a batch, so
    /// that training normalizes observations as the policy did.
    pub fn update_statistics(&mut self, mut sums: Vec<f64>, ranks: &mut dyn Collective) -> Result<()> {
        if sums.is_empty() {
            return Ok(());
        }
        ranks.sum(&mut sums)?;
        let (moments, buffers) = sums.split_at(MomentSums::SIZE * self.network.channels());
        self.parameters.buffers.merge(buffers)?;
        let old_scale = self.normalizer.return_scale();
        // Until the normalizer has statistics, all observations read as 0 and the value head's predictions mean nothing.
        // Preserving them would multiply its weights by the inverse deviation of the first returns, which is huge where
        // rewards are sparse.
        let had_statistics = self.normalizer.scales.first() != Some(&Scale::UNKNOWN);
        if self.normalizer.merge(moments).is_some() && self.network.normalizes_returns && had_statistics {
            self.preserve_values(old_scale)?;
        }
        Ok(())
    }

    /// Rescales the value head so that it predicts the same returns in the new units (PopArt; van Hasselt et al., 2016).
    /// Each operation rounds once, so the result is the same on every processor.
    fn preserve_values(&mut self, old: Scale) -> Result<()> {
        let new = self.normalizer.return_scale();
        let head = self.network.value_head;
        let ratio = f64::from(old.deviation) / f64::from(new.deviation);
        drop(self.parameters[head.weight].f_detach()?.f_mul_scalar_(ratio)?);
        drop(
            self.parameters[head.bias]
                .f_detach()?
                .f_mul_scalar_(ratio)?
                .f_add_scalar_(new.normalize(old.mean.into()))?,
        );
        Ok(())
    }

    pub fn warnings(&self, unrolls: &Unrolls) -> Vec<Warning> {
        self.network.inputs.warnings(&unrolls.observations)
    }

    /// Returns the weights for policies. The parameters are followed by the normalizer's scales, the buffers and the
    /// encoder's checksum.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let statistics = Statistics::flatten(&self.normalizer.scales, &self.parameters, &self.network.encoder_checksum);
        Snapshot::new(&self.parameters.flat, statistics)
    }

    /// Loads published weights. `parameters` may be on any device.
    pub fn load(&mut self, parameters: &Tensor, Statistics { scales, buffers }: Statistics<'_>) -> Result<()> {
        self.normalizer.scales = scales;
        self.parameters.buffers.load(buffers)?;
        Ok(device::copy(&mut self.parameters.flat, parameters)?)
    }

    /// The snapshot must outlive the copy, which a GPU may still be making when this returns.
    pub fn load_snapshot(&mut self, snapshot: &Snapshot) -> Result<()> {
        let parameters = snapshot.parameters()?;
        self.load(&parameters, self.network.parse_statistics(parameters.numel(), &snapshot.statistics)?)
    }

    pub fn state_dict(&self) -> Result<NamedTensors> {
        let mut state = self.parameters.state_dict()?;
        state.extend(self.normalizer.state_dict());
        state.extend(encoder_checksum_entry(&self.network.encoder_checksum));
        Ok(state)
    }

    pub fn load_state_dict(&mut self, loader: &mut StateLoader<'_>) -> Result<()> {
        loader.check_encoder(&self.network.encoder_checksum)?;
        self.parameters.load_state_dict(loader)?;
        self.normalizer.load_state_dict(loader)
    }

    /// Hashes every bit of the parameters, the normalizer, the buffers and the encoder's checksum.
    pub fn checksum(&self) -> Result<u64> {
        let size = self.parameters.size();
        let mut bytes = vec![0; size * self.backend.kind.elt_size_in_bytes()];
        self.parameters.flat.f_copy_data_u8(&mut bytes, size)?;
        let mut hash = Xxh3::new();
        hash.update(&bytes);
        hash.update(bytemuck::cast_slice(&self.normalizer.moments()));
        hash.update(bytemuck::cast_slice(self.parameters.buffers.synchronized()));
        hash.update(bytemuck::cast_slice(&self.network.encoder_checksum));
        Ok(hash.digest())
    }
}
