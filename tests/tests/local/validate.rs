//! `rljob validate` and `rljob plan`. `operator/admission.rs` sends the same corpus to the API server.

use std::{fs, io::Write, process::Stdio};

use rljob_tests::{local::rljob, manifests};
use serde_json::{Value, json};

/// Runs `rljob`. Returns its standard output if it exits with 0, and its standard error if it exits with 1.
fn run(args: &[&str], input: &str) -> Result<String, String> {
    let mut child =
        rljob().args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    match output.status.code() {
        Some(0) => Ok(stdout),
        Some(1) => Err(stderr),
        _ => panic!("{}: {stderr}", output.status),
    }
}

#[test]
fn accepts_and_plans_the_good_manifests_and_the_examples() {
    for manifest in manifests::good() {
        run(&["validate", "-"], &manifest).unwrap_or_else(|why| panic!("{manifest}\n{why}"));
        match run(&["plan", "-"], &manifest) {
            Ok(_) => assert!(manifest.contains("environment"), "{manifest}"),
            Err(why) => assert!(!manifest.contains("environment") && why.contains("a trainer of your own"), "{why}"),
        }
    }
}

#[test]
fn rejects_each_bad_manifest_for_its_own_reason_alone() {
    for bad in manifests::bad() {
        let why = run(&["validate", "-"], &bad.text).expect_err(&bad.text);
        assert!(why.starts_with(&format!("-: {}", bad.field)) && why.contains(&bad.says), "{}\n{why}", bad.text);
        assert_eq!(why.lines().count(), 1, "{}\n{why}", bad.text);
    }
}

#[test]
fn reports_every_file_and_object_before_failing() {
    let folder = tempfile::tempdir().unwrap();
    let good = manifests::good().remove(0);
    let two = folder.path().join("two.yaml");
    fs::write(&two, format!("{good}---\n{good}  actor: {{}}\n  modle: {{}}\n")).unwrap();
    let two = two.to_str().unwrap();
    let why = run(&["validate", "absent.yaml", two, "examples", "examples/cartpole.yaml"], "").unwrap_err();
    let expected = [
        "absent.yaml: cannot be read: No such file or directory (os error 2)".into(),
        format!("{two}, object 2: spec.actor: unknown field; did you mean actors?"),
        format!("{two}, object 2: spec.modle: unknown field; did you mean model?"),
        "examples: is a folder; name the manifests in it".into(),
    ];
    assert_eq!(why.lines().collect::<Vec<_>>(), expected);
}

#[test]
fn warns_of_a_misspelled_field_in_a_pod_template() {
    let folder = tempfile::tempdir().unwrap();
    let container = "{name: trainer, resources: {limits: {cpu: 2}}, volumeMount: []}";
    let manifest = format!("{}  actors: {{template: {{spec: {{containers: [{container}]}}}}}}", manifests::good()[0]);
    fs::write(folder.path().join("job.yaml"), manifest).unwrap();
    let output = rljob().current_dir(&folder).args(["validate", "job.yaml"]).output().unwrap();
    assert!(output.status.success());
    assert_eq!(
        String::from_utf8_lossy(&output.stderr),
        "job.yaml: warning: spec.actors.template.spec.containers[0].volumeMount: unknown field; did you mean volumeMounts?\n"
    );
}

#[test]
fn plan_needs_exactly_one_valid_job() {
    let good = manifests::good().remove(0);
    assert!(run(&["plan", "-"], &format!("{good}---\n{good}")).unwrap_err().contains("holds 2 RLJobs"));
    let why = run(&["plan", "-", "--set", "inference.device=sharedGpu"], &good).unwrap_err();
    assert!(why.contains("spec.inference.device: sharedGpu needs a GPU"), "{why}");
}

const TWO_BY_TWO: [&str; 6] = [
    "plan",
    "examples/multi-host-gpu.yaml",
    "--set=learners.gpus=2",
    "--set=training.batchSize=96",
    "--set",
    "inference.device=auto",
];

#[test]
fn plan_prints_ranks_and_inference_as_json() {
    let plan: Value = serde_json::from_str(&run(&[&TWO_BY_TWO[..], &["--json"]].concat(), "").unwrap()).unwrap();
    let memory = json!([{"index": 1, "fraction": 0.9}, {"index": 0, "fraction": 0.9}]);
    let ranks = json!([
        {"rank": 0, "learner": 0, "device": "cuda:1", "batchSize": 64, "firstUnroll": 0, "gpuMemory": memory},
        {"rank": 1, "learner": 1, "device": "cuda:1", "batchSize": 32, "firstUnroll": 2, "gpuMemory": memory},
    ]);
    assert_eq!(plan["ranks"], ranks);
    assert_eq!(
        plan["inference"],
        json!([{"learner": 0, "devices": ["cuda:0"]}, {"learner": 1, "devices": ["cuda:0"]}])
    );
    assert_eq!(
        plan["settings"]["training"]["learningRate"],
        json!({"start": 5e-4, "points": [[100_000_000, 0.0]], "endsAtLimit": true})
    );
}

#[test]
fn plan_prints_a_table() {
    let expected = "\
multi-host-gpu: impala on Acrobot-v1, with 2 learners (2 ranks) and 16 actors of 128 environments
Each update takes 96 steps (3 unrolls of 32), all-reduced over NCCL.

LEARNER  DEVICE   WORK       STEPS     MEMORY
0        cuda:0   inference            90%
0        cuda:1   rank 0     64        90%
1        cuda:0   inference            90%
1        cuda:1   rank 1     32        90%

A local run needs 4 GPUs.
";
    assert_eq!(run(&TWO_BY_TWO, "").unwrap(), expected);
}
