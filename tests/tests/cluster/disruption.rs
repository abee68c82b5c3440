//! Jobs that lose their operator or a node.
//!
//! Each of these tests waits for all running tests to finish, and then has the cluster to itself. Tests start in
//! alphabetical order, so keeping this module first leaves them almost nothing to wait for.

use std::sync::PoisonError;

use rljob_tests::{
    cluster::{Job, RELEASE, timeout},
    wait::eventually,
};
use serde_json::json;

use crate::{CLUSTER, CLUSTER_LOCK};

#[test]
fn a_job_keeps_training_through_an_upgrade_and_the_loss_of_its_operator_and_of_a_node() {
    let Some(cluster) = CLUSTER.as_ref() else { return };
    let _exclusive = CLUSTER_LOCK.write().unwrap_or_else(PoisonError::into_inner);
    let job = Job::named(cluster, "tough").submit(json!({"learners": {"replicas": 2}}));
    job.await_training(2);
    let pods = ["actor-0-0", "actor-1-0", "learner-0-0", "learner-1-0"];
    let upgrade = ["upgrade", RELEASE, "charts/rljob", "-n", RELEASE, "--reuse-values", "--set=logLevel=info"];
    cluster.helm(&[&upgrade[..], &["--wait", &timeout()]].concat());
    cluster.kubectl(&["-n", RELEASE, "delete", "pods", "--all", "--force"]);
    let before = job.await_training(2);
    job.await_pods(&pods);
    cluster.kubectl(&["-n", RELEASE, "rollout", "status", "deployment", &timeout()]);

    let node = job.namespace.get(&job.pod("learner-0-0"))["spec"]["nodeName"].take();
    let node = node.as_str().unwrap();
    if !cluster.set_link(node, false) {
        return;
    }
    let healed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| job.await_healing(1)));
    cluster.set_link(node, true);
    assert!(healed.unwrap() > before && !job.event_reasons().contains("RolledBack"));
    assert_eq!(job.await_event("Warning", "LearnersMissing"), "training with 1 of 2 learners");
    eventually("the old attempt to go", || job.namespace.get(&job.pod("learner-0-0")).is_null().then_some(()));
    job.edit_stop(json!({"envSteps": 1}));
    let status = job.await_status("the job completes", |status| status["phase"] == "Complete");
    assert!(status["weightChecksums"][0] == status["weightChecksums"][1], "{status}");
    assert_eq!(json!([status["learners"]["starts"], status["learners"]["failures"]]), json!([[2, 1], 0]));
    eventually("the node to take pods again", || {
        cluster.kubectl(&["get", "node", node, "-o=jsonpath={.spec.taints}"]).is_empty().then_some(())
    });
}

#[test]
fn a_job_whose_success_the_operator_missed_does_not_train_again() {
    let Some(cluster) = CLUSTER.as_ref() else { return };
    let _exclusive = CLUSTER_LOCK.write().unwrap_or_else(PoisonError::into_inner);
    let job = Job::named(cluster, "unseen").submit(json!({"actors": {"replicas": 1}, "stop": {"seconds": 20}}));
    job.await_training(1);
    let scale = |replicas| cluster.kubectl(&["-n", RELEASE, "scale", "deployment", "--all", replicas]);
    scale("--replicas=0");
    cluster.kubectl(&["-n", RELEASE, "delete", "pods", "--all"]);
    let pod =
        job.namespace.await_object(&job.pod("learner-0-0"), "its success", |pod| pod["status"]["phase"] == "Succeeded");
    let message = pod["status"]["containerStatuses"][0]["state"]["terminated"]["message"].as_str().unwrap();
    let outcome = rljob_config::outcome::Outcome::from_json(message).unwrap();
    job.namespace.kubectl(&["delete", &job.pod("learner-0-0"), &job.pod("actor-0-0")]);
    scale("--replicas=1");
    cluster.kubectl(&["-n", RELEASE, "rollout", "status", "deployment", &timeout()]);
    let status = job.await_status("the job completes", |status| status["phase"] == "Complete");
    assert_eq!(status["weightChecksums"], json!(outcome.weight_checksums));
    assert_eq!(status["progress"]["updates"], outcome.progress.unwrap().updates);
}
