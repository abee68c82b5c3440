//! Learners that are lost, and GPUs that fail, while ranks use NCCL.

use rljob_tests::{
    fake_cuda::{FakeCuda, assert_no_errors, assert_only_budget_errors, field},
    local::{Run, Signal, read_checkpoint},
    wait::eventually,
};
use serde_json::Value;

use crate::CARTPOLE;

/// Learner N uses the machine's GPU N.
const THREE_LEARNERS: &str = "learners={replicas: 3, gpus: 1}";
/// Learner 0 infers on GPU 0 and trains on 1. Learner 1 infers on GPU 2 and trains on 3.
const TWO_LEARNERS: &str = "learners={replicas: 2, gpus: 2}";

fn start_training(cuda: &FakeCuda, settings: &[&str]) -> Run {
    let mut run = cuda.start(CARTPOLE, &[&["stop={seconds: 1e6}", "actors.replicas=1"], settings].concat());
    run.await_steps_beyond(0);
    run
}

/// Waits until the job trains again after `restarts` restarts, and checks that it lost no update.
#[track_caller]
fn await_healing(run: &mut Run, restarts: u64) {
    assert_eq!(run.await_healing(restarts)["learnerRestarts"], restarts);
    assert!(run.has_never_rolled_back());
    assert!(!run.console().contains("resumed from"));
    assert_no_errors(run);
}

#[test]
fn two_learners_of_two_gpus_solve_cartpole_though_one_is_killed() {
    let Some(cuda) = FakeCuda::new() else { return };
    let mut run = cuda.start(CARTPOLE, &[TWO_LEARNERS]);
    run.await_steps_beyond(0);
    run.worker("learner", 0).unwrap().signal(Signal::KILL);
    let summary = run.complete();
    assert!(summary["reason"] == "MeanReturnReached" && summary["learnerRestarts"] == 1, "{summary}");
    assert_eq!(summary["weightChecksums"], Value::from(vec![summary["weightChecksums"][0].clone(); 2]));
    assert!(run.log("learner-0").contains("adopted the state") && !run.console().contains("resumed from"));
    assert_no_errors(&run);
}

/// The learner is killed before its first save, so exactly its half of replay is lost.
#[test]
fn the_survivor_keeps_its_shard_of_replay_and_training_does_not_stop_to_refill() {
    const MIN_SIZE: u64 = 4096;
    let Some(cuda) = FakeCuda::new() else { return };
    let replay = format!("replay={{capacity: 1000000, minSize: {MIN_SIZE}, samplesPerInsert: 1}}");
    let dqn = ["algorithm={dqn: {}}", "model.hidden=[16]", "training={unrollLength: 8, batchSize: 64}", &replay];
    let mut run = start_training(&cuda, &[&dqn[..], &[TWO_LEARNERS, "storage.checkpointSeconds=3600"]].concat());
    run.await_fresh_updates();
    let survivor = run.worker("learner", 1).unwrap();
    run.worker("learner", 0).unwrap().signal(Signal::KILL);
    await_healing(&mut run, 1);
    assert!(survivor.is_alive());

    // Each update follows 64 collected steps. A second wait for minSize would leave a gap between the two counts.
    let steps_at = |updates: u64| MIN_SIZE + 64 * updates;
    let line = run.await_fresh_updates();
    let [steps, updates, size] =
        [&line["envSteps"], &line["updates"], &line["replay"]["size"]].map(|count| count.as_u64().unwrap());
    assert!(steps.abs_diff(steps_at(updates)) <= 64, "{line}");
    let log = run.log("learner-1");
    let adopted = log.lines().find(|line| line.contains("adopted the state")).unwrap();
    let lost = steps_at(field(adopted, "updates").unwrap().parse().unwrap()) / 2;
    assert!(steps.abs_diff(size + lost) <= 64, "{lost} steps were lost: {line}");
}

