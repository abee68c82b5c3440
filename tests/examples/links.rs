//! Part of `make bench`: measures the speedup from a second learner, an actor's traffic, and the cost of network delay.

use std::{
    process::{Command, ExitCode},
    thread,
    time::Duration,
};

use rljob_tests::{median, programs::succeed, proxy::Proxy, workers::TestWorkers};

const ROUNDS: usize = 3;
const WORK: &str = "training={unrollLength: 32, batchSize: 512, normalizeReturns: false}";
const FRAME_BYTES: f64 = 84. * 84.;

/// Returns the steps per second over about 20 s, after a warm-up.
fn measure(workers: &TestWorkers) -> f64 {
    let [first, last] = [2, 20].map(|seconds| {
        workers.await_updates(1);
        thread::sleep(Duration::from_secs(seconds));
        workers.await_report("a report", |_| true).progress.expect("the job is training")
    });
    (last.env_steps - first.env_steps) as f64 / (last.seconds - first.seconds)
}

/// Returns the steps per second with each learner pinned to one core. The actor shares those cores.
fn on_cores(learners: u32) -> f64 {
    let frames = "environment={id: Synthetic-v0, kwargs: {observationShape: [4, 84, 84], actions: 6}}";
    let count = format!("learners.replicas={learners}");
    let mut workers = TestWorkers::new(&[
        frames,
        WORK,
        &count,
        &format!("actors={{envsPerActor: {}, groups: {learners}}}", 32 * learners),
    ]);
    let cores = (0..learners).map(|index| (format!("learner-{index}"), index.to_string()));
    for (worker, cores) in cores.chain([("actor-0".into(), format!("0-{}", learners - 1))]) {
        workers.start(&worker);
        succeed(Command::new("taskset").args([
            "--all-tasks",
            "--cpu-list",
            "--pid",
            &cores,
            &workers.process(&worker).id.to_string(),
        ]));
    }
    measure(&workers)
}

/// Returns the steps per second, and the bytes sent for each step in units of one frame.
fn through_proxy(delay_millis: u64, groups: u32) -> (f64, f64) {
    let actors = format!("actors={{envsPerActor: {}, groups: {groups}}}", 32 * groups);
    let mut workers = TestWorkers::new(&[
        "environment={id: Pong-v5, provider: envpool}",
        WORK,
        &actors,
        "inference.location=learner",
    ]);
    let proxy = Proxy::to(workers.address(0), Duration::from_millis(delay_millis));
    workers.start("learner-0");
    workers.start_with("actor-0", |config| {
        config.learners = rljob_config::worker::Addresses::Listed(vec![proxy.address.clone()])
    });
    let rate = measure(&workers);
    // Stop the actor, so that the learner can train on everything that was sent.
    workers.process("actor-0").signal(rljob_tests::local::Signal::TERM);
    workers.outcome("actor-0");
    let report = workers.await_report("the actor's last steps to be trained on", |report| !report.waiting.is_empty());
    (rate, proxy.bytes() as f64 / report.progress.expect("the job has trained").env_steps as f64 / FRAME_BYTES)
}

fn main() -> ExitCode {
    let (one, two): (Vec<_>, Vec<_>) = (0..ROUNDS).map(|_| (on_cores(1), on_cores(2))).unzip();
    let scaling = median(&two) / median(&one);
    println!("one learner: {one:.0?} steps/s; two: {two:.0?}; the ratio is {scaling:.2} (target: 1.8)");

    let (direct, delayed): (Vec<_>, Vec<_>) = (0..ROUNDS).map(|_| (through_proxy(0, 2), through_proxy(5, 4))).unzip();
    let (direct, frames): (Vec<_>, Vec<_>) = direct.into_iter().unzip();
    let delayed: Vec<_> = delayed.into_iter().map(|(rate, _)| rate).collect();
    let ratio = median(&delayed) / median(&direct);
    let frames = median(&frames);
    println!("Pong sends {frames:.3} frames' worth of bytes for each step trained on (target: at most 1.1)");
    println!(
        "with no delay: {direct:.0?} steps/s; with 5 ms each way: {delayed:.0?}; the ratio is {ratio:.2} (target: 0.9)"
    );
    if scaling >= 1.8 && frames <= 1.1 && ratio >= 0.9 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
