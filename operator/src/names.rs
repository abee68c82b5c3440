//! The names and labels of a job's objects.

use std::fmt::Display;

use crate::job::Job;
use rljob_crds::pods::short_uid;

pub use rljob_crds::pods::{
    ATTEMPT_LABEL, CONTAINER, INDEX_LABEL, JOB_LABEL, QUEUE_LABEL, ROLE_LABEL, Role, STORAGE_ROLE, UID_LABEL,
};

/// The label that a learner or storage pod carries until it is to be replaced. Only pods with this label have a DNS
/// name.
pub const SERVING_LABEL: &str = "rljob.dev/serving";

/// The label of a learner that mounts the job's claim itself.
pub const MOUNTS_CLAIM_LABEL: &str = "rljob.dev/mounts-claim";
/// The label on the pods of a job with a user-supplied trainer. The exit codes of these pods decide their outcomes.
pub const OWN_TRAINER_LABEL: &str = "rljob.dev/own-trainer";
/// The label with which a job names its WorkloadPriorityClass in Kueue.
pub const PRIORITY_LABEL: &str = "kueue.x-k8s.io/priority-class";
pub const KUEUE_GROUP: &str = "kueue.x-k8s.io";
pub const KUEUE_VERSION: &str = "v1beta2";

pub const LEARNER_PORT: u16 = 7350;
pub const STORAGE_PORT: u16 = 7352;
pub const METRICS_PORT: u16 = 7351;
pub const TOKEN_KEY: &str = "token";

/// One attempt of one worker. The pod's name is derived from it, so creating the same pod twice is a conflict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkerId {
    pub role: Role,
    pub index: u32,
    pub attempt: u32,
}

impl WorkerId {
    pub fn pod_name(self, job: &str) -> String {
        format!("{}-{}", hostname(job, self.role, self.index), self.attempt)
    }
}

/// Returns a worker's host name, which is the same for every attempt.
pub fn hostname(job: &str, role: Role, index: u32) -> String {
    format!("{job}-{role}-{index}")
}

/// Returns a learner's stable DNS name. The pod's search path supplies the cluster's domain.
pub fn learner_host(namespace: &str, job: &str, index: impl Display) -> String {
    format!("{job}-{}-{index}.{job}.{namespace}.svc", Role::Learner)
}

/// Returns the host name of a job's storage pods, which is also the name of the claim that the operator creates.
pub fn storage(job: &str) -> String {
    format!("{job}-{STORAGE_ROLE}")
}

/// Returns the name of the Workload of a worker that the job's `workload` has no quota for.
pub fn worker_workload(workload: &str, role: Role, index: u32) -> String {
    hostname(workload, role, index)
}

/// Returns the name of the Secret with a job's token. The operator cannot read a Secret to see whose it is, so the name
/// differs from that of any earlier job's.
pub fn secret(job: &Job) -> String {
    let Job { name, uid, .. } = job;
    if job.is_first_version() { format!("{name}-token") } else { format!("{name}-token-{}", short_uid(uid)) }
}

pub fn selector(job: &str, role: Role) -> String {
    format!("{JOB_LABEL}={job},{ROLE_LABEL}={role}")
}
