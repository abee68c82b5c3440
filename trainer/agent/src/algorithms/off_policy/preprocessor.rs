//! Everything that a policy needs besides its parameters, and its place in published weights and in a state dict.

use rljob_core::{env::Ending, error::WrongSize, unrolls::Unrolls};
use rljob_torch::{Collective, device};
use tch::Tensor;

use crate::{
    backend::Backend,
    debug_counters::ModelCopy,
    error::Result,
    graphs::Graphs,
    host,
    nn::{InputLayout, MomentSums, Normalizer, Observations, Row, TorsoBuilder},
    parameters::ParameterGroup,
    snapshot::{Snapshot, Statistics, WeightSizes},
    state_dict::{NamedTensors, StateLoader, encoder_checksum_entry, numbers},
};

const RANDOM_ACTION_RATE: &str = "random_action_rate";

/// Turns packed observations into the inputs of a torso.
#[derive(Debug)]
pub struct Preprocessor {
    pub inputs: InputLayout,
    pub backend: Backend,
    pub graphs: Graphs,
    /// The lowest probability with which a policy that explores takes a uniformly random action. It is 1 until the first
    /// update.
    pub random_action_rate: f32,
    normalizer: Normalizer,
    encoder_checksum: Vec<f32>,
    _copy: ModelCopy,
}

impl Preprocessor {
    /// Call it once every torso has been built.
    pub fn new(builder: TorsoBuilder<'_>, backend: Backend) -> Self {
        Self {
            normalizer: Normalizer::new(builder.inputs.channels, false, false),
            encoder_checksum: builder.encoder_checksum(),
            graphs: Graphs::new(builder.settings, backend),
            inputs: builder.inputs,
            backend,
            random_action_rate: 1.,
            _copy: ModelCopy::new(),
        }
    }

    /// See [`Normalizer::only_shrink`].
    pub fn only_shrink(&mut self) {
        self.normalizer.only_shrink();
    }

    pub fn upload(&self, observations: &[&[u8]]) -> Result<Observations> {
        self.inputs.upload(observations, &self.normalizer.scales, self.backend.device)
    }

    pub fn upload_rows(&self, rows: &[Row<'_>]) -> Result<Observations> {
        self.inputs.upload_rows(rows, &self.normalizer.scales, self.backend.device)
    }

    pub fn prepare(&self, observations: &Observations) -> Result<Vec<Tensor>> {
        self.inputs.prepare(observations, self.backend)
    }

    pub fn prepare_traced(&self, leaves: &[Tensor]) -> Result<Vec<Tensor>> {
        self.inputs.prepare_traced(leaves, &self.normalizer.scales)
    }

    /// Copies numbers to the device, in the type of the parameters.
    pub fn tensor<T: tch::kind::Element>(&self, values: &[T]) -> Result<Tensor> {
        Ok(host::vector(values, self.backend.device)?.f_to_kind(self.backend.kind)?)
    }

    /// Adds all ranks' new observations to the normalizer. Each thus counts once, however often it is replayed.
    pub fn observe(&mut self, unrolls: &Unrolls, ranks: &mut dyn Collective) -> Result<()> {
        if self.inputs.channels == 0 {
            return Ok(());
        }
        let (length, bytes) = (unrolls.schema.length, self.inputs.bytes);
        let present = (0..unrolls.steps()).filter(|&step| unrolls.endings[step] != Ending::Absent);
        let observations: Vec<_> =
            present.map(|step| &unrolls.observations[(step + step / length) * bytes..][..bytes]).collect();
        let mut sums = MomentSums::flatten(&self.inputs.moment_sums(&observations));
        ranks.sum(&mut sums)?;
        self.normalizer.merge(&sums);
        Ok(())
    }

    /// Returns the published weights of a policy whose parameters are `group`.
    pub fn snapshot(&self, group: &ParameterGroup) -> Result<Snapshot> {
        let statistics = Statistics::flatten(&self.normalizer.scales, group, &self.encoder_checksum);
        Snapshot::new(&group.flat, [vec![self.random_action_rate], statistics].concat())
    }

    /// Loads the [values](Snapshot::values) of a snapshot.
    pub fn load_values(&mut self, group: &mut ParameterGroup, weights: &[f32]) -> Result<()> {
        let (parameters, statistics) = weights.split_at(group.size().min(weights.len()));
        self.load(group, &host::vector(parameters, self.backend.device)?, statistics)
    }

    pub fn load_snapshot(&mut self, group: &mut ParameterGroup, snapshot: &Snapshot) -> Result<()> {
        self.load(group, &snapshot.parameters()?, &snapshot.statistics)?;
        // One value is read, so that the copy is complete before the snapshot can be freed.
        host::read::<f32>(&host::rows(&group.flat, 0..1)?).map(drop)
    }

    fn load(&mut self, group: &mut ParameterGroup, parameters: &Tensor, statistics: &[f32]) -> Result<()> {
        WrongSize::check("the policy's rate of random actions", statistics.len().min(1), 1)?;
        let sizes = WeightSizes {
            parameters: group.size(),
            channels: self.inputs.channels,
            buffers: group.layout.buffer_size(),
        };
        let Statistics { scales, buffers } =
            Statistics::parse(sizes, &self.encoder_checksum, parameters.numel(), &statistics[1..])?;
        self.random_action_rate = statistics[0];
        self.normalizer.scales = scales;
        group.buffers.load(buffers)?;
        Ok(device::copy(&mut group.flat, parameters)?)
    }

    /// Returns a copy of its own state and of that of `groups`.
    pub fn state_dict(&self, groups: &[&ParameterGroup]) -> Result<NamedTensors> {
        let mut state = self.normalizer.state_dict();
        state.extend(numbers(RANDOM_ACTION_RATE, &[self.random_action_rate.into()]));
        state.extend(encoder_checksum_entry(&self.encoder_checksum));
        for group in groups {
            state.extend(group.state_dict()?);
        }
        Ok(state)
    }

    pub fn load_state_dict(&mut self, groups: &mut [&mut ParameterGroup], loader: &mut StateLoader<'_>) -> Result<()> {
        loader.check_encoder(&self.encoder_checksum)?;
        groups.iter_mut().try_for_each(|group| group.load_state_dict(loader))?;
        self.random_action_rate = loader.numbers(RANDOM_ACTION_RATE, 1)?[0] as f32;
        self.normalizer.load_state_dict(loader)
    }
}
