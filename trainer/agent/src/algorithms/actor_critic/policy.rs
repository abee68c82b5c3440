//! The actor-critic policy. The network runs on any device, and actions are sampled on the host.

use rljob_core::{
    BoxError,
    actions::{MASKED_LOGIT, SampledActions, bounded_log_std},
    arrays::Values,
    columns::Columns,
    frames::FrameStack,
    policy::{Policy, PolicyInput, PolicyOutput},
    unrolls::Schema,
};
use tch::{Device, Tensor};

use super::{model::Model, network::Network};
use crate::{
    backend::Backend,
    error::Result,
    graphs::Work,
    host,
    interface::{ActionSelection, DevicePolicy, Job},
    kernels::mlp::InferenceMlp,
    nn::{Row, Scale, Sequences},
    snapshot::Snapshot,
};

pub fn new(job: Job<'_>, selection: ActionSelection, device: Device) -> Result<Box<dyn DevicePolicy>> {
    Ok(match KernelPolicy::new(job, selection, device)? {
        Some(policy) => Box::new(policy),
        None => Box::new(TorchPolicy::new(job, selection, device)?),
    })
}

/// Turns the network's outputs into actions.
struct Sampler {
    selection: ActionSelection,
    log_stds: Vec<f32>,
    /// These two buffers are reused from call to call.
    mask: Vec<f32>,
    parameters: Vec<f32>,
}

impl Sampler {
    fn new(network: &Network, selection: ActionSelection) -> Self {
        Self { selection, log_stds: vec![0.; network.heads.log_stds()], mask: Vec::new(), parameters: Vec::new() }
    }

    fn load(&mut self, raw_log_stds: &[f32]) {
        self.log_stds.iter_mut().zip(raw_log_stds).for_each(|(log_std, &raw)| *log_std = bounded_log_std(raw));
    }

    /// `outputs` has a row for each observation, and is masked in place.
    fn sample(&mut self, network: &Network, input: PolicyInput<'_>, outputs: &mut [f32]) -> PolicyOutput {
        let Network { inputs, heads, schema, .. } = network;
        if let Some(mask) = &inputs.mask {
            for (observation, row) in input.observations.chunks(inputs.bytes).zip(outputs.chunks_mut(heads.outputs())) {
                mask.apply(observation, &mut self.mask, row, MASKED_LOGIT);
            }
        }
        let mut parameters = &*outputs;
        if !self.log_stds.is_empty() {
            self.parameters.clear();
            for row in outputs.chunks(heads.outputs()) {
                for slots in &heads.slots {
                    self.parameters.extend_from_slice(&row[slots.outputs.clone()]);
                    self.parameters.extend_from_slice(&self.log_stds[slots.log_stds.clone()]);
                }
            }
            parameters = &self.parameters;
        }
        let SampledActions { actions, log_probs } = match self.selection {
            ActionSelection::Sample => heads.layout.sample(parameters, input.keys),
            ActionSelection::Greedy => heads.layout.mode(parameters),
        };
        PolicyOutput { actions, extras: Columns::new(&schema.extras, vec![Values::from_slice(&log_probs)]) }
    }
}

/// Runs any network with libtorch.
pub struct TorchPolicy {
    pub model: Model,
    sampler: Sampler,
}

impl TorchPolicy {
    pub fn new(job: Job<'_>, selection: ActionSelection, device: Device) -> Result<Self> {
        let model = Model::new(job, Backend::new(device))?;
        Ok(Self { sampler: Sampler::new(&model.network, selection), model })
    }

    /// Returns a row of outputs for each observation, and advances `state`. It waits for the device once.
    fn forward(&self, rows: &[Row<'_>], state: &mut [f32]) -> Result<Vec<f32>> {
        let _guard = tch::no_grad_guard();
        let model = &self.model;
        let mut sequences = None;
        if !state.is_empty() {
            sequences = Some(Sequences::single_steps(model.tensor(state)?.f_view([rows.len() as i64, -1])?));
        }
        let inputs = (model.upload(rows)?, sequences);
        let joined = model.graphs.run(Work::pure("inference"), &inputs, |(observations, sequences)| {
            let inputs = model.prepare(observations)?;
            let (outputs, next_state) = model.network.forward_policy(&model.parameters, &inputs, sequences.as_ref())?;
            let outputs = outputs.f_tr()?.f_flatten(0, -1)?;
            let Some(next_state) = next_state else { return Ok(outputs) };
            Ok(Tensor::f_cat(&[outputs, next_state.f_flatten(0, -1)?], 0)?)
        })?;
        let mut values = host::read(&joined)?;
        state.copy_from_slice(&values.split_off(values.len() - state.len()));
        Ok(values)
    }
}

impl Policy for TorchPolicy {
    fn schema(&self) -> &Schema {
        &self.model.network.schema
    }

