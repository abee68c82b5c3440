//! Fills grants when inference runs on the actor: weights come in, and unrolls or gradients go out.

use std::sync::{Mutex, MutexGuard};

use rljob_core::{
    BoxError,
    counters::Counters,
    env::EnvError,
    inference::BatchedInference,
    policy::{GradientWorker, Policy},
    recorder::Recorder,
    seed::Key,
    unrolls::{Schema, Unrolls},
};
use rljob_proto::{
    chunks,
    packing::{pack, pack_episodes},
    v1::{self, delivery::Content, from_actor::Message},
};

use crate::{
    grants::OpenGrant,
    group::{FillError, Group, retry_on_restart},
    mutex::lock,
};

pub enum Model {
    /// The actor delivers unrolls.
    Policy(Box<dyn Policy>),
    /// The actor delivers the gradient of each batch.
    Gradients(Box<dyn GradientWorker>),
}

impl Model {
    fn policy(&mut self) -> &mut dyn Policy {
        match self {
            Self::Policy(policy) => policy.as_mut(),
            Self::Gradients(worker) => worker.as_mut(),
        }
    }
}

pub struct Weights {
    /// The number of updates that produced these values.
    pub version: u64,
    pub values: Vec<f32>,
}

struct LoadedModel {
    model: Model,
    /// The version of the weights in `model`.
    version: u64,
    inference: BatchedInference,
}

impl LoadedModel {
    /// Chooses the actions for the recorder's next step.
    fn act(&mut self, recorder: &mut Recorder) -> Result<(), BoxError> {
        self.inference.act(self.model.policy(), self.version, &mut [recorder])
    }
}

/// The newest weights that any learner has sent.
#[derive(Default)]
struct ReceivedWeights {
    generation_and_version: Option<(u64, u64)>,
    /// `None` once the weights have been loaded.
    pending: Option<Weights>,
}

/// The actor's only copy of the model, which its groups use one at a time.
pub struct SharedModel {
    loaded: Mutex<LoadedModel>,
    received: Mutex<ReceivedWeights>,
}

impl SharedModel {
    pub fn new(model: Model) -> Self {
        let loaded = LoadedModel { model, version: 0, inference: BatchedInference::default() };
        Self { loaded: Mutex::new(loaded), received: Mutex::default() }
    }

    /// Stores `weights` for the model's next use, unless weights at least as new have already been received.
    pub fn receive_weights(&self, generation: u64, weights: Weights) {
        let generation_and_version = Some((generation, weights.version));
        let mut received = lock(&self.received);
        if received.generation_and_version < generation_and_version {
            *received = ReceivedWeights { generation_and_version, pending: Some(weights) };
        }
    }

    /// Locks the model and loads the newest weights. A learner sends its weights before a grant, so these are at least
    /// as new as any grant needs.
    fn lock_latest(&self) -> Result<MutexGuard<'_, LoadedModel>, BoxError> {
        let mut loaded = lock(&self.loaded);
        let pending = lock(&self.received).pending.take();
        if let Some(weights) = pending {
            loaded.model.policy().load(&weights.values)?;
            loaded.version = weights.version;
        }
        Ok(loaded)
    }

    /// Collects the grant's unrolls, and sends the learner either the unrolls or their gradient.
    pub fn fill(&self, open: &OpenGrant, group: &mut Group) -> Result<(), FillError> {
        let grant = &open.grant;
        let mut loaded = self.lock_latest().map_err(FillError::model)?;
        let schema = loaded.model.policy().schema().clone();
        let content = if let Model::Policy(_) = loaded.model {
            drop(loaded);
            let unrolls = collect_unrolls(group, grant, &schema, |recorder| self.lock_latest()?.act(recorder))?;
            Content::Unrolls(unrolls.into())
        } else {
            // The gradient must be taken at the weights that chose the actions, so the model stays locked.
            let unrolls = collect_unrolls(group, grant, &schema, |recorder| loaded.act(recorder))?;
            let LoadedModel { model: Model::Gradients(worker), version, .. } = &mut *loaded else {
                unreachable!("the model's kind never changes")
            };
            let counters = Counters {
                env_steps: grant.env_steps,
                updates: *version,
                weight_version: *version,
                step_limit: grant.step_limit,
            };
            let gradient = worker.gradient(&unrolls, counters).map_err(FillError::model)?;
            Content::Gradient(v1::Gradient {
                version: *version,
                values: pack(&gradient.values),
                statistics: pack(&gradient.statistics),
                episodes: pack_episodes(&unrolls.episodes),
                steps: unrolls.present_versions().count() as u64,
            })
        };
        let chunks = chunks::split(&v1::Delivery { ticket: grant.ticket, content: Some(content) });
        open.outbox.send(chunks.into_iter().map(Message::Delivery).collect()).map_err(|_| FillError::SessionLost)
    }
}

/// Returns exactly the number of unrolls that the grant asks for, cycling through the group as often as that takes.
/// `act` chooses the actions for each step.
fn collect_unrolls(
    group: &mut Group,
    grant: &v1::Grant,
    schema: &Schema,
    mut act: impl FnMut(&mut Recorder) -> Result<(), BoxError>,
) -> Result<Unrolls, FillError> {
    let mut unroll = |wanted: usize| {
        let (members, start) = group.start_unroll(wanted);
        let mut recorder = Recorder::new(schema, start).map_err(FillError::model)?;
        while recorder.remaining() > 0 {
            act(&mut recorder).map_err(FillError::model)?;
            let (observations, transitions) = group.step(members.clone(), recorder.actions(), recorder.moves())?;
            let recorded = recorder.observe(&observations, &transitions);
            recorded.map_err(|error| FillError::Fatal(EnvError::Failed(error.to_string()).into()))?;
        }
        group.store_state(members, recorder.state());
        Ok(recorder.finish())
    };
    let count = grant.unrolls as usize;
    let mut unrolls = retry_on_restart(|| unroll(count))?;
    while unrolls.count() < count {
        let more = retry_on_restart(|| unroll(count - unrolls.count()))?;
        unrolls.extend(&more, 0..more.count());
    }
    Ok(unrolls.trimmed(count, Key(grant.ticket)))
}
