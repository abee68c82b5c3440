//! The sentences of the CRD's help that state defaults. They are generated from the code, so they cannot go stale.

use rljob_config::settings::Location;
use rljob_config::{
    defaults::{self, ALGORITHMS, Defaults},
    settings::AlgorithmKind,
};
use serde_json::{Value, json};

use crate::spec::NATIVE_ENVIRONMENTS;

/// Returns a sentence to append to each field's help, with the field's path below `spec`.
pub fn additions() -> Vec<(String, String)> {
    let mut sentences = vec![
        ("environment.id".into(), format!("Built in: {}.", NATIVE_ENVIRONMENTS.join(", "))),
        ("environment.provider".into(), "Default: native if the id is built in, or else gymnasium.".into()),
        ("algorithm".into(), format!("Default: {}.", ALGORITHMS[0].algorithm)),
        ("training.optimizer".into(), "Default: adam.".into()),
        ("backoffLimit".into(), format!("Default: {}.", defaults::BACKOFF_LIMIT)),
        ("progressDeadlineSeconds".into(), format!("Default: {}.", defaults::PROGRESS_DEADLINE_SECONDS)),
    ];
    for (index, (path, _)) in shared_defaults(&ALGORITHMS[0]).into_iter().enumerate() {
        let value = by_algorithm(|defaults| shared_defaults(defaults)[index].1.clone());
        sentences.push((path.into(), format!("Default: {value}{}.", caveat(path, &ALGORITHMS[0]))));
    }
    for (index, (path, _)) in replay_defaults(&defaults::DQN).into_iter().enumerate() {
        let values = ALGORITHMS.iter().chain([&defaults::PYTHON_WITH_REPLAY]).filter_map(|defaults| {
            Some(format!("{} with {}", format_value(&replay_defaults(defaults).get(index)?.1), defaults.algorithm))
        });
        let values = values.collect::<Vec<_>>().join(", ");
        sentences.push((path.into(), format!("Default: {values}{}.", caveat(path, &defaults::DQN))));
    }
    for defaults in &ALGORITHMS {
        for (path, value) in algorithm_defaults(defaults) {
            let sentence = format!("Default: {}{}.", format_value(&value), caveat(&path, defaults));
            sentences.push((path, sentence));
        }
    }
    sentences
}

/// Returns the clause that says when a field's default differs from the stated value. It is empty for most fields.
fn caveat(path: &str, defaults: &Defaults) -> String {
    match path {
        "training.batchSize" => format!(
            ", or {} for impala on GPUs, or {} for python with replay, or {} for dreamer and director above tiny, rounded \
             up to whole unrolls where those are needed",
            defaults::IMPALA_ON_GPUS.batch_size,
            defaults::PYTHON_WITH_REPLAY.batch_size,
            defaults::LARGE_DREAMER.batch_size
        ),
        "training.precision" => ", or tf32 if learners have GPUs".into(),
        "inference.location" => {
            ". Except with a3c, it is learner in a job with GPUs, training.deterministic or model.encoderFile".into()
        }
        "training.unrollLength" => {
            format!(", or {} for dreamer and director above tiny", defaults::LARGE_DREAMER.unroll_length)
        }
        "training.learningRate" => format!(
            ", or above tiny {} for dreamer and {} for director",
            defaults::LARGE_DREAMER.learning_rate,
            defaults::LARGE_DIRECTOR.learning_rate
        ),
        "algorithm.python.maxPolicyLag" => format!(", or {} with replay", defaults::PYTHON_WITH_REPLAY.max_policy_lag),
        "replay.samplesPerInsert" => {
            format!(", or {} for director above tiny", defaults::LARGE_DIRECTOR.replay.unwrap().samples_per_insert)
        }
        "algorithm.dreamer.vectorWeight"
        | "algorithm.director.vectorWeight"
        | "algorithm.director.imagineEvery"
        | "algorithm.director.managerRateFactor" => ", or 1 above tiny".into(),
        "replay.minSize" => ", or capacity if that is less".into(),
        "algorithm.r2d2.burnIn" => ", or training.unrollLength if that is less".into(),
        "storage.size" => ", or 5Gi plus 2.5 times the memory of replay if that is more".into(),
        "algorithm.ppo.epochs" => format!(", or {} with Box actions", defaults::PPO_EPOCHS_WITH_BOX_ACTIONS),
        "algorithm.ppo.minibatches" => ", or as many as can be drawn".into(),
        "actors.envsPerActor" => format!(
            ", or {} for python with replay. It is more for as many groups, or for a built-in classic task with policy \
             lag, as `rljob plan` shows",
            defaults::PYTHON_WITH_REPLAY.envs_per_actor
        ),
        "actors.groups" => ", or with replay one for each learner if that is more; at most envsPerActor".into(),
        _ if defaults.entropy_follows_task && path.ends_with(".entropyCost") => format!(
            ", divided by the count of numbers in any Box actions, or {} in a turn-based game",
            defaults::TURN_BASED_ENTROPY_COST
        ),
        _ => String::new(),
    }
}

