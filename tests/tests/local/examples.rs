//! Every manifest in `examples/` runs: whole if it is quick, and otherwise at a small size.

use std::fs;

use rljob_tests::{
    local::{Run, python},
    manifests,
    programs::{repository, succeed},
};
use serde_json::Value;

#[track_caller]
fn reaches_its_goal(manifest: &str, settings: &[&str]) -> Value {
    let summary = Run::start(manifest, settings).complete();
    assert_eq!(summary["reason"], "MeanReturnReached", "{summary}");
    summary
}

/// Gives the last line of metrics.
#[track_caller]
fn trains(manifest: &str, steps: u64, settings: &[&str]) -> Value {
    let mut run = Run::start(manifest, &[settings, &[&format!("stop.envSteps={steps}")]].concat());
    let summary = run.complete();
    assert!(summary["envSteps"].as_u64() >= Some(steps) && summary["skippedUpdates"] == 0, "{summary}");
    run.metrics().pop().unwrap()
}

#[test]
fn each_is_run_here_or_on_the_cluster() {
    for path in manifests::examples() {
        let name = path.strip_prefix(repository()).unwrap();
        let tests = [
            include_str!("examples.rs"),
            include_str!("../cluster/scaling.rs"),
            include_str!("../../src/own_trainer.rs"),
        ];
        assert!(tests.concat().contains(&format!("({name:?}")), "{name:?} is not run");
    }
}

#[test]
fn the_native_ones_reach_their_goals() {
    reaches_its_goal("examples/cartpole.yaml", &[]);
    reaches_its_goal("examples/acrobot.yaml", &[]);
    reaches_its_goal("examples/two-learners.yaml", &[]);
}

#[test]
fn the_multi_host_one_runs_on_cpu_ranks() {
    let small = ["learners.gpus=0", "learners.cpuRanks=2", "actors.replicas=2"];
    trains("examples/multi-host-gpu.yaml", 65_536, &small);
}

#[test]
fn the_gpu_ones_run_with_cpu_ranks_in_their_place() {
    let small =
        ["learners={cpuRanks: 2}", "inference.gpuIndices=null", "training.gpuIndices=null", "training.batchSize=32"];
    let small = [&small[..], &["training.unrollLength=8", "actors={replicas: 1, envsPerActor: 2}"]].concat();
    trains("examples/gpus/auto.yaml", 64, &small);
    trains("examples/gpus/named.yaml", 64, &small);
    trains("examples/gpus/budget.yaml", 64, &small);
    trains("examples/gpus/actors.yaml", 64, &small);
    trains("examples/gpus/rdma.yaml", 64, &small);
}

#[test]
fn the_custom_environment_is_learned_and_evaluated() {
    let summary = reaches_its_goal("examples/custom-env/job.yaml", &["stop.envSteps=1e6"]);
    assert!(summary["info"]["loaded"].as_f64() > Some(0.) && summary["evaluation"]["episodes"] == 8, "{summary}");
}

#[test]
fn the_markets_planted_signal_is_found() {
    reaches_its_goal("examples/market/job.yaml", &["stop.envSteps=1e5"]);
}

#[test]
fn the_own_encoder_trains_on_two_ranks_that_agree() {
    let folder = tempfile::tempdir().unwrap();
    let (example, manifest) = (repository().join("examples/own-encoder"), folder.path().join("job.yaml"));
    succeed(python().arg(example.join("save.py")).arg(folder.path().join("encoder.pt")));
    fs::copy(repository().join("examples/own-encoder/job.yaml"), &manifest).unwrap();
    let summary = reaches_its_goal(manifest.to_str().unwrap(), &["stop.envSteps=1e6", "evaluation={}"]);
    assert!(summary["weightChecksums"][0] == summary["weightChecksums"][1] && summary["evaluation"].is_object());

    fs::remove_file(folder.path().join("encoder.pt")).unwrap();
    assert!(Run::start(manifest, &[]).fail()["message"].as_str().unwrap().contains("rljob.save_encoder"));
}

#[test]
fn breakout_runs_on_a_cpu_with_its_schedule() {
    let small = ["learners.gpus=0", "actors={replicas: 1, envsPerActor: 2}", "training.batchSize=40"];
    let last = trains("examples/breakout.yaml", 400, &small);
    assert!((last["charts/learning_rate"].as_f64().unwrap() - 6e-5).abs() < 1e-9, "{last}");
}

#[test]
fn halfcheetah_trains() {
    let last = trains("examples/halfcheetah.yaml", 34_000, &[]);
    assert!(
        last["episodes"] == 32
            && last["episodeLength"] == 1000.
            && last["meanReturn"].is_f64()
            && last["info"]["x_velocity"].is_f64(),
        "{last}"
    );
}

#[test]
fn the_agents_learn_to_spread() {
    // Acting at random returns about -26.
    reaches_its_goal("examples/multi-agent.yaml", &["stop.meanReturn=-22"]);
}

#[test]
fn both_players_of_tic_tac_toe_have_returns_of_their_own() {
    let returns = &trains("examples/tictactoe.yaml", 4096, &[])["agentReturns"];
    let [first, second] = ["player_1", "player_2"].map(|name| returns[name].as_f64().unwrap());
    assert!(first + second == 0. && first.abs() <= 1., "{returns}");
}
