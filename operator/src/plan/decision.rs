//! What a plan asks for.

use jiff::Timestamp;
use rljob_crds::RLJobStatus;
use rljob_supervision::poller::Poll;
use serde_json::Value;

use crate::{
    cause::Cause,
    names::WorkerId,
    observe::{StoragePod, Worker},
};

/// The status is written first. If that fails, nothing else is done.
#[derive(Debug, Default)]
pub struct Decision {
    pub status: RLJobStatus,
    /// Published only along with a change of status, so none repeats.
    pub events: Vec<Event>,
    pub service: Option<Value>,
    /// The PodGroup that the new learners belong to.
    pub pod_group: Option<Value>,
    pub create: Vec<NewPod>,
    /// The user's ConfigMap, and the copy of it that the new pods mount. They are not created without that.
    pub config_maps: Option<(String, String)>,
    /// The user's claim that the new pods mount, with how many of them do. It must suit them.
    pub claim: Option<(String, u32)>,
    /// The claim that the job gets, if the cluster has a default storage class.
    pub own_claim: Option<Value>,
    pub storage_pod: Option<Value>,
    pub delete: Vec<PodRef>,
    /// Pods whose names in DNS must pass to their successors.
    pub withdraw: Vec<PodRef>,
    /// Pods whose containers must stop, and whose logs must stay.
    pub halt: Vec<PodRef>,
    pub delete_job: bool,
    pub poll: Option<Poll>,
    /// When to plan again, if nothing changes before.
    pub revisit: Option<Timestamp>,
}

#[derive(Debug, PartialEq)]
pub struct Event {
    pub warning: bool,
    pub cause: Cause,
}

#[derive(Debug)]
pub struct NewPod {
    pub id: WorkerId,
    pub manifest: Value,
}

#[derive(Debug)]
pub struct PodRef {
    pub name: String,
    pub uid: String,
    /// In place of the pod's own, when it is deleted.
    pub grace_seconds: Option<u32>,
}

impl From<&Worker> for PodRef {
    fn from(worker: &Worker) -> Self {
        Self { name: worker.name.clone(), uid: worker.uid.clone(), grace_seconds: None }
    }
}

impl From<&StoragePod> for PodRef {
    fn from(pod: &StoragePod) -> Self {
        Self { name: pod.name.clone(), uid: pod.uid.clone(), grace_seconds: None }
    }
}
