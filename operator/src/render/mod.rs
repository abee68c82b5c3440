//! The manifests of a job's Service, Secret and pods.

mod gpus;
mod pod;
mod template;

use serde_json::{Value, json};

pub use self::pod::Blueprint;
use crate::{
    cause::Cause,
    job::Job,
    names::{self, JOB_LABEL, LEARNER_PORT, ROLE_LABEL, Role, TOKEN_KEY, UID_LABEL},
};

/// Gives each learner a name in DNS, from before it is ready, so that peers can find each other as they start.
pub fn service(job: &Job) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": metadata(job, &job.name),
        "spec": {
            "clusterIP": "None",
            "publishNotReadyAddresses": true,
            "selector": {JOB_LABEL: job.name, UID_LABEL: job.uid, ROLE_LABEL: Role::Learner.to_string()},
            "ports": [{"name": "grpc", "port": LEARNER_PORT}],
        },
    })
}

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
