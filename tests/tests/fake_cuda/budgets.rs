//! Jobs that exceed their GPU memory budget.

use rljob_tests::{
    fake_cuda::{FakeCuda, assert_only_budget_errors, field},
    local::Run,
};

use crate::CARTPOLE;

/// The activations of one step take 16 KiB in each layer.
const WIDE: &str = "model={hidden: [4096], activation: relu}";

/// Returns the setting for a budget of this size on the machine's first GPU, which has 8 GiB.
fn budget(mebibytes: u32) -> String {
    format!("learners.gpuMemoryFraction={}", f64::from(mebibytes) / 8192.)
}

fn inference_rows(run: &Run) -> u32 {
    run.log("learner-0").lines().find_map(|line| field(line, "rows")).unwrap().parse().unwrap()
}

#[test]
fn a_batch_that_does_not_fit_trains_in_micro_batches_with_the_same_result() {
    let Some(cuda) = FakeCuda::new() else { return };
    let job = [WIDE, "learners.gpus=2", "inference.device=cpu", "training={batchSize: 16384, deterministic: true}"];
    let job = [&job[..], &["actors.envsPerActor=128", "stop={envSteps: 1}"]].concat();
    let mut run = cuda.start(CARTPOLE, &[&job[..], &[&budget(200)]].concat());
    let lowered = run.complete();
    assert_only_budget_errors(&run);
    let steps = lowered["microBatchSize"].as_u64().unwrap();
    let explicit =
        cuda.start(CARTPOLE, &[&job[..], &[&format!("training.microBatchSize={steps}")]].concat()).complete();
    assert!(steps < 8192 && explicit.get("microBatchSize").is_none());
    assert_eq!(lowered["weightChecksums"], explicit["weightChecksums"]);
}

#[test]
fn an_unroll_that_does_not_fit_fails_the_job_at_once_and_names_the_budget() {
    let Some(cuda) = FakeCuda::new() else { return };
    let job = [WIDE, "learners.gpus=1", &budget(100), "training={unrollLength: 8192, batchSize: 16384}"];
    let mut run = cuda.start(CARTPOLE, &job);
    let summary = run.fail();
    let expected = ["one unroll of 8192 steps", "raise learners.gpuMemoryFraction", "CUDA out of memory"];
    assert!(summary["reason"] == "OutOfMemory" && summary["learnerRestarts"] == 0, "{summary}");
    assert!(expected.iter().all(|expected| summary["message"].as_str().unwrap().contains(expected)), "{summary}");
    assert_only_budget_errors(&run);
}

/// Training takes most of the budget, and a full inference batch of 1,024 rows would take 128 MiB more. Each of the
/// actor's groups has 1,024 environments, so groups must also be split.
#[test]
fn inference_on_a_shared_gpu_is_sized_to_fit_beside_an_update() {
    let Some(cuda) = FakeCuda::new() else { return };
    let job = ["model={hidden: [16384], activation: relu}", "learners.gpus=1", &budget(300)];
    let work = ["training={unrollLength: 2, batchSize: 1024}", "actors={replicas: 1, envsPerActor: 2048, groups: 2}"];
    let mut run = cuda.start(CARTPOLE, &[&job[..], &work, &["stop={envSteps: 12288}"]].concat());
    run.complete();
    assert_only_budget_errors(&run);
    let log = run.log("learner-0");
    assert!(inference_rows(&run) < 1024 && !log.split_once("inference batches").unwrap().1.contains("budget exceeded"));
}

#[test]
fn inference_on_a_gpu_of_its_own_halves_its_batch_until_it_fits() {
    let Some(cuda) = FakeCuda::new() else { return };
    let job = ["model={hidden: [16384], activation: relu}", "learners.gpus=2", &budget(60), "stop={envSteps: 256}"];
    let work = ["training={unrollLength: 2, batchSize: 64}", "actors={replicas: 1, envsPerActor: 32}"];
    let mut run = cuda.start(CARTPOLE, &[&job[..], &work].concat());
    run.complete();
    assert_only_budget_errors(&run);
    assert!((1..1024).contains(&inference_rows(&run)));
}

