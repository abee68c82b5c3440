//! Resizing the learners, and scaling the actors with the job's autoscaler and with a HorizontalPodAutoscaler.

use rljob_tests::{cluster::Job, manifests::AUTOSCALING_EXAMPLE, programs::repository};
use serde_json::json;

use crate::{claims::create_claim, cluster};

fn apply(example: &str, job: &Job) {
    job.namespace.kubectl(&["apply", "-f", repository().join(example).to_str().unwrap()]);
}

#[test]
fn a_starved_job_grows_to_its_limit_with_its_spec_and_its_learner_untouched() {
    let Some(cluster) = &cluster() else { return };
    let job = Job::named(cluster, "autoscaling");
    apply(AUTOSCALING_EXAMPLE, &job);
    assert!(job.await_event("Normal", "ScaledUp").starts_with("actors: from 1 to 6; the learners are starved"));
    job.await_training(6);
    let object = job.namespace.get(&job.object());
    assert_eq!(json!([object["metadata"]["generation"], object["status"]["learners"]["starts"]]), json!([1, [1]]));
    job.namespace.kubectl(&["delete", &job.object()]);
}

#[test]
fn an_over_supplied_job_shrinks() {
    let Some(cluster) = &cluster() else { return };
    let actors = json!({"replicas": 5, "autoscaling": {"maxReplicas": 6}});
    let job = Job::named(cluster, "glut").submit(json!({"actors": actors, "model": {"hidden": [512, 512]}}));
    assert!(job.await_event("Normal", "ScaledDown").starts_with("actors: from 5 to "));
    let status = job.await_status("actors have gone", |status| status["actors"]["ready"].as_u64() < Some(5));
    assert_eq!(json!([status["actors"]["failures"], status["learners"]["starts"]]), json!([0, [1]]));
    job.namespace.kubectl(&["delete", &job.object()]);
}

#[test]
fn a_horizontal_pod_autoscaler_scales_the_actors() {
    let Some(cluster) = &cluster() else { return };
    // The pods only have to exist, so their selector matches no node.
    let nowhere = json!({"template": {"spec": {"nodeSelector": {"rljob.dev/absent": "true"}}}});
    let job = Job::named(cluster, "cartpole").submit(json!({"learners": nowhere, "actors": nowhere}));
    job.await_pods(&["actor-0-0", "actor-1-0", "learner-0-0"]);
    let scale = job.namespace.kubectl(&["get", &job.object(), "--subresource=scale", "-o=jsonpath={.status.selector}"]);
    assert_eq!(job.namespace.list("pods", &scale).len(), 2);
    apply("examples/scaling/hpa.yaml", &job);
    job.await_pods(&["actor-0-0", "actor-1-0", "actor-2-0", "learner-0-0"]);
}

#[test]
fn a_job_on_a_claim_grows_trains_on_while_a_learner_has_no_node_and_shrinks() {
    let Some(cluster) = &cluster() else { return };
    let job = Job::named(cluster, "elastic");
    create_claim(&job);
    // Each node has room for one learner.
    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"rljob.dev/role": "learner"}}});
    let apart = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    let learners = json!({"template": {"spec": {"affinity": apart}}});
    let job = job.submit(json!({"storage": {"claimName": "runs"}, "learners": learners, "actors": {"replicas": 1}}));
    job.await_training(1);

    job.edit(json!({"learners": {"replicas": 3}}));
    job.await_status("two learners train", |status| status["progress"]["learners"] == 2);
    assert!(job.await_condition("Running", "True", "Degraded").starts_with("training with 2 of 3 learners"));
    job.await_training(1);
    // Unlike local tests, a pod has no privilege with which to close Gloo's port.
    let log = job.namespace.kubectl(&["logs", &job.pod("learner-0-0")]);
    assert!(log.contains("size=2") && !log.contains("could not be closed"), "{log}");
    job.edit(json!({"learners": {"replicas": 1}}));
    job.await_pods(&["actor-0-0", "learner-0-0"]);
    job.await_status("one learner trains", |status| status["progress"]["learners"] == 1);
    job.edit_stop(json!({"envSteps": 1}));
    let status = job.await_status("the job completes", |status| status["phase"] == "Complete");
    assert!(
        status["learners"]["failures"] == 0 && status["checkpoint"]["updates"] == status["progress"]["updates"],
        "{status}"
    );
    assert!(!job.event_reasons().contains("RolledBack"));
}
