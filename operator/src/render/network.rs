//! The Service through which a job's pods find each other, and the NetworkPolicy that limits who may reach them.

use serde_json::{Value, json};

use super::metadata::metadata;
use crate::{
    job::Job,
    names::{JOB_LABEL, LEARNER_PORT, METRICS_PORT, ROLE_LABEL, Role, SERVING_LABEL, UID_LABEL},
};

/// Returns the labels of a job's current learners.
pub fn learners(job: &Job) -> Value {
    json!({JOB_LABEL: job.name, UID_LABEL: job.uid, ROLE_LABEL: Role::Learner.to_string(), SERVING_LABEL: "true"})
}

/// Returns the headless Service. It publishes the DNS names of the learners and the storage pod before they are ready,
/// so that they find each other as they start.
pub fn service(job: &Job) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": metadata(job, &job.name),
        "spec": {
            "clusterIP": "None",
            "publishNotReadyAddresses": true,
            "selector": {JOB_LABEL: job.name, UID_LABEL: job.uid, SERVING_LABEL: "true"},
            "ports": [{"name": "grpc", "port": LEARNER_PORT}],
        },
    })
}

/// The clients outside a job that may reach its pods.
#[derive(Clone, Debug, Default)]
pub struct IngressPeers {
    pub operator_namespace: String,
    /// The namespaces whose pods may read metrics.
    pub scrapers: Vec<String>,
}

/// Returns the NetworkPolicy. The job's pods may reach each other on any port, since Gloo and NCCL choose their own
/// ports.
pub fn policy(job: &Job, peers: &IngressPeers) -> Value {
    let job_pods = json!({"matchLabels": {JOB_LABEL: job.name, UID_LABEL: job.uid}});
    let namespace =
        |name: &String| json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}});
    let mut operator = namespace(&peers.operator_namespace);
    operator["podSelector"] = json!({"matchLabels": {"app.kubernetes.io/name": "rljob-operator"}});
    let mut ingress = vec![
        json!({"from": [{"podSelector": job_pods}]}),
        json!({"from": [operator], "ports": [{"port": LEARNER_PORT}]}),
    ];
    // A rule with no sources would admit everyone.
    if !peers.scrapers.is_empty() {
        let scrapers: Vec<_> = peers.scrapers.iter().map(namespace).collect();
        ingress.push(json!({"from": scrapers, "ports": [{"port": METRICS_PORT}]}));
    }
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": metadata(job, &job.name),
        "spec": {
            "podSelector": job_pods,
            "policyTypes": ["Ingress"],
            "ingress": ingress,
        },
    })
}
