//! Gang scheduling: a scheduler admits a job's learners together, and its actors one by one.

use rljob_crds::spec::{Coscheduling, Scheduling, Volcano};
use serde_json::{Value, json};

use super::metadata::metadata;
use crate::{
    job::Job,
    names::{KUEUE_GROUP_LABEL, Role, WorkerId},
};

/// Returns the learners' PodGroup. Kueue needs none.
pub fn pod_group(job: &Job, scheduling: &Scheduling, learners: u32) -> Option<Value> {
    let (version, spec) = match scheduling {
        Scheduling { volcano: Some(Volcano { queue }), .. } => {
            let queue = queue.as_deref().unwrap_or("default");
            ("scheduling.volcano.sh/v1beta1", json!({"minMember": learners, "queue": queue}))
        }
        Scheduling { coscheduling: Some(_), .. } => ("scheduling.x-k8s.io/v1alpha1", json!({"minMember": learners})),
        _ => return None,
    };
    Some(json!({"apiVersion": version, "kind": "PodGroup", "metadata": metadata(job, &job.name), "spec": spec}))
}

/// Sets the name of the pod's Kueue group. Kueue ends a group that has no pods left, so learners that all start again
/// form a new group with a higher `number`.
pub fn name_group(pod: &mut Value, job: &Job, number: u32) {
    if let Some(name) = pod["metadata"]["labels"].get_mut(KUEUE_GROUP_LABEL) {
        *name = json!(format!("{}-{}-{number}", job.name, job.uid.get(..8).unwrap_or(&job.uid)));
    }
}

/// Adds the labels, annotations and scheduler name that the chosen gang scheduler needs.
pub fn add_to_gang(pod: &mut Value, job: &Job, scheduling: &Scheduling, id: WorkerId, learners: u32) {
    let (is_learner, metadata) = (id.role == Role::Learner, &mut pod["metadata"]);
    if let Some(kueue) = &scheduling.kueue {
        metadata["labels"]["kueue.x-k8s.io/queue-name"] = json!(kueue.queue);
        if is_learner {
            metadata["labels"][KUEUE_GROUP_LABEL] = json!(job.name);
            metadata["annotations"]["kueue.x-k8s.io/pod-group-total-count"] = json!(learners.to_string());
            // Otherwise Kueue keeps the quota and its finalizers after the last learner has gone.
            metadata["annotations"]["kueue.x-k8s.io/retriable-in-group"] = json!("false");
        }
    } else if let Some(Volcano { queue }) = &scheduling.volcano {
        match queue {
            _ if is_learner => metadata["annotations"]["scheduling.k8s.io/group-name"] = json!(job.name),
            Some(queue) => metadata["annotations"]["scheduling.volcano.sh/queue-name"] = json!(queue),
            None => {}
        }
        pod["spec"]["schedulerName"] = json!("volcano");
    } else if let Some(Coscheduling { scheduler_name }) = &scheduling.coscheduling {
        if is_learner {
            metadata["labels"]["scheduling.x-k8s.io/pod-group"] = json!(job.name);
        }
        pod["spec"]["schedulerName"] = json!(scheduler_name.as_deref().unwrap_or("scheduler-plugins-scheduler"));
    }
}
