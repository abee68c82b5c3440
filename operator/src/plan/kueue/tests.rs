//! Tests of the cases that are slow or racy on a real API server. `tests/tests/operator/queues.rs` has the rest.

use serde_json::{Value, json};

use super::*;
use crate::{
    names::QUEUE_LABEL,
    testing::{Fixture, progress, running},
};

fn queued(mut sections: Value) -> (Fixture, Value) {
    sections["scheduling"] = json!({"kueue": {"queue": "team"}});
    let mut fixture = Fixture::new(sections);
    fixture.observed.workloads = Some([].into());
    let workload = fixture.plan().workloads.create.remove(0);
    (fixture, workload)
}

/// Shows `workload` with the given true conditions. With any, it also has quota for all of its pods.
fn show(fixture: &mut Fixture, workload: &Value, conditions: &[&str]) {
    let mut object = workload.clone();
    (object["metadata"]["uid"], object["metadata"]["resourceVersion"]) = (json!("1"), json!("1"));
    let condition = |kind| json!({"type": kind, "status": "True", "reason": "Preempted", "message": "", "lastTransitionTime": fixture.now.to_string()});
    object["status"] = json!({"conditions": conditions.iter().map(condition).collect::<Value>()});
    if !conditions.is_empty() {
        object["status"]["admission"] = json!({"podSetAssignments": workload["spec"]["podSets"]});
    }
    let workload = Workload::read(&serde_json::from_value(object).unwrap()).unwrap();
    fixture.observed.workloads.get_or_insert_default().insert(workload.name.clone(), workload.into());
}

fn training() -> (Fixture, Value) {
    let (mut fixture, workload) = queued(json!({}));
    show(&mut fixture, &workload, &["Admitted"]);
    (fixture.trained(), workload)
}

#[test]
fn only_the_time_outside_the_queue_counts_towards_the_deadline() {
    let (mut fixture, workload) = queued(json!({"activeDeadlineSeconds": 100}));
    for remaining in [100, 70] {
        fixture.wait(5000);
        assert_eq!(fixture.plan().status.phase, Phase::Queued);
        show(&mut fixture, &workload, &["Admitted"]);
        let admitted = fixture.plan();
        assert_eq!(fixture.now.duration_until(admitted.requeue_at.unwrap()).as_secs(), remaining);
        fixture.wait(30);
        show(&mut fixture, &workload, &["Admitted", "Evicted"]);
        fixture.plan();
    }
}

#[test]
fn a_restarted_operator_stops_nothing_before_it_has_listed_the_workloads() {
    let (mut fixture, _) = training();
    fixture.observed.workloads = None;
    let decision = fixture.plan();
    assert!(decision.is_idle() && !decision.poll.unwrap().limits.suspend);
    assert_eq!(decision.status.phase, Phase::Running);
}

#[test]
fn a_job_whose_workload_is_deleted_stops_and_then_asks_again() {
    let (mut fixture, workload) = training();
    fixture.observed.workloads = Some([].into());
    let stopping = fixture.plan();
    assert!(stopping.delete.len() == 4 && stopping.workloads.create.is_empty());
    assert_eq!(stopping.warnings(), ["NotAdmitted"]);
    fixture.observed.workers.clear();
    assert_eq!(fixture.plan().workloads.create[0]["metadata"], workload["metadata"]);
}

#[test]
fn a_large_job_has_few_workloads_waiting() {
    let (mut fixture, _) = training();
    fixture.edit(|spec| spec.actors.replicas = 1000);
    let first = fixture.plan();
    assert!(first.workloads.create.len() == 16 && first.create.is_empty());
    first.workloads.create.iter().for_each(|workload| show(&mut fixture, workload, &[]));
    assert!(fixture.plan().workloads.create.is_empty());
    show(&mut fixture, &first.workloads.create[3], &["Admitted"]);
    let next = fixture.plan();
    assert_eq!((next.created(), next.workloads.create.len()), (vec!["actor-5-0"], 1));
}

#[test]
fn a_deterministic_job_needs_all_of_its_actors() {
    let least = |training| queued(json!({"training": training})).1["spec"]["podSets"][1]["minCount"].take();
    assert_eq!([least(json!({})), least(json!({"deterministic": true}))], [json!(1), Value::Null]);
}

#[test]
fn a_job_that_runs_without_a_workload_goes_on_and_gets_one_when_it_resumes() {
    let mut fixture = Fixture::new(json!({"scheduling": {"kueue": {"queue": "team"}}}));
    ["learner-0-0", "learner-1-0", "actor-0-0"].into_iter().for_each(|pod| fixture.set(pod, running()));
    fixture.poll_result().progress = Some(progress(3));
    let decision = fixture.plan();
    assert!(decision.delete.is_empty() && decision.workloads.create.is_empty());
    assert_eq!(decision.create[0].manifest["metadata"]["labels"][QUEUE_LABEL], "team");

    fixture.observed = crate::observe::Observed::default();
    fixture.edit(|spec| spec.suspend = Some(true));
    fixture.plan();
    fixture.edit(|spec| spec.suspend = None);
    let decision = fixture.plan();
    assert!(decision.create.is_empty() && decision.workloads.create.len() == 1);
}

#[test]
fn a_job_that_runs_without_a_workload_is_queued_as_a_whole_when_it_loses_a_learner() {
    let mut fixture =
        Fixture::new(json!({"scheduling": {"kueue": {"queue": "team"}}, "storage": {"uri": "s3://runs"}}));
    fixture.observed.workloads = Some([].into());
    ["learner-0-0", "learner-1-0"].into_iter().for_each(|pod| fixture.set(pod, running()));
    assert!(fixture.plan().delete.is_empty());
    fixture.remove("learner-1-0");
    let stopping = fixture.plan();
    assert!(stopping.deleted() == ["learner-0-0"] && stopping.create.is_empty(), "{stopping:?}");
    fixture.remove("learner-0-0");
    assert_eq!(fixture.plan().workloads.create.len(), 1);
}

#[test]
fn a_waiting_job_that_is_scaled_down_asks_for_less() {
    let (mut fixture, workload) = queued(json!({}));
    show(&mut fixture, &workload, &[]);
    fixture.wait(1);
    fixture.edit(|spec| spec.actors.replicas = 1);
    assert_eq!(fixture.plan().workloads.delete[0].name, workload["metadata"]["name"]);
    assert_eq!(fixture.plan().workloads.create[0]["spec"]["podSets"][1]["count"], 1);
}

#[test]
fn a_further_learner_waits_for_quota_while_the_others_train_and_a_removed_one_gives_its_quota_back() {
    let (mut fixture, _) = training();
    (0..2).for_each(|index| fixture.set_ready(index, 0, true));
    fixture.edit(|spec| spec.learners.replicas = Some(3));
    let waiting = fixture.plan();
    assert!(waiting.create.is_empty() && waiting.condition("Running") == ("True", "Degraded"), "{waiting:?}");
    assert!(waiting.message("Running").ends_with("learner 2 waits in queue team"));
    show(&mut fixture, &waiting.workloads.create[0], &["Admitted"]);
    assert_eq!(fixture.plan().created(), ["learner-2-0"]);

    fixture.edit(|spec| spec.learners.replicas = Some(1));
    let reclaimed = |decision: crate::plan::Decision| {
        decision.workloads.update.into_iter().find_map(|(_, status)| status.get("reclaimablePods").cloned())
    };
    assert_eq!(reclaimed(fixture.plan()), None);
    fixture.remove("learner-1-0");
    assert_eq!(reclaimed(fixture.plan()), Some(json!([{"name": "learner", "count": 1}])));
}
