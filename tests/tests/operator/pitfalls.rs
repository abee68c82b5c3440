//! Bugs that users of other operators have reported, and that no other test here covers.

use std::fs;

use rljob_config::outcome::Outcome;
use rljob_tests::{
    cluster::Job,
    operator::{Kubelet, Learner, Operator, cluster_with_chart},
    wait::eventually,
};
use serde_json::{Value, json};

use crate::{progress, shared};

fn version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

#[test]
fn the_service_is_created_before_any_pod_and_publishes_pods_that_are_not_ready() {
    let Some(cluster) = shared() else { return };
    let job = Job::named(cluster, "named").submit(json!({"actors": {"replicas": 0}}));
    job.await_pods(&["learner-0-0"]);
    let [service, pod] = ["service/named", &job.pod("learner-0-0")].map(|object| job.namespace.get(object));
    assert!(version(&service) < version(&pod) && service["spec"]["publishNotReadyAddresses"] == true);
}

#[test]
fn an_operator_that_is_killed_repeatedly_creates_each_pod_once() {
    let Some(cluster) = cluster_with_chart() else { return };
    let job = Job::named(&cluster, "many").submit(json!({"actors": {"replicas": 150}}));
    let names = || job.namespace.kubectl(&["get", "pods", "-o=name"]);
    for reached in [1, 30, 151] {
        let _operator = Operator::start(&cluster, "trainer");
        eventually("more pods", || (names().lines().count() >= reached).then_some(()));
    }
    let _operator = Operator::start(&cluster, "trainer");
    job.await_status("all are recorded", |status| status["actors"]["starts"] == json!(vec![1; 150]));
    // The 152 pods are the actors, the learner and the storage pod.
    assert!(names().lines().count() == 152 && names().lines().all(|name| name.ends_with("-0")));
}

#[test]
fn a_learner_that_crashes_before_it_is_ever_ready_is_retried_only_up_to_the_limit() {
    let Some(cluster) = shared() else { return };
    let job = Job::named(cluster, "loop").submit(json!({"backoffLimit": 2, "actors": {"replicas": 0}}));
    (0..3).for_each(|attempt| Kubelet(&job).terminate(&format!("learner-0-{attempt}"), 139, "at once"));
    assert!(job.await_condition("Failed", "True", "BackoffLimitExceeded").ends_with("code 139: at once"));
    job.await_pods(&["learner-0-2"]);
}

#[test]
fn an_actor_that_was_never_scheduled_does_not_keep_a_job_alive() {
    let Some(cluster) = shared() else { return };
    let job = Job::named(cluster, "late").submit(json!({}));
    Kubelet(&job).exit("learner-0-0", &Outcome::success("SecondsReached", "done"));
    job.await_condition("Complete", "True", "SecondsReached");
    job.await_pods(&["learner-0-0"]);
}

#[test]
fn only_pods_and_services_with_a_jobs_label_are_watched() {
    let Some(cluster) = shared() else { return };
    Job::named(cluster, "watched").submit(json!({"actors": {"replicas": 0}})).await_pods(&["learner-0-0"]);
    let log = fs::read_to_string(cluster.folder().join("audit.jsonl")).unwrap();
    let requests = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    // NetworkPolicies and Events are listed when they are needed, and are never watched.
    let is_cached = |request: &Value| {
        request["verb"] == "watch"
            || !["networkpolicies", "events"].map(Value::from).contains(&request["objectRef"]["resource"])
    };
    let children: Vec<_> =
        requests.filter(|request| request["objectRef"]["resource"] != "rljobs" && is_cached(request)).collect();
    assert!(children.iter().any(|request| request["objectRef"]["resource"] == "pods"));
    for request in children {
        assert!(request["requestURI"].as_str().unwrap().contains("labelSelector=rljob.dev%2Fjob"), "{request}");
    }
}

#[test]
fn a_job_that_waits_causes_no_writes() {
    let Some(cluster) = shared() else { return };
    let job = Job::named(cluster, "still").submit(json!({"actors": {"replicas": 0}}));
    let learner = Learner::start(&job, "learner-0-0");
    learner.state().report.progress = Some(progress(5).into());
    job.await_condition("Running", "True", "Training");
    let before = version(&job.namespace.get(&job.object()));
    for seconds in 1..=3 {
        let polls = learner.state().polls;
        let reported = rljob_config::outcome::Progress {
            steps_per_second: 1. / f64::from(seconds),
            seconds: seconds.into(),
            ..progress(5)
        };
        learner.state().report.progress = Some(reported.into());
        eventually("another poll", || (learner.state().polls > polls).then_some(()));
    }
    assert_eq!(version(&job.namespace.get(&job.object())), before);
}
