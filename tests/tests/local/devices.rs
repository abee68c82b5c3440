//! Device plans, ranks and memory limits, without a GPU. A limit on the data segment makes libtorch run out of memory.

use std::process::Command;

use rljob_tests::{
    local::{Run, rljob},
    programs::output,
};
use serde_json::{Value, json};

const CARTPOLE: &str = "examples/cartpole.yaml";

fn with_little_memory() -> Command {
    let mut command = Command::new("prlimit");
    command.arg(format!("--data={}", 3u64 << 29)).arg(rljob().get_program());
    command
}

#[test]
fn the_plan_shows_each_examples_devices() {
    let cases = [
        ("auto", "0 cuda:0 inference 90%|0 cuda:1 rank 0 704 90%|0 cuda:2 rank 1 672 90%"),
        ("named", "0 cuda:2 inference 90%|0 cuda:3 rank 0 4096 90%||A local run needs 4 GPUs."),
        ("budget", "0 cuda:0 inference|0 cuda:0 rank 0 8192 40%"),
        ("actors", "22.5% of its memory.|On a cluster, each asks for one nvidia.com/gpu.shared."),
        ("actors", "A local run needs 3 GPUs.|GPU 0: learner 0|GPU 1: 4 actors"),
        ("rdma", "3 cuda:7 rank 27 "),
    ];
    for (example, expected) in cases {
        let (_, table) = output(rljob().args(["plan", &format!("examples/gpus/{example}.yaml")]));
        let lines: Vec<_> = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
        assert!(lines.join("|").contains(expected), "{table}");
    }
    let (_, text) = output(rljob().args(["plan", "examples/gpus/named.yaml", "--json"]));
    let plan: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(plan["inference"][0]["devices"], json!(["cuda:0", "cuda:1", "cuda:2"]));
}

#[test]
fn two_pods_of_three_ranks_share_unevenly_and_hold_one_copy_of_the_model_for_each_use() {
    let copies = |log: String| {
        let mut counts: Vec<_> =
            log.lines().filter_map(|line| line.split_once("model_copies=")?.1.parse::<u32>().ok()).collect();
        counts.sort_unstable();
        counts
    };
    let layout =
        ["learners={replicas: 2, cpuRanks: 3}", "training={unrollLength: 8, batchSize: 88}", "model.memory=gru"];
    for (location, on_learners, on_actors) in [("learner", [1, 1, 2], 0), ("actor", [1, 1, 1], 1)] {
        let overrides =
            [&format!("inference.location={location}"), "actors={replicas: 1, groups: 4}", "stop={envSteps: 5280}"];
        let mut run = Run::start(CARTPOLE, &[&layout[..], &overrides].concat());
        let summary = run.complete();
        assert_eq!(summary["weightChecksums"], Value::from(vec![summary["weightChecksums"][0].clone(); 6]));
        assert!(summary["updates"] == 60 && summary["allReduceBytesPerSecond"].as_u64() > Some(0), "{summary}");
        assert_eq!(["learner-0", "learner-1"].map(|learner| copies(run.log(learner))), [on_learners; 2]);
        assert_eq!(copies(run.log("actor-0")), [on_actors]);
    }
}

#[test]
fn a_batch_that_does_not_fit_trains_in_micro_batches_with_the_same_result() {
    let job = ["model={hidden: [4096], activation: relu}", "actors.envsPerActor=512", "stop={envSteps: 1}"];
    let job = [&job[..], &["training={batchSize: 65536, deterministic: true}"]].concat();
    let lowered = Run::start_with(with_little_memory(), CARTPOLE, &job).complete();
    let steps = lowered["microBatchSize"].as_u64().unwrap();
    let explicit =
        Run::start(CARTPOLE, &[&job[..], &[&format!("training.microBatchSize={steps}")]].concat()).complete();
    assert!(steps < 65_536 && explicit.get("microBatchSize").is_none());
    assert_eq!(lowered["weightChecksums"], explicit["weightChecksums"]);
}

#[test]
fn an_unroll_that_does_not_fit_fails_the_job_at_once_with_the_sizes() {
    let job = ["model={hidden: [16384], activation: relu}", "training={unrollLength: 16384, batchSize: 32768}"];
    let summary = Run::start_with(with_little_memory(), CARTPOLE, &job).fail();
    let expected_words = ["one unroll of 16384 steps", "lower training.unrollLength", "1073741824 bytes"];
    assert!(summary["reason"] == "OutOfMemory" && summary["updates"] == 0, "{summary}");
    assert!(expected_words.iter().all(|text| summary["message"].as_str().unwrap().contains(text)), "{summary}");
}

#[test]
fn doctor_makes_the_jobs_environment() {
    let (passed, report) = output(rljob().args(["doctor", "examples/custom-env/job.yaml"]));
    assert!(
        passed && report.contains("actions Discrete(4)") && report.ends_with("courier can run here.\n"),
        "{report}"
    );
}
