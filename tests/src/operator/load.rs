//! Submits many jobs or pods at once, and counts the requests that follow.

use std::{
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::cluster::{Cluster, Namespace};

/// The kinds of object that the operator reads or writes for a job.
const RESOURCES: [&str; 7] =
    ["rljobs", "pods", "events", "services", "secrets", "networkpolicies", "persistentvolumeclaims"];

fn pod_count(namespace: &Namespace) -> u64 {
    let path = format!("/api/v1/namespaces/{}/pods?limit=1", namespace.name);
    let page: Value = serde_json::from_str(&namespace.cluster.kubectl(&["get", "--raw", &path])).expect("JSON");
    page["metadata"]["remainingItemCount"].as_u64().unwrap_or(0) + page["items"].as_array().map_or(0, Vec::len) as u64
}

/// Submits the manifests, and returns the seconds until their namespace has `count` pods.
pub fn seconds_to_pods(namespace: &Namespace, items: Vec<Value>, count: u64) -> f64 {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    let start = Instant::now();
    namespace
        .try_kubectl(&["create", "--validate=false", "-f", "-"], &list.to_string())
        .expect("the manifests are admitted");
    while pod_count(namespace) < count {
        assert!(start.elapsed() < Duration::from_secs(900), "the pods were not created in time");
        thread::sleep(Duration::from_millis(count / 10));
    }
    start.elapsed().as_secs_f64()
}

pub fn cartpole_jobs(count: u32, actors: u32) -> Vec<Value> {
    let spec = json!({"environment": {"id": "CartPole-v1"}, "stop": {"seconds": 1}, "actors": {"replicas": actors}});
    let job = |index| json!({"apiVersion": "rljob.dev/v1alpha1", "kind": "RLJob", "metadata": {"name": format!("job-{index}")}, "spec": spec});
    (0..count).map(job).collect()
}

/// Returns how many requests with one of `verbs` the API server has had for those kinds.
pub fn requests(cluster: &Cluster, verbs: &[&str]) -> u64 {
    let metrics = cluster.kubectl(&["get", "--raw", "/metrics"]);
    let has =
        |line: &str, label, values: &[&str]| values.iter().any(|value| line.contains(&format!(",{label}=\"{value}\"")));
    let is_counted = |line: &&str| {
        line.starts_with("apiserver_request_total") && has(line, "verb", verbs) && has(line, "resource", &RESOURCES)
    };
    metrics.lines().filter(is_counted).filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum()
}