/// Rank 0 gets a partial sum and no error, rank 1 gets an error, and rank 2 gets the right sum.
#[test]
fn no_rank_keeps_an_update_whose_all_reduce_another_rank_did_not_complete() {
    let Some(cuda) = FakeCuda::new() else { return };
    for (fault, algorithm) in [
        ("partial-sum-in-first-half", "algorithm={impala: {}}"),
        ("partial-sum", "algorithm={impala: {}}"),
        ("partial-sum", "algorithm={ppo: {epochs: 1}}"),
        ("partial-sum-in-first-half", "training.normalizeObservations=true"),
    ] {
        let mut run = start_training(&cuda, &[THREE_LEARNERS, algorithm]);
        cuda.inject(0, fault);
        cuda.await_faults();
        for learner in ["learner-0", "learner-1", "learner-2"] {
            eventually("a new group", || run.log(learner).contains("adopted the state").then_some(()));
            // The last update on every rank is the one before the fault, and all ranks continue from it.
            let log = run.log(learner);
            let (before, after) = log.split_once("re-forming").unwrap();
            let last_update = before.lines().rfind(|line| line.contains(" updated ")).unwrap();
            let adopted = after.lines().find(|line| line.contains("adopted the state")).unwrap();
            assert_eq!(field(last_update, "updates"), field(adopted, "updates"), "{fault} on {learner}");
        }
        await_healing(&mut run, 0);
        assert!(run.log("learner-1").contains("NCCL WARN Connection closed by remote peer"));
    }
}

#[test]
fn a_broken_gpu_is_named_and_stops_only_its_learner_and_the_other_heals() {
    let Some(cuda) = FakeCuda::new() else { return };
    let mut run = start_training(&cuda, &[TWO_LEARNERS]);
    let faults = [
        (3, "break-in-collective", "learner-1: the GPU cuda:1 (Fake GPU D, GPU-dddddddd-"),
        (1, "break-in-kernel", "learner-0: the GPU cuda:1 (Fake GPU B, GPU-bbbbbbbb-"),
        (2, "break-in-kernel", "learner-1: the GPU cuda:0 (Fake GPU C, GPU-cccccccc-"),
    ];
    for (restarts, (gpu, fault, expected)) in (1..).zip(faults) {
        let survivor = run.worker("learner", 1 - gpu / 2).unwrap();
        cuda.inject(gpu, fault);
        run.await_console(&format!("restarting {expected}"));
        await_healing(&mut run, restarts);
        assert!(survivor.is_alive());
    }
    assert_eq!(run.console().matches("failed: CUDA error: uncorrectable ECC error").count(), 3);
}

#[test]
fn a_broken_gpu_of_a_child_rank_or_of_an_actor_is_named_and_loses_no_update() {
    let Some(cuda) = FakeCuda::new() else { return };
    let mut run = start_training(&cuda, &["learners.gpus=2", "inference.location=actor", "actors.gpus=1"]);
    cuda.inject(1, "break-in-collective");
    run.await_console("restarting learner-0: the GPU cuda:1 (Fake GPU B");
    cuda.inject(2, "break-in-kernel");
    run.await_console("restarting actor-0: the GPU cuda:0 (Fake GPU C");
    assert_eq!(run.await_healing(1)["learnerRestarts"], 1);
    assert!(run.has_never_rolled_back());
    assert_no_errors(&run);
}

#[test]
fn a_gpu_that_is_broken_at_the_start_is_tried_again() {
    let Some(cuda) = FakeCuda::new() else { return };
    cuda.inject(0, "break-at-start");
    let mut run = cuda.start(CARTPOLE, &["learners.gpus=1", "stop={envSteps: 1024}"]);
    run.complete();
    assert!(run.console().contains("restarting learner-0: the GPU cuda:0 (Fake GPU A"));
    assert_no_errors(&run);
}

/// The survivor is rank 0, which also runs NCCL's bootstrap root.
#[test]
fn a_peer_that_dies_while_nccl_starts_or_connects_leaves_no_thread_behind() {
    let Some(cuda) = FakeCuda::new() else { return };
    let mut run = start_training(&cuda, &[TWO_LEARNERS]);
    let survivor = run.worker("learner", 0).unwrap();
    // An NCCL worker thread lasts for one collective, and a tokio thread for one name lookup.
    let is_short_lived = |name: &String| name == "NCCL worker" || name.starts_with("tokio");
    let threads = || survivor.thread_names().into_iter().filter(|name| !is_short_lived(name)).collect::<Vec<_>>();
    let before = threads();
    for (restarts, fault) in [(2, "die-in-init"), (4, "die-in-connect")] {
        cuda.inject(3, fault);
        run.worker("learner", 1).unwrap().signal(Signal::KILL);
        cuda.await_faults();
        await_healing(&mut run, restarts);
    }
    eventually("the threads of the old groups to end", || {
        let workers = survivor.thread_names().iter().filter(|name| *name == "NCCL worker").count();
        (threads() == before && workers == 0).then_some(())
    });
}

