//! Part of `make bench`: measures how long the loss of a learner pauses training.

use std::{
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use rljob_config::worker::TOKEN_VAR;
use rljob_proto::v1::{GetProgressRequest, control_client::ControlClient};
use rljob_tests::{
    cluster::{Cluster, Job},
    local::{Run, Signal},
    wait::WAIT_TIMEOUT,
};
use serde_json::json;

/// Returns the seconds from each `kill -9` until a surviving learner reports an update of the new group.
fn local_pauses() -> Vec<f64> {
    let mut run = Run::start("examples/cartpole.yaml", &["learners.replicas=3", "stop={seconds: 1e6}"]);
    let runtime = tokio::runtime::Runtime::new().expect("a runtime");
    let _entered = runtime.enter();
    let pause = |round: u32| {
        run.await_fresh_updates();
        let victim = run.worker("learner", round % 3).expect("the learner is running");
        let token = rljob_tests::workers::credentials(&victim.variable(TOKEN_VAR).expect("a token"));
        let address = &victim.config().expect("a configuration").learners.list()[(round as usize + 1) % 3];
        let mut survivor = ControlClient::new(token.connect(address).expect("an address"));
        let start = Instant::now();
        let mut first = None;
        victim.signal(Signal::KILL);
        loop {
            let report = runtime.block_on(survivor.get_progress(GetProgressRequest {})).expect("the survivor answers");
            let healed = report.into_inner().progress.filter(|progress| progress.learner_restarts > round.into());
            if healed.is_some_and(|progress| progress.updates > *first.get_or_insert(progress.updates)) {
                return start.elapsed().as_secs_f64();
            }
            assert!(start.elapsed() < WAIT_TIMEOUT, "the job does not heal");
            thread::sleep(Duration::from_millis(10));
        }
    };
    (0..9).map(pause).collect()
}

/// Returns the seconds from disconnecting a node until the job's status shows an update of the new group.
fn cluster_pause() -> Option<f64> {
    let cluster = Cluster::with_operator()?;
    let job = Job::named(&cluster, "cut").submit(json!({"learners": {"replicas": 2}}));
    let before = job.await_training(2);
    let node = job.namespace.get(&job.pod("learner-0-0"))["spec"]["nodeName"].take();
    let start = Instant::now();
    cluster.set_link(node.as_str()?, false).then_some(())?;
    assert!(job.await_healing(1) > before && !job.event_reasons().contains("RolledBack"));
    Some(start.elapsed().as_secs_f64())
}

fn main() -> ExitCode {
    let local = local_pauses();
    println!("kill -9 of each of three learners in turn pauses training for {local:.2?} s (target: at most 5)");
    let cluster = cluster_pause();
    println!("cutting off learner 0's node pauses it for {cluster:.0?} s (target: at most 90)");
    let met = local.iter().all(|&seconds| seconds <= 5.) && cluster.is_some_and(|seconds| seconds <= 90.);
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
