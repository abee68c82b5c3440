//! The Workloads through which a job requests quota from Kueue.

use rljob_crds::pods::{push, template::pick};
use serde_json::{Value, json};

use super::{metadata::metadata, pod::PodBuilder};
use crate::{
    cause::Cause,
    job::Job,
    names::{KUEUE_GROUP, KUEUE_VERSION, Role, WorkerId},
};

/// The fields from which Kueue works out a pod's quota and its eligible nodes.
const POD_FIELDS: [&str; 8] = [
    "affinity",
    "nodeSelector",
    "overhead",
    "priorityClassName",
    "resourceClaims",
    "resources",
    "runtimeClassName",
    "tolerations",
];
const CONTAINER_FIELDS: [&str; 4] = ["image", "name", "resources", "restartPolicy"];

pub fn workload(job: &Job, name: &str, queue: &str, pod_sets: Vec<Value>) -> Value {
    json!({
        "apiVersion": format!("{KUEUE_GROUP}/{KUEUE_VERSION}"),
        "kind": "Workload",
        "metadata": metadata(job, name),
        "spec": {"queueName": queue, "podSets": pod_sets, "priority": 0},
    })
}

impl PodBuilder<'_> {
    /// Returns a Workload's request for `count` pods like the one at `index`.
    pub fn pod_set(&self, role: Role, index: u32, count: u32) -> Result<Value, Cause> {
        let pod = self.pod(WorkerId { role, index, attempt: 0 })?;
        let mut spec = pick(&pod["spec"], &POD_FIELDS);
        for list in ["containers", "initContainers"] {
            for container in pod["spec"][list].as_array().into_iter().flatten() {
                push(&mut spec[list], pick(container, &CONTAINER_FIELDS));
            }
        }
        Ok(json!({"name": role.to_string(), "count": count, "template": {"spec": spec}}))
    }
}

/// Adds to `pod` what a ResourceFlavor's spec or an admission check's update asks for.
pub fn add_placement(pod: &mut Value, placement: &Value) {
    let maps = [
        ("labels", "metadata", "labels"),
        ("annotations", "metadata", "annotations"),
        ("nodeLabels", "spec", "nodeSelector"),
        ("nodeSelector", "spec", "nodeSelector"),
    ];
    for (source, section, field) in maps {
        for (key, value) in placement[source].as_object().into_iter().flatten() {
            pod[section][field][key] = value.clone();
        }
    }
    let tolerations = &mut pod["spec"]["tolerations"];
    for toleration in placement["tolerations"].as_array().into_iter().flatten() {
        if tolerations.as_array().is_none_or(|list| !list.contains(toleration)) {
            push(tolerations, toleration.clone());
        }
    }
}
