//! Workers that die, freeze or leave.

use rljob_config::outcome::Outcome;
use rljob_tests::{
    local::{Run, Signal, checkpoints, read_checkpoint},
    wait::eventually,
    workers::TestWorkers,
};

use super::start_training;

#[test]
fn each_learner_in_turn_is_killed_and_replaced_from_a_live_peer() {
    for job in [&["learners.cpuRanks=2"][..], &["algorithm={ppo: {epochs: 1}}", "inference.location=learner"]] {
        let mut run = start_training(&[job, &["learners.replicas=2"]].concat());
        let actor = run.worker("actor", 0).unwrap();
        for (restarts, index) in (1..).zip([0, 1]) {
            let survivor = run.worker("learner", 1 - index).unwrap();
            run.worker("learner", index).unwrap().signal(Signal::KILL);
            run.await_healing(restarts);
            assert!(survivor.is_alive() && run.log(&format!("learner-{index}")).contains("adopted the state"));
        }
        assert!(run.has_never_rolled_back() && actor.is_alive() && !run.console().contains("resumed from"));
    }
}

#[test]
fn a_replacement_copies_the_state_while_no_actor_answers() {
    let mut run = start_training(&["learners.replicas=2"]);
    let actor = run.worker("actor", 0).unwrap();
    actor.signal(Signal::STOP);
    for index in [0, 1] {
        let adoptions = |run: &Run| run.log(&format!("learner-{index}")).matches("adopted the state").count();
        let before = adoptions(&run);
        run.worker("learner", index).unwrap().signal(Signal::KILL);
        eventually("the replacement's copy", || (adoptions(&run) > before).then_some(()));
    }
    actor.signal(Signal::CONT);
    run.await_healing(2);
    assert!(run.has_never_rolled_back() && !run.console().contains("resumed from"));
}

#[test]
fn the_only_learner_resumes_from_its_checkpoint() {
    let mut run = start_training(&["storage.checkpointSeconds=0.5"]);
    eventually("a checkpoint", || run.checkpoints().pop());
    run.worker("learner", 0).unwrap().signal(Signal::KILL);
    run.await_console("resumed from");
    run.await_healing(1);
}

#[test]
fn a_child_rank_that_dies_restarts_its_learner_and_loses_no_update() {
    let mut run = start_training(&["learners.cpuRanks=2"]);
    run.worker("learner", 0).unwrap().children()[0].signal(Signal::KILL);
    run.await_console("rank 1 ended with signal: 9");
    run.await_healing(1);
    assert!(run.has_never_rolled_back());
}

#[test]
fn a_frozen_learner_is_named_and_replaced() {
    let mut run = start_training(&["learners.replicas=2", "progressDeadlineSeconds=12"]);
    let survivor = run.worker("learner", 1).unwrap();
    run.worker("learner", 0).unwrap().signal(Signal::STOP);
    run.await_console("restarting learner-0: no ");
    run.await_healing(1);
    assert!(survivor.is_alive() && run.has_never_rolled_back());
}

#[test]
fn a_frozen_actor_is_named_and_replaced() {
    let mut run = start_training(&["progressDeadlineSeconds=8"]);
    let learner = run.worker("learner", 0).unwrap();
    run.worker("actor", 0).unwrap().signal(Signal::STOP);
    run.await_console(
        "stalled (Actors): no update for 8 s (progressDeadlineSeconds): waiting for unrolls from actor 0",
    );
    run.await_fresh_updates();
    assert!(learner.is_alive());
}

#[test]
fn a_deterministic_job_survives_losing_an_actor_and_warns_that_it_is_not_repeatable() {
    let mut run = start_training(&["training.deterministic=true", "learners.replicas=2", "actors.replicas=2"]);
    run.worker("actor", 1).unwrap().signal(Signal::KILL);
    run.await_console("restarting actor-1");
    run.await_fresh_updates();
    assert!((run.log("learner-0") + &run.log("learner-1")).contains("cannot be repeated exactly"));
}

#[test]
fn an_actor_that_is_removed_fills_its_grants_first() {
    let mut workers = TestWorkers::new(&[]);
    ["learner-0", "actor-0"].into_iter().for_each(|worker| workers.start(worker));
    workers.await_updates(3);
    workers.process("actor-0").signal(Signal::TERM);
    assert_eq!(workers.outcome("actor-0").reason, Outcome::INTERRUPTED);
    workers.await_log("learner-0", "an actor left actor=0 unfilled_grants=0");
}

#[test]
fn a_learner_that_wakes_after_its_replacement_is_fenced_off() {
    let mut workers = TestWorkers::new(&["learners.replicas=2"]);
    ["learner-0", "learner-1-old", "actor-0"].into_iter().for_each(|worker| workers.start(worker));
    workers.await_updates(3);
    workers.process("learner-1-old").signal(Signal::STOP);
    workers.start("learner-1");
    workers.start("actor-1");
    workers.await_log("learner-1", "adopted the state");
    workers.process("learner-1-old").signal(Signal::CONT);
    assert_eq!(workers.outcome("learner-1-old").reason, "Superseded");
    workers.await_updates(60);
    workers.limit_steps(1, 1);
    assert_eq!(workers.outcome("learner-0").weight_checksums, workers.outcome("learner-1").weight_checksums);
}

#[test]
fn a_replaced_single_learner_does_not_overwrite_its_successors_checkpoints() {
    let mut workers = TestWorkers::new(&[]);
    ["learner-0-old", "actor-0"].into_iter().for_each(|worker| workers.start(worker));
    workers.await_updates(200);
    let old = workers.process("learner-0-old");
    old.signal(Signal::STOP);
    workers.start("learner-0");
    workers.start("actor-1");
    workers.limit_steps(1, 1024);
    let updates = workers.outcome("learner-0").progress.unwrap().updates;
    old.signal(Signal::TERM);
    old.signal(Signal::CONT);
    assert!(!workers.outcome("learner-0-old").success);
    let saved: Vec<_> =
        checkpoints(workers.folder()).iter().map(|folder| read_checkpoint(folder).state.counters.updates).collect();
    // The first attempt may have written best checkpoints before it was stopped, and its successor resumes from the
    // last of them.
    assert!(saved.last() == Some(&updates) && saved.is_sorted_by(|one, next| one < next), "{saved:?}");
}

#[test]
fn a_job_fails_at_its_active_deadline_with_a_checkpoint() {
    let mut run = start_training(&["activeDeadlineSeconds=12"]);
    let summary = run.fail();
    assert!(summary["reason"] == "DeadlineExceeded" && summary["checkpoint"]["updates"].is_u64(), "{summary}");
}

#[test]
fn a_frozen_actor_is_named_and_replaced_while_impala_keeps_training() {
    let mut run = start_training(&["actors.replicas=2", "progressDeadlineSeconds=12"]);
    eventually("both actors", || (run.metrics().last()?["actors"] == 2).then_some(()));
    let frozen = run.worker("actor", 1).unwrap();
    let other = run.worker("actor", 0).unwrap();
    frozen.signal(Signal::STOP);
    run.await_console("restarting actor-1: actor 1 has");
    eventually("its successor", || (run.log("learner-0").matches("an actor joined").count() == 3).then_some(()));
    assert!(!frozen.is_alive() && other.is_alive() && !run.console().contains("stalled"), "{}", run.console());
}
