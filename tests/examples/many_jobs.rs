//! Part of `make bench`: the operator with 1,000 jobs at once, on a real control plane. The learners are fakes that report
//! progress over mutual TLS.

use std::{
    collections::HashMap,
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use rljob_config::{outcome::Progress, worker::Transport};
use rljob_tests::{
    cluster::{Cluster, Namespace},
    median,
    operator::{Kubelet, Learner, Operator, cartpole_jobs, cluster_with_chart, requests, seconds_to_pods},
};
use serde_json::{Value, json};

const JOBS: u32 = 1000;
/// Each job has a learner, two actors and a storage pod.
const PODS: u64 = 4;
/// The chart's defaults.
const PROGRESS_SECONDS: u32 = 5;
const MEMORY_LIMIT_MIB: f64 = 1024.;
const WINDOW_SECONDS: u32 = 30;

/// Returns the two fields that `template` prints for each object, of which the first is its job's name.
fn by_job(namespace: &Namespace, selection: &[&str], template: &str) -> Vec<(String, String)> {
    let output = format!("-o=go-template={{{{range .items}}}}{template}{{{{println}}}}{{{{end}}}}");
    let text = namespace.kubectl(&[&["get", &output], selection].concat());
    text.lines().filter_map(|line| line.split_once(' ')).map(|(job, value)| (job.into(), value.into())).collect()
}

/// Returns the seconds from each job's creation to that of its last pod.
fn delays(namespace: &Namespace) -> Vec<f64> {
    let created = |kind, job| {
        let mut times = by_job(namespace, &[kind], &format!("{job} {{{{.metadata.creationTimestamp}}}}"));
        times.sort();
        let parse = |(job, time): (String, String)| (job, time.parse::<Timestamp>().expect("a time"));
        times.into_iter().map(parse).collect::<HashMap<_, _>>()
    };
    let pods = created("pods", r#"{{index .metadata.labels "rljob.dev/job"}}"#);
    let jobs = created("rljobs", "{{.metadata.name}}");
    jobs.iter().map(|(job, &time)| pods[job].duration_since(time).as_secs_f64()).collect()
}

fn start_learners(namespace: &Namespace) -> Vec<Learner> {
    let tokens =
        by_job(namespace, &["secrets"], r#"{{index .metadata.labels "rljob.dev/job"}} {{base64decode .data.token}}"#);
    let start = |(job, token): (String, String)| {
        let learner = Learner::serve(&token, Transport::MutualTls, 7350);
        let (metadata, status) =
            (json!({"name": format!("{job}-learner-0-0")}), Kubelet::running_status(Some(learner.address)));
        (learner, json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "status": status}))
    };
    let (learners, pods): (Vec<_>, Vec<Value>) = tokens.into_iter().map(start).unzip();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": pods}).to_string();
    let apply = ["apply", "--server-side", "--force-conflicts", "--subresource=status", "--validate=false", "-f", "-"];
    namespace.try_kubectl(&apply, &list).expect("the statuses are accepted");
    learners
}

/// Lets every learner report one more update in each second.
fn train(learners: &[Learner], seconds: u32) {
    for _ in 0..seconds {
        for learner in learners {
            let progress = &mut learner.state().report.progress;
            let updates = progress.as_ref().map_or(0, |progress| progress.updates) + 1;
            *progress = Some(Progress { updates, env_steps: 100 * updates, ..Progress::default() }.into());
        }
        thread::sleep(Duration::from_secs(1));
    }
}

/// Returns the requests for objects that the API server gets in a second of `work`.
fn request_rate(cluster: &Cluster, work: impl FnOnce()) -> f64 {
    let verbs = ["GET", "LIST", "POST", "PUT", "PATCH", "APPLY", "DELETE"];
    let (before, start) = (requests(cluster, &verbs), Instant::now());
    work();
    (requests(cluster, &verbs) - before) as f64 / start.elapsed().as_secs_f64()
}

fn main() -> ExitCode {
    let cluster = cluster_with_chart().expect("a control plane");
    let operator = Operator::start_with(&cluster, "trainer", &[&format!("--progress-seconds={PROGRESS_SECONDS}")]);
    let submit_one = || seconds_to_pods(&cluster.namespace("one"), cartpole_jobs(1, 2), PODS);
    let alone = median(&[(); 5].map(|()| submit_one()));

    let namespace = cluster.namespace("many");
    let mut seconds = 0.;
    let rate = request_rate(&cluster, || {
        seconds = seconds_to_pods(&namespace, cartpole_jobs(JOBS, 2), PODS * u64::from(JOBS))
    });
    let delays = delays(&namespace);
    println!(
        "{JOBS} jobs of {PODS} pods: {seconds:.1} s at {rate:.0} requests a second, and {:.0} MiB; a job waits {:.0} s for its pods, and at most {:.0} s",
        operator.peak_mib(),
        median(&delays),
        delays.iter().copied().fold(0., f64::max),
    );

    let learners = start_learners(&namespace);
    train(&learners, WINDOW_SECONDS);
    let rate = request_rate(&cluster, || train(&learners, WINDOW_SECONDS));
    let reported = by_job(&namespace, &["rljobs"], "{{.metadata.name}} {{.status.progress.updates}}");
    let oldest = reported.iter().map(|(_, updates)| updates.parse().unwrap_or(0)).min().unwrap_or(0u32);
    let staleness = 2 * WINDOW_SECONDS - oldest;
    let beside = thread::scope(|scope| {
        scope.spawn(|| train(&learners, WINDOW_SECONDS));
        median(&[(); 5].map(|()| submit_one()))
    });
    let memory = operator.peak_mib();
    println!("while all train: {rate:.0} requests a second; the oldest progress is {staleness} s old");
    println!("  a new job has its pods in {beside:.2} s, against {alone:.2} s alone");
    println!("  the operator peaks at {memory:.0} MiB (target: half of the chart's limit of {MEMORY_LIMIT_MIB})");
    if oldest > 0 && memory < MEMORY_LIMIT_MIB / 2. { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
