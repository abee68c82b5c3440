//! The probe of `rljob doctor`: makes the job's environment and agent. An agent in Python also acts and updates.

use anyhow::Result;
use rljob_actor::ActorError;
use rljob_agent::{Agent, AgentError, Backend, DevicePolicy};
use rljob_config::{
    outcome::Outcome,
    settings::{ObservationSize, Settings, format_bytes},
    worker::WorkerConfig,
};
use rljob_core::{
    actions::ActionLayout,
    context::StepContext,
    counters::Counters,
    env::{Env, Transitions},
    inference::BatchedInference,
    recorder::{Recorder, UnrollStart},
    seed::Key,
    space::Spaces,
    unrolls::{Schema, Unrolls},
};
use rljob_replay::{Allocation, ReplayLayout, ReplayShard, agent_bytes_per_step};
use rljob_torch::SingleRank;
use tch::Device;

use crate::{
    actor::{agent_failure, failure},
    environments, exit, files, program,
};

/// The outcome describes the environment's spaces, or why the job could not start.
pub fn run(config: WorkerConfig) -> Result<Outcome> {
    program::enter_python(&config.settings, None)?;
    Ok(probe(&config).unwrap_or_else(|outcome| *outcome))
}

fn probe(config: &WorkerConfig) -> Result<Outcome, Box<Outcome>> {
    let mut environments = environments::start(config, 0).map_err(|error| failure(error.into()))?;
    let env = environments.groups[0].0.as_mut();
    let settings = files::resolve_encoder_path(config.settings.clone()).map_err(|error| exit::misconfigured(&error))?;
    let warnings = env.take_warnings();
    let warnings: String =
        warnings.iter().map(|(subject, message)| format!(". Warning: {subject}: {message}")).collect();
    let spaces = env.spaces().clone();
    let settings = rljob_learner::with_task_defaults(&settings, &spaces).map_err(agent_failure)?;
    let mut policy = rljob_agent::policy(&settings, &spaces, Device::Cpu).map_err(agent_failure)?;
    let replay = describe_replay_memory(&settings, &spaces, policy.schema())?;
    let mut message = format!("{} has {spaces}{replay}{warnings}", settings.environment.id);
    if let Some(python) = settings.python_agent() {
        let mut agent = Agent::new(&settings, &spaces, Backend::new(Device::Cpu)).map_err(agent_failure)?;
        let unrolls = collect(env, policy.as_mut(), &agent).map_err(failure)?;
        update(&mut agent, &settings, &spaces, &unrolls).map_err(agent_failure)?;
        // What the update has changed must reach the policy too.
        collect(env, policy.as_mut(), &agent).map_err(failure)?;
        message +=
            &format!(". {} has {} parameters, and has acted and updated", python.factory, agent.parameter_count());
    }
    Ok(Outcome::success("Probed", message))
}

/// Collects one unroll from each member of `env`, with the agent's weights.
fn collect(env: &mut dyn Env, policy: &mut dyn DevicePolicy, agent: &Agent) -> Result<Unrolls, ActorError> {
    let model_error = |error| ActorError::Model(Box::new(error));
    policy.load_snapshot(&agent.snapshot().map_err(model_error)?).map_err(ActorError::Model)?;
    let layout = ActionLayout::new(&env.spaces().action).in_units(policy.action_units());
    let observe = |env: &dyn Env| {
        let mut observations = Vec::new();
        env.observe(0..env.count(), &mut observations);
        observations
    };
    let start = UnrollStart {
        keys: (0..env.count() as u64).map(Key).collect(),
        observations: observe(env),
        context: StepContext::after_reset(0..env.count() as u64, layout.width()),
        state: Vec::new(),
        pending: env.takes_turns().then(Vec::new),
    };
    let mut recorder = Recorder::new(policy.schema(), start).map_err(|error| model_error(error.into()))?;
    while recorder.remaining() > 0 {
        BatchedInference::default().act(policy, 0, &mut [&mut recorder]).map_err(ActorError::Model)?;
        let (mut actions, mut transitions) = (recorder.actions().to_vec(), Transitions::default());
        layout.scale_to_bounds(&mut actions);
        env.step(0..env.count(), &actions, &mut transitions)?;
        recorder.observe(&observe(env), &transitions).map_err(|error| model_error(error.into()))?;
    }
    Ok(recorder.finish())
}

/// Makes one update on a rank's share of a batch, for which `unrolls` are repeated.
fn update(agent: &mut Agent, settings: &Settings, spaces: &Spaces, unrolls: &Unrolls) -> Result<(), AgentError> {
    let items = settings.batch_items().div_ceil(settings.learners.world_size() as usize);
    let batch = match agent.replay_items() {
        Some(kind) => {
            let layout = ReplayLayout::new(settings, spaces, agent.schema(), kind);
            let mut shard = ReplayShard::new(layout, unrolls.steps() as u64, 0.);
            shard.insert(unrolls, &[], 0.);
            shard.draw(&Allocation::new(&[shard.summary()], 0, items, Key(0)).positions).unrolls
        }
        None => {
            let mut batch = Unrolls::empty(agent.schema());
            (0..unrolls.count()).cycle().take(items).for_each(|row| batch.extend(unrolls, row..row + 1));
            batch
        }
    };
    if let Some(cause) = agent.update(&batch, 0, Counters::default(), &mut SingleRank)?.skipped {
        return Err(AgentError::Model(format!("the agent's first update was skipped, because {cause}")));
    }
    agent.state_dict()?.read().map(drop)
}

/// Fails if the replay of all ranks does not fit in this host's memory.
fn describe_replay_memory(settings: &Settings, spaces: &Spaces, schema: &Schema) -> Result<String, Box<Outcome>> {
    let stacked = rljob_replay::observation_size(&spaces.observation, None).plus(agent_bytes_per_step(schema));
    let sizes = [stacked, ObservationSize::plain(stacked.whole)];
    let [Some(least), Some(most)] = sizes.map(|size| settings.replay_memory(size, 0.)) else {
        return Ok(String::new());
    };
    rljob_learner::check_replay_memory(settings, least, settings.learners.world_size())
        .map_err(|message| Outcome::failure("OutOfMemory", message, false))?;
    let [least, most] = [least, most].map(|memory| format_bytes(memory.bytes));
    let otherwise = if least == most { String::new() } else { format!(" for stacks of frames, and otherwise {most}") };
    Ok(format!(". A full replay needs {least}{otherwise}"))
}
