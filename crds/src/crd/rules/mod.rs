//! The rules that span fields, in CEL. The API server runs them from the CRD, and [`crate::validate`] runs the same
//! text. Paths start below `spec`.

mod own_trainer;
mod placement;
mod scaling;
mod storage;

use std::fmt::Display;

use serde::Serialize;
use serde_json::json;

use super::help::by_algorithm;
use crate::spec::{MAX_NAME_LENGTH, NATIVE_ENVIRONMENTS};
use rljob_config::defaults::{ALGORITHMS, Defaults};
use rljob_config::settings::SYNTHETIC;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rule {
    rule: String,
    /// The error message, which states the cause and the fix.
    message: String,
    field_path: String,
}

pub fn on_the_job() -> Vec<Rule> {
    vec![
        refuse(
            "metadata.name",
            format!("size(self.metadata.name) > {MAX_NAME_LENGTH}"),
            format!("is too long to make pod names from; use at most {MAX_NAME_LENGTH} characters"),
        ),
        refuse(
            "metadata.name",
            "!self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')",
            "also names a Service; use only a-z, 0-9 and '-', start with a letter and end with a letter or digit",
        ),
    ]
}

pub fn on_the_spec() -> Vec<Rule> {
    let groups = [
        environment(),
        choices(),
        batches(),
        schedules(),
        placement::rules(),
        storage::rules(),
        scaling::rules(),
        own_trainer::rules(),
        a3c(),
        deterministic(),
        edits(),
    ];
    groups.into_iter().flatten().collect()
}

fn environment() -> Vec<Rule> {
    const DOTTED: &str = "[^ :.]+([.][^ :.]+)*";
    let built_in = format!("{} in ['{}']", get("environment.id", "''"), NATIVE_ENVIRONMENTS.join("', '"));
    let native = format!("({} ? self.environment.provider == 'native' : {built_in})", has("environment.provider"));
    let takes_none = format!("{native} && {} != '{SYNTHETIC}'", get("environment.id", "''"));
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
    let not_native = needs_python.map(|path| refuse(path, format!("{} && {native}", has(path)), message));
    let no_arguments = ["environment.kwargs", "evaluation.kwargs"]
        .map(|path| refuse(path, format!("{} && {takes_none} && size(dyn(self.{path})) > 0", has(path)), message));
    let unsupported = [
        ("envpool", "environment.factory", "EnvPool makes its own environments; use environment.id"),
        ("envpool", "environment.wrappers", "EnvPool takes none; use environment.kwargs, or the gymnasium provider"),
        ("pettingzoo", "environment.pixels", "each PettingZoo agent has a view of its own; render it in a wrapper"),
        ("pettingzoo", "environment.atariPreprocessing", "has no effect on PettingZoo; preprocess in a wrapper"),
    ]
    .map(|(provider, path, message)| {
        refuse(path, format!("{} && {} == '{provider}'", has(path), get("environment.provider", "''")), message)
    });
    let not_empty = ["environment.id", "environment.python", "model.encoderFile"]
        .map(|path| refuse(path, format!("{} == ''", get(path, "'-'")), "is empty; fill it in, or remove it"));
    let others = [
        exactly_one("environment", &["id", "factory"], "id: CartPole-v1"),
        refuse(
            "environment.id",
            format!("{} && {native} && !({built_in})", has("environment.id")),
            format!(
                "is not a built-in environment; remove environment.provider, or use one of {}",
                NATIVE_ENVIRONMENTS.join(", ")
            ),
        ),
        refuse(
            "environment.factory",
            format!("{} && !self.environment.factory.matches('^{DOTTED}:{DOTTED}$')", has("environment.factory")),
            "must name a Python function; write module:function",
        ),
        refuse(
            "environment.atariPreprocessing",
            format!("{} && {}", has("environment.pixels"), get("environment.atariPreprocessing", false)),
            "has no effect beside environment.pixels; remove one of the two",
        ),
    ];
    others.into_iter().chain(not_native).chain(no_arguments).chain(unsupported).chain(not_empty).collect()
}

