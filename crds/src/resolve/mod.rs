//! Resolves a spec into [`Settings`] by filling in the defaults.

mod algorithm;
mod workers;

use rljob_config::{
    defaults::{self, Defaults},
    settings::*,
};

use crate::spec::*;

impl RLJobSpec {
    /// Returns the settings of a spec that has passed [`validate`](crate::validate).
    pub fn resolve(&self) -> Settings {
        let algorithm_spec = self.algorithm.clone().unwrap_or_default();
        let kind = algorithm::kind(&algorithm_spec);
        let is_large = |spec: &WorldModelSpec| spec.size.is_some_and(|size| size != WorldModelSize::Tiny);
        let defaults = &match &algorithm_spec.python {
            Some(python) if self.replay.is_some() => Defaults {
                trains_on_unrolls: python.replay_items != Some(ReplayItems::Steps),
                ..defaults::PYTHON_WITH_REPLAY
            },
            _ if algorithm_spec.dreamer.as_ref().is_some_and(|it| is_large(&it.shared)) => defaults::LARGE_DREAMER,
            _ if algorithm_spec.director.as_ref().is_some_and(|it| is_large(&it.shared)) => defaults::LARGE_DIRECTOR,
            _ if kind == AlgorithmKind::Impala && self.learners.has_gpus() => defaults::IMPALA_ON_GPUS,
            _ => *kind.defaults(),
        };
        let model = model(&self.model, defaults);
        let mut training = training(self, defaults);
        let resolved = algorithm::resolve(algorithm_spec, &model, &training, defaults.replay.is_some());
        if self.training.deterministic == Some(true) {
            training.max_policy_lag = 0;
        } else if let Some(max_policy_lag) = resolved.max_policy_lag {
            training.max_policy_lag = max_policy_lag;
        }
        let environment = environment(&self.environment.clone().unwrap_or_default());
        let envs_per_actor = workers::envs_per_actor(self, &environment, &training, defaults);
        let (learners, inference, actors) = workers::resolve(self, defaults, envs_per_actor);
        let mut settings = Settings {
            environment,
            algorithm: resolved.algorithm,
            loss: loss(&resolved.loss, defaults, &self.stop),
            model,
            training,
            replay: defaults.replay.map(|defaults| replay(self.replay.clone().unwrap_or_default(), defaults)),
            learners,
            inference,
            actors,
            evaluation: self.evaluation.as_ref().map(evaluation),
            files: self.files.clone(),
            storage: storage(self),
            tracking: self.tracking.as_ref().map(|tracking| tracking.resolve()),
            defaults_version: defaults::VERSION,
            loss_v1: Some(loss(&resolved.loss, kind.defaults_v1(), &self.stop)),
            task: None,
        };
        // While replay is divided among another number of ranks, the volume holds it twice.
        let replay_bytes = settings.planned_replay_storage().unwrap_or(0);
        if let Some(size) = settings.storage.own_volume_size.as_mut().filter(|_| self.storage.size.is_none()) {
            *size = format!("{}Gi", defaults::STORAGE_GIB.max(replay_bytes.div_ceil(1 << 30) * 5 / 2 + 5));
        }
        settings
    }

    /// IMPALA's default batch size depends on the learners' devices. Returns the size that `earlier` had if it was the
    /// default of the other devices, and this spec leaves it out. A run that goes on from `earlier` keeps that size.
    pub fn inherited_batch_size(&self, earlier: &Settings) -> Option<u32> {
        let (settings, size) = (self.resolve(), earlier.training.batch_size);
        let default_sizes = [defaults::IMPALA, defaults::IMPALA_ON_GPUS]
            .map(|defaults| defaults.batch_size.next_multiple_of(settings.training.unroll_length));
        let is_impala = [&settings, earlier].iter().all(|it| it.algorithm.name() == defaults::IMPALA.algorithm);
        let is_inherited = is_impala && self.training.batch_size.is_none() && default_sizes.contains(&size);
        (is_inherited && size != settings.training.batch_size).then_some(size)
    }
}

