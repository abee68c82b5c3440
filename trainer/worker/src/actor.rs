//! Wires an actor to its environments and, if it infers or evaluates, to its models.

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use rljob_actor::{Actor, ActorError, Evaluator, Model, Timesheet};
use rljob_agent::AgentError;
use rljob_config::{
    outcome::Outcome,
    settings::{Algorithm, Location, Settings},
    worker::{Role, WorkerConfig},
};
use rljob_core::{
    env::{Env, EnvError},
    space::Spaces,
};
use rljob_envs::bridge::CLOSE_TIMEOUT;
use rljob_learner::{LearnerError, torch_device};
use rljob_proto::v1::Origin;
use rljob_torch::GpuError;
use tch::Device;

use crate::{
    config::Launch,
    environments::{self, Environments},
    exit, files, metrics,
};

const ORIGIN_PATIENCE: Duration = Duration::from_secs(5);

pub fn run(launch: Launch) -> Result<Outcome> {
    ensure!(launch.config.role == Role::Actor, "this actor was given a learner's configuration");
    if let Err(lack) = claim_gpu(&launch.config.settings) {
        let message = format!("actors.gpus asks for a GPU, but {lack}. Set actors.gpus to 0 to do without");
        return Ok(Outcome::failure("NoGpu", message, lack.may_pass(launch.config.attempt)));
    }
    exit::until_done(async |leaving| {
        let interrupted = LearnerError::Interrupted.outcome();
        let timesheet = Arc::<Timesheet>::default();
        metrics::serve_actor(timesheet.clone());
        // Environments can take minutes to start, and a signal must be heard meanwhile.
        let assembled = tokio::select! {
            assembled = prepare(launch, timesheet) => assembled,
            _ = leaving.wait() => return interrupted,
        };
        let ran = match assembled {
            Ok(actor) => actor.run(leaving).await,
            Err(outcome) => return *outcome,
        };
        match ran {
            _ if leaving.initialized() => interrupted,
            Ok(()) => Outcome::success(Outcome::JOB_FINISHED, "the job is over"),
            Err(error) => failure(error),
        }
    })
}

/// What an actor is depends on the job's state, which learner 0 knows. If that is slow to answer, the actor is made
/// as for a new run meanwhile, so that a wrong environment fails even while learners wait for their GPUs.
async fn prepare(launch: Launch, timesheet: Arc<Timesheet>) -> Result<Actor, Box<Outcome>> {
    let make = async |origin: Origin| {
        let (mut config, token, timesheet) = (launch.config.clone(), launch.token.clone(), timesheet.clone());
        config.settings = config.settings.with_defaults_of(origin.defaults_version);
        let work = move || assemble(Launch { config, token }, origin.env_steps, timesheet);
        tokio::task::spawn_blocking(work).await.expect("a panic ends the process")
    };
    let learner = launch.config.learners.list().into_iter().next().unwrap_or_default();
    let mut asked = pin!(rljob_actor::origin(&learner, &launch.token));
    if let Ok(origin) = tokio::time::timeout(ORIGIN_PATIENCE, &mut asked).await {
        return make(origin.map_err(failure)?).await;
    }
    let guess = Origin { defaults_version: launch.config.settings.defaults_version, env_steps: 0 };
    let (actor, origin) = (make(guess).await?, asked.await.map_err(failure)?);
    let is_behind = origin.env_steps > 0 && actor.groups[0].0.follows_progress();
    if origin.defaults_version == guess.defaults_version && !is_behind {
        return Ok(actor);
    }
    drop(actor);
    make(origin).await
}

/// Says what the environment's spaces are, or why the job could not start on them.
pub fn probe(config: WorkerConfig) -> Outcome {
    let attempt = || {
        let mut environments = environments::start(&config, 0).map_err(|error| failure(error.into()))?;
        let settings =
            files::with_encoder_found(config.settings.clone()).map_err(|error| exit::misconfigured(&error))?;
        let warnings = environments.groups[0].0.take_warnings();
        let warnings: String = warnings.iter().map(|(subject, it)| format!(". Warning: {subject}: {it}")).collect();
        let spaces = environments.groups[0].0.spaces();
        rljob_agent::policy(&settings, spaces, Device::Cpu).map_err(unfit)?;
        Ok::<_, Box<Outcome>>(Outcome::success("Probed", format!("{} has {spaces}{warnings}", settings.environment.id)))
    };
    attempt().unwrap_or_else(|outcome| *outcome)
}

