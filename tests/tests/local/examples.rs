//! Every manifest in `examples/` runs: unchanged if it is quick, and otherwise at a small size.

use std::fs;

use rljob_tests::{
    local::{Run, python, rljob},
    manifests::{self, AUTOSCALING_EXAMPLE, OWN_TRAINER_EXAMPLE},
    programs::{repository, succeed},
};
use serde_json::Value;

/// Defines one test for each row, which passes the row's manifest to the row's function, and lists the manifests in
/// `RUN_LOCALLY`.
macro_rules! examples {
    ($($name:ident: $manifest:literal => $check:ident;)*) => {
        const RUN_LOCALLY: &[&str] = &[$($manifest),*];
        $(
            #[test]
            fn $name() {
                $check($manifest);
            }
        )*
    };
}

examples! {
    acrobot: "examples/acrobot.yaml" => reaches_its_goal_unchanged;
    breakout: "examples/breakout.yaml" => follows_its_schedule_on_a_cpu;
    cartpole: "examples/cartpole.yaml" => reaches_its_goal_unchanged;
    custom_env: "examples/custom-env/job.yaml" => is_learned_and_evaluated;
    director: "examples/director.yaml" => trains_from_replay;
    dqn: "examples/dqn.yaml" => trains_from_replay;
    dreamer: "examples/dreamer.yaml" => trains_from_replay;
    gpus_actors: "examples/gpus/actors.yaml" => trains_on_cpu_ranks_at_a_small_size;
    gpus_auto: "examples/gpus/auto.yaml" => trains_on_cpu_ranks_at_a_small_size;
    gpus_budget: "examples/gpus/budget.yaml" => trains_on_cpu_ranks_at_a_small_size;
    gpus_named: "examples/gpus/named.yaml" => trains_on_cpu_ranks_at_a_small_size;
    gpus_rdma: "examples/gpus/rdma.yaml" => trains_on_cpu_ranks_at_a_small_size;
    halfcheetah: "examples/halfcheetah.yaml" => reports_full_episodes;
    market: "examples/market/job.yaml" => finds_the_planted_signal;
    multi_agent: "examples/multi-agent.yaml" => beats_random_play;
    multi_host_gpu: "examples/multi-host-gpu.yaml" => trains_on_cpu_ranks;
    own_encoder: "examples/own-encoder/job.yaml" => trains_on_two_ranks_that_agree;
    python_curious: "examples/python-agents/curious.yaml" => adds_an_intrinsic_reward;
    python_dqn: "examples/python-agents/dqn.yaml" => trains_from_replay;
    python_ppo: "examples/python-agents/ppo.yaml" => reaches_its_goal_unchanged;
    python_privileged: "examples/python-agents/privileged.yaml" => learns_a_policy_that_ignores_privileged_values;
    r2d2: "examples/r2d2.yaml" => trains_from_replay;
    r2d2_atari: "examples/r2d2-atari.yaml" => replays_sequences_on_a_cpu;
    sac: "examples/sac.yaml" => trains_from_replay;
    tictactoe: "examples/tictactoe.yaml" => reports_a_return_for_each_player;
    two_learners: "examples/two-learners.yaml" => reaches_its_goal_unchanged;
}

const RUN_ON_THE_CLUSTER: [&str; 2] = [AUTOSCALING_EXAMPLE, OWN_TRAINER_EXAMPLE];

#[test]
fn every_example_has_a_row_or_runs_on_the_cluster() {
    for path in manifests::examples() {
        let name = path.strip_prefix(repository()).unwrap().to_str().unwrap();
        assert!(RUN_LOCALLY.contains(&name) || RUN_ON_THE_CLUSTER.contains(&name), "{name} has no row in the table");
    }
}

#[track_caller]
fn reaches_its_goal(manifest: &str, settings: &[&str]) -> Value {
    let summary = Run::start(manifest, settings).complete();
    assert_eq!(summary["reason"], "MeanReturnReached", "{summary}");
    summary
}

/// Trains for `steps`, and returns the last line of metrics.
#[track_caller]
fn trains(manifest: &str, steps: u64, settings: &[&str]) -> Value {
    let mut run = Run::start(manifest, &[settings, &[&format!("stop.envSteps={steps}")]].concat());
    let summary = run.complete();
    assert!(summary["envSteps"].as_u64() >= Some(steps) && summary["skippedUpdates"] == 0, "{summary}");
    run.metrics().pop().unwrap()
}

fn reaches_its_goal_unchanged(manifest: &str) {
    reaches_its_goal(manifest, &[]);
}

fn trains_on_cpu_ranks(manifest: &str) {
    trains(manifest, 65_536, &["learners.gpus=0", "learners.cpuRanks=2", "actors.replicas=2"]);
}

