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

use crate::files;

pub struct Environments {
    /// Each group, with the key from which its actions are sampled.
    pub groups: Vec<(Box<dyn Env>, Key)>,
    /// Only actor 0 evaluates.
    pub evaluation: Option<Box<dyn Env>>,
}

/// Every actor, attempt and environment has random numbers of its own.
pub fn start(config: &WorkerConfig, env_steps: u64) -> Result<Environments, EnvError> {
    let Settings { environment, training, actors, evaluation, .. } = &config.settings;
    // In lockstep an actor is only ever replaced before training begins, which must not change the run. Nor may the
    // number of cores, which would decide the environments that share a worker's global random numbers.
    let (attempt, workers) = match training.lockstep_actors {
        Some(_) => (0, 1),
        None => (config.attempt, cores()?.div_ceil(actors.groups as usize)),
    };
    let key = |purpose, index: usize| {
        Key::new(training.seed, purpose).child(config.index.into()).child(attempt.into()).child(index as u64)
    };
    let keys = |purpose, members: Range<usize>| members.map(|member| key(purpose, member)).collect::<Vec<_>>();

    let environments = thread::scope(|scope| {
        let begin = |keys: Vec<Key>, kwargs: Kwargs, workers| {
            let started = scope.spawn(move || make(&config.settings, kwargs, env_steps, &keys, workers));
            move || started.join().expect("a panic ends the process")
        };
        let group = |members| begin(keys(Purpose::Environments, members), Kwargs::new(), workers);
        let groups: Vec<_> = actors.group_members().map(group).collect();
        let evaluation = evaluation.as_ref().filter(|_| config.index == 0).map(|evaluation| {
            begin(keys(Purpose::Evaluation, 0..evaluation.environments as usize), evaluation.kwargs.clone(), 1)
        });
        let groups = groups.into_iter().enumerate().map(|(index, join)| Ok((join()?, key(Purpose::Sampling, index))));
        let groups = groups.collect::<Result<_, EnvError>>()?;
        Ok(Environments { groups, evaluation: evaluation.map(|join| join()).transpose()? })
    })?;
    environments.alike(&environment.id)
}

impl Environments {
    fn alike(self, id: &str) -> Result<Self, EnvError> {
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
        Ok(self)
    }
}

/// Without the variable, the allowance follows the cgroup's quota.
pub fn cores() -> Result<usize, EnvError> {
    let Some(given) = env::var_os(CPUS_VAR) else { return Ok(thread::available_parallelism().map_or(1, usize::from)) };
    let cores = given.to_str().and_then(|text| text.parse().ok()).filter(|&cores| cores > 0);
    cores.ok_or_else(|| EnvError::Unusable(format!("{CPUS_VAR} is {given:?}; set it to a whole number of cores")))
}

/// `overrides` are laid over the environment's keyword arguments.
pub fn make(
    settings: &Settings,
    overrides: Kwargs,
    env_steps: u64,
    keys: &[Key],
    workers: usize,
) -> Result<Box<dyn Env>, EnvError> {
    let Environment { id, kwargs, .. } = &settings.environment;
    let Some(mut recipe) = recipe(settings, env_steps) else {
        return rljob_envs::make_with(id, kwargs.clone().into_iter().chain(overrides).collect(), keys);
    };
    recipe.kwargs.extend(overrides);
    bridge::start(&recipe, keys, workers)
}

/// `None` for a native environment.
pub fn recipe(settings: &Settings, env_steps: u64) -> Option<EnvConfig> {
    let (name, python) = (&settings.environment.id, settings.environment.python.clone()?);
    let wrappers = python.wrappers.into_iter();
    // A user's encoder gets normalised observations only when the manifest asks for that.
    let normalizes = settings.training.normalize_observations.unwrap_or(settings.model.encoder_file.is_none());
    Some(EnvConfig {
        expects_atari: python.expects_atari,
        normalizes_observations: normalizes,
        normalizes_returns: settings.training.normalize_returns,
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
        wrappers: wrappers.map(|it| bridge::Wrapper { name: it.name, kwargs: it.kwargs.unwrap_or_default() }).collect(),
        atari_preprocessing: python.atari_preprocessing,
        pixels: python.pixels.map(|size| bridge::Pixels { width: size.width, height: size.height }),
        info_keys: python.info_keys,
        video: None,
        paths: files::folders(),
        step_timeout: Duration::from_secs_f64(python.step_timeout_seconds),
        start_timeout: Duration::from_secs_f64(python.start_timeout_seconds),
        max_restarts: python.max_restarts,
    })
}