    fn max_batch_size(&self) -> usize {
        // A CPU gains nothing from batches that outgrow its cache.
        if self.model.backend.device == Device::Cpu { 128 } else { 1024 }
    }

    fn load(&mut self, weights: &[f32]) -> Result<(), BoxError> {
        let (parameters, statistics) = self.model.network.split_weights(weights)?;
        self.model.load(&host::vector(parameters, self.model.backend.device)?, statistics)?;
        self.sampler.load(&parameters[self.model.network.log_std_range()]);
        Ok(())
    }

    fn act(&mut self, input: PolicyInput<'_>, state: &mut [f32]) -> Result<PolicyOutput, BoxError> {
        self.act_on_stacks(&[], input, state)
    }

    fn act_on_stacks(
        &mut self,
        stacks: &[FrameStack],
        input: PolicyInput<'_>,
        state: &mut [f32],
    ) -> Result<PolicyOutput, BoxError> {
        let rows = Row::of_input(input, stacks, self.schema(), state)?;
        let mut outputs = if rows.is_empty() { Vec::new() } else { self.forward(&rows, state)? };
        Ok(self.sampler.sample(&self.model.network, input, &mut outputs))
    }
}

impl DevicePolicy for TorchPolicy {
    fn load_snapshot(&mut self, snapshot: &Snapshot) -> Result<(), BoxError> {
        self.model.load_snapshot(snapshot)?;
        // At least one value is read, so that the copy is complete before the snapshot can be freed.
        let log_stds = self.model.network.log_std_range();
        self.sampler.load(&host::read(&host::rows(&self.model.parameters.flat, log_stds.start..log_stds.end.max(1))?)?);
        Ok(())
    }
}

/// Runs a small dense network with the MLP kernel, and needs no tensors.
pub struct KernelPolicy {
    network: Network,
    mlp: InferenceMlp,
    scales: Vec<Scale>,
    sampler: Sampler,
    /// These two buffers are reused from call to call.
    inputs: Vec<f32>,
    outputs: Vec<f32>,
}

impl KernelPolicy {
    /// Returns `None` unless the backend of `device` uses the MLP kernel for the job's network.
    pub fn new(job: Job<'_>, selection: ActionSelection, device: Device) -> Result<Option<Self>> {
        if job.settings.model.encoder_file.is_some() {
            return Ok(None);
        }
        let (network, _) = Network::new(job, device)?;
        let Some(spec) = network.policy_mlp().filter(|mlp| Backend::new(device).uses(mlp.kernel())) else {
            return Ok(None);
        };
        Ok(Some(Self {
            mlp: InferenceMlp::new(spec),
            scales: vec![Scale::IDENTITY; network.channels()],
            sampler: Sampler::new(&network, selection),
            network,
            inputs: Vec::new(),
            outputs: Vec::new(),
        }))
    }
}

impl Policy for KernelPolicy {
    fn schema(&self) -> &Schema {
        &self.network.schema
    }

    fn max_batch_size(&self) -> usize {
        4096
    }

    fn load(&mut self, weights: &[f32]) -> Result<(), BoxError> {
        let (parameters, statistics) = self.network.split_weights(weights)?;
        self.scales = statistics.scales;
        self.mlp.load(parameters);
        self.sampler.load(&parameters[self.network.log_std_range()]);
        Ok(())
    }

    fn act(&mut self, input: PolicyInput<'_>, state: &mut [f32]) -> Result<PolicyOutput, BoxError> {
        input.check(self.schema(), state)?;
        let stream = &self.network.inputs.streams[0];
        self.inputs.resize(input.rows() * stream.width(), 0.);
        let observations = input.observations.chunks(self.network.inputs.bytes);
        for (observation, row) in observations.zip(self.inputs.chunks_mut(stream.width())) {
            stream.read(observation, &self.scales, row);
        }
        self.outputs.clear();
        self.mlp.forward(&self.inputs, &mut self.outputs);
        Ok(self.sampler.sample(&self.network, input, &mut self.outputs))
    }
}

impl DevicePolicy for KernelPolicy {}
