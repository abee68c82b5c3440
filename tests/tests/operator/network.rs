//! The content of a job's NetworkPolicy.

use rljob_tests::cluster::Job;
use serde_json::json;

use crate::shared;

#[test]
fn the_network_policy_admits_the_jobs_own_pods_and_the_charts_operator() {
    let Some(cluster) = shared() else { return };
    let job = Job::named(cluster, "fenced").submit(json!({}));
    job.await_pods(&["actor-0-0", "actor-1-0", "learner-0-0"]);
    let policy = job.namespace.get("networkpolicy/fenced")["spec"].take();
    let selector = |peer: &serde_json::Value| {
        let labels = peer["podSelector"]["matchLabels"].as_object().unwrap().iter();
        labels.map(|(key, value)| format!("{key}={}", value.as_str().unwrap())).collect::<Vec<_>>().join(",")
    };
    let [job_rule, operator, ambient_probes] = &policy["ingress"].as_array().unwrap()[..] else { panic!("{policy}") };
    assert!(selector(&policy) == selector(&job_rule["from"][0]) && selector(&policy).contains("rljob.dev/uid="));
    assert_eq!(job.namespace.list("pods", &selector(&policy)).len(), 4);
    assert_eq!(json!([operator["ports"][1]["port"], policy["policyTypes"]]), json!([15008, ["Ingress"]]));
    assert_eq!(ambient_probes["from"], json!([{"ipBlock": {"cidr": "169.254.7.127/32"}}]));
    let operator_peer = &operator["from"][0];
    assert_eq!(operator_peer["namespaceSelector"]["matchLabels"]["kubernetes.io/metadata.name"], "default");
    assert!(
        cluster.kubectl(&["get", "deployments", "-o=name", "-l", &selector(operator_peer)]).contains("rljob-operator")
    );
}

#[test]
fn outgoing_traffic_gets_rules_only_where_another_policy_denies_it() {
    let Some(cluster) = shared() else { return };
    for (selector, is_denied) in [(json!({}), true), (json!({"matchLabels": {"app": "other"}}), false)] {
        let job = Job::named(cluster, "denied");
        let spec = json!({"podSelector": selector, "policyTypes": ["Ingress", "Egress"]});
        job.namespace.apply(
            &json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "deny"}, "spec": spec}),
        );
        let job = job.submit(json!({}));
        let policy = job.namespace.await_object("networkpolicy/denied", "its creation", |_| true)["spec"].take();
        let allowed = json!([policy["egress"][0]["to"][0]["podSelector"], policy["egress"][1]["ports"][0]["port"]]);
        assert_eq!(allowed, if is_denied { json!([policy["podSelector"], 53]) } else { json!([null, null]) });
    }
}

#[test]
fn a_job_with_pods_on_the_hosts_network_admits_any_address_to_its_grpc_ports() {
    let Some(cluster) = shared() else { return };
    let job = Job::named(cluster, "host").submit(json!({"actors": {"template": {"spec": {"hostNetwork": true}}}}));
    let policy = job.namespace.await_object("networkpolicy/host", "its creation", |_| true);
    let ports = [7350, 7352].map(|port| json!({"port": port, "protocol": "TCP"}));
    assert_eq!(policy["spec"]["ingress"][3], json!({"ports": ports}));
}
