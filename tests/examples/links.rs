//! Part of `make bench`: what a second learner gives, and what the link to an actor carries and costs.

use std::{
    process::{Command, ExitCode},
    thread,
    time::Duration,
};

use rljob_tests::{median, programs::succeed, proxy::Link, workers::Crew};

const ROUNDS: usize = 3;
const WORK: &str = "training={unrollLength: 32, batchSize: 512, normalizeReturns: false}";
const FRAME_BYTES: f64 = 84. * 84.;

/// The steps a second over some 20 s after a warm-up.
fn measure(crew: &Crew) -> f64 {
    let [first, last] = [2, 20].map(|seconds| {
        crew.await_updates(1);
        thread::sleep(Duration::from_secs(seconds));
        crew.await_report("a report", |_| true).progress.expect("it trains")
    });
    (last.env_steps - first.env_steps) as f64 / (last.seconds - first.seconds)
}

/// Each learner has a core, and the actor shares theirs.
fn on_cores(learners: u32) -> f64 {
    let (frames, count) = (
        "environment={id: Synthetic-v0, kwargs: {observationShape: [4, 84, 84], actions: 6}}",
        format!("learners.replicas={learners}"),
    );
    let mut crew =
        Crew::new(&[frames, WORK, &count, &format!("actors={{envsPerActor: {}, groups: {learners}}}", 32 * learners)]);
    let cores = (0..learners).map(|index| (format!("learner-{index}"), index.to_string()));
    for (worker, cores) in cores.chain([("actor-0".into(), format!("0-{}", learners - 1))]) {
        crew.start(&worker);
        succeed(Command::new("taskset").args([
            "--all-tasks",
            "--cpu-list",
            "--pid",
            &cores,
            &crew.process(&worker).id.to_string(),
        ]));
    }
    measure(&crew)
}

/// The steps a second, and the frames' worth of bytes for each step.
fn over_a_link(delay_millis: u64, groups: u32) -> (f64, f64) {
    let actors = format!("actors={{envsPerActor: {}, groups: {groups}}}", 32 * groups);
    let mut crew = Crew::new(&["environment={id: Pong-v5, provider: envpool}", WORK, &actors]);
    let link = Link::to(crew.address(0), Duration::from_millis(delay_millis));
    crew.start("learner-0");
    crew.start_with("actor-0", |config| {
        config.learners = rljob_config::worker::Addresses::Listed(vec![link.address.clone()])
    });
    let rate = measure(&crew);
    // Once it has drained, all that it has sent can be trained on.
    crew.process("actor-0").signal(rljob_tests::local::Signal::TERM);
    crew.outcome("actor-0");
    let taken = crew.await_report("its last steps to be trained on", |report| !report.waiting.is_empty());
    (rate, link.bytes() as f64 / taken.progress.expect("it has trained").env_steps as f64 / FRAME_BYTES)
}

fn main() -> ExitCode {
    let (one, two): (Vec<_>, Vec<_>) = (0..ROUNDS).map(|_| (on_cores(1), on_cores(2))).unzip();
    let scaling = median(&two) / median(&one);
    println!("one learner: {one:.0?} steps/s; two: {two:.0?}; the ratio is {scaling:.2} (target: 1.8)");

    let (near, far): (Vec<_>, Vec<_>) = (0..ROUNDS).map(|_| (over_a_link(0, 2), over_a_link(5, 4))).unzip();
    let ((near, frames), (far, _)): ((Vec<_>, Vec<_>), (Vec<_>, Vec<f64>)) =
        (near.into_iter().unzip(), far.into_iter().unzip());
    let (kept, frames) = (median(&far) / median(&near), median(&frames));
    println!("Pong sends {frames:.3} frames' worth of bytes for each step trained on (target: at most 1.1)");
    println!("with no delay: {near:.0?} steps/s; with 5 ms each way: {far:.0?}; the ratio is {kept:.2} (target: 0.9)");
    if scaling >= 1.8 && frames <= 1.1 && kept >= 0.9 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