fn choices() -> Vec<Rule> {
    vec![
        refuse(
            "model.encoder",
            format!("{} && {} != 'auto'", has("model.encoderFile"), get("model.encoder", "'auto'")),
            "has no effect beside model.encoderFile; remove one of the two",
        ),
        refuse(
            "model.activation",
            format!(
                "{} && {} && size({}) == 0",
                has("model.activation"),
                has("model.encoderFile"),
                get("model.hidden", "[]")
            ),
            "has no effect, since no hidden layers follow model.encoderFile; list some in model.hidden, or remove it",
        ),
        refuse(
            "stop",
            "has(self.environment) && \
             !(has(self.stop) && (has(self.stop.envSteps) || has(self.stop.meanReturn) || has(self.stop.seconds)))",
            "has no limit, so the job would never end; set envSteps, meanReturn or seconds",
        ),
        exactly_one("algorithm", &ALGORITHMS.map(|defaults| defaults.algorithm), "ppo: {}"),
        exactly_one("training.optimizer", &["adam", "rmsProp"], "rmsProp: {}"),
        refuse(
            "model.memorySize",
            format!("{} && !{}", has("model.memorySize"), recurrent()),
            "has no effect without memory; set model.memory to lstm or gru, or remove memorySize",
        ),
        refuse(
            "algorithm.ppo.lambda",
            format!("{} && !{}", has("algorithm.ppo.lambda"), get("algorithm.ppo.gae", true)),
            "has no effect when gae is false; remove lambda, or turn gae on",
        ),
    ]
}

fn batches() -> Vec<Rule> {
    let unroll = get("training.unrollLength", follow(|d| d.unroll_length));
    // The bounds reject an unroll length of 0, but the API server still runs these rules and would divide by it.
    let sound = format!("{} > 0", get("training.unrollLength", 1));
    let batch =
        get("training.batchSize", format!("({} + {unroll} - 1) / {unroll} * {unroll}", follow(|d| d.batch_size)));
    let whole_unrolls = |path| {
        let default = by_algorithm(|d| json!(d.unroll_length));
        refuse(
            path,
            format!("{} && {sound} && self.{path} % {unroll} != 0", has(path)),
            format!("must be a multiple of training.unrollLength, which defaults to {default}; change either"),
        )
    };
    let minibatches = format!("{sound} && {}", get("algorithm.ppo.minibatches", 0));
    vec![
        whole_unrolls("training.batchSize"),
        whole_unrolls("training.microBatchSize"),
        refuse(
            "training.microBatchSize",
            format!("{sound} && {} > {batch}", get("training.microBatchSize", 0)),
            "is larger than training.batchSize, so it has no effect; lower or remove it",
        ),
        refuse(
            "algorithm.ppo.minibatches",
            format!("!{} && {minibatches} > {batch}", recurrent()),
            "is more than the steps in a batch; lower it, or raise training.batchSize",
        ),
        refuse(
            "algorithm.ppo.minibatches",
            format!("{} && {minibatches} > {batch} / {unroll}", recurrent()),
            "is more than the unrolls in a batch (batchSize / unrollLength), and a model with memory trains on \
             whole unrolls; lower it, or raise training.batchSize",
        ),
        refuse(
            "actors.groups",
            format!("{} && {} > self.actors.envsPerActor", has("actors.envsPerActor"), get("actors.groups", 0)),
            "is more than the environments of an actor; lower it, or raise actors.envsPerActor",
        ),
    ]
}

fn schedules() -> Vec<Rule> {
    let entropy_costs = ALGORITHMS.map(|defaults| format!("algorithm.{}.entropyCost", defaults.algorithm));
    let scheduled = entropy_costs.into_iter().chain(["training.learningRate".into()]);
    scheduled.flat_map(|value| schedule(&value)).collect()
}

