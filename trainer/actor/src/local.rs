//! Inference on the actor: weights come in, and unrolls or gradients go out.

use std::sync::{Mutex, MutexGuard, PoisonError};

use rljob_core::{
    BoxError,
    env::EnvError,
    policy::{GradientSource, Policy},
    recorder::{Inference, Recorder},
    seed::Key,
    unrolls::{Shape, Unrolls},
};
use rljob_proto::{
    chunks,
    packing::{pack, pack_episodes},
    v1::{self, delivery::Content, from_actor::Message},
};

use crate::{
    ActorError,
    group::{Group, Start, Unfilled, until_whole},
    orders::Order,
};

pub enum Model {
    /// The actor delivers unrolls.
    Policy(Box<dyn Policy>),
    /// The actor delivers the gradient of each batch.
    Gradients(Box<dyn GradientSource>),
}

type Recency = (u64, u64);

struct Loaded {
    model: Model,
    version: u64,
    inference: Inference,
}

impl Loaded {
    fn parts(&mut self) -> (&mut dyn Policy, &mut Inference) {
        match &mut self.model {
            Model::Policy(policy) => (policy.as_mut(), &mut self.inference),
            Model::Gradients(source) => (source.as_mut(), &mut self.inference),
        }
    }

    fn decide(&mut self, recorder: &mut Recorder) -> Result<(), BoxError> {
        let version = self.version;
        let (policy, inference) = self.parts();
        inference.decide(policy, version, &mut [recorder])
    }
}

/// The actor's one copy of the model, which its groups take in turns.
pub struct SharedModel {
    loaded: Mutex<Loaded>,
    /// The newest weights that any learner has sent, until they are loaded, and their generation and version.
    offered: Mutex<(Option<Recency>, Option<Weights>)>,
}

/// A panic ends the process, so a poisoned lock is never seen for long.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn failed(fault: impl Into<BoxError>) -> Unfilled {
    Unfilled::Failed(ActorError::Model(fault.into()))
}

pub struct Weights {
    /// The number of updates behind these values.
    pub version: u64,
    pub values: Vec<f32>,
}

impl SharedModel {
    pub fn new(model: Model) -> Self {
        let loaded = Loaded { model, version: 0, inference: Inference::default() };
        Self { loaded: Mutex::new(loaded), offered: Mutex::default() }
    }

    pub fn offer(&self, generation: u64, weights: Weights) {
        let (mut offered, recency) = (lock(&self.offered), Some((generation, weights.version)));
        if offered.0 < recency {
            *offered = (recency, Some(weights));
        }
    }

    /// A learner sends its weights before a grant, so these are at least as new as any order needs.
    fn newest(&self) -> Result<MutexGuard<'_, Loaded>, BoxError> {
        let mut loaded = lock(&self.loaded);
        let offered = lock(&self.offered).1.take();
        if let Some(weights) = offered {
            loaded.parts().0.load(&weights.values)?;
            loaded.version = weights.version;
        }
        Ok(loaded)
    }

    pub fn fill(&self, order: &Order, group: &mut Group) -> Result<(), Unfilled> {
        let mut loaded = self.newest().map_err(failed)?;
        let (grant, state_size) = (&order.grant, loaded.parts().0.state_size());
        let content = if let Model::Policy(_) = loaded.model {
            drop(loaded);
            Content::Unrolls(collect(group, grant, state_size, |recorder| self.newest()?.decide(recorder))?.into())
        } else {
            // The weights that act must be those that are differentiated, so the model stays locked.
            let unrolls = collect(group, grant, state_size, |recorder| loaded.decide(recorder))?;
            let Loaded { model: Model::Gradients(source), version, .. } = &mut *loaded else {
                unreachable!("the model's kind never changes")
            };
            let gradient = source.gradient(&unrolls, grant.env_steps, grant.step_limit).map_err(failed)?;
            Content::Gradient(v1::Gradient {
                version: *version,
                values: pack(&gradient.values),
                statistics: pack(&gradient.statistics),
                episodes: pack_episodes(&unrolls.episodes),
                steps: unrolls.present_versions().count() as u64,
            })
        };
        let parts = chunks::split(&v1::Delivery { ticket: order.grant.ticket, content: Some(content) });
        order.outbox.send(parts.into_iter().map(Message::Delivery).collect()).map_err(|_| Unfilled::SessionLost)
    }
}

/// Goes round the group as often as the grant takes.
fn collect(
    group: &mut Group,
    grant: &v1::Grant,
    state_size: usize,
    mut decide: impl FnMut(&mut Recorder) -> Result<(), BoxError>,
) -> Result<Unrolls, Unfilled> {
    let mut unroll = |wanted: usize| {
        let Start { members, keys, observations, state, pending } = group.start(wanted);
        let observation_bytes = observations.len() / keys.len();
        let shape =
            Shape { length: group.unroll_length, observation_bytes, action_width: group.layout.width(), state_size };
        let mut recorder = Recorder::new(shape, keys, &observations, &state).map_err(failed)?;
        if let Some(pending) = pending {
            recorder = recorder.taking_turns(pending).map_err(failed)?;
        }
        while recorder.remaining() > 0 {
            decide(&mut recorder).map_err(failed)?;
            let (observations, transitions) =
                group.step(members.clone(), recorder.actions().to_vec(), recorder.moves())?;
            let recorded = recorder.observe(&observations, &transitions);
            recorded.map_err(|error| Unfilled::Failed(EnvError::Failed(error.to_string()).into()))?;
        }
        group.remember(members, recorder.state());
        Ok(recorder.finish())
    };
    let count = grant.unrolls as usize;
    let mut all = until_whole(|| unroll(count))?;
    while all.count() < count {
        let more = until_whole(|| unroll(count - all.count()))?;
        all.extend(&more, 0..more.count());
    }
    Ok(all.trimmed(count, Key(grant.ticket)))
}
