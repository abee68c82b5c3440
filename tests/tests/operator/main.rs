//! The CRD, the chart and the operator on a real API server, under the chart's RBAC and the `restricted` Pod Security
//! level.

mod admission;
mod adoption;
mod argo_cd;
mod chart;
mod control;
mod jobs;
mod monitoring;
mod multi_tenancy;
mod network;
mod pitfalls;
mod queues;
mod released;
mod storage;

use std::sync::LazyLock;

use rljob_config::outcome::Progress;
use rljob_tests::{
    cluster::{Cluster, Job},
    operator::{Operator, cluster_with_chart},
};
use serde_json::{Value, json};

/// Returns the API server and operator that are shared by the tests that modify neither the operator nor the CRD.
fn shared() -> Option<&'static Cluster> {
    static SHARED: LazyLock<Option<(Operator, Cluster)>> =
        LazyLock::new(|| cluster_with_chart().map(|cluster| (Operator::start(&cluster, "trainer"), cluster)));
    SHARED.as_ref().map(|(_, cluster)| cluster)
}

/// Returns the trainer container of a pod.
fn trainer(job: &Job, pod: &str) -> Value {
    job.namespace.get(&job.pod(pod))["spec"]["containers"][0].take()
}

fn progress(updates: u64) -> Progress {
    Progress { updates, env_steps: 100 * updates, mean_return: Some(updates as f64), ..Progress::default() }
}

/// Creates the ResourceQuota `small` in the job's namespace.
fn set_quota(job: &Job, resource: &str, limit: u32) {
    job.namespace.kubectl(&["create", "quota", "small", &format!("--hard={resource}={limit}")]);
    // No controller runs here to fill this in.
    let usage = json!({"status": {"hard": {resource: limit.to_string()}, "used": {resource: "0"}}}).to_string();
    job.namespace.kubectl(&["patch", "quota/small", "--subresource=status", "--type=merge", "-p", &usage]);
}
