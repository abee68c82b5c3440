//! What users take from a run: its TensorBoard files, its report, its scores and its policy.

mod best;
mod eval_and_export;
mod event_files;
mod released;
mod report;

use std::path::PathBuf;

use rljob_tests::{local::Run, programs::repository};

/// A run of a few updates, from which modules in this folder can be imported.
fn trained(settings: &[&str]) -> Run {
    let mut run = Run::start(here().join("job.yaml"), settings);
    run.complete();
    run
}

fn here() -> PathBuf {
    repository().join("tests/tests/local/results")
}
