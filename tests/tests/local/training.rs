//! Whole jobs of each algorithm, on native environments. `make bench` checks longer runs on three seeds.

use rljob_tests::local::{Run, Signal};
use serde_json::Value;

fn start(settings: &[&str]) -> Run {
    Run::start("examples/cartpole.yaml", settings)
}

#[track_caller]
fn reaches(mean_return: i32, within: u64, settings: &[&str]) {
    let stop = format!("stop={{meanReturn: {mean_return}, envSteps: {within}}}");
    let summary = start(&[settings, &[&stop]].concat()).complete();
    assert_eq!(summary["reason"], "MeanReturnReached", "{summary}");
}

#[test]
fn ppo_solves_cartpole() {
    reaches(475, 500_000, &["algorithm={ppo: {}}"]);
}

#[test]
fn asynchronous_ppo_solves_cartpole_with_inference_on_the_actors() {
    reaches(475, 2_000_000, &["algorithm={ppo: {maxPolicyLag: 2}}", "inference.location=actor"]);
}

#[test]
fn ppo_solves_cartpole_with_inference_on_the_learner() {
    reaches(475, 500_000, &["algorithm={ppo: {}}", "inference.location=learner"]);
}

#[test]
fn a2c_solves_cartpole() {
    reaches(475, 2_000_000, &["algorithm={a2c: {}}"]);
}

#[test]
fn a3c_solves_cartpole() {
    reaches(450, 2_000_000, &["algorithm={a3c: {}}"]);
}

#[test]
fn ppo_swings_up_acrobot_and_pendulum() {
    reaches(-100, 500_000, &["algorithm={ppo: {}}", "environment.id=Acrobot-v1"]);
    reaches(-300, 400_000, &["algorithm={ppo: {}}", "environment.id=Pendulum-v1"]);
}

#[test]
fn a_deterministic_job_gives_one_checksum_for_each_seed() {
    for algorithm in ["impala: {}", "ppo: {epochs: 2, minibatches: 2}", "a2c: {}"] {
        let checksums = [1, 1, 1, 2].map(|seed| {
            let overrides =
                [format!("algorithm={{{algorithm}}}"), format!("training={{deterministic: true, seed: {seed}}}")];
            let layout = ["learners.replicas=2", "actors.replicas=3", "stop={envSteps: 12000}"];
            start(&[&layout[..], &[&overrides[0], &overrides[1]]].concat()).complete()["weightChecksums"].take()
        });
        let [first, second, third, other] = &checksums;
        assert!(first == second && first == third && first != other, "{algorithm}: {checksums:?}");
        assert!(first[0].is_string() && first[0] == first[1]);
    }
}

#[test]
fn many_actors_stay_within_the_bound_on_policy_lag() {
    for location in ["inference.location=learner", "inference.location=actor"] {
        let many_actors = ["algorithm={impala: {maxPolicyLag: 2}}", "actors={replicas: 6, envsPerActor: 256}"];
        let summary = start(&[&many_actors[..], &[location, "stop={envSteps: 3e5}"]].concat()).complete();
        let lag = summary["policyLag"].as_f64().unwrap();
        assert!(lag > 0. && lag <= 2., "{location}: {lag}");
    }
}

#[test]
fn a_rank_with_no_share_of_the_batch_still_takes_part() {
    let layout = ["learners.replicas=3", "training={unrollLength: 16, batchSize: 32}", "stop={envSteps: 3200}"];
    let summary = start(&layout).complete();
    assert_eq!((&summary["envSteps"], &summary["updates"]), (&Value::from(3200), &Value::from(100)));
    assert_eq!(summary["weightChecksums"], Value::from(vec![summary["weightChecksums"][0].clone(); 3]));
}

#[test]
fn weights_beyond_grpcs_usual_limit_reach_actors_whole() {
    let model = "model={hidden: [1100, 1100], memory: gru, valueNetwork: shared}";
    let mut run = start(&[model, "algorithm={a2c: {}}", "inference.location=actor", "stop={envSteps: 1024}"]);
    assert!(run.complete()["parameters"].as_u64().unwrap() * 4 > 4 << 20);
    // With no policy lag, the learner's log-probabilities match the actors' only if the actors had its weights and kept
    // their recurrent state.
    assert!(run.metrics().last().unwrap()["losses/approx_kl"].as_f64().unwrap().abs() < 1e-6);
}

#[test]
fn a_run_of_non_finite_losses_fails_the_job_with_the_cause() {
    // One step at this learning rate makes this deep network overflow.
    let deep = "model={hidden: [64, 64, 64, 64, 64, 64, 64], activation: relu}";
    let summary = start(&[deep, "training.learningRate=1e6", "learners.cpuRanks=2"]).fail();
    assert!(summary["reason"] == "NonFiniteLoss" && summary["skippedUpdates"].as_u64() >= Some(20), "{summary}");
}

#[test]
fn a_model_that_does_not_fit_fails_at_start_up_wherever_it_infers() {
    for location in ["inference.location=learner", "inference.location=actor"] {
        let summary = start(&["model.encoder=natureCnn", location]).fail();
        let message = summary["message"].as_str().unwrap();
        assert!(summary["reason"] == "ModelMismatch" && summary["updates"] == 0, "{summary}");
        assert!(["natureCnn", "Box", "Discrete(2)"].iter().all(|word| message.contains(word)), "{message}");
    }
}

#[test]
fn the_death_of_a_child_rank_is_named_as_the_cause() {
    let mut run = start(&["learners.cpuRanks=2", "stop.meanReturn=1e9", "backoffLimit=0"]);
    run.await_steps_beyond(0);
    run.worker("learner", 0).unwrap().children()[0].signal(Signal::KILL);
    let summary = run.fail();
    assert!(summary["message"].as_str().unwrap().contains("SIGKILL"), "{summary}");
}

#[test]
fn kwargs_within_the_size_limit_run_and_larger_ones_are_rejected_with_the_field() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("padded.py"),
        "import gymnasium\nmake = lambda pad: gymnasium.make('CartPole-v1')\n",
    )
    .unwrap();
    let run = |kib: usize| {
        let environment = serde_json::json!({"factory": "padded:make", "kwargs": {"pad": "x".repeat(kib << 10)}});
        let spec = serde_json::json!({"environment": environment, "stop": {"envSteps": 1}, "actors": {"replicas": 1}});
        let job = serde_json::json!({"apiVersion": "rljob.dev/v1alpha1", "kind": "RLJob", "metadata": {"name": "a"}, "spec": spec});
        std::fs::write(folder.path().join("job.yaml"), job.to_string()).unwrap();
        Run::start(folder.path().join("job.yaml"), &[])
    };
    run(118).complete();
    let mut refused = run(200);
    assert!(!refused.wait().success() && refused.console().contains("spec.environment.kwargs: makes a worker's"));
}
