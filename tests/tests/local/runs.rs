//! `rljob run` with the real trainer.

use rljob_tests::{
    local::{Process, Run, Signal, rljob},
    wait::eventually,
};

const CARTPOLE: &str = "examples/cartpole.yaml";

/// Starts a run that trains until it is stopped. Returns the run and its workers' processes.
fn endless(settings: &[&str]) -> (Run, Vec<Process>) {
    let mut run = Run::start(CARTPOLE, &[&["stop.meanReturn=1e9", "actors.replicas=1"], settings].concat());
    run.await_steps_beyond(0);
    let processes = run.process().descendants();
    (run, processes)
}

fn survivors(processes: &[Process]) -> Vec<&Process> {
    processes.iter().filter(|process| process.is_alive()).collect()
}

#[test]
fn the_example_solves_cartpole_and_fills_the_run_folder() {
    let mut run = Run::start(CARTPOLE, &[]);
    let summary = run.complete();
    assert_eq!(summary["reason"], "MeanReturnReached");
    assert!(summary["meanReturn"].as_f64().unwrap() >= 475.0, "{summary}");
    assert!(summary["parameters"].as_u64().unwrap() > 0);
    assert_eq!(summary["weightChecksums"].as_array().unwrap().len(), 1);

    let metrics = run.metrics();
    for field in ["seconds", "envSteps", "updates"] {
        assert!(metrics.iter().map(|line| line[field].as_f64().unwrap()).is_sorted(), "{field}: {metrics:?}");
    }
    let last = metrics.last().unwrap();
    for field in ["seconds", "envSteps", "updates", "stepsPerSecond", "meanReturn", "policyLag"] {
        assert!(last[field].is_number() && last[field] == summary[field], "{field}: {last} {summary}");
    }
    assert!(last["losses/value_loss"].is_number(), "{last}");
    assert!(run.console().contains("/475") && run.console().contains("Complete (MeanReturnReached)"));
    assert!(run.folder().join("logs/actor-0.log").is_file() && !run.log("learner-0").is_empty());
}

#[test]
fn the_summary_has_one_checksum_for_each_rank_and_they_agree() {
    let settings = ["learners.replicas=2", "learners.cpuRanks=2", "actors.replicas=1", "stop={envSteps: 2e4}"];
    let summary = Run::start(CARTPOLE, &settings).complete();
    let checksums = summary["weightChecksums"].as_array().unwrap();
    assert_eq!(checksums, &vec![checksums[0].clone(); 4]);
    assert!(summary["envSteps"].as_u64().unwrap() >= 20_000);
}

#[test]
fn a_signal_ends_the_run_with_its_progress_and_leaves_no_process() {
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143), (Signal::HUP, 129)] {
        // The tests themselves may be running under nohup.
        let mut env = std::process::Command::new("env");
        env.arg("--default-signal=HUP").arg(rljob().get_program());
        let mut run =
            Run::start_with(env, CARTPOLE, &["stop.meanReturn=1e9", "actors.replicas=1", "learners.cpuRanks=2"]);
        let steps = run.await_steps_beyond(0);
        let processes = run.process().descendants();
        assert_eq!(processes.len(), 3, "a learner, its second rank and an actor");

        run.process().signal(signal);
        assert_eq!(run.wait().code(), Some(code));
        assert_eq!(survivors(&processes), [] as [&Process; 0]);
        let summary = run.summary();
        assert!(summary["phase"] == "Failed" && summary["reason"] == "Interrupted", "{summary}");
        assert!(summary["envSteps"].as_u64().unwrap() >= steps);
    }
}

#[test]
fn sigkill_of_rljob_leaves_no_process() {
    let (run, processes) = endless(&["learners.cpuRanks=2"]);
    assert_eq!(processes.len(), 3, "a learner, its second rank and an actor");
    run.process().signal(Signal::KILL);
    eventually("every worker to end", || survivors(&processes).is_empty().then_some(()));
}

#[test]
fn a_killed_actor_is_restarted_and_training_goes_on() {
    let (mut run, _) = endless(&[]);
    let learner = run.worker("learner", 0).unwrap();
    run.worker("actor", 0).unwrap().signal(Signal::KILL);
    eventually("the next attempt", || run.worker("actor", 0)?.config().filter(|config| config.attempt == 1));
    // Train on more steps than the dead actor's queued unrolls could supply.
    let steps = run.await_steps_beyond(0);
    let steps = run.await_steps_beyond(steps);
    run.await_steps_beyond(steps + 100_000);
    assert!(learner.is_alive() && run.console().contains("restarting actor-0"));
}

#[test]
fn a_killed_learner_that_has_no_retry_left_is_named_as_the_cause() {
    let (mut run, processes) = endless(&["learners.replicas=2", "backoffLimit=0"]);
    run.worker("learner", 1).unwrap().signal(Signal::KILL);
    let summary = run.fail();
    assert!(summary["message"].as_str().unwrap().contains("allows: learner-1: was killed by SIGKILL"), "{summary}");
    assert!(summary["updates"].as_u64().unwrap() > 0);
    assert_eq!(survivors(&processes), [] as [&Process; 0]);
}

#[test]
fn a_local_run_adds_actors_while_it_is_starved_and_removes_them_once_they_cause_too_much_lag() {
    let mut run = Run::start("examples/autoscaling.yaml", &["actors.autoscaling.maxPolicyLag=1000"]);
    run.await_console("actors: from 1 to 6; the learners are starved");
    let last = eventually("six actors", || run.metrics().pop().filter(|line| line["actors"] == 6));
    assert!(last["bottleneck"] == "actors" && last["actorTime"]["environment"].as_f64() > Some(0.5), "{last}");

    let lagging = ["actors.replicas=4", "actors.autoscaling.maxPolicyLag=0.01", "environment.kwargs.stepMillis=1"];
    let mut run =
        Run::start("examples/autoscaling.yaml", &[&lagging[..], &["actors.autoscaling.maxReplicas=4"]].concat());
    run.await_console("actors: from 4 to 1; the policy lag is above");
    eventually("one actor", || (run.process().children().len() == 2).then_some(()));
    assert!(run.await_fresh_updates()["actors"] == 1 && !run.console().contains("restarting"));
}

#[test]
fn the_synthetic_environment_is_learned_despite_its_crashes() {
    let environment = "environment={id: Synthetic-v0, kwargs: {crashRate: 0.0002, episodeSteps: 10}}";
    let mut run = Run::start(CARTPOLE, &[environment, "stop.meanReturn=9", "backoffLimit=1000"]);
    run.complete();
    assert!(run.log("actor-0").contains("as its crashRate asks"));
}

#[test]
fn asking_for_a_gpu_where_there_is_none_fails_with_the_reason() {
    let mut rljob = rljob();
    rljob.env("CUDA_VISIBLE_DEVICES", "");
    let mut run = Run::start_with(rljob, CARTPOLE, &["learners.gpus=1"]);
    let summary = run.fail();
    assert!(summary["reason"] == "NoGpu" && summary["updates"] == 0, "{summary}");
    assert!(run.console().contains("learners.gpus"), "{}", run.console());
}
