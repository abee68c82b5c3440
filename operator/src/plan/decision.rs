//! The output of planning: a job's new status and the actions to take.

use std::sync::Arc;

use jiff::Timestamp;
use rljob_crds::RLJobStatus;
use rljob_supervision::poller::Poll;
use serde_json::Value;

use crate::{
    cause::Cause,
    names::WorkerId,
    observe::{StoragePod, Worker, Workload},
};

/// A job's new status and the actions to take. The status is written first, and if that fails, no action is taken.
#[derive(Debug, Default)]
pub struct Decision {
    pub status: RLJobStatus,
    /// The Events to publish. They are published only with a change of status, so none is repeated.
    pub events: Vec<Event>,
    pub service: Option<Value>,
    /// The PodGroup that the new learners belong to.
    pub pod_group: Option<Value>,
    /// The `apiVersion` of the job's PodGroup, if the job no longer needs that group.
    pub obsolete_pod_group: Option<&'static str>,
    /// Whether the NetworkPolicy admits any address to the ports of gRPC.
    pub opens_grpc: bool,
    pub disruption_budget: Option<Value>,
    pub workloads: WorkloadChanges,
    pub create: Vec<NewPod>,
    /// The names of the user's ConfigMap and of the copy that the new pods mount. No pod is created without the copy.
    pub config_maps: Option<(String, String)>,
    /// The user's claim and the number of new pods that mount it. The claim's access modes must allow that number.
    pub claim: Option<(String, u32)>,
    /// The claim to create for the job, if the cluster has a default storage class.
    pub own_claim: Option<Value>,
    pub storage_pod: Option<Value>,
    pub delete: Vec<PodRef>,
    /// The pods to remove from the Service, so that their DNS names pass to their replacements.
    pub unpublish: Vec<PodRef>,
    /// The pods whose containers must stop and whose logs must be kept.
    pub stop: Vec<PodRef>,
    /// The UIDs of the pods whose Events may say why they are slow to start.
    pub slow_pods: Vec<String>,
    pub delete_job: bool,
    pub poll: Option<Poll>,
    /// When to reconcile again if nothing changes earlier.
    pub requeue_at: Option<Timestamp>,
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
    /// The ResourceFlavors whose node labels and tolerations are added to the manifest when the pod is created.
    pub flavors: Vec<String>,
}

#[derive(Debug, Default)]
pub struct WorkloadChanges {
    pub create: Vec<Value>,
    /// Merge patches of the status.
    pub update: Vec<(Arc<Workload>, Value)>,
    pub delete: Vec<Arc<Workload>>,
}

#[derive(Debug)]
pub struct PodRef {
    pub name: String,
    pub uid: String,
    /// The grace period of a deletion, which overrides the pod's.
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
