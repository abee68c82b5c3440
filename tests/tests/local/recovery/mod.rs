//! Local jobs that lose their workers, their storage or their checkpoints.

mod azure;
mod checkpoints;
mod elasticity;
mod healing;
mod ownership;
mod stores;

use rljob_tests::{
    local::Run,
    soak::{Workload, soak},
};

const CARTPOLE: &str = "examples/cartpole.yaml";
const ENDLESS: &str = "stop={seconds: 1e6}";

/// Starts a job that runs until it is stopped, and waits until it is training.
fn start_training(settings: &[&str]) -> Run {
    let mut run = Run::start(CARTPOLE, &[&[ENDLESS, "actors.replicas=1"], settings].concat());
    run.await_steps_beyond(0);
    run
}

#[test]
fn a_short_soak_has_no_hang_no_divergence_and_no_damaged_checkpoint() {
    let Some(report) = soak(Workload::Replay, 1, 11) else { return };
    assert!(report.faults.len() >= 9 && report.updates > 0, "{report:?}");
}
