//! The rules on replay, and on the algorithms that train from it.

use rljob_config::defaults::{self, ALGORITHMS};

use super::{
    cel::{Rule, get, has, reject, uses_any},
    python, world_model,
};

pub fn rules() -> Vec<Rule> {
    let has_replay = uses_any(|d| d.replay.is_some());
    let unusable = |path: &str, when: String, message: &str| reject(path, format!("{has_replay} && {when}"), message);
    let names: Vec<_> = ALGORITHMS.iter().filter(|d| d.replay.is_some()).map(|d| d.algorithm).collect();
    let is_uniform = format!(
        "({} ? self.replay.priorityExponent == 0.0 : {} || {})",
        has("replay.priorityExponent"),
        uses_any(|d| d.replay.is_some_and(|replay| replay.priority_exponent == 0.)),
        python::has_replay()
    );
    let capacity = get("replay.capacity", defaults::REPLAY_CAPACITY);
    vec![
        reject(
            "replay",
            format!("has(self.environment) && has(self.replay) && !{has_replay} && !{}", python::has_replay()),
            format!("has no effect on an on-policy algorithm; remove it, or choose one of {}", names.join(", ")),
        ),
        reject(
            "replay.minSize",
            format!("{} > {capacity}", get("replay.minSize", 0)),
            "is more than replay.capacity; lower it, or raise the capacity",
        ),
        reject(
            "replay.importanceExponent",
            format!("{} && {is_uniform} && !{}", has("replay.importanceExponent"), world_model::is_used()),
            "has no effect on uniform sampling; remove it, or set replay.priorityExponent above 0",
        ),
        unusable(
            "model.valueNetwork",
            has("model.valueNetwork"),
            "applies only to the on-policy algorithms; remove it",
        ),
        unusable(
            "training.normalizeReturns",
            get("training.normalizeReturns", false),
            "applies only to the on-policy algorithms; remove it, or use training.rewardScale",
        ),
        unusable(
            "training.initialActionStd",
            has("training.initialActionStd"),
            "applies only to the on-policy algorithms; remove it",
        ),
        reject(
            "model.memory",
            format!("{} && {} != 'none'", uses_any(|d| !d.trains_on_unrolls), get("model.memory", "'none'")),
            "dqn and sac train on single steps, so they cannot have memory; remove it, or choose r2d2 or ppo",
        ),
        reject(
            "model.memory",
            format!("{} && {} == 'none'", has("algorithm.r2d2"), get("model.memory", "''")),
            "r2d2 needs memory; use lstm or gru, or choose dqn",
        ),
        reject(
            "algorithm.r2d2.burnIn",
            format!(
                "{} > {}",
                get("algorithm.r2d2.burnIn", 0),
                get("training.unrollLength", defaults::R2D2.unroll_length)
            ),
            "is longer than training.unrollLength, and comes from the previous unroll; lower it, or raise that",
        ),
    ]
}
