//! Jobs whose agents train from replay.

mod agents;
mod limiter;
mod recovery;
mod world_models;

use rljob_tests::local::Run;
use serde_json::Value;

/// Starts a small job. Its environment may name Python modules in this folder.
fn start(settings: &[&str]) -> Run {
    Run::start("tests/tests/local/replay/job.yaml", settings)
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

#[track_caller]
fn size(progress: &Value) -> f64 {
    number(&progress["replay"]["size"])
}
