//! The rules that span fields, in CEL. The API server runs them from the CRD, and [`crate::validate`] runs the same
//! text. Paths start below `spec`.

mod cel;
mod edits;
mod own_trainer;
mod placement;
mod python;
mod replay;
mod scaling;
mod storage;
mod tracking;
mod world_model;

use rljob_config::{
    defaults::{ALGORITHMS, IMPALA_ON_GPUS, LARGE_DREAMER},
    settings::{AlgorithmKind, PIN_PAD, SYNTHETIC},
};
use serde_json::json;

use self::cel::{PYTHON_NAME, Rule, algorithm_default, exactly_one, get, has, recurrent, reject, uses_any};
use super::help::by_algorithm;
use crate::spec::{MAX_NAME_LENGTH, NATIVE_ENVIRONMENTS};

pub fn job_rules() -> Vec<Rule> {
    let names = [
        reject(
            "metadata.name",
            format!("size(self.metadata.name) > {MAX_NAME_LENGTH}"),
            format!("is too long to make pod names from; use at most {MAX_NAME_LENGTH} characters"),
        ),
        reject(
            "metadata.name",
            "!self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')",
            "also names a Service; use only a-z, 0-9 and '-', start with a letter and end with a letter or digit",
        ),
    ];
    names.into_iter().chain(edits::job_rules()).collect()
}

pub fn spec_rules() -> Vec<Rule> {
    let groups = [
        environment(),
        choices(),
        batches(),
        schedules(),
        placement::rules(),
        storage::rules(),
        tracking::rules(),
        scaling::rules(),
        own_trainer::rules(),
        a3c(),
        replay::rules(),
        python::rules(),
        world_model::rules(),
        deterministic(),
        edits::spec_rules(),
    ];
    groups.into_iter().flatten().collect()
}

fn environment() -> Vec<Rule> {
    let built_in = format!("{} in ['{}']", get("environment.id", "''"), NATIVE_ENVIRONMENTS.join("', '"));
    let native = format!("({} ? self.environment.provider == 'native' : {built_in})", has("environment.provider"));
    let takes_no_kwargs = format!("{native} && !({} in ['{SYNTHETIC}', '{PIN_PAD}'])", get("environment.id", "''"));
    let needs_python = [
        "environment.factory",
        "environment.wrappers",
        "environment.atariPreprocessing",
        "environment.pixels",
        "environment.infoKeys",
        "environment.python",
        "environment.stepTimeoutSeconds",
        "environment.startTimeoutSeconds",
        "environment.maxRestarts",
    ];
    let message = "has no effect on a native environment; set environment.provider to gymnasium, or remove it";
    let not_native = needs_python.map(|path| reject(path, format!("{} && {native}", has(path)), message));
    let no_arguments = ["environment.kwargs", "evaluation.kwargs"]
        .map(|path| reject(path, format!("{} && {takes_no_kwargs} && size(dyn(self.{path})) > 0", has(path)), message));
    let unsupported = [
        ("envpool", "environment.factory", "EnvPool makes its own environments; use environment.id"),
        ("envpool", "environment.wrappers", "EnvPool takes none; use environment.kwargs, or the gymnasium provider"),
        ("pettingzoo", "environment.pixels", "each PettingZoo agent has a view of its own; render it in a wrapper"),
        ("pettingzoo", "environment.atariPreprocessing", "has no effect on PettingZoo; preprocess in a wrapper"),
    ]
    .map(|(provider, path, message)| {
        reject(path, format!("{} && {} == '{provider}'", has(path), get("environment.provider", "''")), message)
    });
    let not_empty = ["environment.id", "environment.python", "model.encoderFile"]
        .map(|path| reject(path, format!("{} == ''", get(path, "'-'")), "is empty; fill it in, or remove it"));
    let others = [
        exactly_one("environment", &["id", "factory"], "id: CartPole-v1"),
        reject(
            "environment.id",
            format!("{} && {native} && !({built_in})", has("environment.id")),
            format!(
                "is not a built-in environment; remove environment.provider, or use one of {}",
                NATIVE_ENVIRONMENTS.join(", ")
            ),
        ),
        reject(
            "environment.factory",
            format!("{} && !self.environment.factory.matches('{PYTHON_NAME}')", has("environment.factory")),
            "must name a Python function; write module:function",
        ),
        reject(
            "environment.atariPreprocessing",
            format!("{} && {}", has("environment.pixels"), get("environment.atariPreprocessing", false)),
            "has no effect beside environment.pixels; remove one of the two",
        ),
    ];
    others.into_iter().chain(not_native).chain(no_arguments).chain(unsupported).chain(not_empty).collect()
}

