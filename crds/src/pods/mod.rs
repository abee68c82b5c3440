//! The labels and parts of a job's pods that both the operator and the command line use.

pub mod template;

use std::{fmt, str::FromStr};

use kube::Resource;
use rljob_config::settings::{CLAIM_FOLDER, Storage};
use serde_json::{Value, json};

pub use self::template::CONTAINER;
use crate::{RLJob, status::Images};

pub const JOB_LABEL: &str = "rljob.dev/job";
/// The label that distinguishes a job's pods from the pods of an earlier job with the same name.
pub const UID_LABEL: &str = "rljob.dev/uid";
pub const ROLE_LABEL: &str = "rljob.dev/role";
pub const INDEX_LABEL: &str = "rljob.dev/index";
pub const ATTEMPT_LABEL: &str = "rljob.dev/attempt";
/// The label with which any kind of job names its LocalQueue in Kueue.
pub const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";
/// The role label of the pod that serves a job's volume. That pod is not a worker.
pub const STORAGE_ROLE: &str = "storage";
/// The user ID and group ID in the images.
pub const USER: u32 = 65532;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Learner,
    Actor,
}

impl Role {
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

impl FromStr for Role {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        [Self::Learner, Self::Actor].into_iter().find(|role| role.to_string() == text).ok_or("write learner or actor")
    }
}

/// Returns the owner reference that makes Kubernetes delete an object with its job.
pub fn owner(name: &str, uid: &str) -> Value {
    json!({"apiVersion": RLJob::api_version(&()), "kind": RLJob::kind(&()), "name": name, "uid": uid})
}

/// Returns the name of the copy of `files.configMap` that a job's pods mount.
pub fn files_copy(job: &str, uid: &str) -> String {
    format!("{job}-files-{}", short_uid(uid))
}

pub fn short_uid(uid: &str) -> &str {
    uid.split('-').next().unwrap_or(uid)
}

/// Returns the pod security context that the `restricted` Pod Security level requires.
pub fn restricted_pod() -> Value {
    json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}})
}

/// Appends `item` to a list in a generated pod, creating the list if it is absent.
pub fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

/// Mounts a claim, or else an `emptyDir`, in the first container of a pod's `spec`.
pub fn mount_volume(spec: &mut Value, claim: Option<&str>, images: &Images) {
    let volume = match claim {
        Some(claim) => json!({"name": "storage", "persistentVolumeClaim": {"claimName": claim}}),
        None => json!({"name": "storage", "emptyDir": {}}),
    };
    push(&mut spec["volumes"], volume);
    push(&mut spec["containers"][0]["volumeMounts"], json!({"name": "storage", "mountPath": CLAIM_FOLDER}));
    // A new volume belongs to root. Changing the owner of all files at every start would delay recovery.
    if !images.has_assigned_ids {
        spec["securityContext"]["fsGroup"] = json!(USER);
    }
    spec["securityContext"]["fsGroupChangePolicy"] = json!("OnRootMismatch");
}

/// Lets the first container of a pod's `spec` reach the job's storage, with `claim` mounted.
pub fn attach_storage(spec: &mut Value, storage: &Storage, claim: Option<&str>, images: &Images) {
    if claim.is_some() {
        mount_volume(spec, claim, images);
    }
    if let Some(secret) = &storage.secret_name {
        push(&mut spec["containers"][0]["envFrom"], json!({"secretRef": {"name": secret}}));
    }
}
