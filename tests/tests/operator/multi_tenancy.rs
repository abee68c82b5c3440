//! Gang scheduling, an administrator's defaults, and an operator that serves only some namespaces.

use rljob_tests::{
    cluster::{Cluster, Job},
    operator::{ACCOUNT, Kubelet, Operator},
    wait::eventually,
};
use serde_json::{Value, json};

use crate::shared;

/// Installs a stub CRD whose schema accepts any content. `scope` is `Namespaced` or `Cluster`.
pub fn install_crd(cluster: &Cluster, kind: &str, group: &str, version: &str, scope: &str) {
    let plural = format!("{}{}", kind.to_lowercase(), if kind.ends_with('s') { "es" } else { "s" });
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
        },
    });
    cluster.try_kubectl(&["apply", "-f", "-"], &crd.to_string()).unwrap();
    eventually("the CRD", || cluster.try_kubectl(&["get", &format!("{plural}.{group}")], "").ok());
}

#[test]
fn a_pod_group_needs_its_crd_places_learners_first_and_is_deleted_on_suspension() {
    let Some(cluster) = shared() else { return };
    let schedulers = [
        ("volcano", "scheduling.volcano.sh", "v1beta1", "/metadata/annotations/scheduling.k8s.io~1group-name"),
        ("coscheduling", "scheduling.x-k8s.io", "v1alpha1", "/metadata/labels/scheduling.x-k8s.io~1pod-group"),
    ];
    cluster.kubectl(&["create", "priorityclass", "gang", "--value=5"]);
    for (scheduler, group, version, membership) in schedulers {
        let learners = json!({"replicas": 2, "gpus": 2, "template": {"spec": {"priorityClassName": "gang"}}});
        let spec = json!({"scheduling": {scheduler: {}}, "learners": learners, "actors": {"replicas": 1}});
        let job = Job::named(cluster, "gang").submit(spec);
        assert!(job.await_condition("Running", "False", "PodGroupCRDMissing").contains(group));
        job.await_pods(&[]);
        install_crd(cluster, "PodGroup", group, version, "Namespaced");
        job.await_condition("Queued", "True", "Pending");
        job.await_pods(&["learner-0-0", "learner-1-0"]);
        let name = format!("podgroups.{group}/gang");
        let pod_group = job.namespace.get(&name);
        Kubelet(&job).run("learner-0-0", None);
        job.namespace.await_object(&name, "a lower minimum", |placed| placed["spec"]["minMember"] == 1);
        job.await_pods(&["actor-0-0", "learner-0-0", "learner-1-0"]);

        let [learner, actor] = ["learner-1-0", "actor-0-0"].map(|pod| job.namespace.get(&job.pod(pod)));
        assert_eq!(learner.pointer(membership), Some(&json!("gang")));
        assert_eq!(actor.pointer(membership).is_some(), scheduler == "volcano");
        assert_ne!(learner["spec"]["schedulerName"], "default-scheduler");
        let spec = &pod_group["spec"];
        assert!(spec["minMember"] == 2 && pod_group["metadata"]["ownerReferences"][0]["name"] == "gang");
        if scheduler == "volcano" {
            assert_eq!([&spec["priorityClassName"], &spec["minResources"]["nvidia.com/gpu"]], ["gang", "4"]);
            assert_eq!(
                spec["minTaskMember"][learner["metadata"]["annotations"]["volcano.sh/task-spec"].as_str().unwrap()],
                2
            );
        }
        job.edit(json!({"suspend": true}));
        eventually("the PodGroup to be deleted", || job.namespace.get(&name).is_null().then_some(()));
        job.edit(json!({"suspend": false}));
        job.namespace.await_object(&name, "its creation", |_| true);
    }
}

#[test]
fn a_manifest_needs_none_of_what_the_chart_gives_its_namespace() {
    let Some(cluster) = Cluster::control_plane() else { return };
    let [plain, queued] = ["plain", "queued"].map(|name| Job::named(&cluster, name));
    let toleration = json!({"key": "pool", "operator": "Exists"});
    let container = json!({"name": "trainer", "env": [{"name": "PRICE", "value": "$(5)"}]});
    let shared = json!({
        "template": {"spec": {"tolerations": [toleration], "containers": [container]}},
        "storage": {"uri": "s3://runs", "secretName": "keys"},
    });
    let own = json!({&queued.namespace.name: {"scheduling": {"kueue": {"queue": "team"}}}});
    let values = [format!("--set-json=jobDefaults={shared}"), format!("--set-json=namespaceJobDefaults={own}")];
    cluster.helm(&["install", "rljob", "charts/rljob", &values[0], &values[1]]);
    cluster.await_crd();
    let deployment: Value = serde_json::from_str(&cluster.kubectl(&["get", "deployment", ACCOUNT, "-o=json"])).unwrap();
    let mut args = deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap().iter();
    let escaped = args.find_map(|arg| arg.as_str().filter(|arg| arg.starts_with("--job-defaults"))).unwrap();
    assert!(escaped.contains("$$(5)"), "{escaped}");
    let operator = Operator::start_with(&cluster, "trainer", &[&escaped.replace("$$", "$")]);

    let [plain, queued] = [plain, queued].map(|job| job.submit(json!({"actors": {"replicas": 0}})));
    assert!(queued.await_condition("Queued", "True", "WorkloadCRDMissing").contains("install Kueue"));
    plain.await_pods(&["learner-0-0"]);
    let learner = plain.namespace.get(&plain.pod("learner-0-0"))["spec"].take();
    assert_eq!(learner["containers"][0]["envFrom"][0]["secretRef"]["name"], "keys");
    let uri = format!("s3://runs/{}", plain.namespace.name);
    assert_eq!(plain.status()["pinned"]["settings"]["storage"]["uri"], uri);

    // A job keeps the defaults that it started with.
    drop(operator);
    let _operator = Operator::start(&cluster, "trainer");
    plain.scale(1);
    plain.await_pods(&["actor-0-0", "learner-0-0"]);
    for pod in [learner, plain.namespace.get(&plain.pod("actor-0-0"))["spec"].take()] {
        assert_eq!(pod["tolerations"][0], toleration);
    }
}

#[test]
fn a_chart_limited_to_some_namespaces_works_with_no_permission_in_the_others() {
    let Some(cluster) = Cluster::control_plane() else { return };
    let [first, second, outside] = ["first", "second", "outside"].map(|name| Job::named(&cluster, name));
    ["PodMonitor", "ServiceMonitor"]
        .into_iter()
        .for_each(|kind| install_crd(&cluster, kind, "monitoring.coreos.com", "v1", "Namespaced"));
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
