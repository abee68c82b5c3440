//! Suspension, deadlines, stalls and leader election.

use rljob_config::outcome::{CheckpointStatus, Outcome};
use rljob_tests::{
    cluster::Job,
    operator::{Kubelet, Learner, Operator, cluster_with_chart},
    wait::eventually,
};
use serde_json::json;

use crate::{progress, set_quota, shared};

#[test]
fn a_suspended_job_frees_its_pods_after_the_checkpoint_and_gets_new_ones() {
    let Some(cluster) = shared() else { return };
    let spec = json!({"storage": {"uri": "s3://runs", "secretName": "keys"}, "actors": {"replicas": 1}});
    let job = Job::named(cluster, "pause").submit(spec);
    let learner = Learner::start(&job, "learner-0-0");
    learner.state().report.progress = Some(progress(7).into());
    job.await_condition("Running", "True", "Training");
    job.edit(json!({"suspend": true}));
    eventually("the learner to receive the suspension", || learner.state().limits.filter(|limits| limits.suspend));
    job.await_pods(&["actor-0-0", "learner-0-0"]);

    let checkpoint = Some(CheckpointStatus {
        latest: Some("s3://runs/pause/7".into()),
        updates: Some(7),
        ..CheckpointStatus::default()
    });
    Kubelet(&job).exit("learner-0-0", &Outcome { checkpoint, ..Outcome::failure(Outcome::SUSPENDED, "", true) });
    assert_eq!(job.await_condition("Suspended", "True", "Suspended"), "it will resume from s3://runs/pause/7");
    job.await_pods(&[]);
    job.edit(json!({"suspend": false}));
    job.await_pods(&["actor-0-1", "learner-0-1"]);
    assert_eq!(job.status()["learners"]["failures"], 0);
}

#[test]
fn a_job_fails_at_its_deadline_and_is_deleted_after_its_ttl() {
    let Some(cluster) = shared() else { return };
    let job = Job::named(cluster, "brief").submit(json!({"activeDeadlineSeconds": 3600}));
    assert!(job.await_event("Warning", "NodeDisk").ends_with("the cluster has no default storage class"));
    job.edit(json!({"activeDeadlineSeconds": 1}));
    job.await_condition("Failed", "True", "DeadlineExceeded");
    job.edit(json!({"ttlSecondsAfterFinished": 1}));
    eventually("the job to be deleted", || job.namespace.get(&job.object()).is_null().then_some(()));
}

#[test]
fn a_stalled_job_names_what_it_waits_for_and_has_it_replaced() {
    let Some(cluster) = shared() else { return };
    let job = Job::named(cluster, "stuck").submit(json!({"progressDeadlineSeconds": 2}));
    ["actor-0-0", "actor-1-0"].into_iter().for_each(|actor| Kubelet(&job).run(actor, None));
    let learner = Learner::start(&job, "learner-0-0");
    let stage = "Actors".into();
    let what = "unrolls from actor 1".into();
    learner.state().report.wait_reason =
        Some(rljob_proto::v1::WaitReason { stage, what, learners: vec![], actors: vec![1] });
    assert!(job.await_condition("Stalled", "True", "Actors").ends_with("waiting for unrolls from actor 1"));
    job.await_pods(&["actor-0-0", "actor-1-1", "learner-0-0"]);
}

#[test]
fn of_two_operators_one_acts_and_the_other_takes_over_when_it_is_killed() {
    let Some(cluster) = cluster_with_chart() else { return };
    let start = |images| Operator::start_with(&cluster, images, &["--lease=rljob-operator"]);
    let image = |name: &str| {
        let job = Job::named(&cluster, name).submit(json!({"actors": {"replicas": 0}}));
        job.await_pods(&["learner-0-0"]);
        crate::trainer(&job, "learner-0-0")["image"].take()
    };
    let leader = start("first");
    assert_eq!(image("before"), "first:cpu");
    let follower = start("second");
    eventually("the follower to stand by", || follower.log().contains("standing by").then_some(()));
    assert!(image("beside") == "first:cpu" && !follower.log().contains("beside"));
    drop(leader);
    assert_eq!(image("after"), "second:cpu");
}

#[test]
fn a_suspended_job_takes_new_templates_and_survives_a_misspelled_one() {
    let Some(cluster) = shared() else { return };
    let job = Job::named(cluster, "edited").submit(json!({"actors": {"replicas": 0}}));
    job.await_pods(&["learner-0-0"]);
    let resume_with = |resources| {
        job.edit(json!({"suspend": true}));
        job.await_status("it is suspended", |status| status["phase"] == "Suspended");
        let template = json!({"spec": {"containers": [{"name": "trainer", "resources": resources}]}});
        job.edit(json!({"suspend": false, "learners": {"template": template}}));
    };
    resume_with(json!({"limit": {"memory": "9Gi"}}));
    assert!(job.await_condition("Running", "False", "InvalidTemplate").ends_with("correct it, and resume"));
    resume_with(json!({"limits": {"memory": "9Gi"}}));
    job.await_pods(&["learner-0-1"]);
    assert_eq!(crate::trainer(&job, "learner-0-1")["resources"]["limits"]["memory"], "9Gi");
}

#[test]
fn a_drain_may_take_one_learner_at_a_time_even_if_the_budget_was_refused_at_first() {
    let Some(cluster) = shared() else { return };
    let job = Job::named(cluster, "drained");
    set_quota(&job, "count/poddisruptionbudgets.policy", 0);
    let job = job.submit(json!({"learners": {"replicas": 3}}));
    job.await_pods(&["actor-0-0", "actor-1-0", "learner-0-0", "learner-1-0", "learner-2-0"]);
    let budgets = || job.namespace.list("poddisruptionbudgets", "");
    assert!(budgets().is_empty());
    job.namespace.kubectl(&["delete", "quota/small"]);
    let budget = eventually("the budget", || budgets().pop())["spec"].take();
    let labels = budget["selector"]["matchLabels"].as_object().unwrap().iter();
    let selector: Vec<_> = labels.map(|(name, value)| format!("{name}={}", value.as_str().unwrap())).collect();
    assert_eq!((job.namespace.list("pods", &selector.join(",")).len(), &budget["minAvailable"]), (3, &json!(2)));
}
