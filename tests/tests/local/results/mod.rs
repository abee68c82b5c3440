//! The results of a run: its TensorBoard files, its report, its scores and its policy.

mod best;
mod eval_and_export;
mod event_files;
mod released;
mod report;

use std::path::PathBuf;

use rljob_tests::{local::Run, programs::repository};

/// Completes a run of a few updates. Its environment may name Python modules in this folder.
fn trained(settings: &[&str]) -> Run {
    let mut run = Run::start(fixtures().join("job.yaml"), settings);
    run.complete();
    run
}

fn fixtures() -> PathBuf {
    repository().join("tests/tests/local/results")
}
