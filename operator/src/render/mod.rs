//! The manifests of a job's Service, Secret, NetworkPolicy, PodGroup and pods.

mod gang;
mod gpus;
mod network;
mod own_trainer;
mod pod;
mod storage;
mod template;

use serde_json::{Value, json};

pub use self::{
    gang::name_group,
    network::{Visitors, policy, service},
    pod::Blueprint,
};
use crate::{
    cause::Cause,
    job::Job,
    names::{self, JOB_LABEL, Role, TOKEN_KEY, UID_LABEL},
};

/// The images' user, and its group.
const USER: u32 = 65532;

pub fn secret(job: &Job, token: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata(job, &names::secret(&job.name)),
        "immutable": true,
        "stringData": {TOKEN_KEY: token},
    })
}

pub fn invalid_template(role: Role, problem: &str) -> Cause {
    let field = role.template_field();
    Cause::new("InvalidTemplate", format!("{field}: {problem}. Correct it, and create the job again"))
}

/// The owner reference is all that removes a job's objects. With no finalizer, a missing operator blocks no deletion.
fn metadata(job: &Job, name: &str) -> Value {
    let resource = Job::resource();
    json!({
        "name": name,
        "labels": {JOB_LABEL: job.name, UID_LABEL: job.uid},
        "ownerReferences": [{
            "apiVersion": resource.api_version, "kind": resource.kind, "name": job.name, "uid": job.uid,
            "controller": true, "blockOwnerDeletion": true,
        }],
    })
}

/// To a list of a generated pod, which need not exist yet.
fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}
