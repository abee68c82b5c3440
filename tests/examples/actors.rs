//! Part of `make bench`: a thousand actors on one learner, and how soon the autoscaler acts on a cluster.

use std::{
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use rljob_tests::{
    cluster::{Cluster, Job},
    in_process_actors,
    workers::TestWorkers,
};

fn thousand_actors() -> bool {
    let mut workers = TestWorkers::new(&["inference.location=learner"]);
    workers.start("learner-0");
    let running = in_process_actors::start(&workers, 1000);
    let actors = &running.stats;
    workers.await_report("all the actors", |report| report.actors == 1000);
    let [(before, early), (after, late)] = [20, 60].map(|seconds| {
        thread::sleep(Duration::from_secs(seconds));
        (
            actors.iter().map(|actor| actor.steps()).collect::<Vec<_>>(),
            workers.process("learner-0").status_value("VmRSS") >> 10,
        )
    });
    let steps = || after.iter().zip(&before).map(|(after, before)| after - before);
    let min = steps().min().unwrap_or(0);
    let max = steps().max().unwrap_or(0);
    println!("1,000 actors each take {min} to {max} steps in a minute (target: within 20%)");
    println!("  their learner holds {early} MiB before that minute and {late} MiB after it (target: within 10%)");
    min as f64 >= 0.8 * max as f64 && late as f64 <= 1.1 * early as f64
}

fn autoscaling_latency() -> Option<bool> {
    let cluster = Cluster::with_operator()?;
    let job = Job::named(&cluster, "autoscaling");
    let start = Instant::now();
    job.namespace.kubectl(&["apply", "-f", "examples/autoscaling.yaml"]);
    job.await_status("six actors are ready", |status| status["actors"]["ready"] == 6);
    println!("a starved job has grown from 1 actor to 6 after {:.0?} (target: 120 s)", start.elapsed());
    Some(start.elapsed() <= Duration::from_secs(120))
}

fn main() -> ExitCode {
    if thousand_actors() & (autoscaling_latency() == Some(true)) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
