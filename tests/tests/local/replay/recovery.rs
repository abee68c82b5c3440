//! Replay outlives lost learners, signals and changes in the number of ranks.

use std::{fs, path::Path};

use rljob_tests::{
    local::{Run, Signal},
    wait::eventually,
};

use super::{number, size, start};

const ENDLESS: &str = "stop={seconds: 1e6}";

/// Returns the steps that learner 0 last found in storage.
#[track_caller]
fn steps_resumed(run: &Run) -> f64 {
    let log = run.log("learner-0");
    let line = log.lines().rfind(|line| line.contains("resuming with replay")).unwrap_or_else(|| panic!("{log}"));
    line.rsplit("steps=").next().unwrap().trim().parse().unwrap()
}

#[test]
fn a_survivor_keeps_its_shard_and_training_does_not_wait_for_the_lost_one() {
    // Nothing is saved before the loss, and half of replay is far below its minimum size.
    let mut run = start(&[ENDLESS, "learners.replicas=2", "replay={minSize: 40000, samplesPerInsert: 200}"]);
    let before = run.await_fresh_updates();
    run.worker("learner", 1).unwrap().signal(Signal::KILL);
    let after = run.await_healing(1);
    assert!(size(&after) >= 0.49 * size(&before) && size(&after) < 40_000., "{before} and then {after}");
    assert!(number(&after["updates"]) > number(&before["updates"]) && !run.console().contains("resumed from"));
}

#[test]
fn a_replacement_reads_its_ranks_shards_back() {
    let job = ["learners={replicas: 2, cpuRanks: 2}", "replay={minSize: 4000, samplesPerInsert: 2000}"];
    let mut run = start(&[&job[..], &[ENDLESS, "storage.checkpointSeconds=0.5"]].concat());
    run.await_fresh_updates();
    let saves = |run: &Run| run.log("learner-0").matches("saved replay").count();
    let earlier = saves(&run);
    eventually("further saves", || (saves(&run) >= earlier + 6).then_some(()));
    run.worker("learner", 0).unwrap().signal(Signal::KILL);
    eventually("the shards to be read", || {
        let line = run.await_fresh_updates();
        assert!(number(&line["envSteps"]) < 5000., "replay was collected again: {line}");
        (line["learnerRestarts"] == 1 && size(&line) >= 4000.).then_some(())
    });
}

#[test]
fn a_job_resumes_with_all_its_replay_on_any_number_of_ranks() {
    let mut run = start(&["algorithm={r2d2: {}}", "learners.cpuRanks=2", "stop.envSteps=1000"]);
    let mut summary = run.complete();
    for (steps, learners) in [(1500, "{replicas: 3}"), (2000, "{replicas: 3}"), (2500, "{}")] {
        let (learners, stop) = (format!("learners={learners}"), format!("stop.envSteps={steps}"));
        let resumed = run.resume(&["algorithm={r2d2: {}}", &learners, &stop]).complete();
        assert_eq!((steps_resumed(&run), size(&resumed)), (size(&summary), number(&resumed["envSteps"])));
        summary = resumed;
    }
    assert!((number(&summary["replay"]["samplesPerInsert"]) - 2.).abs() < 0.1, "{summary}");
    assert_eq!(fs::read_dir(run.folder().join("replay")).unwrap().count(), 1);
}

#[test]
fn a_signal_saves_every_ranks_shard_even_before_the_first_update() {
    let slow = "environment={id: Synthetic-v0, kwargs: {stepMillis: 2}}";
    let job = [slow, "learners.cpuRanks=2", "replay={minSize: 900000}", ENDLESS];
    let mut run = start(&job);
    let mut steps = 0;
    for _ in 0..2 {
        run.await_steps_beyond(steps + 500);
        run.process().signal(Signal::INT);
        run.wait();
        steps = run.summary()["envSteps"].as_u64().unwrap();
        run.resume(&job).await_steps_beyond(steps);
        assert!(steps_resumed(&run) >= steps as f64, "{steps}: {}", run.log("learner-0"));
    }
}

#[test]
fn steps_of_another_environment_are_not_replayed() {
    let environment = |steps| format!("environment={{id: Synthetic-v0, kwargs: {{episodeSteps: {steps}}}}}");
    let mut run = start(&[&environment(10), "stop.envSteps=1000"]);
    let before = run.complete();
    let after = run.resume(&[&environment(20), "storage.allowChanges=true"]).complete();
    assert_eq!(size(&after), number(&after["envSteps"]) - number(&before["envSteps"]));
    assert!(after["warnings"].to_string().contains("filled again"), "{after}");
}

