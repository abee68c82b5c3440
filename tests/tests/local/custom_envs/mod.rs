//! Whole jobs on environments as users write them: their figures, their exported policies and what the defaults learn.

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

fn here() -> PathBuf {
    repository().join("tests/tests/local/custom_envs")
}

/// `environment` is the inside of that section. Modules in this folder can be imported.
fn start(environment: &str, settings: &[&str]) -> Run {
    Run::start(here().join("job.yaml"), &[&[&format!("environment={{{environment}}}")[..]], settings].concat())
}

fn train(environment: &str, settings: &[&str]) -> (Run, Value) {
    let mut run = start(environment, settings);
    let summary = run.complete();
    (run, summary)
}

fn eval(run: &Run, arguments: &[&str]) -> Value {
    serde_json::from_str(&succeed(rljob().arg("eval").arg(run.folder()).arg("--json").args(arguments))).unwrap()
}

/// Exports the run, and gives its policy to a function of `rollouts.py`.
fn play_exported(run: &Run, player: &str) -> Value {
    succeed(rljob().arg("export").arg(run.folder()));
    serde_json::from_str(&succeed(python().arg(here().join("rollouts.py")).arg(player).arg(run.folder()))).unwrap()
}
