//! The optimizations for GPUs change no result, save what they claim to, and give way when they do not work.

use rljob_tests::{
    fake_cuda::{FakeCuda, assert_no_errors, checked_graph, field},
    local::Run,
};
use serde_json::Value;

use crate::CARTPOLE;

/// Every number that a graph could wrongly hold fixed changes in each of these twelve updates.
const CHANGING: [&str; 4] = [
    "learners.gpus=1",
    "training={unrollLength: 8, batchSize: 64, deterministic: true, normalizeObservations: true, learningRateSchedule: {linear: {to: 0}}}",
    "actors={replicas: 1, envsPerActor: 8}",
    "stop={envSteps: 768}",
];
const IMPALA: &str = "algorithm={impala: {entropyCostSchedule: {linear: {to: 0.5}}}}";
const REPLAY: &str = "replay={minSize: 1, samplesPerInsert: 1}";
const FRAMES: &str =
    "environment={id: Synthetic-v0, kwargs: {observationShape: [4, 36, 36], stacksFrames: true, episodeSteps: 13}}";

fn run(cuda: &FakeCuda, disabled: &str, settings: &[&str]) -> (Value, String) {
    let mut rljob = cuda.rljob();
    rljob.env("RLJOB_DISABLE", disabled);
    let mut run = Run::start_with(rljob, CARTPOLE, settings);
    let summary = run.complete();
    assert_no_errors(&run);
    (summary, run.log("learner-0"))
}