#[test]
fn a_learner_that_is_killed_before_the_first_update_keeps_its_saved_steps() {
    let slow = "environment={id: Synthetic-v0, kwargs: {stepMillis: 2}}";
    let mut run = start(&[slow, "replay={minSize: 900000}", "storage.checkpointSeconds=0.3", ENDLESS]);
    let saves = |run: &Run| run.log("learner-0").matches("saved replay").count();
    eventually("a checkpoint", || run.log("learner-0").contains("the newest checkpoint").then_some(()));
    let steps = run.await_steps_beyond(1000) as f64;
    let earlier = saves(&run);
    eventually("further saves", || (saves(&run) >= earlier + 2).then_some(()));
    run.worker("learner", 0).unwrap().signal(Signal::KILL);
    eventually("resuming", || run.log("learner-0").contains("resuming with replay").then_some(()));
    let resumed = steps_resumed(&run);
    run.await_steps_beyond(resumed as u64 + 500);
    let line = run.metrics().pop().unwrap();
    assert!(resumed >= steps && size(&line) <= number(&line["envSteps"]), "{steps}, {resumed} and then {line}");
}

#[test]
fn steps_that_allowed_no_update_are_checkpointed_with_their_settings() {
    let mut run = start(&["stop.envSteps=1000"]);
    let before = run.complete();
    let changed = ["training.unrollLength=4", "storage.allowChanges=true"];
    let refilling = run.resume(&[&changed[..], &["stop.envSteps=1100"]].concat()).complete();
    assert_eq!(refilling["updates"], before["updates"]);
    run.resume(&[changed[0], "stop.envSteps=1500"]).complete();
    assert_eq!(steps_resumed(&run), size(&refilling));
}

#[test]
fn the_job_warns_of_a_damaged_file_in_any_ranks_shard() {
    let mut run = start(&["learners.cpuRanks=2", "stop.envSteps=1000"]);
    let before = run.complete();
    let paths = |folder: &Path| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let last_shard = paths(&run.folder().join("replay")).max().unwrap();
    let chunk = paths(&last_shard).find(|path| path.extension().is_some()).unwrap();
    fs::write(&chunk, "damaged").unwrap();
    let after = run.resume(&["learners.cpuRanks=2", "stop.envSteps=1500"]).complete();
    assert_eq!(steps_resumed(&run), size(&before) / 2.);
    assert!(after["warnings"].to_string().contains("damaged"), "{after}");
    assert!(run.log("learner-0").contains(chunk.file_name().unwrap().to_str().unwrap()));
}

#[test]
fn one_step_that_makes_an_update_overflow_does_not_fail_the_job() {
    for (algorithm, continuous) in [("r2d2", false), ("sac", true)] {
        let environment = format!("environment={{factory: 'tasks:Overflow', kwargs: {{continuous: {continuous}}}}}");
        let algorithm = format!("algorithm={{{algorithm}: {{}}}}");
        let job = [&environment, &algorithm, "actors.envsPerActor=2", "replay.samplesPerInsert=8"];
        let summary = start(&job).complete();
        assert!((1. ..10.).contains(&number(&summary["skippedUpdates"])), "{summary}");
    }
}

#[test]
fn a_learner_that_leaves_hands_over_its_shard_and_one_that_joins_gets_its_part() {
    // Replay fills at once, and then hardly grows.
    let replay = "replay={capacity: 10000, minSize: 8000, samplesPerInsert: 2000}";
    let mut run = start(&[ENDLESS, "learners={replicas: 2, cpuRanks: 2}", replay, "storage.checkpointSeconds=3600"]);
    let has_all_steps = |line: &serde_json::Value| size(line) == number(&line["envSteps"]);
    run.await_fresh_updates();
    run.worker("learner", 0).unwrap().signal(Signal::TERM);
    assert!(has_all_steps(&run.await_learners(2, 1)));
    assert_eq!(run.log("learner-0").matches("handed over replay steps_left=0").count(), 2);
    for learners in [1, 3] {
        run.scale(learners).unwrap();
        assert!(has_all_steps(&run.await_learners(learners, 1)));
    }
    run.await_fresh_updates();
    run.process().signal(Signal::INT);
    run.wait();
    let steps = number(&run.summary()["envSteps"]);
    // An index has an entry for each segment, whereas a chunk may also hold segments that have moved on.
    let index_bytes = |folder: &Path| {
        let mut files = fs::read_dir(folder).unwrap().map(Result::unwrap);
        files.find(|file| file.file_name().to_string_lossy().starts_with("index-")).unwrap().metadata().unwrap().len()
    };
    let shards: Vec<_> =
        fs::read_dir(run.folder().join("replay")).unwrap().map(|shard| index_bytes(&shard.unwrap().path())).collect();
    assert!(
        shards.len() == 6 && shards.iter().max() < shards.iter().min().map(|least| least * 5 / 4).as_ref(),
        "{shards:?}"
    );
    run.resume(&[ENDLESS, replay]).await_fresh_updates();
    assert!((steps..steps + 500.).contains(&steps_resumed(&run)), "{steps}");
}