/// Formats a value under the default algorithm, followed by the exceptions: `32 (ppo: 64, a2c: 8)`.
pub fn by_algorithm(value: impl Fn(&Defaults) -> Value) -> String {
    let base = value(&ALGORITHMS[0]);
    let exceptions: Vec<String> = (ALGORITHMS.iter().filter(|defaults| value(defaults) != base))
        .map(|defaults| format!("{}: {}", defaults.algorithm, format_value(&value(defaults))))
        .collect();
    if exceptions.is_empty() {
        format_value(&base)
    } else {
        format!("{} ({})", format_value(&base), exceptions.join(", "))
    }
}

fn format_value(value: &Value) -> String {
    match (value.as_str(), value.as_f64()) {
        (Some(text), _) => text.into(),
        (_, Some(number)) => number.to_string(),
        _ => value.to_string(),
    }
}

/// Returns the defaults of the fields below one algorithm's key.
fn algorithm_defaults(d: &Defaults) -> Vec<(String, Value)> {
    let actor_critic = vec![
        ("discount", json!(d.discount)),
        ("valueCost", json!(d.value_cost)),
        ("entropyCost", json!(d.entropy_cost)),
        ("lambda", json!(d.lambda)),
    ];
    let max_policy_lag = ("maxPolicyLag", json!(d.max_policy_lag));
    let off_policy =
        |n_steps: u32| vec![("discount", json!(d.discount)), ("nSteps", json!(n_steps)), max_policy_lag.clone()];
    let fields = match d.kind {
        AlgorithmKind::Impala => {
            let impala =
                vec![max_policy_lag, ("rhoClip", json!(defaults::RHO_CLIP)), ("cClip", json!(defaults::C_CLIP))];
            [actor_critic, impala].concat()
        }
        AlgorithmKind::Ppo => {
            let ppo = vec![
                max_policy_lag,
                ("clip", json!(defaults::PPO_CLIP)),
                ("gae", json!(true)),
                ("epochs", json!(defaults::PPO_EPOCHS)),
                ("minibatches", json!(defaults::PPO_MINIBATCHES)),
                ("normalizeAdvantages", json!(defaults::PPO_NORMALIZE_ADVANTAGES)),
                ("klPenalty.target", json!(defaults::KL_TARGET)),
                ("klPenalty.initialCost", json!(defaults::KL_INITIAL_COST)),
            ];
            [actor_critic, ppo].concat()
        }
        AlgorithmKind::A2c => actor_critic,
        AlgorithmKind::A3c => [actor_critic, vec![max_policy_lag]].concat(),
        AlgorithmKind::Dqn => {
            let dqn = vec![
                ("doubleQ", json!(true)),
                ("dueling", json!(true)),
                ("targetUpdatePeriod", json!(defaults::DQN_TARGET_UPDATE_PERIOD)),
                ("epsilon", json!(defaults::DQN_EPSILON)),
                ("epsilonSteps", json!(defaults::DQN_EPSILON_STEPS)),
            ];
            [off_policy(defaults::DQN_N_STEPS), dqn].concat()
        }
        AlgorithmKind::R2d2 => {
            let r2d2 = vec![
                ("burnIn", json!(defaults::R2D2_BURN_IN)),
                ("targetUpdatePeriod", json!(defaults::R2D2_TARGET_UPDATE_PERIOD)),
                ("epsilon", json!(defaults::R2D2_EPSILON)),
                ("epsilonExponent", json!(defaults::R2D2_EPSILON_EXPONENT)),
                ("previousReward", json!(false)),
            ];
            [off_policy(defaults::R2D2_N_STEPS), r2d2].concat()
        }
        AlgorithmKind::Sac => {
            let sac = vec![
                ("tau", json!(defaults::SAC_TAU)),
                ("initialTemperature", json!(defaults::SAC_INITIAL_TEMPERATURE)),
            ];
            [off_policy(defaults::SAC_N_STEPS), sac].concat()
        }
        AlgorithmKind::Dreamer => vec![
            ("size", json!("tiny")),
            ("discount", json!(d.discount)),
            ("lambda", json!(d.lambda)),
            ("horizon", json!(defaults::DREAMER_HORIZON)),
            ("vectorWeight", json!(defaults::TINY_VECTOR_WEIGHT)),
            ("entropyCost", json!(d.entropy_cost)),
            max_policy_lag,
        ],
        AlgorithmKind::Director => vec![
            ("size", json!("tiny")),
            ("discount", json!(d.discount)),
            ("lambda", json!(d.lambda)),
            ("horizon", json!(defaults::DIRECTOR_HORIZON)),
            ("vectorWeight", json!(defaults::TINY_VECTOR_WEIGHT)),
            ("goalSteps", json!(defaults::DIRECTOR_GOAL_STEPS)),
            ("imagineEvery", json!(defaults::TINY_IMAGINE_EVERY)),
            ("managerRateFactor", json!(defaults::TINY_MANAGER_RATE_FACTOR)),
            ("explorationWeight", json!(defaults::DIRECTOR_EXPLORATION_WEIGHT)),
            ("entropyTarget", json!(defaults::DIRECTOR_ENTROPY_TARGET)),
            max_policy_lag,
        ],
        AlgorithmKind::Python => vec![max_policy_lag],
    };
    fields.into_iter().map(|(name, value)| (format!("algorithm.{}.{name}", d.algorithm), value)).collect()
}