/// The survivor abandons an all-reduce that is still running, so the buffer must outlive the operation.
#[test]
fn a_peer_that_freezes_in_an_all_reduce_is_replaced() {
    let Some(cuda) = FakeCuda::new() else { return };
    let mut run = start_training(&cuda, &[THREE_LEARNERS, "progressDeadlineSeconds=60"]);
    let survivor = run.worker("learner", 0).unwrap();
    cuda.inject(1, "freeze-in-collective");
    run.await_console("restarting learner-1: no ");
    await_healing(&mut run, 1);
    assert!(survivor.is_alive());
}

/// The survivor blocks while querying its all-reduce, so that thread never sees that the group was dissolved.
#[test]
fn an_all_reduce_whose_own_thread_is_blocked_is_aborted_from_another() {
    let Some(cuda) = FakeCuda::new() else { return };
    let mut run = start_training(&cuda, &[TWO_LEARNERS]);
    let survivor = run.worker("learner", 0).unwrap();
    cuda.inject(3, "freeze-in-collective");
    cuda.await_faults();
    cuda.inject(1, "block-in-query");
    cuda.await_faults();
    run.worker("learner", 1).unwrap().signal(Signal::KILL);
    await_healing(&mut run, 1);
    assert!(survivor.is_alive() && run.log("learner-0").contains("the operation was interrupted"));
}

#[test]
fn an_abort_that_hangs_stops_only_its_learner_and_the_others_heal() {
    let Some(cuda) = FakeCuda::new() else { return };
    let mut run = start_training(&cuda, &[THREE_LEARNERS]);
    let survivor = run.worker("learner", 0).unwrap();
    cuda.inject(1, "hang-in-abort");
    cuda.inject(0, "partial-sum");
    run.await_console("failed: NCCL did not abort within 20s");
    await_healing(&mut run, 1);
    assert!(survivor.is_alive() && run.console().contains("restarting learner-1: the GPU cuda:0 (Fake GPU B"));
}

#[test]
fn an_interrupted_learner_saves_the_state_from_its_gpu() {
    let Some(cuda) = FakeCuda::new() else { return };
    let mut run = start_training(&cuda, &[TWO_LEARNERS]);
    let reported = run.await_fresh_updates()["updates"].as_u64().unwrap();
    run.process().signal(Signal::INT);
    run.wait();
    assert!(read_checkpoint(run.checkpoints().last().unwrap()).state.counters.updates >= reported);
    assert_no_errors(&run);
}

#[test]
fn a_job_on_gpus_grows_and_shrinks_and_takes_smaller_passes_when_a_share_no_longer_fits() {
    let Some(cuda) = FakeCuda::new() else { return };
    let model = ["model.hidden=[2048]", "training.batchSize=8192", "actors.envsPerActor=256", "inference.device=cpu"];
    let mut run =
        start_training(&cuda, &[&model[..], &["learners={replicas: 4, gpus: 1, gpuMemoryFraction: 0.01}"]].concat());
    assert!(run.await_learners(4, 0)["microBatchSize"].is_null(), "{}", run.log("learner-0"));
    assert!(run.scale(5).unwrap_err().contains("GPU"));
    run.scale(1).unwrap();
    assert!(run.await_learners(1, 0)["microBatchSize"].as_u64().is_some_and(|steps| steps < 8192));
    run.scale(2).unwrap();
    assert!(run.await_learners(2, 0)["learnerRestarts"] == 0 && run.has_never_rolled_back());
    // The trial update finds the smaller passes by running out of memory.
    assert_only_budget_errors(&run);
}