/// A GPU that only environments use needs none of libtorch's CUDA half.
fn claim_gpu(settings: &Settings) -> Result<(), GpuError> {
    match settings.actor_budget() {
        None => Ok(()),
        Some(budget) if device(settings).is_cuda() => rljob_torch::claim_gpus(1, &[budget], &settings.training),
        Some(_) => rljob_torch::gpus().require(1).map_err(GpuError::TooFew),
    }
}

/// Where the actor's own models run.
fn device(settings: &Settings) -> Device {
    settings.inference_devices(Location::Actor).first().map_or(Device::Cpu, |&device| torch_device(device))
}

fn unfit(error: AgentError) -> Outcome {
    match error {
        AgentError::OutOfMemory(_) => failure(ActorError::Model(error.into())),
        other => LearnerError::from(other).outcome(),
    }
}

fn failure(error: ActorError) -> Outcome {
    let reason = match error {
        ActorError::Connect(_) | ActorError::GroupTooLarge(_) => "InvalidConfiguration",
        ActorError::Refused { .. } => "ActorRefused",
        ActorError::Environment(EnvError::Unusable(_)) => "EnvironmentUnusable",
        // Its restarts are used up.
        ActorError::Environment(_) => "EnvironmentFailed",
        ActorError::Model(ref fault) if matches!(fault.downcast_ref(), Some(AgentError::OutOfMemory(_))) => {
            let advice = "raise actors.gpus, or lower actors.envsPerActor or, with a3c, training.microBatchSize";
            return Outcome::failure("OutOfMemory", format!("the model ran out of memory; {advice}. {fault}"), false);
        }
        ActorError::Model(fault) => return LearnerError::Inference(fault).outcome(),
    };
    Outcome::failure(reason, error.to_string(), false)
}

fn assemble(
    Launch { config, token }: Launch,
    env_steps: u64,
    timesheet: Arc<Timesheet>,
) -> Result<Actor, Box<Outcome>> {
    let Environments { groups, evaluation } =
        environments::start(&config, env_steps).map_err(|error| failure(error.into()))?;
    let mut settings = config.settings;
    if settings.inference.location == Location::Actor || evaluation.is_some() {
        settings = files::with_encoder_found(settings).map_err(|error| exit::misconfigured(&error))?;
        // Actors scale by their number, and their cores are for environments.
        tch::set_num_threads(1);
    }
    Ok(Actor {
        index: config.index,
        learners: config.learners.list(),
        token,
        unroll_length: settings.training.unroll_length as usize,
        model: model(&settings, groups[0].0.spaces()).map_err(unfit)?,
        groups,
        timesheet,
        env_steps,
        // A worker that runs out of time has yet to be killed.
        close_timeout: CLOSE_TIMEOUT + Duration::from_secs(5),
        lockstep: settings.training.lockstep_actors.is_some(),
        evaluator: evaluator(&settings, evaluation).map_err(unfit)?,
    })
}

fn model(settings: &Settings, spaces: &Spaces) -> Result<Option<Model>, AgentError> {
    Ok(match (settings.inference.location, &settings.algorithm) {
        (Location::Learner, _) => None,
        (_, Algorithm::A3c(_)) => {
            Some(Model::Gradients(rljob_agent::gradient_source(settings, spaces, device(settings))?))
        }
        _ => Some(Model::Policy(rljob_agent::policy(settings, spaces, device(settings))?)),
    })
}

fn evaluator(settings: &Settings, env: Option<Box<dyn Env>>) -> Result<Option<Evaluator>, AgentError> {
    let Some((env, evaluation)) = env.zip(settings.evaluation.as_ref()) else { return Ok(None) };
    Ok(Some(Evaluator {
        policy: rljob_agent::greedy_policy(settings, env.spaces(), device(settings))?,
        env,
        episodes: evaluation.episodes_per_environment,
        most_steps: evaluation.max_steps,
        info_keys: settings.environment.info_keys().into(),
        is_mid_episode: false,
        interval: Duration::from_secs_f64(evaluation.interval_seconds),
    }))
}
