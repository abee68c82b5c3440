//! Starts an actor's environments, native or in Python.

use std::{env, ops::Range, thread, time::Duration};

use rljob_config::{
    settings::{Environment, Kwargs, PythonProvider, Settings},
    worker::{CPUS_VAR, PYTHON_VAR, WorkerConfig},
};
use rljob_core::{
    env::{Env, EnvError},
    seed::{Key, Purpose},
};
use rljob_envs::bridge::{self, EnvConfig, Provider};

use crate::{files, program};

pub struct Environments {
    /// Each group, with the key from which its actions are sampled.
    pub groups: Vec<(Box<dyn Env>, Key)>,
    /// The environments for evaluation, which only actor 0 has.
    pub evaluation: Option<Box<dyn Env>>,
}

/// Starts all groups in parallel. Every actor, attempt and environment gets a different seed.
pub fn start(config: &WorkerConfig, env_steps: u64) -> Result<Environments, EnvError> {
    let Settings { environment, training, actors, evaluation, .. } = &config.settings;
    // In lockstep, a run must not depend on the attempt: an actor is only ever replaced before training begins. Nor may
    // it depend on the number of cores, which would decide which environments share a Python worker's global
    // generators.
    let (attempt, workers) = match training.lockstep_actors {
        Some(_) => (0, 1),
        None => (config.attempt, cores()?.div_ceil(actors.groups as usize)),
    };
    let key = |purpose, index: usize| {
        Key::new(training.seed, purpose).child(config.index.into()).child(attempt.into()).child(index as u64)
    };
    let keys = |purpose, members: Range<usize>| members.map(|member| key(purpose, member)).collect::<Vec<_>>();

    let environments = thread::scope(|scope| {
        // Starts environments on another thread, and returns a function that waits for them.
        let spawn = |keys: Vec<Key>, kwargs: Kwargs, workers| {
            let thread = scope.spawn(move || make(&config.settings, kwargs, env_steps, &keys, workers));
            move || thread.join().expect("a panic ends the process")
        };
        let spawn_group = |members| spawn(keys(Purpose::Environments, members), Kwargs::new(), workers);
        let starting_groups: Vec<_> = actors.group_members().map(spawn_group).collect();
        let starting_evaluation = evaluation.as_ref().filter(|_| config.index == 0).map(|evaluation| {
            spawn(keys(Purpose::Evaluation, 0..evaluation.environments as usize), evaluation.kwargs.clone(), 1)
        });
        let mut groups = Vec::new();
        for (index, join) in starting_groups.into_iter().enumerate() {
            groups.push((join()?, key(Purpose::Sampling, index)));
        }
        let evaluation = starting_evaluation.map(|join| join()).transpose()?;
        Ok::<_, EnvError>(Environments { groups, evaluation })
    })?;
    environments.check_same_spaces(&environment.id)?;
    Ok(environments)
}

impl Environments {
    fn check_same_spaces(&self, id: &str) -> Result<(), EnvError> {
        let first = &self.groups[0].0;
        let differs = |other: &dyn Env| other.spaces() != first.spaces() || other.agents() != first.agents();
        if self.groups.iter().any(|(other, _)| differs(other.as_ref())) {
            return Err(EnvError::Unusable(format!("{id}: its copies have different spaces; give them all the same")));
        }
        if let Some(other) = self.evaluation.as_ref().filter(|other| other.spaces() != first.spaces()) {
            return Err(EnvError::Unusable(format!(
                "{id}: with evaluation.kwargs it has {}, and without {}; keep its spaces and their bounds the same",
                other.spaces(),
                first.spaces()
            )));
        }
        Ok(())
    }
}

/// Returns the number of cores that this worker may use: the value of [`CPUS_VAR`], or else the cgroup's quota.
pub fn cores() -> Result<usize, EnvError> {
    let Some(value) = env::var_os(CPUS_VAR) else { return Ok(thread::available_parallelism().map_or(1, usize::from)) };
    let cores = value.to_str().and_then(|text| text.parse().ok()).filter(|&cores| cores > 0);
    cores.ok_or_else(|| EnvError::Unusable(format!("{CPUS_VAR} is {value:?}; set it to a whole number of cores")))
}

/// Creates one environment for each key. `overrides` take precedence over the environment's keyword arguments.
pub fn make(
    settings: &Settings,
    overrides: Kwargs,
    env_steps: u64,
    keys: &[Key],
    workers: usize,
) -> Result<Box<dyn Env>, EnvError> {
    let Environment { id, kwargs, .. } = &settings.environment;
    let Some(mut env_config) = env_config(settings, env_steps) else {
        let mut env = rljob_envs::make_with(id, kwargs.clone().into_iter().chain(overrides).collect(), keys)?;
        if settings.needs_terminal_observations() {
            env.keep_terminal_observations();
        }
        return Ok(env);
    };
    if settings.python_agent().is_some() {
        program::package().map_err(|error| EnvError::Unusable(error.to_string()))?;
    }
    env_config.kwargs.extend(overrides);
    bridge::start(&env_config, keys, workers)
}

/// Returns the configuration of the job's Python environment, or `None` if the environment is native.
pub fn env_config(settings: &Settings, env_steps: u64) -> Option<EnvConfig> {
    let name = &settings.environment.id;
    let python = settings.environment.python.clone()?;
    let wrappers = python
        .wrappers
        .into_iter()
        .map(|wrapper| bridge::Wrapper { name: wrapper.name, kwargs: wrapper.kwargs.unwrap_or_default() });
    // A user's encoder gets normalized observations only when the manifest asks for that.
    let normalizes = settings.training.normalize_observations.unwrap_or(settings.model.encoder_file.is_none());
    Some(EnvConfig {
        expects_atari: python.expects_atari,
        normalizes_observations: normalizes,
        uses_symlog: settings.world_model().is_some(),
        normalizes_returns: settings.training.normalize_returns && settings.python_agent().is_none(),
        agent_package: settings.python_agent().and_then(|_| program::package().ok()),
        keeps_terminal: settings.needs_terminal_observations(),
        first_release: settings.has_first_defaults(),
        env_steps,
        python: python.interpreter.or(env::var(PYTHON_VAR).ok()),
        provider: match python.provider {
            PythonProvider::Gymnasium => Provider::Gymnasium,
            PythonProvider::EnvPool => Provider::EnvPool,
            PythonProvider::PettingZoo => Provider::PettingZoo,
        },
        id: (!python.factory).then(|| name.into()),
        factory: python.factory.then(|| name.into()),
        kwargs: python.kwargs,
        wrappers: wrappers.collect(),
        atari_preprocessing: python.atari_preprocessing,
        pixels: python.pixels.map(|size| bridge::Pixels { width: size.width, height: size.height }),
        info_keys: python.info_keys,
        video: None,
        paths: files::search_path(),
        step_timeout: Duration::from_secs_f64(python.step_timeout_seconds),
        start_timeout: Duration::from_secs_f64(python.start_timeout_seconds),
        max_restarts: python.max_restarts,
    })
}