/// Returns the defaults of the fields below `replay`. An on-policy algorithm has none.
fn replay_defaults(d: &Defaults) -> Vec<(&'static str, Value)> {
    let Some(replay) = d.replay else { return Vec::new() };
    vec![
        ("replay.capacity", json!(replay.capacity)),
        ("replay.minSize", json!(replay.min_size)),
        ("replay.samplesPerInsert", json!(replay.samples_per_insert)),
        ("replay.priorityExponent", json!(replay.priority_exponent)),
        ("replay.importanceExponent", json!(replay.importance_exponent)),
    ]
}

/// Returns the defaults that one algorithm implies for the fields outside `algorithm`.
fn shared_defaults(d: &Defaults) -> Vec<(&'static str, Value)> {
    vec![
        ("environment.atariPreprocessing", json!(true)),
        ("environment.stepTimeoutSeconds", json!(defaults::STEP_TIMEOUT_SECONDS)),
        ("environment.startTimeoutSeconds", json!(defaults::START_TIMEOUT_SECONDS)),
        ("environment.maxRestarts", json!(defaults::MAX_RESTARTS)),
        ("evaluation.environments", json!(defaults::EVALUATION_ENVIRONMENTS)),
        ("evaluation.episodesPerEnvironment", json!(defaults::EVALUATION_EPISODES)),
        ("evaluation.maxSteps", json!(defaults::EVALUATION_MAX_STEPS)),
        ("evaluation.intervalSeconds", json!(defaults::EVALUATION_INTERVAL_SECONDS)),
        ("evaluation.finalTimeoutSeconds", json!(defaults::EVALUATION_FINAL_TIMEOUT_SECONDS)),
        ("model.encoder", json!("auto")),
        ("model.memory", json!(d.memory)),
        ("model.memorySize", json!(defaults::MEMORY_SIZE)),
        ("model.valueNetwork", json!(d.value_network)),
        ("training.unrollLength", json!(d.unroll_length)),
        ("training.batchSize", json!(d.batch_size)),
        ("training.learningRate", json!(d.learning_rate)),
        ("training.optimizer.adam.beta1", json!(defaults::ADAM_BETA1)),
        ("training.optimizer.adam.beta2", json!(defaults::ADAM_BETA2)),
        ("training.optimizer.adam.epsilon", json!(defaults::ADAM_EPSILON)),
        ("training.optimizer.rmsProp.decay", json!(defaults::RMS_PROP_DECAY)),
        ("training.optimizer.rmsProp.momentum", json!(defaults::RMS_PROP_MOMENTUM)),
        ("training.optimizer.rmsProp.epsilon", json!(defaults::RMS_PROP_EPSILON)),
        ("training.maxGradNorm", json!(d.max_grad_norm)),
        ("training.rewardScale", json!(d.reward_scale)),
        ("training.normalizeReturns", json!(d.normalize_returns)),
        ("training.seed", json!(defaults::SEED)),
        ("training.deterministic", json!(false)),
        ("training.precision", json!("f32")),
        ("learners.replicas", json!(1)),
        ("learners.minReplicas", json!(1)),
        ("learners.gpus", json!(0)),
        ("learners.gpuResource", json!(defaults::GPU_RESOURCE)),
        ("learners.gpuMemoryFraction", json!(defaults::GPU_MEMORY_FRACTION)),
        ("learners.cpuRanks", json!(1)),
        ("learners.hostNetwork", json!(false)),
        ("inference.location", json!(if d.actors_infer_on_cpus { Location::Actor } else { d.inference_location })),
        ("inference.device", json!("auto")),
        ("actors.replicas", json!(defaults::ACTORS)),
        ("actors.envsPerActor", json!(d.envs_per_actor)),
        ("actors.groups", json!(defaults::GROUPS)),
        ("actors.gpus", json!(0)),
        ("actors.gpuResource", json!(defaults::GPU_RESOURCE)),
        ("storage.checkpointSeconds", json!(defaults::CHECKPOINT_SECONDS)),
        ("storage.allowChanges", json!(false)),
        ("storage.ephemeral", json!(false)),
        ("storage.size", json!(format!("{}Gi", defaults::STORAGE_GIB))),
        ("storage.keepLast", json!(defaults::KEEP_LAST)),
    ]
}

