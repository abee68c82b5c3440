//! Which checkpoint `--best` selects.

use std::fs;

use rljob_tests::{
    local::{Run, Signal, read_checkpoint, rljob},
    programs::succeed,
    wait::eventually,
};
use serde_json::Value;

use super::{fixtures, trained};

fn best(run: &Run) -> rljob_checkpoint::SavedCounters {
    let score = succeed(rljob().arg("eval").arg(run.folder()).args(["--best", "--json", "--episodes=1"]));
    let score: Value = serde_json::from_str(&score).unwrap();
    read_checkpoint(score["checkpoint"].as_str().unwrap().as_ref()).state.counters
}

#[test]
fn a_peak_between_checkpoints_is_the_best_and_a_lucky_start_is_not() {
    let job = ["environment={factory: 'fixture_envs:Peak', kwargs: {peak: 4000, luck: 300}}", "storage.keepLast=1"];
    let job = [&job[..], &["actors={replicas: 1, envsPerActor: 1, groups: 1}"]].concat();
    let mut run = trained(&[&job[..], &["stop.envSteps=8000"]].concat());
    let found = best(&run);
    let last = run.summary()["meanReturn"].as_f64().unwrap();
    let mean_return = rljob_checkpoint::full_window_return(found.returns.iter()).unwrap();
    assert!(last < -3800. && mean_return > last / 2. && run.checkpoints().len() == 2, "{mean_return} {found:?}");

    // The resumed run creates a new environment, which starts far from its peak again.
    run.resume(&[&job[..], &["stop.envSteps=8640"]].concat()).complete();
    assert_eq!(best(&run), found);
}

#[test]
fn with_evaluation_the_best_checkpoint_is_the_state_that_scored_highest() {
    let job = [
        "environment={factory: 'fixture_envs:Peak', kwargs: {peak: 1000000}}",
        "evaluation={environments: 1, episodesPerEnvironment: 1, intervalSeconds: 0.2, kwargs: {peak: 4, luck: -9}}",
        "stop={seconds: 1e6}",
    ];
    let mut run = Run::start(fixtures().join("job.yaml"), &job);
    eventually("evaluations past the peak", || (run.log("actor-0").matches("evaluated").count() > 6).then_some(()));
    run.process().signal(Signal::TERM);
    run.wait();
    let found = best(&run);
    let recorded = fs::read_to_string(run.folder().join("best.json")).unwrap();
    let line = format!("updates={} mean_return=0", found.updates);
    assert!(run.log("actor-0").replace("=-0", "=0").contains(&line), "{line} {recorded}");
    assert!(Some(found.updates) < run.summary()["updates"].as_u64());
}