#[test]
fn an_actor_that_outgrows_its_share_fails_the_job_and_names_the_field() {
    let Some(cuda) = FakeCuda::new() else { return };
    let actors = "actors={replicas: 1, envsPerActor: 4096, groups: 1, gpus: 0.005}";
    let mut run = cuda.start(CARTPOLE, &[WIDE, "inference.location=actor", actors, "training.batchSize=131072"]);
    let summary = run.fail();
    assert!(summary["reason"] == "OutOfMemory" && summary["message"].as_str().unwrap().contains("raise actors.gpus"));
    assert_only_budget_errors(&run);
}

/// Returns the bytes that the trial update took at most, on a GPU of 8 GiB.
fn trial_bytes(run: &Run) -> f64 {
    let log = run.log("learner-0");
    log.lines().find_map(|line| field(line, "gpu_memory_fraction")).unwrap().parse::<f64>().unwrap()
        * (8u64 << 30) as f64
}

/// Makes one update of an agent with a world model on images, with no budget and with one of this size.
fn world_model_trains_in_micro_batches(algorithm: &str, training: &str, mebibytes: u32) -> Option<f64> {
    let cuda = FakeCuda::new()?;
    let job =
        [algorithm, training, "training.deterministic=true", "environment={id: PinPad-v0, kwargs: {pixels: true}}"];
    let work = [
        "learners.gpus=1",
        "inference.device=cpu",
        "replay={minSize: 1, samplesPerInsert: 1e-6}",
        "stop={envSteps: 1}",
    ];
    let job = [&job[..], &work, &["replay.capacity=10000"]].concat();
    let [mut whole, mut split] =
        [8000, mebibytes].map(|size| cuda.start(CARTPOLE, &[&job[..], &[&budget(size)]].concat()));
    let summaries = [whole.complete(), split.complete()];
    assert_only_budget_errors(&split);
    assert!(summaries[0].get("microBatchSize").is_none() && summaries[1]["microBatchSize"].is_u64(), "{summaries:?}");
    let [first, second] = [&whole, &split].map(|run| run.metrics().pop().unwrap());
    for name in ["losses/grad_norm", "losses/reconstruction", "losses/dynamics"] {
        let ratio = first[name].as_f64().unwrap() / second[name].as_f64().unwrap();
        assert!(first["updates"] == 1 && (ratio - 1.).abs() < 1e-4, "{name}: {first} and {second}");
    }
    let plan: serde_json::Value =
        serde_json::from_slice(&std::fs::read(whole.folder().join("plan.json")).unwrap()).unwrap();
    let (planned, needed) = (plan["updateMemory"]["bytes"].as_f64().unwrap(), trial_bytes(&whole));
    println!("{algorithm}: {planned:e} bytes planned, {needed:e} needed, {:e} in micro-batches", trial_bytes(&split));
    assert!((0.75..1.5).contains(&(planned / needed)));
    Some(needed)
}

#[test]
fn observing_and_imagining_fit_in_micro_batches_and_plan_estimates_their_memory() {
    world_model_trains_in_micro_batches("algorithm={dreamer: {}}", "training={batchSize: 256}", 200);
    world_model_trains_in_micro_batches("algorithm={director: {}}", "training={batchSize: 256}", 200);
}

#[test]
#[ignore = "takes minutes; `make bench` runs it"]
fn a_batch_that_needs_over_four_gibibytes_trains_in_two() {
    let needed =
        world_model_trains_in_micro_batches("algorithm={dreamer: {size: 12m}}", "training={batchSize: 1024}", 2048);
    assert!(needed.is_none_or(|bytes| bytes > (4u64 << 30) as f64));
}
