//! Part of `make bench`: a thousand actors on one learner, and how soon the autoscaler acts on a cluster.

use std::{
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use rljob_tests::{
    cluster::{Cluster, Job},
    in_process_actors,
    workers::Crew,
};

fn crowded_learner() -> bool {
    let mut crew = Crew::new(&[]);
    crew.start("learner-0");
    let actors = &in_process_actors::start(&crew, 1000).actors;
    crew.await_report("them all", |report| report.actors == 1000);
    let [(before, early), (after, late)] = [20, 60].map(|seconds| {
        thread::sleep(Duration::from_secs(seconds));
        (actors.iter().map(|actor| actor.steps()).collect::<Vec<_>>(), crew.process("learner-0").figure("VmRSS") >> 10)
    });
    let steps = || after.iter().zip(&before).map(|(after, before)| after - before);
    let (least, most) = (steps().min().unwrap_or(0), steps().max().unwrap_or(0));
    println!("1,000 actors each take {least} to {most} steps in a minute (target: within 20%)");
    println!("  their learner holds {early} MiB before it and {late} MiB after it (target: within 10%)");
    least as f64 >= 0.8 * most as f64 && late as f64 <= 1.1 * early as f64
}

fn starved_job() -> Option<bool> {
    let cluster = Cluster::with_operator()?;
    let (job, start) = (Job::named(&cluster, "autoscaling"), Instant::now());
    job.namespace.kubectl(&["apply", "-f", "examples/autoscaling.yaml"]);
    job.await_status("six actors are ready", |status| status["actors"]["ready"] == 6);
    println!("a starved job has grown from 1 actor to 6 after {:.0?} (target: 120 s)", start.elapsed());
    Some(start.elapsed() <= Duration::from_secs(120))
}

fn main() -> ExitCode {
    if crowded_learner() & (starved_job() == Some(true)) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
