//! The default settings learn tasks with many kinds of spaces.

use rljob_tests::local::read_checkpoint;
use serde_json::Value;

use super::train;

#[test]
fn observations_and_actions_of_any_scale_learn_alike() {
    let returns = [(1., 1.), (1e-12, 1e9), (1e20, 1e-9)].map(|(observation_scale, action_scale): (f64, f64)| {
        let scales = format!("observation_scale: {observation_scale:e}, action_scale: {action_scale:e}");
        let environment = format!("factory: 'tasks:Aim', kwargs: {{{scales}}}");
        train(&environment, &["stop.envSteps=20480"]).1["meanReturn"].as_f64().unwrap()
    });
    assert!(returns[0] > -0.3 && returns.iter().all(|other| (other - returns[0]).abs() < 0.02), "{returns:?}");
}

#[test]
fn an_image_of_floats_up_to_255_is_learned() {
    let (_, summary) = train("factory: 'tasks:Picture'", &["stop.envSteps=3072"]);
    assert!(summary["meanReturn"].as_f64() > Some(0.95), "{summary}");
}

#[test]
fn an_image_of_bytes_that_stays_far_below_its_bound_causes_a_warning() {
    let (run, _) = train("factory: 'tasks:DimPicture'", &["stop.envSteps=512"]);
    assert!(run.console().contains("an image of bytes uses under a tenth of its range"), "{}", run.console());
}

#[test]
fn training_replays_each_move_of_a_turn_based_game_as_it_was_chosen() {
    let game = "provider: pettingzoo, id: classic/tictactoe-v3";
    // Unrolls are short, so that many moves get their results in the next unroll.
    let model = ["model.memory=lstm", "training={unrollLength: 3, batchSize: 96, normalizeObservations: false}"];
    let (pretrained, _) = train(game, &[&model[..], &["training.learningRate=0.01"]].concat());
    let from = format!("model.initFrom={}", pretrained.folder().display());
    for location in ["inference.location=learner", "inference.location=actor"] {
        let frozen = [&from, location, "training.learningRate=1e-12", "stop.envSteps=600"];
        let last = train(game, &[&model[..], &frozen].concat()).0.metrics().pop().unwrap();
        // The weights barely change, so only a wrong observation, action or recurrent state could raise the KL.
        assert!(last["losses/lag_kl"].as_f64().unwrap().abs() < 1e-9, "{last}");
    }
}

#[test]
fn the_entropy_cost_and_the_initial_deviation_default_from_the_action_space() {
    let given = ["algorithm.ppo.entropyCost=0.5", "training.initialActionStd=2"];
    for (environment, settings, cost, deviation) in [
        ("provider: pettingzoo, id: classic/tictactoe-v3", &[][..], 0.1, None),
        ("id: HalfCheetah-v5", &[], 0.01 / 6., Some(0.5f64)),
        ("id: HalfCheetah-v5", &given, 0.5, Some(2.)),
    ] {
        let (run, _) = train(environment, &[settings, &["stop.envSteps=1", "training.learningRate=1e-12"]].concat());
        let stored = read_checkpoint(&run.checkpoints()[0]).state.settings.loss.entropy_cost.start;
        let last = run.metrics().pop().unwrap();
        assert_eq!((stored, last["charts/entropy_cost"].as_f64()), (cost, Some(cost)));
        let plan: Value = serde_json::from_slice(&std::fs::read(run.folder().join("plan.json")).unwrap()).unwrap();
        assert_eq!(plan["settings"]["algorithm"]["ppo"]["epochs"], if deviation.is_some() { 8 } else { 4 });
        let entropy = deviation.map(|deviation| 6. * (deviation.ln() + 0.5 * std::f64::consts::TAU.ln() + 0.5));
        assert!(
            entropy.is_none_or(|expected| (last["losses/entropy"].as_f64().unwrap() - expected).abs() < 1e-3),
            "{last}"
        );
    }
}
