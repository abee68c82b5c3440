//! Jobs whose agents are written in Python. The agents and their environments are the Python files in this folder.

mod data;
mod mistakes;
mod policies;
mod recovery;
mod starting_points;

use rljob_tests::{
    local::{Run, python},
    programs::succeed,
};
use serde_json::Value;

const MANIFEST: &str = "tests/tests/local/python_agents/job.yaml";

/// Starts ten small updates on CartPole. `kwargs` is a YAML mapping.
fn start(factory: &str, kwargs: &str, settings: &[&str]) -> Run {
    let agent = format!("algorithm.python={{factory: '{factory}', kwargs: {kwargs}}}");
    Run::start(MANIFEST, &[&[agent.as_str()], settings].concat())
}

/// Returns the last line of metrics of a job that must complete.
#[track_caller]
fn final_metrics(mut run: Run) -> Value {
    run.complete();
    run.metrics().pop().unwrap()
}

/// Runs a script of this folder, and returns what it printed.
#[track_caller]
fn script(name: &str, arguments: &[impl AsRef<std::ffi::OsStr>]) -> String {
    succeed(python().arg(format!("tests/tests/local/python_agents/{name}.py")).args(arguments))
}
