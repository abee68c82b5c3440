//! The Service through which a job's pods find each other, and the NetworkPolicy that limits who may reach them.

use std::collections::BTreeMap;

use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::core::{Selector, SelectorExt};
use rljob_crds::RLJobSpec;
use serde_json::{Value, json};

use super::metadata::metadata;
use crate::{
    job::Job,
    names::{JOB_LABEL, LEARNER_PORT, METRICS_PORT, ROLE_LABEL, Role, SERVING_LABEL, STORAGE_PORT, UID_LABEL},
};

/// The port on which Istio's ambient mode delivers all traffic to a pod.
const AMBIENT_PORT: u16 = 15008;
/// The addresses from which a kubelet's probes come in that mode, over IPv4 and IPv6. A policy names only the cluster's
/// own family, because one IPv6 block keeps kube-router 1 from enforcing any policy.
const AMBIENT_PROBES: [&str; 2] = ["169.254.7.127/32", "fd16:9254:7127:1337:ffff:ffff:ffff:ffff/128"];
/// OpenShift's DNS pods listen on the second.
const DNS_PORTS: [u16; 2] = [53, 5353];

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
    /// Whether the cluster's primary addresses are IPv6.
    pub is_ipv6: bool,
}

/// Returns whether a policy limits the outgoing traffic of all of the job's pods.
pub fn limits_egress(job: &Job, policy: &NetworkPolicy) -> bool {
    let labels = BTreeMap::from([(JOB_LABEL.into(), job.name.clone()), (UID_LABEL.into(), job.uid.clone())]);
    let Some(spec) = &policy.spec else { return false };
    spec.policy_types.iter().flatten().any(|kind| kind == "Egress")
        && Selector::try_from(spec.pod_selector.clone().unwrap_or_default())
            .is_ok_and(|selector| selector.matches(&labels))
}

/// Returns the NetworkPolicy. The job's pods may reach each other on any port, since Gloo and NCCL choose their own
/// ports. A rule for outgoing traffic forbids all other, so there is none unless `is_egress_limited` already.
pub fn policy(job: &Job, peers: &IngressPeers, opens_grpc: bool, is_egress_limited: bool) -> Value {
    let job_pods = json!({"matchLabels": {JOB_LABEL: job.name, UID_LABEL: job.uid}});
    let namespace =
        |name: &String| json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}});
    let ports = |ports: &[u16]| ports.iter().map(|port| json!({"port": port})).collect::<Value>();
    let mut operator = namespace(&peers.operator_namespace);
    operator["podSelector"] = json!({"matchLabels": {"app.kubernetes.io/name": "rljob-operator"}});
    let mut ingress = vec![
        json!({"from": [{"podSelector": job_pods}]}),
        json!({"from": [operator], "ports": ports(&[LEARNER_PORT, AMBIENT_PORT])}),
    ];
    // A rule with no sources would admit everyone.
    if !peers.scrapers.is_empty() {
        let scrapers: Vec<_> = peers.scrapers.iter().map(namespace).collect();
        ingress.push(json!({"from": scrapers, "ports": ports(&[METRICS_PORT, AMBIENT_PORT])}));
    }
    let grpc_ports = ports(&[LEARNER_PORT, STORAGE_PORT]);
    let probes = json!({"ipBlock": {"cidr": AMBIENT_PROBES[usize::from(peers.is_ipv6)]}});
    ingress.push(json!({"from": [probes], "ports": grpc_ports}));
    let dns = DNS_PORTS.map(|port| ["UDP", "TCP"].map(|protocol| json!({"port": port, "protocol": protocol})));
    let mut egress = vec![json!({"to": [{"podSelector": job_pods}]}), json!({"ports": dns.as_flattened()})];
    if opens_grpc {
        ingress.push(json!({"ports": grpc_ports}));
        egress.push(json!({"ports": grpc_ports}));
    }
    let mut spec = json!({"podSelector": job_pods, "policyTypes": ["Ingress"], "ingress": ingress, "egress": null});
    if is_egress_limited {
        (spec["policyTypes"], spec["egress"]) = (json!(["Ingress", "Egress"]), json!(egress));
    }
    json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata(job, &job.name), "spec": spec})
}

/// Returns whether the job's gRPC ports must be open to any address, because no selector matches a pod on the host's
/// network. Only ports that mutual TLS guards are opened.
pub fn opens_grpc(job: &Job, spec: &RLJobSpec) -> bool {
    let mut templates = [&spec.learners.template, &spec.actors.template].into_iter().flatten();
    let is_on_host = spec.learners.host_network == Some(true)
        || templates.any(|template| template.get("spec").is_some_and(|spec| spec["hostNetwork"] == true));
    is_on_host && !spec.has_own_trainer() && !job.is_first_version()
}
