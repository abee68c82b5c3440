//! A job's NetworkPolicy, as kube-router enforces it. The nodes run kube-router if it is on `PATH`.

use rljob_tests::{cluster::Job, wait::eventually};
use serde_json::json;

use crate::cluster;

/// Returns whether a pod of `job` can open a connection to `address`.
fn connects(job: &Job, pod: &str, address: &str, port: u16) -> bool {
    let script = format!("timeout 3 bash -c ': </dev/tcp/{address}/{port}' && echo yes || echo no");
    job.namespace.kubectl(&["exec", &job.pod(pod), "--", "sh", "-c", &script]).trim() == "yes"
}

#[test]
#[ignore = "needs kube-router and ipset"]
fn a_job_trains_under_a_default_deny_policy_and_another_job_cannot_reach_it() {
    let Some(cluster) = &cluster() else { return };
    let [denied, guarded, on_host] = ["denied", "guarded", "on-host"].map(|name| Job::named(cluster, name));
    let spec = json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"]});
    denied.namespace.apply(
        &json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "deny"}, "spec": spec}),
    );
    let denied = denied.submit(json!({"learners": {"replicas": 2}, "actors": {"replicas": 1}}));
    let guarded = guarded.submit(json!({"actors": {"replicas": 1}}));
    on_host.namespace.allow_privileges();
    // A node may always reach its own pods, so the actor is on the other one.
    let on_node = |node, is_on_host| json!({"spec": {"nodeName": node, "hostNetwork": is_on_host}});
    let actors = json!({"replicas": 1, "template": on_node("node1", true)});
    let on_host = on_host.submit(json!({"learners": {"template": on_node("node2", false)}, "actors": actors}));
    for job in [&denied, &guarded, &on_host] {
        job.await_training(1);
        job.await_condition("Checkpointed", "True", "Saved");
    }

    let address =
        |job: &Job| job.namespace.get(&job.pod("learner-0-0"))["status"]["podIP"].as_str().unwrap().to_owned();
    let [guarded_address, open_address] = [&guarded, &on_host].map(address);
    assert!(connects(&guarded, "actor-0-0", &guarded_address, 7350));
    assert!([7350, 7351].iter().all(|&port| !connects(&on_host, "learner-0-0", &guarded_address, port)));
    assert!(
        connects(&guarded, "actor-0-0", &open_address, 7350) && !connects(&guarded, "actor-0-0", &open_address, 7351)
    );
    assert!(!connects(&denied, "actor-0-0", &open_address, 7350));
    guarded.namespace.kubectl(&["delete", "networkpolicy/guarded"]);
    eventually("the port to open", || connects(&on_host, "learner-0-0", &guarded_address, 7350).then_some(()));
}
