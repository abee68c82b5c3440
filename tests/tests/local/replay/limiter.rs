//! The ratio of training to collecting, the bottleneck, and the bounds on memory.

use rljob_tests::{local::rljob, programs::succeed, wait::eventually};

use super::{number, size, start};

#[test]
fn the_ratio_holds_with_any_actors_ranks_and_lag() {
    let cases: [(f64, &[&str]); 5] = [
        (2., &["actors={replicas: 1, envsPerActor: 1}", "learners.cpuRanks=3"]),
        (2., &["actors={replicas: 3, envsPerActor: 300}", "learners.replicas=2", "algorithm.dqn.maxPolicyLag=1000000"]),
        (
            0.25,
            &[
                "actors={replicas: 1, envsPerActor: 3, groups: 1}",
                "learners.replicas=2",
                "algorithm.dqn.maxPolicyLag=0",
            ],
        ),
        (9., &["algorithm={r2d2: {}}", "inference.location=actor", "training.batchSize=64"]),
        (1., &["training.batchSize=1", "learners.cpuRanks=2", "stop.envSteps=600"]),
    ];
    for (ratio, settings) in cases {
        let mut run = start(&[settings, &[&format!("replay.samplesPerInsert={ratio}")]].concat());
        let summary = run.complete();
        let batch = settings.iter().find_map(|it| it.strip_prefix("training.batchSize=")?.parse().ok()).unwrap_or(32.);
        let measured = number(&summary["updates"]) * batch / (number(&summary["envSteps"]) - 200.);
        assert!((measured / ratio - 1.).abs() < 0.05, "{measured} with {settings:?}");
        assert!((number(&summary["replay"]["samplesPerInsert"]) - measured).abs() < 1e-9, "{summary}");
        assert_eq!(size(&summary), number(&summary["envSteps"]));
    }
}

#[test]
fn the_bottleneck_is_the_side_that_the_limiter_makes_the_other_wait_for() {
    let slow_actors = "environment={id: Synthetic-v0, kwargs: {stepMillis: 20}}";
    for (setting, expected) in [(slow_actors, "actors"), ("replay.samplesPerInsert=1000", "training")] {
        let mut run = start(&[setting, "stop={seconds: 1e6}", "replay.minSize=20"]);
        eventually(expected, || (run.await_fresh_updates()["bottleneck"] == expected).then_some(()));
    }
}

#[test]
fn replay_stays_within_its_capacity_and_filling_it_is_no_stall() {
    let slow = "environment={id: Synthetic-v0, kwargs: {stepMillis: 10}}";
    let small = "replay={capacity: 600, minSize: 600, samplesPerInsert: 2}";
    let mut run = start(&[slow, small, "actors.envsPerActor=1", "progressDeadlineSeconds=5", "stop.envSteps=700"]);
    let summary = run.complete();
    assert!((592.0..=600.).contains(&size(&summary)) && !run.console().contains("stalled"), "{}", run.console());
    assert!(run.metrics().iter().any(|line| line["updates"] == 0 && size(line) > 0.));
}

#[test]
fn plan_prints_the_memory_and_a_capacity_that_cannot_fit_is_refused_with_it() {
    let plan = succeed(rljob().args(["plan", "examples/dqn.yaml", "--set=environment.id=ALE/Pong-v5"]));
    assert!(plan.contains("1,000,000 steps in 7.3 GB of memory"), "{plan}");

    let images = "environment={id: Synthetic-v0, kwargs: {observationShape: [4, 84, 84]}}";
    let summary = start(&[images, "replay.capacity=1e10"]).fail();
    let message = summary["message"].as_str().unwrap();
    assert!(
        summary["reason"] == "OutOfMemory" && message.contains("replay.capacity of 10000000000 steps needs 75."),
        "{message}"
    );

    let doctor = rljob().args(["doctor", "examples/dqn.yaml", "--set=replay.capacity=1e11"]).output().unwrap();
    let text = String::from_utf8_lossy(&doctor.stdout);
    assert!(!doctor.status.success() && text.contains("replay.capacity of 100000000000 steps needs"), "{text}");
}
