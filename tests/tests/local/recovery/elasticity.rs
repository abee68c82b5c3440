//! Jobs that train on with fewer learners, and whose number of learners is changed.

use std::fs;

use rljob_tests::{
    local::{Run, Signal, binary, rljob},
    programs,
    sandbox::Sandbox,
    wait::eventually,
};

use super::{CARTPOLE, ENDLESS, start_training};

/// A learner that is stopped is not replaced within this deadline.
const PATIENT: &str = "progressDeadlineSeconds=6000";

#[test]
fn the_others_train_checkpoint_and_evaluate_without_learner_0_and_take_it_back() {
    let job = ["learners.replicas=3", "inference.location=learner", "evaluation.intervalSeconds=0.5"];
    let mut run = start_training(&[&job[..], &[PATIENT, "storage.checkpointSeconds=0.5"]].concat());
    let first = run.worker("learner", 0).unwrap();
    first.signal(Signal::STOP);
    let line = run.await_learners(2, 0);
    let updates = line["updates"].as_u64();
    eventually("a checkpoint of learner 1", || {
        run.checkpoints().pop().filter(|path| path.to_str().unwrap().ends_with("-1"))
    });
    eventually("an evaluation", || {
        (run.await_fresh_updates()["evaluation"]["updates"].as_u64() > updates).then_some(())
    });
    first.signal(Signal::CONT);
    let later = run.await_learners(3, 0);
    assert!(first.is_alive() && later["learnerRestarts"] == 0 && run.has_never_rolled_back(), "{later}");
    // Every update has had the whole batch.
    let batch_size = |line: &serde_json::Value| line["envSteps"].as_f64().unwrap() / line["updates"].as_f64().unwrap();
    assert!(run.metrics().iter().all(|other| batch_size(other) == batch_size(&line)));
    assert!(run.console().contains("training with 2 of 3 learners"));
}

#[test]
fn a_job_completes_without_a_learner_that_stays_away() {
    let mut run =
        Run::start(CARTPOLE, &["stop={seconds: 15}", "learners={replicas: 2, cpuRanks: 2}", "actors.replicas=1"]);
    run.await_steps_beyond(0);
    run.worker("learner", 0).unwrap().signal(Signal::STOP);
    let summary = run.complete();
    assert!(summary["learners"] == 1 && summary["checkpoint"]["updates"] == summary["updates"], "{summary}");
    assert_eq!(summary["weightChecksums"].as_array().unwrap().len(), 2);
}

#[test]
fn below_min_replicas_the_job_waits() {
    let mut run = start_training(&["learners={replicas: 3, minReplicas: 2}", PATIENT]);
    let [first, second] = [0, 1].map(|index| run.worker("learner", index).unwrap());
    first.signal(Signal::STOP);
    run.await_learners(2, 0);
    second.signal(Signal::STOP);
    eventually("the wait", || {
        run.log("learner-2").rsplit("adopted").next()?.contains("waiting for learner 0").then_some(())
    });
    first.signal(Signal::CONT);
    run.await_learners(2, 0);
    assert!(run.has_never_rolled_back() && run.metrics().iter().all(|line| line["learners"].as_u64() >= Some(2)));
    assert!(run.scale(1).unwrap_err().contains("minReplicas"));
}

#[test]
fn a_learner_that_was_cut_off_writes_nothing_once_the_others_have_gone_on() {
    let Some(sandbox) = Sandbox::new(&["iptables-restore"]) else { return };
    let job = [
        ENDLESS,
        PATIENT,
        "learners.replicas=2",
        "actors.replicas=1",
        "storage={checkpointSeconds: 3600, keepLast: 100}",
    ];
    let mut run = Run::start_with(sandbox.command(binary("rljob")), CARTPOLE, &job);
    run.await_fresh_updates();
    let cut_off = run.worker("learner", 0).unwrap();
    sandbox.drop_packets(std::slice::from_ref(&cut_off));
    run.await_learners(1, 0);
    eventually("the survivor's checkpoint", || run.log("learner-1").contains("the newest checkpoint").then_some(()));
    let by_learner_0 =
        |run: &Run| run.checkpoints().into_iter().filter(|path| path.to_str().unwrap().ends_with("-0")).count();
    let before = by_learner_0(&run);
    cut_off.signal(Signal::TERM);
    eventually("its exit", || (!cut_off.is_alive()).then_some(()));
    assert!(by_learner_0(&run) <= before && run.log("learner-0").contains("nothing is written"));
    sandbox.drop_packets(&[]);
    run.await_learners(2, 1);
    assert!(run.has_never_rolled_back());
}

#[test]
fn a_learner_that_was_left_out_gives_its_state_if_nothing_newer_is_left() {
    let mut run = start_training(&["learners.replicas=2", PATIENT]);
    let reported = run.await_fresh_updates()["updates"].as_u64();
    let [first, second] = [0, 1].map(|index| run.worker("learner", index).unwrap());
    second.signal(Signal::STOP);
    run.await_learners(1, 0);
    first.signal(Signal::STOP);
    eventually("the writer to stop", || first.is_stopped().then_some(()));
    fs::remove_dir_all(run.folder().join("checkpoints")).unwrap();
    first.signal(Signal::KILL);
    second.signal(Signal::CONT);
    run.await_learners(2, 1);
    assert!(run.log("learner-0").contains("a learner that was left out"));
    let resumed = run.metrics().into_iter().find(|line| line["learnerRestarts"] == 1).unwrap();
    assert!(resumed["updates"].as_u64() >= reported, "{resumed}");
}

#[test]
fn a_running_job_grows_and_shrinks_with_no_restart_and_no_update_lost() {
    for job in [&["algorithm={ppo: {epochs: 1}}", "learners.cpuRanks=2"][..], &["training.deterministic=true"]] {
        let mut run = start_training(job);
        let workers = [run.worker("learner", 0).unwrap(), run.worker("actor", 0).unwrap()];
        for learners in [3, 1, 2] {
            run.scale(learners).unwrap();
            assert_eq!(run.await_learners(learners, 0)["learnerRestarts"], 0);
            eventually("the others to exit", || run.worker("learner", learners).is_none().then_some(()));
        }
        assert!(run.has_never_rolled_back() && workers.iter().all(|worker| worker.is_alive()));
    }
}

#[test]
fn a_scale_that_cannot_be_done_is_refused_and_changes_nothing() {
    let mut run = start_training(&["algorithm={a3c: {}}"]);
    for learners in [0, 2, 1001] {
        assert!(run.scale(learners).unwrap_err().contains("spec.learners.replicas"));
    }
    run.await_learners(1, 0);
    let elsewhere = programs::run(rljob().args(["scale", "examples", "--learners=2"]), "");
    assert!(elsewhere.unwrap_err().contains("no run is in progress in examples"));
}
