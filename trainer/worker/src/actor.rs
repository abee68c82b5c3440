//! Wires an actor to its environments and, if it infers, to its model.

use anyhow::{Context, Result, ensure};
use rljob_actor::{Actor, ActorError, Model};
use rljob_agent::AgentError;
use rljob_core::{
    env::Env,
    seed::{Key, Purpose},
    space::Spaces,
};
use rljob_crds::{
    outcome::Outcome,
    settings::{Algorithm, Location, Settings},
    worker::{Role, WorkerConfig},
};
use rljob_learner::LearnerError;

use crate::{config::Launch, exit};

pub fn run(Launch { config, token }: Launch) -> Result<Outcome> {
    ensure!(config.role == Role::Actor, "this actor was given a learner's configuration");
    let groups = groups(&config)?;
    let model = match model(&config.settings, groups[0].0.spaces()) {
        Ok(model) => model,
        Err(error) => return Ok(LearnerError::from(error).outcome()),
    };
    let training = config.settings.training;
    let (unroll_length, lockstep) = (training.unroll_length as usize, training.lockstep_actors.is_some());
    let actor = Actor {
        index: config.index,
        learners: config.learners,
        token,
        unroll_length,
        groups,
        model,
        lockstep,
        evaluator: None,
    };
    exit::until_interrupted(async {
        let Err(error) = actor.run().await else { return Outcome::success("JobFinished", "the job is over") };
        let (reason, retryable) = match error {
            ActorError::Connect(_) | ActorError::GroupTooLarge(_) => ("InvalidConfiguration", false),
            ActorError::Refused { .. } => ("ActorRefused", false),
            ActorError::Unreachable { .. } => ("LearnerUnreachable", true),
            ActorError::Environment(_) => ("EnvironmentFailed", true),
            ActorError::Model(_) => ("InferenceFailed", false),
        };
        Outcome::failure(reason, error.to_string(), retryable)
    })
}

/// Every actor, attempt and environment has random numbers of its own.
fn groups(config: &WorkerConfig) -> Result<Vec<(Box<dyn Env>, Key)>> {
    let Settings { environment, training, actors, .. } = &config.settings;
    // In lockstep an actor is only ever replaced before training begins, which must not change the run.
    let attempt = if training.lockstep_actors.is_some() { 0 } else { config.attempt };
    let key = |purpose, index: usize| {
        Key::new(training.seed, purpose).child(config.index.into()).child(attempt.into()).child(index as u64)
    };
    let group = |(index, members): (usize, std::ops::Range<usize>)| {
        let keys: Vec<_> = members.map(|member| key(Purpose::Environments, member)).collect();
        let env = rljob_envs::make(&environment.id, &keys);
        Ok((env.with_context(|| format!("{:?} is not built in", environment.id))?, key(Purpose::Sampling, index)))
    };
    actors.group_members().enumerate().map(group).collect()
}

fn model(settings: &Settings, spaces: &Spaces) -> Result<Option<Model>, AgentError> {
    if settings.inference.location == Location::Learner {
        return Ok(None);
    }
    // Actors scale by their number, and each is given about one core.
    tch::set_num_threads(1);
    Ok(Some(match settings.algorithm {
        Algorithm::A3c(_) => Model::Gradients(rljob_agent::gradient_source(settings, spaces)?),
        _ => Model::Policy(rljob_agent::policy(settings, spaces, tch::Device::Cpu)?),
    }))
}
