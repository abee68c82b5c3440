//! The manifests of a job's Service, Secret, ConfigMap, NetworkPolicy, PodGroup, claim and pods.

mod gang;
mod gpus;
mod network;
mod own_trainer;
mod pod;
mod storage;

use k8s_openapi::api::core::v1::ConfigMap;
use rljob_crds::pods::{self, push, template};
use serde_json::{Value, json};

pub use self::{
    gang::name_group,
    network::{Visitors, policy, service},
    pod::Blueprint,
    storage::claim,
};
use crate::{
    cause::Cause,
    job::Job,
    names::{self, JOB_LABEL, Role, TOKEN_KEY, UID_LABEL},
};

pub fn secret(job: &Job, token: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata(job, &names::secret(&job.name)),
        "immutable": true,
        "stringData": {TOKEN_KEY: token},
    })
}

pub fn files(job: &Job, name: &str, source: &ConfigMap) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata(job, name),
        "immutable": true,
        "data": source.data,
        "binaryData": source.binary_data,
    })
}

pub fn invalid_template(role: Role, problem: &str) -> Cause {
    let field = role.template_field();
    Cause::new("InvalidTemplate", format!("{field}: {problem}. Correct it, and create the job again"))
}

/// Returns the metadata of one of a job's objects. Only the owner reference deletes these objects. There is no
/// finalizer, so a missing operator blocks no deletion.
fn metadata(job: &Job, name: &str) -> Value {
    let mut owner = pods::owner(&job.name, &job.uid);
    (owner["controller"], owner["blockOwnerDeletion"]) = (json!(true), json!(true));
    json!({"name": name, "labels": {JOB_LABEL: job.name, UID_LABEL: job.uid}, "ownerReferences": [owner]})
}
