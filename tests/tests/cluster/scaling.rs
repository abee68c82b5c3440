//! Scaling the actors with the job's autoscaler and with a HorizontalPodAutoscaler.

use rljob_tests::{cluster::Job, manifests::AUTOSCALING_EXAMPLE, programs::repository};
use serde_json::json;

use crate::cluster;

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
