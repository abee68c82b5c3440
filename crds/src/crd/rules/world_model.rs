//! The rules on the algorithms that learn a world model.

use rljob_config::defaults::{DIRECTOR_GOAL_STEPS, DIRECTOR_HORIZON};

use super::cel::{Rule, get, has, reject};

pub fn is_used() -> String {
    format!("({} || {})", has("algorithm.dreamer"), has("algorithm.director"))
}

pub fn rules() -> Vec<Rule> {
    let has_model = is_used();
    let unusable = |path: &str, when: String, reason: &str| {
        let message = format!("has no effect on dreamer or director, {reason}; remove it");
        reject(path, format!("{has_model} && {when}"), message)
    };
    let networks =
        ["model.encoder", "model.encoderFile", "model.hidden", "model.activation", "model.memory", "model.memorySize"]
            .map(|path| unusable(path, has(path), "whose networks follow their size"));
    let optimizer = ["training.optimizer", "training.maxGradNorm"]
        .map(|path| unusable(path, has(path), "which have their own optimizer and clipping"));
    let goal_steps = get("algorithm.director.goalSteps", DIRECTOR_GOAL_STEPS);
    let others = [
        unusable(
            "training.normalizeObservations",
            has("training.normalizeObservations"),
            "which compress observations with symlog",
        ),
        unusable(
            "replay.priorityExponent",
            format!("{} > 0.0", get("replay.priorityExponent", "0.0")),
            "which draw uniformly",
        ),
        unusable("replay.importanceExponent", has("replay.importanceExponent"), "which draw uniformly"),
        reject(
            "algorithm.director.horizon",
            format!("{goal_steps} > 0 && {} % {goal_steps} != 0", get("algorithm.director.horizon", DIRECTOR_HORIZON)),
            format!(
                "must be a multiple of goalSteps, and they default to {DIRECTOR_HORIZON} and {DIRECTOR_GOAL_STEPS}; \
                 change one of them"
            ),
        ),
    ];
    networks.into_iter().chain(optimizer).chain(others).collect()
}

/// Returns CEL for a default that is `large` with a published size of world model, and otherwise `other`.
pub fn by_size(large: u32, other: String) -> String {
    let [dreamer, director] = ["dreamer", "director"].map(|name| get(&format!("algorithm.{name}.size"), "'tiny'"));
    format!("({dreamer} != 'tiny' || {director} != 'tiny' ? {large} : {other})")
}
