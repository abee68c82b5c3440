//! An exported policy acts as the trained policy does.

use rljob_tests::{local::rljob, programs::succeed};

use super::{eval, roll_out_exported, train};

#[test]
fn on_random_nested_spaces_pytorch_and_onnx_give_the_trainers_actions() {
    // `RLJOB_RANDOM_SPACES` raises the number of seeds, for a longer search.
    let count = std::env::var("RLJOB_RANDOM_SPACES").map_or(8, |count| count.parse().unwrap());
    for seed in 0..count {
        let memory = ["model.memory=none", "model.memory=gru"][seed % 3 / 2];
        let small = ["training.unrollLength=8", "training.batchSize=64", "stop.envSteps=256", memory];
        let (run, _) = train(&format!("factory: 'random_spaces:Random', kwargs: {{seed: {seed}}}"), &small);
        succeed(rljob().arg("eval").arg(run.folder()).env("EPISODE_LOG", run.folder().join("episodes.pickle")));
        assert_eq!(roll_out_exported(&run, "replay"), 50, "seed {seed}");
    }
}

#[test]
fn the_statistics_of_a_normalizing_wrapper_reach_evaluation_export_and_a_resumed_run() {
    let environment = "factory: 'tasks:Gauge', wrappers: [{name: NormalizeObservation}]";
    let (mut run, summary) = train(environment, &["stop.envSteps=6144"]);
    assert!(summary["meanReturn"].as_f64() > Some(0.95) && run.console().contains("warning: NormalizeObservation"));
    assert_eq!((eval(&run, &[])["meanReturn"].take(), roll_out_exported(&run, "gauge")), (1.0.into(), 1.0.into()));
    let resumed = run.resume(&[&format!("environment={{{environment}}}"), "stop.envSteps=6656"]).complete();
    assert!(resumed["meanReturn"].as_f64() > Some(0.95), "{resumed}");
}

#[test]
fn an_exported_atari_policy_preprocesses_raw_screens_as_training_did() {
    let small = ["actors.envsPerActor=1", "training.batchSize=64", "stop.envSteps=64", "algorithm={a2c: {}}"];
    assert_eq!(roll_out_exported(&train("id: PongNoFrameskip-v4", &small).0, "atari"), 60);
}

#[test]
fn agents_with_different_spaces_each_get_actions_in_their_space() {
    for continuous in [false, true] {
        let id = "provider: pettingzoo, id: mpe2.simple_speaker_listener_v4";
        let (run, _) = train(&format!("{id}, kwargs: {{continuous_actions: {continuous}}}"), &["stop.envSteps=512"]);
        assert_eq!(roll_out_exported(&run, "parallel"), 50);
    }
}

#[test]
fn a_policy_creates_its_environment_from_any_provider_and_stores_no_credential() {
    for environment in ["id: CartPoleNoVelocity-v1", "provider: envpool, id: Minesweeper-v0"] {
        assert_eq!(roll_out_exported(&train(environment, &["stop.envSteps=512"]).0, "single"), true);
    }
    let (run, _) = train("factory: 'tasks:Gauge', kwargs: {api_key: hunter2}", &["stop.envSteps=512"]);
    assert!(roll_out_exported(&run, "missing_credential").as_str().unwrap().starts_with("api_key may be a credential"));
    assert!(!std::fs::read_to_string(run.folder().join("export/policy.json")).unwrap().contains("hunter2"));
}
