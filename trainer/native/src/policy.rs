//! The policy of an agent in Python, over `Acting` in `rljob/host/acting.py`.

use bytemuck::{cast_slice, cast_slice_mut, pod_collect_to_vec};
use pyo3::{prelude::*, pybacked::PyBackedBytes};
use rljob_agent::{ActionSelection, AgentError, DevicePolicy, Job, Snapshot, error::Result, host};
use rljob_config::settings::Training;
use rljob_core::{
    BoxError,
    actions::ActionUnits,
    arrays::Values,
    columns::Columns,
    policy::{Policy, PolicyInput, PolicyOutput},
    unrolls::Schema,
};
use rljob_torch::device;
use tch::{Device, Kind, Tensor};

use crate::{dlpack, interpreter, observations::ObservationUploader};

/// A batch for inference holds about this many bytes of observations, within [`BATCH_ROWS`].
const BATCH_BYTES: usize = 4 << 20;
const BATCH_ROWS: (usize, usize) = (128, 4096);

/// Returns the statistics of a [`Snapshot`] that hold the JSON `header` of published weights. The JSON is padded with
/// spaces to whole values, and the last value holds the number of the others.
pub fn statistics_of(header: &str) -> Vec<f32> {
    let words = header.len().div_ceil(4);
    let mut statistics = vec![f32::from_bits(u32::from_ne_bytes([b' '; 4])); words];
    cast_slice_mut(&mut statistics)[..header.len()].copy_from_slice(header.as_bytes());
    statistics.push(f32::from_bits(words as u32));
    statistics
}

/// Returns the JSON at the end of `values`, which [`statistics_of`] wrote.
pub fn header_of(values: &[f32]) -> Result<&str> {
    let header = values.split_last().and_then(|(words, rest)| {
        str::from_utf8(cast_slice(rest.get(rest.len().checked_sub(words.to_bits() as usize)?..)?)).ok()
    });
    header.ok_or_else(|| AgentError::Input("the weights are not those of an agent in Python".into()))
}

pub struct PythonPolicy {
    acting: Py<PyAny>,
    schema: Schema,
    observations: ObservationUploader,
    device: Device,
    training: Training,
    /// Whether Python's random generators have been seeded for this policy.
    is_seeded: bool,
}

impl PythonPolicy {
    pub fn new(job: Job<'_>, selection: ActionSelection, device: Device) -> Result<Self> {
        interpreter::call(|py| {
            let is_greedy = selection == ActionSelection::Greedy;
            let arguments = (interpreter::describe(job), interpreter::device_name(device), is_greedy);
            let acting = py.import("rljob.host.acting")?.call_method1("Acting", arguments)?;
            let (schema, observations) = interpreter::schema_of(job, &acting.getattr("instance")?)?;
            let training = job.settings.training.clone();
            Ok(Self { acting: acting.unbind(), schema, observations, device, training, is_seeded: false })
        })
    }

    fn load_flat(&mut self, source: &Tensor, header: &str) -> Result<()> {
        let mut flat = source.shallow_clone();
        if source.device() != self.device {
            flat = Tensor::f_empty(source.size(), (Kind::Float, self.device))?;
            device::copy(&mut flat, source)?;
        }
        interpreter::call(|py| self.acting.call_method1(py, "load", (dlpack::to_python(py, &flat)?, header)).map(drop))
    }

    fn run(&mut self, input: PolicyInput<'_>, state: &mut [f32]) -> Result<PolicyOutput> {
        input.check(&self.schema, state)?;
        let (context, device) = (input.context, self.device);
        let rows: Vec<_> = input.observations.chunks(self.schema.observation_bytes).collect();
        let rewards: Vec<_> =
            context.previous_rewards.iter().map(|&it| self.training.shape_reward(it) as f32).collect();
        let mut inputs = vec![
            ("observation", self.observations.upload(&rows, device)?),
            ("previous_action", host::vector(&context.previous_actions, device)?.f_view([rows.len() as i64, -1])?),
            ("previous_reward", host::vector(&rewards, device)?),
            ("is_first", host::vector(&context.is_first, device)?),
            ("env_id", host::vector::<i64>(cast_slice(&context.env_ids), device)?),
        ];
        if !state.is_empty() {
            inputs.push(("state", host::vector::<u8>(cast_slice(state), device)?.f_view([rows.len() as i64, -1])?));
        }
        // In deterministic mode, groups may take their turns in any order.
        let seed = (!self.is_seeded || self.training.lockstep_actors.is_some()).then(|| input.keys[0].rng().bits());
        self.is_seeded = true;
        interpreter::call(|py| {
            let output = self.acting.bind(py).call_method1("act", (dlpack::named_to_python(py, &inputs)?, seed))?;
            let (actions, next_state, extras): (PyBackedBytes, PyBackedBytes, PyBackedBytes) = output.extract()?;
            cast_slice_mut(state).copy_from_slice(&next_state);
            let extras = Columns::new(&self.schema.extras, vec![Values::from_slice::<u8>(&extras)]);
            Ok(PolicyOutput { actions: pod_collect_to_vec(&actions[..]), extras })
        })
    }
}

impl Policy for PythonPolicy {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn max_batch_size(&self) -> usize {
        (BATCH_BYTES / self.schema.observation_bytes).clamp(BATCH_ROWS.0, BATCH_ROWS.1)
    }

    fn action_units(&self) -> ActionUnits {
        ActionUnits::Environment
    }

    fn example_observation(&self) -> Vec<u8> {
        self.observations.example.clone()
    }

    fn load(&mut self, weights: &[f32]) -> Result<(), BoxError> {
        let header = header_of(weights)?;
        let flat = Tensor::f_from_slice(&weights[..weights.len() - 1 - header.len() / 4])?;
        Ok(self.load_flat(&flat, header)?)
    }

    fn act(&mut self, input: PolicyInput<'_>, state: &mut [f32]) -> Result<PolicyOutput, BoxError> {
        Ok(self.run(input, state)?)
    }
}

impl DevicePolicy for PythonPolicy {
    fn load_snapshot(&mut self, snapshot: &Snapshot) -> Result<(), BoxError> {
        Ok(self.load_flat(&snapshot.parameters()?, header_of(&snapshot.statistics)?)?)
    }
}
