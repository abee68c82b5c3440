//! The actor role: builds an actor from its environments and, if it infers or evaluates, its models, and runs it.

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use rljob_actor::{Actor, ActorError, Evaluator, Model, Routing, StageTimer};
use rljob_agent::{AgentError, Job};
use rljob_config::{
    outcome::Outcome,
    settings::{Location, Settings},
    worker::Role,
};
use rljob_core::{
    actions::ActionUnits,
    env::{Env, EnvError},
    space::Spaces,
};
use rljob_envs::bridge::CLOSE_TIMEOUT;
use rljob_learner::{LearnerError, torch_device};
use rljob_proto::v1::Origin;
use rljob_torch::GpuError;
use tch::Device;

use crate::{
    config::WorkerContext,
    environments::{self, Environments},
    exit, files, metrics, program,
};

/// How long an actor waits for a learner before it starts its environments as for a new run.
const ORIGIN_TIMEOUT: Duration = Duration::from_secs(5);

pub fn run(context: WorkerContext) -> Result<Outcome> {
    ensure!(context.config.role == Role::Actor, "this actor was given a learner's configuration");
    if context.config.settings.actor_has_policy(context.config.index) {
        program::enter_python(&context.config.settings, None)?;
    }
    if let Err(error) = claim_gpu(&context.config.settings) {
        let message = format!("actors.gpus asks for a GPU, but {error}. Set actors.gpus to 0 to do without");
        return Ok(Outcome::failure("NoGpu", message, error.is_retryable(context.config.attempt > 0)));
    }
    exit::run_with_shutdown(async |shutdown| {
        let interrupted = LearnerError::Interrupted.outcome();
        let timer = Arc::<StageTimer>::default();
        metrics::serve_actor(timer.clone());
        // Environments can take minutes to start, and a signal must be handled meanwhile.
        let prepared = tokio::select! {
            prepared = prepare(context, timer) => prepared,
            _ = shutdown.wait() => return interrupted,
        };
        let result = match prepared {
            Ok(actor) => actor.run(shutdown).await,
            Err(outcome) => return *outcome,
        };
        match result {
            _ if shutdown.initialized() => interrupted,
            Ok(()) => Outcome::success(Outcome::JOB_FINISHED, "the job is over"),
            Err(error) => failure(error),
        }
    })
}

/// Builds the actor for the job's step count and version of defaults, which come from a learner.
///
/// If the learners are slow to answer, the actor is built as for a new run meanwhile, so that a broken environment fails
/// even while the learners wait for their GPUs. The actor is built again if that guess turns out to be wrong.
async fn prepare(context: WorkerContext, timer: Arc<StageTimer>) -> Result<Actor, Box<Outcome>> {
    let build = async |origin: Origin| {
        let (mut config, credentials, timer) = (context.config.clone(), context.credentials.clone(), timer.clone());
        config.settings = config.settings.with_defaults_of(origin.defaults_version);
        let work = move || build_actor(WorkerContext { config, credentials }, origin.env_steps, timer);
        tokio::task::spawn_blocking(work).await.expect("a panic ends the process")
    };
    let mut origin_request = pin!(rljob_actor::fetch_origin(&context.config.learners, &context.credentials));
    if let Ok(origin) = tokio::time::timeout(ORIGIN_TIMEOUT, &mut origin_request).await {
        return build(origin.map_err(failure)?).await;
    }
    let guess = Origin { defaults_version: context.config.settings.defaults_version, env_steps: 0 };
    let actor = build(guess).await?;
    let origin = origin_request.await.map_err(failure)?;
    let has_wrong_step_count = origin.env_steps > 0 && actor.groups[0].0.uses_progress();
    if origin.defaults_version == guess.defaults_version && !has_wrong_step_count {
        return Ok(actor);
    }
    drop(actor);
    build(origin).await
}

/// Claims the actor's GPU, if it has one. If only the environments use the GPU, libtorch's CUDA libraries are not
/// loaded.
fn claim_gpu(settings: &Settings) -> Result<(), GpuError> {
    match settings.actor_budget() {
        None => Ok(()),
        Some(budget) if device(settings).is_cuda() => rljob_torch::claim_gpus(1, &[budget], &settings.training),
        Some(_) => rljob_torch::gpus().require(1).map_err(GpuError::TooFew),
    }
}

