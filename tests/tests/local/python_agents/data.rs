//! What `act` and `update` are given, and what `ranks` computes. The agents of `auditors.py` make the assertions.

use super::{final_metrics, start};

const CLOCK: [&str; 2] = ["environment={factory: 'tasks:Clock'}", "training.rewardScale=0.5"];

#[test]
fn steps_and_batches_hold_nested_spaces_extras_and_state_in_their_own_units() {
    let last = final_metrics(start("auditors:Data", "{length: 8, recurrent: true}", &CLOCK));
    // Every eight steps hold one episode of each kind.
    assert_eq!(["steps", "terminated", "truncated"].map(|name| last[name].as_f64()), [320., 40., 40.].map(Some));
}

#[test]
fn replay_returns_whole_unrolls_to_an_agent_with_state_and_keeps_them_on_resuming() {
    let settings = ["replay={minSize: 64, samplesPerInsert: 2}", "training.unrollLength=4", "inference.location=actor"];
    let agent = "algorithm.python={factory: 'auditors:Data', kwargs: {length: 4, recurrent: true}}";
    let settings = [&CLOCK[..], &settings, &[agent]].concat();
    let mut run = start("auditors:Data", "{}", &settings);
    run.complete();
    let summary = run.resume(&[&settings[..], &["stop.envSteps=400"]].concat()).complete();
    let last = run.metrics().pop().unwrap();
    assert!(last["terminated"].as_f64() > Some(0.) && last["truncated"].as_f64() > Some(0.), "{last}");
    assert_eq!(summary["replay"]["size"], summary["envSteps"]);
}

#[test]
fn replay_returns_single_steps_to_an_agent_without_state_by_their_priorities() {
    let settings = ["replay={minSize: 64, samplesPerInsert: 64, priorityExponent: 1}", "learners.cpuRanks=2"];
    let last = final_metrics(start("auditors:Data", "{length: 1, recurrent: false}", &[CLOCK, settings].concat()));
    // Uniform sampling would give a quarter.
    assert!(last["at_time_1"].as_f64() > Some(0.6) && last["terminated"].as_f64() > Some(0.), "{last}");
}

#[test]
fn ranks_with_uneven_or_empty_shares_compute_what_one_rank_would() {
    for steps in [32, 16] {
        let settings = [&format!("training.batchSize={steps}"), "learners.cpuRanks=3", "stop.envSteps=128"];
        let mut run = start("auditors:Collectives", &format!("{{steps: {steps}}}"), &settings);
        let summary = run.complete();
        assert_eq!(summary["skippedUpdates"], 1);
        let last = run.metrics().pop().unwrap();
        assert!(last["error"].as_f64().unwrap().abs() < 1e-6 && last["only_rank_1"] == 1., "{last}");
    }
}

#[test]
fn a_terminal_step_has_its_final_observation_from_every_provider() {
    for provider in ["native", "envpool"] {
        let last = final_metrics(start("auditors:Endings", "{}", &[&format!("environment.provider={provider}")]));
        assert!(last["terminated"].as_f64() > Some(20.), "{provider}: {last}");
    }
}

#[test]
fn a_turn_based_game_has_masks_final_observations_and_safe_padding() {
    let game = "environment={provider: pettingzoo, id: classic/tictactoe-v3}";
    let last = final_metrics(start("auditors:Legal", "{}", &[game]));
    assert!(last["padding"].as_f64() > Some(0.) && last["terminated"].as_f64() > Some(0.), "{last}");
}
