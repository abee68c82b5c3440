//! The objects that a job owns: the operator creates them, restores them, and adopts none from another job.

use rljob_config::{
    outcome::Outcome,
    worker::{CONFIG_VAR, Role, WorkerConfig},
};
use rljob_crds::spec::MAX_NAME_LENGTH;
use rljob_tests::{cluster::Job, operator::Kubelet, wait::eventually};
use serde_json::json;

use crate::{shared, trainer};

#[test]
fn a_job_with_the_longest_name_gets_configured_pods_that_it_owns() {
    let Some(cluster) = shared() else { return };
    let name = "x".repeat(MAX_NAME_LENGTH);
    let job = Job::named(cluster, &name).submit(json!({"learners": {"replicas": 2, "gpus": 1}}));
    job.await_pods(&["actor-0-0", "actor-1-0", "learner-0-0", "learner-1-0"]);

    let learner = trainer(&job, "learner-1-0");
    assert_eq!(
        (&learner["image"], &trainer(&job, "actor-0-0")["image"]),
        (&json!("trainer:cuda"), &json!("trainer:cpu"))
    );
    assert_eq!(learner["resources"]["limits"]["nvidia.com/gpu"], "1");
    let variable = learner["env"].as_array().unwrap().iter().find(|variable| variable["name"] == CONFIG_VAR).unwrap();
    let config: WorkerConfig = serde_json::from_str(variable["value"].as_str().unwrap()).unwrap();
    assert!(matches!(&config.role, Role::Learner(plan) if plan.world_size == 2 && plan.ranks[0].rank == 1));
    let spec = &job.namespace.get(&job.pod("learner-1-0"))["spec"];
    let volumes = json!([{"name": "shm", "emptyDir": {"medium": "Memory"}}, {"name": "tmp", "emptyDir": {}}]);
    assert_eq!(spec["volumes"], volumes);
    assert_eq!(spec["automountServiceAccountToken"], false);

    let owner = job.namespace.get(&job.object());
    let children = job.children();
    assert_eq!(children.len(), 8);
    for object in &children {
        assert_eq!(object["metadata"]["ownerReferences"][0]["uid"], owner["metadata"]["uid"]);
    }
    assert!(children.iter().chain([&owner]).all(|object| object["metadata"]["finalizers"].is_null()));

    let token = job.token();
    let log = std::fs::read_to_string(cluster.folder().join("trainer.log")).unwrap();
    assert!(log.contains(&name) && !log.contains(&token));
    assert!(!job.namespace.kubectl(&["get", "rljobs,pods,events", "-o=json"]).contains(&token));
}

#[test]
fn a_job_adopts_nothing_from_an_earlier_job_with_the_same_name() {
    let Some(cluster) = shared() else { return };
    let spec = json!({"actors": {"replicas": 0}});
    let job = Job::named(cluster, "again").submit(spec.clone());
    Kubelet(&job).exit("learner-0-0", &Outcome::failure("NoGpu", "the first job's failure", false));
    job.await_condition("Failed", "True", "NoGpu");
    let first_token = job.token();
    // No garbage collector runs here, so the first job's objects stay.
    job.namespace.kubectl(&["delete", &job.object()]);
    let job = job.submit(spec);
    for leftover in ["services/again", "networkpolicies/again", "pods/again-storage-0", "pods/again-learner-0-0"] {
        eventually(leftover, || job.await_condition("Running", "False", "NameTaken").contains(leftover).then_some(()));
        job.namespace.kubectl(&["delete", leftover]);
    }
    job.await_condition("Running", "False", "Starting");
    job.await_pods(&["learner-0-0"]);
    assert_ne!(job.token(), first_token);
}

#[test]
fn a_deleted_service_or_secret_is_recreated_unchanged() {
    let Some(cluster) = shared() else { return };
    let job = Job::named(cluster, "recreated").submit(json!({"actors": {"replicas": 0}}));
    job.await_pods(&["learner-0-0"]);
    let token = job.token();
    job.namespace.kubectl(&["delete", "service/recreated", &job.secret(), "--wait=false"]);
    job.namespace.await_object("service/recreated", "its recreation", |_| true);
    job.scale(1);
    job.await_pods(&["actor-0-0", "learner-0-0"]);
    assert_eq!(job.token(), token);
}
