//! Every setting changes the result, and nothing else does.

use std::collections::HashMap;

use rljob_config::settings::{Activation, Memory, Optimizer, Settings};
use rljob_core::space::Dtype;
use serde_json::{Value, json};

use crate::{collector::trained, jobs::*};

/// Returns the checksum after three updates.
fn result(settings: &Settings) -> u64 {
    trained(settings, &spaces_for(&settings.algorithm, array(Dtype::F32, &[32])), 3).checksum().unwrap()
}

fn each_changes_the_result(base: &Settings, changes: &[(&str, Value)]) {
    let mut seen = HashMap::from([(result(base), "no change")]);
    assert!(seen.contains_key(&result(base)), "the same settings gave another result");
    for (pointer, value) in changes {
        let clash = seen.insert(result(&changed(base, &[(pointer, value.clone())])), pointer);
        assert_eq!(clash, None, "{pointer} = {value} with {}", base.algorithm.name());
    }
}

#[test]
fn shared_settings_take_effect_in_every_algorithm() {
    let changes = [
        ("/loss/discount", json!(0.5)),
        ("/loss/valueCost", json!(0)),
        ("/loss/entropyCost/start", json!(0)),
        ("/loss/entropyCost/points", json!([[100, 0.1]])),
        ("/model/encoder", json!("causalConv")),
        ("/model/hidden", json!([])),
        ("/model/activation", json!("relu")),
        ("/model/memory", json!("gru")),
        ("/model/memory", json!("none")),
        ("/model/memorySize", json!(5)),
        ("/model/separateValue", json!(true)),
        ("/training/unrollLength", json!(2)),
        ("/training/batchSize", json!(24)),
        ("/training/learningRate/start", json!(0.01)),
        ("/training/learningRate/points", json!([[100, 0]])),
        ("/training/optimizer/adam/beta1", json!(0.5)),
        ("/training/optimizer/adam/beta2", json!(0.5)),
        ("/training/optimizer/adam/epsilon", json!(0.1)),
        ("/training/maxGradNorm", json!(0)),
        ("/training/rewardClip", json!(1)),
        ("/training/rewardScale", json!(0.1)),
        ("/training/normalizeObservations", json!(true)),
        ("/training/normalizeReturns", json!(true)),
        ("/training/seed", json!(2)),
    ];
    for algorithm in [IMPALA, PPO, A2C] {
        let mut base = settings(algorithm);
        (base.model.memory, base.training.max_grad_norm) = (Memory::Lstm, 0.05);
        each_changes_the_result(&base, &changes);
    }
    let not_with_replay =
        ["/loss/valueCost", "/loss/entropyCost", "/model/memory", "/model/separateValue", "/training/normalizeReturns"];
    let mut changes = changes.to_vec();
    changes.retain(|(pointer, _)| !not_with_replay.iter().any(|prefix| pointer.starts_with(prefix)));
    for algorithm in OFF_POLICY {
        let mut base = settings(algorithm);
        (base.model.activation, base.training.max_grad_norm) = (Some(Activation::Tanh), 0.05);
        each_changes_the_result(&base, &changes);
    }
}

#[test]
fn each_algorithms_own_settings_take_effect() {
    let impala = ["/algorithm/impala/lambda", "/algorithm/impala/rhoClip", "/algorithm/impala/cClip"];
    each_changes_the_result(&settings(IMPALA), &impala.map(|pointer| (pointer, json!(0.5))));
    each_changes_the_result(&settings(A2C), &[("/algorithm/a2c/lambda", json!(1))]);
    each_changes_the_result(&settings(A3C), &[("/algorithm/a3c/lambda", json!(1))]);
    let ppo = [
        ("/algorithm/ppo/lambda", json!(1)),
        ("/algorithm/ppo/clip", json!(0.001)),
        ("/algorithm/ppo/epochs", json!(1)),
        ("/algorithm/ppo/minibatches", json!(28)),
        ("/algorithm/ppo/normalizeAdvantages", json!(false)),
        ("/algorithm/ppo/klPenalty", json!(null)),
        ("/algorithm/ppo/klPenalty/target", json!(1e-6)),
        ("/algorithm/ppo/klPenalty/initialCost", json!(5)),
        ("/training/maxPolicyLag", json!(1)),
    ];
    each_changes_the_result(&settings(PPO), &ppo);
}

#[test]
fn the_own_settings_of_the_agents_with_replay_take_effect() {
    let dqn = [
        ("/algorithm/dqn/nSteps", json!(1)),
        ("/algorithm/dqn/doubleQ", json!(false)),
        ("/algorithm/dqn/dueling", json!(false)),
        ("/algorithm/dqn/targetUpdatePeriod", json!(1)),
        ("/algorithm/dqn/epsilon", json!(0.5)),
        ("/algorithm/dqn/epsilonSteps", json!(0)),
    ];
    // Double Q-learning differs only on an item for which the two networks prefer different actions.
    let large_steps = [("/training/learningRate/start", json!(0.05)), ("/training/batchSize", json!(64))];
    each_changes_the_result(&changed(&settings(DQN), &large_steps), &dqn);
    let r2d2 = [
        ("/algorithm/r2d2/nSteps", json!(1)),
        ("/algorithm/r2d2/burnIn", json!(1)),
        ("/algorithm/r2d2/targetUpdatePeriod", json!(1)),
        ("/algorithm/r2d2/previousReward", json!(false)),
        ("/model/memory", json!("gru")),
        ("/model/memorySize", json!(5)),
    ];
    // Episodes are short, so only some items have a burn-in.
    each_changes_the_result(&changed(&settings(R2D2), &[("/training/batchSize", json!(160))]), &r2d2);
    let sac = ["nSteps", "tau", "initialTemperature", "targetEntropy"].map(|name| format!("/algorithm/sac/{name}"));
    each_changes_the_result(&settings(SAC), &sac.each_ref().map(|pointer| (pointer.as_str(), json!(1))));
}

#[test]
fn rmsprops_settings_take_effect() {
    let mut base = settings(A2C);
    base.training.optimizer = Optimizer::RmsProp { decay: 0.99, momentum: 0., epsilon: 1e-5 };
    let pointers = ["decay", "momentum", "epsilon"].map(|name| format!("/training/optimizer/rmsProp/{name}"));
    each_changes_the_result(&base, &pointers.each_ref().map(|pointer| (pointer.as_str(), json!(0.5))));
}