fn trains_on_cpu_ranks_at_a_small_size(manifest: &str) {
    let small = [
        "learners={cpuRanks: 2}",
        "inference.gpuIndices=null",
        "training.gpuIndices=null",
        "training.batchSize=32",
        "training.unrollLength=8",
        "actors={replicas: 1, envsPerActor: 2}",
    ];
    trains(manifest, 64, &small);
}

fn is_learned_and_evaluated(manifest: &str) {
    let summary = reaches_its_goal(manifest, &["stop.envSteps=1e6"]);
    assert!(summary["info"]["loaded"].as_f64() > Some(0.) && summary["evaluation"]["episodes"] == 8, "{summary}");
}

fn finds_the_planted_signal(manifest: &str) {
    reaches_its_goal(manifest, &["stop.envSteps=1e5"]);
}

fn trains_on_two_ranks_that_agree(example: &str) {
    let folder = tempfile::tempdir().unwrap();
    let example = repository().join(example);
    let manifest = folder.path().join("job.yaml");
    succeed(python().arg(example.with_file_name("save.py")).arg(folder.path().join("encoder.pt")));
    fs::copy(example, &manifest).unwrap();
    let summary = reaches_its_goal(manifest.to_str().unwrap(), &["stop.envSteps=1e6", "evaluation={}"]);
    assert!(summary["weightChecksums"][0] == summary["weightChecksums"][1] && summary["evaluation"].is_object());

    fs::remove_file(folder.path().join("encoder.pt")).unwrap();
    assert!(Run::start(manifest, &[]).fail()["message"].as_str().unwrap().contains("rljob.save_encoder"));
}

fn follows_its_schedule_on_a_cpu(manifest: &str) {
    let small = ["learners.gpus=0", "actors={replicas: 1, envsPerActor: 2}", "training.batchSize=40"];
    let last = trains(manifest, 400, &small);
    assert!((last["charts/learning_rate"].as_f64().unwrap() - 6e-5).abs() < 1e-9, "{last}");
}

fn trains_from_replay(manifest: &str) {
    let last = trains(manifest, 600, &["replay.minSize=500"]);
    assert!(last["updates"].as_u64() > Some(0) && last["evaluation"].is_object(), "{last}");
}

fn replays_sequences_on_a_cpu(manifest: &str) {
    let small =
        ["learners.gpus=0", "actors={replicas: 1, envsPerActor: 2}", "training.batchSize=160", "evaluation=null"];
    let last = trains(manifest, 640, &[&small[..], &["replay.capacity=1000", "replay.minSize=320"]].concat());
    assert!(last["updates"].as_u64() > Some(0) && last["losses/td_loss"].is_f64(), "{last}");
}

fn reports_full_episodes(manifest: &str) {
    let last = trains(manifest, 34_000, &[]);
    assert!(
        last["episodes"] == 32
            && last["episodeLength"] == 1000.
            && last["meanReturn"].is_f64()
            && last["info"]["x_velocity"].is_f64(),
        "{last}"
    );
}

fn beats_random_play(manifest: &str) {
    // Acting at random returns about -26.
    reaches_its_goal(manifest, &["stop.meanReturn=-22"]);
}

fn reports_a_return_for_each_player(manifest: &str) {
    let returns = &trains(manifest, 4096, &[])["agentReturns"];
    let [first, second] = ["player_1", "player_2"].map(|name| returns[name].as_f64().unwrap());
    assert!(first + second == 0. && first.abs() <= 1., "{returns}");
}

fn adds_an_intrinsic_reward(manifest: &str) {
    let mut run = Run::start(manifest, &[]);
    assert_eq!(run.complete()["reason"], "MeanReturnReached");
    let last = run.metrics().pop().unwrap();
    assert!(last["charts/intrinsic_reward"].as_f64() > Some(0.) && last["losses/predictor_loss"].is_f64(), "{last}");
}

fn learns_a_policy_that_ignores_privileged_values(manifest: &str) {
    let mut run = Run::start(manifest, &["actors.replicas=1"]);
    assert_eq!(run.complete()["reason"], "MeanReturnReached");
    succeed(rljob().arg("export").arg(run.folder()));
    let script = "import sys, numpy, rljob; policy = rljob.load_policy(sys.argv[1])\n\
                  act = lambda sensed, privileged: int(policy.act({'sensed': sensed, 'privileged': privileged}))\n\
                  states = numpy.random.default_rng(0).normal(0, 0.1, (50, 2))\n\
                  assert {act(it, [0, 0]) for it in states} == {0, 1}\n\
                  assert all(act(it, [-9, -9]) == act(it, [9, 9]) for it in states)";
    succeed(python().args(["-c", script]).arg(run.folder().join("export")));
}