/// Returns the device on which the actor's models run.
fn device(settings: &Settings) -> Device {
    settings.inference_devices(Location::Actor).first().map_or(Device::Cpu, |&device| torch_device(device))
}

pub fn agent_failure(error: AgentError) -> Outcome {
    match error {
        AgentError::OutOfMemory(_) => failure(ActorError::Model(error.into())),
        other => LearnerError::from(other).outcome(),
    }
}

pub fn failure(error: ActorError) -> Outcome {
    let reason = match error {
        ActorError::Connect(_) | ActorError::GroupTooLarge(_) => "InvalidConfiguration",
        ActorError::Refused { .. } => "ActorRefused",
        ActorError::Environment(EnvError::Unusable(_)) => "EnvironmentUnusable",
        // The environment has used up its restarts.
        ActorError::Environment(_) => "EnvironmentFailed",
        ActorError::Model(ref cause) if matches!(cause.downcast_ref(), Some(AgentError::OutOfMemory(_))) => {
            let advice = "raise actors.gpus, or lower actors.envsPerActor or, with a3c, training.microBatchSize";
            return Outcome::failure("OutOfMemory", format!("the model ran out of memory; {advice}. {cause}"), false);
        }
        ActorError::Model(cause) => return LearnerError::inference(cause).outcome(),
    };
    Outcome::failure(reason, error.to_string(), false)
}

fn build_actor(
    WorkerContext { config, credentials }: WorkerContext,
    env_steps: u64,
    timer: Arc<StageTimer>,
) -> Result<Actor, Box<Outcome>> {
    let Environments { groups, evaluation } =
        environments::start(&config, env_steps).map_err(|error| failure(error.into()))?;
    let mut settings = config.settings;
    if settings.actor_has_policy(config.index) {
        settings = files::resolve_encoder_path(settings).map_err(|error| exit::misconfigured(&error))?;
        // An actor's cores are for its environments. More throughput comes from more actors.
        tch::set_num_threads(1);
    }
    Ok(Actor {
        index: config.index,
        learners: config.learners,
        credentials,
        unroll_length: settings.training.unroll_length as usize,
        action_units: settings.python_agent().map_or(ActionUnits::Normalized, |_| ActionUnits::Environment),
        model: build_model(&settings, groups[0].0.spaces()).map_err(agent_failure)?,
        groups,
        timer,
        env_steps,
        // The margin is for killing a Python worker that has not closed in time.
        close_timeout: CLOSE_TIMEOUT + Duration::from_secs(5),
        routing: match settings.training.lockstep_actors {
            Some(_) => Routing::Lockstep,
            None if settings.pins_groups() => Routing::ByLearner,
            None => Routing::AnyGroup,
        },
        evaluator: build_evaluator(&settings, evaluation).map_err(agent_failure)?,
    })
}

/// Returns `None` if inference runs on the learner.
fn build_model(settings: &Settings, spaces: &Spaces) -> Result<Option<Model>, AgentError> {
    if settings.inference.location == Location::Learner {
        return Ok(None);
    }
    let builder = rljob_agent::builder(settings);
    Ok(Some(if builder.actors_send_gradients() {
        Model::Gradients(builder.gradient_worker(Job { settings, spaces }, device(settings))?)
    } else {
        Model::Policy(rljob_agent::policy(settings, spaces, device(settings))?)
    }))
}

fn build_evaluator(settings: &Settings, env: Option<Box<dyn Env>>) -> Result<Option<Evaluator>, AgentError> {
    let Some((env, evaluation)) = env.zip(settings.evaluation.as_ref()) else { return Ok(None) };
    Ok(Some(Evaluator {
        policy: rljob_agent::greedy_policy(settings, env.spaces(), device(settings))?,
        env,
        episodes_per_env: evaluation.episodes_per_environment,
        max_steps: evaluation.max_steps,
        info_keys: settings.environment.info_keys().into(),
        is_mid_episode: false,
        interval: Duration::from_secs_f64(evaluation.interval_seconds),
    }))
}