fn replay(spec: ReplaySpec, defaults: Replay) -> Replay {
    let ReplaySpec { capacity, min_size, samples_per_insert, priority_exponent, importance_exponent } = spec;
    let capacity = capacity.unwrap_or(defaults.capacity);
    Replay {
        capacity,
        min_size: min_size.unwrap_or(defaults.min_size.min(capacity)),
        samples_per_insert: samples_per_insert.unwrap_or(defaults.samples_per_insert),
        priority_exponent: priority_exponent.unwrap_or(defaults.priority_exponent),
        importance_exponent: importance_exponent.unwrap_or(defaults.importance_exponent),
    }
}

fn loss(spec: &LossSpec, defaults: &Defaults, stop: &StopSpec) -> Loss {
    let entropy_cost = spec.entropy_cost.unwrap_or(defaults.entropy_cost);
    let mut points = spec.entropy_cost_schedule.iter().flat_map(|schedule| schedule.points.iter().flatten());
    let is_given = spec.entropy_cost.is_some() || points.any(|point| point.env_steps == 0);
    Loss {
        entropy_follows_task: defaults.entropy_follows_task && !is_given,
        discount: spec.discount.unwrap_or(defaults.discount),
        value_cost: spec.value_cost.unwrap_or(defaults.value_cost),
        entropy_cost: schedule(entropy_cost, spec.entropy_cost_schedule.as_ref(), stop),
    }
}

fn environment(spec: &EnvironmentSpec) -> Environment {
    let id = spec.id.clone().or(spec.factory.clone()).unwrap_or_default();
    let provider = match spec.provider {
        Some(Provider::Native) => None,
        None if NATIVE_ENVIRONMENTS.contains(&id.as_str()) => None,
        Some(Provider::Gymnasium) | None => Some(PythonProvider::Gymnasium),
        Some(Provider::EnvPool) => Some(PythonProvider::EnvPool),
        Some(Provider::PettingZoo) => Some(PythonProvider::PettingZoo),
    };
    let python = provider.map(|provider| PythonEnvironment {
        provider,
        factory: spec.factory.is_some(),
        kwargs: spec.kwargs.clone().unwrap_or_default(),
        wrappers: spec.wrappers.clone().unwrap_or_default(),
        atari_preprocessing: spec.atari_preprocessing.unwrap_or(true),
        expects_atari: spec.atari_preprocessing == Some(true),
        pixels: spec.pixels,
        info_keys: spec.info_keys.clone().unwrap_or_default(),
        interpreter: spec.python.clone(),
        step_timeout_seconds: spec.step_timeout_seconds.unwrap_or(defaults::STEP_TIMEOUT_SECONDS),
        start_timeout_seconds: spec.start_timeout_seconds.unwrap_or(defaults::START_TIMEOUT_SECONDS),
        max_restarts: spec.max_restarts.unwrap_or(defaults::MAX_RESTARTS),
    });
    Environment { id, kwargs: spec.kwargs.clone().filter(|_| python.is_none()).unwrap_or_default(), python }
}

fn evaluation(spec: &EvaluationSpec) -> Evaluation {
    Evaluation {
        environments: spec.environments.unwrap_or(defaults::EVALUATION_ENVIRONMENTS),
        episodes_per_environment: spec.episodes_per_environment.unwrap_or(defaults::EVALUATION_EPISODES),
        max_steps: spec.max_steps.unwrap_or(defaults::EVALUATION_MAX_STEPS),
        interval_seconds: spec.interval_seconds.unwrap_or(defaults::EVALUATION_INTERVAL_SECONDS),
        final_timeout_seconds: spec.final_timeout_seconds.unwrap_or(defaults::EVALUATION_FINAL_TIMEOUT_SECONDS),
        kwargs: spec.kwargs.clone().unwrap_or_default(),
    }
}

fn storage(job: &RLJobSpec) -> Storage {
    let StorageSpec {
        claim_name,
        uri,
        folder,
        allow_changes,
        ephemeral,
        size,
        secret_name,
        checkpoint_seconds,
        keep_last,
    } = job.storage.clone();
    let needs_a_volume = claim_name.is_none() && uri.is_none() && ephemeral != Some(true) && !job.has_own_trainer();
    Storage {
        own_volume_size: needs_a_volume.then(|| size.unwrap_or_default()),
        folder,
        allow_changes: allow_changes == Some(true),
        claim_name,
        uri,
        secret_name,
        checkpoint_seconds: checkpoint_seconds.unwrap_or(defaults::CHECKPOINT_SECONDS),
        keep_last: keep_last.unwrap_or(defaults::KEEP_LAST),
        init_from: job.model.init_from.clone(),
    }
}

