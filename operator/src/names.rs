//! The names and labels of a job's objects.

use std::fmt;

pub const JOB_LABEL: &str = "rljob.dev/job";
/// Tells a job's pods from those of an earlier job of the same name.
pub const UID_LABEL: &str = "rljob.dev/uid";
pub const ROLE_LABEL: &str = "rljob.dev/role";
pub const INDEX_LABEL: &str = "rljob.dev/index";
pub const ATTEMPT_LABEL: &str = "rljob.dev/attempt";
/// On a learner until it is to be replaced. Without it, a pod has no name in DNS.
pub const SERVING_LABEL: &str = "rljob.dev/serving";

/// On the pods of a job that has a trainer of its own. Exit codes speak for those.
pub const OWN_TRAINER_LABEL: &str = "rljob.dev/own-trainer";
pub const KUEUE_GROUP_LABEL: &str = "kueue.x-k8s.io/pod-group-name";

pub const CONTAINER: &str = "trainer";
pub const LEARNER_PORT: u16 = 7350;
pub const METRICS_PORT: u16 = 7351;
pub const TOKEN_KEY: &str = "token";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Learner,
    Actor,
}

impl Role {
    pub fn parse(label: &str) -> Option<Self> {
        [Self::Learner, Self::Actor].into_iter().find(|role| role.to_string() == label)
    }

    pub fn template_field(self) -> String {
        format!("spec.{self}s.template")
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Learner => "learner",
            Self::Actor => "actor",
        })
    }
}

/// One start of one worker. A pod's name follows from it, so creating the same pod twice is a conflict.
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

/// The same for every attempt.
pub fn hostname(job: &str, role: Role, index: u32) -> String {
    format!("{job}-{role}-{index}")
}

/// A learner's stable name. The pod's search path supplies the cluster's domain.
pub fn learner_host(namespace: &str, job: &str, index: u32) -> String {
    format!("{}.{job}.{namespace}.svc", hostname(job, Role::Learner, index))
}

pub fn secret(job: &str) -> String {
    format!("{job}-token")
}

pub fn selector(job: &str, role: Role) -> String {
    format!("{JOB_LABEL}={job},{ROLE_LABEL}={role}")
}
