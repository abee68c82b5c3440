//! The algorithm of an agent in Python, over `Training` in `rljob/host/training.py`.

use pyo3::{prelude::*, types::PyDict};
use rljob_agent::{
    AgentError, DeviceStateDict, Job, Snapshot, Update,
    error::Result,
    host,
    interface::{Algorithm, Shard, Warning},
    parameters::ParameterGroup,
    state_dict::StateLoader,
};
use rljob_config::Settings;
use rljob_core::{
    counters::Counters,
    env::Ending,
    seed::{Key, Purpose},
    unrolls::{Schema, Unrolls},
};
use rljob_replay::ItemKind;
use rljob_torch::Collective;
use tch::Device;

use crate::{batch, collective, dlpack, interpreter, observations::ObservationUploader, policy::statistics_of};

pub struct PythonAlgorithm {
    training: Py<PyAny>,
    settings: Settings,
    schema: Schema,
    observations: ObservationUploader,
    device: Device,
    parameter_count: usize,
    loading_warning: Option<String>,
    drift_warning: Option<String>,
}

impl PythonAlgorithm {
    pub fn new(job: Job<'_>, device: Device) -> Result<Self> {
        let algorithm = interpreter::call(|py| {
            let arguments = (interpreter::describe(job), interpreter::device_name(device));
            let training = py.import("rljob.host.training")?.call_method1("Training", arguments)?;
            let (schema, observations) = interpreter::schema_of(job, &training.getattr("instance")?)?;
            Ok(Self {
                parameter_count: training.call_method0("parameter_count")?.extract()?,
                training: training.unbind(),
                settings: job.settings.clone(),
                schema,
                observations,
                device,
                loading_warning: None,
                drift_warning: None,
            })
        })?;
        algorithm.check_items()?;
        Ok(algorithm)
    }

    /// Checks what validation cannot, since it depends on whether the agent has recurrent state.
    fn check_items(&self) -> Result<()> {
        let training = &self.settings.training;
        let message = if self.schema.state_size > 0 && !self.settings.trains_on_unrolls() {
            "algorithm.python.replayItems is steps, but the agent has recurrent state; use unrolls".into()
        } else if !training.batch_size.is_multiple_of(self.settings.item_length()) {
            format!(
                "the agent has recurrent state, so training.batchSize ({}) must be a multiple of training.unrollLength ({})",
                training.batch_size, training.unroll_length
            )
        } else {
            return Ok(());
        };
        Err(AgentError::Model(message))
    }

    fn load(&self, method: &str, arrays: &mut StateLoader<'_>) -> Result<Option<String>> {
        let tensors = arrays.load_all()?;
        interpreter::call(|py| {
            self.training.bind(py).call_method1(method, (dlpack::named_to_python(py, &tensors)?,))?.extract()
        })
    }
}

impl Algorithm for PythonAlgorithm {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn replay_items(&self) -> Option<ItemKind> {
        let kind = match self.settings.trains_on_unrolls() {
            true => ItemKind::Sequence { burn_in: 0 },
            false => ItemKind::Transition { n_steps: 1 },
        };
        self.settings.replay.map(|_| kind)
    }

    /// The parameters belong to Python.
    fn parameter_groups(&self) -> Vec<&ParameterGroup> {
        Vec::new()
    }

    fn parameter_count(&self) -> usize {
        self.parameter_count
    }

    /// The agent's constructor has drawn its first weights, from the job's seed.
    fn initialize(&mut self, _: Key) -> Result<()> {
        Ok(())
    }

