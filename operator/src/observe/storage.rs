//! The observed state of a job's volume and of the pods that serve it.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::worker::{condition, pending_cause};
use crate::{
    cause::Cause,
    names::{ATTEMPT_LABEL, ROLE_LABEL, SERVING_LABEL, STORAGE_ROLE},
};

/// The kind of volume that the cluster offers a job.
#[derive(Clone, Debug, PartialEq)]
pub enum Volume {
    /// A claim that several hosts can mount.
    Shared,
    /// A claim that only one host can mount.
    Exclusive,
    /// The operator cannot create a claim for the job, for this reason.
    Unavailable(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoragePod {
    pub name: String,
    pub uid: String,
    pub attempt: u32,
    pub deleting: bool,
    pub in_service: bool,
    /// Whether the pod's containers will never run again, as after an eviction.
    pub has_ended: bool,
    pub is_ready: bool,
    /// When the pod became unready, if it is running and not ready.
    pub unready_since: Option<Timestamp>,
    /// When the pod was created, if it has a node and its container has yet to start.
    pub starting_since: Option<Timestamp>,
    pub pending_cause: Option<Cause>,
}

impl StoragePod {
    /// Summarizes a storage pod. Returns `None` for any other pod.
    pub fn read(pod: &Pod) -> Option<Self> {
        pod.labels().get(ROLE_LABEL).filter(|role| *role == STORAGE_ROLE)?;
        let status = pod.status.clone().unwrap_or_default();
        let attempt = pod.labels().get(ATTEMPT_LABEL)?.parse().ok()?;
        let phase = status.phase.as_deref().unwrap_or_default();
        let has_node = pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some());
        let unready = condition(&status, "Ready", "False").filter(|_| phase == "Running");
        Some(Self {
            name: Some(pod.name_any()).filter(|name| name.ends_with(&format!("-{STORAGE_ROLE}-{attempt}")))?,
            uid: pod.uid()?,
            attempt,
            deleting: pod.metadata.deletion_timestamp.is_some(),
            in_service: pod.labels().contains_key(SERVING_LABEL),
            has_ended: ["Failed", "Succeeded"].contains(&phase),
            is_ready: condition(&status, "Ready", "True").is_some(),
            unready_since: unready.and_then(|condition| condition.last_transition_time.as_ref()).map(|time| time.0),
            starting_since: pod.creation_timestamp().filter(|_| has_node && phase == "Pending").map(|time| time.0),
            pending_cause: pending_cause(&status),
        })
    }
}
