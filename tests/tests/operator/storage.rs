//! PersistentVolumeClaims, and the storage pod that serves one to the learners.

use rljob_config::outcome::Outcome;
use rljob_tests::{
    cluster::Job,
    operator::{Kubelet, Operator, cluster_with_chart},
};
use serde_json::{Value, json};

use crate::{progress, shared};

pub fn create_claim(job: &Job, mode: &str) {
    let spec = json!({"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}});
    job.namespace.apply(
        &json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "runs"}, "spec": spec}),
    );
}

fn claim_of(job: &Job, pod: &str) -> Value {
    let pod = job.namespace.await_object(&job.pod(pod), "its creation", |_| true);
    let volume = pod["spec"]["volumes"].as_array().unwrap().iter().find(|volume| volume["name"] == "storage");
    volume.map_or(Value::Null, |volume| volume["persistentVolumeClaim"]["claimName"].clone())
}

#[test]
fn a_claim_is_mounted_by_the_learners_if_they_can_share_it_and_else_served_to_them() {
    let Some(cluster) = shared() else { return };
    let submit = |mode: Option<&str>| {
        let job = Job::named(cluster, "claim");
        mode.into_iter().for_each(|mode| create_claim(&job, mode));
        job.submit(json!({"storage": {"claimName": "runs"}, "learners": {"replicas": 2}, "actors": {"replicas": 0}}))
    };
    let modes = [None, Some("ReadOnlyMany"), Some("ReadWriteMany"), Some("ReadWriteOnce"), Some("ReadWriteOncePod")];
    let [missing, read_only, shared, one_host, one_pod] = modes.map(submit);
    missing.await_condition("Running", "False", "ClaimNotFound");
    assert!(read_only.await_condition("Running", "False", "ClaimUnusable").contains("ReadOnlyMany"));
    assert_eq!(claim_of(&shared, "learner-1-0"), "runs");
    shared.await_storage_pods(&[]);
    for job in [one_host, one_pod] {
        assert_eq!([claim_of(&job, "storage-0"), claim_of(&job, "learner-1-0")], [json!("runs"), Value::Null]);
    }
}

#[test]
fn a_default_class_gives_a_job_a_claim_that_outlasts_its_pods() {
    let Some(cluster) = cluster_with_chart() else { return };
    let metadata = json!({"name": "disks", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
    let class =
        json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": metadata, "provisioner": "none"});
    cluster.try_kubectl(&["apply", "-f", "-"], &class.to_string()).unwrap();
    let _operator = Operator::start(&cluster, "trainer");
    let job = Job::named(&cluster, "kept").submit(json!({"storage": {"size": "3Gi"}, "actors": {"replicas": 0}}));
    assert_eq!(claim_of(&job, "storage-0"), "kept-storage");
    Kubelet(&job).run("storage-0", None);
    job.await_condition("StorageReady", "True", "Claim");

    // In a pod with 12 containers, Kubernetes keeps 1 KiB of each termination message.
    let outcome = Outcome {
        progress: Some(progress(9)),
        weight_checksums: vec!["0".repeat(16); 64],
        ..Outcome::success("EnvStepsReached", "done")
    };
    Kubelet(&job).terminate("learner-0-0", 0, &outcome.to_json()[..1024]);
    assert_eq!(job.await_condition("Complete", "True", "EnvStepsReached"), "done");
    job.await_storage_pods(&[]);
    let claim = job.namespace.get("persistentvolumeclaim/kept-storage");
    assert_eq!(
        json!([claim["spec"]["storageClassName"], claim["spec"]["resources"]["requests"]["storage"]]),
        json!(["disks", "3Gi"])
    );
    assert_eq!(claim["metadata"]["ownerReferences"][0]["name"], "kept");
}

#[test]
fn a_claim_that_is_stuck_on_another_node_is_reported_with_the_way_to_free_it() {
    let Some(cluster) = shared() else { return };
    let job = Job::named(cluster, "stuck");
    create_claim(&job, "ReadWriteOnce");
    let learners = json!({"template": {"spec": {"nodeName": "second"}}});
    let job = job.submit(json!({"storage": {"claimName": "runs"}, "learners": learners, "actors": {"replicas": 0}}));
    let pod = job.namespace.await_object(&job.pod("learner-0-0"), "its creation", |_| true)["metadata"].take();
    job.namespace.apply(&json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": "attach"},
        "involvedObject": {"kind": "Pod", "namespace": pod["namespace"], "name": pod["name"], "uid": pod["uid"]},
        "type": "Warning",
        "reason": "FailedAttachVolume",
        "message": "Multi-Attach error for volume \"runs\" Volume is already used by pod(s) another",
    }));
    let message = job.await_condition("Running", "False", "FailedAttachVolume");
    assert!(message.starts_with("stuck-learner-0-0: Multi-Attach") && message.contains("out-of-service"), "{message}");
}