    fn update(&mut self, shard: Shard<'_>, counters: Counters, ranks: &mut dyn Collective) -> Result<Update> {
        // Much of PyTorch fails on empty tensors, so a rank with no share gets padding: two unrolls, as batch
        // normalization needs.
        let padding = (shard.unrolls.count() == 0).then(|| {
            let zeroed = Unrolls::zeroed(&shard.unrolls.schema, 2);
            Unrolls { endings: vec![Ending::Absent; zeroed.steps()], ..zeroed }
        });
        let tensors =
            batch::upload(padding.as_ref().unwrap_or(shard.unrolls), &self.settings, &self.observations, self.device)?;
        let key = |purpose| Key::new(self.settings.training.seed, purpose).child(counters.updates);
        let noise = key(Purpose::UpdateNoise);
        let seeds = (noise.child(ranks.rank() as u64).rng().bits(), noise.rng().bits());
        let needs_errors = self.settings.replay.is_some_and(|replay| replay.priority_exponent > 0.);

        let result = collective::lend(ranks, key(Purpose::Minibatches), |py, ranks| {
            let options = PyDict::new(py);
            options.set_item("first_item", shard.first_unroll)?;
            options.set_item("batch_items", self.settings.batch_items())?;
            options.set_item("counters", (counters.env_steps, counters.updates, counters.step_limit))?;
            options.set_item("seeds", seeds)?;
            options.set_item("needs_errors", needs_errors)?;
            let arguments = (dlpack::named_to_python(py, &tensors)?, ranks);
            let result = self.training.bind(py).call_method("update", arguments, Some(&options))?;
            let (skipped, metrics, errors, warning): (_, _, Option<Bound<'_, PyAny>>, Option<String>) =
                result.extract()?;
            Ok((skipped, metrics, errors.as_ref().map(dlpack::from_python).transpose()?, warning))
        });
        let (skipped, metrics, errors, warning) = result.map_err(|error| match error {
            // The usual advice, to lower training.microBatchSize, does not apply.
            AgentError::OutOfMemory(cause) => AgentError::UserCode {
                reason: "OutOfMemory",
                message: format!("update ran out of memory; lower training.batchSize, or add ranks. {cause}"),
            },
            other => other,
        })?;
        self.drift_warning = warning;
        let mut errors = errors.as_ref().map(host::read).transpose()?.unwrap_or_default();
        errors.truncate(shard.unrolls.steps());
        Ok(Update { skipped, metrics, errors })
    }

    fn policy_weights(&self) -> Result<Snapshot> {
        let (flat, header) = interpreter::call(|py| {
            let (flat, header): (Bound<'_, PyAny>, String) =
                self.training.bind(py).call_method0("publish")?.extract()?;
            Ok((dlpack::from_python(&flat)?, header))
        })?;
        Snapshot::from_copy(flat, statistics_of(&header))
    }

    fn state_dict(&self) -> Result<DeviceStateDict> {
        let (weights, optimizer) = interpreter::call(|py| {
            let parts: (Bound<'_, PyAny>, Bound<'_, PyAny>) = self.training.bind(py).call_method0("save")?.extract()?;
            Ok((dlpack::named_from_python(&parts.0)?, dlpack::named_from_python(&parts.1)?))
        })?;
        DeviceStateDict::new(weights, optimizer, self.device)
    }

    fn load_weights(&mut self, weights: &mut StateLoader<'_>) -> Result<()> {
        self.loading_warning = self.load("load_weights", weights)?;
        Ok(())
    }

    fn load_optimizer(&mut self, state: &mut StateLoader<'_>) -> Result<()> {
        self.load("load_optimizers", state).map(drop)
    }

    fn checksum(&self) -> Result<u64> {
        let tensors =
            interpreter::call(|py| dlpack::named_from_python(&self.training.bind(py).call_method0("compared")?))?;
        DeviceStateDict::new(tensors, Vec::new(), self.device)?.hash_weights()
    }

    fn reconcile(&mut self, ranks: &mut dyn Collective) -> Result<()> {
        collective::lend(ranks, Key(0), |py, ranks| self.training.call_method1(py, "reconcile", (ranks,)).map(drop))
    }

    fn state_warnings(&self) -> Vec<Warning> {
        let warnings = [("algorithm.python.factory", &self.loading_warning), ("algorithm.python", &self.drift_warning)];
        let warnings = warnings.into_iter().filter_map(|(field, message)| Some((field.into(), message.clone()?)));
        warnings.map(|(field, message)| Warning { field, message }).collect()
    }
}