fn schedule(value: &str) -> [Rule; 4] {
    let (linear, points) = (format!("{value}Schedule.linear"), format!("{value}Schedule.points"));
    [
        exactly_one(&format!("{value}Schedule"), &["linear", "points"], "linear: {to: 0}"),
        refuse(
            &linear,
            format!("{} && !has(self.{linear}.envSteps) && !({})", has(&linear), has("stop.envSteps")),
            "has no end; set its envSteps, or stop.envSteps, which can then be raised but not removed",
        ),
        refuse(
            &points,
            format!(
                "{} && !(self.{points}.map(p, p.envSteps).isSorted() && \
                 self.{points}.all(p, self.{points}.exists_one(q, q.envSteps == p.envSteps)))",
                has(&points)
            ),
            "must be in increasing order of envSteps; sort them, and remove repeated steps",
        ),
        refuse(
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
    let refuse = |path, default: &str, test: &str, message: &str| {
        refuse(path, format!("{} && {} {test}", has("algorithm.a3c"), get(path, default)), message)
    };
    let one_rank = "a3c applies gradients on exactly one rank; use at most 1, or choose a2c or impala";
    vec![
        refuse("learners.replicas", "1", "> 1", one_rank),
        refuse("learners.gpus", "0", &format!("> 1 && size({}) != 1", get("training.gpuIndices", "[]")), one_rank),
        refuse("learners.cpuRanks", "1", "> 1", one_rank),
        refuse(
            "inference.location",
            "'actor'",
            "!= 'actor'",
            "a3c computes gradients on the actors, so they also infer; use actor, or choose a2c",
        ),
        refuse(
            "training.deterministic",
            "false",
            "== true",
            "a3c applies gradients in the order they arrive, which varies; remove this, or choose a2c",
        ),
        refuse(
            "training.normalizeReturns",
            "false",
            "== true",
            "a3c's learner sees no rewards to take statistics from; use training.rewardScale, or choose a2c",
        ),
    ]
}

fn deterministic() -> Vec<Rule> {
    let refuse = |path, when: String, message: &str| {
        refuse(path, format!("{} && {when}", get("training.deterministic", false)), message)
    };
    let no_lag = |path| {
        let message = "training.deterministic runs with no policy lag; remove this, or set it to 0";
        refuse(path, format!("{} > 0", get(path, 0)), message)
    };
    vec![
        no_lag("algorithm.impala.maxPolicyLag"),
        no_lag("algorithm.ppo.maxPolicyLag"),
        refuse(
            "actors.autoscaling",
            has("actors.autoscaling"),
            "training.deterministic needs a fixed set of actors; remove one of the two",
        ),
        refuse(
            "inference.location",
            format!("{} == 'actor'", get("inference.location", "''")),
            "training.deterministic needs inference on the learner; use learner",
        ),
        refuse(
            "inference.gpuIndices",
            format!("size({}) > 1", get("inference.gpuIndices", "[]")),
            "training.deterministic needs one device for inference, since GPUs can round differently; name one",
        ),
        refuse(
            "actors.replicas",
            "self.actors.replicas < 1".into(),
            "training.deterministic needs a fixed set of actors; use 1 or more",
        ),
        refuse(
            "actors.replicas",
            "self.actors.replicas != oldSelf.actors.replicas".into(),
            "is immutable with training.deterministic; delete the job and create it again",
        ),
    ]
}

/// Returns the rules that make fields immutable. Comparing objects also compares the contents of a schemaless pod
/// template.
fn edits() -> Vec<Rule> {
    let sections =
        ["environment", "algorithm", "model", "training", "learners", "inference", "evaluation", "files", "storage"];
    let actors = ["envsPerActor", "groups", "gpus", "gpuResource", "gpuIndices", "template"];
    let immutable = sections
        .into_iter()
        .chain(["scheduling"])
        .map(String::from)
        .chain(actors.map(|field| format!("actors.{field}")));
    let rule = |path: String| {
        refuse(
            &path,
            format!("has(self.{path}) != has(oldSelf.{path}) || has(self.{path}) && self.{path} != oldSelf.{path}"),
            "is immutable, unlike the number of actors, autoscaling, stop, suspend and the limits on retries and \
             time; delete the job and create it again",
        )
    };
    immutable.map(rule).collect()
}

/// Returns a rule that rejects the field at `path` when the CEL expression `when` is true.
fn refuse(path: &str, when: impl Display, message: impl Into<String>) -> Rule {
    Rule { rule: format!("!({when})"), message: message.into(), field_path: format!(".{path}") }
}

/// Returns the rule that the field at `path` is a valid name for a Kubernetes object of this `kind`.
fn object_name(path: &str, kind: &str) -> Rule {
    refuse(
        path,
        format!("{} && !self.{path}.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')", has(path)),
        format!("is not the name of a {kind}; use only a-z, 0-9, '-' and '.'"),
    )
}

/// Returns the rule that the mapping at `path`, if present, has exactly one of `keys`.
fn exactly_one(path: &str, keys: &[&str], example: &str) -> Rule {
    let present: Vec<String> = keys.iter().map(|key| format!("(has(self.{path}.{key}) ? 1 : 0)")).collect();
    refuse(
        path,
        format!("{} && {} != 1", has(path), present.join(" + ")),
        format!("must have exactly one of {}; write, for example, {example}", keys.join(", ")),
    )
}

/// Returns CEL that tests whether a field and all its parents are present.
fn has(path: &str) -> String {
    let ends = path.match_indices('.').map(|(end, _)| end).chain([path.len()]);
    ends.map(|end| format!("has(self.{})", &path[..end])).collect::<Vec<_>>().join(" && ")
}

/// Returns CEL for the value of a field, or for `default` if the field is absent.
fn get(path: &str, default: impl Display) -> String {
    format!("({} ? self.{path} : {default})", has(path))
}

/// Returns CEL that tests whether the model has a recurrent layer.
fn recurrent() -> String {
    format!("({} != 'none')", get("model.memory", "'none'"))
}

/// Returns CEL for a default that depends on the algorithm.
fn follow(value: fn(&Defaults) -> u32) -> String {
    let usual = value(&ALGORITHMS[0]);
    let exceptions: String = (ALGORITHMS.iter().filter(|defaults| value(defaults) != usual))
        .map(|defaults| format!("has(self.algorithm.{}) ? {} : ", defaults.algorithm, value(defaults)))
        .collect();
    format!("(!has(self.algorithm) ? {usual} : {exceptions}{usual})")
}
