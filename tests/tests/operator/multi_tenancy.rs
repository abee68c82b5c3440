//! Gang scheduling, and an operator that serves only some namespaces.

use rljob_tests::{
    cluster::{Cluster, Job},
    operator::{ACCOUNT, Operator},
    wait::eventually,
};
use serde_json::{Value, json};

use crate::shared;

/// Installs a stub CRD whose schema accepts any content.
pub fn install_crd(cluster: &Cluster, kind: &str, group: &str, version: &str) {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        },
    });
    cluster.try_kubectl(&["apply", "-f", "-"], &crd.to_string()).unwrap();
    eventually("the CRD", || cluster.try_kubectl(&["get", &format!("{plural}.{group}")], "").ok());
}

fn submit<'a>(cluster: &'a Cluster, scheduling: Value) -> Job<'a> {
    Job::named(cluster, "gang")
        .submit(json!({"scheduling": scheduling, "learners": {"replicas": 2}, "actors": {"replicas": 1}}))
}

fn learner_and_actor(job: &Job) -> [Value; 2] {
    job.await_pods(&["actor-0-0", "learner-0-0", "learner-1-0"]);
    ["learner-1-0", "actor-0-0"].map(|pod| job.namespace.get(&job.pod(pod)))
}

#[test]
fn kueue_gets_the_learners_as_one_group_and_the_actors_singly() {
    let Some(cluster) = shared() else { return };
    let [learner, actor] =
        learner_and_actor(&submit(cluster, json!({"kueue": {"queue": "team"}}))).map(|mut pod| pod["metadata"].take());
    assert!([&learner, &actor].iter().all(|pod| pod["labels"]["kueue.x-k8s.io/queue-name"] == "team"));
    assert!(learner["labels"]["kueue.x-k8s.io/pod-group-name"].is_string());
    assert_eq!(learner["annotations"]["kueue.x-k8s.io/pod-group-total-count"], "2");
    assert!(actor["labels"]["kueue.x-k8s.io/pod-group-name"].is_null());
}

#[test]
fn a_missing_pod_group_crd_is_a_condition_until_it_is_installed() {
    let Some(cluster) = shared() else { return };
    let schedulers = [
        ("volcano", "scheduling.volcano.sh", "v1beta1", "/metadata/annotations/scheduling.k8s.io~1group-name"),
        ("coscheduling", "scheduling.x-k8s.io", "v1alpha1", "/metadata/labels/scheduling.x-k8s.io~1pod-group"),
    ];
    for (scheduler, group, version, membership) in schedulers {
        let job = submit(cluster, json!({scheduler: {}}));
        assert!(job.await_condition("Running", "False", "PodGroupCRDMissing").contains(group));
        job.await_pods(&[]);
        install_crd(cluster, "PodGroup", group, version);
        let [learner, actor] = learner_and_actor(&job);
        assert_eq!((learner.pointer(membership), actor.pointer(membership)), (Some(&json!("gang")), None));
        assert_ne!(learner["spec"]["schedulerName"], "default-scheduler");
        let pod_group = job.namespace.get(&format!("podgroups.{group}/gang"));
        assert!(pod_group["spec"]["minMember"] == 2 && pod_group["metadata"]["ownerReferences"][0]["name"] == "gang");
    }
}

#[test]
fn a_chart_limited_to_some_namespaces_works_with_no_permission_in_the_others() {
    let Some(cluster) = Cluster::control_plane() else { return };
    let [first, second, outside] = ["first", "second", "outside"].map(|name| Job::named(&cluster, name));
    ["PodMonitor", "ServiceMonitor"]
        .into_iter()
        .for_each(|kind| install_crd(&cluster, kind, "monitoring.coreos.com", "v1"));
    let namespaces = format!("--set=namespaces={{{},{}}}", first.namespace.name, second.namespace.name);
    let extras = "--set=podMonitor.enabled=true,serviceMonitor.enabled=true,grafanaDashboard.enabled=true,\
                  logFormat=json,trainerImage.pullSecrets[0].name=registry";
    cluster.helm(&["install", "rljob", "charts/rljob", &namespaces, extras]);
    cluster.await_crd();
    let created = cluster.kubectl(&[
        "get",
        "pdb,podmonitors,servicemonitors,configmaps",
        "-o=name",
        "-l=app.kubernetes.io/instance",
    ]);
    assert_eq!(created.lines().count(), 4, "{created}");
    for role in ["view", "edit"] {
        let label = format!("-l=rbac.authorization.k8s.io/aggregate-to-{role}=true");
        assert!(
            cluster.kubectl(&["get", "clusterroles", &label, "-o=jsonpath={.items[*].rules}"]).contains("rljobs/scale")
        );
    }

    let args =
        cluster.kubectl(&["get", "deployment", ACCOUNT, "-o=jsonpath={.spec.template.spec.containers[0].args[*]}"]);
    let is_from_values = |arg: &&str| {
        ["--namespace", "--metrics", "--log", "--trainer-pull-secret"].iter().any(|flag| arg.starts_with(flag))
    };
    let operator =
        Operator::start_with(&cluster, "trainer", &args.split(' ').filter(is_from_values).collect::<Vec<_>>());
    let [outside, first, second] = [outside, first, second].map(|job| job.submit(json!({"actors": {"replicas": 0}})));
    [&first, &second].into_iter().for_each(|job| job.await_pods(&["learner-0-0"]));
    assert!(outside.status().is_null());
    let account = format!("--as=system:serviceaccount:default:{ACCOUNT}");
    assert!(outside.namespace.try_kubectl(&["auth", "can-i", &account, "get", "secrets"], "").is_err());

    let pod = first.namespace.get(&first.pod("learner-0-0"))["spec"].take();
    assert_eq!(pod["imagePullSecrets"], json!([{"name": "registry"}]));
    assert!(
        pod["containers"][0]["env"].as_array().unwrap().contains(&json!({"name": "RLJOB_LOG_FORMAT", "value": "json"}))
    );
    assert!(first.namespace.get("networkpolicy/first")["spec"]["ingress"][2].to_string().contains("monitoring"));
    let lines: Vec<Value> = operator.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        lines.iter().any(|line| line["job"] == "first") && lines.iter().all(|line| line["level"] == "INFO"),
        "{lines:?}"
    );
}
