//! The rules on an agent in Python.

use super::cel::{PYTHON_NAME, Rule, get, has, reject};

pub fn rules() -> Vec<Rule> {
    let reject = |path: &str, when: String, message: &str| {
        reject(path, format!("{} && {when}", has("algorithm.python")), message)
    };
    let set_in_code = [
        "model.encoder",
        "model.encoderFile",
        "model.hidden",
        "model.activation",
        "model.memory",
        "model.valueNetwork",
        "training.microBatchSize",
        "training.learningRate",
        "training.learningRateSchedule",
        "training.optimizer",
        "training.maxGradNorm",
        "training.normalizeObservations",
        "training.normalizeReturns",
        "training.initialActionStd",
    ]
    .map(|path| {
        let message =
            "has no effect on a python agent, whose code decides this; remove it, and use algorithm.python.kwargs";
        reject(path, has(path), message)
    });
    let others = [
        reject(
            "algorithm.python.factory",
            format!("!{}.matches('{PYTHON_NAME}')", get("algorithm.python.factory", "''")),
            "must name the agent's class; write module:Class, as in ppo:PPO for the class PPO in ppo.py",
        ),
        reject(
            "algorithm.python.replayItems",
            format!("{} && !has(self.replay)", has("algorithm.python.replayItems")),
            "has no effect without replay; remove it, or add `replay: {}`",
        ),
        reject(
            "training.precision",
            format!("{} == 'bf16'", get("training.precision", "''")),
            "bf16 has no effect on a python agent; use torch.autocast in its code, and f32 or tf32 here",
        ),
    ];
    others.into_iter().chain(set_in_code).collect()
}

/// Returns CEL that tests whether an agent in Python has replay.
pub fn has_replay() -> String {
    format!("({} && has(self.replay))", has("algorithm.python"))
}

/// Returns CEL that tests whether an agent in Python may draw single steps from replay.
pub fn may_draw_steps() -> String {
    format!("({} && {} != 'unrolls')", has_replay(), get("algorithm.python.replayItems", "''"))
}