#[cfg(test)]
mod tests {
    use rljob_config::Settings;

    use super::*;

    fn resolved(algorithm: &str, path: &str, value: Value) -> Settings {
        let mut spec = json!({"environment": {"id": "LunarLander-v3"}, "stop": {}, "algorithm": {algorithm: {}}});
        if path == "learners.gpuMemoryFraction" {
            spec["learners"]["gpus"] = json!(1);
        }
        *path.split('.').fold(&mut spec, |node, name| &mut node[name]) = value;
        // Only the field under test may be null: a null `replicas` does not deserialize.
        spec["actors"].as_object_mut().into_iter().for_each(|actors| actors.retain(|_, value| !value.is_null()));
        spec.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        let mut settings = serde_json::from_value::<crate::RLJobSpec>(spec).unwrap().resolve();
        // `expects_atari` records whether the manifest set the field, so it differs by design. It also plans room for frames.
        settings.environment.python.iter_mut().for_each(|python| python.expects_atari = false);
        settings.storage.own_volume_size.take_if(|_| path == "environment.atariPreprocessing");
        settings.with_defaults_of(defaults::VERSION).for_task(Default::default())
    }

    #[test]
    fn writing_a_stated_default_changes_nothing() {
        for defaults in &ALGORITHMS {
            let shared = shared_defaults(defaults)
                .into_iter()
                .chain(replay_defaults(defaults))
                .map(|(path, value)| (path.to_owned(), value));
            for (path, value) in shared.chain(algorithm_defaults(defaults)) {
                let algorithm = defaults.algorithm;
                assert_eq!(resolved(algorithm, &path, value), resolved(algorithm, &path, Value::Null), "{path}");
            }
        }
    }

    #[test]
    fn writing_another_number_or_flag_changes_the_settings() {
        for defaults in &ALGORITHMS {
            let shared = shared_defaults(defaults)
                .into_iter()
                .chain(replay_defaults(defaults))
                .map(|(path, value)| (path.to_owned(), value));
            for (path, value) in shared.chain(algorithm_defaults(defaults)) {
                let other = match value {
                    Value::Bool(flag) => json!(!flag),
                    Value::Number(number) => number.as_u64().map_or(json!(0.123), |whole| json!(whole + 1)),
                    _ => continue,
                };
                let algorithm =
                    path.strip_prefix("algorithm.").map_or(defaults.algorithm, |rest| rest.split('.').next().unwrap());
                // These counts can be edited, so they are not among the pinned settings.
                let unchanged = resolved(algorithm, &path, other) == resolved(algorithm, &path, Value::Null);
                assert_eq!(unchanged, ["actors.replicas", "learners.minReplicas"].contains(&path.as_str()), "{path}");
            }
        }
    }

    #[test]
    fn exceptions_follow_the_usual_value() {
        assert_eq!(
            by_algorithm(|d| json!(d.algorithm.len() == 3)),
            "false (ppo: true, a2c: true, a3c: true, dqn: true, sac: true)"
        );
        assert_eq!(by_algorithm(|_| json!(1e-5)), "0.00001");
    }
}
