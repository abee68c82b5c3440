//! Gang scheduling with a PodGroup: a scheduler places a job's learners together, and its actors one by one.

use rljob_crds::spec::{Coscheduling, Scheduling, Volcano};
use serde_json::{Value, json};

use super::{metadata::metadata, quantity};
use crate::{
    job::Job,
    names::{QUEUE_LABEL, Role},
};

/// Returns the `apiVersion` of the scheduler's PodGroups, if it has any.
pub fn pod_group_version(scheduling: &Scheduling) -> Option<&'static str> {
    let volcano = scheduling.volcano.as_ref().map(|_| "scheduling.volcano.sh/v1beta1");
    volcano.or(scheduling.coscheduling.as_ref().map(|_| "scheduling.x-k8s.io/v1alpha1"))
}

/// Returns the PodGroup of `count` learners whose pods are like `learner`, of which `minimum` must be placed together.
pub fn pod_group(job: &Job, scheduling: &Scheduling, learner: &Value, count: u32, minimum: u32) -> Option<Value> {
    let version = pod_group_version(scheduling)?;
    let mut spec = json!({"minMember": minimum});
    if let Some(Volcano { queue }) = &scheduling.volcano {
        spec["queue"] = json!(queue.as_deref().unwrap_or("default"));
        spec["minResources"] = quantity::total_requests(learner, count);
        // The group has the actors too, which must not stand in for learners.
        spec["minTaskMember"] = json!({Role::Learner.to_string(): minimum});
        if let Some(class) = learner["spec"].get("priorityClassName") {
            spec["priorityClassName"] = class.clone();
        }
    }
    Some(json!({"apiVersion": version, "kind": "PodGroup", "metadata": metadata(job, &job.name), "spec": spec}))
}

/// Adds the labels, annotations and scheduler name that the chosen gang scheduler needs.
pub fn add_to_gang(pod: &mut Value, job: &Job, scheduling: &Scheduling, role: Role) {
    let metadata = &mut pod["metadata"];
    if let Some(kueue) = &scheduling.kueue {
        // A job that already runs without a Workload has each of its new pods admitted by itself.
        if job.status.queue.is_none() {
            metadata["labels"][QUEUE_LABEL] = json!(kueue.queue);
        }
    } else if scheduling.volcano.is_some() {
        metadata["annotations"]["scheduling.k8s.io/group-name"] = json!(job.name);
        metadata["annotations"]["volcano.sh/task-spec"] = json!(role.to_string());
        pod["spec"]["schedulerName"] = json!("volcano");
    } else if let Some(Coscheduling { scheduler_name }) = &scheduling.coscheduling {
        if role == Role::Learner {
            metadata["labels"]["scheduling.x-k8s.io/pod-group"] = json!(job.name);
        }
        pod["spec"]["schedulerName"] = json!(scheduler_name.as_deref().unwrap_or("scheduler-plugins-scheduler"));
    }
}
