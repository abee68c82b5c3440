//! Each agent with replay runs on the whole platform.

use rljob_tests::{
    local::{Run, python, rljob},
    programs::{repository, succeed},
};

use super::{number, size, start};

#[test]
fn each_agent_learns_a_python_task_whose_time_limit_must_be_bootstrapped() {
    for algorithm in ["dqn: {epsilonSteps: 1000", "r2d2: {burnIn: 2", "sac: {tau: 0.05"] {
        let is_sac = algorithm.starts_with("sac");
        let period = if is_sac { "" } else { ", targetUpdatePeriod: 20" };
        let summary = start(&[
            &format!("environment={{factory: 'tasks:Patience', kwargs: {{continuous: {is_sac}}}}}"),
            &format!("algorithm={{{algorithm}{period}, discount: 0.9}}}}"),
            "training={unrollLength: 4, batchSize: 64, learningRate: 0.003}",
            "replay={minSize: 200, samplesPerInsert: 32}",
            "stop.envSteps=2500",
            "evaluation={}",
        ])
        .complete();
        assert_eq!(summary["evaluation"]["meanReturn"], 2., "{algorithm}: {summary}");
    }
}

#[test]
fn a_masked_turn_based_game_trains_on_two_ranks_and_padding_is_not_stored() {
    for algorithm in ["algorithm={dqn: {}}", "algorithm={r2d2: {}}"] {
        let small = ["model={hidden: [16]}", "training={unrollLength: 8, batchSize: 32}", "actors={replicas: 1}"];
        let job =
            [algorithm, "replay={minSize: 100, samplesPerInsert: 2}", "learners.cpuRanks=2", "stop={envSteps: 1000}"];
        let summary = Run::start("examples/tictactoe.yaml", &[&small[..], &job].concat()).complete();
        // An illegal move would end a game early, and give the other player nothing.
        let [first, second] = ["player_1", "player_2"].map(|name| number(&summary["agentReturns"][name]));
        assert!((first + second).abs() < 0.03 && number(&summary["episodeLength"]) > 2.5, "{summary}");
        assert!(
            size(&summary) == number(&summary["envSteps"])
                && summary["weightChecksums"][0] == summary["weightChecksums"][1]
        );
    }
}

#[test]
fn deterministic_mode_gives_the_same_weights_twice() {
    let sac = ["algorithm={sac: {}}", "environment.id=Pendulum-v1"];
    for job in [&["algorithm={r2d2: {}}", "learners.replicas=2"], &sac] {
        let job = [job, &["training.deterministic=true", "actors.replicas=2", "stop.envSteps=800"][..]].concat();
        let [first, second] = [(); 2].map(|()| start(&job)).map(|mut run| run.complete()["weightChecksums"].clone());
        assert!(first == second && first[0].is_string(), "{first} and {second}");
    }
}

#[test]
fn exported_policies_choose_the_trainers_actions() {
    let cases = [
        ("dqn: {}", "masked"),
        ("r2d2: {}", "masked"),
        ("r2d2: {previousReward: true}", "masked"),
        ("sac: {}", "pixels"),
    ];
    check_exports(&cases, &["training.rewardClip=20", "training.rewardScale=0.1", "training.learningRate=1e-5"]);
}

/// Trains each algorithm on a kind of `RecordingEnv`, and compares its export with the episodes of `rljob eval`.
pub fn check_exports<const N: usize>(cases: &[(&str, &str); N], settings: &[&str]) {
    let runs = cases.map(|(algorithm, kind)| {
        let environment = format!("environment={{factory: 'fixture_envs:RecordingEnv', kwargs: {{kind: {kind}}}}}");
        let job = [&environment, &format!("algorithm={{{algorithm}}}"), "replay={minSize: 64, samplesPerInsert: 2}"];
        let job = [&job[..], settings].concat();
        let mut run = Run::start("tests/tests/local/results/job.yaml", &job);
        run.complete();
        let log = run.folder().join("episodes.pickle");
        succeed(rljob().arg("eval").arg(run.folder()).arg("--episodes=11").env("EPISODE_LOG", log));
        succeed(rljob().arg("export").arg(run.folder()));
        run
    });
    succeed(python().arg(repository().join("tests/tests/local/results/replay.py")).args(runs.iter().map(Run::folder)));
}

#[test]
fn an_action_space_that_an_agent_cannot_use_fails_the_job_by_name() {
    for (job, expected) in [
        (["algorithm={dqn: {}}", "environment.id=Pendulum-v1"], "algorithm.dqn needs one Discrete action"),
        (["algorithm={sac: {}}", "inference.location=actor"], "algorithm.sac needs Box actions"),
    ] {
        let summary = start(&job).fail();
        assert!(summary["message"].as_str().unwrap().contains(expected), "{summary}");
    }
}

#[test]
fn the_manifest_that_init_writes_trains() {
    for algorithm in ["dqn", "r2d2", "sac", "dreamer", "director"] {
        let folder = tempfile::tempdir().unwrap();
        let manifest = folder.path().join("job.yaml");
        succeed(rljob().args(["init", "--algorithm", algorithm, "--output"]).arg(&manifest));
        let summary = Run::start(manifest, &["replay.minSize=200", "stop.envSteps=256"]).complete();
        assert!(number(&summary["updates"]) > 0. && summary["skippedUpdates"] == 0, "{summary}");
    }
}
