//! Stopping a run, and resuming from its folder.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use rljob_tests::{
    local::{Run, Signal, read_checkpoint},
    programs::{repository, succeed},
};
use serde_json::json;

use super::{CARTPOLE, start_training};

pub fn trained(settings: &[&str]) -> Run {
    let mut run = Run::start(CARTPOLE, &[&["stop={envSteps: 5120}", "actors.replicas=1"], settings].concat());
    run.complete();
    run
}

#[test]
fn an_interrupted_run_resumes_from_its_last_update_on_any_number_of_ranks() {
    let mut run = start_training(&["learners.replicas=2", "training.normalizeObservations=true"]);
    run.process().signal(Signal::TERM);
    run.wait();
    let first = run.summary();
    let lines = run.metrics().len();
    let saved = read_checkpoint(&run.checkpoints().pop().unwrap()).state.counters;
    assert!(Some(saved.updates) >= first["updates"].as_u64() && !saved.returns.is_empty(), "{first}");

    let mut steps = saved.env_steps;
    for (learners, ranks) in [(1, 1), (1, 3)] {
        steps += 5120;
        let overrides =
            [format!("stop={{envSteps: {steps}}}"), format!("learners={{replicas: {learners}, cpuRanks: {ranks}}}")];
        let summary = run.resume(&[&overrides[0], &overrides[1], "training.normalizeObservations=true"]).complete();
        assert_eq!(json!([summary["envSteps"], summary["updates"]]), json!([steps, steps / 512]));
        assert_eq!(summary["learnerRestarts"], 0);
        assert!(summary["seconds"].as_f64() > Some(saved.seconds) && run.console().contains("resumed from"));
    }
    assert!(run.metrics().len() > lines && run.metrics().iter().map(|line| line["updates"].as_u64()).is_sorted());
}

#[test]
fn deterministic_runs_that_resume_from_the_same_checkpoint_reach_the_same_weights() {
    let job = ["training.deterministic=true", "actors.replicas=1", "algorithm={ppo: {epochs: 2}}"];
    let checksums = [(); 2].map(|()| {
        let mut run = trained(&job);
        let before = run.summary()["weightChecksums"].take();
        // With no step left to take, the run reports the weights that it loaded.
        assert_eq!(run.resume(&[&job[..], &["stop={envSteps: 1}"]].concat()).complete()["weightChecksums"], before);
        let after = run.resume(&[&job[..], &["stop={envSteps: 12000}"]].concat()).complete()["weightChecksums"].take();
        assert_ne!(after, before);
        after
    });
    assert_eq!(checksums[0], checksums[1]);
}

#[test]
fn a_damaged_checkpoint_falls_back_to_the_previous_one_and_none_is_deleted() {
    let mut run = trained(&[]);
    run.resume(&["stop={envSteps: 10240}", "storage.keepLast=20"]).complete();
    // Keep only the final checkpoint of each run, since the best checkpoint may be any other.
    let is_last =
        |folder: &PathBuf| ["0001-000000000010-0", "0002-000000000020-0"].iter().any(|name| folder.ends_with(name));
    run.checkpoints().iter().filter(|folder| !is_last(folder)).for_each(|folder| fs::remove_dir_all(folder).unwrap());
    let [older, newer] = run.checkpoints().try_into().unwrap();
    let flip = |folder: &Path| {
        let mut bytes = fs::read(folder.join("weights.safetensors")).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        fs::write(folder.join("weights.safetensors"), bytes).unwrap();
    };
    flip(&newer);
    let summary = run.resume(&["stop={envSteps: 1}"]).complete();
    assert_eq!(json!([summary["updates"], summary["checkpoint"]["resumedFrom"]]), json!([10, older]));
    assert!(run.console().contains("is damaged (weights.safetensors: its checksum is wrong)"), "{}", run.console());

    flip(&older);
    assert_eq!(run.resume(&[]).wait().code(), Some(1));
    assert!(run.console().contains("CheckpointsDamaged") && run.checkpoints() == [older, newer]);
}

#[test]
fn a_new_job_starts_from_another_jobs_weights_and_counts_from_zero() {
    let mut source = Run::start(CARTPOLE, &["stop.meanReturn=200"]);
    source.complete();
    let from = format!("model.initFrom={}", source.folder().display());
    let initialized = trained(&[&from, "stop={envSteps: 20480}", "training.learningRate=1e-9"]).summary();
    // Acting at random returns about 22.
    assert!(initialized["updates"] == 40 && initialized["meanReturn"].as_f64() > Some(80.), "{initialized}");

    let mismatched = Run::start(CARTPOLE, &[&from, "environment.id=Acrobot-v1"]).fail();
    assert!(mismatched["message"].as_str().unwrap().contains("model.initFrom: "), "{mismatched}");
    let missing = Run::start(CARTPOLE, &[&format!("{from}/logs")]).fail();
    assert!(missing["message"].as_str().unwrap().contains("there is no checkpoint in"), "{missing}");
}

#[test]
fn a_checkpoint_of_format_version_1_still_resumes() {
    let mut run = Run::start(CARTPOLE, &["actors.replicas=0"]);
    run.wait();
    let stored = repository().join("trainer/checkpoint/tests/version-1");
    let folder = run.folder().join("checkpoints");
    fs::create_dir_all(&folder).unwrap();
    succeed(Command::new("cp").arg("-r").arg(stored).arg(folder.join("0001-000000000010-0")));
    let summary =
        run.resume(&["model.hidden=[8]", "training.normalizeObservations=true", "stop={envSteps: 6144}"]).complete();
    assert!(summary["updates"] == 12 && summary["checkpoint"]["resumedFrom"].is_string(), "{summary}");
}

#[test]
fn the_safetensors_package_reads_a_checkpoint() {
    let run = trained(&[]);
    let script =
        "import sys; from safetensors.numpy import load_file; print(load_file(sys.argv[1])['policy.weight'].shape)";
    let mut python = Command::new(repository().join(".venv/bin/python"));
    assert_eq!(succeed(python.args(["-c", script]).arg(run.checkpoints()[0].join("weights.safetensors"))), "(2, 64)\n");
}
