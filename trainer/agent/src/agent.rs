//! One rank's model and the algorithm that trains it.

use rljob_config::settings::{Schedule, Settings, Training};
use rljob_core::{
    arrays::{Arrays, StateDict},
    policy::Gradient,
    seed::{Key, Purpose},
    space::{Dtype, Spaces},
    unrolls::{Shape, Unrolls},
};
use rljob_torch::{Collective, device::Fence};
use tch::{Device, Tensor};

use crate::{
    algorithms::{self, Algorithm, Share},
    description::Description,
    dropout::Dropout,
    error::{AgentError, Result},
    model::{Engine, Model},
    network::Network,
    snapshot::Snapshot,
    state::{Saved, State},
};

/// How far the job is before an update.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub updates: u64,
    pub env_steps: u64,
    /// `stop.envSteps` as it is now, for schedules that end there. Without it, they end where they did at first.
    pub step_limit: Option<u64>,
}

impl Position {
    pub(crate) fn value_of(self, schedule: &Schedule) -> f64 {
        schedule.at(self.env_steps, self.step_limit)
    }
}

/// What came of an update. It is the same on all ranks.
#[derive(Clone, Debug, PartialEq)]
pub struct Update {
    /// The cause, if a loss or a gradient was not finite and the update was given up.
    pub skipped: Option<String>,
    /// Over the whole batch. A metric that is not finite is left out.
    pub metrics: Vec<(&'static str, f64)>,
}

impl Update {
    fn finite(mut self) -> Self {
        self.metrics.retain(|(_, value)| value.is_finite());
        self
    }
}

pub struct Agent {
    model: Model,
    algorithm: Box<dyn Algorithm>,
    dropout: Dropout,
    /// In the job's batch.
    unrolls: usize,
}

impl Agent {
    pub fn new(settings: &Settings, spaces: &Spaces, device: Device) -> Result<Self> {
        Self::with_engine(settings, spaces, Engine::new(device))
    }

    pub fn with_engine(settings: &Settings, spaces: &Spaces, engine: Engine) -> Result<Self> {
        let mut agent = Self::blank(settings, spaces, engine)?;
        let Model { parameters, network, .. } = &mut agent.model;
        parameters.initialise(&network.layout, Key::new(settings.training.seed, Purpose::Weights))?;
        Ok(agent)
    }

    /// With all parameters at zero.
    pub fn blank(settings: &Settings, spaces: &Spaces, engine: Engine) -> Result<Self> {
        let model = Model::new(Network::new(settings, spaces, engine.device)?, engine)?;
        let algorithm = algorithms::new(settings, &model)?;
        Ok(Self { model, algorithm, dropout: Dropout::new(settings), unrolls: settings.training.unrolls() })
    }

    /// That of the unrolls that it trains on.
    pub fn shape(&self, training: &Training) -> Shape {
        self.model.network.shape(training)
    }

    /// How many numbers are trained.
    pub fn parameters(&self) -> usize {
        self.model.network.layout.size()
    }

    /// The parameters in the order of [`weights`](Self::weights), as views of the agent's own memory.
    pub fn named_parameters(&self) -> Result<Vec<(&str, Tensor)>> {
        let layout = &self.model.network.layout;
        Ok(layout.names().zip(layout.views(&self.model.parameters.flat)?).collect())
    }

    /// It does not wait for the device.
    pub fn state(&self) -> Result<State> {
        let (weights, optimizer) = (self.model.save()?, self.algorithm.save()?);
        Ok(State { weights, optimizer, taken: Fence::new(self.model.device)? })
    }

    /// From here it makes the same updates as the agent whose state this was. An error leaves it half changed.
    pub fn restore(&mut self, learnt: &StateDict) -> Result<()> {
        self.load_weights(&learnt.weights)?;
        self.algorithm.restore(&mut Saved::new(&learnt.optimizer))
    }

    /// Leaves the optimisers as they are.
    pub fn load_weights(&mut self, weights: &Arrays) -> Result<()> {
        let mut saved = Saved::new(weights);
        self.model.resume(&mut saved)?;
        saved.finish()
    }

    /// The numbers of values and of statistics in a gradient that [`apply`](Self::apply) takes.
    pub fn gradient_size(&self) -> (usize, usize) {
        self.model.gradient_size()
    }

    /// Trains on this rank's share of a batch, which may be empty and starts at the batch's `first_unroll`.
    pub fn update(
        &mut self,
        unrolls: &Unrolls,
        first_unroll: usize,
        position: Position,
        ranks: &mut dyn Collective,
    ) -> Result<Update> {
        let end = first_unroll + unrolls.count();
        if end > self.unrolls {
            return Err(AgentError::Input(format!("a share ends at unroll {end} of a batch of {}", self.unrolls)));
        }
        self.dropout.seed(position.updates, first_unroll as u64);
        let update = self.algorithm.update(&mut self.model, Share { unrolls, first_unroll, position }, ranks)?;
        self.model.parameters.buffers.restore()?;
        Ok(update.finite())
    }

    /// Whether these unrolls have an image that is only divided by its bound, and stays far below that.
    pub fn has_dim_image(&self, unrolls: &Unrolls) -> bool {
        let images = self.model.network.inputs.streams.iter().filter(|stream| stream.form.image().is_some());
        let mut plain =
            images.map(|stream| &stream.fields[0]).filter(|it| it.dtype == Dtype::U8 && it.channels.is_empty());
        plain.any(|field| {
            let observations = unrolls.observations.chunks(unrolls.shape.observation_bytes);
            let brightest = observations.filter_map(|bytes| bytes[field.bytes.clone()].iter().max()).max();
            brightest.is_some_and(|&value| value > 0 && f32::from(value) * field.factor < 0.1)
        })
    }

    /// Steps along a gradient from a [`gradient_source`](crate::gradient_source), as A3C's parameter server.
    pub fn apply(&mut self, gradient: &Gradient, position: Position) -> Result<Update> {
        self.algorithm.apply(&mut self.model, gradient, position).map(Update::finite)
    }

    /// What a [`policy`](crate::policy) loads: the parameters, the normalisers' statistics and any buffers.
    pub fn weights(&self) -> Result<Vec<f32>> {
        self.snapshot()?.values()
    }

    /// The same, for a [`Replica`](crate::Replica), with no trip through the host.
    pub fn snapshot(&self) -> Result<Snapshot> {
        self.model.snapshot()
    }

    pub fn describe(&self, spaces: &Spaces) -> Result<Description> {
        Description::new(&self.model, spaces)
    }

    /// Covers every bit of the parameters, the normalisers, the buffers and a user's encoder file.
    pub fn checksum(&self) -> Result<u64> {
        self.model.checksum()
    }
}
