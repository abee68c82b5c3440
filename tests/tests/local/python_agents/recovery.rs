//! Healing and resuming restore an agent's optimizers, schedulers and plain attributes.

use std::fs;

use rljob_tests::{
    local::{Run, Signal},
    programs::repository,
};

use super::{MANIFEST, script, start};

#[test]
fn a_killed_learner_heals_with_no_update_lost_and_the_code_that_the_run_began_with() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["job.yaml", "auditors.py", "tasks.py"] {
        fs::copy(repository().join(MANIFEST).with_file_name(name), folder.path().join(name)).unwrap();
    }
    let settings = ["algorithm.python.factory=auditors:Counted", "learners.replicas=2", "stop.envSteps=1e9"];
    let mut run = Run::start(folder.path().join("job.yaml"), &settings);
    run.await_steps_beyond(0);
    fs::write(folder.path().join("auditors.py"), "half an edit").unwrap();
    for (restarts, index) in (1..).zip([0, 1]) {
        run.worker("learner", index).unwrap().signal(Signal::KILL);
        assert_eq!(run.await_healing(restarts)["learnerRestarts"], restarts);
    }
    assert!(run.has_never_rolled_back());
    assert!(!run.console().contains("resumed from"));
    run.await_console("auditors.py has been edited");
    assert!(fs::read_to_string(run.folder().join("agent/auditors.py")).unwrap().contains("class Counted"));
}

#[test]
fn a_survivor_whose_share_no_longer_fits_keeps_the_state_and_waits_for_more_learners() {
    let mut run = start("auditors:NeedsTwoRanks", "{}", &["learners.replicas=2", "stop.envSteps=1e9"]);
    run.await_steps_beyond(0);
    run.worker("learner", 0).unwrap().signal(Signal::KILL);
    assert_eq!(run.await_healing(1)["learnerRestarts"], 1);
    assert!(run.log("learner-1").contains("waiting for more learners than 1") && run.has_never_rolled_back());
}

#[test]
fn a_run_resumes_on_other_ranks_and_with_another_learning_rate_only_if_that_is_allowed() {
    let mut run = start("auditors:Counted", "{}", &["learners.cpuRanks=2"]);
    run.complete();
    let settings = ["algorithm.python={factory: 'auditors:Counted', kwargs: {rate: 0.1}}", "stop.envSteps=640"];
    assert!(!run.resume(&settings).wait().success() && run.console().contains("algorithm.python.kwargs.rate"));
    run.resume(&[&settings[..], &["storage.allowChanges=true"]].concat()).complete();
    assert_eq!(run.metrics().pop().unwrap()["count"], 20.);
    let files = fs::read_dir(run.checkpoints().pop().unwrap()).unwrap().map(|entry| entry.unwrap().path());
    assert!(files.into_iter().all(|file| file.extension().is_some_and(|it| it == "json" || it == "safetensors")));
}

#[test]
fn every_kind_of_optimizer_scheduler_and_attribute_resumes_to_the_last_bit() {
    script("in_process", &["resuming"]);
}

#[test]
fn deterministic_mode_repeats_a_run() {
    let [first, second] = [(); 2].map(|()| start("agents:Small", "{}", &["training.deterministic=true"]).complete());
    assert_eq!(first["weightChecksums"], second["weightChecksums"]);
}

#[test]
fn objects_containers_and_flags_reach_a_resumed_agent_and_a_copy_that_acts() {
    script("in_process", &["objects"]);
}
