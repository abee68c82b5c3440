//! Jobs that lose a pod, are suspended or run out of memory.

use rljob_tests::cluster::Job;
use serde_json::json;

use crate::{claims::create_claim, cluster, with_trainer};

#[test]
fn a_job_on_a_claim_loses_no_update_to_a_deleted_pod_or_to_a_suspension() {
    let Some(cluster) = &cluster() else { return };
    let job = Job::named(cluster, "stored");
    create_claim(&job);
    let job = job.submit(json!({"storage": {"claimName": "runs"}, "actors": {"replicas": 1}}));
    job.await_training(1);
    job.namespace.kubectl(&["delete", &job.pod("learner-0-0")]);
    job.await_healing(1);

    job.edit(json!({"suspend": true}));
    assert!(job.await_condition("Suspended", "True", "Suspended").contains("/var/lib/rljob/stored/checkpoints/"));
    job.await_pods(&[]);
    let suspended = job.status();
    assert_eq!(suspended["checkpoint"]["updates"], suspended["progress"]["updates"]);
    let steps = suspended["progress"]["envSteps"].as_u64().unwrap() + 5120;
    job.edit(json!({"suspend": false, "stop": {"envSteps": steps}}));
    let status = job.await_status("the job completes", |status| status["phase"] == "Complete");
    assert_eq!(status["checkpoint"]["resumedFrom"], suspended["checkpoint"]["latest"]);
    assert!(status["progress"]["envSteps"] == steps && status["learners"]["failures"] == 0, "{status}");
    assert!(!job.event_reasons().contains("RolledBack") && status["progress"]["learnerRestarts"] == 1, "{status}");
}

#[test]
fn a_learner_that_runs_out_of_memory_names_the_limit() {
    let Some(cluster) = &cluster() else { return };
    let template = with_trainer(json!({"resources": {"limits": {"memory": "48Mi"}}}));
    let spec =
        json!({"learners": {"template": template}, "model": {"hidden": [4096, 4096]}, "actors": {"replicas": 1}});
    let message = Job::named(cluster, "cramped").submit(spec).await_condition("Failed", "True", "OOMKilled");
    assert!(message.ends_with("resources.limits.memory in spec.learners.template"), "{message}");
}