fn choices() -> Vec<Rule> {
    vec![
        reject(
            "model.encoder",
            format!("{} && {} != 'auto'", has("model.encoderFile"), get("model.encoder", "'auto'")),
            "has no effect beside model.encoderFile; remove one of the two",
        ),
        reject(
            "model.activation",
            format!(
                "!{} && {} && {} && size({}) == 0",
                uses_any(|d| [AlgorithmKind::R2d2, AlgorithmKind::Sac].contains(&d.kind)),
                has("model.activation"),
                has("model.encoderFile"),
                get("model.hidden", "[]")
            ),
            "has no effect, since no hidden layers follow model.encoderFile; list some in model.hidden, or remove it",
        ),
        reject(
            "stop",
            "has(self.environment) && \
             !(has(self.stop) && (has(self.stop.envSteps) || has(self.stop.meanReturn) || has(self.stop.seconds)))",
            "has no limit, so the job would never end; set envSteps, meanReturn or seconds",
        ),
        exactly_one("algorithm", &ALGORITHMS.map(|defaults| defaults.algorithm), "ppo: {}"),
        exactly_one("training.optimizer", &["adam", "rmsProp"], "rmsProp: {}"),
        reject(
            "model.memorySize",
            format!("{} && !{} && !{}", has("model.memorySize"), recurrent(), world_model::is_used()),
            "has no effect without memory; set model.memory to lstm or gru, or remove memorySize",
        ),
        reject(
            "algorithm.ppo.lambda",
            format!("{} && !{}", has("algorithm.ppo.lambda"), get("algorithm.ppo.gae", true)),
            "has no effect when gae is false; remove lambda, or turn gae on",
        ),
    ]
}

fn batches() -> Vec<Rule> {
    let unroll = get(
        "training.unrollLength",
        world_model::by_size(LARGE_DREAMER.unroll_length, algorithm_default(|d| d.unroll_length)),
    );
    // The bounds reject an unroll length of 0, but the API server still runs these rules and would divide by it.
    let has_valid_unroll = format!("{} > 0", get("training.unrollLength", 1));
    let single_steps = format!("({} || {})", uses_any(|d| !d.trains_on_unrolls), python::may_draw_steps());
    let default_batch = world_model::by_size(LARGE_DREAMER.batch_size, algorithm_default(|d| d.batch_size));
    let is_impala_on_gpus =
        format!("!{} && {} > 0", uses_any(|d| d.kind != IMPALA_ON_GPUS.kind), get("learners.gpus", 0));
    let default_batch = format!("({is_impala_on_gpus} ? {} : {default_batch})", IMPALA_ON_GPUS.batch_size);
    let batch = get(
        "training.batchSize",
        format!("({single_steps} ? {default_batch} : ({default_batch} + {unroll} - 1) / {unroll} * {unroll})"),
    );
    let whole_unrolls = |path| {
        let default = by_algorithm(|d| json!(d.unroll_length));
        reject(
            path,
            format!("{} && !{single_steps} && {has_valid_unroll} && self.{path} % {unroll} != 0", has(path)),
            format!("must be a multiple of training.unrollLength, which defaults to {default}; change either"),
        )
    };
    let minibatches = format!("{has_valid_unroll} && {}", get("algorithm.ppo.minibatches", 0));
    vec![
        whole_unrolls("training.batchSize"),
        whole_unrolls("training.microBatchSize"),
        reject(
            "training.microBatchSize",
            format!("{has_valid_unroll} && {} > {batch}", get("training.microBatchSize", 0)),
            "is larger than training.batchSize, so it has no effect; lower or remove it",
        ),
        reject(
            "algorithm.ppo.minibatches",
            format!("!{} && {minibatches} > {batch}", recurrent()),
            "is more than the steps in a batch; lower it, or raise training.batchSize",
        ),
        reject(
            "algorithm.ppo.minibatches",
            format!("{} && {minibatches} > {batch} / {unroll}", recurrent()),
            "is more than the unrolls in a batch (batchSize / unrollLength), and a model with memory trains on \
             whole unrolls; lower it, or raise training.batchSize",
        ),
        reject(
            "actors.groups",
            format!("{} && {} > self.actors.envsPerActor", has("actors.envsPerActor"), get("actors.groups", 0)),
            "is more than the environments of an actor; lower it, or raise actors.envsPerActor",
        ),
    ]
}

