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