/// Returns how much a count of the stand-in has grown in each update, as the rank's last wait in it saw the count.
fn per_update(log: &str, count: &str) -> Vec<u64> {
    let (mut latest, mut totals) = (0, Vec::new());
    for line in log.lines() {
        latest = field(line, count).map_or(latest, |value| value.parse().unwrap());
        totals.extend(line.contains(" updated ").then_some(latest));
    }
    totals.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

fn gives_the_same_weights(settings: &[&str], graphs: &[&str]) {
    let Some(cuda) = FakeCuda::new() else { return };
    let settings = [&CHANGING[..], settings].concat();
    let [(with, log), (without, eager_log)] =
        ["", "graphs,frame-cache"].map(|disabled| run(&cuda, disabled, &settings));
    assert_eq!((&with["weightChecksums"], &with["updates"]), (&without["weightChecksums"], &12.into()));
    assert!(!log.contains("which is slower") && eager_log.lines().all(|line| checked_graph(line).is_none()), "{log}");
    for work in graphs.iter().chain(&["inference"]) {
        assert!(log.lines().filter_map(checked_graph).any(|(name, _)| name == *work), "no graph of {work}");
    }
}

#[test]
fn graphs_and_cached_frames_do_not_change_impala() {
    gives_the_same_weights(&[IMPALA, FRAMES, "model.memory=lstm", "training.microBatchSize=32"], &["training"]);
}

#[test]
fn graphs_do_not_change_ppo() {
    let ppo = "algorithm={ppo: {epochs: 2, minibatches: 3, klPenalty: {}, entropyCostSchedule: {linear: {to: 0.5}}}}";
    gives_the_same_weights(
        &[ppo, "environment.id=Pendulum-v1"],
        &["the pass for advantages", "training", "the optimizer"],
    );
}

#[test]
fn graphs_do_not_change_sac() {
    let settings = ["algorithm={sac: {}}", REPLAY, "environment.id=Pendulum-v1"];
    gives_the_same_weights(&settings, &["training the critics", "training the actor"]);
}

#[test]
fn graphs_do_not_change_r2d2() {
    let r2d2 = "algorithm={r2d2: {targetUpdatePeriod: 3, burnIn: 0}}";
    gives_the_same_weights(&[r2d2, REPLAY, "environment.id=Synthetic-v0"], &["training"]);
}

#[test]
fn a_graph_that_fails_or_is_wrong_is_given_up_with_a_warning_and_changes_nothing() {
    let Some(cuda) = FakeCuda::new() else { return };
    let settings = [&CHANGING[..], &["algorithm={ppo: {epochs: 2}}", "inference.device=cpu"]].concat();
    let (expected, _) = run(&cuda, "", &settings);
    for (fault, words) in
        [("fail-capture", "a capture failed"), ("skip-replay", "a replay differed from the eager result")]
    {
        cuda.inject(0, fault);
        let (summary, log) = run(&cuda, "", &settings);
        assert_eq!(summary["weightChecksums"], expected["weightChecksums"]);
        let warning = summary["warnings"][0].as_str().unwrap();
        assert!(
            warning.starts_with("CUDA graphs: training goes on without them") && warning.contains(words),
            "{warning}"
        );
        assert!(log.lines().all(|line| checked_graph(line).is_none()));
    }
}

#[test]
fn cudnn_runs_whole_sequences_unless_it_is_wrong() {
    let Some(cuda) = FakeCuda::new() else { return };
    let settings = [
        "learners.gpus=1",
        "inference.device=cpu",
        "environment.id=Synthetic-v0",
        "model.memory=lstm",
        "training.batchSize=128",
        "stop={envSteps: 512}",
    ];
    let (summary, log) = run(&cuda, "graphs", &settings);
    cuda.inject(0, "wrong-rnn");
    let (fallen_back, slow_log) = run(&cuda, "graphs", &settings);
    assert!(!log.contains("which is slower"), "{summary}");
    let warning = fallen_back["warnings"][0].as_str().unwrap();
    assert!(
        warning.starts_with("cuDNN: recurrent layers go on without it") && warning.contains("differed"),
        "{warning}"
    );
    let [with, without] = [&log, &slow_log].map(|log| per_update(log, "operations")[2]);
    assert!(2 * with < without, "{with} and {without} operations");
}

#[test]
fn an_update_of_ppo_with_32_steps_waits_once_and_launches_little() {
    let Some(cuda) = FakeCuda::new() else { return };
    let settings = ["learners.gpus=1", "inference.device=cpu", "algorithm={ppo: {}}", "stop={envSteps: 10240}"];
    let [with, without] = ["", "graphs,queued-steps"].map(|disabled| {
        let (_, log) = run(&cuda, disabled, &settings);
        let waits = rljob_tests::fake_cuda::synchronizations_per_update(&log)["cuda:0"][3];
        (waits, per_update(&log, "operations")[3])
    });
    println!("waits and operations: {with:?} and {without:?}");
    assert!(with.0 == 1 && without.0 > 32 && 10 * with.1 < without.1, "{with:?} and {without:?}");
}

#[test]
fn each_new_frame_is_copied_and_uploaded_once_where_one_gpu_infers_and_trains() {
    let Some(cuda) = FakeCuda::new() else { return };
    let settings = [
        "learners.gpus=1",
        "environment={id: Synthetic-v0, kwargs: {observationShape: [4, 84, 84], stacksFrames: true, actions: 16}}",
        "algorithm={a2c: {}}",
        "model={hidden: [8], valueNetwork: shared}",
        "training={unrollLength: 16, batchSize: 128}",
        "actors={replicas: 1, envsPerActor: 8}",
        "stop={envSteps: 768}",
    ];
    let [cached, uncached] = ["", "frame-cache"].map(|disabled| {
        let (_, log) = run(&cuda, disabled, &settings);
        ["uploaded", "frame_bytes_copied"]
            .map(|count| per_update(&log, count).iter().sum::<u64>() as f64 / (5 * 128 * 84 * 84) as f64)
    });
    println!("frames uploaded and copied for each step: {cached:?} and {uncached:?}");
    assert!(
        cached.iter().all(|frames| (0.9..1.05).contains(frames)) && uncached[0] > 4.,
        "{cached:?} and {uncached:?}"
    );
}