fn schedules() -> Vec<Rule> {
    let on_policy = ALGORITHMS.iter().filter(|d| d.replay.is_none() && d.kind != AlgorithmKind::Python);
    let mut scheduled: Vec<_> =
        on_policy.map(|defaults| format!("algorithm.{}.entropyCost", defaults.algorithm)).collect();
    scheduled.push("training.learningRate".into());
    scheduled.iter().flat_map(|path| schedule(path)).collect()
}

fn schedule(value: &str) -> [Rule; 4] {
    let (linear, points) = (format!("{value}Schedule.linear"), format!("{value}Schedule.points"));
    [
        exactly_one(&format!("{value}Schedule"), &["linear", "points"], "linear: {to: 0}"),
        reject(
            &linear,
            format!("{} && !has(self.{linear}.envSteps) && !({})", has(&linear), has("stop.envSteps")),
            "has no end; set its envSteps, or stop.envSteps, which can then be raised but not removed",
        ),
        reject(
            &points,
            format!(
                "{} && !(self.{points}.map(p, p.envSteps).isSorted() && \
                 self.{points}.all(p, self.{points}.exists_one(q, q.envSteps == p.envSteps)))",
                has(&points)
            ),
            "must be in increasing order of envSteps; sort them, and remove repeated steps",
        ),
        reject(
            value,
            format!(
                "{} && has(self.{value}) && self.{points}.exists(p, p.envSteps == 0 && p.value != self.{value})",
                has(&points)
            ),
            "has no effect, because its schedule has another value at envSteps 0; remove one of the two",
        ),
    ]
}

fn a3c() -> Vec<Rule> {
    let reject = |path, default: &str, test: &str, message: &str| {
        reject(path, format!("{} && {} {test}", has("algorithm.a3c"), get(path, default)), message)
    };
    let one_rank = "a3c applies gradients on exactly one rank; use at most 1, or choose a2c or impala";
    vec![
        reject("learners.replicas", "1", "> 1", one_rank),
        reject("learners.gpus", "0", &format!("> 1 && size({}) != 1", get("training.gpuIndices", "[]")), one_rank),
        reject("learners.cpuRanks", "1", "> 1", one_rank),
        reject(
            "inference.location",
            "'actor'",
            "!= 'actor'",
            "a3c computes gradients on the actors, so they also infer; use actor, or choose a2c",
        ),
        reject(
            "training.deterministic",
            "false",
            "== true",
            "a3c applies gradients in the order they arrive, which varies; remove this, or choose a2c",
        ),
        reject(
            "training.normalizeReturns",
            "false",
            "== true",
            "a3c's learner sees no rewards to take statistics from; use training.rewardScale, or choose a2c",
        ),
    ]
}

fn deterministic() -> Vec<Rule> {
    let reject = |path: &str, when: String, message: &str| {
        reject(path, format!("{} && {when}", get("training.deterministic", false)), message)
    };
    let mut rules = Vec::new();
    for defaults in ALGORITHMS {
        match defaults.kind {
            AlgorithmKind::Impala
            | AlgorithmKind::Ppo
            | AlgorithmKind::Dqn
            | AlgorithmKind::R2d2
            | AlgorithmKind::Sac
            | AlgorithmKind::Dreamer
            | AlgorithmKind::Director
            | AlgorithmKind::Python => {
                let path = format!("algorithm.{}.maxPolicyLag", defaults.algorithm);
                let message = "training.deterministic runs with no policy lag; remove this, or set it to 0";
                rules.push(reject(&path, format!("{} > 0", get(&path, 0)), message));
            }
            // A2C has no such field, and A3C's rules reject deterministic mode altogether.
            AlgorithmKind::A2c | AlgorithmKind::A3c => {}
        }
    }
    rules.extend([
        reject(
            "actors.autoscaling",
            has("actors.autoscaling"),
            "training.deterministic needs a fixed set of actors; remove one of the two",
        ),
        reject(
            "inference.location",
            format!("{} == 'actor'", get("inference.location", "''")),
            "training.deterministic needs inference on the learner; use learner",
        ),
        reject(
            "inference.gpuIndices",
            format!("size({}) > 1", get("inference.gpuIndices", "[]")),
            "training.deterministic needs one device for inference, since GPUs can round differently; name one",
        ),
        reject(
            "actors.replicas",
            "self.actors.replicas < 1".into(),
            "training.deterministic needs a fixed set of actors; use 1 or more",
        ),
        reject(
            "actors.replicas",
            "self.actors.replicas != oldSelf.actors.replicas".into(),
            "is immutable with training.deterministic; delete the job and create it again",
        ),
    ]);
    rules
}