fn model(spec: &ModelSpec, defaults: &Defaults) -> Model {
    Model {
        encoder: spec.encoder.unwrap_or(Encoder::Auto),
        encoder_file: spec.encoder_file.clone(),
        hidden: spec.hidden.clone(),
        activation: spec.activation,
        memory: spec.memory.unwrap_or(defaults.memory),
        memory_size: spec.memory_size.unwrap_or(defaults::MEMORY_SIZE),
        separate_value: spec.value_network.unwrap_or(defaults.value_network) == ValueNetwork::Separate,
    }
}

/// Resolves `spec.training`. The policy lag is set in the algorithm's spec, so it is left at its default here.
fn training(job: &RLJobSpec, defaults: &Defaults) -> Training {
    let spec = &job.training;
    let unroll_length = spec.unroll_length.unwrap_or(defaults.unroll_length);
    let item_length = if defaults.trains_on_unrolls { unroll_length } else { 1 };
    let deterministic = spec.deterministic == Some(true);
    let learning_rate = spec.learning_rate.unwrap_or(defaults.learning_rate);
    Training {
        unroll_length,
        batch_size: spec.batch_size.unwrap_or_else(|| defaults.batch_size.next_multiple_of(item_length)),
        micro_batch_size: spec.micro_batch_size,
        max_policy_lag: defaults.max_policy_lag,
        learning_rate: schedule(learning_rate, spec.learning_rate_schedule.as_ref(), &job.stop),
        optimizer: optimizer(spec.optimizer.clone().unwrap_or_default()),
        max_grad_norm: spec.max_grad_norm.unwrap_or(defaults.max_grad_norm),
        reward_clip: spec.reward_clip,
        reward_scale: spec.reward_scale.unwrap_or(defaults.reward_scale),
        normalize_observations: spec.normalize_observations,
        normalize_returns: spec.normalize_returns.unwrap_or(defaults.normalize_returns),
        initial_action_std: spec.initial_action_std,
        seed: spec.seed.unwrap_or(defaults::SEED),
        lockstep_actors: deterministic.then_some(job.actors.replicas),
        precision: spec.precision.unwrap_or(if job.learners.has_gpus() { Precision::Tf32 } else { Precision::F32 }),
    }
}

fn schedule(start: f64, spec: Option<&ScheduleSpec>, stop: &StopSpec) -> Schedule {
    let points = match spec {
        Some(ScheduleSpec { linear: Some(linear), .. }) => {
            linear.env_steps.or(stop.env_steps).map(|steps| (steps, linear.to)).into_iter().collect()
        }
        Some(ScheduleSpec { points: Some(points), .. }) => {
            points.iter().map(|point| (point.env_steps, point.value)).collect()
        }
        _ => Vec::new(),
    };
    let ends_at_limit = spec.and_then(|spec| spec.linear.as_ref()).is_some_and(|linear| linear.env_steps.is_none());
    match points.as_slice() {
        [(0, first), later @ ..] => Schedule { start: *first, points: later.to_vec(), ends_at_limit },
        _ => Schedule { start, points, ends_at_limit },
    }
}

fn optimizer(spec: OptimizerSpec) -> Optimizer {
    if let Some(rms_prop) = spec.rms_prop {
        return Optimizer::RmsProp {
            decay: rms_prop.decay.unwrap_or(defaults::RMS_PROP_DECAY),
            momentum: rms_prop.momentum.unwrap_or(defaults::RMS_PROP_MOMENTUM),
            epsilon: rms_prop.epsilon.unwrap_or(defaults::RMS_PROP_EPSILON),
        };
    }
    let adam = spec.adam.unwrap_or_default();
    Optimizer::Adam {
        beta1: adam.beta1.unwrap_or(defaults::ADAM_BETA1),
        beta2: adam.beta2.unwrap_or(defaults::ADAM_BETA2),
        epsilon: adam.epsilon.unwrap_or(defaults::ADAM_EPSILON),
    }
}
