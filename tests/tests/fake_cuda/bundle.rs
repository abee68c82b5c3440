//! Runs the bundle of GPU checks on the stand-in, so that it is known to work before it reaches a real GPU.

use std::{fs, path::Path, process::Command, sync::LazyLock};

use rljob_tests::{
    fake_cuda::FakeCuda,
    programs::{output, repository, succeed},
};
use tempfile::TempDir;

const CHECKS: usize = 22;

static ARCHIVE: LazyLock<String> = LazyLock::new(|| {
    let archive = format!("{}/bundle.tar.gz", env!("CARGO_TARGET_TMPDIR"));
    succeed(Command::new(repository().join("tests/gpu/bundle.sh")).arg(&archive));
    archive
});

/// Unpacks the bundle into `folder`, and returns a command that runs it with an empty environment.
fn check(folder: &TempDir) -> Command {
    succeed(Command::new("tar").args(["xf", &ARCHIVE]).current_dir(folder));
    let mut check = Command::new(repository().join(".venv/bin/python"));
    check.args(["rljob-gpu/check.py", "--seconds=3000", "--output=logs"]).current_dir(folder).env_clear();
    check
}

fn count(report: &str, verdict: &str) -> usize {
    report.lines().filter(|line| line.starts_with(verdict)).count()
}

/// Returns the relative paths of the files below `folder` that contain `text`.
fn files_with(folder: &Path, text: &str) -> String {
    output(Command::new("grep").args(["-rlIF", text, "."]).current_dir(folder)).1
}

#[test]
fn the_bundle_is_small_and_passes_with_no_detector_firing() {
    let Some(_) = FakeCuda::new() else { return };
    let folder = TempDir::new().unwrap();
    let (passed, report) = output(check(&folder).arg("--small").env("LD_LIBRARY_PATH", FakeCuda::folder()));
    println!("{report}");
    assert!(passed && count(&report, "ok ") == CHECKS && report.contains("Fake GPU A"));
    assert_eq!(files_with(&folder.path().join("logs"), "fake-cuda: error"), "./out-of-memory/job/logs/learner-0.log\n");
    assert!(fs::metadata(&*ARCHIVE).unwrap().len() < 60_000_000);
}

#[test]
fn a_failed_check_keeps_its_logs_and_the_rest_still_run() {
    let Some(cuda) = FakeCuda::new() else { return };
    let folder = TempDir::new().unwrap();
    let mut check = check(&folder);
    cuda.attach(&mut check).args(["--small", "cartpole", "copy-stream", "two-gpus"]).env("CUDA_VISIBLE_DEVICES", "2");
    cuda.inject(2, "break-in-kernel");
    let (passed, report) = output(&mut check);
    assert!(!passed && ["FAILED ", "ok ", "skip "].map(|verdict| count(&report, verdict)) == [1; 3], "{report}");
    let files = files_with(&folder.path().join("logs"), "uncorrectable ECC error");
    assert!(files.contains("./report.txt") && files.contains("./cartpole/job/logs/learner-0.log"), "{files}");
    let archived = succeed(Command::new("tar").args(["tf", "logs/logs.tar.gz"]).current_dir(&folder));
    assert!(archived.contains("cartpole/job/logs/learner-0.log"), "{archived}");
}

#[test]
fn a_check_that_hangs_is_stopped_in_time_for_the_next() {
    let Some(cuda) = FakeCuda::new() else { return };
    let folder = TempDir::new().unwrap();
    let mut check = check(&folder);
    cuda.attach(&mut check).args(["--small", "--seconds=240", "all-reduce", "copy-stream"]);
    cuda.inject(0, "freeze-in-collective");
    let (passed, report) = output(&mut check);
    assert!(!passed && report.contains("the time ran out") && count(&report, "ok ") == 1, "{report}");
    cuda.await_faults();
}

#[test]
fn without_a_gpu_the_bundle_says_so_or_checks_the_cpu() {
    let folder = TempDir::new().unwrap();
    let hidden = |mut check: Command, arguments: &[&str]| output(check.args(arguments).env("CUDA_VISIBLE_DEVICES", ""));
    let (passed, report) = hidden(check(&folder), &["--output=refused"]);
    assert!(!passed && report.contains("there is no GPU to check"), "{report}");
    let (passed, report) = hidden(check(&folder), &["--cpu", "all-reduce", "cartpole", "healing"]);
    assert!(passed && count(&report, "ok ") == 2 && count(&report, "skip ") == 1, "{report}");
}
