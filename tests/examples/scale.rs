//! Part of `make bench`: the operator with thousands of pods, on a real control plane.

use std::{process::ExitCode, thread, time::Duration};

use rljob_tests::{
    cluster::{Cluster, Job},
    median,
    operator::{Learner, Operator, cartpole_jobs, cluster_with_chart, requests, seconds_to_pods},
    sandbox::Daemon,
};
use serde_json::{Value, json};

fn start() -> (Operator, Cluster) {
    let cluster = cluster_with_chart().expect("a control plane");
    let operator = Operator::start(&cluster, "trainer");
    seconds_to_pods(&cluster.namespace("warm"), cartpole_jobs(1, 9), 10);
    (operator, cluster)
}

/// Compares the operator with Kubernetes' Job controller. The Job's pods are copies of an actor pod, so that the API
/// server has the same work.
fn compare_with_job_controller() -> bool {
    let mut operator_seconds = Vec::new();
    let mut controller_seconds = Vec::new();
    let mut memory = Vec::new();
    for _ in 0..3 {
        let (operator, cluster) = start();
        let namespace = cluster.namespace("ours");
        operator_seconds.push(seconds_to_pods(&namespace, cartpole_jobs(1, 1000), 1001));
        Job { namespace, name: "job-0".into() }
            .await_status("every pod is recorded", |status| status["actors"]["starts"][999] == 1);
        memory.push(operator.peak_mib());
        drop(operator);

        let kubeconfig = format!("--kubeconfig={}/kubeconfig", cluster.folder().display());
        let args = [
            &kubeconfig,
            "--controllers=job",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=2000",
            "--kube-api-burst=4000",
        ];
        let _manager = Daemon::start(
            cluster.command("setpriv"),
            "kube-controller-manager",
            &args,
            &cluster.folder().join("manager.log"),
        );
        let actor = cluster.kubectl(&[
            "get",
            "pods",
            "-A",
            "--field-selector=metadata.name=job-0-actor-999-0",
            "-o=jsonpath={.items[0].spec}",
        ]);
        let template = json!({"spec": serde_json::from_str::<Value>(&actor).expect("JSON")});
        let job = |pods| {
            vec![
                json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}, "spec": {"parallelism": pods, "template": template}}),
            ]
        };
        seconds_to_pods(&cluster.namespace("warm"), job(10), 10);
        controller_seconds.push(seconds_to_pods(&cluster.namespace("theirs"), job(1000), 1000));
    }
    println!(
        "1,000 pods: the operator takes {operator_seconds:.1?} s, and the unthrottled Job controller {controller_seconds:.1?} s"
    );
    let ratio = median(&operator_seconds) / median(&controller_seconds);
    let memory = memory.into_iter().fold(0., f64::max);
    println!("  the ratio of medians is {ratio:.2} (target: 1.5); the operator peaks at {memory:.1} MiB (target: 50)");
    ratio <= 1.5 && memory < 50.
}

fn writes(cluster: &Cluster) -> u64 {
    requests(cluster, &["POST", "PUT", "PATCH", "APPLY", "DELETE"])
}

fn growth() -> bool {
    let [small, large] = [50, 500].map(|count| {
        let (operator, cluster) = start();
        let namespace = cluster.namespace("many");
        let seconds = seconds_to_pods(&namespace, cartpole_jobs(count, 18), u64::from(count) * 20);
        let recorded = || {
            namespace.kubectl(&["get", "rljobs", "-o=jsonpath={.items[*].status.actors.starts}"]).matches('1').count()
        };
        rljob_tests::wait::eventually("the jobs to settle", || (recorded() == count as usize * 18).then_some(()));
        let before = writes(&cluster);
        thread::sleep(Duration::from_secs(20));
        let memory = operator.peak_mib();
        let idle_writes = writes(&cluster) - before;
        println!("{count} jobs of 20 pods: {seconds:.1} s and {memory:.1} MiB; then {idle_writes} writes in 20 s");
        (seconds, memory, idle_writes)
    });
    let time = large.0 / small.0;
    let memory = large.1 / small.1;
    println!("  ten times the pods take {time:.1} times as long and {memory:.1} times the memory (target: 10)");
    time <= 10. && memory <= 10. && small.2 + large.2 == 0
}

/// Measures a new job's latency while more learners are frozen than the operator has concurrent reconciles.
fn latency_with_frozen_learners() -> bool {
    let (_operator, cluster) = start();
    let latency = || {
        median(&(0..7).map(|_| seconds_to_pods(&cluster.namespace("new"), cartpole_jobs(1, 9), 10)).collect::<Vec<_>>())
    };
    let stuck: Vec<_> =
        (0..40).map(|_| Job::named(&cluster, "stuck").submit(json!({"actors": {"replicas": 0}}))).collect();
    let learners: Vec<_> = stuck.iter().map(|job| Learner::start(job, "learner-0-0")).collect();
    let before = latency();
    learners.iter().for_each(|learner| learner.state().frozen = true);
    stuck.iter().for_each(|job| _ = job.await_condition("Running", "Unknown", "Unreachable"));
    let after = latency();
    println!(
        "a new job has its pods in {before:.2} s, and in {after:.2} s beside 40 frozen learners (target: twice that)"
    );
    after <= 2. * before
}

fn main() -> ExitCode {
    let met = [compare_with_job_controller(), growth(), latency_with_frozen_learners()];
    if met.iter().all(|&met| met) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
