//! Whole jobs on environments like those that users write: their metrics, their exported policies and what the default
//! settings learn.

mod exporting;
mod learning;
mod metrics;
mod shutdown;

use std::path::PathBuf;

use rljob_tests::{
    local::{Run, python, rljob},
    programs::{repository, succeed},
};
use serde_json::Value;

fn fixtures() -> PathBuf {
    repository().join("tests/tests/local/custom_envs")
}

/// Starts a job. `environment` holds the fields of that section, and may name Python modules in this folder.
fn start(environment: &str, settings: &[&str]) -> Run {
    Run::start(fixtures().join("job.yaml"), &[&[&format!("environment={{{environment}}}")[..]], settings].concat())
}

fn train(environment: &str, settings: &[&str]) -> (Run, Value) {
    let mut run = start(environment, settings);
    let summary = run.complete();
    (run, summary)
}

fn eval(run: &Run, arguments: &[&str]) -> Value {
    serde_json::from_str(&succeed(rljob().arg("eval").arg(run.folder()).arg("--json").args(arguments))).unwrap()
}

/// Exports the run's policy, and returns the result of the named function of `rollouts.py` for it.
fn roll_out_exported(run: &Run, function: &str) -> Value {
    succeed(rljob().arg("export").arg(run.folder()));
    serde_json::from_str(&succeed(python().arg(fixtures().join("rollouts.py")).arg(function).arg(run.folder())))
        .unwrap()
}
